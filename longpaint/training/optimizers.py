"""Optimizers and the learning-rate schedule."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from longpaint.training.settings import TrainSettings

WEIGHT_DECAY = 0.01
WARMUP_FRACTION, DECAY_FRACTION = 0.03, 0.6


def _orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Bring all singular values close to 1 with five Newton-Schulz steps."""
    is_tall = matrix.shape[0] > matrix.shape[1]
    x = (matrix.T if is_tall else matrix) / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.T if is_tall else x


class Muon(torch.optim.AdamW):
    """Muon (Jordan et al., 2024) for the first parameter group, and AdamW for the second.

    torch's own Muon takes matrices only and always works in bfloat16, which many CPUs have to emulate.
    """

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        group = self.param_groups[0]
        for weight in group["params"]:
            if weight.grad is None:
                continue
            state = self.state[weight]
            if not state:
                state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
            nesterov_gradient = weight.grad.lerp(state["momentum"].lerp_(weight.grad, 0.05), 0.95)
            update = _orthogonalize_matrix(nesterov_gradient.bfloat16() if group.get("bfloat16") else nesterov_gradient)
            # This scale gives the update the RMS of AdamW's, so that one learning rate serves both.
            scale = 0.2 * math.sqrt(max(weight.shape))
            weight.data.mul_(1 - group["lr"] * WEIGHT_DECAY).sub_(update, alpha=group["lr"] * scale)
            weight.grad = None
        super().step()
        return loss


def build_optimizer(
    weights: Mapping[str, nn.Parameter], settings: TrainSettings, bfloat16: bool
) -> torch.optim.Optimizer:
    assert settings.lr
    if settings.optimiser == "adamw":
        return torch.optim.AdamW(weights.values(), settings.lr, weight_decay=WEIGHT_DECAY, fused=True)
    matrices = {
        name: value for name, value in weights.items() if re.fullmatch(r"blocks\..*weight", name) and value.ndim == 2
    }
    others = [value for name, value in weights.items() if name not in matrices]
    groups: list[dict[str, Any]] = [{"params": list(matrices.values()), "bfloat16": bfloat16}, {"params": others}]
    return Muon(groups, settings.lr, betas=(0.9, 0.99), weight_decay=WEIGHT_DECAY, fused=True)


def compute_lr_factor(step: int, step_count: int, schedule: str) -> float:
    """Return the learning rate of a zero-based step, as a fraction of `train.lr`."""
    if schedule == "constant":
        return 1.0
    return max(0.0, min(1.0, (step + 1) / (WARMUP_FRACTION * step_count), (1 - step / step_count) / DECAY_FRACTION))
