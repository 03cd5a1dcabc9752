"""Lay out a table as a booktabs tabular of a given width. The output needs no other LaTeX package."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import matplotlib
from matplotlib.ft2font import FT2Font, LoadFlags

from longpaint.reports.formats import escape_latex
from longpaint.reports.labels import wrap_text
from longpaint.reports.tables import Cell, Table

POINTS_PER_INCH, COLUMN_PADDING_POINTS, ROW_GAP_POINTS = 72.27, 4, 3
BOLD_WIDTH_FACTOR, SYMBOL_WIDTH_EM, CODE_POINT_WIDTH_EM = 1.16, 0.8, 5.6
FONT_SIZES, MIN_FONT_SIZE, MIN_TEXT_WIDTH_POINTS = (9, 8), 7, 80
TEXT_WIDTH_FRACTIONS = (0.5, 0.36)
"""Limits on a text column's width, as fractions of the table's. They are tried in order."""
RANK_COMMANDS = {1: r"\textbf", 2: r"\underline"}


@dataclass(frozen=True)
class TableLayout:
    """A table whose text is broken into lines. Lengths are in points."""

    table: Table
    font_size: int
    max_text_width: float
    splits_headings: bool

    def measure_text(self, text: str) -> float:
        """Measure in Computer Modern, which is wider than Times, and relatively wider at smaller sizes."""
        return sum(map(_measure_character, text)) * self.font_size * (1 + 0.05 * (10 - self.font_size))

    def wrap_cell(self, cell: Cell) -> list[str]:
        if cell.value is None:
            return wrap_text(cell.text, self.max_text_width, self.measure_text)
        return [re.sub("^-", "−", text) for text in (cell.text, cell.difference) if text]

    def wrap_heading(self, heading: str) -> list[str]:
        lines = [heading]
        if self.splits_headings:
            # After a hyphen, or at a space that is not before an arrow or within parentheses.
            breaks = re.finditer(r"(?<=\w-)| (?![↑↓]|[^(]*\))", heading)
            splits = [[heading[: match.start()], heading[match.end() :]] for match in breaks]
            lines = min([lines, *splits], key=lambda parts: max(map(self.measure_text, parts)))
        return [part for line in lines for part in wrap_text(line, self.max_text_width, self.measure_text)]

    def measure_width(self) -> float:
        width = 2.0 * COLUMN_PADDING_POINTS * (len(self.table.columns) - 1)
        for heading, *cells in zip(self.table.columns, *self.table.rows, strict=True):
            cell_widths = (
                self.measure_text(line) * (BOLD_WIDTH_FACTOR if cell.rank == 1 else 1)
                for cell in cells
                for line in self.wrap_cell(cell)
            )
            width += max([*map(self.measure_text, self.wrap_heading(heading)), *cell_widths])
        return width

    def list_row_heights(self) -> list[float]:
        return [(self.font_size + 2) * count + self._row_gap for count in self._line_counts]

    @cached_property
    def _line_counts(self) -> list[int]:
        return [max(len(self.wrap_cell(cell)) for cell in row) for row in self.table.rows]

    @property
    def _row_gap(self) -> int:
        """Without a gap, a wrapped row looks like several rows."""
        return ROW_GAP_POINTS if max(self._line_counts) > 1 else 0

    def render_tabular(self, omitted_count: int = 0) -> str:
        """`omitted_count` is the number of rows that were left out, which a last row states."""
        columns, rows = self.table.columns, self.table.rows
        alignments = ["r" if any(row[i].value is not None for row in rows) else "l" for i in range(len(columns))]
        headings = [
            _stack_lines(list(map(escape_latex, self.wrap_heading(heading))), "b", alignment)
            for heading, alignment in zip(columns, alignments, strict=True)
        ]
        body = [
            [self._render_cell(cell, alignment) for cell, alignment in zip(row, alignments, strict=True)]
            for row in rows
        ]
        if omitted_count:
            body.append([rf"\multicolumn{{{len(columns)}}}{{@{{}}l}}{{and {omitted_count} more}}"])
        row_separator = f"\n\\addlinespace[{self._row_gap}pt]\n" if self._row_gap else "\n"
        lines = [
            rf"{{\fontsize{{{self.font_size}}}{{{self.font_size + 2}}}\selectfont"
            rf"\setlength{{\tabcolsep}}{{{COLUMN_PADDING_POINTS}pt}}\setlength{{\abovetopsep}}{{3pt}}%",
            rf"\begin{{tabular}}{{@{{}}{''.join(alignments)}@{{}}}}",
            r"\toprule",
            " & ".join(headings) + r" \\",
            r"\midrule",
            row_separator.join(" & ".join(row) + r" \\" for row in body),
            r"\bottomrule",
            r"\end{tabular}}%",
        ]
        return "\n".join(lines) + "\n"

    def _render_cell(self, cell: Cell, alignment: str) -> str:
        lines = list(map(escape_latex, self.wrap_cell(cell)))
        if cell.rank:
            lines[0] = f"{RANK_COMMANDS[cell.rank]}{{{lines[0]}}}"
        return _stack_lines(lines, "t", alignment)


def fit_layout(table: Table, width_inches: float, allows_min_font: bool = False) -> TableLayout | None:
    """Return the most legible layout within `width_inches`, or None if there is none."""
    layouts = _generate_layouts(table, width_inches, allows_min_font)
    return next((layout for layout in layouts if layout.measure_width() <= width_inches * POINTS_PER_INCH), None)


def create_narrowest_layout(table: Table) -> TableLayout:
    return TableLayout(table, MIN_FONT_SIZE, MIN_TEXT_WIDTH_POINTS, True)


def _generate_layouts(table: Table, width_inches: float, allows_min_font: bool) -> Iterator[TableLayout]:
    for fraction in TEXT_WIDTH_FRACTIONS:
        for font_size in FONT_SIZES:
            for splits_headings in (False, True):
                yield TableLayout(table, font_size, fraction * width_inches * POINTS_PER_INCH, splits_headings)
    if allows_min_font:
        yield TableLayout(table, MIN_FONT_SIZE, TEXT_WIDTH_FRACTIONS[-1] * width_inches * POINTS_PER_INCH, True)
        yield create_narrowest_layout(table)


def _stack_lines(lines: Sequence[str], position: str, alignment: str) -> str:
    if len(lines) == 1:
        return lines[0]
    body = r" \\ ".join(lines)
    return rf"\begin{{tabular}}[{position}]{{@{{}}{alignment}@{{}}}}{body}\end{{tabular}}"


@cache
def _measure_character(character: str) -> float:
    """Return the width in em. Outside letters, digits and some punctuation, the font file is not in ASCII order."""
    if character.isascii() and (character.isalnum() or character in " .,:;+-=()[]/%#&@*$"):
        font = FT2Font(str(Path(matplotlib.get_data_path(), "fonts", "ttf", "cmr10.ttf")))
        return font.load_char(ord(character), LoadFlags.NO_SCALE).horiAdvance / font.units_per_EM
    return CODE_POINT_WIDTH_EM if escape_latex(character).startswith("(U+") else SYMBOL_WIDTH_EM
