"""How a model's latents relate to frames and pixels."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class LatentGeometry:
    """The compression of a causal codec. The first latent holds one frame, and each later one `time_stride` frames.

    Args:
        time_stride: Frames per latent.
        space_stride: Pixels per latent along each side.
        channels: Channels of a latent.
        patch_size: Latents per transformer token along each side.
    """

    time_stride: int
    space_stride: int
    channels: int
    patch_size: int = 1

    @property
    def token_size(self) -> int:
        """Pixels per token along each side. The sides of a working frame are multiples of it."""
        return self.space_stride * self.patch_size

    def count_latents(self, frame_count: int) -> int:
        return 1 + math.ceil((frame_count - 1) / self.time_stride)

    def count_frames(self, latent_count: int) -> int:
        return 1 + self.time_stride * (latent_count - 1)

    def pad_first_group(self, video: Tensor) -> Tensor:
        """Repeat the first frame of a stream (B, C, T, H, W), so that every latent has `time_stride` frames."""
        if video.shape[2] % self.time_stride == 0:
            return video
        return torch.cat([video[:, :, :1]] * (self.time_stride - 1) + [video], dim=2)

    def split_frame_groups(self, video: Tensor) -> tuple[Tensor, ...]:
        """Split a chunk (B, C, T, H, W) into the frames of each latent."""
        full_count, first_count = divmod(video.shape[2], self.time_stride)
        return torch.split(video, [1] * first_count + [self.time_stride] * full_count, dim=2)
