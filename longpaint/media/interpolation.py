"""Interpolate known values into a hole."""

import cv2
import numpy as np

from longpaint.media.pixels import Array


def interpolate_hole(values: Array, known: Array) -> Array:
    """Interpolate `values` (H, W, C) from the `known` pixels (H, W) to all others, with a push-pull image pyramid."""
    channel_count = values.shape[2] + 1
    levels: list[Array] = [cv2.merge([cv2.copyTo(values, known.view(np.uint8)), known.astype(np.float32)])]
    while max(levels[-1].shape[:2]) > 1:
        # A weight of 0.5 counts as fully known, so values near the hole's edge outweigh distant ones.
        coarse = cv2.pyrDown(levels[-1], borderType=cv2.BORDER_REPLICATE)
        levels.append(coarse / cv2.merge([np.maximum(coarse[..., -1], 0.5)] * channel_count))
    filled = levels.pop()
    for level in reversed(levels):
        unknown_weight = cv2.merge([1 - level[..., -1]] * channel_count)
        filled = level + unknown_weight * cv2.resize(filled, level.shape[1::-1])
        for _ in range(2):  # smooths the transition from known to interpolated pixels
            filled = level + unknown_weight * cv2.blur(filled, (3, 3), borderType=cv2.BORDER_REPLICATE)
    return divide_by_weights(filled)


def divide_by_weights(sums: Array) -> Array:
    """Divide weighted sums (H, W, C + 1) by their weights, which are the last channel."""
    planes = cv2.split(sums)
    weight = np.maximum(planes[-1], 1e-30)
    return cv2.merge([plane / weight for plane in planes[:-1]]).reshape(*sums.shape[:2], -1)
