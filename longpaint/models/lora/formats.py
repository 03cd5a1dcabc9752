"""Parse the LoRA files of other tools, and convert their layer names to diffusers'."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from longpaint.core.errors import LongpaintError
from longpaint.core.hashing import compute_hash, hash_path
from longpaint.models.expert_names import find_expert
from longpaint.models.tensor_files import read_safetensors, read_torch_file

KEY_PATTERN = re.compile(
    r"(?:(?:model\.)?diffusion_model\.|transformer\.|base_model\.model\.|(?P<flat>lora_unet__?))?(?P<layer>.+?)"
    r"\.(?:lora[._](?P<factor>A|B|down|up)(?:\.default)?\.weight|(?P<part>alpha|diff|diff_b|diff_m|lora_B\.bias))"
)
FACTOR_NAMES = {"A": "down", "B": "up", "down": "down", "up": "up"}
PEFT_WEIGHTS, PEFT_CONFIG = "adapter_model.safetensors", "adapter_config.json"


@dataclass(frozen=True)
class LoraFile:
    layers: dict[str, dict[str, Tensor]]
    """By diffusers' layer name: `down`, `up`, `alpha` and full-rank differences."""
    unknown_keys: list[str]
    scale: float
    """For layers without their own `alpha`."""
    metadata: dict[str, str]


def read_lora_file(path: Path) -> LoraFile:
    """Read a .safetensors file, a peft directory, or a .ckpt file of plain tensors."""
    path = path / PEFT_WEIGHTS if path.is_dir() else path
    weights, metadata = (read_torch_file(path), {}) if path.suffix == ".ckpt" else read_safetensors(path)
    has_wan_names = any(re.search(r"self_attn|cross_attn|ffn[._]\d", key) for key in weights)
    layers: dict[str, dict[str, Tensor]] = defaultdict(dict)
    unknown_keys = []
    for key, value in weights.items():
        if match := KEY_PATTERN.fullmatch(key):
            layer = _convert_layer_name(match["layer"], bool(match["flat"])) if has_wan_names else match["layer"]
            layers[layer][match["part"] or FACTOR_NAMES[match["factor"]]] = value
        else:
            unknown_keys.append(key)
    return LoraFile(dict(layers), unknown_keys, _read_scale(path, metadata), metadata)


def read_released_adapter(path: Path) -> tuple[dict[str, Tensor], int, str]:
    """Read an adapter of the co-denoising authors' trainer, which stores no alpha and sets it to the rank.

    Returns:
        The weights under `Adapter`'s names, the rank, and the identity of the model that their shapes imply.
    """
    file = read_lora_file(path)
    other_keys = file.unknown_keys + [
        name for name, parts in file.layers.items() if parts.keys() != {"down", "up"} or not name.startswith("blocks.")
    ]
    query = file.layers.get("blocks.0.attn1.to_q")
    if other_keys or query is None:
        problem = f"it has {other_keys[0]}" if other_keys else "it does not adapt blocks.0.self_attn.q"
        raise LongpaintError(f"{path} is not a co-denoising adapter: {problem}; load other LoRAs with --loras")
    weights = {
        f"{name}.lora_{factor}.weight": parts[part].float().clone()
        for name, parts in file.layers.items()
        for factor, part in (("A", "down"), ("B", "up"))
    }
    rank, width = query["down"].shape
    layer_count = len({name.split(".")[1] for name in file.layers})
    return weights, rank, f"Wan 2.1 with {layer_count} layers of width {width}"


def find_lora_expert(path: Path) -> str | None:
    """Return the expert in the name of the file, or of a directory such as `high_noise_lora`. None means both."""
    path = path.absolute()
    return find_expert(path.name) or (find_expert(path.parent.name) if "noise" in path.parent.name.lower() else None)


def hash_lora(path: Path, has_experts: bool) -> str:
    """Hash a LoRA's content, with the config file and the name that decide how it is applied."""
    config_path, expert = _find_peft_config(path), find_lora_expert(path) if has_experts else None
    if config_path or expert:
        return compute_hash(hash_path(path), config_path and hash_path(config_path), expert)
    return hash_path(path)


def _find_peft_config(path: Path) -> Path | None:
    config_path = path.parent / PEFT_CONFIG
    return config_path if path.name == PEFT_WEIGHTS and config_path.is_file() else None


def _read_scale(path: Path, metadata: dict[str, str]) -> float:
    """peft stores its config beside the weights, and diffusers in their metadata."""
    config_path = _find_peft_config(path)
    try:
        stored = json.loads(config_path.read_bytes() if config_path else metadata.get("lora_adapter_metadata", "{}"))
    except ValueError:
        raise LongpaintError(f"the LoRA config in {config_path or path} is not JSON; download it again") from None
    config: dict[str, Any] = {key.removeprefix("transformer."): value for key, value in stored.items()}
    if config.get("alpha_pattern") or config.get("rank_pattern"):
        raise LongpaintError(f"{path} has a rank or alpha for each layer in its config; save it with one of each")
    rank = config.get("r", 1)
    return float(config.get("lora_alpha", rank) / (rank**0.5 if config.get("use_rslora") else rank))


def _convert_layer_name(layer: str, has_underscores: bool) -> str:
    """Convert Wan's own layer name to diffusers'."""
    from diffusers.loaders.single_file_utils import convert_wan_transformer_to_diffusers

    if has_underscores:
        layer = re.sub(r"_(?=\d)|(?<=\d)_|(?<=attn)_|(?<=head)_|(?<=img_emb)_", ".", layer)
    [name] = convert_wan_transformer_to_diffusers({f"{layer}.": torch.empty(0)})
    return {"head.": ""}.get(name, str(name)[:-1])
