"""Decide whether a mask is in an image's alpha channel or its colors, and which color is the background."""

from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np

from longpaint.core.errors import LongpaintError
from longpaint.media.pixels import Array

Color = tuple[int, ...]

NOISE_LEVEL = 20
"""Out of 255. Compression and limited-range video raise black to at most this intensity."""
DARK_LEVEL = 64
BLACK, WHITE = (0, 0, 0), (255, 255, 255)
COLORMAP_ZEROS = [(68, 1, 84), (13, 8, 135), (0, 34, 78), (48, 18, 59)]
"""The color of 0 in Matplotlib's viridis, plasma, cividis and turbo."""
NEGLIGIBLE_FRACTION = 0.01
MIN_TWO_COLOR_FRACTION = 0.9
MIN_BORDER_FRACTION = 2 / 3


def compute_color_distance(rgba: Array, color: Color) -> Array:
    """Return each pixel's largest difference from `color` in any color channel."""
    red, green, blue, _ = cv2.split(rgba if color == BLACK else cv2.absdiff(rgba, np.full_like(rgba, (*color, 0))))
    return cv2.max(cv2.max(red, green), blue)


def select_alpha(rgba: Array, path: Path) -> Array | None:
    """Return the alpha channel if it holds the mask, or None if the colors do."""
    alpha = cv2.extractChannel(rgba, 3)
    minimum, maximum = int(alpha.min()), int(alpha.max())
    if minimum > NOISE_LEVEL:
        is_incidental = maximum - minimum <= NOISE_LEVEL or _find_two_colors(rgba.reshape(-1, 4))
        return None if is_incidental else alpha - np.uint8(minimum)
    is_visible = alpha > maximum // 2
    transparent_fraction = 1 - is_visible.mean()
    if transparent_fraction < 0.5 and (colors := _find_two_colors(rgba[is_visible])):
        if transparent_fraction < NEGLIGIBLE_FRACTION:
            return None
        if _is_near(colors[0], BLACK) and _is_near(colors[1], WHITE):
            raise LongpaintError(
                f"mask {path} is ambiguous: it is white on black, and {transparent_fraction:.0%} of it is transparent; "
                "save it without an alpha channel"
            )
    return alpha


def find_background(images: Iterable[Array | None], path: Path) -> Color | None:
    """Return the color that is not painted, or None for black. The first image with two colors decides.

    `images` are RGBA, or None where the mask is not in the colors.
    """
    for rgba in images:
        if rgba is None or _match_color(rgba, BLACK).mean() >= NEGLIGIBLE_FRACTION:
            return None
        colors = _find_dominant_colors(rgba.reshape(-1, 4))
        if any(_is_near(color, BLACK) for color in colors):
            return None
        zero = next((color for color in colors if any(_is_near(color, zero) for zero in COLORMAP_ZEROS)), None)
        if zero and not any(_is_near(color, WHITE) for color in colors):
            return zero
        if len(colors) == 1:
            continue
        is_gray = all(max(color) - min(color) <= NOISE_LEVEL for color in colors)
        if is_gray and max(min(colors)) <= DARK_LEVEL:
            return min(colors)
        is_dominant = _match_color(rgba, colors[0])
        border = np.concatenate([is_dominant[0], is_dominant[-1], is_dominant[:, 0], is_dominant[:, -1]])
        # Gray on white may also be a white mask, and a color map with white is a plot with margins.
        is_ambiguous = zero or (is_gray and colors[0] > colors[1])
        if not is_ambiguous and is_dominant.mean() > 0.5 and border.mean() > MIN_BORDER_FRACTION:
            return colors[0]
        raise LongpaintError(
            f"mask {path} is ambiguous: its main colors are RGB {colors[0]} and {colors[1]}, and either could be the "
            "background; save it as white on black"
        )
    return None


def _match_color(rgba: Array, color: Color) -> Array:
    return compute_color_distance(rgba, color) <= NOISE_LEVEL


def _is_near(first: Color, second: Color) -> bool:
    return all(abs(a - b) <= NOISE_LEVEL for a, b in zip(first, second, strict=True))


def _find_dominant_colors(pixels: Array) -> list[Color]:
    """Return the most frequent color of RGBA `pixels` (N, 4), then the most frequent distinct one, if there is one."""
    colors: list[Color] = []
    while len(pixels) and len(colors) < 2:
        bins = (pixels[:, :3] >> 4) @ np.array([256, 16, 1])
        colors.append(tuple(np.median(pixels[bins == np.bincount(bins).argmax(), :3], axis=0).astype(int).tolist()))
        pixels = pixels[~_match_color(pixels[None], colors[-1])[0]]
    return colors


def _find_two_colors(pixels: Array) -> list[Color]:
    """Return the two colors that nearly all RGBA `pixels` (N, 4) have, or an empty list."""
    colors = _find_dominant_colors(pixels)
    covered_fraction = sum(_match_color(pixels[None], color).mean() for color in colors)
    return colors if len(colors) == 2 and covered_fraction >= MIN_TWO_COLOR_FRACTION else []
