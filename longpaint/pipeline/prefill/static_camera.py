"""Choose the prefill's sources for cells that a static camera never shows.

Flow that is interpolated across such cells follows passing objects, and would drag them and the background around them
into the hole. Instead, each object is found by background subtraction and moved as a whole, at its measured velocity.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np

from longpaint.media.alignment import MAX_STATIC_MISALIGNMENT, measure_misalignment
from longpaint.media.flow import compute_flow_targets
from longpaint.media.pixels import Array
from longpaint.pipeline.prefill.motion import CELL_SIZE, MIN_FULL_COVERAGE, FrameView, Motion
from longpaint.pipeline.prefill.propagation import SourceFrame

MIN_TEST_DISTANCE, BACKGROUND_VIEW_COUNT = 8, 7
"""Slow camera motion shows only between frames that are this far apart."""
MAX_CAMERA_MISALIGNMENT_RATIO = 0.7
"""The camera has moved if its estimated motion reduces the misalignment to this fraction."""
MIN_OBJECT_CONTRAST, MIN_OBJECT_CELL_COUNT, MIN_OBJECT_SPEED = 0.04, 12, 0.5
"""The contrast is in [0, 1], and the speed in pixels per frame."""
VELOCITY_TOLERANCE, MIN_RIGID_FRACTION = 0.35, 0.4
"""An object's cells have velocities within this fraction of their median, and are this fraction of their region."""
MAX_RELATIVE_ERROR = 0.3
"""An object is copied if its squared error in other frames is at most this fraction of its squared contrast."""
MAX_OBJECT_DISTANCE, OBJECT_WEIGHT, ERROR_PER_FRAME = 16, 10, 5e-4


@dataclass(frozen=True)
class StaticScene:
    """What is known of one target frame from a static camera. Arrays have one value for each cell."""

    target: FrameView
    views: dict[int, FrameView]
    """The source frames, by offset."""
    hidden: Array
    """Bool: masked in the target and in all source frames."""
    background: Array
    """The median gray level over time."""
    object_cells: Array
    """Bool: the cells to which `restrict_sources` has moved an object."""

    @classmethod
    def from_views(cls, target: FrameView, views: dict[int, FrameView]) -> Self | None:
        """Return None if the camera moves or no cell is always masked."""
        hidden = ~np.any([view.known for view in (target, *views.values())], axis=0)
        if not views or not hidden.any():
            return None
        min_distance = min(MIN_TEST_DISTANCE, max(map(abs, views)))
        distant = [views[offset] for offset in sorted(views) if abs(offset) >= min_distance]
        distant = distant[:: 1 + (len(distant) - 1) // BACKGROUND_VIEW_COUNT]
        if np.median([_measure_cell_misalignment(target, view.cells) for view in distant]) > MAX_STATIC_MISALIGNMENT:
            return None
        background = np.median([_convert_to_gray(view.cells) for view in (target, *distant)], axis=0)
        return cls(target, views, hidden, background, np.zeros_like(hidden))

    def restrict_sources(
        self, sources: Iterable[SourceFrame], view: FrameView, motion: Motion, offset: int
    ) -> Iterator[SourceFrame]:
        """Exclude the hidden cells from `sources`, which come from `view` at `offset`, and add its objects instead."""
        if self._has_camera_moved(view, motion):
            yield from sources
            return
        if not (self.target.known | self.hidden).all():
            yield from (replace(source, weight=source.weight * ~self.hidden) for source in sources)
        yield from self._create_object_sources(view, offset)

    def create_object_mask(self) -> Array:
        """Return the pixels (H, W) that may show a copied object. Its weights spread to the adjacent cells."""
        cells = cv2.dilate(self.object_cells.view(np.uint8), np.ones((3, 3), np.uint8))
        return cv2.resize(cells, self.target.pixels.shape[1::-1], interpolation=cv2.INTER_NEAREST).view(bool)

    def _has_camera_moved(self, view: FrameView, motion: Motion) -> bool:
        """Whether `motion.camera` is real. Large objects bias its estimate, but then it misaligns the background."""
        camera_flow = motion.compute_camera_flow()
        if cv2.norm(camera_flow, cv2.NORM_INF) < 0.5:
            return False
        warped = cv2.remap(view.cells, compute_flow_targets(camera_flow), None, cv2.INTER_LINEAR)
        before, after = (_measure_cell_misalignment(self.target, cells) for cells in (view.cells, warped))
        return after < MAX_CAMERA_MISALIGNMENT_RATIO * before

    def _create_object_sources(self, view: FrameView, offset: int) -> Iterator[SourceFrame]:
        """Yield a source for each object of `view`, at `offset` frames from the target, that moves to a hidden cell."""
        if abs(offset) > MAX_OBJECT_DISTANCE or not (motion := view.motions[-1 if offset > 0 else 1]):
            return
        for cells, velocity in self._find_objects(view, motion.flow):
            flow = np.full_like(motion.flow, -velocity * abs(offset))
            coverage = cv2.remap(cells.astype(np.float32), compute_flow_targets(flow), None, cv2.INTER_LINEAR)
            if not (selected_cells := (coverage > 0.5) & self.hidden).any():
                continue
            # The frame at twice the offset shows whether the object keeps its shape and velocity for that long.
            comparisons = [(self.target, -flow), (self.views.get(2 * offset), flow)]
            errors = [_compute_match_error(view, cells, other, shift) for other, shift in comparisons if other]
            error = max((error for error in errors if error is not None), default=math.inf)
            contrast = np.square(_convert_to_gray(view.cells) - self.background)[cells].mean()
            if error < MAX_RELATIVE_ERROR * contrast:
                self.object_cells[selected_cells] = True
                weight = selected_cells * np.float32(OBJECT_WEIGHT / (error + ERROR_PER_FRAME * abs(offset)))
                yield SourceFrame(view, flow, coverage, np.zeros((*cells.shape, 3), np.float32), weight)

    def _find_objects(self, view: FrameView, flow: Array) -> Iterator[tuple[Array, Array]]:
        """Yield the bool cells and the median flow of each connected region that differs from the background."""
        differs = (np.abs(_convert_to_gray(view.cells) - self.background) > MIN_OBJECT_CONTRAST).view(np.uint8)
        foreground: Array = cv2.morphologyEx(differs, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
        foreground &= view.known & (cv2.magnitude(*cv2.split(flow)) > MIN_OBJECT_SPEED / CELL_SIZE)
        _, labels, statistics, _ = cv2.connectedComponentsWithStats(foreground)
        for label in 1 + np.flatnonzero(statistics[1:, cv2.CC_STAT_AREA] >= MIN_OBJECT_CELL_COUNT):
            region = labels == label
            velocity = np.median(flow[region], axis=0)
            cells = region & (cv2.magnitude(*cv2.split(flow - velocity)) < VELOCITY_TOLERANCE * np.hypot(*velocity))
            if cells.sum() >= MIN_RIGID_FRACTION * region.sum():
                yield cells, velocity


def _compute_match_error(view: FrameView, cells: Array, other: FrameView, flow: Array) -> float | None:
    """Return the mean squared error of `view`'s `cells` along `flow` in `other`, or None if too few are known there."""
    warped = cv2.remap(other.cells, compute_flow_targets(flow), None, cv2.INTER_LINEAR)
    overlap = cells & (warped[..., 3] > MIN_FULL_COVERAGE)
    if overlap.sum() < MIN_OBJECT_CELL_COUNT:
        return None
    return float(np.square(_convert_to_gray(warped - view.cells))[overlap].mean())


def _convert_to_gray(cells: Array) -> Array:
    return cv2.cvtColor(cells, cv2.COLOR_RGBA2GRAY)


def _measure_cell_misalignment(target: FrameView, cells: Array) -> float:
    known = target.known & (cells[..., 3] > MIN_FULL_COVERAGE)
    return measure_misalignment(_convert_to_gray(target.cells), _convert_to_gray(cells), known)
