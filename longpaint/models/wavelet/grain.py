"""Texture finer than the latents. One channel encodes a block's roughness, and the decoder adds matching grain.

A denoiser cannot predict a hole's exact texture, but it can predict its roughness, so its mean is not blurry.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from longpaint.models.wavelet.geometry import GEOMETRY

PERIOD = 256
"""The grain repeats after this many pixels."""
WEIGHTS_BY_BLUR_COUNT = {0: 0.25, 2: 0.7, 12: 0.7}
"""The weight of each noise layer, by the number of times that it is blurred."""
ERROR_FLOOR, MAX_ROUGHNESS = 1e-3, 1.5


def encode_roughness(mean_squared_error: Tensor) -> Tensor:
    """Map a block's reconstruction error to a latent value with a variance similar to the other channels'."""
    return 0.35 * torch.log1p(mean_squared_error.clamp(min=0) / ERROR_FLOOR)


def _draw_blurred_noise(blur_count: int) -> Tensor:
    noise = torch.randn(1, PERIOD, PERIOD)
    for _ in range(blur_count):
        noise = F.avg_pool2d(F.pad(noise, (1, 1, 1, 1), "circular"), 3, 1)
    return noise[0] / noise.std()


class Grain(nn.Module):
    """The pattern is static, because new noise in each frame would flicker."""

    pattern: Tensor

    def __init__(self, strength: float) -> None:
        super().__init__()
        self.strength = strength
        self.register_buffer(
            "pattern",
            torch.stack(
                [weight * _draw_blurred_noise(blur_count) for blur_count, weight in WEIGHTS_BY_BLUR_COUNT.items()]
            ).sum(0),
        )

    def forward(self, roughness: Tensor) -> Tensor:
        """Convert `roughness` (B, t, h, w) to a brightness offset (B, t, 8h, 8w)."""
        amplitudes = F.interpolate(
            self.strength * roughness.clamp(0, MAX_ROUGHNESS), scale_factor=GEOMETRY.space_stride, mode="bilinear"
        )
        height, width = amplitudes.shape[2:]
        return amplitudes * self.pattern.repeat(-(-height // PERIOD), -(-width // PERIOD))[:height, :width]
