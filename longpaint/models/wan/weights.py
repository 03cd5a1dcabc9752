"""Load a Wan checkpoint's weights into diffusers' classes. A weight that is missing or would be unused is an error."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from longpaint.core.errors import LongpaintError, get_first_line
from longpaint.core.hub import fetch_directory
from longpaint.models.backbone import cast_transformer
from longpaint.models.tensor_files import read_safetensors
from longpaint.models.wan.checkpoints import COMFYUI_PREFIX, WanCheckpoint

ORIGINAL_WEIGHTS = "diffusion_pytorch_model.safetensors"
WEIGHT_SCALES = (".scale_weight", ".weight_scale")
"""ComfyUI's older and newer name for the factor that restores an fp8 weight."""
FP8_RUNTIME_KEYS = ("scaled_fp8", ".scale_input", ".input_scale", ".comfy_quant")
"""These configure ComfyUI's fp8 matrix products, and have no meaning for dequantized weights."""


def load_transformers(checkpoint: WanCheckpoint, dtype: torch.dtype) -> list[Any]:
    """Return the transformer, or the high-noise and the low-noise expert."""
    import diffusers
    from accelerate import init_empty_weights

    is_vace = "vace_layers" in checkpoint.architecture
    model_class: Any = diffusers.WanVACETransformer3DModel if is_vace else diffusers.WanTransformer3DModel
    if checkpoint.layout == "diffusers":
        return [
            load_pretrained(model_class, checkpoint.source, name, torch_dtype=dtype) for name in checkpoint.transformers
        ]
    transformers = []
    for name in checkpoint.transformers:
        is_file = checkpoint.layout == "single-file"
        weights: dict[str, Tensor] = {}
        for path in [Path(name)] if is_file else _fetch_shards(checkpoint.source, name):
            weights |= _read_transformer_file(path, dtype)
        with init_empty_weights():
            transformer = model_class(**checkpoint.architecture)
        assign_weights(transformer, weights, Path(name) if is_file else Path(checkpoint.source, name))
        del weights  # so that casting frees each original tensor
        transformers.append(cast_transformer(transformer, dtype))
    return transformers


def load_pretrained(model_class: Any, source: str, subdirectory: str, **options: Any) -> Any:
    """Load from a local directory, since diffusers queries the hub about a sharded model even when it is cached."""
    directory = fetch_directory(source, [f"{subdirectory}/*"]) / subdirectory
    try:
        module, report = model_class.from_pretrained(
            directory, use_safetensors=True, local_files_only=True, output_loading_info=True, **options
        )
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise LongpaintError(f"cannot load the {subdirectory} of {source}: {get_first_line(error)}") from None
    _check_weight_names(Path(source, subdirectory), report["missing_keys"], report["unexpected_keys"])
    return module


def assign_weights(module: nn.Module, weights: dict[str, Tensor], origin: Path) -> None:
    """Give a module that was created without weights exactly these."""
    expected = module.state_dict()
    _check_weight_names(origin, expected.keys() - weights.keys(), weights.keys() - expected.keys())
    for name, value in weights.items():
        if value.shape != expected[name].shape:
            raise LongpaintError(
                f"{origin} has {name} of shape {tuple(value.shape)}, not {tuple(expected[name].shape)}; "
                "give an unmodified Wan checkpoint"
            )
    module.load_state_dict(weights, assign=True)


def _check_weight_names(origin: Path, missing: Collection[str], unused: Collection[str]) -> None:
    if unused:
        raise LongpaintError(
            f"{origin} has {len(unused)} weights that longpaint would not use, such as {min(unused)}; "
            "give a Wan T2V, TI2V, VACE or Fun model without them"
        )
    if missing:
        raise LongpaintError(f"{origin} lacks {len(missing)} weights, such as {min(missing)}; download it again")


def _fetch_shards(source: str, subdirectory: str) -> list[Path]:
    directory = fetch_directory(source, [Path(subdirectory, "diffusion_pytorch_model*").as_posix()]) / subdirectory
    index = directory / f"{ORIGINAL_WEIGHTS}.index.json"
    names = set(json.loads(index.read_bytes())["weight_map"].values()) if index.is_file() else {ORIGINAL_WEIGHTS}
    if missing := [name for name in names if not (directory / name).is_file()]:
        raise LongpaintError(f"{Path(source, subdirectory)} lacks {min(missing)}; download it again")
    return [directory / name for name in sorted(names)]


def _read_transformer_file(path: Path, dtype: torch.dtype) -> dict[str, Tensor]:
    """Return the weights under diffusers' names, with scaled fp8 weights dequantized to `dtype`."""
    from diffusers.loaders.single_file_utils import convert_wan_transformer_to_diffusers

    weights = {
        name.removeprefix(COMFYUI_PREFIX): value
        for name, value in read_safetensors(path)[0].items()
        if not name.endswith(FP8_RUNTIME_KEYS)
    }
    for name, value in weights.items():
        if not value.is_floating_point() or (name.endswith(WEIGHT_SCALES) and value.numel() != 1):
            raise LongpaintError(
                f"{path} has {name} in an unsupported quantization; use a 16-bit file, or fp8 with one scale per layer"
            )
    for name in [name for name in weights if name.endswith(WEIGHT_SCALES)]:
        if (weight_name := f"{name.rpartition('.')[0]}.weight") in weights:
            weights[weight_name] = (weights[weight_name].float() * weights.pop(name).item()).to(dtype)
    return dict(convert_wan_transformer_to_diffusers(weights))
