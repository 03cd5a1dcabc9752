"""Interpolate an image into a hole along the directions of its edges.

From each masked pixel, rays are cast to the nearest known pixel in `RAY_COUNT` directions. The pixel is a weighted mean
of the colors that they hit. A ray's weight is high if it is short, if the image is constant along it at its end, and if
the opposite ray hits the same color. `experiments/fit_edge_continuation.py` fits the coefficients.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from longpaint.media.interpolation import divide_by_weights, interpolate_hole
from longpaint.media.pixels import Array

RAY_COUNT, MARCH_STEP_COUNT, BATCH_SIZE = 48, 14, 2048
ANGLES = np.linspace(0, 2 * np.pi, RAY_COUNT, endpoint=False, dtype=np.float32)[:, None]
RAY_X, RAY_Y = np.cos(ANGLES), np.sin(ANGLES)
COEFFICIENTS = {
    # Feature: its coefficients in the log weights of a ray's sharp, blurred and regional color.
    "bias": (1.4, -1.03, -0.98),
    "length": (-1.59, -0.91, -0.87),
    "fine gradient along": (-0.83, -0.28, 0.39),
    "fine gradient": (0.22, 0.42, 0.15),
    "coarse gradient along": (-1.2, -0.49, 0.1),
    "coarse gradient": (0.92, 0.35, -0.16),
    "paired": (0.1, 0.09, -0.35),
    "paired color difference": (-0.32, -0.49, -0.37),
    "opposite length": (0.02, -0.02, -0.32),
    "opposite fine alignment": (-0.5, 0.36, 0.37),
    "opposite coarse alignment": (-0.46, 0.12, 0.38),
    "opposite fine gradient": (0.15, 0.79, 0.33),
    "color change beyond": (0.12, 0.2, -0.26),
    "color contrast": (0.39, -0.07, 0.13),
    "horizontal": (-0.29, 0.49, -0.27),
    "vertical": (0.24, -0.32, -1.59),
    "horizontal component": (0.7, -0.52, -0.57),
}
MEAN_COLOR_WEIGHT = 1e-20
"""The mean of the known pixels fills a pixel whose rays all miss them."""
STREAK_RATE, STREAK_SIGMA = 0.02, 2.5


@dataclass(frozen=True)
class Rays:
    features: Array
    """(features, rays, pixels), in the order of `COEFFICIENTS`."""
    hits: Array
    """Bool (rays, pixels): whether the ray reaches a known pixel before it leaves the image."""
    colors: Array
    """(3, rays, pixels, 3): the sharp, blurred and regional color at the ray's end."""
    sharpness: Array
    """(rays, pixels) in [0, 1]. It is low for long unpaired rays, whose gaps would show as streaks."""


class RayCaster:
    def __init__(self, image: Array, known: Array) -> None:
        """`image` is float32 (H, W, 3) in [0, 1], and `known` is bool (H, W)."""
        self._known = known.view(np.uint8)
        self._distances = cv2.distanceTransform(1 - self._known, cv2.DIST_L2, 3)
        self._sharp, self._blurred = interpolate_hole(image, known), _blur_known(image, self._known, 5)
        coarse_size = (-(-known.shape[1] // 8), -(-known.shape[0] // 8))
        sums = cv2.resize(_weight_known(image, self._known), coarse_size, interpolation=cv2.INTER_AREA)
        self._regional = divide_by_weights(cv2.resize(cv2.GaussianBlur(sums, (0, 0), 3), known.shape[::-1]))
        interior = cv2.erode(self._known, np.ones((3, 3), np.uint8))
        self._structure_tensors = [
            (_blur_known(_compute_gradient_products(self._sharp, sigma), interior, radius), 3e-6 / sigma)
            for sigma, radius in ((0.7, 2), (2, 6))
        ]

    def cast_rays(self, rows: Array, columns: Array) -> Rays:
        x, y, lengths = columns.astype(np.float32), rows.astype(np.float32), np.zeros((RAY_COUNT, len(rows)), "f4")

        def sample_map(values: Array, extra_length: float = 0) -> Array:
            ends = (x + (lengths + extra_length) * RAY_X, y + (lengths + extra_length) * RAY_Y)
            return cv2.remap(values, *ends, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)

        for step in range(MARCH_STEP_COUNT):  # sphere tracing; steps grow so that grazing rays also arrive
            free_distances = cv2.remap(self._distances, x + lengths * RAY_X, y + lengths * RAY_Y, cv2.INTER_NEAREST)
            lengths += free_distances * (1 + 0.02 * step**2)
        hits = cv2.remap(self._known, x + lengths * RAY_X, y + lengths * RAY_Y, cv2.INTER_NEAREST) > 0
        sharp, blurred = (sample_map(self._sharp, 0.5) + sample_map(self._sharp, 2)) / 2, sample_map(self._blurred, 3)
        log_length, gradients = np.log1p(lengths), []
        for tensor, floor in self._structure_tensors:
            xx, xy, yy = cv2.split(sample_map(tensor))
            along = np.maximum(xx * RAY_X**2 + 2 * xy * RAY_X * RAY_Y + yy * RAY_Y**2, 0)
            gradients += [np.log(along + floor) + 8, np.log(xx + yy + 2 * floor) + 8]
        fine_along, fine, coarse_along, coarse = gradients
        paired = (hits & _reverse_rays(hits)).astype(np.float32)
        opposite_features = (log_length, fine_along - fine, coarse_along - coarse, fine)
        change = sum(_compute_squared_error(sharp, sample_map(self._sharp, length)) for length in (8, 16))
        features = (
            *(np.float32(1), log_length, *gradients, paired),
            paired * (np.log(_compute_squared_error(sharp, _reverse_rays(sharp)) + 1e-4) + 5),
            *(paired * _reverse_rays(feature) for feature in opposite_features),
            np.log(change + 2e-4) + 5,
            np.log(_compute_squared_error(sharp, blurred) + 1e-4) + 5,
            *(RAY_X**16, RAY_Y**16, RAY_X**2),
        )
        colors = np.stack([sharp, blurred, sample_map(self._regional, 16)])
        sharpness = 1 / (1 + STREAK_RATE * lengths**2 * (1 - paired))
        return Rays(np.stack(np.broadcast_arrays(*features)), hits, colors, sharpness)


def continue_edges(image: Array, known: Array) -> Array:
    """Fill `image`, float32 (H, W, 3) in [0, 1], outside the `known` pixels (H, W), of which there must be some."""
    caster, result, mean_color = RayCaster(image, known), image.copy(), image[known].mean(0)
    coefficients, positions = np.array(list(COEFFICIENTS.values()), np.float32).T, np.argwhere(~known)
    sharpness = np.ones((*known.shape, 1), np.float32)
    for start in range(0, len(positions), BATCH_SIZE):
        rows, columns = positions[start : start + BATCH_SIZE].T
        rays = caster.cast_rays(rows, columns)
        weights = np.exp(np.tensordot(coefficients, rays.features, 1)) * rays.hits
        weight_sums = weights.sum((0, 1))[:, None] + MEAN_COLOR_WEIGHT
        color_sums = np.einsum("krp,krpc->pc", weights, rays.colors) + MEAN_COLOR_WEIGHT * mean_color
        result[rows, columns] = color_sums / weight_sums
        sharpness[rows, columns] = (weights[0] * rays.sharpness).sum(0)[:, None] / weight_sums
    blurred = _blur_known(result, (~known).view(np.uint8), STREAK_SIGMA)
    return sharpness * result + (1 - sharpness) * blurred


def _reverse_rays(values: Array) -> Array:
    return np.roll(values, RAY_COUNT // 2, axis=0)


def _compute_squared_error(first: Array, second: Array) -> Array:
    return cv2.transform(np.square(first - second), np.full((1, 3), 1 / 3))


def _weight_known(values: Array, known: Array) -> Array:
    return cv2.merge([cv2.copyTo(values, known), known.astype(np.float32)])


def _blur_known(values: Array, known: Array, sigma: float) -> Array:
    return divide_by_weights(cv2.GaussianBlur(_weight_known(values, known), (0, 0), sigma))


def _compute_gradient_products(image: Array, sigma: float) -> Array:
    """Return the products xx, xy and yy of the gradient's components, averaged over color channels."""
    blurred = cv2.GaussianBlur(image, (0, 0), sigma)
    x, y = (cv2.Sobel(blurred, -1, order, 1 - order, scale=1 / 8) for order in (1, 0))
    return np.dstack([product.mean(2) for product in (x * x, x * y, y * y)])
