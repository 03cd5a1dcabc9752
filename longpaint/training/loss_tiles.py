"""Decode one random tile of a clip for the pixel loss."""

from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
from torch import Tensor

from longpaint.models.codec import Codec
from longpaint.pipeline.tiles import Tile
from longpaint.training.settings import LossSettings

CONTEXT_MARGIN = 1
"""Latents around a tile that are decoded with it."""


@dataclass(frozen=True)
class LossTile:
    scored: Tile
    padded: Tile
    weight: float
    """The importance weight, which makes the tile's loss an unbiased estimate of the whole frame's."""

    @classmethod
    def sample_tile(cls, mask: Tensor, settings: LossSettings, rng: np.random.Generator, stride: int) -> Self:
        """A tile's probability is about proportional to its total weight in the dual-region loss."""
        size = np.array(mask.shape[:-3:-1]) // stride
        if settings.tiles == 1:
            return cls(frame := Tile(0, 0, *size.tolist()), frame, 1.0)
        counts = np.minimum(settings.tiles, size)
        bounds = [(np.array(cell) + np.arange(2)[:, None]) * size // counts for cell in product(*map(range, counts))]
        tiles = [_create_tile(*corners) for corners in bounds]
        hole_fractions = np.array([float(tile.crop_tensor(mask, stride).float().mean()) for tile in tiles])
        weights = settings.lambda_ * hole_fractions + (1 - settings.lambda_) * (1 - hole_fractions) + 0.01
        index = rng.choice(len(tiles), p=(probabilities := weights / weights.sum()))
        start, stop = bounds[index]
        padded = _create_tile(np.maximum(start - CONTEXT_MARGIN, 0), np.minimum(stop + CONTEXT_MARGIN, size))
        return cls(tiles[index], padded, float((stop - start).prod() / size.prod() / probabilities[index]))

    def decode_latents(self, codec: Codec, latents: Tensor, previous_latent: Tensor | None, stride: int) -> Tensor:
        """`previous_latent` precedes `latents`, and is None if they start the video."""
        scored, padded = self.scored, self.padded
        state = None if previous_latent is None else codec.decode(padded.crop_tensor(previous_latent), None)[1]
        interior = Tile(scored.left - padded.left, scored.top - padded.top, scored.width, scored.height)
        return interior.crop_tensor(codec.decode(padded.crop_tensor(latents), state)[0], stride)


def _create_tile(start: np.ndarray, stop: np.ndarray) -> Tile:
    return Tile(*start.tolist(), *(stop - start).tolist())
