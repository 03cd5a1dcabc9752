"""The shapes of the built-in masks. Each maps a frame index to a bool mask (H, W)."""

from dataclasses import dataclass
from string import ascii_lowercase

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from longpaint.media.pixels import Array


def reflect_position(position: Array) -> Array:
    """Map any position into [0, 1] with a triangle wave."""
    return 1 - np.abs(position % 2 - 1)


@dataclass(frozen=True)
class Rectangles:
    """Rectangles that translate inside the frame. Arrays are (rectangle, x and y), as fractions of the frame."""

    size: tuple[int, int]
    extent: Array
    position: Array
    speed: Array
    inverted: bool = False

    def __call__(self, index: int) -> Array:
        corner = reflect_position(self.position + self.speed * index) * (1 - self.extent)
        mask = np.full(self.size[::-1], self.inverted)
        for (left, top), (width, height) in zip(
            np.rint(corner * self.size).astype(int), np.ceil(self.extent * self.size).astype(int), strict=True
        ):
            mask[top : top + height, left : left + width] = not self.inverted
        return mask


@dataclass(frozen=True)
class Blob:
    """An object-like contour that translates and deforms."""

    size: tuple[int, int]
    harmonics: Array
    """Rows are harmonics of the outline; columns are amplitude, phase and rate."""
    position: Array
    speed: Array

    def __call__(self, index: int) -> Array:
        angles = np.linspace(0, 2 * np.pi, 90)
        waves = (a * np.sin(k * angles + phase + rate * index) for k, (a, phase, rate) in enumerate(self.harmonics, 2))
        radius = 0.22 * min(self.size) * (1 + sum(waves))
        center = (0.2 + 0.6 * reflect_position(self.position + self.speed * index)) * self.size
        vertices = center + (radius * np.array([np.cos(angles), np.sin(angles)])).T
        return cv2.fillPoly(np.zeros(self.size[::-1], np.uint8), [vertices.astype(np.int32)], (1,)).view(bool)


@dataclass(frozen=True)
class Strokes:
    """Thick random walks. Each translates and deforms at its own speed."""

    size: tuple[int, int]
    vertices: Array
    """(stroke, vertex, x and y), as fractions of the frame from the stroke's position."""
    thickness: Array
    position: Array
    speed: Array

    def __call__(self, index: int) -> Array:
        mask, displacement = np.zeros(self.size[::-1], np.uint8), self.speed * index
        centers = 0.1 + 0.8 * reflect_position(self.position + displacement)
        points = (centers[:, None] + self.vertices * (1 + 0.2 * np.sin(10 * displacement[:, None]))) * self.size
        for line, thickness in zip(points.astype(np.int32), self.thickness, strict=True):
            cv2.polylines(mask, [line], False, (1,), max(1, round(thickness * min(self.size))))
        return mask.view(bool)


@dataclass(frozen=True)
class Subtitles:
    """The glyphs of a line of random text near the bottom, which changes every 48 frames."""

    size: tuple[int, int]
    seed: int

    def __call__(self, index: int) -> Array:
        rng, (width, height) = np.random.default_rng([self.seed, index // 48]), self.size
        text = " ".join("".join(rng.choice(list(ascii_lowercase), rng.integers(2, 8))) for _ in range(5))
        font = ImageFont.load_default(max(6, height // 13))
        image = Image.new("L", self.size)
        ImageDraw.Draw(image).text((width / 2, 0.88 * height), text, 255, font, "mm", stroke_width=1 + height // 240)
        return np.asarray(image) > 0
