"""Hooks with which diffusers' Wan forward pass merges padding, skips tokens and shares work between prompts."""

import math
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from longpaint.models import kernels
from longpaint.models.wan.attention import KeyValueCache, PromptContext, TokenLayout

CPU_CHUNK_TOKENS, GPU_CHUNK_TOKENS = 1024, 16_384
"""The chunk size of feed-forward layers, whose activations are the largest of a forward pass."""


@dataclass(frozen=True)
class MergedPrompts:
    """Text features whose identical padding tokens are merged into one key, weighted by their count."""

    features: Tensor
    log_weights: Tensor | None
    kv_cache: KeyValueCache | None
    token_counts: list[int]
    """How many keys each prompt would need in a batch of its own."""

    @classmethod
    def from_features(cls, features: Tensor, device: torch.device, dtype: torch.dtype, use_cache: bool) -> Self:
        """`features` (B, tokens, width) are zero-padded, and on the host."""
        text_lengths = (features.any(2).cumsum(1).argmax(1) + 1).clamp(max=features.shape[1] - 1)
        token_count = int(text_lengths.max())
        padding_count, log_weights = features.shape[1] - token_count, None
        if padding_count > 1:
            log_weights = F.pad(torch.tensor([math.log(padding_count)]), (token_count, 0)).to(device, non_blocking=True)
        merged = features[:, : token_count + 1].to(dtype).contiguous().to(device, non_blocking=True)
        return cls(merged, log_weights, {} if use_cache else None, (text_lengths + 1).tolist())


@dataclass(frozen=True)
class TokenSelection:
    """The tokens that the blocks process. The default is all, with equal weights."""

    indices: Tensor | None = None
    log_weights: Tensor | None = None

    @classmethod
    def from_weights(cls, weights: Tensor, device: torch.device) -> Self:
        """`weights` (tokens,) are on the host. Tokens with weight 0 are skipped."""
        indices = weights.nonzero()[:, 0]
        selected = weights[indices].float()
        return cls(
            None if len(indices) == len(weights) else indices.to(device, non_blocking=True),
            None if (selected == 1).all() else selected.log().to(device, non_blocking=True),
        )

    def select_tokens(self, x: Tensor) -> Tensor:
        return x if self.indices is None else x.index_select(1, self.indices)


def run_with_hooks(
    transformer: Any,
    arguments: dict[str, Tensor],
    prompts: MergedPrompts,
    selection: TokenSelection,
    backend: str | None,
) -> Tensor:
    """Call the transformer's own `forward`, and return one prediction per prompt. It is 0 at skipped tokens.

    The batch of `arguments` has one item per prompt, or a single item for all prompts.
    """
    latents, timestep = arguments["hidden_states"], arguments["timestep"]
    token_count = math.prod(latents.shape[2:]) // math.prod(transformer.config.patch_size)
    branch_count = len(prompts.features) // len(latents)

    def create_layout(module: nn.Module, inputs: Any, tables: tuple[Tensor, Tensor]) -> TokenLayout:
        rotations = torch.stack([table[..., ::2].float() for table in tables], -1)  # the tables hold each value twice
        return TokenLayout(selection.select_tokens(rotations), selection.log_weights, backend)

    def select_patches(module: nn.Module, inputs: Any, patches: Tensor) -> Tensor:
        return selection.select_tokens(patches.flatten(2).mT).contiguous().mT

    def create_context(module: nn.Module, inputs: Any, outputs: tuple[Any, ...]) -> tuple[Any, ...]:
        *time_embeddings, tokens, image = outputs
        return *time_embeddings, PromptContext(tokens, prompts.log_weights, image, prompts.kv_cache), None

    def restore_patches(module: nn.Module, inputs: Any, patches: Tensor) -> Tensor:
        if selection.indices is not None:
            all_patches = patches.new_zeros(len(patches), token_count, patches.shape[2])
            patches = all_patches.index_copy_(1, selection.indices, patches)
        # `forward` reshapes to the batch size of its input, so the branches pass through it as channels.
        patches = patches.view(len(latents), branch_count, token_count, math.prod(transformer.config.patch_size), -1)
        return patches.movedim(1, 3)

    hooks = {
        "rope": create_layout,
        "patch_embedding": select_patches,
        "vace_patch_embedding": select_patches,
        "condition_embedder": create_context,
        "proj_out": restore_patches,
    }
    arguments = arguments | {"encoder_hidden_states": prompts.features}
    if timestep.ndim == 2:
        arguments["timestep"] = selection.select_tokens(timestep)
    if image_width := transformer.config.image_dim:
        arguments["encoder_hidden_states_image"] = prompts.features.new_zeros(1, 1, image_width)
    with ExitStack() as stack:
        for name, hook in hooks.items():
            if hasattr(transformer, name):
                stack.enter_context(getattr(transformer, name).register_forward_hook(hook))
        prediction: Tensor = transformer(**arguments).sample
    return prediction.reshape(len(prompts.features), -1, *prediction.shape[2:])


class ChunkedFeedForward(nn.Module):
    """Runs the layers of diffusers' `FeedForward`. Its own chunking needs a chunk size that divides the tokens."""

    def __init__(self, net: Any) -> None:
        super().__init__()
        self.net = net

    def forward(self, x: Tensor) -> Tensor:
        activation, _, output_layer = self.net
        if torch.is_grad_enabled() or torch.compiler.is_compiling():
            return output_layer(activation(x))
        tokens = x.flatten(0, 1)
        chunks = tokens.tensor_split(math.ceil(len(tokens) / (CPU_CHUNK_TOKENS if x.is_cpu else GPU_CHUNK_TOKENS)))
        return torch.cat([output_layer(kernels.apply_gelu_(activation.proj(chunk))) for chunk in chunks]).view_as(x)
