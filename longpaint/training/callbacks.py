"""Callbacks and checkpoint writing for longpaint's own Trainer."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.plugins.io import TorchCheckpointIO

from longpaint.core.files import open_atomic
from longpaint.training.base_module import BaseTrainingModule

SIGTERM_EXIT_STATUS = 128 + signal.SIGTERM
OnStep = Callable[[int, dict[str, float]], None]
"""Called with the number of finished optimizer steps, and the last batch's losses. On an accelerator, the
call comes during the next step."""


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning moves a checkpoint from the system's temporary directory, which is not atomic across file systems."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with open_atomic(Path(path)) as temp_path:
            torch.save(checkpoint, temp_path)


class TrainingPausedError(Exception):
    """Ends `fit` without the end-of-training hooks, in which a user's callback might change the weights."""


class PauseCallback(Callback):
    """Saves a checkpoint after `step` optimizer steps and ends `fit`. Resuming equals uninterrupted training."""

    def __init__(self, checkpoint_path: Path, step: int) -> None:
        self.checkpoint_path, self.step = checkpoint_path, step

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.global_step >= self.step:  # the process was killed just after the checkpoint
            raise TrainingPausedError

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        if trainer.global_step >= self.step:
            trainer.save_checkpoint(self.checkpoint_path, weights_only=False)
            raise TrainingPausedError


class StepCallback(Callback):
    """After each optimizer step: reports the losses, handles a pending SIGTERM, and validates if that is due.

    `validate` is called only after a checkpoint is written, and again when a run resumes from that checkpoint.
    """

    def __init__(
        self, checkpoint_path: Path, on_step: OnStep, validate: Callable[[int], None] | None, validate_every: int
    ) -> None:
        self.checkpoint_path, self.on_step = checkpoint_path, on_step
        self.validate, self.validate_every = validate, validate_every
        self.received_sigterm = self.received_interrupt = self._is_checkpoint_current = False
        self._step = 0

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        # Lightning's handler calls the previous one, which may exit during a step. Its teardown restores that one.
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self._handle_sigterm)
        self._step = trainer.global_step
        if self.validate and self._step and self._step % self.validate_every == 0:
            with self._allow_exit():
                self.validate(self._step)

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, outputs: Any, *_: Any) -> None:
        if trainer.global_step == self._step:  # gradients are still accumulating
            return
        self._step = trainer.global_step
        assert isinstance(module, BaseTrainingModule)
        report_losses = partial(self._report_losses, self._step, trainer.accumulate_grad_batches)
        module.deferred_reads.submit_read(outputs, module.device, report_losses)
        is_terminating = trainer.strategy.reduce_boolean_decision(self.received_sigterm, all=False)
        is_due = self.validate and self._step % self.validate_every == 0
        if is_terminating or is_due:
            trainer.save_checkpoint(self.checkpoint_path, weights_only=False)
        if is_terminating:
            raise SystemExit(SIGTERM_EXIT_STATUS)
        if self.validate and is_due:
            with self._allow_exit():
                self.validate(self._step)

    def on_exception(self, trainer: Trainer, module: LightningModule, exception: BaseException) -> None:
        self.received_interrupt = isinstance(exception, KeyboardInterrupt)

    def _report_losses(self, step: int, batch_count: int, tensors: dict[str, torch.Tensor]) -> None:
        losses = {name: float(value) for name, value in tensors.items()}
        self.on_step(step, losses | {"loss": losses["loss"] * batch_count})

    def _handle_sigterm(self, *_: Any) -> None:
        self.received_sigterm = True
        if self._is_checkpoint_current:
            raise SystemExit(SIGTERM_EXIT_STATUS)

    @contextmanager
    def _allow_exit(self) -> Iterator[None]:
        self._is_checkpoint_current = True
        try:
            yield
        finally:
            self._is_checkpoint_current = False
