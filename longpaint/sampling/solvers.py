"""Solvers for dx/dσ = v(x, σ). None evaluates v at σ = 0, where a velocity can be undefined."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from longpaint.core.hashing import derive_seed
from longpaint.core.plugins import register
from longpaint.sampling.noise import draw_frame_noise
from longpaint.sampling.schedules import create_sigma_schedule

Velocity = Callable[[Tensor, float], Tensor]


@dataclass(frozen=True)
class Step:
    """One solver step, from `sigma` to `next_sigma`.

    Args:
        sigmas: The full schedule, descending to 0.
        index: This step's index in `sigmas`.
        memory: Tensors of the shape of x, which a solver stores for its next step. A join slices and blends them
            along with x.
        seed: The shot's seed, for stochastic solvers.
        first_latent: The index in the shot of x's first latent.
    """

    sigmas: Sequence[float]
    index: int
    memory: dict[str, Tensor]
    seed: int = 0
    first_latent: int = 0

    @cached_property
    def generator(self) -> torch.Generator:
        """A CPU generator seeded by the shot, step and window, so that no state depends on earlier steps."""
        return torch.Generator().manual_seed(derive_seed("generator", self.seed, self.index, self.first_latent))

    def draw_noise(self, x: Tensor, draw_index: int = 0) -> Tensor:
        """Draw Gaussian noise on which overlapping windows agree, so that blending them keeps its variance.

        Args:
            x: The latents (B, C, t, h, w) that the solver was given.
            draw_index: Distinguishes several draws within one step.

        Returns:
            Noise (B, C, t, h, w) with the dtype and device of `x`.
        """
        seed, shape = derive_seed("step", self.seed, self.index, draw_index), x[:, :, 0].shape
        latents = [draw_frame_noise(seed, self.first_latent + index, shape) for index in range(x.shape[2])]
        return torch.stack(latents, dim=2).to(x)

    @property
    def sigma(self) -> float:
        return self.sigmas[self.index]

    @property
    def next_sigma(self) -> float:
        return self.sigmas[self.index + 1]

    @property
    def h(self) -> float:
        """The change in σ, which is negative."""
        return self.next_sigma - self.sigma


class Solver(ABC):
    """An ODE solver for dx/dσ = v(x, σ). Select one with `sampler.solver`."""

    def sigmas(self, steps: int, shift: float, start: float) -> list[float]:
        """Create the schedule.

        Args:
            steps: The number of steps.
            shift: Above 1, more steps are at high noise levels.
            start: The first σ.

        Returns:
            `steps + 1` sigmas, descending to 0.
        """
        return create_sigma_schedule(steps, shift, start)

    @abstractmethod
    def step(self, velocity: Velocity, x: Tensor, step: Step) -> Tensor:
        """Take one step.

        Args:
            velocity: Maps (x, σ) to dx/dσ, of the shape of x. Do not call it with σ = 0.
            x: The latents (B, C, t, h, w) at `step.sigma`.
            step: The step's sigmas and the solver's memory.

        Returns:
            The latents (B, C, t, h, w) at `step.next_sigma`.
        """


@register("euler")
class Euler(Solver):
    def step(self, velocity: Velocity, x: Tensor, step: Step) -> Tensor:
        return x.add(velocity(x, step.sigma), alpha=step.h)


@register("heun")
class Heun(Solver):
    """The trapezoid rule. One Euler step at the end keeps it second order."""

    def step(self, velocity: Velocity, x: Tensor, step: Step) -> Tensor:
        k1 = velocity(x, step.sigma)
        k2 = velocity(x + step.h * k1, step.next_sigma) if step.next_sigma > 0 else k1
        return x + step.h * (k1 + k2) / 2


@register("heun-paper")
class PaperHeun(Solver):
    """Eq. 9-12 of the co-denoising paper. They amount to two Euler half-steps, so the order is 1."""

    def step(self, velocity: Velocity, x: Tensor, step: Step) -> Tensor:
        k1 = velocity(x, step.sigma)
        k2 = velocity(x + step.h / 2 * k1, step.sigma + step.h / 2)
        return x + step.h * (k1 + k2) / 2


@register("midpoint")
class Midpoint(Solver):
    def step(self, velocity: Velocity, x: Tensor, step: Step) -> Tensor:
        k1 = velocity(x, step.sigma)
        return x + step.h * velocity(x + step.h / 2 * k1, step.sigma + step.h / 2)


@register("rk4")
class RK4(Solver):
    """Classic Runge-Kutta. The last step is third order and avoids σ = 0; the global order remains 4."""

    def step(self, velocity: Velocity, x: Tensor, step: Step) -> Tensor:
        h, sigma = step.h, step.sigma
        k1 = velocity(x, sigma)
        k2 = velocity(x + h / 2 * k1, sigma + h / 2)
        if step.next_sigma == 0:
            k3 = velocity(x + 3 * h / 4 * k2, sigma + 3 * h / 4)
            return x + h * (2 * k1 + 3 * k2 + 4 * k3) / 9
        k3 = velocity(x + h / 2 * k2, sigma + h / 2)
        k4 = velocity(x + h * k3, step.next_sigma)
        return x + h * (k1 + 2 * k2 + 2 * k3 + k4) / 6


@register("multistep")
class Multistep(Solver):
    """Two-step Adams-Bashforth with variable step sizes: second order at one evaluation per step."""

    def step(self, velocity: Velocity, x: Tensor, step: Step) -> Tensor:
        current = velocity(x, step.sigma)
        previous, step.memory["velocity"] = step.memory.get("velocity"), current
        if previous is None:
            return x + step.h * current
        slope = (current - previous) / (step.sigma - step.sigmas[step.index - 1])
        return x + step.h * current + step.h**2 / 2 * slope
