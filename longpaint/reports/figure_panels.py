"""Cut the frames, zoom regions and temporal slices of a qualitative figure from one case's videos."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, product
from pathlib import Path

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter1d

from longpaint.core.errors import LongpaintError
from longpaint.media.pixels import Array
from longpaint.media.reading import open_video

ZOOM_FRACTION, INSET_FRACTION = 0.2, 0.5
"""The sides of the zoom region and of its inset, as fractions of the frame's shorter side."""
HOLE_THRESHOLD = 16
"""A difference between the input and the truth, of 255, that compression does not cause."""
MAX_SLICE_FRAMES = 120


@dataclass(frozen=True)
class Square:
    """A region of a frame, in pixels."""

    x: int
    y: int
    side: int

    def crop_image(self, image: Array) -> Array:
        return image[self.y : self.y + self.side, self.x : self.x + self.side]

    def intersects_square(self, other: "Square") -> bool:
        return all(-other.side < offset < self.side for offset in (other.x - self.x, other.y - self.y))


@dataclass(frozen=True)
class FrameRow:
    index: int
    images: list[Array]
    """(H, W, 3) for the input, each variant and the truth."""
    zoom: Square
    inset: Square


@dataclass(frozen=True)
class CasePanels:
    label: str
    frames: list[FrameRow]
    slice_y: int
    slice_frames: range
    slices: list[Array]
    """(frame count, W, 3) for the input, each variant and the truth: row `slice_y` of each of `slice_frames`."""


def extract_panels(
    label: str,
    paths: Sequence[Path],
    frame_indices: Sequence[int],
    zoom_center: tuple[float, float] | None,
    slice_position: float | None,
) -> CasePanels:
    """Choose each unset argument from the hole or from all variants together, so that none is favored.

    Args:
        label: The case's name.
        paths: A video for each variant, with the input, the result and the truth side by side.
        frame_indices: The default is the middle one of the frames with at least half the largest hole area.
        zoom_center: x and y as fractions of the frame. The default is where the mean error is largest.
        slice_position: y as a fraction of the frame. The default is the row with the most hole pixels.
    """
    frame_count = min(len(open_video(path)) for path in paths)
    if invalid := [index for index in frame_indices if not 0 <= index < frame_count]:
        raise LongpaintError(f"frames: {invalid[0]} is not a frame of {label}; choose from 0 to {frame_count - 1}")
    hole_widths = np.array(
        [
            (_compute_error(masked, truth) > HOLE_THRESHOLD).sum(1)
            for masked, _, truth in _read_panels(paths[0], frame_count)
        ]
    )
    if not frame_indices:
        areas = hole_widths.sum(1)
        candidates = np.flatnonzero(2 * areas >= areas.max())
        frame_indices = [int(candidates[len(candidates) // 2])]
    start = max(0, min(frame_indices[0] - MAX_SLICE_FRAMES // 2, frame_count - MAX_SLICE_FRAMES))
    slice_frames, height = range(start, min(frame_count, start + MAX_SLICE_FRAMES)), hole_widths.shape[1]
    if slice_position is None:
        profile = hole_widths[start : slice_frames.stop].mean(0)
        slice_y = int(gaussian_filter1d(profile, height / 30, mode="constant").argmax())
    else:
        slice_y = round(slice_position * (height - 1))
    frames, slices = {index: list[Array]() for index in frame_indices}, []
    for path in paths:
        lines = []
        for index, panels in enumerate(_read_panels(path, max(slice_frames.stop, max(frame_indices) + 1))):
            if index in frames:
                frames[index].append(panels)
            if index in slice_frames:
                lines.append(panels[:, slice_y].copy())
        slices.append(np.stack(lines, axis=1))
    rows = [_create_frame_row(index, _list_columns(panels), zoom_center) for index, panels in frames.items()]
    return CasePanels(label, rows, slice_y, slice_frames, _list_columns(slices))


def _read_panels(path: Path, frame_count: int) -> Iterator[Array]:
    """Yield (3, H, W, 3): the input, the result and the truth."""
    return (np.stack(np.array_split(frame, 3, axis=1)) for frame in islice(open_video(path, scan=False), frame_count))


def _list_columns(panels: Sequence[Array]) -> list[Array]:
    """All variants have the same input and truth, so those of the first are used."""
    return [panels[0][0], *(result for _, result, _ in panels), panels[0][2]]


def _compute_error(image: Array, truth: Array) -> Array:
    return cv2.absdiff(image, truth).max(axis=2)


def _create_frame_row(index: int, images: list[Array], zoom_center: tuple[float, float] | None) -> FrameRow:
    height, width = images[0].shape[:2]
    side, inset_side = (max(1, round(fraction * min(height, width))) for fraction in (ZOOM_FRACTION, INSET_FRACTION))
    error = np.mean([_compute_error(image, images[-1]) for image in images[1:-1]], axis=0)
    if zoom_center is None:
        region_errors = cv2.blur(error, (side, side), borderType=cv2.BORDER_CONSTANT)
        center_y, center_x = divmod(int(region_errors.argmax()), width)
    else:
        center_x, center_y = round(zoom_center[0] * width), round(zoom_center[1] * height)
    x, y = min(max(0, center_x - side // 2), width - side), min(max(0, center_y - side // 2), height - side)
    zoom, hole = Square(x, y, side), _compute_error(images[0], images[-1]) > HOLE_THRESHOLD
    corners = [Square(*corner, inset_side) for corner in product((width - inset_side, 0), (height - inset_side, 0))]
    inset = min(corners, key=lambda corner: (corner.intersects_square(zoom), corner.crop_image(hole).sum()))
    return FrameRow(index, images, zoom, inset)
