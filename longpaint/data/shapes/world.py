"""Sample and render batches of scenes. B is the scene count, K the object slots, and lengths are in pixels."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from longpaint.data.mask_shapes import reflect_position
from longpaint.data.shapes.prompts import COLORS, MAX_OBJECT_COUNT, PALETTE, SHAPES
from longpaint.media.pixels import Array

WORKING_SIZE = (96, 64)
RADIUS_RANGE, SPEED_RANGE = (9.0, 15.0), (0.3, 1.4)
"""At `WORKING_SIZE`. A radius is half the side of the object's bounding box, and a speed is per frame."""
OBJECT_COUNT_PROBABILITIES = (0.1, 0.55, 0.25, 0.1)
SQUARE_HALF_SIDE, TRIANGLE_HALF_HEIGHT = 0.9, 0.95
"""In radii."""
WAVE_COUNT = 3


@dataclass(frozen=True)
class Motion:
    """Straight motion that is reflected at the sides of a box. Arrays are (B, K, x and y)."""

    phase: Array
    velocity: Array

    @classmethod
    def from_rng(cls, rng: np.random.Generator, shape: tuple[int, int], scale: float = 1) -> Self:
        angle, speed = rng.uniform(0, 2 * np.pi, shape), scale * rng.uniform(*SPEED_RANGE, shape)
        return cls(rng.uniform(0, 2, (*shape, 2)), np.stack([speed * np.cos(angle), speed * np.sin(angle)], axis=-1))

    def compute_offsets(self, extent: Array, times: Array) -> Array:
        """Return offsets (B, K, T, 2) from the center of a box with sides `extent` (B, K, 2), at `times` (B, T)."""
        extent = np.maximum(extent, 0)[:, :, None]
        # The lower bound prevents fast oscillation in a narrow box.
        rate = self.velocity[:, :, None] / np.maximum(extent, 16 * np.abs(self.velocity[:, :, None]) + 1e-6)
        return (reflect_position(self.phase[:, :, None] + rate * times[:, None, :, None]) - 0.5) * extent


@dataclass(frozen=True)
class World:
    """A batch of scenes. A scene's objects have different colors, and slot 0 is drawn in front."""

    size: tuple[int, int]
    is_present: Array
    """(B, K), as are `color_indices`, `shape_indices` and `radii`."""
    color_indices: Array
    shape_indices: Array
    radii: Array
    colors: Array
    """(B, K, 3) in [-1, 1]."""
    motion: Motion
    background_color: Array
    """(B, 3) in [-1, 1]."""
    wave_amplitudes: Array
    """(B, waves, 3). The background's texture is a sum of plane waves."""
    wave_coefficients: Array
    """(B, waves, 4): a wave's phase is the dot product of these with (x, y, frame index, 1)."""

    @classmethod
    def from_rng(cls, rng: np.random.Generator, count: int, size: tuple[int, int], scale: float = 1) -> Self:
        """Sample `count` scenes. `scale` multiplies all lengths other than `size`."""
        slots, waves = (count, MAX_OBJECT_COUNT), (count, WAVE_COUNT)
        object_counts = rng.choice(MAX_OBJECT_COUNT + 1, (count, 1), p=OBJECT_COUNT_PROBABILITIES)
        color_indices = rng.random((count, len(COLORS))).argsort(1)[:, :MAX_OBJECT_COUNT]
        colors = np.array([*PALETTE.values()])[color_indices] / 127.5 - 1 + rng.uniform(-0.08, 0.08, (*slots, 3))
        tint = rng.uniform(-0.4, 0.4, (count, 3)) * rng.random((count, 1))
        contrast = rng.uniform(0.02, 0.16, (count, 1, 1)) * (rng.random((count, 1, 1)) < 0.65)
        angle, frequency = rng.uniform(0, 2 * np.pi, waves), rng.uniform(0.02, 0.2, waves) / scale
        wave_vectors = np.stack([frequency * np.cos(angle), frequency * np.sin(angle)], axis=-1)
        drift = scale * rng.uniform(-0.5, 0.5, (count, 2, 1)) * (rng.random((count, 1, 1)) < 0.2)
        return cls(
            size,
            np.arange(MAX_OBJECT_COUNT) < object_counts,
            color_indices,
            rng.integers(len(SHAPES), size=slots),
            np.minimum(scale * rng.uniform(*RADIUS_RANGE, slots), 0.45 * min(size)),
            colors,
            Motion.from_rng(rng, slots, scale),
            rng.uniform(-1.02, 1.02, (count, 1)) + tint,
            contrast * (rng.uniform(0.3, 1, (*waves, 1)) + rng.uniform(-0.4, 0.4, (*waves, 3))),
            np.concatenate([wave_vectors, wave_vectors @ drift, rng.uniform(0, 2 * np.pi, (*waves, 1))], axis=-1),
        )

    def compute_centers(self, times: Array) -> Array:
        """Return the objects' positions (B, K, T, x and y) at `times` (B, T). They stay entirely in the frame."""
        return np.array(self.size) / 2 + self.motion.compute_offsets(self.size - 2 * self.radii[..., None], times)

    def render_video(self, times: Array, centers: Array, is_visible: Array, device: torch.device) -> Tensor:
        """Return (B, 3, T, H, W) in [-1, 1], with anti-aliased edges. `is_visible` broadcasts to (B, K, T)."""

        def to_tensor(values: Array) -> Tensor:
            """Append the dimensions H and W."""
            return torch.tensor(values, dtype=torch.float32, device=device)[..., None, None]

        x, y = create_pixel_grid(self.size, device)
        video = to_tensor(self.background_color[..., None])
        for amplitude, wave in zip(
            self.wave_amplitudes.swapaxes(0, 1), self.wave_coefficients.swapaxes(0, 1), strict=True
        ):
            phase = to_tensor((wave[:, 2:3] * times + wave[:, 3:]) % (2 * np.pi))
            phase = phase + to_tensor(wave[:, :1]) * x + to_tensor(wave[:, 1:2]) * y
            video = video.addcmul(to_tensor(amplitude[..., None]), phase.sin_()[:, None])
        for slot in reversed(np.flatnonzero(is_visible.any((0, 2)))):
            center_x, center_y = to_tensor(centers[:, slot]).unbind(2)
            radius, shape_index = (to_tensor(values[:, slot, None]) for values in (self.radii, self.shape_indices))
            distance = compute_signed_distance(x - center_x, y - center_y, radius, shape_index)
            alpha = (0.5 - distance).clamp_(0, 1) * to_tensor(is_visible[:, slot])
            video.lerp_(to_tensor(self.colors[:, slot, :, None]), alpha[:, None])
        return video.clamp_(-1, 1)


def create_pixel_grid(size: tuple[int, int], device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the x (W,) and y (H, 1) of the pixel centers."""
    return torch.arange(size[0], device=device) + 0.5, torch.arange(size[1], device=device)[:, None] + 0.5


def compute_signed_distance(x: Tensor, y: Tensor, radius: Tensor, shape_index: Tensor) -> Tensor:
    """Return the distance from a shape's outline, negative inside. `x` and `y` are relative to its center."""
    square = torch.maximum(x.abs(), y.abs()) - SQUARE_HALF_SIDE * radius
    slope = 2 * TRIANGLE_HALF_HEIGHT
    sides = (slope * x.abs() - y - TRIANGLE_HALF_HEIGHT * radius) / math.hypot(slope, 1)
    triangle = torch.maximum(sides, y - TRIANGLE_HALF_HEIGHT * radius)
    return torch.where(shape_index == 0, torch.hypot(x, y) - radius, torch.where(shape_index == 1, square, triangle))
