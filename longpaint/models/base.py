"""The interface between a model family and the rest of longpaint."""

import gc
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn

from longpaint.core.distributed import get_local_rank
from longpaint.core.dotted_keys import get_short_name, split_choice
from longpaint.core.errors import LongpaintError
from longpaint.core.hashing import compute_hash
from longpaint.core.plugins import describe_plugin, list_code_hashes
from longpaint.models.backbone import Backbone
from longpaint.models.codec import Codec
from longpaint.models.conditioning.base import Conditioning
from longpaint.models.conditioning.strategies import Paste
from longpaint.models.geometry import LatentGeometry
from longpaint.models.settings import ModelConfig
from longpaint.models.tensor_files import hash_tensors

ModelPart = Literal["codec", "transformer", "text"]


class VideoModel(ABC):
    """A codec, and a network that predicts the flow-matching velocity of its latents.

    A subclass sets `geometry`, and implements `load_codec` and `load_transformer`. Its constructor takes the arguments
    of the `model` setting and should be cheap: weights load when first used.
    """

    geometry: LatentGeometry
    defaults: Mapping[str, Any] = {}
    """Values for the dotted keys that a config leaves unset, such as `{"sampler.steps": 8}`."""
    input_layer = "patch_embedding"
    """The transformer's first `nn.Conv3d`, which a conditioning with extra channels widens."""
    lora_targets: Sequence[str] = ()
    """The default of `train.target_modules`. If empty, all linear layers of `transformer.blocks`, or else all."""
    reads_text = False
    """Whether prompts and guidance affect the velocity."""
    gpu_dtype = torch.float32
    """What `dtype: auto` means on a GPU."""
    expert_boundary: float | None = None
    """Set by a model with two experts: the low-noise expert runs where σ is below it."""
    expert_identity: str | None = None
    """The `identity` of a model with one such expert. An adapter for that model is applied to both experts."""
    native_conditioning: Conditioning | None = None
    """Set by a model that was pretrained to inpaint, and takes no adapter."""
    required_conditioning: str | None = None
    """Set by a model whose adapters must use this conditioning."""
    is_small = False
    """Whether reports should warn that its results may not hold for full-size models."""
    default_adapter: Path | None = None
    trained_on: Sequence[str] = ()
    """Fingerprints of the pretraining clips."""

    @abstractmethod
    def load_codec(self) -> Codec:
        """Return the codec. An `nn.Module` is then frozen and moved to the device."""

    @abstractmethod
    def load_transformer(self) -> nn.Module:
        """Return the denoising network. It is then frozen and moved to the device."""

    def predict_velocity(self, transformer: Any, latents: Tensor, sigma: Tensor, prompts: Sequence[str]) -> Tensor:
        """Run the network. By default this is `transformer(latents, sigma)`.

        Args:
            transformer: The result of `load_transformer`, with any adapter attached.
            latents: (B, C + extra channels, t, h, w), as the conditioning prepared them.
            sigma: (B,) noise levels in (0, 1].
            prompts: One for each batch item.

        Returns:
            (B, C, t, h, w): the velocity, noise - clean latents.
        """
        return transformer(latents, sigma)

    def prepare_text(self, prompts: Iterable[str]) -> None:  # noqa: B027
        """Encode all of a job's prompts into `text_features`, so that a text encoder has to load only once."""

    def create_backbone(self, transformer: nn.Module) -> Backbone:
        return Backbone(self, transformer)

    def list_input_layers(self) -> list[str]:
        """Return the name of each expert's `input_layer`."""
        return [self.input_layer]

    def get_default_conditioning(self) -> Conditioning:
        """Return the conditioning that applies without an adapter."""
        return self.native_conditioning or Paste()

    def compute_revision(self, part: ModelPart) -> str:
        """Return a string that changes when this part's code or weights do. Override it to avoid loading them."""
        loaders = {"codec": self.load_codec, "transformer": self.load_transformer}
        module = _load_seeded(loaders[part]) if part in loaders else None
        weights = hash_tensors(module.state_dict()) if isinstance(module, nn.Module) else ""
        return compute_hash(self.config.model, list_code_hashes([self.config.model]), weights)

    def configure(self, config: ModelConfig) -> None:
        """Apply the settings that all models share. `open_model` calls this after the constructor."""
        if not isinstance(getattr(self, "geometry", None), LatentGeometry):
            raise LongpaintError(f"model: {describe_plugin(self)} must set geometry to a longpaint.LatentGeometry")
        self.config, self.name = config, split_choice(config.model)[0]
        self.device = _select_device(config.device)
        auto_dtype = self.gpu_dtype if self.device.type == "cuda" else torch.float32
        self.dtype: torch.dtype = auto_dtype if config.dtype == "auto" else getattr(torch, config.dtype)
        self.text_features: dict[str, Tensor] = {}
        self.is_warmed_up = False
        self._revisions: dict[ModelPart, str] = {}

    @cached_property
    def identity(self) -> str:
        """Equal for models that can share an adapter."""
        arguments = sorted(split_choice(self.config.model)[1].items())
        return " ".join([get_short_name(self.name), *(f"{name}={value}" for name, value in arguments)])

    @cached_property
    def codec(self) -> Codec:
        codec = _load_seeded(self.load_codec)
        self._check_revision("codec")
        if isinstance(codec, nn.Module):
            codec.eval().requires_grad_(False).to(self.device)
        return codec

    @cached_property
    def backbone(self) -> Backbone:
        transformer = _load_seeded(self.load_transformer)
        self._check_revision("transformer")
        return self.create_backbone(transformer)

    def get_defaults(self) -> dict[str, Any]:
        """Return a value for every setting that depends on the model."""
        token_size = self.geometry.token_size
        return {
            "size": "432x240",
            "tile": "432x240",
            "sampler.solver": "euler",
            "sampler.steps": 4,
            "sampler.shift": 1.0,
            "sampler.guidance": 1.0,
            "sampler.window": 25,
            "sampler.windows": "fixed",
            "sampler.smoothing": "none",
            "train.steps": 200,
            "train.lr": 1e-3,
            "train.batch": 2,
            "train.frames": [self.geometry.count_frames(4)],
            "train.size": [side + -side % token_size for side in (224, 128)],
            "train.checkpointing": False,
            **self.defaults,
        }

    def hash_parts(self, *parts: ModelPart) -> str:
        """Return a hash that is equal only if these parts compute the same values."""
        for part in parts:
            if part not in self._revisions:
                self._revisions[part] = self.compute_revision(part)
        return compute_hash([self._revisions[part] for part in parts], str(self.dtype), self.device.type)

    def _check_revision(self, part: ModelPart) -> None:
        """Weights load long after they were hashed, and may have been replaced meanwhile."""
        if part in self._revisions and self.compute_revision(part) != self._revisions[part]:
            raise LongpaintError(f"the {part} of {self.name} changed while this command ran; run the command again")

    def move_to(self, device: torch.device) -> None:
        """Use another device from now on. The codec loads again there."""
        if device != self.device:
            self.device = device
            self.__dict__.pop("codec", None)
            if "backbone" in self.__dict__:
                self.backbone.move_to_device()

    def unload_weights(self) -> None:
        """Free the weights. They load again when next used."""
        if [self.__dict__.pop(name) for name in ("codec", "backbone") if name in self.__dict__]:
            self.is_warmed_up = False
            gc.collect()
            torch.cuda.empty_cache()


def _load_seeded[T](load: Callable[[], T]) -> T:
    """Give randomly initialized weights the same values in every process."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return load()


def _select_device(name: str) -> torch.device:
    available = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    gpu = f"cuda:{get_local_rank()}"
    name = {"auto": gpu if len(available) > 1 else "cpu", "cuda": gpu}.get(name, name)
    if name not in available:
        raise LongpaintError(f"device: there is no {name} here; choose from {', '.join(available)}")
    return torch.device(name)
