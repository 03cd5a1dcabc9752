"""Check training settings against a model, before any weights load."""

from pathlib import Path

import torch
from lightning import Trainer
from lightning.fabric.plugins.environments.lightning import LightningEnvironment

from longpaint.core.errors import LongpaintError, suggest_name
from longpaint.data.masks import build_mask_generator
from longpaint.models.base import VideoModel
from longpaint.models.lora.adapter import Adapter
from longpaint.models.pretrained.model import NativeModel
from longpaint.training.losses import InpaintingLoss
from longpaint.training.settings import DUAL_REGION, TrainConfig
from longpaint.training.trainer_arguments import build_trainer_arguments, create_trainer, silence_lightning


def check_trainable(model: VideoModel, config: TrainConfig, initial_adapter: Adapter | None) -> None:
    settings, geometry = config.train, model.geometry
    if model.native_conditioning:
        raise LongpaintError(f"{model.name} already inpaints and takes no adapter; train on a Wan T2V model")
    if model.required_conditioning and (settings.conditioning != model.required_conditioning or settings.mix):
        raise LongpaintError(f"train.conditioning: this model takes only {model.required_conditioning}, without a mix")
    if settings.target != "adapter" and not isinstance(model, NativeModel):
        raise LongpaintError(f"train.target: the {settings.target} of {model.name} stays frozen; train an adapter")
    if any((count - 1) % geometry.time_stride for count in settings.frames or []):
        raise LongpaintError(f"train.frames must be {geometry.time_stride}n+1, such as {geometry.count_frames(5)}")
    if any(side % geometry.token_size for side in settings.size or ()):
        raise LongpaintError(f"train.size must be in multiples of {geometry.token_size}")
    for choice in settings.masks:
        build_mask_generator("train.masks", choice)
    _check_loss(model, config)
    _check_trainer_arguments(config, model.device.type)
    rank, record = settings.rank if settings.target == "adapter" else 0, initial_adapter and initial_adapter.record
    if record and (record.conditioning != settings.conditioning or record.rank not in (0, rank)):
        raise LongpaintError(
            f"train.init is a rank-{record.rank} {record.conditioning} adapter; "
            "set train.rank and train.conditioning to match"
        )


def check_precision(trainer: Trainer) -> None:
    if trainer.precision not in ("32-true", "bf16-mixed"):
        raise LongpaintError(f"trainer.precision: {trainer.precision} is not supported; use bf16-mixed or 32-true")


def _check_trainer_arguments(config: TrainConfig, device_type: str) -> None:
    if not config.trainer:
        return
    with silence_lightning():
        arguments = build_trainer_arguments(config, Path())
        check_precision(
            create_trainer(**arguments, accelerator=device_type, devices=1, plugins=[LightningEnvironment()])
        )
    losses = ["loss", *(f"{name}_loss" for name, (weight, _) in config.loss.get_terms().items() if weight)]
    losses += ["hole_mse", "known_mse"] if f"{DUAL_REGION}_loss" in losses else []
    names = [f"{stage}/{name}" for stage in ("val", "train") for name in losses]
    # A user's callback may log further values.
    if all(type(callback).__module__.startswith("lightning.") for callback in arguments["callbacks"]):
        for monitor in {getattr(callback, "monitor", None) for callback in arguments["callbacks"]} - {
            None,
            "train/step",
            *names,
        }:
            raise LongpaintError(f"trainer.callbacks: '{monitor}' is not logged; {suggest_name(str(monitor), names)}")


def _check_loss(model: VideoModel, config: TrainConfig) -> None:
    """Run the user's loss terms once, on a random clip of the training shape."""
    if not config.loss.terms:
        return
    settings, geometry = config.train, model.geometry
    assert settings.frames and settings.size
    shape: tuple[int, ...] = (3, min(settings.frames), *settings.size[::-1])
    if config.loss.space != "pixel":
        time_size = (shape[1] - 1) // geometry.time_stride + 1
        shape = (geometry.channels, time_size, *(side // geometry.space_stride for side in shape[2:]))
    generator = torch.Generator().manual_seed(0)
    prediction, target = (2 * torch.rand(2, 1, *shape, generator=generator) - 1).to(model.device)
    mask = torch.zeros_like(target[:, :1], dtype=torch.bool)
    mask[..., : shape[-1] // 2] = True
    with torch.enable_grad():
        InpaintingLoss(config.loss)(prediction.requires_grad_(), target, mask, target.new_full((1,) * 5, 0.5))
