"""Draw the grid of a qualitative figure. Lengths are in points, from the top left corner."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.patches import Rectangle
from matplotlib.textpath import text_to_path

from longpaint.core.errors import LongpaintError
from longpaint.media.pixels import Array
from longpaint.reports.figure_panels import CasePanels, FrameRow, Square
from longpaint.reports.labels import MAX_LABEL_LENGTH, shorten_text, wrap_text

POINTS_PER_INCH, PNG_DPI = 72, 300
FONT_SIZE, LINE_HEIGHT, PANEL_GAP, CASE_GAP, MARGIN = 7, 9, 1.5, 5, 1
MAX_HEIGHT, MIN_PANEL_SIDE = 8 * POINTS_PER_INCH, 18
MAX_HEADING_LINES, MAX_CASE_LABEL_LINES = 5, 2
SLICE_ASPECT = 0.36
"""A slice's height as a fraction of its width."""
ZOOM_COLOR, SLICE_COLOR = "#ff2d2d", "#ffd21f"


@dataclass(frozen=True)
class Grid:
    headings: Sequence[str]
    cases: Sequence[CasePanels]
    has_insets: bool
    has_slices: bool

    def list_row_aspects(self, case: CasePanels) -> list[float]:
        """Return the height of each of the case's rows, as a fraction of the panel width."""
        height, width = case.frames[0].images[0].shape[:2]
        return [height / width] * len(case.frames) + [SLICE_ASPECT] * self.has_slices


def draw_grid(grid: Grid, width_inches: float, is_vector: bool) -> Figure:
    """If `is_vector`, images keep their own pixels. Otherwise they are resampled to `PNG_DPI`."""
    width, label_width = width_inches * POINTS_PER_INCH, (1 + MAX_CASE_LABEL_LINES) * LINE_HEIGHT
    panel_width = _compute_panel_width(grid, width - label_width - 2 * MARGIN)
    pitch = panel_width + PANEL_GAP
    left = (width + label_width - len(grid.headings) * pitch + PANEL_GAP) / 2
    figure = Figure(dpi=PNG_DPI)
    canvas = _Canvas(figure.add_axes((0, 0, 1, 1)), "none" if is_vector else "auto")
    headings = [_fit_label(heading, panel_width - 2, MAX_HEADING_LINES) for heading in grid.headings]
    y = MARGIN + LINE_HEIGHT * max(map(len, headings)) + PANEL_GAP
    positions = [left + column * pitch for column in range(len(headings))]
    for x, lines in zip(positions, headings, strict=True):
        canvas.draw_label(lines, x + panel_width / 2, y - PANEL_GAP, ha="center", va="bottom")
    for case in grid.cases:
        top, heights = y, [aspect * panel_width for aspect in grid.list_row_aspects(case)]
        labels = [("Frame", str(row.index)) for row in case.frames]
        labels += [("Frames", f"{case.slice_frames[0]}–{case.slice_frames[-1]}")] * grid.has_slices
        for row_index, ((noun, indices), height) in enumerate(zip(labels, heights, strict=True)):
            for column, x in enumerate(positions):
                if row_index == len(case.frames):
                    canvas.draw_image(case.slices[column], x, y, panel_width, height, SLICE_COLOR)
                else:
                    slice_y = case.slice_y if grid.has_slices and column == 0 else None
                    canvas.draw_frame(case.frames[row_index], column, x, y, panel_width, grid.has_insets, slice_y)
            if texts := [
                text for text in (f"{noun} {indices}", f"t = {indices}", indices) if _measure_text(text) <= height
            ]:
                canvas.draw_row_label(texts[0], left, y, height, 1)
            y += height + PANEL_GAP
        canvas.draw_row_label(case.label, left - LINE_HEIGHT, top, y - PANEL_GAP - top, MAX_CASE_LABEL_LINES)
        y += CASE_GAP - PANEL_GAP
    total_height = y - CASE_GAP + MARGIN
    canvas.axes.set(xlim=(0, width), ylim=(total_height, 0))
    canvas.axes.set_axis_off()
    figure.set_size_inches(width_inches, total_height / POINTS_PER_INCH)
    return figure


def _compute_panel_width(grid: Grid, grid_width: float) -> float:
    aspects = [aspect for case in grid.cases for aspect in grid.list_row_aspects(case)]
    fixed_height = MAX_HEADING_LINES * LINE_HEIGHT + len(aspects) * PANEL_GAP + len(grid.cases) * CASE_GAP
    panel_width = min(
        (grid_width + PANEL_GAP) / len(grid.headings) - PANEL_GAP, (MAX_HEIGHT - fixed_height) / sum(aspects)
    )
    if panel_width * min(1, *(grid.list_row_aspects(case)[0] for case in grid.cases)) < MIN_PANEL_SIDE:
        raise LongpaintError(
            f"{len(grid.headings)} columns and {len(aspects)} rows make a panel smaller than {MIN_PANEL_SIDE} pt; "
            "choose fewer variants, clips or frames, or a larger width"
        )
    return panel_width


def _measure_text(text: str) -> float:
    return text_to_path.get_text_width_height_descent(text, FontProperties(size=FONT_SIZE), ismath=False)[0]


def _fit_label(text: str, max_width: float, max_line_count: int) -> list[str]:
    length = min(len(text), MAX_LABEL_LENGTH)
    while len(lines := wrap_text(shorten_text(text, length), max_width, _measure_text)) > max_line_count:
        length = min(length - 1, int(0.9 * length))
    return lines


@dataclass(frozen=True)
class _Canvas:
    axes: Axes
    interpolation: str

    def draw_label(self, lines: Sequence[str], x: float, y: float, **options: Any) -> None:
        self.axes.text(x, y, "\n".join(lines), fontsize=FONT_SIZE, multialignment="center", **options)

    def draw_row_label(self, text: str, right: float, top: float, height: float, max_line_count: int) -> None:
        lines = _fit_label(text, height, max_line_count)
        self.draw_label(lines, right - PANEL_GAP, top + height / 2, rotation=90, ha="right", va="center")

    def draw_outline(self, x: float, y: float, width: float, height: float, color: str) -> None:
        self.axes.add_artist(Rectangle((x, y), width, height, fill=False, edgecolor=color, linewidth=0.6, zorder=3))

    def draw_image(
        self, image: Array, x: float, y: float, width: float, height: float, color: str = "", zorder: int = 0
    ) -> None:
        extent = (x, x + width, y + height, y)
        self.axes.imshow(image, extent=extent, aspect="auto", interpolation=self.interpolation, zorder=zorder)
        if color:
            self.draw_outline(x, y, width, height, color)

    def draw_frame(
        self, row: FrameRow, column: int, x: float, y: float, width: float, has_inset: bool, slice_y: int | None
    ) -> None:
        image = row.images[column]
        scale = width / image.shape[1]

        def locate_square(square: Square) -> tuple[float, float, float, float]:
            return x + scale * square.x, y + scale * square.y, scale * square.side, scale * square.side

        self.draw_image(image, x, y, width, scale * len(image))
        if slice_y is not None:
            line_y = y + scale * (slice_y + 0.5)
            self.axes.plot([x, x + width], [line_y, line_y], "--", color=SLICE_COLOR, linewidth=0.6, zorder=1)
        if has_inset:
            self.draw_outline(*locate_square(row.zoom), ZOOM_COLOR)
            if column:  # the input's inset would show only the gray hole
                self.draw_image(row.zoom.crop_image(image), *locate_square(row.inset), ZOOM_COLOR, zorder=2)
