"""Noise levels. σ runs from 1 (noise) to 0 (clean)."""

import numpy as np
from torch import Tensor


def shift_sigma[T: (float, Tensor)](sigma: T, shift: float) -> T:
    return shift * sigma / (1 + (shift - 1) * sigma)


def convert_sigma_to_strength(sigma: float, shift: float) -> float:
    """Invert `shift_sigma`: return the strength at which a tool with this `shift` starts sampling at `sigma`."""
    return shift_sigma(sigma, 1 / shift)


def create_sigma_schedule(steps: int, shift: float, start: float = 1.0, floor: float = 0.0) -> list[float]:
    """Return `steps + 1` sigmas from `start` to 0: uniform steps toward `floor`, then shifted."""
    uniform_sigmas = np.linspace(convert_sigma_to_strength(start, shift), floor, steps + 1)[:-1]
    return [min(1.0, shift_sigma(float(sigma), shift)) for sigma in uniform_sigmas] + [0.0]
