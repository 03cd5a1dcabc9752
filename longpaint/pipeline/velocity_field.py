"""A model, its prompts and one shot's inputs, as the velocity field that a sampler integrates."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from longpaint.models.base import VideoModel
from longpaint.models.conditioning.base import Conditioning
from longpaint.models.conditioning.inputs import ConditioningInputs
from longpaint.pipeline.regions import compute_token_weights
from longpaint.pipeline.settings import PromptSettings
from longpaint.pipeline.step_cache import StepCache
from longpaint.pipeline.tiles import Tile, Tiling
from longpaint.sampling.focus import Focus
from longpaint.sampling.merging import slice_window
from longpaint.sampling.settings import SamplerSettings


@dataclass
class VelocityField:
    """The shot stays on the host. Only one tile of one window is on the device at a time."""

    model: VideoModel
    conditioning: Conditioning
    inputs: ConditioningInputs
    text: PromptSettings
    settings: SamplerSettings
    focus: Focus
    tiling: Tiling
    first_frame: int
    forward_pass_count: int = 0
    flops: int = 0

    def __post_init__(self) -> None:
        self._step_cache = StepCache(self.settings.step_cache, self.settings.guidance_interval)

    def compute_velocity(self, window: range, x: Tensor, sigma: float) -> Tensor:
        inputs = self.inputs.map(lambda tensor: slice_window(tensor, window))
        middle_frame = self.first_frame + self.model.geometry.time_stride * (window.start + window.stop - 1) // 2
        prompts = [self.text.get_prompt(middle_frame)]
        negative_prompt = self.text.negative_prompt or ""
        if self._get_guidance_scale(sigma) != 1 and negative_prompt != prompts[0]:
            prompts.append(negative_prompt)
        key = window, self._is_low_noise(sigma)  # one expert's output says nothing about the other's
        return self.tiling.blend_tiles(
            lambda tile: self._compute_tile_velocity(
                (key, tile), tile.crop_tensor(x), sigma, inputs.map(tile.crop_tensor), prompts
            )
        )

    def mark_known(self, window: range, latents: Tensor) -> None:
        """Treat finished latents as known from now on."""
        inputs = self.inputs.map(lambda tensor: slice_window(tensor, window))
        inputs.masked_latents.copy_(latents)
        inputs.mask.zero_()
        inputs.holes.zero_()

    def _get_guidance_scale(self, sigma: float) -> float:
        if not self.model.reads_text or sigma < self.settings.guidance_until:
            return 1
        return (self.settings.low_noise_guidance if self._is_low_noise(sigma) else None) or self.settings.guidance or 1

    def _is_low_noise(self, sigma: float) -> bool:
        """Compared in float32, as the backbone does when it selects the expert."""
        boundary = self.model.expert_boundary
        return boundary is not None and bool(torch.tensor(sigma) < boundary)

    def _compute_tile_velocity(
        self, cache_key: Hashable, x: Tensor, sigma: float, inputs: ConditioningInputs, prompts: list[str]
    ) -> Tensor:
        """Latents that the focus skips move straight towards their known value."""
        patch_size, device = self.model.geometry.patch_size, self.model.device
        holes = inputs.holes[0, 0].unflatten(2, (-1, patch_size)).unflatten(1, (-1, patch_size)).any(dim=(0, 2, 4))
        velocity, token_weights = (x - inputs.masked_latents) / sigma, compute_token_weights(self.focus, holes)
        selected = token_weights > 0
        if not (holes if self.conditioning.preserves_known else selected).any():
            return velocity
        token_box = Tile.from_mask(selected)
        box = token_box.scale_by(patch_size)

        def compute_branches(branch_prompts: Sequence[str]) -> Tensor:
            branches, flops = self.model.backbone.compute_branch_velocities(
                box.crop_tensor(x).to(device),
                torch.full((1,), sigma, device=device),
                inputs.map(lambda tensor: box.crop_tensor(tensor).to(device)),
                self.conditioning,
                branch_prompts,
                token_box.crop_tensor(token_weights),
            )
            self.forward_pass_count += len(branch_prompts)
            self.flops += flops
            return branches

        branches = self._step_cache.compute_branches(
            cache_key, box.crop_tensor(x), sigma, box.crop_tensor(inputs.holes), prompts, compute_branches
        )
        guided = branches[-1:].lerp(branches[:1], self._get_guidance_scale(sigma)).cpu()
        is_computed = token_box.crop_tensor(selected).repeat_interleave(patch_size, 0).repeat_interleave(patch_size, 1)
        box.crop_tensor(velocity).copy_(guided.where(is_computed, box.crop_tensor(velocity)))
        return velocity
