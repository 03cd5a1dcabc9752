"""One scene of the shapes world, as a clip of any length and size."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import batched, combinations, product

import numpy as np
import torch

from longpaint.core.hashing import derive_seed
from longpaint.data.scenes import Scene
from longpaint.data.shapes.prompts import COLORS, MAX_OBJECT_COUNT, SHAPES, ObjectLabel, format_prompt
from longpaint.data.shapes.world import WORKING_SIZE, World
from longpaint.data.world_settings import WorldSettings
from longpaint.media.pixels import Array, quantize_image

CHUNK_PIXELS = 200_000


class ShapesScene(Scene):
    """`labels` describes the objects that are drawn. Their sizes and speeds are proportional to the frame's size."""

    def __init__(self, name: str, frames: int, size: tuple[int, int], settings: WorldSettings) -> None:
        super().__init__(name, frames, size)
        # The settings are not in the seed, so that scenes that differ only in their captions have the same frames.
        rng = np.random.default_rng(derive_seed("shapes", name))
        self.fingerprint = f"shapes:{name}:{settings.objects}:{settings.captions}"
        world = World.from_rng(rng, 1, size, math.sqrt(math.prod(size) / math.prod(WORKING_SIZE)))
        count = int(world.is_present.sum()) if settings.objects is None else settings.objects
        self.world = replace(world, is_present=np.arange(MAX_OBJECT_COUNT)[None] < count)
        slots = zip(world.color_indices[0, :count], world.shape_indices[0, :count], strict=True)
        self.labels = [ObjectLabel(COLORS[color], SHAPES[shape]) for color, shape in sorted(slots)]
        unused_colors = [color for color in COLORS if color not in {label.color for label in self.labels}]
        absent_label = ObjectLabel(str(rng.choice(unused_colors)), str(rng.choice(SHAPES)))
        self.caption = format_prompt({"present": self.labels, "absent": [absent_label], "none": []}[settings.captions])

    def render_frame(self, index: int) -> Array:
        return self.read([index])[0]

    def __iter__(self) -> Iterator[Array]:
        for indices in batched(range(len(self)), max(1, CHUNK_PIXELS // math.prod(self.size))):
            yield from self.read(indices)

    def read(self, indices: Sequence[int]) -> list[Array]:
        world, times = self.world, np.array([indices])
        video = world.render_video(
            times, world.compute_centers(times), world.is_present[..., None], torch.device("cpu")
        )
        return list(quantize_image(video[0].permute(1, 2, 3, 0).contiguous().numpy(), np.dtype(np.uint8)))


def list_shape_captions() -> list[str]:
    """Return every caption that a `ShapesScene` can have."""
    return [
        format_prompt(map(ObjectLabel, colors, shapes))
        for count in range(MAX_OBJECT_COUNT + 1)
        for colors, shapes in product(combinations(COLORS, count), product(SHAPES, repeat=count))
    ]
