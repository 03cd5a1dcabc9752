"""Initial noise. It depends only on seed and position, so that variants of a sampler share it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from random import Random

import torch
from torch import Tensor

from longpaint.core.hashing import derive_seed
from longpaint.core.plugins import register
from longpaint.sampling.windows import Timeline


def draw_frame_noise(seed: int, position: int, shape: tuple[int, ...]) -> Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(derive_seed("noise", seed, position)))


class Noise(ABC):
    """Arranges a shot's initial noise in time. Select one with `sampler.noise`."""

    @abstractmethod
    def latents(self, draw: Callable[[int], Tensor], timeline: Timeline, seed: int) -> list[Tensor]:
        """Create the initial noise.

        Args:
            draw: Maps a latent index to that latent's own Gaussian noise (B, C, h, w).
            timeline: The shot's length and window settings.
            seed: The seed for any further randomness.

        Returns:
            `timeline.length` tensors (B, C, h, w).
        """


@register("independent")
class IndependentNoise(Noise):
    def latents(self, draw: Callable[[int], Tensor], timeline: Timeline, seed: int) -> list[Tensor]:
        return [draw(index) for index in range(timeline.length)]


@register("freenoise")
class FreeNoise(Noise):
    """Each fixed window has a permutation of the first window's noise (Qiu et al., 2023)."""

    def latents(self, draw: Callable[[int], Tensor], timeline: Timeline, seed: int) -> list[Tensor]:
        noise = [draw(index) for index in range(min(timeline.window, timeline.length))]
        for start in range(0, timeline.length - timeline.window, timeline.stride):
            reused_noise = noise[start : start + min(timeline.stride, timeline.length - len(noise))]
            Random(derive_seed("shuffle", seed, start)).shuffle(reused_noise)
            noise += reused_noise
        return noise
