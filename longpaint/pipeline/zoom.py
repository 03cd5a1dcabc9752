"""Paint an enlarged crop around a hole that would be too small for an object at the working size."""

import logging
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np

from longpaint.media.pixels import Array, resize_image, zero_masked_pixels
from longpaint.pipeline.footage import Footage, cache_last_mask
from longpaint.pipeline.stages.composite import feather_fill

SMOOTHING_FRAMES = 9
CONTEXT_FRACTION = 0.1
"""The part of the crop's sides that is reserved for known pixels."""
WARNING_FRACTION = 0.6


@dataclass(frozen=True)
class Zoom:
    """A crop of constant size that follows the hole. Sizes are (width, height)."""

    footage: Footage
    corners: Array
    """(T, left and top)."""
    crop_size: tuple[int, int]
    scaled_size: tuple[int, int]

    @classmethod
    def from_footage(cls, footage: Footage, max_size: tuple[int, int], hole_thickness: int) -> Self | None:
        """Choose the scale at which the hole is `hole_thickness` pixels thick, as far as it then fits `max_size`.

        Returns None if the hole does not fit even at the scale of the whole frame.
        """
        measurements = np.array(list(map(cache_last_mask(_measure_hole), footage.masks())))
        indices = np.flatnonzero(measurements[:, 4])
        boxes, thickness = measurements[indices, :4], float(np.median(measurements[indices, 4]))
        # Frames without a hole take their box from the nearest frames that have one.
        boxes = np.column_stack([np.interp(range(len(measurements)), indices, column) for column in boxes.T])
        hole_centers = boxes[:, :2] + boxes[:, 2:] / 2
        centers = cv2.blur(hole_centers, (1, SMOOTHING_FRAMES), borderType=cv2.BORDER_REPLICATE)
        extent = (boxes[:, 2:] + 2 * np.abs(centers - hole_centers)).max(0) + 2  # 2 pixels allow for rounding
        window = max(np.array(max_size), np.array(max_size[::-1]), key=lambda sides: round(min(sides / extent), 9))
        frame_scale = min(1, math.sqrt(math.prod(max_size) / math.prod(footage.size)))
        max_scale = (1 - CONTEXT_FRACTION) * min(window / extent)
        if thickness * max(frame_scale, max_scale) < WARNING_FRACTION * hole_thickness:
            logging.getLogger(__name__).warning(
                "The hole is too narrow for its length, so the object may not appear; use a more compact mask."
            )
        if max_scale < frame_scale:
            return None
        scale = min(max_scale, max(frame_scale, hole_thickness / thickness))
        crop_size = np.minimum(np.rint(window / scale), footage.size).astype(int)
        corners = np.rint(centers - crop_size / 2).clip(0, footage.size - crop_size).astype(int)
        scaled_size = np.rint(crop_size * scale).clip(1, window).astype(int)
        return cls(footage, corners, tuple(crop_size.tolist()), tuple(scaled_size.tolist()))

    def crop_footage(self) -> Footage:
        def read_frames() -> Iterator[Array]:
            for (frame, mask), box in zip(self.footage, self._list_boxes(), strict=True):
                yield self._resize_crop(zero_masked_pixels(frame[box], mask[box]))

        def read_masks() -> Iterator[Array]:
            for mask, box in zip(self.footage.masks(), self._list_boxes(), strict=True):
                yield self._resize_crop(mask[box].astype(np.float32)) > 1e-4

        return replace(self.footage, frames=read_frames, masks=read_masks, size=self.scaled_size, feather=0)

    def paste_results(self, results: Iterable[Array]) -> Iterator[Array]:
        """Insert the painted frames of `crop_footage` into the holes of the original frames."""
        for result, (source, mask), box in zip(results, self.footage, self._list_boxes(), strict=True):
            image = source.copy()
            np.copyto(image[box], resize_image(result, self.crop_size), where=mask[box][..., None])
            yield feather_fill(image, source, mask, self.footage.feather)

    def _list_boxes(self) -> list[tuple[slice, slice]]:
        width, height = self.crop_size
        return [np.s_[top : top + height, left : left + width] for left, top in self.corners]

    def _resize_crop(self, image: Array) -> Array:
        """Frames and masks share one non-negative kernel, so no pixel outside the resized mask depends on the hole."""
        is_downscaling = self.scaled_size[0] <= self.crop_size[0]
        return cv2.resize(image, self.scaled_size, interpolation=cv2.INTER_AREA if is_downscaling else cv2.INTER_LINEAR)


def _measure_hole(mask: Array) -> tuple[float, ...]:
    """Return the bounding box (left, top, width, height), and the diameter of the largest circle in the hole."""
    left, top, width, height = cv2.boundingRect(np.ascontiguousarray(mask).view(np.uint8))
    padded = np.pad(mask[top : top + height, left : left + width], 1).view(np.uint8)
    return left, top, width, height, 2 * float(cv2.distanceTransform(padded, cv2.DIST_L2, 3).max())
