"""The Matplotlib style and the file output that all figures share."""

import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

PAGE_WIDTH_INCHES, COLUMN_WIDTH_INCHES = 6.875, 3.25
"""The text width and the column width of a CVPR paper."""
COLORS = ["#2563a8", "#c2571a", "#2a8a5c", "#8a4fa8", "#b8951a", "#c23b6e", "#3aa5b8", "#666666"]
STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "longpaint",
    "pdf.fonttype": 42,  # TrueType; publishers refuse Type 3
    "image.composite_image": False,  # compositing would resample images
    "text.parse_math": False,  # names may contain dollar signs
    "text.usetex": False,
    "text.hinting": "no_hinting",  # the layout must measure the widths that text has in vector output
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": f"cycler(color={COLORS})",
}
UNDATED_METADATA = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}


@dataclass(frozen=True)
class Plot:
    name: str
    caption: str
    files: dict[str, bytes]
    """By file extension."""


@contextmanager
def apply_style() -> Iterator[None]:
    """Figures must be created and encoded in this context. The user's matplotlibrc has no effect in it."""
    # Matplotlib warns about glyphs that its font lacks, but an SVG keeps them as text.
    with matplotlib.style.context(STYLE, after_reset=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing", UserWarning)
        yield


def encode_figure(figure: Figure, extension: str) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format=extension, metadata=UNDATED_METADATA.get(extension))
    return buffer.getvalue()


def render_plot(
    name: str, caption: str, draw: Callable[..., None], *arguments: Any, width: float = 3.9, height: float = 2.7
) -> Plot:
    """Call `draw(axes, *arguments)` on a new figure of `width` by `height` inches."""
    with apply_style():
        figure = Figure(figsize=(width, height), layout=(layout_engine := ConstrainedLayoutEngine()))
        draw(figure.subplots(), *arguments)
        # Otherwise savefig repeats the layout for each format, which costs more than drawing.
        layout_engine.execute(figure)
        figure.set_layout_engine(None)
        return Plot(name, caption, {extension: encode_figure(figure, extension) for extension in ("svg", "pdf")})
