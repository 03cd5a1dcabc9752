"""Render batches of pretraining examples on the device: videos, masks and prompts."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from longpaint.data.shapes.prompts import COLORS, SHAPES, ObjectLabel, format_prompt
from longpaint.data.shapes.world import Motion, World, create_pixel_grid
from longpaint.media.pixels import Array
from longpaint.models.wavelet.geometry import GEOMETRY

TASK_PROBABILITIES = {"insertion": 0.38, "rectangles": 0.3, "border": 0.12, "hidden-frames": 0.2}
MIN_INSERTION_SIDE = 22
ATTRIBUTE_DROPOUT = 0.04


@dataclass(frozen=True)
class Examples:
    video: Tensor
    """(B, 3, T, H, W). T is a multiple of the time stride: an example that starts a video repeats its first frame."""
    mask: Tensor
    prompts: list[str]
    is_insertion: Tensor
    """(B,), whether the prompt's first object is confined to the hole."""


@dataclass(frozen=True)
class Holes:
    """Two rectangles or ellipses for each example."""

    sides: Array
    """(B, 2, width and height)."""
    centers: Array
    """(B, 2, T, x and y)."""
    is_ellipse: Array
    """(B, 2)."""
    is_active: Array
    """(B, 2, T)."""
    is_inverted: Array
    """(B,)."""

    def render_mask(self, size: tuple[int, int], device: torch.device) -> Tensor:
        def to_tensor(values: Array) -> Tensor:
            return torch.tensor(values, dtype=torch.float32, device=device)[..., None, None]

        centers, radii = to_tensor(self.centers), to_tensor(self.sides[:, :, None] / 2)
        x, y = (
            (grid - centers[:, :, :, axis]).abs() / radii[:, :, :, axis]
            for axis, grid in enumerate(create_pixel_grid(size, device))
        )
        is_inside = torch.where(to_tensor(self.is_ellipse[..., None]) > 0, x**2 + y**2 < 1, (x < 1) & (y < 1))
        union = (is_inside & (to_tensor(self.is_active) > 0)).any(1, keepdim=True)
        return union ^ (to_tensor(self.is_inverted[:, None, None]) > 0)


def render_examples(
    rng: np.random.Generator, count: int, size: tuple[int, int], latent_count: int, device: torch.device
) -> Examples:
    """Half of the examples start a video, so their first latent encodes one frame. The others are later windows."""
    repeat_count = (GEOMETRY.time_stride - 1) * rng.integers(2, size=(count, 1))
    times = np.maximum(np.arange(GEOMETRY.time_stride * latent_count) - repeat_count, 0)
    tasks = rng.choice([*TASK_PROBABILITIES], count, p=[*TASK_PROBABILITIES.values()])
    world, holes = World.from_rng(rng, count, size), _sample_holes(rng, tasks, size, times)

    is_insertion = tasks == "insertion"
    inner_sides = holes.sides[:, :1] * np.where(holes.is_ellipse[:, :1, None], 0.74, 1) - 3
    fits_second = inner_sides.max(2)[:, 0] > 48
    is_inserted = is_insertion[:, None] & np.column_stack(
        [is_insertion, fits_second & (rng.random(count) < 0.2), np.zeros(count, bool)]
    )
    has_other_objects = ~is_insertion[:, None] | (rng.random((count, 1)) < 0.6)
    world = replace(
        world,
        radii=np.where(is_inserted, np.minimum(world.radii, inner_sides.min(2) / 2), world.radii),
        is_present=is_inserted | (world.is_present & has_other_objects),
    )
    inserted_centers = holes.centers[:, :1] + world.motion.compute_offsets(
        inner_sides - 2 * world.radii[..., None], times
    )
    centers = np.where(is_inserted[..., None, None], inserted_centers, world.compute_centers(times))
    is_visible = world.is_present[..., None] & (~is_inserted[..., None] | holes.is_active[:, :1])

    has_caption = rng.random((count, 1)) < np.where(is_insertion, 0.4, 0.55)[:, None]
    is_named = is_inserted | (world.is_present & has_caption & (rng.random(is_inserted.shape) < 0.9))
    return Examples(
        world.render_video(times, centers, is_visible, device),
        holes.render_mask(size, device),
        _format_prompts(rng, world, is_named),
        torch.from_numpy(is_insertion).to(device),
    )


def _sample_holes(rng: np.random.Generator, tasks: Array, size: tuple[int, int], times: Array) -> Holes:
    count, frame_sides = len(tasks), np.array(size)
    is_insertion, is_rectangles, is_border, is_hidden = ((tasks == name)[:, None] for name in TASK_PROBABILITIES)
    # Both sides share a factor, so that most holes are roughly square.
    fraction = rng.random((count, 2, 1)) ** 1.5 * rng.uniform(0.3, 1.3, (count, 2, 2))
    is_ellipse = (is_insertion | is_rectangles) & (rng.random((count, 2)) < 0.25)
    min_side = MIN_INSERTION_SIDE + 6 * is_ellipse[..., None]
    sides = np.select(
        [is_insertion[..., None], is_rectangles[..., None], is_border[..., None]],
        [
            min_side + fraction * (frame_sides - min_side),
            frame_sides * np.exp(rng.uniform(np.log(0.14), np.log(1.3), (count, 2, 2))),
            frame_sides * rng.uniform(0.3, 1.15, (count, 2, 2)),
        ],
        frame_sides,
    )
    sides = np.minimum(sides, frame_sides)
    motion = Motion.from_rng(rng, (count, 2))
    is_moving = (is_insertion | is_rectangles) & (rng.random((count, 1)) < 0.3)
    offsets = motion.compute_offsets(frame_sides - sides, times * is_moving)
    is_centered = is_border & (rng.random((count, 1)) < 0.7)

    # A span may cover the window's start, its end, its middle or all of it.
    bounds = np.sort(rng.uniform(-0.6, 1.6, (count, 2)), axis=1) * times.shape[1]
    first = np.minimum(bounds[:, :1], times[:, -1:] - 2)
    is_in_span = (times >= first) & (times <= np.maximum(bounds[:, 1:], np.maximum(first, 0) + 2))
    has_span = is_hidden | (~is_border & (rng.random((count, 1)) < 0.1))
    is_used = np.column_stack([np.ones(count, bool), is_rectangles[:, 0] & (rng.random(count) < 0.4)])
    is_active = is_used[..., None] & (is_in_span | ~has_span)[:, None]
    centers = frame_sides / 2 + offsets * ~is_centered[..., None, None]
    return Holes(sides, centers, is_ellipse, is_active, is_border[:, 0])


def _format_prompts(rng: np.random.Generator, world: World, is_named: Array) -> list[str]:
    keeps_color, keeps_shape = rng.random((2, *is_named.shape)) >= ATTRIBUTE_DROPOUT
    colors = np.where(keeps_color, np.array(COLORS)[world.color_indices], "").tolist()
    shapes = np.where(keeps_shape, np.array(SHAPES)[world.shape_indices], "").tolist()
    return [
        format_prompt(ObjectLabel(color, shape) for color, shape, is_used in zip(*row, strict=True) if is_used)
        for row in zip(colors, shapes, is_named.tolist(), strict=True)
    ]
