"""Attention processors for diffusers' Wan blocks.

They are stateless: a pass's state arrives in the block's arguments, so activation checkpointing can repeat a block and
all blocks share one compiled graph. Given diffusers' usual arguments, they call the processor that they replaced.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from longpaint.models import kernels

MIN_FOLDED_WIDTH = 512
"""Narrower blocks gain nothing from folding the output projection into a prompt's values."""

KeyValueCache = dict[nn.Module, tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class TokenLayout:
    """Replaces a block's `rotary_emb` argument."""

    rotations: Tensor
    """(1, tokens, 1, head_dim / 2, 2): cosines and sines."""
    log_weights: Tensor | None
    """(tokens,): the logarithm of each key's weight, or None if all weights are 1."""
    backend: str | None


@dataclass(frozen=True)
class PromptContext:
    """Replaces a block's `encoder_hidden_states` argument."""

    tokens: Tensor
    """(B, tokens, width). The last one represents all remaining padding."""
    log_weights: Tensor | None
    image: Tensor | None
    """Fun's CLIP features are zeros. They are identical, so attention over them returns the value of one token."""
    kv_cache: KeyValueCache | None


class SelfAttentionProcessor:
    def __init__(self, original: Any) -> None:
        self.original = original

    def __call__(self, attention: Any, x: Tensor, context: None, mask: Tensor | None, layout: Any) -> Tensor:
        if not isinstance(layout, TokenLayout):
            return self.original(attention, x, context, mask, layout)
        queries = _apply_rotations(_split_heads(attention, attention.norm_q(attention.to_q(x))), layout.rotations)
        keys = _apply_rotations(_split_heads(attention, attention.norm_k(attention.to_k(x))), layout.rotations)
        values = _split_heads(attention, attention.to_v(x))
        attended = kernels.compute_attention(queries, keys, values, layout.log_weights, layout.backend)
        return attention.to_out[0](attended.flatten(2))


class CrossAttentionProcessor:
    """Returns one result per prompt. Guidance branches can therefore share a batch of one up to this layer."""

    def __init__(self, original: Any) -> None:
        self.original = original

    def __call__(self, attention: Any, x: Tensor, context: Any, mask: Tensor | None, layout: None) -> Tensor:
        if not isinstance(context, PromptContext):
            return self.original(attention, x, context, mask, layout)
        if context.tokens.shape[1] == 1:  # softmax over one key is 1
            return attention.to_out[0](_project_values(attention, context))
        # A lookup by module would need one compiled graph per block.
        if torch.compiler.is_compiling() or context.kv_cache is None:
            keys, values = _project_prompt(attention, context)
        elif attention in context.kv_cache:
            keys, values = context.kv_cache[attention]
        else:
            keys, values = _project_prompt(attention, context)
            if x.is_cpu and x.shape[2] >= MIN_FOLDED_WIDTH and keys.shape[1] < keys.shape[3]:
                values = _fold_output_projection(attention, values)
            context.kv_cache[attention] = keys, values
        queries = _split_heads(attention, attention.norm_q(attention.to_q(x))).expand(len(keys), -1, -1, -1)
        if values.ndim == 3:
            return kernels.compute_attention_probabilities(queries, keys, context.log_weights).flatten(2) @ values
        return attention.to_out[0](kernels.compute_attention(queries, keys, values, context.log_weights).flatten(2))


def _split_heads(attention: Any, x: Tensor) -> Tensor:
    return x.unflatten(2, (attention.heads, -1))


def _apply_rotations(x: Tensor, rotations: Tensor) -> Tensor:
    """diffusers assigns to slices, which is slow, most of all in the backward pass."""
    pairs = x.float().unflatten(3, (-1, 2))
    if torch.compiler.is_compiling():  # Inductor cannot fuse complex operations
        (real, imaginary), (cos, sin) = pairs.unbind(4), rotations.unbind(4)
        rotated = torch.stack([real * cos - imaginary * sin, real * sin + imaginary * cos], 4)
    else:
        numbers, factors = torch.view_as_complex(pairs), torch.view_as_complex(rotations)
        rotated = torch.view_as_real(numbers * factors if x.requires_grad else numbers.mul_(factors))
    return rotated.flatten(3).to(x.dtype)


def _project_values(attention: Any, context: PromptContext) -> Tensor:
    """Attention probabilities sum to 1, so the image's constant term can be added to every value."""
    values = attention.to_v(context.tokens)
    return values if context.image is None else values + attention.add_v_proj(context.image)


def _project_prompt(attention: Any, context: PromptContext) -> tuple[Tensor, Tensor]:
    keys = attention.norm_k(attention.to_k(context.tokens))
    return _split_heads(attention, keys), _split_heads(attention, _project_values(attention, context))


def _fold_output_projection(attention: Any, values: Tensor) -> Tensor:
    """Project each head's values (B, tokens, heads, head_dim) separately, giving (B, heads * tokens, width).

    With fewer tokens than `head_dim`, a product with the result is smaller than the output projection.
    """
    # Scaling the input by `heads` and the output by its inverse gives each head an equal part of the bias.
    selector = attention.heads * torch.eye(attention.heads, dtype=values.dtype)
    per_head = torch.einsum("gh,bthd->bgthd", selector, values).flatten(3).flatten(1, 2)
    return attention.to_out[0](per_head) / attention.heads
