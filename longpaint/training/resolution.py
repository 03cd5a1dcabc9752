"""Open the model that a training config names, and fill in the model's defaults."""

from dataclasses import replace

from longpaint.core.errors import LongpaintError
from longpaint.models.base import VideoModel
from longpaint.models.conditioning.strategies import build_conditioning
from longpaint.models.loading import open_model
from longpaint.models.pretrained.architectures import ARCHITECTURES, Architecture
from longpaint.models.pretrained.model import NativeModel
from longpaint.pipeline.resolution import resolve_config
from longpaint.training.settings import TrainConfig, TrainSettings


def select_architecture(model: NativeModel, settings: TrainSettings) -> Architecture:
    architecture = ARCHITECTURES[settings.architecture or model.architecture.name]
    ablations = {"without": sorted(set(settings.without))} if settings.without else {}
    return replace(architecture, transformer=architecture.transformer | ablations)


def open_training_model(config: TrainConfig) -> VideoModel:
    """`train.architecture` replaces the model's transformer with an untrained one."""
    if config.paint.adapter not in ("default", "train"):
        raise LongpaintError("adapter: to continue training an adapter, give it as train.init")
    model = open_model(config.paint.base_model)
    if config.train.architecture and isinstance(model, NativeModel):
        return model.with_untrained_transformer(select_architecture(model, config.train), config.train.seed)
    return model


def resolve_training_config(config: TrainConfig, model: VideoModel) -> TrainConfig:
    return resolve_config(config, model, build_conditioning(config.train.conditioning))
