"""Run a model's codec on parts of the canvas, in tiles."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor

from longpaint.media.pixels import Array
from longpaint.models.base import VideoModel
from longpaint.models.geometry import LatentGeometry
from longpaint.pipeline.tiles import Tile, Tiling

CHUNK_PIXELS = 1_000_000
TileStates = dict[tuple[Tile, Tile], Any]


@dataclass(frozen=True)
class RegionCodec:
    """A codec on host tensors. Each tile of each box is a separate stream, and values outside the boxes are zero."""

    model: VideoModel
    working_size: tuple[int, int]
    tilings: dict[Tile, Tiling]
    """For each box, its tiles relative to the box."""

    @classmethod
    def from_boxes(
        cls, model: VideoModel, working_size: tuple[int, int], boxes: list[Tile], max_size: tuple[int, int]
    ) -> Self:
        stride = model.geometry.space_stride
        sizes = {box: (stride * box.width, stride * box.height) for box in boxes}
        return cls(model, working_size, {box: Tiling.from_size(sizes[box], max_size, model.geometry) for box in boxes})

    @property
    def geometry(self) -> LatentGeometry:
        return self.model.geometry

    @property
    def chunk_latent_count(self) -> int:
        """How many latents to encode or decode in one call."""
        return max(1, CHUNK_PIXELS // (self.geometry.time_stride * math.prod(self.working_size)))

    def create_region_mask(self) -> Array:
        """Return the bool map (H, W) of the pixels inside the boxes."""
        mask = torch.zeros(self.working_size[::-1], dtype=torch.bool)
        for box in self.tilings:
            box.crop_tensor(mask, self.geometry.space_stride).fill_(True)
        return mask.numpy()

    def encode(self, video: Tensor, state: TileStates | None = None) -> tuple[Tensor, TileStates]:
        return self._run_boxes(self.model.codec.encode, video, state, self.geometry.space_stride, 1)

    def decode(self, latents: Tensor, state: TileStates | None = None) -> tuple[Tensor, TileStates]:
        return self._run_boxes(self.model.codec.decode, latents, state, 1, self.geometry.space_stride)

    def _run_boxes(
        self, convert: Callable[..., Any], x: Tensor, state: TileStates | None, input_scale: int, output_scale: int
    ) -> tuple[Tensor, TileStates]:
        states, device, output = dict(state or {}), self.model.device, None

        def convert_tile(box: Tile, tile: Tile) -> Tensor:
            crop = tile.crop_tensor(box.crop_tensor(x, input_scale), input_scale)
            part, tile_state = convert(crop.to(device), _move_state(states.get((box, tile)), device))
            # With several tiles, only one tile's state is on the device at a time.
            states[box, tile] = _move_state(tile_state, device if len(self.tilings[box].tiles) == 1 else "cpu")
            return part.cpu()

        size = [side // input_scale * output_scale for side in x.shape[3:]]
        for box, tiling in self.tilings.items():
            part = tiling.blend_tiles(partial(convert_tile, box), output_scale)
            if list(part.shape[3:]) == size:
                return part, states
            output = part.new_zeros(*part.shape[:3], *size) if output is None else output
            box.crop_tensor(output, output_scale).copy_(part)
        assert output is not None
        return output, states


def _move_state(state: Any, device: torch.device | str) -> Any:
    if isinstance(state, list):
        return [_move_state(part, device) for part in state]
    return state.to(device) if isinstance(state, Tensor) else state
