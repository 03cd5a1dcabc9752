"""Run Lightning's Trainer as `longpaint train` and the studies do."""

import os
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import torch
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from lightning.fabric.plugins.environments.torchelastic import TorchElasticEnvironment
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities.exceptions import SIGTERMException

from longpaint.core.devices import is_accelerator
from longpaint.core.distributed import get_rank, get_world_size, init_process_group
from longpaint.core.errors import LongpaintError, NotFiniteError, get_first_line
from longpaint.data.clips import Clip
from longpaint.models.base import VideoModel
from longpaint.models.lora.adapter import Adapter
from longpaint.training.base_module import BaseTrainingModule
from longpaint.training.callbacks import (
    SIGTERM_EXIT_STATUS,
    AtomicCheckpointIO,
    OnStep,
    PauseCallback,
    StepCallback,
    TrainingPausedError,
)
from longpaint.training.data import ClipDataModule
from longpaint.training.encoding_cache import EncodingCache, EntryStore
from longpaint.training.inpainting_module import InpaintingModule
from longpaint.training.settings import TrainConfig, select_hashed_arguments
from longpaint.training.trainer_arguments import build_trainer_arguments, create_trainer, silence_lightning

CHECKPOINT_FILE, LAST_GOOD_FILE = "last.ckpt", "last-good.safetensors"


def fit_module(
    module: BaseTrainingModule,
    data: ClipDataModule,
    device: torch.device,
    directory: Path,
    on_step: OnStep,
    *,
    log_directory: Path | None = None,
    loggers: Sequence[Logger] = (),
    validate: Callable[[int], None] | None = None,
    save_last_step: bool = False,
    stop_step: int | None = None,
) -> int:
    """Train, resuming from the checkpoint in `directory` if there is one, and return the number of finished steps.

    `validate` is called with the step, every `train.validate_every` steps. Training pauses with a checkpoint at
    `stop_step`, if that is given.
    """
    settings, checkpoint_path = module.config.train, directory / CHECKPOINT_FILE
    if not settings.steps:
        return 0
    # Lightning's logging waits for the device at every step, so it is bypassed unless the user configured it.
    step_loggers = loggers if is_accelerator(device) and not module.config.trainer else ()

    def report_step(step: int, losses: dict[str, float]) -> None:
        for logger in step_loggers:
            logger.log_metrics({f"train/{name}": value for name, value in (losses | {"step": step}).items()}, step - 1)
        on_step(step, losses)

    step_callback = StepCallback(checkpoint_path, report_step, validate, settings.validate_every)
    with silence_lightning():
        arguments = build_trainer_arguments(module.config, log_directory or directory)
        arguments["logger"] += loggers
        module.is_logging_enabled = bool(arguments["logger"] or arguments["callbacks"]) and not step_loggers
        arguments["callbacks"] += [
            step_callback,
            *([PauseCallback(checkpoint_path, stop_step)] if stop_step else []),
            ModelCheckpoint(
                directory, checkpoint_path.stem, every_n_train_steps=settings.save_every, enable_version_counter=False
            ),
        ]
        trainer = create_trainer(
            **arguments,
            **_get_device_arguments(device),
            max_steps=settings.steps,
            accumulate_grad_batches=settings.accumulate,
        )
        try:
            resume_path = checkpoint_path if checkpoint_path.exists() else None
            trainer.fit(module, datamodule=data, ckpt_path=resume_path, weights_only=True)
        except TrainingPausedError:
            pass
        except NotFiniteError as error:
            raise NotFiniteError(f"{error}{_save_last_good_adapter(module, directory)}") from None
        except MisconfigurationException as error:
            raise LongpaintError(f"trainer: {get_first_line(error)}") from error
        except (SystemExit, RuntimeError) as error:
            # Lightning exits with status 1 after Ctrl+C, and with 0 after a SIGTERM. A terminated worker raises too.
            if step_callback.received_interrupt:
                raise KeyboardInterrupt from None
            if step_callback.received_sigterm or isinstance(error, SIGTERMException):
                raise SystemExit(SIGTERM_EXIT_STATUS) from None
            raise
        if save_last_step:
            trainer.save_checkpoint(checkpoint_path, weights_only=False)
    if step_callback.received_sigterm:
        raise SystemExit(SIGTERM_EXIT_STATUS)
    return trainer.global_step


def fit_adapter(
    model: VideoModel,
    config: TrainConfig,
    clips: Sequence[Clip],
    directory: Path,
    on_step: OnStep,
    log_directory: Path | None = None,
    stop_step: int | None = None,
    cache: EntryStore | None = None,
) -> Adapter:
    """Train an adapter on a loaded model, which is restored afterwards. Batches' latents go through `cache`."""
    init_process_group()
    with closing(InpaintingModule(config, model)) as module:
        data = ClipDataModule(config, (clips, []))
        if cache and not select_hashed_arguments(config.trainer).get("callbacks"):  # a callback may edit a batch
            module.encoding_cache, data.hashes_content = EncodingCache(cache), True
        fit_module(module, data, model.device, directory, on_step, log_directory=log_directory, stop_step=stop_step)
        return module.get_adapter()


def _save_last_good_adapter(module: BaseTrainingModule, directory: Path) -> str:
    """Convert the checkpoint to an adapter if possible, and return a hint on how to use it."""
    if get_rank() or module.config.train.target != "adapter" or not (directory / CHECKPOINT_FILE).exists():
        return ""
    assert isinstance(module, InpaintingModule)
    module.on_load_checkpoint(checkpoint := torch.load(directory / CHECKPOINT_FILE, "cpu", weights_only=True))
    module.load_state_dict(checkpoint["state_dict"])
    return (
        f", and continue from the last checkpoint with --train.init {module.save_adapter(directory / LAST_GOOD_FILE)}"
    )


def _get_device_arguments(device: torch.device) -> dict[str, Any]:
    if get_world_size() == 1:
        # LightningEnvironment keeps to one process, even inside a SLURM allocation.
        devices = [device.index] if device.type == "cuda" else 1
        return {
            "accelerator": device.type,
            "devices": devices,
            "plugins": [LightningEnvironment(), AtomicCheckpointIO()],
        }
    init_process_group()
    local_world_size = int(os.environ["LOCAL_WORLD_SIZE"])
    return {
        "accelerator": device.type,
        "devices": local_world_size,
        "num_nodes": get_world_size() // local_world_size,
        "strategy": "ddp_find_unused_parameters_true",
        "plugins": [TorchElasticEnvironment(), AtomicCheckpointIO()],
    }
