"""Wan's text features."""

import gc
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

TEXT_TOKENS = 512
"""Wan attends to the zero padding, so its length changes the result."""


@torch.no_grad()
def encode_prompts(
    prompts: Iterable[str], load: Callable[[], tuple[Any, Any]], features: dict[str, Tensor], device: torch.device
) -> None:
    """Add the missing prompts to `features`. `load` returns a tokenizer and an encoder, which is freed afterwards."""
    missing_prompts = [prompt for prompt in dict.fromkeys(prompts) if prompt not in features]
    if not missing_prompts:
        return
    from diffusers.pipelines.wan.pipeline_wan import prompt_clean

    tokenizer, encoder = load()
    for prompt in missing_prompts:
        tokens = tokenizer(prompt_clean(prompt), max_length=TEXT_TOKENS, truncation=True, return_tensors="pt")
        features[prompt] = encoder(tokens.input_ids.to(device)).last_hidden_state[0].cpu()
    del encoder
    gc.collect()
    torch.cuda.empty_cache()


def pad_text_features(features: Sequence[Tensor]) -> Tensor:
    """Stack features (tokens, width) into (B, `TEXT_TOKENS`, width)."""
    return torch.stack([F.pad(rows, (0, 0, 0, TEXT_TOKENS - len(rows))) for rows in features])
