"""Mask generators: seeded masks for clips of any length."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from longpaint.core.errors import LongpaintError
from longpaint.core.plugins import build_plugin, describe_plugin, register
from longpaint.core.settings import PluginChoice
from longpaint.data.mask_shapes import Blob, Rectangles, Strokes, Subtitles
from longpaint.media.pixels import Array

MaskSequence = Callable[[int], Array]
"""Maps a frame index to its mask."""


class MaskGenerator(ABC):
    """A distribution of masks, for `train.masks` and `eval.masks`."""

    @abstractmethod
    def generate_mask(self, frame_index: int, size: tuple[int, int], seed: int) -> Array:
        """Generate one frame's mask. Equal arguments must give equal masks.

        Args:
            frame_index: The frame's position in its clip, from 0.
            size: (width, height).
            seed: An integer below 2**32, the same for all frames of one clip.

        Returns:
            A bool array (height, width), true where the frame is to be painted.
        """

    def create_sequence(self, size: tuple[int, int], rng: np.random.Generator) -> MaskSequence:
        """Draw one clip's masks from `rng`."""
        seed = int(rng.integers(2**32))

        def get_mask(frame_index: int) -> Array:
            mask = np.array(self.generate_mask(frame_index, size, seed), order="C")
            if mask.shape != size[::-1] or mask.dtype != bool:
                raise LongpaintError(
                    f"{describe_plugin(self.generate_mask)} must return a bool array of shape {size[::-1]}, "
                    f"not {mask.dtype} {mask.shape}"
                )
            return mask

        return get_mask


def build_mask_generator(key: str, choice: PluginChoice) -> MaskGenerator:
    return build_plugin(MaskGenerator, key, choice)


class SampledMasks(MaskGenerator):
    """Draws a sequence's parameters once, which is faster than drawing them again for each frame."""

    def generate_mask(self, frame_index: int, size: tuple[int, int], seed: int) -> Array:
        return self.create_sequence(size, np.random.default_rng(seed))(frame_index)

    @abstractmethod
    def create_sequence(self, size: tuple[int, int], rng: np.random.Generator) -> MaskSequence: ...


@register("interior")
class InteriorMasks(SampledMasks):
    side_range, max_count, is_moving = (0.15, 0.35), 4, False

    def create_sequence(self, size: tuple[int, int], rng: np.random.Generator) -> MaskSequence:
        shape = (int(rng.integers(1, self.max_count + 1)) if self.max_count > 1 else 1, 2)
        extent, position = rng.uniform(*self.side_range, shape), rng.uniform(0.05, 0.95, shape)
        speed = rng.uniform(0.004, 0.025, shape) * rng.choice([-1, 1], shape)
        return Rectangles(size, extent, position, speed * self.is_moving)


@register("moving")
class MovingMasks(InteriorMasks):
    is_moving = True


@register("small")
class SmallMasks(InteriorMasks):
    side_range, max_count = (0.12, 0.22), 1


@register("medium")
class MediumMasks(InteriorMasks):
    side_range, max_count = (0.3, 0.33), 1


@register("large")
class LargeMasks(InteriorMasks):
    side_range, max_count = (0.5, 0.65), 1


@register("small-moving")
class SmallMovingMasks(SmallMasks):
    is_moving = True


@register("large-moving")
class LargeMovingMasks(LargeMasks):
    is_moving = True


@register("border")
class BorderMasks(SampledMasks):
    known_width: float | None = None
    """The known fraction of the width, at full height. By default both sides' fractions are random."""

    def create_sequence(self, size: tuple[int, int], rng: np.random.Generator) -> MaskSequence:
        extent = np.array([[self.known_width, 1]]) if self.known_width else rng.uniform(0.5, 0.8, (1, 2))
        return Rectangles(size, extent, np.full((1, 2), 0.5), np.zeros((1, 2)), True)


@register("sides-25")
class NarrowSideMasks(BorderMasks):
    known_width = 0.75


@register("sides-66")
class WideSideMasks(BorderMasks):
    known_width = 0.34


@register("object")
class ObjectMasks(SampledMasks):
    def create_sequence(self, size: tuple[int, int], rng: np.random.Generator) -> MaskSequence:
        harmonics = rng.uniform([0.05, 0, -0.08], [0.16, 2 * np.pi, 0.08], (4, 3))
        return Blob(size, harmonics, rng.random(2), rng.uniform(0.004, 0.02, 2))


@register("irregular")
class IrregularMasks(SampledMasks):
    is_moving = False

    def create_sequence(self, size: tuple[int, int], rng: np.random.Generator) -> MaskSequence:
        count = int(rng.integers(1, 4))
        walks, speed = rng.normal(0, 0.09, (count, 5, 2)).cumsum(1), rng.uniform(-0.025, 0.025, (count, 2))
        walks -= walks.mean(1, keepdims=True)
        return Strokes(size, walks, rng.uniform(0.08, 0.3, count), rng.random((count, 2)), speed * self.is_moving)


@register("irregular-moving")
class IrregularMovingMasks(IrregularMasks):
    is_moving = True


@register("subtitles")
class SubtitleMasks(SampledMasks):
    def create_sequence(self, size: tuple[int, int], rng: np.random.Generator) -> MaskSequence:
        return Subtitles(size, int(rng.integers(2**32)))


class LatentGridMasks(SampledMasks):
    """Still masks that are drawn on the latent grid, as the co-denoising authors' code draws them."""

    def __init__(self, cell_size: int = 8) -> None:
        """`cell_size` is the number of pixels along the side of a latent."""
        if not isinstance(cell_size, int) or cell_size < 1:
            raise ValueError(f"cell_size must be a positive integer, not {cell_size!r}")
        self.cell_size = cell_size

    def create_sequence(self, size: tuple[int, int], rng: np.random.Generator) -> MaskSequence:
        cells = self.draw_cells(-(-np.array(size[::-1]) // self.cell_size), rng)
        mask = cells.repeat(self.cell_size, 0).repeat(self.cell_size, 1)[: size[1], : size[0]]
        return lambda frame_index: mask.copy()

    @abstractmethod
    def draw_cells(self, shape: Array, rng: np.random.Generator) -> Array:
        """Return a bool array of `shape`, (rows, columns)."""


@register("latent-interior")
class LatentInteriorMasks(LatentGridMasks):
    """One to three rectangles, each 10% to 40% of each side, at uniform positions."""

    def draw_cells(self, shape: Array, rng: np.random.Generator) -> Array:
        cells, side_range = np.zeros(shape, bool), np.maximum(1, np.outer((0.1, 0.4), shape).astype(int))
        for _ in range(rng.integers(1, 4)):
            extent = rng.integers(side_range[0], side_range[1], endpoint=True)
            top, left = rng.integers(shape - extent, endpoint=True)
            cells[top : top + extent[0], left : left + extent[1]] = True
        return cells


@register("latent-border")
class LatentBorderMasks(LatentGridMasks):
    """All but a centered rectangle of 50% to 80% of each side."""

    def draw_cells(self, shape: Array, rng: np.random.Generator) -> Array:
        cells, extent = np.ones(shape, bool), (shape * rng.uniform(0.5, 0.8, 2)).astype(int)
        top, left = (shape - extent) // 2
        cells[top : top + extent[0], left : left + extent[1]] = False
        return cells


@register("occlusion")
class OcclusionMasks(MaskGenerator):
    def __init__(self, visible: int = 17, hidden: int = 32, shifted: bool = False) -> None:
        """Alternate `visible` known frames with `hidden` fully masked ones. `shifted` starts at a random phase."""
        if not (isinstance(visible, int) and isinstance(hidden, int) and min(visible, hidden) >= 1):
            raise ValueError("visible and hidden must be positive frame counts")
        self.visible, self.hidden, self.shifted = visible, hidden, shifted

    def generate_mask(self, frame_index: int, size: tuple[int, int], seed: int) -> Array:
        return np.full(size[::-1], (frame_index + seed * self.shifted) % (self.visible + self.hidden) >= self.visible)
