"""Generated scenes: camera motion and moving sprites over the photographs in scikit-image."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, cached_property
from pathlib import Path

import cv2
import numpy as np
import skimage.data

from longpaint.core.hashing import derive_seed
from longpaint.data.signatures import Signature
from longpaint.media.pixels import Array

PHOTOS = (
    "astronaut",
    "coffee",
    "chelsea",
    "rocket",
    "stereo_motorcycle",
    "camera",
    "immunohistochemistry",
    "gravel",
    "grass",
    "brick",
)
"""Functions of `skimage.data` whose images are in scikit-image's wheel, and so need no download."""
PHOTO_PROBABILITIES = np.array([4, 4, 3, 3, 4, 3, 1, 1, 1, 1]) / 25
DEFAULT_SCENE_SIZE = (432, 240)


@cache
def load_photo(name: str) -> Array:
    loaded = getattr(skimage.data, name)()
    photo = loaded[0] if isinstance(loaded, tuple) else loaded  # a stereo pair's left image
    return photo if photo.ndim == 3 else cv2.cvtColor(photo, cv2.COLOR_GRAY2RGB)


@dataclass(frozen=True)
class RandomTrajectory:
    """A smooth, bounded, aperiodic trajectory through (x, y, angle, log zoom)."""

    center: Array
    amplitude: Array
    frequency: Array
    phase: Array

    @classmethod
    def from_rng(
        cls, rng: np.random.Generator, center: list[float], amplitude: list[float], max_frequency: float
    ) -> "RandomTrajectory":
        frequency, phase = rng.uniform(0.3, 1, (2, 4)) * max_frequency, rng.uniform(0, 2 * np.pi, (2, 4))
        return cls(np.array(center), np.array(amplitude), frequency, phase)

    def __call__(self, index: int) -> Array:
        return self.center + self.amplitude * np.sin(self.frequency * index + self.phase).mean(0)


def _create_similarity_transform(angle: float, scale: float, source: Array, target: Array) -> Array:
    """Return the affine matrix that rotates and scales about `source` and translates it to `target`."""
    linear = scale * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    return np.column_stack([linear, target - linear @ source])


def _sample_texture(rng: np.random.Generator, width: int) -> Array:
    """Return a photograph with a random tint, so that a model cannot memorize its colors."""
    photo = load_photo(rng.choice(PHOTOS, p=PHOTO_PROBABILITIES))
    photo = cv2.resize(photo, (width, width * photo.shape[0] // photo.shape[1]), interpolation=cv2.INTER_AREA)
    tint = np.column_stack([np.diag(rng.uniform(0.7, 1.1, 3)), rng.uniform(-5, 25, 3)])
    return cv2.transform(cv2.flip(photo, 1) if rng.random() < 0.5 else photo, tint)


@dataclass(frozen=True)
class Sprite:
    texture: Array
    alpha_mask: Array
    trajectory: RandomTrajectory

    @classmethod
    def from_rng(cls, rng: np.random.Generator, size: tuple[int, int]) -> "Sprite":
        side = max(4, int(min(size) * rng.uniform(0.25, 0.6)))
        angles = np.linspace(0, 2 * np.pi, 48)
        radius = 0.34 + sum(rng.uniform(0, 0.05) * np.sin(k * angles + rng.uniform(0, 7)) for k in (2, 3, 4))
        vertices = side * (0.5 + radius * np.array([np.cos(angles), np.sin(angles)])).T
        alpha_mask = np.zeros((side, side), np.uint8)
        cv2.fillPoly(alpha_mask, [vertices.astype(np.int32)], (255,), cv2.LINE_AA)
        texture = _sample_texture(rng, 3 * side)[side // 2 :, side:][:side, :side]
        trajectory = RandomTrajectory.from_rng(rng, [0.5, 0.5, 0, 0], [0.6, 0.5, 1, 0.2], rng.uniform(0.01, 0.06))
        return cls(texture, alpha_mask.astype(np.float32) / 255, trajectory)

    def draw_onto(self, frame: Array, index: int) -> None:
        x, y, angle, zoom = self.trajectory(index)
        size = (frame.shape[1], frame.shape[0])
        transform = _create_similarity_transform(
            angle, np.exp(zoom), np.array(self.alpha_mask.shape) / 2, np.array([x, y]) * size
        )
        alpha = cv2.warpAffine(self.alpha_mask, transform, size)
        left, top, width, height = cv2.boundingRect((alpha > 0).view(np.uint8))
        if width:
            texture = cv2.warpAffine(self.texture, transform, (size[0], top + height), borderMode=cv2.BORDER_REPLICATE)
            box = np.s_[top : top + height, left : left + width]
            frame[box] = cv2.blendLinear(texture[box], frame[box], alpha[box], 1 - alpha[box])


class Scene:
    """A clip whose every frame is a function of the scene's name and the frame's index."""

    caption = "A camera drifts over a photograph while objects move in front of it."
    fps = Fraction(24)
    mask: Path | None = None
    signature: Signature | None = None
    edit = ""

    def __init__(self, name: str, frames: int = 100_000, size: tuple[int, int] = DEFAULT_SCENE_SIZE) -> None:
        self.name, self._length, self.size = name, frames, size
        self.fingerprint = f"scene:{name}"

    @cached_property
    def _layers(self) -> tuple[Array, RandomTrajectory, list[Sprite]]:
        rng = np.random.default_rng(derive_seed(self.fingerprint))
        background = _sample_texture(rng, int(max(self.size) * rng.uniform(1.2, 2)))
        camera = RandomTrajectory.from_rng(rng, [0.5, 0.5, 0, 0], [0.2, 0.25, 0.12, 0.15], rng.uniform(0.005, 0.06))
        return background, camera, [Sprite.from_rng(rng, self.size) for _ in range(rng.integers(0, 4))]

    def render_frame(self, index: int) -> Array:
        background, camera, sprites = self._layers
        x, y, angle, zoom = camera(index)
        transform = _create_similarity_transform(
            angle, np.exp(zoom), np.array([x, y]) * background.shape[1::-1], np.array(self.size) / 2
        )
        frame: Array = cv2.warpAffine(background, transform, self.size, borderMode=cv2.BORDER_REFLECT)
        for sprite in sprites:
            sprite.draw_onto(frame, index)
        return frame

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Array]:
        return map(self.render_frame, range(len(self)))

    def read(self, indices: Sequence[int]) -> list[Array]:
        return [self.render_frame(index) for index in indices]
