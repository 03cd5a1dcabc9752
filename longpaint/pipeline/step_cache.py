"""Reuse a window's model outputs between solver steps.

The state is a few latent-sized host tensors per window. diffusers' caches keep token activations on the device, which
are about 24 times larger in Wan 1.3B, and would make device memory grow with the video's length.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor


@dataclass
class _WindowState:
    sigma: float
    x: Tensor
    """The input of the latest evaluation, computed or not."""
    computed_x: Tensor
    conditional: Tensor
    """The conditional velocity at `computed_x`."""
    guidance_direction: Tensor | None = None
    """The conditional minus the unconditional velocity."""
    direction_uses: int = 0
    sensitivity: float | None = None
    """The change of the output over that of the input, between the last two passes."""
    estimated_error: float = 0.0


@dataclass
class StepCache:
    """Skips a pass while the output's estimated relative change is below `threshold`, and repeats the last one.

    The estimate is EasyCache's (Zhou et al., 2025), restricted to the hole. Known latents have a constant velocity, so
    they stay exact. The unconditional branch is computed in one of `guidance_interval` passes, and the others reuse
    its difference from the conditional branch.
    """

    threshold: float
    guidance_interval: int
    states: dict[Hashable, _WindowState] = field(default_factory=dict)

    def compute_branches(
        self,
        key: Hashable,
        x: Tensor,
        sigma: float,
        holes: Tensor,
        prompts: Sequence[str],
        compute: Callable[[Sequence[str]], Tensor],
    ) -> Tensor:
        """Return a velocity for each of one or two prompts. `key` identifies the window and tile of `x`."""
        if not self.threshold and self.guidance_interval == 1:
            return compute(prompts)
        if (state := self.states.get(key)) is None:
            # A new window at a lower σ means that the windows have moved, so the earlier steps' states are obsolete.
            self.states = {other: state for other, state in self.states.items() if state.sigma <= sigma}
            branches, x = compute(prompts).cpu(), x.clone()
            direction = branches[:1] - branches[1:] if len(prompts) == 2 else None
            self.states[key] = _WindowState(sigma, x, x, branches[:1].clone(), direction, 1)
            return branches
        is_guided, x = len(prompts) == 2, x.clone()
        lacks_direction = is_guided and state.guidance_direction is None
        if state.sensitivity is not None:
            state.estimated_error += state.sensitivity * _divide_norms(x - state.x, state.conditional, holes)
        state.sigma, state.x = sigma, x
        if lacks_direction or state.sensitivity is None or not state.estimated_error < self.threshold:
            updates_direction = lacks_direction or (is_guided and state.direction_uses >= self.guidance_interval)
            branches = compute(prompts if updates_direction else prompts[:1]).cpu()
            if updates_direction:
                state.guidance_direction, state.direction_uses = branches[:1] - branches[1:], 0
            state.sensitivity = _divide_norms(branches[:1] - state.conditional, x - state.computed_x, holes)
            state.computed_x, state.conditional, state.estimated_error = x, branches[:1].clone(), 0.0
            state.direction_uses += 1
        if not is_guided:
            return state.conditional
        assert state.guidance_direction is not None
        return torch.cat([state.conditional, state.conditional - state.guidance_direction])


def _divide_norms(numerator: Tensor, denominator: Tensor, holes: Tensor) -> float:
    """A zero denominator gives infinity or NaN, and either forces the next pass."""
    return float((numerator * holes).abs().sum() / (denominator * holes).abs().sum())
