"""Label maps: uint8 arrays (H, W) in which 0 is the background and N is the Nth object."""

import colorsys
import io

import numpy as np
from PIL import Image

from longpaint.media.masks import dilate_mask
from longpaint.media.pixels import Array, to_8_bit

MAX_OBJECT_COUNT = 255
HUE_STEP = 0.618
"""The golden ratio's fractional part, which keeps the hues of nearby labels far apart."""
OBJECT_COLORS = np.array(
    [(0, 0, 0), *(colorsys.hsv_to_rgb(index * HUE_STEP % 1, 1, 255) for index in range(MAX_OBJECT_COUNT))], np.uint8
)
# The first object is white, so that a single object's mask is a binary image for other tools.
MASK_PALETTE = bytes([0, 0, 0, 255, 255, 255]) + OBJECT_COLORS[2:].tobytes()


def add_masks(labels: Array, masks: Array) -> None:
    """Write bool `masks` (objects, H, W) into `labels`. Where objects overlap, the lowest label has priority."""
    for label, mask in enumerate(masks, 1):
        labels[mask & ((labels == 0) | (labels > label))] = label


def dilate_labels(labels: Array, margin: int) -> Array:
    """Extend each object by `margin` pixels into the background."""
    dilated = labels.copy()
    for label in range(1, int(labels.max()) + 1):
        dilated[dilate_mask(labels == label, margin) & (dilated == 0)] = label
    return dilated


def encode_png(labels: Array) -> bytes:
    image, buffer = Image.fromarray(labels), io.BytesIO()
    image.putpalette(MASK_PALETTE)
    image.save(buffer, "PNG")
    return buffer.getvalue()


def overlay_labels(frame: Array, labels: Array) -> Array:
    """Return an 8-bit frame in which each object is blended equally with its color."""
    frame = to_8_bit(frame)
    return np.where(labels[..., None] > 0, frame // 2 + OBJECT_COLORS[labels] // 2, frame)
