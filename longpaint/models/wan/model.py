"""Full-size Wan: 2.1 T2V, VACE and Fun, and 2.2 T2V-A14B and TI2V-5B."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from longpaint.core.errors import LongpaintError
from longpaint.core.hashing import compute_hash, hash_path
from longpaint.core.hub import fetch_directory
from longpaint.models.backbone import Backbone
from longpaint.models.base import ModelPart, VideoModel
from longpaint.models.conditioning.base import Conditioning
from longpaint.models.expert_names import EXPERTS
from longpaint.models.settings import ModelConfig
from longpaint.models.wan.backbone import WanBackbone
from longpaint.models.wan.checkpoints import CONFIG_PATTERNS, WanCheckpoint, find_checkpoint
from longpaint.models.wan.codec import WanCodec
from longpaint.models.wan.components import VAE_FILES, WanComponents
from longpaint.models.wan.conditioning import FunControl, FunInP, Vace
from longpaint.models.wan.defaults import A14B_DEFAULTS, DEFAULTS, TI2V_DEFAULTS
from longpaint.models.wan.experts import ExpertBackbone, ExpertPair
from longpaint.models.wan.geometry import GEOMETRY, TI2V_GEOMETRY
from longpaint.models.wan.text import encode_prompts, pad_text_features
from longpaint.models.wan.weights import load_transformers

SHARED_COMPONENTS = {GEOMETRY: "Wan-AI/Wan2.1-T2V-1.3B-Diffusers", TI2V_GEOMETRY: "Wan-AI/Wan2.2-TI2V-5B-Diffusers"}
"""For a checkpoint that has only a transformer. All Wan models of one geometry have the same VAE and text encoder."""
FUN_LAYOUTS: dict[int, type[Conditioning]] = {36: FunInP, 48: FunControl}
FUN_CLIP_COMPONENTS = ("image_encoder", "image_processor")
"""Fun's own pipeline does not use these either, unless it is given a start image."""
I2V_WIDTH = 5120
BLOCK_LAYERS = ("to_q", "to_k", "to_v", "to_out.0", "ffn.net.0.proj", "ffn.net.2")
ARCHITECTURES = {
    "1.3B": {"num_attention_heads": 12, "ffn_dim": 8960, "num_layers": 30},
    "14B": {"num_attention_heads": 40, "ffn_dim": 13824, "num_layers": 40},
}


class WanModel(VideoModel):
    reads_text = True
    gpu_dtype = torch.bfloat16

    def __init__(self, source: str, config: ModelConfig) -> None:
        """`source` is a hub id, a directory or a file."""
        self.checkpoint = checkpoint = find_checkpoint(source)
        architecture, version, defaults = checkpoint.architecture, "2.1", dict(DEFAULTS)
        size = f"{architecture['num_layers']} layers of width {checkpoint.width}"
        self.geometry = TI2V_GEOMETRY if architecture["out_channels"] == TI2V_GEOMETRY.channels else GEOMETRY
        self.native_conditioning, self.expert_boundary = _find_conditioning(checkpoint), checkpoint.boundary
        if self.expert_boundary is not None:
            version, self.lora_targets, self.expert_identity = "2.2 A14B", BLOCK_LAYERS, f"Wan 2.1 with {size}"
            defaults |= A14B_DEFAULTS
        elif self.geometry == TI2V_GEOMETRY:
            version = "2.2 TI2V"
            defaults |= TI2V_DEFAULTS
        elif isinstance(self.native_conditioning, Vace):
            defaults["sampler.shift"] = 16.0
        elif self.native_conditioning:
            defaults["sampler.guidance"] = 6.0
        elif architecture.items() >= ARCHITECTURES["1.3B"].items():
            defaults |= {"sampler.shift": 8.0, "sampler.guidance": 6.0}
        variant = f" ({type(self.native_conditioning).__name__})" if self.native_conditioning else ""
        self.identity = f"Wan {version} with {size}{variant}"
        self.defaults = defaults
        is_local_original = checkpoint.layout != "diffusers" and Path(source).exists()
        lacks_components = is_local_original and not Path(source, VAE_FILES[self.geometry]).exists()
        is_stored_fun_run = config.defaults_version == 1 and isinstance(self.native_conditioning, FunInP | FunControl)
        default_source = SHARED_COMPONENTS[self.geometry] if lacks_components or is_stored_fun_run else source
        self.components = WanComponents(config.components or default_source, self.geometry)

    @property
    def vae_dtype(self) -> torch.dtype:
        if self.config.vae_dtype == "auto":
            return self.dtype if self.config.defaults_version == 1 else torch.float32
        dtype: torch.dtype = getattr(torch, self.config.vae_dtype)
        return dtype

    def compute_revision(self, part: ModelPart) -> str:
        source = self.checkpoint.source if part == "transformer" else self.components.source
        if Path(source).exists():
            root = Path() if Path(source).is_file() else Path(source)
            names = self.checkpoint.transformers if part == "transformer" else self.components.list_paths(part)
            revision = compute_hash([hash_path(root / name) for name in names])
        else:
            revision = f"{source}@{fetch_directory(source, CONFIG_PATTERNS, show_progress=False).name}"
        if part == "codec" and self.vae_dtype != self.dtype:
            return f"{revision} in {self.vae_dtype}"
        if part == "transformer" and self.expert_boundary is not None:
            return f"{revision} with boundary {self.expert_boundary}"
        return revision

    def load_transformer(self) -> Any:
        transformers = load_transformers(self.checkpoint, self.dtype)
        return transformers[0] if self.expert_boundary is None else ExpertPair(*transformers)

    def create_backbone(self, transformer: Any) -> Backbone:
        if self.expert_boundary is None:
            return WanBackbone(self, transformer, self.get_text_features)
        high_noise, low_noise = (WanBackbone(self, expert, self.get_text_features) for expert in transformer.children())
        return ExpertBackbone(high_noise, low_noise, self.expert_boundary)

    def list_input_layers(self) -> list[str]:
        if self.expert_boundary is None:
            return super().list_input_layers()
        return [f"{expert}.{self.input_layer}" for expert in EXPERTS]

    def load_codec(self) -> WanCodec:
        return WanCodec(self.components.load_vae(self.vae_dtype).to(self.device))

    def load_text_encoder(self) -> tuple[Any, Any]:
        """With `offload`, each layer is on the device only while it runs."""
        from accelerate import cpu_offload

        tokenizer, encoder = self.components.load_tokenizer(), self.components.load_text_encoder(self.dtype)
        return tokenizer, cpu_offload(encoder, self.device) if self.config.offload else encoder.to(self.device)

    def prepare_text(self, prompts: Iterable[str]) -> None:
        encode_prompts(prompts, self.load_text_encoder, self.text_features, self.device)

    def get_text_features(self, prompts: Sequence[str]) -> Tensor:
        self.prepare_text(prompts)
        return pad_text_features([self.text_features[prompt] for prompt in prompts])


def _find_conditioning(checkpoint: WanCheckpoint) -> Conditioning | None:
    """Return the model's own way to inpaint, if it has one. Refuse a model that needs other inputs."""
    architecture, source = checkpoint.architecture, checkpoint.source
    in_channels, out_channels = architecture["in_channels"], architecture["out_channels"]
    is_wan_2_1 = out_channels == GEOMETRY.channels and checkpoint.boundary is None
    conditioning: Conditioning | None = None
    if is_wan_2_1 and "vace_layers" in architecture:
        conditioning = Vace()
    elif is_wan_2_1 and in_channels in FUN_LAYOUTS and architecture.get("image_dim"):
        conditioning = FUN_LAYOUTS[in_channels]()
    elif in_channels != out_channels or "vace_layers" in architecture:
        raise LongpaintError(
            f"model: {source} is an image-to-video or control model with {in_channels} input channels, which longpaint "
            "cannot run; give Wan 2.1 T2V, VACE, Fun-InP or Fun-Control, or Wan 2.2 T2V-A14B or TI2V-5B"
        )
    # I2V-14B and Fun-14B-InP have the same weight names and shapes, so only the name tells them apart.
    could_be_i2v = checkpoint.width == I2V_WIDTH or re.search(r"i2v|flf2v", checkpoint.name, re.IGNORECASE)
    if isinstance(conditioning, FunInP) and could_be_i2v and not re.search(r"(?i)inp(?!ut)", checkpoint.name):
        raise LongpaintError(
            f"model: {source} seems to be Wan I2V, which needs a start image's CLIP features and cannot inpaint; "
            "if it is Fun-InP, put 'InP' in its name"
        )
    is_fun = isinstance(conditioning, FunInP | FunControl)
    if unused := [name for name in checkpoint.other_components if not (is_fun and name in FUN_CLIP_COMPONENTS)]:
        raise LongpaintError(f"model: {source} has {unused[0]}, which longpaint would not use; give a model without it")
    return conditioning
