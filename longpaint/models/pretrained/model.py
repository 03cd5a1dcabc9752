"""Models that longpaint pretrained, each a directory: wan-nano, wan-shapes, TempCo-Painter and users' own."""

import json
from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from longpaint.core.errors import check_version
from longpaint.core.files import open_atomic
from longpaint.core.hashing import compute_hash, hash_file
from longpaint.core.plugins import register
from longpaint.models.backbone import Backbone, cast_transformer
from longpaint.models.base import ModelPart, VideoModel
from longpaint.models.conditioning.base import Conditioning
from longpaint.models.conditioning.strategies import Concat
from longpaint.models.lora.adapter import ADAPTER_FILE, Adapter
from longpaint.models.pretrained.architectures import Architecture
from longpaint.models.pretrained.shapes_text import encode_shape_prompts
from longpaint.models.tempco.backbone import AditBackbone
from longpaint.models.tempco.transformer import Adit
from longpaint.models.tensor_files import write_safetensors
from longpaint.models.wan.backbone import SingleKeyAttention, WanBackbone
from longpaint.models.wavelet.codec import WaveletCodec
from longpaint.models.wavelet.geometry import GEOMETRY

FORMAT_VERSION = 1
DESCRIPTION_FILE, CODEC_FILE, TRANSFORMER_FILE = "longpaint.json", "codec.safetensors", "transformer.safetensors"
ADIT_LORA_TARGETS = ("to_q", "to_k", "to_v", "merge", "expand", "contract")
SHIPPED_DIRECTORY = Path(__file__).parent


class NativeModel(VideoModel):
    geometry = GEOMETRY

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        description = json.loads((directory / DESCRIPTION_FILE).read_bytes())
        check_version(directory, description.get("version"), FORMAT_VERSION)
        self.trained_on, self.identity = description["trained_on"], description["identity"]
        self._set_architecture(Architecture(**description["architecture"]))
        self._untrained_seed: int | None = None
        if (directory / ADAPTER_FILE).is_file():
            self.default_adapter = directory / ADAPTER_FILE

    def _set_architecture(self, architecture: Architecture) -> None:
        self.architecture, self.defaults, self.is_small = architecture, architecture.defaults, architecture.is_small
        self.reads_text = architecture.reads_text
        self.required_conditioning = None if architecture.is_wan else "concat"
        self.lora_targets = () if architecture.is_wan else ADIT_LORA_TARGETS
        self.gpu_dtype = torch.float32 if architecture.is_small else torch.bfloat16

    def with_untrained_transformer(self, architecture: Architecture, seed: int) -> "NativeModel":
        """Return a model with this one's codec and a newly initialized transformer."""
        model = NativeModel(self.directory)
        model._set_architecture(replace(architecture, codec=self.architecture.codec))
        model._untrained_seed, model.default_adapter, model.identity = seed, None, f"untrained {architecture.name}"
        model.configure(self.config)
        return model

    def compute_revision(self, part: ModelPart) -> str:
        if part == "codec":
            return compute_hash(self.architecture.codec, hash_file(self.directory / CODEC_FILE))
        if part == "text":
            return ""
        weights = hash_file(self.directory / TRANSFORMER_FILE) if self._untrained_seed is None else self._untrained_seed
        return compute_hash(self.architecture.transformer, weights)

    def load_codec(self) -> WaveletCodec:
        codec = WaveletCodec(**self.architecture.codec)
        codec.load_state_dict(load_file(self.directory / CODEC_FILE))
        codec.mixed_precision = self.dtype == torch.bfloat16
        return codec

    def load_transformer(self, dtype: torch.dtype | None = None) -> Any:
        transformer = create_untrained_transformer(self.architecture, self._untrained_seed or 0)
        if self._untrained_seed is None:
            transformer.load_state_dict(load_file(self.directory / TRANSFORMER_FILE))
        return cast_transformer(transformer, dtype or self.dtype)

    def prepare_text(self, prompts: Iterable[str]) -> None:
        if self.reads_text:  # encoding is cheap, so this only reports an unknown word before any other work
            encode_shape_prompts(list(prompts))

    def create_backbone(self, transformer: Any) -> Backbone:
        if not self.architecture.is_wan:
            return AditBackbone(self, transformer)
        if self.reads_text:
            return WanBackbone(self, transformer, encode_shape_prompts)
        text_width = self.architecture.transformer["text_dim"]
        return WanBackbone(self, transformer, lambda prompts: torch.zeros(len(prompts), 1, text_width))

    def get_default_conditioning(self) -> Conditioning:
        return super().get_default_conditioning() if self.architecture.is_wan else Concat()


@register("wan-nano")
class WanNano(NativeModel):
    def __init__(self) -> None:
        super().__init__(SHIPPED_DIRECTORY / "wan-nano")


@register("tempco-nano")
class TempCoNano(NativeModel):
    def __init__(self) -> None:
        super().__init__(SHIPPED_DIRECTORY / "tempco-nano")


@torch.no_grad()
def create_untrained_transformer(architecture: Architecture, seed: int) -> Any:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return _create_untrained_wan(architecture) if architecture.is_wan else Adit(**architecture.transformer)


def _create_untrained_wan(architecture: Architecture) -> Any:
    """Attention is initialized to be local, which a short pretraining would be slow to learn."""
    from diffusers import WanTransformer3DModel

    transformer: Any = WanTransformer3DModel(**architecture.transformer)
    for block in transformer.blocks:
        if not architecture.reads_text:
            block.attn2.set_processor(SingleKeyAttention())
        attention = block.attn1
        for projection, norm in ((attention.to_q, attention.norm_q), (attention.to_k, attention.norm_k)):
            # Equal queries and keys at the highest rotary frequencies of each axis favor nearby tokens.
            projection.bias.view(attention.heads, 3, -1)[:, :, :6] = 1.5
            norm.weight.fill_(1.6)
    return transformer


def save_native_model(
    directory: Path,
    architecture: Architecture,
    codec: WaveletCodec,
    transformer: Any,
    trained_on: Iterable[str],
    adapter: Adapter | None = None,
) -> None:
    """Write a directory that `--model` opens. Only the small models' weights are rounded to float16."""
    storage_dtype = torch.float16 if architecture.is_small else torch.float32
    with open_atomic(directory) as temp_directory:
        temp_directory.mkdir()
        write_safetensors(temp_directory / CODEC_FILE, codec.state_dict())
        write_safetensors(
            temp_directory / TRANSFORMER_FILE, {k: v.to(storage_dtype) for k, v in transformer.state_dict().items()}
        )
        weights = compute_hash(hash_file(temp_directory / CODEC_FILE), hash_file(temp_directory / TRANSFORMER_FILE))
        description = {
            "version": FORMAT_VERSION,
            "identity": (identity := f"{architecture.name} {weights}"),
            "architecture": asdict(architecture),
            "trained_on": sorted(set(trained_on)),
        }
        (temp_directory / DESCRIPTION_FILE).write_text(json.dumps(description, indent=2) + "\n")
        if adapter and adapter.weights:
            Adapter(replace(adapter.record, base=identity), adapter.weights).save(temp_directory / ADAPTER_FILE)
