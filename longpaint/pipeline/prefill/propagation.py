"""Fill one frame's hole from other frames.

Each source is warped once, so that it stays sharp, and weighted by how well it matches the known pixels nearby.
Where all weights are low, the fill fades to the surrounding colors. The constants were chosen on validation clips.
"""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from longpaint.media.flow import compute_flow_targets
from longpaint.media.interpolation import divide_by_weights, interpolate_hole
from longpaint.media.pixels import Array
from longpaint.pipeline.prefill.motion import MIN_FULL_COVERAGE, FrameView

MIN_ERROR, UNVERIFIED_ERROR = 1e-4, 0.02
"""Added to a source's squared error. The second applies if no cell is known in both source and target."""
MIN_STRETCH, DISTANCE_EXPONENT = 0.05, 0.6
PRIOR_WEIGHT = 1500
"""The weight of the interpolated surrounding colors. It is divided by 1 + the distance to a known cell."""
MIN_CONFIDENCE = 0.1
"""A cell stays masked if the sources have less than this fraction of the total weight."""
MIN_RELATIVE_WEIGHT = 0.2
"""A source is not warped where it has less than this fraction of the largest source weight."""
Box = tuple[slice, slice]


@dataclass(frozen=True)
class SourceFrame:
    """Another frame, aligned to the target frame's cells."""

    view: FrameView
    flow: Array
    coverage: Array
    color_offset: Array
    """Target minus source color, interpolated from the cells that are known in both."""
    weight: Array

    @classmethod
    def from_motion(cls, target: FrameView, view: FrameView, flow: Array, frame_distance: int) -> Self | None:
        """Warp and weight `view`. Return None if it covers no masked cell of `target`."""
        cells, known = cv2.remap(view.cells, compute_flow_targets(flow), None, cv2.INTER_LINEAR), target.known
        coverage = np.ascontiguousarray(cells[..., 3])
        if not ((coverage > 0.5) & ~known).any():
            return None
        both_known, difference = known & (coverage > MIN_FULL_COVERAGE), target.cells - cells
        difference[..., 3] = cv2.transform(difference * difference, np.array([[1, 1, 1, 0]]) / 3)
        local_difference = interpolate_hole(difference, both_known)
        error = local_difference[..., 3] + (MIN_ERROR if both_known.any() else UNVERIFIED_ERROR)
        # A large flow gradient indicates an occlusion boundary, where the flow is unreliable.
        x_gradient, y_gradient = (cv2.Sobel(flow, -1, x, 1 - x, ksize=1, scale=0.5) for x in (1, 0))
        stretch = cv2.blur(np.sqrt(cv2.transform(x_gradient**2 + y_gradient**2, np.ones((1, 2)))), (5, 5))
        return cls(
            view,
            flow,
            coverage,
            local_difference[..., :3],
            1 / (error * (stretch + MIN_STRETCH) * frame_distance**DISTANCE_EXPONENT),
        )

    def accumulate_pixels(self, sums: Array, selected_cells: Array) -> None:
        """Add the weighted pixels in `selected_cells` to `sums` (H, W, 4), whose last channel is the weight."""
        pixels, shape = self.view.pixels, sums.shape[:2]
        box = rows, columns = _find_pixel_box(selected_cells, shape)
        x, y = (self.flow[..., axis] * (shape[1 - axis] / selected_cells.shape[1 - axis]) for axis in (0, 1))
        x, y, weight = (_upsample_cells(plane, box, shape) for plane in (x, y, self.weight * selected_cells))
        x += np.arange(columns.start, columns.stop, dtype=np.float32)
        y += np.arange(rows.start, rows.stop, dtype=np.float32)[:, None]
        warped = cv2.remap(pixels, x, y, cv2.INTER_LINEAR)
        sums[box] += _multiply_channels(warped, weight * (warped[..., 3] == np.iinfo(pixels.dtype).max))


def propagate_pixels(target: FrameView, sources: list[SourceFrame]) -> tuple[Array, Array]:
    """Return the target frame with its hole filled from `sources`, and the remaining mask."""
    frame, hole = target.split_pixels()
    if not sources:
        return frame, hole
    known = target.known
    weights = np.stack([source.weight * source.coverage for source in sources])
    prior_weight = PRIOR_WEIGHT / (
        1 + cv2.distanceTransform((~known).view(np.uint8), cv2.DIST_L2, 3).clip(max=known.size)
    )
    weight_sum = weights.sum(0) + prior_weight
    confidence = 1 - prior_weight / weight_sum
    usable = (confidence > MIN_CONFIDENCE) & ~known
    if not usable.any():
        return frame, hole
    smooth_fill = _multiply_channels(
        interpolate_hole(divide_by_weights(target.cells), known), prior_weight / weight_sum
    )
    sums = np.zeros((*hole.shape, 4), np.float32)
    max_weight = (weights * np.stack([source.coverage > MIN_FULL_COVERAGE for source in sources])).max(0)
    for source, weight in zip(sources, weights, strict=True):
        smooth_fill += _multiply_channels(source.color_offset, weight / weight_sum)
        if (selected_cells := usable & (weight > MIN_RELATIVE_WEIGHT * max_weight)).any():
            source.accumulate_pixels(sums, selected_cells)
    box = _find_pixel_box(usable, hole.shape)
    layers = _upsample_cells(interpolate_hole(cv2.merge([smooth_fill, confidence]), usable), box, hole.shape)
    fill = _multiply_channels(divide_by_weights(sums[box]), layers[..., 3]) + layers[..., :3]
    filled_mask = hole[box] & (sums[box][..., 3] > 0)
    quantized = np.rint(fill.clip(0, 1) * np.iinfo(frame.dtype).max).astype(frame.dtype)
    cv2.copyTo(quantized, filled_mask.view(np.uint8), frame[box])
    hole[box] &= ~filled_mask
    return frame, hole


def _multiply_channels(image: Array, factor: Array) -> Array:
    return image * cv2.merge([factor] * image.shape[2])


def _find_pixel_box(cells: Array, shape: tuple[int, ...]) -> Box:
    """Return the bounding box in pixels of the true `cells`."""
    left, top, width, height = cv2.boundingRect(cells.view(np.uint8))
    rows, columns = (
        slice(start * pixels // count, -(-(start + length) * pixels // count))
        for start, length, pixels, count in zip((top, left), (height, width), shape, cells.shape, strict=True)
    )
    return rows, columns


def _upsample_cells(cells: Array, box: Box, shape: tuple[int, ...]) -> Array:
    """Interpolate per-cell values at the pixels of `box`."""
    (rows, columns), (y_scale, x_scale) = box, np.divide(cells.shape[:2], shape)
    transform = np.array(
        [[x_scale, 0, (columns.start + 0.5) * x_scale - 0.5], [0, y_scale, (rows.start + 0.5) * y_scale - 0.5]]
    )
    size = (columns.stop - columns.start, rows.stop - rows.start)
    return cv2.warpAffine(cells, transform, size, None, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, cv2.BORDER_REPLICATE)
