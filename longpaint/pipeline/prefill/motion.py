"""Estimate the motion between frames, and complete it inside holes.

Motion is stored on a grid of at most about `MAX_CELL_COUNT` cells, which is independent of the model's geometry.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import cv2
import numpy as np

from longpaint.media.flow import check_flow_consistency, compute_flow_targets, estimate_fast_flow, warp_image
from longpaint.media.interpolation import divide_by_weights, interpolate_hole
from longpaint.media.pixels import Array, resize_image, resize_mask, zero_masked_pixels

CELL_SIZE, MAX_CELL_COUNT, MIN_GRID_SIDE = 4, 108 * 60, 8
MARGIN_KERNEL = np.ones((5, 5), np.uint8)
"""Flow within this kernel of a hole is biased by the hole's edge."""
MIN_MATCH_COUNT = 20
OBJECT_SPEED = 0.6
"""The speed relative to the camera, in pixels per frame, at which a cell's background weight is 0.5."""
MIN_FULL_COVERAGE = 0.999


def compute_grid_size(size: tuple[int, int]) -> tuple[int, int]:
    scale = min(1 / CELL_SIZE, math.sqrt(MAX_CELL_COUNT / math.prod(size)))
    width, height = (max(MIN_GRID_SIDE, round(side * scale)) for side in size)
    return width, height


@dataclass(frozen=True)
class Motion:
    """The motion to another frame, as a dense flow and as a global affine transform."""

    flow: Array
    """Each cell's displacement (rows, columns, 2)."""
    camera: Array
    """One affine matrix (3, 3) for all cells. It is accurate for background cells whose flow an object biases."""

    def compute_camera_flow(self) -> Array:
        return cv2.transform(compute_flow_targets(np.zeros_like(self.flow)), (self.camera - np.eye(3))[:2])

    def compose_with(self, other: "Motion") -> "Motion":
        return Motion(self.flow + warp_image(other.flow, self.flow), other.camera @ self.camera)


@dataclass(eq=False)
class FrameView:
    """A frame at pixel and cell resolution. `pixels` and `cells` are RGBA, premultiplied by the known fraction."""

    pixels: Array
    cells: Array
    known: Array
    """Bool (rows, columns): the cells that contain no masked pixel."""
    motions: dict[int, Motion | None] = field(default_factory=dict)
    """By frame offset. None if there were too few matches to estimate the motion."""

    @classmethod
    def from_frame(cls, frame: Array, mask: Array) -> Self:
        max_value = np.iinfo(frame.dtype).max
        pixels = zero_masked_pixels(cv2.cvtColor(frame, cv2.COLOR_RGB2RGBA), mask)
        grid = compute_grid_size(frame.shape[1::-1])
        cells = cv2.resize(pixels, grid, interpolation=cv2.INTER_AREA)
        return cls(pixels, cells.astype(np.float32) / max_value, ~resize_mask(mask, grid))

    @property
    def hole(self) -> Array:
        return self.pixels[..., 3] == 0

    def split_pixels(self) -> tuple[Array, Array]:
        return cv2.cvtColor(self.pixels, cv2.COLOR_RGBA2RGB), self.hole

    @cached_property
    def background_weight(self) -> Array:
        """For each cell, from 1 if it moves with the camera toward 0 if it does not."""
        motion = self.motions[-1 if -1 in self.motions else 1]
        if motion is None:
            return np.ones_like(self.known, np.float32)
        relative_speed_squared = cv2.transform(
            np.square(motion.flow - motion.compute_camera_flow()), np.full((1, 2), (CELL_SIZE / OBJECT_SPEED) ** 2)
        )
        return 1 / (1 + cv2.dilate(relative_speed_squared, MARGIN_KERNEL))

    def create_flow_input(self) -> Array:
        """Return an 8-bit grayscale image with the hole interpolated, so that optical flow does not track its edge."""
        size = (CELL_SIZE * self.cells.shape[1], CELL_SIZE * self.cells.shape[0])
        interpolated = cv2.cvtColor(
            interpolate_hole(divide_by_weights(self.cells), self.cells[..., 3] > 0.5), cv2.COLOR_RGB2GRAY
        )
        resized = resize_image(self.pixels, size)
        unknown_fraction = 1 - resized[..., 3] / np.float32(max_value := np.iinfo(resized.dtype).max)
        known_gray = cv2.cvtColor(resized, cv2.COLOR_RGBA2GRAY) / np.float32(max_value)
        return cv2.convertScaleAbs(known_gray + unknown_fraction * cv2.resize(interpolated, size), alpha=255)


def estimate_pair_motion(first: tuple[FrameView, Array], second: tuple[FrameView, Array]) -> FrameView:
    """Store the motion in both directions in two consecutive (view, flow input) pairs. Return the second view."""
    (a, gray_a), (b, gray_b) = first, second
    forward, backward = (
        cv2.resize(estimate_fast_flow(*pair), a.cells.shape[1::-1], interpolation=cv2.INTER_AREA) / CELL_SIZE
        for pair in ((gray_a, gray_b), (gray_b, gray_a))
    )
    valid_a, valid_b = (cv2.erode(view.known.view(np.uint8), MARGIN_KERNEL) for view in (a, b))
    a.motions[1] = _complete_flow(
        forward,
        check_flow_consistency(forward, backward, CELL_SIZE) & (valid_a & warp_image(valid_b, forward)).view(bool),
    )
    b.motions[-1] = _complete_flow(
        backward,
        check_flow_consistency(backward, forward, CELL_SIZE) & (valid_b & warp_image(valid_a, backward)).view(bool),
    )
    return b


def _complete_flow(flow: Array, reliable: Array) -> Motion | None:
    """Fit the camera motion to the `reliable` cells, and interpolate their residual flow to all other cells."""
    rows, columns = np.nonzero(reliable)
    if len(rows) < MIN_MATCH_COUNT:
        return None
    rows, columns = (indices[:: 1 + len(indices) // 1000] for indices in (rows, columns))
    positions, displacements = np.column_stack([columns, rows, np.ones(len(rows))]), flow[rows, columns]
    residuals = displacements - np.median(displacements, axis=0)
    for residual_scale in (2, 1, 0.5, 0.5):  # iteratively reweighted least squares; the scale is in pixels
        weighted = positions / (1 + np.square(residuals * (CELL_SIZE / residual_scale)).sum(1, keepdims=True)) ** 2
        affine = np.linalg.solve(weighted.T @ positions + np.diag([100, 100, 1e-6]), weighted.T @ displacements)
        residuals = displacements - positions @ affine
    camera = np.eye(3) + np.vstack([affine.T, np.zeros(3)])
    camera_flow = Motion(flow, camera).compute_camera_flow()
    return Motion(camera_flow + interpolate_hole(flow - camera_flow, reliable), camera)


def compose_motion(views: list[FrameView], start: int, offset: int) -> Motion | None:
    """Compose the motion from `views[start]` to `views[start + offset]`. Power-of-two offsets are cached."""
    view = views[start]
    if offset in view.motions:
        return view.motions[offset]
    sign, length = (1 if offset > 0 else -1), abs(offset)
    last_offset = sign * min(length & -length, length // 2)
    first, second = (
        compose_motion(views, start, offset - last_offset),
        compose_motion(views, start + offset - last_offset, last_offset),
    )
    motion = first and second and first.compose_with(second)
    if length.bit_count() == 1:
        view.motions[offset] = motion
    return motion
