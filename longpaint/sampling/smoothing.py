"""Smoothing: a correction of the blended result where overlapping windows disagree."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor
from torch.nn import functional as F

from longpaint.core.plugins import register


class Smoothing(ABC):
    """Reduces the seams that blending leaves. Select one with `sampler.smoothing`."""

    @abstractmethod
    def refine(self, blended: Tensor, excess: Tensor) -> Tensor:
        """Correct a blended result.

        Args:
            blended: (B, C, t, h, w), the weighted mean of the windows' velocities or states.
            excess: (B, C, t - 1, h, w), the temporal difference of `blended` minus the mean of the windows' own.

        Returns:
            (B, C, t, h, w).
        """


@register("none")
class NoSmoothing(Smoothing):
    def refine(self, blended: Tensor, excess: Tensor) -> Tensor:
        return blended


@register("iterative")
class IterativeSmoothing(Smoothing):
    """Finds the correction c that minimizes |c|² + strength·|excess + Δc|², where Δ is the difference in time.

    Where windows agree there is no excess, so nothing changes.
    """

    def __init__(self, strength: float = 4.0, iterations: int = 12) -> None:
        if not (strength > 0 and 0 < iterations <= 1000):
            raise ValueError("strength must be positive, and iterations from 1 to 1000")
        self.strength, self.iterations = float(strength), int(iterations)

    def refine(self, blended: Tensor, excess: Tensor) -> Tensor:
        correction = torch.zeros_like(blended)
        for _ in range(self.iterations):
            negative_gradient = F.pad(excess + correction.diff(dim=2), (0, 0, 0, 0, 1, 1)).diff(dim=2)
            correction.lerp_(negative_gradient.mul_(self.strength), 1 / (1 + 2 * self.strength))
        return blended + correction
