"""Wan 2.2 A14B's two experts as one backbone: the noise level selects the transformer."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor, nn

from longpaint.core.devices import HOST
from longpaint.models.backbone import Backbone
from longpaint.models.conditioning.base import Conditioning
from longpaint.models.conditioning.inputs import ConditioningInputs


class ExpertPair(nn.Module):
    """Holds both transformers, so that one adapter and one optimizer cover them, with separate weights for each."""

    def __init__(self, high_noise: nn.Module, low_noise: nn.Module) -> None:
        super().__init__()
        self.high_noise, self.low_noise = high_noise, low_noise


class ExpertBackbone(Backbone):
    """Runs `low_noise` where σ < `boundary`, and `high_noise` elsewhere."""

    def __init__(self, high_noise: Backbone, low_noise: Backbone, boundary: float) -> None:
        self.model, self.experts, self.boundary = high_noise.model, (high_noise, low_noise), boundary
        self.transformer = ExpertPair(high_noise.transformer, low_noise.transformer).eval()
        self.blocks = [*high_noise.blocks, *low_noise.blocks]
        self.is_training = self._is_sharded = False

    def compute_velocity(
        self, x: Tensor, sigma: Tensor, inputs: ConditioningInputs, conditioning: Conditioning, prompts: Sequence[str]
    ) -> Tensor:
        is_low_noise = sigma < self.boundary
        if self._is_sharded:
            # FSDP gathers weights collectively, so every rank must run both experts, whatever its noise levels.
            high, low = (expert.compute_velocity(x, sigma, inputs, conditioning, prompts) for expert in self.experts)
            return torch.where(is_low_noise.view(-1, 1, 1, 1, 1), low, high)
        selections = {
            expert: indices
            for expert, is_selected in zip(self.experts, (~is_low_noise, is_low_noise), strict=True)
            if (indices := is_selected.nonzero()[:, 0].tolist())
        }
        self._offload_idle_expert(list(selections))
        velocity = torch.empty_like(x, dtype=torch.float32)
        for expert, indices in selections.items():
            velocity[indices] = expert.compute_velocity(
                x[indices], sigma[indices], inputs.map(itemgetter(indices)), conditioning, [prompts[i] for i in indices]
            )
        return velocity

    def compute_branch_velocities(self, x: Tensor, sigma: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, int]:
        expert = self.experts[int(sigma < self.boundary)]
        self._offload_idle_expert([expert])
        return expert.compute_branch_velocities(x, sigma, *args, **kwargs)

    def count_flops(self, *args: Any, **kwargs: Any) -> int:
        return self.experts[0].count_flops(*args, **kwargs)

    def count_parameters(self) -> int:
        return sum(expert.count_parameters() for expert in self.experts)

    def move_to_device(self) -> None:
        for expert in self.experts:
            expert.move_to_device()

    def plan_passes(self, count: int) -> None:
        for expert in self.experts:
            expert.plan_passes(count)

    def prepare_for_painting(self) -> ExitStack:
        with ExitStack() as stack:
            for expert in self.experts:
                stack.enter_context(expert.prepare_for_painting())
            return stack.pop_all()

    @contextmanager
    def enable_training(self, checkpoint_fraction: float, shard: bool = False) -> Iterator[None]:
        with ExitStack() as stack:
            for expert in self.experts:
                stack.enter_context(expert.enable_training(checkpoint_fraction, shard))
            self.is_training, self._is_sharded = True, self._is_sharded or shard
            stack.callback(setattr, self, "is_training", False)
            yield

    def _offload_idle_expert(self, active_experts: list[Backbone]) -> None:
        """In training with `offload`, free the memory of the expert that a batch does not use, for its activations."""
        if not (self.is_training and self.model.config.offload) or self._is_sharded:
            return
        for expert in sorted(self.experts, key=active_experts.__contains__):  # the idle one first
            device = self.model.device if expert in active_experts else HOST
            for block in expert.blocks:
                for weight in block.parameters():
                    if not weight.requires_grad:  # trained weights stay with their optimizer state
                        weight.data = weight.data.to(device)
