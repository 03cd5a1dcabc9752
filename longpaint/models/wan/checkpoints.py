"""Find a Wan checkpoint's transformers and their architecture, in each of the published file layouts."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from longpaint.core.errors import LongpaintError
from longpaint.core.hub import fetch_directory
from longpaint.models.expert_names import EXPERT_PATTERN, EXPERTS, find_expert
from longpaint.models.tensor_files import read_tensor_shapes

CONFIG_PATTERNS = ("model_index.json", "config.json", "*/config.json")
COMFYUI_PREFIX = "model.diffusion_model."
EXPERT_DIRECTORIES = tuple(f"{expert}_model" for expert in EXPERTS)
T2V_BOUNDARY = 0.875
"""Only diffusers' layout stores the boundary. This is the value in Wan's source for T2V-A14B."""
HEAD_WIDTH, CLIP_WIDTH = 128, 1280
PIPELINE_COMPONENTS = {"scheduler", "text_encoder", "tokenizer", "transformer", "transformer_2", "vae"}
UNUSED_MODULES = {"add_ref_conv": "ref_conv", "add_control_adapter": "control_adapter"}
"""By the key of Fun's config.json that adds them."""


@dataclass(frozen=True)
class WanCheckpoint:
    source: str
    """A hub id, a directory or a file."""
    layout: Literal["diffusers", "original", "single-file"]
    architecture: dict[str, Any]
    """The arguments of diffusers' transformer class."""
    transformers: tuple[str, ...]
    """Subdirectories of `source`, or the paths of single files. Of two experts, the high-noise one is first."""
    boundary: float | None = None
    other_components: tuple[str, ...] = ()
    """The entries of model_index.json that `WanPipeline` does not have."""

    @property
    def name(self) -> str:
        return Path(self.source).absolute().name

    @property
    def width(self) -> int:
        return int(self.architecture["num_attention_heads"] * self.architecture["attention_head_dim"])


def find_checkpoint(source: str) -> WanCheckpoint:
    """Read only config files or a safetensors header."""
    try:
        checkpoint = _find_single_files(Path(source)) if Path(source).is_file() else _find_directories(source)
    except KeyError as error:
        raise LongpaintError(f"model: {source} is not a Wan transformer; it lacks {error}") from None
    except json.JSONDecodeError as error:
        raise LongpaintError(f"model: {source} has a config that is not JSON ({error}); download it again") from None
    is_expert = "a14b" in checkpoint.name.lower() or checkpoint.name in EXPERT_DIRECTORIES
    if is_expert and checkpoint.boundary is None:
        raise LongpaintError(
            f"model: {source} has only one of Wan 2.2 A14B's two experts; give a directory that has both, "
            "or one of two files whose names differ in high_noise and low_noise"
        )
    return checkpoint


def _find_directories(source: str) -> WanCheckpoint:
    directory = fetch_directory(source, CONFIG_PATTERNS, show_progress=False)

    def read_config(*parts: str) -> dict[str, Any]:
        path = directory.joinpath(*parts)
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}

    config = read_config("transformer", "config.json")
    if config.get("_class_name") in ("WanTransformer3DModel", "WanVACETransformer3DModel"):
        index = read_config("model_index.json")
        boundary = index.get("boundary_ratio")
        if bool(read_config("transformer_2", "config.json")) != (boundary is not None):
            raise LongpaintError(
                f"model: {source} must have both transformer_2 and a boundary_ratio in model_index.json, or neither; "
                "download it again"
            )
        components = {name for name, value in index.items() if isinstance(value, list) and any(value)}
        transformers = ("transformer",) if boundary is None else ("transformer", "transformer_2")
        others = tuple(sorted(components - PIPELINE_COMPONENTS))
        return WanCheckpoint(source, "diffusers", config, transformers, boundary, others)
    if any(configs := [read_config(name, "config.json") for name in EXPERT_DIRECTORIES]):
        if not all(configs):
            raise LongpaintError(f"model: {source} lacks {EXPERT_DIRECTORIES[configs.index({})]}; download it again")
        return WanCheckpoint(source, "original", _convert_config(source, configs[0]), EXPERT_DIRECTORIES, T2V_BOUNDARY)
    if "in_dim" in (config := read_config("config.json")):
        return WanCheckpoint(source, "original", _convert_config(source, config), ("",))
    raise LongpaintError(f"model: {source} holds no Wan transformer; give a Wan T2V, TI2V, VACE or Fun model")


def _convert_config(source: str, config: dict[str, Any]) -> dict[str, Any]:
    """Convert Wan's own config.json to diffusers' arguments."""
    for key, module in UNUSED_MODULES.items():
        if config.get(key):
            raise LongpaintError(
                f"model: {source} has {module}, which longpaint would not use; give a model without it"
            )
    architecture: dict[str, Any] = {
        "num_attention_heads": config["num_heads"],
        "attention_head_dim": config["dim"] // config["num_heads"],
        "in_channels": config["in_dim"],
        "out_channels": config["out_dim"],
        "ffn_dim": config["ffn_dim"],
        "num_layers": config["num_layers"],
        **{key: config[key] for key in ("freq_dim", "text_dim", "eps") if key in config},
    }
    if config.get("vace_layers"):
        architecture |= {"vace_layers": config["vace_layers"], "vace_in_channels": config["vace_in_dim"]}
    if config["in_dim"] != config["out_dim"]:
        architecture |= {"image_dim": CLIP_WIDTH, "added_kv_proj_dim": config["dim"]}
    return architecture


def _find_single_files(path: Path) -> WanCheckpoint:
    shapes = {name.removeprefix(COMFYUI_PREFIX): shape for name, shape in read_tensor_shapes(path).items()}
    width, in_channels = shapes["patch_embedding.weight"][:2]
    layer_count, vace_count = (
        sum(bool(re.fullmatch(rf"{blocks}\.\d+\.modulation", name)) for name in shapes)
        for blocks in ("blocks", "vace_blocks")
    )
    config: dict[str, Any] = {
        "dim": width,
        "num_heads": max(1, width // HEAD_WIDTH),
        "in_dim": in_channels,
        "out_dim": shapes["head.head.bias"][0] // 4,  # a token has 2×2 latents
        "ffn_dim": shapes["blocks.0.ffn.0.bias"][0],
        "num_layers": layer_count,
        "freq_dim": shapes["time_embedding.0.weight"][1],
        "text_dim": shapes["text_embedding.0.weight"][1],
        **{key: any(name.startswith(module) for name in shapes) for key, module in UNUSED_MODULES.items()},
    }
    if vace_count:
        config["vace_layers"] = list(range(0, layer_count, layer_count // vace_count))
        config["vace_in_dim"] = shapes["vace_patch_embedding.weight"][1]
    files = _find_expert_files(path) or (str(path),)
    boundary = T2V_BOUNDARY if len(files) > 1 else None
    return WanCheckpoint(str(path), "single-file", _convert_config(str(path), config), files, boundary)


def _find_expert_files(path: Path) -> tuple[str, ...]:
    """Return both experts' files if `path` is one of them. Their names differ only in the expert and in separators."""
    if not (find_expert(path.name) and re.search(r"noise|a14b|2[._]?2", path.name, re.IGNORECASE)):
        return ()

    def normalize_name(file: Path) -> str:
        return re.sub(r"[-_ ]", "", EXPERT_PATTERN.sub("", file.name)).lower()

    siblings = [file for file in sorted(path.parent.iterdir()) if normalize_name(file) == normalize_name(path)]
    files = {find_expert(file.name): str(file) for file in (*siblings, path)}
    if missing := [expert for expert in EXPERTS if expert not in files]:
        raise LongpaintError(
            f"model: {path} is one of Wan 2.2's two experts; put the {missing[0]} file in the same directory"
        )
    return tuple(files[expert] for expert in EXPERTS)
