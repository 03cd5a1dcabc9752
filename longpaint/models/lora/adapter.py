"""Adapters: LoRA weights, any extra input channels, and the metadata that says how to run them."""

import json
import logging
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from longpaint.core.dotted_keys import split_choice
from longpaint.core.errors import LongpaintError, check_version
from longpaint.core.settings import PluginChoice
from longpaint.models.base import VideoModel
from longpaint.models.conditioning.strategies import LEGACY_START_SIGMA, build_conditioning
from longpaint.models.expert_names import EXPERTS
from longpaint.models.lora.formats import read_released_adapter
from longpaint.models.tensor_files import read_safetensors, write_safetensors

log = logging.getLogger(__name__)

FORMAT_VERSION = 3
METADATA_KEY = "longpaint"
ADAPTER_FILE = "adapter.safetensors"
EXTRA_INPUT_SUFFIX = ".extra.weight"
Factors = dict[str, tuple[Tensor, Tensor]]
"""A (rank, in) and B (out, rank), by layer name."""


@dataclass(frozen=True)
class AdapterRecord:
    conditioning: PluginChoice
    rank: int
    base: str
    """The `VideoModel.identity` that the adapter fits."""
    trained_on: list[str] = field(default_factory=list)
    """Fingerprints of the training clips, which studies never score."""
    settings: dict[str, Any] = field(default_factory=dict)
    signatures: list[str] = field(default_factory=list)
    """Perceptual hashes of the training clips, which identify their near-duplicates. Format 1 has none."""
    start_sigma: float | None = None
    """The default of `sampler.start`, if it is not the conditioning's."""

    @property
    def training_clip_ids(self) -> set[str]:
        return {*self.trained_on, *self.signatures}


@dataclass(frozen=True)
class Adapter:
    """Each layer computes W·x + B·A·x. LoRA's alpha / rank is already multiplied into B."""

    record: AdapterRecord
    weights: dict[str, Tensor]

    @classmethod
    def create_untrained(cls, model: VideoModel, record: AdapterRecord, seed: int, targets: Sequence[str] = ()) -> Self:
        """Create an adapter that does not yet change the model's output. See `find_target_layers` for `targets`."""
        transformer, generator, weights = model.backbone.transformer, torch.Generator().manual_seed(seed), {}
        for name, layer in (
            find_target_layers(transformer, targets or model.lora_targets).items() if record.rank else ()
        ):
            uniform = 2 * torch.rand(record.rank, layer.in_features, generator=generator) - 1
            weights[f"{name}.lora_A.weight"] = uniform / math.sqrt(layer.in_features)
            weights[f"{name}.lora_B.weight"] = torch.zeros(layer.out_features, record.rank)
        extra_channels = build_conditioning(record.conditioning).count_extra_channels(model.geometry)
        for name in model.list_input_layers() if extra_channels else ():
            conv = dict(transformer.named_modules()).get(name)
            if not isinstance(conv, nn.Conv3d):
                raise LongpaintError(
                    f"train.conditioning adds input channels, but {model.name} has no nn.Conv3d named "
                    f"'{name}'; set its input_layer, or use train.conditioning in-place"
                )
            if missing_channels := model.geometry.channels + extra_channels - conv.in_channels:
                shape = (conv.out_channels, missing_channels, *conv.kernel_size)
                weights[name + EXTRA_INPUT_SUFFIX] = torch.zeros(shape)
        return cls(record, weights)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a file, or the directory of the run that trained it. A .ckpt is in the co-denoising authors' format."""
        if path.suffix == ".ckpt":
            weights, rank, base = read_released_adapter(path)
            return cls(AdapterRecord("zeroed-latent", rank, base), weights)
        weights, metadata = read_safetensors(path / ADAPTER_FILE if path.is_dir() else path)
        if METADATA_KEY not in metadata:
            raise LongpaintError(f"{path} is not a longpaint adapter; load other LoRAs with --loras")
        record = json.loads(metadata[METADATA_KEY])
        check_version(path, version := record.pop("version", None), FORMAT_VERSION)
        if version < 3 and split_choice(record["conditioning"])[0] == "masked-latent":
            record["start_sigma"] = LEGACY_START_SIGMA
        return cls(AdapterRecord(**record), weights)

    def save(self, path: Path) -> None:
        record = json.dumps({"version": FORMAT_VERSION, **asdict(self.record)})
        write_safetensors(path, self.weights, {METADATA_KEY: record})

    def scale_lora(self, scale: float) -> Self:
        """Return this adapter with each update B·A multiplied by `scale`."""
        scaled = {name: scale * weight for name, weight in self.weights.items() if ".lora_B." in name}
        return replace(self, weights=self.weights | scaled)

    def get_factors(self) -> Factors:
        layers = (name.removesuffix(".lora_A.weight") for name in self.weights if ".lora_A." in name)
        return {name: (self.weights[f"{name}.lora_A.weight"], self.weights[f"{name}.lora_B.weight"]) for name in layers}


def find_target_layers(transformer: nn.Module, targets: Sequence[str]) -> dict[str, nn.Linear]:
    """Return the linear layers whose names end with one of `targets`.

    Without targets, return those of `transformer.blocks`, or else all.
    """
    layers = {name: layer for name, layer in transformer.named_modules() if isinstance(layer, nn.Linear)}
    if not targets:
        in_blocks = {n: layer for n, layer in layers.items() if n.startswith("blocks.")}
        return in_blocks or layers
    for target in targets:
        if not any(f".{name}".endswith(f".{target}") for name in layers):
            names = dict.fromkeys(name.split(".", 2)[-1] for name in find_target_layers(transformer, ()))
            raise LongpaintError(f"train.target_modules: no linear layer is named '{target}'; try {', '.join(names)}")
    suffixes = tuple(f".{target}" for target in targets)
    return {name: layer for name, layer in layers.items() if f".{name}".endswith(suffixes)}


def find_adapter(model: VideoModel, choice: str) -> Adapter | None:
    """Load the adapter that the `adapter` or `train.init` setting names."""
    path = {"none": None, "default": model.default_adapter}.get(choice, Path(choice))
    if path is None:
        return None
    adapter = Adapter.load(path)
    if adapter.record.base == model.expert_identity:
        log.warning("adapter %s was trained on one transformer, and is applied to both experts of %s", path, model.name)
        weights = {f"{expert}.{name}": weight for expert in EXPERTS for name, weight in adapter.weights.items()}
        return Adapter(replace(adapter.record, base=model.identity), weights)
    if adapter.record.base != model.identity:
        raise LongpaintError(
            f"adapter {path} was trained for {adapter.record.base}, but {model.name} is {model.identity}; "
            "give the model that it was trained on with --model"
        )
    return adapter
