"""A video with its mask, as a stream that can be read again."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, repeat
from typing import Any, Self

import cv2
import numpy as np

from longpaint.core.errors import LongpaintError
from longpaint.media.limits import check_limits
from longpaint.media.masks import MaskFile, create_box_mask, dilate_mask
from longpaint.media.pixels import Array
from longpaint.media.reading import Video
from longpaint.pipeline.settings import Region

MaskedFrame = tuple[Array, Array]
"""A frame (H, W, 3) and its bool mask (H, W)."""


def cache_last_mask[T](transform: Callable[[Array], T]) -> Callable[[Array], T]:
    """Wrap `transform`, so that it runs once for consecutive equal masks."""
    last: list[tuple[Array, T]] = []

    def get_result(mask: Array) -> T:
        if not last or not (mask is last[0][0] or np.array_equal(mask, last[0][0])):
            last[:] = [(mask, transform(mask))]
        return last[0][1]

    return get_result


@dataclass(frozen=True)
class Footage:
    """A video with its masks, as a stream of (frame, mask) pairs that can be read repeatedly.

    Args:
        frames: Returns an iterable of uint8 or uint16 frames (H, W, 3).
        masks: Returns an iterable of bool masks (H, W), true where the frame is to be painted.
        size: (width, height).
        length: The number of frames.
        feather: The width of the mask's outer band, in which the fill fades into the source.
        dtype: The frames' dtype. If None, `extended` reads one frame to find it.
    """

    frames: Callable[[], Iterable[Array]]
    masks: Callable[[], Iterable[Array]]
    size: tuple[int, int]
    length: int
    feather: int = 0
    dtype: np.dtype[Any] | None = None

    def __iter__(self) -> Iterator[tuple[Array, Array]]:
        return zip(self.frames(), self.masks(), strict=True)

    @classmethod
    def from_arrays(cls, frames: Array, masks: Array) -> Self:
        """Wrap arrays.

        Args:
            frames: uint8 or uint16 (T, H, W, 3).
            masks: Bool (T, H, W), or (H, W) for all frames.

        Returns:
            The footage, which shares `frames`' memory.
        """
        if frames.ndim != 4 or frames.shape[3] != 3 or frames.dtype not in (np.uint8, np.uint16):
            raise LongpaintError(f"frames must be uint8 or uint16 (T, H, W, 3), not {frames.dtype} {frames.shape}")
        if masks.shape not in (frames.shape[:3], frames.shape[1:3]):
            raise LongpaintError(f"masks are {masks.shape}, but frames are {frames.shape[:3]}")
        holes = np.broadcast_to(masks != 0, frames.shape[:3])
        return cls(lambda: frames, lambda: holes, (frames.shape[2], frames.shape[1]), len(frames))

    def map_masks(self, transform: Callable[[Array], Array]) -> Self:
        return replace(self, masks=lambda: map(cache_last_mask(transform), self.masks()))

    def padded(self, pad: Sequence[int]) -> Self:
        """Return a copy with a border (left, top, right, bottom) to paint."""
        left, top, right, bottom = pad
        if not any(pad):
            return self
        return replace(
            self.map_masks(lambda mask: np.pad(mask, ((top, bottom), (left, right)), constant_values=True)),
            frames=lambda: (
                cv2.copyMakeBorder(f, top, bottom, left, right, cv2.BORDER_CONSTANT) for f in self.frames()
            ),
            size=(self.size[0] + left + right, self.size[1] + top + bottom),
        )

    def extended(self, before: int, after: int) -> Self:
        """Return a copy with `before` and `after` more frames to paint at the start and the end."""
        if not before and not after:
            return self
        dtype = next(iter(self.frames())).dtype if self.dtype is None else self.dtype
        blank, hole = np.zeros((*self.size[::-1], 3), dtype), np.ones(self.size[::-1], bool)
        return replace(
            self,
            frames=lambda: chain(repeat(blank, before), self.frames(), repeat(blank, after)),
            masks=lambda: chain(repeat(hole, before), self.masks(), repeat(hole, after)),
            length=self.length + before + after,
        )


def compute_aspect_padding(size: tuple[int, int], aspect: float) -> tuple[int, int, int, int]:
    """Return the centered border that gives this ratio of width to height, to the nearest two pixels."""
    width, height = size
    horizontal, vertical = max(0, round((height * aspect - width) / 2)), max(0, round((width / aspect - height) / 2))
    return horizontal, vertical, horizontal, vertical


def compute_padding(video: Video, region: Region) -> Sequence[int]:
    """Return the border (left, top, right, bottom). `region.aspect` is the display aspect ratio."""
    if not region.aspect:
        return region.pad
    return compute_aspect_padding(video.size, region.get_aspect_ratio() / video.pixel_aspect)


def create_footage(video: Video, region: Region) -> Footage:
    length = len(video)
    box = create_box_mask(region.box, video.size) if region.box else np.zeros(video.size[::-1], bool)
    footage = Footage(lambda: video, lambda: repeat(box, length), video.size, length, region.feather, video.dtype)
    if region.mask:
        file = MaskFile(region.mask, video.size, length, region.ids, video.pixel_aspect)
        footage = replace(footage, masks=lambda: file).map_masks(lambda mask: mask | box)
    if region.invert:
        footage = footage.map_masks(np.logical_not)
    footage = footage.padded(compute_padding(video, region))
    check_limits("the result", footage.size, length + sum(region.extend))
    footage = footage.map_masks(lambda mask: dilate_mask(mask, region.grow + region.feather))
    return footage.extended(*region.extend)
