"""Convert the `trainer` setting to arguments for Lightning's Trainer."""

import inspect
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from lightning import Callback, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch import callbacks, loggers

from longpaint.core.dotted_keys import split_choice
from longpaint.core.errors import LongpaintError, get_first_line, suggest_name
from longpaint.core.plugins import is_plugin_name, plugin_scope, resolve_plugin
from longpaint.core.settings import PluginChoice
from longpaint.training.settings import VALIDATION_ARGUMENTS, TrainConfig, get_lightning_name

DEFAULT_ARGUMENTS: dict[str, Any] = {
    "enable_progress_bar": False,
    "enable_model_summary": False,
    "log_every_n_steps": 1,
    "num_sanity_val_steps": 0,
}


def build_trainer_arguments(config: TrainConfig, log_directory: Path) -> dict[str, Any]:
    """`callbacks` and `logger` are always lists. Nothing is written yet."""
    arguments, parameters = DEFAULT_ARGUMENTS | config.trainer, inspect.signature(Trainer).parameters
    for name in arguments.keys() - parameters.keys():
        raise LongpaintError(
            f"trainer.{name}: Lightning's Trainer has no such argument; {suggest_name(name, parameters)}"
        )
    arguments["callbacks"] = [
        _build_object("trainer.callbacks", choice, Callback, callbacks, {}) for choice in arguments.get("callbacks", [])
    ]
    # Callbacks such as LearningRateMonitor need a logger.
    logger_choices = arguments.get("logger", ["CSVLogger"] if arguments["callbacks"] else [])
    arguments["logger"] = [
        _build_object("trainer.logger", choice, loggers.Logger, loggers, {"save_dir": str(log_directory)})
        for choice in logger_choices
    ]
    if any(isinstance(callback, callbacks.ProgressBar) for callback in arguments["callbacks"]):
        arguments["enable_progress_bar"] = True
    monitors = [str(getattr(callback, "monitor", "")) for callback in arguments["callbacks"]]
    if not any(name.startswith("val/") for name in monitors) and arguments.keys().isdisjoint(VALIDATION_ARGUMENTS):
        arguments["limit_val_batches"] = 0
    return arguments | {"default_root_dir": log_directory}


def create_trainer(**arguments: Any) -> Trainer:
    try:
        return Trainer(**arguments)
    except (MisconfigurationException, RuntimeError, TypeError, ValueError) as error:
        raise LongpaintError(f"trainer: {get_first_line(error)}") from error


def _build_object(key: str, choice: PluginChoice, base: type, package: ModuleType, defaults: dict[str, Any]) -> Any:
    classes = {name: cls for name, cls in vars(package).items() if inspect.isclass(cls) and issubclass(cls, base)}
    name, arguments = split_choice(choice)
    if (cls := classes.get(get_lightning_name(choice))) is None:
        if not is_plugin_name(base, get_lightning_name(choice) or name):
            raise LongpaintError(f"{key}: Lightning has no '{name}'; {suggest_name(name, classes)}")
        cls = resolve_plugin(base, key, choice)
    if issubclass(cls, loggers.WandbLogger):
        raise LongpaintError(f"{key}: every run already logs to W&B; set wandb.mode and wandb.project instead")
    parameters = inspect.signature(cls).parameters
    try:
        with plugin_scope(key):
            return cls(**{name: value for name, value in defaults.items() if name in parameters} | arguments)
    except (ImportError, MisconfigurationException, TypeError, ValueError) as error:
        raise LongpaintError(f"{key}: cannot create {name}: {get_first_line(error)}") from error


@contextmanager
def silence_lightning() -> Iterator[None]:
    logger = logging.getLogger("lightning.pytorch")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="lightning")
            yield
    finally:
        logger.setLevel(level)
