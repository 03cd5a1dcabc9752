"""Match the LoRAs of other tools to a transformer. diffusers' loader would only warn about weights that it skips."""

from dataclasses import dataclass, field
from pathlib import Path

from torch import Tensor, nn

from longpaint.core.errors import LongpaintError
from longpaint.models.expert_names import EXPERTS
from longpaint.models.lora.adapter import METADATA_KEY, Factors
from longpaint.models.lora.formats import find_lora_expert, read_lora_file

DIFFERENCE_TARGETS = {"diff": "weight", "diff_b": "bias", "diff_m": "scale_shift_table", "lora_B.bias": "bias"}


@dataclass
class ExternalLora:
    factors: Factors = field(default_factory=dict)
    differences: list[tuple[Tensor, Tensor]] = field(default_factory=list)
    """A parameter and the change to it. Distillation LoRAs have these for biases and norms."""


def read_lora(path: Path, transformer: nn.Module, strength: float) -> ExternalLora:
    """Match a file's tensors to the transformer, with all scales multiplied in. An unmatched tensor is an error.

    Of two experts, it applies to the one in its name, or else to both.
    """
    file = read_lora_file(path)
    if METADATA_KEY in file.metadata:
        raise LongpaintError(f"{path} is a longpaint adapter; load it with --adapter")
    prefixes = [
        expert for expert in EXPERTS if hasattr(transformer, expert) and find_lora_expert(path) in (expert, None)
    ]
    layers = {
        f"{prefix}.{name}".strip("."): dict(parts) for prefix in prefixes or [""] for name, parts in file.layers.items()
    }
    unmatched_names = list(file.unknown_keys)
    modules, parameters, lora = dict(transformer.named_modules()), dict(transformer.named_parameters()), ExternalLora()
    for name, parts in layers.items():
        down, up, alpha = (parts.pop(part, None) for part in ("down", "up", "alpha"))
        scale = strength * (file.scale if alpha is None or down is None else float(alpha) / len(down))
        if down is not None and up is not None and _fits_layer(modules.get(name), down, up):
            lora.factors[name] = (down, up.float() * scale)
        elif down is not None or up is not None:
            unmatched_names.append(name)
        for part, change in parts.items():
            target = parameters.get(name, parameters.get(f"{name}.{DIFFERENCE_TARGETS[part]}".lstrip(".")))
            if target is not None and target.shape == change.shape:
                lora.differences.append((target, change.float() * (scale if part == "lora_B.bias" else strength)))
            else:
                unmatched_names.append(name)
    if unmatched_names or not (lora.factors or lora.differences):
        example = f", such as {unmatched_names[0]}" if unmatched_names else ""
        raise LongpaintError(
            f"{path} has weights that match no layer of this model{example}; "
            "use a LoRA made for this size and kind of Wan"
        )
    return lora


def _fits_layer(layer: nn.Module | None, down: Tensor, up: Tensor) -> bool:
    rank = len(down)
    return isinstance(layer, nn.Linear) and (down.shape, up.shape) == (
        (rank, layer.in_features),
        (layer.out_features, rank),
    )
