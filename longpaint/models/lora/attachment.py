"""Attach adapters and other LoRAs to a transformer with peft, for painting and for training."""

import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from statistics import mode
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from longpaint.models.lora.adapter import EXTRA_INPUT_SUFFIX, Adapter, Factors
from longpaint.models.lora.external import read_lora

ADAPTER_NAME = "longpaint"
MAX_MERGED_WEIGHTS = 1_000_000
"""Merging copies a layer's weights, so that the original can be restored exactly."""


@dataclass(frozen=True)
class TrainableAdapter:
    initial: Adapter
    parameters: dict[str, nn.Parameter]
    """The attached float32 parameters, under the names of `Adapter.weights`."""
    scale: float

    def to_adapter(self) -> Adapter:
        """Copy the current parameter values."""
        weights = {
            name: value.detach().cpu() * (self.scale if ".lora_B." in name else 1)
            for name, value in self.parameters.items()
        }
        return replace(self.initial, weights=weights)


@contextmanager
def attach_for_painting(transformer: nn.Module, adapter: Adapter | None, loras: Mapping[str, float]) -> Iterator[None]:
    """Apply an adapter and other LoRAs ({file: strength}). On exit the transformer is restored exactly."""
    with ExitStack() as stack:
        factors = _read_external_loras(transformer, loras, stack)
        factors[ADAPTER_NAME] = adapter.get_factors() if adapter else {}
        unmerged = {name: _merge_small_layers(transformer, factors[name], stack) for name in factors}
        _inject_loras(transformer, unmerged, stack)
        _widen_input_layer(transformer, adapter, stack)
        transformer.requires_grad_(False)
        yield


@contextmanager
def attach_for_training(
    transformer: nn.Module, adapter: Adapter, loras: Mapping[str, float], scale: float = 1.0, dropout: float = 0.0
) -> Iterator[TrainableAdapter]:
    """Like `attach_for_painting`, with trainable adapter weights. `scale` is LoRA's alpha / rank."""
    with ExitStack() as stack:
        factors = _read_external_loras(transformer, loras, stack) | {ADAPTER_NAME: adapter.get_factors()}
        _inject_loras(transformer, factors, stack, scale, dropout)
        _widen_input_layer(transformer, adapter, stack)
        transformer.requires_grad_(False)
        attached = {name.replace(f".{ADAPTER_NAME}.", "."): value for name, value in transformer.named_parameters()}
        for name, value in adapter.weights.items():
            # The base layer's bfloat16 would round small updates away.
            attached[name].data = value.to(attached[name].device, torch.float32) / (scale if ".lora_B." in name else 1)
            attached[name].requires_grad_(True)
        yield TrainableAdapter(adapter, {name: attached[name] for name in adapter.weights}, scale)


def _read_external_loras(transformer: nn.Module, loras: Mapping[str, float], stack: ExitStack) -> dict[str, Factors]:
    """Return each file's factors. Its full-rank differences, which peft has no form for, are applied directly."""
    factors = {}
    for index, (path, strength) in enumerate(loras.items()):
        lora = read_lora(Path(path), transformer, strength)
        factors[f"external{index}"] = lora.factors
        for parameter, difference in lora.differences:
            _add_to_parameter(parameter, difference, stack)
    return factors


def _merge_small_layers(transformer: nn.Module, factors: Factors, stack: ExitStack) -> Factors:
    """Return the factors that remain. peft's merge is in place, so it could not be reverted exactly."""
    remaining = {}
    for name, (down, up) in factors.items():
        weight = transformer.get_parameter(f"{name}.weight")
        # Merging into bfloat16 would round the update away.
        if weight.dtype == torch.float32 and weight.numel() <= MAX_MERGED_WEIGHTS:
            _add_to_parameter(weight, up.float() @ down.float(), stack)
        else:
            remaining[name] = (down, up)
    return remaining


def _add_to_parameter(parameter: Tensor, difference: Tensor, stack: ExitStack) -> None:
    stack.callback(_restore_parameter, parameter, parameter.data)
    parameter.data = (parameter.data + difference.to(parameter.device)).to(parameter.dtype)


def _restore_parameter(parameter: Tensor, value: Tensor) -> None:
    parameter.data = value.to(parameter.device)


def _inject_loras(
    transformer: Any, loras: Mapping[str, Factors], stack: ExitStack, scale: float = 1.0, dropout: float = 0.0
) -> None:
    """Wrap layers in peft's LoRA layers. `scale` and `dropout` apply to `ADAPTER_NAME` only."""
    if not (loras := {name: factors for name, factors in loras.items() if factors}):
        return
    from peft import LoraConfig, LoraModel

    lora_model = None
    for name, factors in loras.items():
        ranks = {re.escape(layer): len(down) for layer, (down, _) in factors.items()}
        rank = mode(ranks.values())
        rank_pattern = {f"^{layer}": other for layer, other in ranks.items() if other != rank}
        lora_scale = scale if name == ADAPTER_NAME else 1
        config = LoraConfig(
            r=rank,
            rank_pattern=rank_pattern,
            lora_alpha=rank * lora_scale,
            alpha_pattern={pattern: other * lora_scale for pattern, other in rank_pattern.items()},
            lora_dropout=dropout if name == ADAPTER_NAME else 0.0,
            target_modules="|".join(ranks),
            init_lora_weights=False,
        )
        config._register_custom_module({nn.Linear: _define_fused_layer()})
        if lora_model is None:
            lora_model = LoraModel(transformer, config, name, low_cpu_mem_usage=True)
            stack.callback(lora_model.unload)
        else:
            lora_model.peft_config[name] = config
            lora_model.inject_adapter(transformer, name, low_cpu_mem_usage=True)
        for layer_name, pair in factors.items():
            layer = transformer.get_submodule(layer_name)
            for factor, value in zip((layer.lora_A[name], layer.lora_B[name]), pair, strict=True):
                factor.weight = nn.Parameter(value.to(layer.weight), requires_grad=False)
    assert lora_model
    lora_model.set_adapter(list(loras))
    transformer.eval()


@cache
def _define_fused_layer() -> type:
    """Defined on first use, because models without a LoRA need not import peft."""
    from peft.tuners.lora import Linear

    class FusedLoraLinear(Linear):  # type: ignore[misc]
        """Adds the update with one in-place product. peft makes three passes over the output, in float32."""

        def forward(self, x: Tensor) -> Tensor:
            tokens = x.reshape(-1, x.shape[-1])
            output = self.base_layer(tokens)
            for name, down in self.lora_A.items():
                low_rank = F.linear(self.lora_dropout[name](tokens).to(output), down.weight.to(output))
                output.addmm_(low_rank, self.lora_B[name].weight.to(output).T, alpha=self.scaling[name])
            return output.view(*x.shape[:-1], -1)

    return FusedLoraLinear


def _widen_input_layer(transformer: nn.Module, adapter: Adapter | None, stack: ExitStack) -> None:
    for key, weight in adapter.weights.items() if adapter else ():
        if key.endswith(EXTRA_INPUT_SUFFIX):
            layer: Any = transformer.get_submodule(name := key.removesuffix(EXTRA_INPUT_SUFFIX))
            transformer.set_submodule(name, WidenedConv3d(layer, weight))
            stack.callback(transformer.set_submodule, name, layer)


class WidenedConv3d(nn.Module):
    """An input layer with extra channels, whose weights are separate from the frozen ones."""

    def __init__(self, base: Any, weight: Tensor) -> None:
        super().__init__()
        self.base = base
        options = {key: getattr(base, key) for key in ("kernel_size", "stride", "padding", "dilation", "padding_mode")}
        self.extra = nn.Conv3d(weight.shape[1], len(weight), **options, bias=False, device="meta")
        self.extra.weight = nn.Parameter(weight.to(base.weight.device, torch.float32), requires_grad=False)

    def forward(self, x: Tensor) -> Tensor:
        latents, extra = x.tensor_split([self.base.in_channels], dim=1)
        # Under autocast, a CPU's bfloat16 3D convolution can give NaN gradients.
        with torch.autocast(x.device.type, enabled=False):
            tokens: Tensor = self.base(latents.to(self.base.weight.dtype))
            if extra.shape[1]:  # pretraining steps with another conditioning pass no extra channels
                tokens = tokens + self.extra(extra.float()).to(tokens.dtype)
        return tokens
