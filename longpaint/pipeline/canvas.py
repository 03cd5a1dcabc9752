"""Convert frames between their own size and the model's working size."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from longpaint.media.pixels import Array, resize_image, resize_mask, zero_masked_pixels
from longpaint.pipeline.footage import MaskedFrame, cache_last_mask


@dataclass(frozen=True)
class Frame:
    source: Array
    mask: Array
    prefilled: Array
    """`source` after any prefill."""
    remaining_mask: Array
    """The part of `mask` that is left for the model."""
    working: Array
    """`prefilled` at the working size, with the pixels under `remaining_mask` zeroed."""
    working_mask: Array


@dataclass(frozen=True)
class Canvas:
    """Sizes are (width, height)."""

    source_size: tuple[int, int]
    scaled_size: tuple[int, int]
    working_size: tuple[int, int]
    """`scaled_size`, padded at the right and bottom to whole tokens."""

    @classmethod
    def from_size(cls, size: tuple[int, int], max_size: tuple[int, int], token_size: int) -> Self:
        """Footage with no more pixels than `max_size` is not resampled."""
        scale = math.sqrt(math.prod(max_size) / math.prod(size))
        width, height = (
            side if scale >= 1 else min(side, token_size * max(1, round(side * scale / token_size))) for side in size
        )
        return cls(size, (width, height), (width + -width % token_size, height + -height % token_size))

    def read_frames(
        self, frames: Iterable[MaskedFrame], apply_patch: Callable[[Array, Array], MaskedFrame] | None = None
    ) -> Iterator[Frame]:
        scale_mask = cache_last_mask(lambda mask: self._pad_edges(resize_mask(mask, self.scaled_size)))
        for source in frames:
            image, mask = apply_patch(*source) if apply_patch else source
            working = self._pad_edges(resize_image(zero_masked_pixels(image, mask), self.scaled_size))
            yield Frame(*source, image, mask, working, scale_mask(mask))

    def restore_size(self, image: Array) -> Array:
        width, height = self.scaled_size
        return resize_image(np.ascontiguousarray(image[:height, :width]), self.source_size)

    def _pad_edges(self, image: Array) -> Array:
        if self.working_size == self.scaled_size:
            return image
        right, bottom = self.working_size[0] - self.scaled_size[0], self.working_size[1] - self.scaled_size[1]
        pixels = image.view(np.uint8) if image.dtype == bool else image
        return cv2.copyMakeBorder(pixels, 0, bottom, 0, right, cv2.BORDER_REPLICATE).view(image.dtype)
