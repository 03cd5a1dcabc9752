"""Render tables as Markdown and CSV, and the report as LaTeX, with names and captions escaped."""

import re
import unicodedata
from collections.abc import Sequence

from longpaint.analysis.summary import format_csv
from longpaint.reports.tables import EMPTY_CELL, Cell, Table

LATEX_ESCAPES = {
    **{character: rf"\{character}" for character in "#$%&_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "–": "--", "±": r"$\pm$", "×": r"$\times$"},
    **{"↑": r"$\uparrow$", "↓": r"$\downarrow$", "λ": r"$\lambda$", "σ": r"$\sigma$"},
    **{"Δ": r"$\Delta$", "−": "$-$", "…": r"\makebox[0.8em]{.\hss.\hss.}"},
}
LATEX_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))


def escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|#~$&!@]|:(?=//)|^[-+](?= )", r"\\\g<0>", " ".join(text.split()))


def render_markdown_table(table: Table) -> str:
    def format_cell(cell: Cell) -> str:
        return f"{cell.text} ({cell.difference})" if cell.difference else cell.text

    lines = [table.columns, *(list(map(format_cell, row)) for row in table.rows)]
    header, *body = ("| " + " | ".join(map(escape_markdown, line)) + " |" for line in lines)
    grid = "\n".join([header, "|---" * len(table.columns) + "|", *body])
    return "\n\n".join(filter(None, [f"## {table.title}", escape_markdown(table.caption), grid]))


def render_csv_table(table: Table) -> str:
    """Numeric cells are written as numbers. A difference and its margin get their own columns."""
    rows = []
    for row in table.rows:
        values: dict[str, object] = {}
        for column, cell in zip(table.columns, row, strict=True):
            values[column] = cell.value if cell.value is not None else "" if cell == EMPTY_CELL else cell.text
            for label, part in zip(("difference", "margin"), filter(None, cell.difference.split(" ± ")), strict=False):
                values[f"{column} {label}"] = float(part.replace(",", ""))
        rows.append(values)
    present_columns = {column for row in rows for column in row}
    columns = (column + suffix for column in table.columns for suffix in ("", " difference", " margin"))
    return format_csv([column for column in columns if column in present_columns], rows)


def escape_latex(text: str) -> str:
    """Escape for plain pdflatex. A character for which it has no glyph is written as its code point."""

    def escape_character(character: str) -> str:
        letter, *marks = list(unicodedata.normalize("NFD", character))
        if letter.isascii() and len(marks) == 1 and marks[0] in LATEX_ACCENTS:
            return rf"\{LATEX_ACCENTS[marks[0]]}{{{letter}}}"
        return LATEX_ESCAPES.get(character, character if " " <= character <= "~" else f"(U+{ord(character):04X})")

    return "".join(map(escape_character, unicodedata.normalize("NFC", " ".join(text.split()))))


def render_latex_document(paragraphs: Sequence[str], tables: Sequence[Table], figure_names: Sequence[str]) -> str:
    lines = [r"\documentclass{article}", r"\usepackage{booktabs,graphicx}"]
    lines += [r"\usepackage[textwidth=6.875in,vmargin=0.8in]{geometry}", r"\raggedright", r"\begin{document}"]
    lines += [escape_latex(text) + "\n" for text in paragraphs]
    for table in tables:
        shrink_to_fit = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}"
        lines += [rf"\section*{{{table.title}}}", escape_latex(table.caption) + "\n"]
        lines.append(rf"\medskip\noindent{shrink_to_fit}{{\input{{tables/{table.name}.tex}}}}" + "\n")
    for name in figure_names:
        size = rf"width={1 if name == 'effects' else 0.48}\linewidth,height=0.9\textheight,keepaspectratio"
        lines.append(rf"\noindent\includegraphics[{size}]{{figures/{name}.pdf}}")
    return "\n".join([*lines, r"\end{document}", ""])
