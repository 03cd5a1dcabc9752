"""Conversions between the two representations of video.

A *frame* is an RGB array (H, W, 3), uint8 or uint16; its mask is a bool array (H, W).
A *video* is a float tensor (B, 3, T, H, W) in [-1, 1]; its mask is a bool tensor (B, 1, T, H, W).
True means "paint here".
"""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Array = NDArray[Any]


def to_video(frames: Sequence[Array] | Array) -> Tensor:
    stack = np.asarray(frames)
    video = torch.from_numpy(stack.transpose(3, 0, 1, 2).astype(np.float32, order="C"))
    return video.div_(np.iinfo(stack.dtype).max / 2).sub_(1)[None]


def to_mask(masks: Sequence[Array] | Array) -> Tensor:
    return torch.from_numpy(np.asarray(masks))[None, None]


def quantize_image(values: Array, dtype: np.dtype[Any]) -> Array:
    """Convert values in [-1, 1] to the full range of the integer `dtype`."""
    return np.rint((values.clip(-1, 1) + 1) * (np.iinfo(dtype).max / 2)).astype(dtype)


def to_8_bit(frame: Array) -> Array:
    return frame if frame.dtype == np.uint8 else cv2.convertScaleAbs(frame, alpha=1 / 257)


def resize_image(image: Array, size: tuple[int, int]) -> Array:
    """Resample to (width, height), with area interpolation when downscaling and bicubic when upscaling."""
    height, width = image.shape[:2]
    if (width, height) == size:
        return image
    is_downscaling = size[0] <= width and size[1] <= height
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if is_downscaling else cv2.INTER_CUBIC)


def resize_mask(mask: Array, size: tuple[int, int]) -> Array:
    """Resample so that every output pixel that overlaps a masked pixel is masked."""
    if mask.shape == size[::-1]:
        return mask
    return cv2.resize(mask.astype(np.float32), size, interpolation=cv2.INTER_AREA) > 1e-4


def zero_masked_pixels(frame: Array, mask: Array) -> Array:
    return cv2.copyTo(frame, (~mask).view(np.uint8))


def crop_and_resize(frame: Array, size: tuple[int, int], zoom: float = 1, center: Any = (0.5, 0.5)) -> Array:
    """Take the largest crop with the aspect ratio of `size`, divide its sides by `zoom`, and resample it to `size`."""
    height, width = frame.shape[:2]
    scale = min(width / size[0], height / size[1]) / zoom
    crop_width, crop_height = (max(1, round(side * scale)) for side in size)
    left, top = round((width - crop_width) * center[0]), round((height - crop_height) * center[1])
    return resize_image(frame[top : top + crop_height, left : left + crop_width], size)
