"""Read mask images and videos: binary, soft-edged, colored, palette, label or alpha."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import repeat
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps

from longpaint.core.errors import FrameCountError, LongpaintError
from longpaint.media.images import ImageSequence
from longpaint.media.mask_colors import NOISE_LEVEL, compute_color_distance, find_background, select_alpha
from longpaint.media.pixels import Array, resize_mask, to_8_bit
from longpaint.media.reading import open_video

MAX_LABEL_COUNT = 16
ASPECT_TOLERANCE = 0.02


@dataclass(frozen=True)
class _MaskImage:
    intensity: Array
    """(H, W), from 0 to 255."""
    ids: Array
    colors: Array | None = None
    """The RGBA image, if `intensity` is the maximum of its color channels."""


def _create_mask_image(rgba: Array, path: Path, ids: Array | None = None) -> _MaskImage:
    alpha = select_alpha(rgba, path)
    intensity = compute_color_distance(rgba, (0, 0, 0)) if alpha is None else alpha
    return _MaskImage(intensity, intensity if ids is None else ids, rgba if alpha is None else None)


def _read_mask_image(path: Path) -> _MaskImage:
    try:
        with Image.open(path) as image_file:
            image = ImageOps.exif_transpose(image_file)
            values = np.asarray(image)
    except OSError:
        raise LongpaintError(f"mask {path} is not a complete image; save it again as PNG") from None
    if image.mode.startswith(("I", "F")):
        scale = 255 if image.mode == "F" and values.max() <= 1 else 1
        intensity = to_8_bit(values.astype(np.uint16)) if values.max() > 255 else (values * scale).astype(np.uint8)
        return _MaskImage(intensity, values)
    return _create_mask_image(np.asarray(image.convert("RGBA")), path, values if image.mode == "P" else None)


class MaskFile:
    """Masks from one image for all frames, a directory of images or a video, resized to the footage."""

    def __init__(
        self,
        path: str | Path,
        size: tuple[int, int] | None,
        frame_count: int,
        ids: Sequence[int] = (),
        pixel_aspect: Fraction = Fraction(1),
    ) -> None:
        """If `size` is None, masks are not resized. `ids` selects objects of a palette or label mask.

        A mask may have the aspect ratio of `size`, or the display aspect ratio that `pixel_aspect` gives it.
        """
        self.source, self.ids = open_video(path), ids
        self.size = size = size or self.source.size
        (width, height), mask_count = self.source.size, len(self.source)
        ratio = width * size[1] / (height * size[0])
        if min(abs(ratio - 1), abs(ratio / pixel_aspect - 1)) > ASPECT_TOLERANCE:
            raise LongpaintError(
                f"mask {path} is {width}x{height}, but the video is {size[0]}x{size[1]}; "
                "give one of the same aspect ratio"
            )
        if mask_count not in (1, frame_count):
            raise FrameCountError(
                f"mask {path} has {mask_count} frames, but the video has {frame_count}; give as many or one"
            )
        for object_id in ids:
            if not any((mask_image.ids == object_id).any() for mask_image in self._read_images()):
                raise LongpaintError(f"mask {path} has no object {object_id}; check --ids")
        # Decided per file, not per frame: otherwise compression noise in an empty frame would count as an object.
        self._is_low_intensity = all(mask_image.intensity.max() <= NOISE_LEVEL for mask_image in self._read_images())
        # Also per file: an empty frame has only the background color, which may be white.
        color_images = (mask_image.colors for mask_image in self._read_images())
        self._background = None if ids else find_background(color_images, self.source.path)
        self.frame_count = frame_count

    def _read_images(self) -> Iterator[_MaskImage]:
        if isinstance(self.source, ImageSequence):
            return map(_read_mask_image, self.source.files)
        return (_create_mask_image(rgba, self.source.path) for rgba in self.source.read_rgba())

    def _binarize_image(self, mask_image: _MaskImage) -> Array:
        if self.ids:
            return np.isin(mask_image.ids, self.ids)
        if self._is_low_intensity:
            return mask_image.intensity > 0
        intensity = mask_image.intensity
        if self._background and mask_image.colors is not None:
            intensity = compute_color_distance(mask_image.colors, self._background)
        distinct_values = np.flatnonzero(cv2.calcHist([intensity], [0], None, [256], [0, 256]))
        # Few distinct values are object labels. Many indicate soft edges, which are thresholded at half the maximum.
        threshold = (
            NOISE_LEVEL if len(distinct_values) <= MAX_LABEL_COUNT else max(NOISE_LEVEL, int(distinct_values[-1]) // 2)
        )
        return intensity > threshold

    def __iter__(self) -> Iterator[Array]:
        return repeat(next(self._read_masks()), self.frame_count) if len(self.source) == 1 else self._read_masks()

    def _read_masks(self) -> Iterator[Array]:
        return (resize_mask(self._binarize_image(mask_image), self.size) for mask_image in self._read_images())


def create_box_mask(box: Sequence[int], size: tuple[int, int]) -> Array:
    left, top, width, height = box
    if min(left, top) < 0 or min(width, height) < 1 or left + width > size[0] or top + height > size[1]:
        raise LongpaintError(
            f"box {','.join(map(str, box))} is not inside the {size[0]}x{size[1]} video; give X,Y,WIDTH,HEIGHT"
        )
    mask = np.zeros(size[::-1], bool)
    mask[top : top + height, left : left + width] = True
    return mask


def compute_distance_inside(mask: Array) -> Array:
    """Return each pixel's distance to the nearest pixel outside the mask."""
    return cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)


def dilate_mask(mask: Array, radius: int) -> Array:
    return compute_distance_inside(~mask) <= radius if radius and mask.any() else mask
