"""Blends: the weight of each latent of a window where windows overlap."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from longpaint.core.plugins import register


class Blend(ABC):
    """Weights the results of overlapping windows. Select one with `sampler.blend`."""

    @abstractmethod
    def weights(self, length: int, overlap: int) -> Tensor:
        """Compute one window's weights. The sampler normalizes them across windows.

        Args:
            length: The window's latent count.
            overlap: The configured overlap, in latents.

        Returns:
            (length,) finite, strictly positive weights.
        """


def _compute_centers(length: int) -> Tensor:
    """Return positions in (0, 1). They exclude the endpoints, where a taper would be zero."""
    return (torch.arange(length) + 0.5) / length


@register("uniform")
class Uniform(Blend):
    def weights(self, length: int, overlap: int) -> Tensor:
        return torch.ones(length)


@register("hamming")
class Hamming(Blend):
    def weights(self, length: int, overlap: int) -> Tensor:
        return torch.hamming_window(length, periodic=False)


@register("cosine")
class Cosine(Blend):
    def weights(self, length: int, overlap: int) -> Tensor:
        return torch.sin(torch.pi * _compute_centers(length)).square()


@register("ramp")
class Ramp(Blend):
    """A linear cross-fade over the overlap."""

    def weights(self, length: int, overlap: int) -> Tensor:
        ramp = torch.arange(1, length + 1) / (overlap + 1)
        return torch.minimum(ramp, ramp.flip(0)).clamp(max=1)


@register("gaussian")
class Gaussian(Blend):
    def __init__(self, width: float = 0.2) -> None:
        """`width` is the standard deviation, as a fraction of the window."""
        self.width = float(width)

    def weights(self, length: int, overlap: int) -> Tensor:
        return torch.exp(-(((_compute_centers(length) - 0.5) / self.width) ** 2) / 2)
