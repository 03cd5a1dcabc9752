"""wan-shapes' text encoder. It has no weights: each object in a prompt becomes one token of one-hot attributes."""

from collections.abc import Sequence

import torch
from torch import Tensor

from longpaint.data.shapes.prompts import COLORS, MAX_OBJECT_COUNT, SHAPES, parse_prompt

TEXT_TOKENS = MAX_OBJECT_COUNT + 1
"""As in Wan, the features are padded with zeros. At least one token is padding."""
TEXT_WIDTH = 16
FEATURE_MAGNITUDE = 3.0


def encode_shape_prompts(prompts: Sequence[str]) -> Tensor:
    """Return the features (B, `TEXT_TOKENS`, `TEXT_WIDTH`) of `prompts`."""
    features, attributes = torch.zeros(len(prompts), TEXT_TOKENS, TEXT_WIDTH), (*COLORS, *SHAPES, "object")
    values = features.numpy()  # item assignment is much faster in NumPy
    for prompt_index, prompt in enumerate(prompts):
        for token_index, label in enumerate(parse_prompt(prompt)):
            for attribute in filter(None, (*label, "object")):
                values[prompt_index, token_index, attributes.index(attribute)] = FEATURE_MAGNITUDE
    return features
