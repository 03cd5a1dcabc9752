"""Measure whether two images show a scene from the same camera position."""

import cv2
import numpy as np

from longpaint.media.pixels import Array

MAX_STATIC_MISALIGNMENT = 0.7
"""On validation clips, this separates static cameras with passing objects from moving cameras."""
NOISE_ENERGY = 2e-5
"""Squared gradients up to about this size are sensor noise."""
MIN_EDGE_STRENGTH = 5e-4
"""An image with a lower mean gradient gives no evidence of motion."""


def measure_misalignment(first: Array, second: Array, known: Array) -> float:
    """Compare the edges of two float32 gray images (H, W) in [0, 1], in the bool region `known`.

    Each pixel counts by the weaker of its two gradients, so an object that passes a plain background hardly counts.

    Returns:
        From 0 if the edges coincide or there are none, to almost 1 if they are unrelated.
    """
    interior = cv2.erode(known.view(np.uint8), np.ones((3, 3), np.uint8))
    first_energy, second_energy, difference_energy = map(_compute_gradient_energy, (first, second, first - second))
    shared_energy = np.minimum(first_energy, second_energy)
    # The square root keeps a few strong edges from outweighing the rest.
    total, unmatched = (
        cv2.mean(np.sqrt(energy + NOISE_ENERGY) - NOISE_ENERGY**0.5, interior)[0]
        for energy in (shared_energy, np.minimum(shared_energy, difference_energy))
    )
    return unmatched / (total + MIN_EDGE_STRENGTH)


def _compute_gradient_energy(image: Array) -> Array:
    x, y = (cv2.Sobel(image, -1, order, 1 - order, ksize=1, scale=0.5) for order in (1, 0))
    return x * x + y * y
