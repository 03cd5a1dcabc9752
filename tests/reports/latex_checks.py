"""Parse a LaTeX table, and find with pdflatex anything that exceeds the text block."""

import re
import subprocess

from tests.helpers import find_program

TWO_COLUMN_PREAMBLE = r"""\documentclass[10pt,twocolumn,letterpaper]{article}
\usepackage{booktabs}
\setlength{\textwidth}{6.875in}\setlength{\columnsep}{0.375in}\setlength{\textheight}{8.875in}
"""


def parse_rows(text):
    """Return the cells of the header and of each row, with stacked lines joined."""
    text = re.sub(
        r"\\begin\{tabular\}\[.\]\{@\{\}.@\{\}\}(.*?)\\end\{tabular\}", lambda m: m[1].replace(r" \\", ""), text
    )
    return [line.removesuffix(r" \\").split(" & ") for line in text.splitlines() if line.endswith(r" \\")]


def list_layout_warnings(directory, file_name):
    command = [find_program("pdflatex"), "-halt-on-error", "-no-shell-escape", file_name]
    process = subprocess.run(command, cwd=directory, capture_output=True, stdin=subprocess.DEVNULL, check=False)
    output = process.stdout.decode(errors="replace")
    assert process.returncode == 0, output[-1500:]
    return re.findall(r"^(?:Overfull|LaTeX Warning: Float too large).*", output, re.M)


def compile_paper(directory, floats, packages=""):
    """`floats` is a list of (environment, content). Return the layout warnings."""
    body = "\n".join(
        rf"\begin{{{name}}}\centering\caption{{A caption.}}{content}\end{{{name}}}Text.\clearpage"
        for name, content in floats
    )
    (directory / "paper.tex").write_text(
        f"{TWO_COLUMN_PREAMBLE}{packages}\n\\begin{{document}}\n{body}\n\\end{{document}}\n"
    )
    return list_layout_warnings(directory, "paper.tex")
