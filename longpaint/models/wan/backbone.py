"""The backbone of diffusers' Wan transformers, at any size."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor

from longpaint.core.errors import LongpaintError
from longpaint.core.plugins import check_result_shape
from longpaint.models import kernels
from longpaint.models.acceleration import select_attention_backend
from longpaint.models.backbone import Backbone, BackboneOwner
from longpaint.models.conditioning.base import Conditioning
from longpaint.models.conditioning.inputs import ConditioningInputs
from longpaint.models.wan.attention import CrossAttentionProcessor, SelfAttentionProcessor
from longpaint.models.wan.hooks import ChunkedFeedForward, MergedPrompts, TokenSelection, run_with_hooks

TRAINING_TIMESTEPS = 1000
CLIP_TOKENS = 257
MAX_CACHED_PROMPTS = 4
MIN_COMPILED_FLOPS = 1e17
"""About four minutes of an H100's time. A shorter job would not recover the time of compiling."""
MIN_MERGED_TRAINING_WIDTH = 512
"""Narrower models train on unmerged padding. Merging changes the rounding, which Adam amplified to 0.2% of a tiny
model's weights in five steps, and their stored training results must stay reproducible."""


class WanBackbone(Backbone):
    def __init__(self, model: BackboneOwner, transformer: Any, get_text: Callable[[Sequence[str]], Tensor]) -> None:
        """`get_text` returns the zero-padded features (B, tokens, width) of prompts, on the host."""
        super().__init__(model, transformer)
        self._get_text = get_text
        blocks: list[Any] = self.blocks
        for block in blocks:
            block.attn1.set_processor(SelfAttentionProcessor(block.attn1.processor))
            block.attn2.set_processor(CrossAttentionProcessor(block.attn2.processor))

    def prepare_for_painting(self) -> ExitStack:
        self._select_backend(has_weights=False)  # refuses an unusable backend before any work
        stack = super().prepare_for_painting()
        self._get_cached_prompts = lru_cache(MAX_CACHED_PROMPTS)(partial(self._merge_prompts, use_cache=True))
        stack.callback(self._get_cached_prompts.cache_clear)
        blocks: list[Any] = self.blocks
        for block in blocks:
            stack.callback(setattr, block, "ffn", block.ffn)
            block.ffn = ChunkedFeedForward(block.ffn.net)
        return stack

    def run_transformer(self, arguments: dict[str, Tensor], sigma: Tensor, prompts: Sequence[str]) -> Tensor:
        """Outside training this is diffusers' unchanged computation, which the faster ones are checked against."""
        # A transformer in pretraining keeps float32 weights, regardless of the compute dtype.
        use_autocast = self.model.dtype != self.transformer.proj_out.weight.dtype
        with torch.autocast(self.model.device.type, torch.bfloat16, use_autocast):
            if self.is_training:
                latents = arguments["hidden_states"]
                token_count = math.prod(latents.shape[2:]) // math.prod(self.transformer.config.patch_size)
                if self.transformer.proj_out.in_features >= MIN_MERGED_TRAINING_WIDTH:
                    merged_prompts = self._merge_prompts(prompts, use_cache=False)
                else:
                    features = self._get_text(prompts).to(self.model.device, self.model.dtype, non_blocking=True)
                    merged_prompts = MergedPrompts(features, None, None, [features.shape[1]] * len(features))
                return self._run_with_hooks(arguments, sigma, merged_prompts, TokenSelection(), token_count)
            arguments = arguments | {"encoder_hidden_states": self._get_text(prompts)}
            if image_width := self.transformer.config.image_dim:
                arguments["encoder_hidden_states_image"] = sigma.new_zeros(len(sigma), CLIP_TOKENS, image_width)
            return self.transformer(**self._cast_arguments(arguments, sigma)).sample

    def compute_branch_velocities(
        self,
        x: Tensor,
        sigma: Tensor,
        inputs: ConditioningInputs,
        conditioning: Conditioning,
        prompts: Sequence[str],
        token_weights: Tensor,
    ) -> tuple[Tensor, int]:
        if self.is_training:  # LoRA weights still change, so keys and values cannot be cached
            return super().compute_branch_velocities(x, sigma, inputs, conditioning, prompts, token_weights)
        merged_prompts = self._get_cached_prompts(tuple(prompts))
        selection = TokenSelection.from_weights(token_weights.flatten().repeat(x.shape[2]), self.model.device)
        token_count = x.shape[2] * int(token_weights.count_nonzero())
        arguments = self.prepare_arguments(conditioning, x, sigma, inputs)
        prediction = self._run_with_hooks(arguments, sigma, merged_prompts, selection, token_count)
        velocity = conditioning.compute_velocity(prediction.float(), x, sigma.view(-1, 1, 1, 1, 1), inputs)
        flops = self._count_batch_flops(token_count, merged_prompts)
        return check_result_shape(conditioning.compute_velocity, velocity, prediction.shape), flops

    def count_flops(self, grid: tuple[int, int, int], text_token_count: int = 1) -> int:
        """A prompt's keys and values are not counted, nor are the savings of one device or of a second branch."""
        width, token_count = self.transformer.blocks[0].attn1.to_q.in_features, math.prod(grid)
        self_flops = token_count * (4 * width + 2 * self.transformer.config.ffn_dim + 2 * token_count)
        cross_flops = 2 * token_count * (width + text_token_count) if text_token_count > 1 else width
        return 2 * width * (self_flops + cross_flops) * len(self.blocks)

    def _count_batch_flops(self, token_count: int, prompts: MergedPrompts) -> int:
        return sum(self.count_flops((token_count, 1, 1), text_count) for text_count in prompts.token_counts)

    def _run_with_hooks(
        self,
        arguments: dict[str, Tensor],
        sigma: Tensor,
        prompts: MergedPrompts,
        selection: TokenSelection,
        token_count: int,
    ) -> Tensor:
        config = self.model.config
        if config.compile is None and self.model.device.type == "cuda" and (self.is_training or config.can_compile):
            planned_flops = self._planned_pass_count * self._count_batch_flops(token_count, prompts)
            self._should_compile = planned_flops >= MIN_COMPILED_FLOPS
        # cuDNN refuses a single key.
        backend = self._select_backend(has_weights=selection.log_weights is not None) if token_count > 1 else None
        return run_with_hooks(self.transformer, self._cast_arguments(arguments, sigma), prompts, selection, backend)

    def _select_backend(self, has_weights: bool) -> str | None:
        name, device, dtype = self.model.config.attention, self.model.device, self.model.dtype
        head_dim = self.transformer.config.attention_head_dim
        if not has_weights:
            return select_attention_backend(name, device, dtype, head_dim, self.is_training)
        head_dim = kernels.count_weighted_channels(head_dim, device, dtype)
        try:
            return select_attention_backend(name, device, dtype, head_dim, self.is_training)
        except LongpaintError as error:
            raise LongpaintError(f"{error}, or set sampler.focus.compensation to 0, as it widens the heads") from None

    def _merge_prompts(self, prompts: Sequence[str], use_cache: bool) -> MergedPrompts:
        features = torch.cat([self._get_text([prompt]) for prompt in prompts])
        return MergedPrompts.from_features(features, self.model.device, self.model.dtype, use_cache)

    def _cast_arguments(self, arguments: dict[str, Tensor], sigma: Tensor) -> dict[str, Tensor]:
        """A conditioning may give a `timestep` (B, tokens) of its own. Timesteps stay in float32."""
        return {"timestep": sigma * TRAINING_TIMESTEPS} | {
            name: value.to(self.model.device, torch.float32 if name == "timestep" else self.model.dtype)
            for name, value in arguments.items()
        }


class SingleKeyAttention:
    """Cross-attention to one token, which needs no queries: softmax over one key is 1."""

    def __call__(self, attention: Any, x: Tensor, context: Tensor, *_: Any) -> Tensor:
        return attention.to_out[0](attention.to_v(context))
