"""Overlapping spatial tiles, for a canvas that is too large for one forward pass."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import cv2
import torch
from torch import Tensor

from longpaint.models.geometry import LatentGeometry

OVERLAP_FRACTION = 0.25
AREA_TOLERANCE = 1.25
"""Padding to whole tokens adds some area, which should not cause a split."""


@dataclass(frozen=True)
class Tile:
    """A rectangle in latents, unless it was derived from a map of tokens."""

    left: int
    top: int
    width: int
    height: int

    @classmethod
    def from_mask(cls, mask: Tensor) -> Self:
        """Return the bounding box of a bool map (rows, columns)."""
        return cls(*cv2.boundingRect(mask.byte().contiguous().numpy()))

    def scale_by(self, scale: int) -> Self:
        return type(self)(self.left * scale, self.top * scale, self.width * scale, self.height * scale)

    def crop_tensor(self, tensor: Tensor, scale: int = 1) -> Tensor:
        """Return a view of the last two dimensions, which have `scale` elements per latent."""
        box = self.scale_by(scale)
        if box == Tile(0, 0, tensor.shape[-1], tensor.shape[-2]):
            return tensor  # even a full-size view would copy the gradient
        return tensor.narrow(-2, box.top, box.height).narrow(-1, box.left, box.width)


@dataclass(frozen=True)
class Tiling:
    tiles: list[Tile]

    @classmethod
    def from_size(cls, size: tuple[int, int], max_size: tuple[int, int], geometry: LatentGeometry) -> Self:
        """Cover `size` with tiles of about `max_size`. Both are in pixels."""
        tile_width, tile_height = width, height = [side // geometry.token_size for side in size]
        if math.prod(size) > AREA_TOLERANCE * math.prod(max_size):
            oriented_size = sorted(max_size, reverse=width >= height)
            tile_width, tile_height = (max(2, side // geometry.token_size) for side in oriented_size)
            tile_width, tile_height = min(width, tile_width), min(height, tile_height)
        return cls(
            [
                Tile(left, top, tile_width, tile_height).scale_by(geometry.patch_size)
                for top in _compute_starts(height, tile_height)
                for left in _compute_starts(width, tile_width)
            ]
        )

    def blend_tiles(self, compute: Callable[[Tile], Tensor], scale: int = 1) -> Tensor:
        """Blend each tile's result, which has `scale` elements per latent, with weights that fade at its edges."""
        if len(self.tiles) == 1:
            return compute(self.tiles[0])
        last = self.tiles[-1].scale_by(scale)
        weight = _compute_taper(last.height)[:, None] * _compute_taper(last.width)
        weight_sum, total = torch.zeros(last.top + last.height, last.left + last.width), None
        for tile in self.tiles:
            part = compute(tile).cpu()
            total = part.new_zeros(*part.shape[:-2], *weight_sum.shape) if total is None else total
            tile.crop_tensor(total, scale).addcmul_(part, weight)
            tile.crop_tensor(weight_sum, scale).add_(weight)
        assert total is not None
        return total / weight_sum


def _compute_starts(length: int, tile_length: int) -> list[int]:
    count = 1 + math.ceil((length - tile_length) / max(1, math.floor(tile_length * (1 - OVERLAP_FRACTION))))
    return [round(index * (length - tile_length) / max(1, count - 1)) for index in range(count)]


def _compute_taper(length: int) -> Tensor:
    ramp = torch.arange(length) + 0.5
    return torch.minimum(ramp, ramp.flip(0)).square()
