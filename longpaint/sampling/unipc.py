"""UniPC (Zhao et al., 2023) as Wan uses it: order 2, the bh2 variant, on estimates of the clean latent."""

import math

from torch import Tensor

from longpaint.core.plugins import register
from longpaint.sampling.schedules import create_sigma_schedule
from longpaint.sampling.solvers import Solver, Step, Velocity


def _compute_log_snr(sigma: float) -> float:
    return math.log((1 - sigma) / sigma)


def _integrate_exactly(x: Tensor, clean: Tensor, sigma: float, next_sigma: float) -> Tensor:
    """Return the exact solution at `next_sigma` for a constant `clean` latent."""
    return clean + next_sigma / sigma * (x - clean)


@register("unipc")
class UniPC(Solver):
    """Follows diffusers' schedule and integer timesteps, so that results match its pipelines."""

    def sigmas(self, steps: int, shift: float, start: float) -> list[float]:
        return [
            min(sigma, 1 - 1e-6)
            for sigma in create_sigma_schedule(steps, shift, start, floor=min(1e-3, start / shift / 2))
        ]

    def step(self, velocity: Velocity, x: Tensor, step: Step) -> Tensor:
        memory, sigma = step.memory, step.sigma
        clean = x - sigma * velocity(x, math.floor(1000 * sigma) / 1000 or sigma)
        if step.index > 0:
            x = self._apply_corrector(clean, step)
            memory["older"] = memory["clean"]
        memory.update(x=x, clean=clean)
        if step.index > 0 and step.next_sigma > 0:
            previous_snr, current_snr, next_snr = map(_compute_log_snr, step.sigmas[step.index - 1 : step.index + 2])
            clean = clean + (clean - memory["older"]) * (next_snr - current_snr) / (current_snr - previous_snr) / 2
        return _integrate_exactly(x, clean, sigma, step.next_sigma)

    def _apply_corrector(self, clean: Tensor, step: Step) -> Tensor:
        """Recompute the previous step with the estimate `clean` from its endpoint."""
        memory, previous_sigma = step.memory, step.sigmas[step.index - 1]
        change = (clean - memory["clean"]) / 2
        if step.index > 1:
            h = _compute_log_snr(step.sigma) - _compute_log_snr(previous_sigma)
            ratio = (_compute_log_snr(step.sigmas[step.index - 2]) - _compute_log_snr(previous_sigma)) / h
            phi1 = math.expm1(-h)
            phi2 = -phi1 / h - 1
            phi3 = -phi2 / h - 1 / 2
            older_weight = (phi2 - 2 * phi3) / phi1 / (1 - ratio)
            change = (
                older_weight * (memory["older"] - memory["clean"]) / ratio + 2 * (phi2 / phi1 - older_weight) * change
            )
        return _integrate_exactly(memory["x"], memory["clean"] + change, previous_sigma, step.sigma)
