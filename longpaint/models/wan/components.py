"""Load Wan's VAE and text encoder, from diffusers' layout or from the .pth files of Wan's own."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor

from longpaint.core.errors import LongpaintError, get_first_line
from longpaint.core.hub import fetch_directory
from longpaint.models.geometry import LatentGeometry
from longpaint.models.tensor_files import read_torch_file
from longpaint.models.wan.checkpoints import CONFIG_PATTERNS
from longpaint.models.wan.geometry import GEOMETRY, TI2V_GEOMETRY
from longpaint.models.wan.weights import assign_weights, load_pretrained

VAE_FILES = {GEOMETRY: "Wan2.1_VAE.pth", TI2V_GEOMETRY: "Wan2.2_VAE.pth"}
T5_FILE, TOKENIZER_DIRECTORY = "models_t5_umt5-xxl-enc-bf16.pth", "google/umt5-xxl"
T5_NAMES = {
    r"^token_embedding": "shared",
    r"^norm\.": "encoder.final_layer_norm.",
    r"^blocks": "encoder.block",
    r"\.norm1": ".layer.0.layer_norm",
    r"\.attn": ".layer.0.SelfAttention",
    r"\.pos_embedding\.embedding": ".layer.0.SelfAttention.relative_attention_bias",
    r"\.norm2": ".layer.1.layer_norm",
    r"\.ffn\.gate\.0": ".layer.1.DenseReluDense.wi_0",
    r"\.ffn\.fc1": ".layer.1.DenseReluDense.wi_1",
    r"\.ffn\.fc2": ".layer.1.DenseReluDense.wo",
}
TI2V_VAE_NAMES = {
    r"\.(down|up)samples\.(\d+)\.\1samples\.\d+\.(?=resample|time_conv)": r".\1_blocks.\2.\1sampler.",
    r"\.(down|up)samples\.(\d+)\.\1samples\.": r".\1_blocks.\2.resnets.",
    r"(resnets\.\d+)\.residual\.0": r"\1.norm1",
    r"(resnets\.\d+)\.residual\.2": r"\1.conv1",
    r"(resnets\.\d+)\.residual\.3": r"\1.norm2",
    r"(resnets\.\d+)\.residual\.6": r"\1.conv2",
    r"(resnets\.\d+)\.shortcut": r"\1.conv_shortcut",
}
"""The nested blocks of Wan 2.2's VAE. diffusers' converter knows only the layers that it shares with Wan 2.1's."""
# Wan's source holds these statistics; the .pth file does not. Those of Wan 2.1 are diffusers' defaults.
TI2V_VAE_CONFIG = {
    "is_residual": True, "in_channels": 12, "out_channels": 12, "patch_size": 2, "scale_factor_spatial": 16,
    "latents_mean": [
        -0.2289, -0.0052, -0.1323, -0.2339, -0.2799, 0.0174, 0.1838, 0.1557, -0.1382, 0.0542, 0.2813, 0.0891,
        0.1570, -0.0098, 0.0375, -0.1825, -0.2246, -0.1207, -0.0698, 0.5109, 0.2665, -0.2108, -0.2158, 0.2502,
        -0.2055, -0.0322, 0.1109, 0.1567, -0.0729, 0.0899, -0.2799, -0.1230, -0.0313, -0.1649, 0.0117, 0.0723,
        -0.2839, -0.2083, -0.0520, 0.3748, 0.0152, 0.1957, 0.1433, -0.2944, 0.3573, -0.0548, -0.1681, -0.0667,
    ],
    "latents_std": [
        0.4765, 1.0364, 0.4514, 1.1677, 0.5313, 0.4990, 0.4818, 0.5013, 0.8158, 1.0344, 0.5894, 1.0901,
        0.6885, 0.6165, 0.8454, 0.4978, 0.5759, 0.3523, 0.7135, 0.6804, 0.5833, 1.4146, 0.8986, 0.5659,
        0.7069, 0.5338, 0.4889, 0.4917, 0.4069, 0.4999, 0.6866, 0.4093, 0.5709, 0.6065, 0.6415, 0.4944,
        0.5726, 1.2042, 0.5458, 1.6887, 0.3971, 1.0600, 0.3943, 0.5537, 0.5444, 0.4089, 0.7468, 0.7744,
    ],
}  # fmt: skip


@dataclass(frozen=True)
class WanComponents:
    """The VAE and text encoder in a directory or hub repository, for a transformer with this `geometry`."""

    source: str
    geometry: LatentGeometry

    @cached_property
    def has_diffusers_layout(self) -> bool:
        if not Path(self.source).is_dir() and not re.fullmatch(r"\w[\w.-]*/[\w.-]+", self.source):
            raise LongpaintError(f"components: {self.source} is not a directory; give a Wan model or its hub id")
        return (fetch_directory(self.source, CONFIG_PATTERNS, show_progress=False) / "vae").is_dir()

    def list_paths(self, part: Literal["codec", "text"]) -> list[str]:
        """Return the part's files and directories, relative to `source`."""
        if part == "codec":
            return ["vae" if self.has_diffusers_layout else VAE_FILES[self.geometry]]
        return ["text_encoder", "tokenizer"] if self.has_diffusers_layout else [T5_FILE, TOKENIZER_DIRECTORY]

    def load_vae(self, dtype: torch.dtype) -> Any:
        from diffusers import AutoencoderKLWan

        if not self.has_diffusers_layout:
            return _load_original_vae(self._fetch_path(VAE_FILES[self.geometry]), self.geometry, dtype)
        vae = load_pretrained(AutoencoderKLWan, self.source, "vae", torch_dtype=dtype)
        if vae.config.z_dim != self.geometry.channels:
            raise LongpaintError(
                f"components: the VAE of {self.source} has {vae.config.z_dim} latent channels, but the model has "
                f"{self.geometry.channels}; give a model with {Path(VAE_FILES[self.geometry]).stem}"
            )
        return vae

    def load_text_encoder(self, dtype: torch.dtype) -> Any:
        from transformers import UMT5EncoderModel

        if self.has_diffusers_layout:
            return load_pretrained(UMT5EncoderModel, self.source, "text_encoder", dtype=dtype)
        return _load_original_t5(self._fetch_path(T5_FILE), dtype)

    def load_tokenizer(self) -> Any:
        from transformers import AutoTokenizer

        try:
            return AutoTokenizer.from_pretrained(self._fetch_path(self.list_paths("text")[1]), local_files_only=True)
        except (OSError, ValueError) as error:
            raise LongpaintError(f"cannot load the tokenizer of {self.source}: {get_first_line(error)}") from None

    def _fetch_path(self, name: str) -> Path:
        path = fetch_directory(self.source, [name, f"{name}/*"]) / name
        if not path.exists():
            raise LongpaintError(f"{self.source} has no {name}; give a Wan model that has it with --components")
        return path


def _rename_weights(weights: dict[str, Tensor], replacements: dict[str, str]) -> dict[str, Tensor]:
    for pattern, replacement in replacements.items():
        weights = {re.sub(pattern, replacement, name): value for name, value in weights.items()}
    return weights


def _get_shape(weights: dict[str, Tensor], name: str, path: Path) -> torch.Size:
    if name not in weights:
        raise LongpaintError(f"{path} lacks {name}; download it again")
    return weights[name].shape


def _load_original_vae(path: Path, geometry: LatentGeometry, dtype: torch.dtype) -> Any:
    from accelerate import init_empty_weights
    from diffusers import AutoencoderKLWan
    from diffusers.loaders.single_file_utils import convert_wan_vae_to_diffusers

    weights = read_torch_file(path)
    config: dict[str, Any] = {
        "z_dim": geometry.channels,
        "base_dim": _get_shape(weights, "encoder.conv1.weight", path)[0],
        "decoder_base_dim": _get_shape(weights, "decoder.head.2.weight", path)[1],
    }
    if geometry == TI2V_GEOMETRY:
        config, weights = config | TI2V_VAE_CONFIG, _rename_weights(weights, TI2V_VAE_NAMES)
    with init_empty_weights():
        vae = AutoencoderKLWan(**config)
    assign_weights(vae, {name: value.to(dtype) for name, value in convert_wan_vae_to_diffusers(weights).items()}, path)
    return vae


def _load_original_t5(path: Path, dtype: torch.dtype) -> Any:
    """diffusers has no converter for Wan's T5."""
    from accelerate import init_empty_weights
    from transformers import UMT5Config, UMT5EncoderModel

    weights = read_torch_file(path)
    vocabulary_size, width = _get_shape(weights, "token_embedding.weight", path)
    bucket_count, head_count = _get_shape(weights, "blocks.0.pos_embedding.embedding.weight", path)
    config = UMT5Config(
        vocab_size=vocabulary_size,
        d_model=width,
        d_kv=_get_shape(weights, "blocks.0.attn.q.weight", path)[0] // head_count,
        d_ff=_get_shape(weights, "blocks.0.ffn.fc1.weight", path)[0],
        num_layers=sum(name.endswith(".norm1.weight") for name in weights),
        num_heads=head_count,
        relative_attention_num_buckets=bucket_count,
    )
    with init_empty_weights():
        encoder = UMT5EncoderModel(config)
    weights = {name: value.to(dtype) for name, value in _rename_weights(weights, T5_NAMES).items()}
    assign_weights(encoder, weights | {"encoder.embed_tokens.weight": weights["shared.weight"]}, path)
    encoder.tie_weights()
    return encoder.eval()
