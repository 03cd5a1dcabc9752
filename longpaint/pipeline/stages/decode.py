"""Decode a shot's latents to frames."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import repeat

import torch
from torch import Tensor

from longpaint.media.pixels import Array
from longpaint.pipeline.region_codec import RegionCodec
from longpaint.pipeline.shot_detection import Shot


@dataclass(frozen=True)
class DecodedChunk:
    """Consecutive frames of a shot, on the host. A shot without a hole has one chunk, whose `video` is None."""

    shot: Shot
    region: Array
    """The bool map (H, W) of where `video` is valid."""
    video: Tensor | None

    def count_bytes(self) -> int:
        return self.region.nbytes + (0 if self.video is None else self.video.nbytes)

    def read_images(self) -> Iterator[Array | None]:
        """Yield float frames (H, W, 3) in [-1, 1], or None without end."""
        if self.video is None:
            return repeat(None)
        return iter(self.video[0].permute(1, 2, 3, 0).clamp(-1, 1).contiguous().numpy())


@torch.no_grad()
def decode_shot(shot: Shot, latents: Tensor | None, codec: RegionCodec) -> Iterator[DecodedChunk]:
    """Decode `latents` (1, C, t, h, w), one chunk at a time."""
    state, region = None, codec.create_region_mask()
    if latents is None:
        yield DecodedChunk(shot, region, None)
        return
    for chunk in latents.split(codec.chunk_latent_count, dim=2):
        video, state = codec.decode(chunk, state)
        yield DecodedChunk(shot, region, video)
