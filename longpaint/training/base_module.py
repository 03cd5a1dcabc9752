"""The optimization, logging and checkpoint format that the LightningModules share."""

import warnings
from collections.abc import Mapping
from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR

from longpaint.core.devices import DeferredReads
from longpaint.core.errors import LongpaintError, NotFiniteError, check_version
from longpaint.core.plugins import plugin_scope
from longpaint.training.checks import check_precision
from longpaint.training.data import Batch, count_epoch_steps
from longpaint.training.optimizers import build_optimizer, compute_lr_factor
from longpaint.training.settings import TrainConfig

FORMAT_VERSION = 2
VERSION_KEY = "longpaint_version"
DEFAULT_MAX_GRADIENT_NORM = 1.0


class BaseTrainingModule(LightningModule):
    """Minimizes `compute_losses`. Its state dict omits the frozen weights of `network`."""

    def __init__(self, config: TrainConfig, network: nn.Module, trained_parameters: Mapping[str, nn.Parameter]) -> None:
        super().__init__()
        self.save_hyperparameters({"config": config.to_dict()})
        self.config, self.network, self.trained_parameters = config, network, dict(trained_parameters)
        self.is_logging_enabled = True
        self.deferred_reads = DeferredReads()
        """Finished during the next step, so that the accelerator always has queued work, and before a checkpoint."""
        for parameter in trained_parameters.values():
            parameter.requires_grad_(True)
        # Named as DistributedDataParallel expects. It must not broadcast frozen weights, which FSDP may have sharded.
        self._ddp_params_and_buffers_to_ignore = {
            *(name for name, value in self.named_parameters(remove_duplicate=False) if not value.requires_grad),
            *(name for name, _ in self.named_buffers(remove_duplicate=False)),
        }

    def compute_losses(self, batch: Batch) -> dict[str, Tensor]:
        """Return the scalar to minimize as `loss`, and other scalars to log."""
        raise NotImplementedError

    def setup(self, stage: str) -> None:
        trainer, accumulate = self.trainer, self.config.train.accumulate
        check_precision(trainer)
        self.deferred_reads = DeferredReads()  # an earlier run may have failed with reads pending
        if stage == "fit" and accumulate not in (1, trainer.accumulate_grad_batches):
            raise LongpaintError(
                f"train.accumulate is {accumulate}; set the Trainer's accumulate_grad_batches to match"
            )
        warnings.filterwarnings("ignore", r"Found \d+ module\(s\) in eval mode")

    def train(self, mode: bool = True) -> Any:
        """The network stays in evaluation mode, so that it computes what it does in painting."""
        super().train(mode)
        self.network.eval()
        return self

    def training_step(self, batch: Batch, batch_idx: int = 0) -> dict[str, Tensor]:
        losses = self._compute_seeded_losses(batch)
        self.deferred_reads.finish_reads()
        self._check_finite("loss", losses["loss"])
        if self.is_logging_enabled:
            values = {f"train/{name}": value for name, value in losses.items()}
            self.log_dict(values | {"train/step": self.global_step + 1.0}, batch_size=len(batch["video"]))
        return losses

    def on_train_end(self) -> None:
        self.deferred_reads.finish_reads()

    def on_train_epoch_end(self) -> None:
        """A run shorter than `log_every_n_steps` would otherwise send no training loss to the loggers."""
        if self.loggers and self.global_step % max(1, self.trainer.log_every_n_steps):  # type: ignore[attr-defined]
            metrics = self.trainer.callback_metrics
            self.log_dict({name: value for name, value in metrics.items() if name.startswith("train/")})

    def validation_step(self, batch: Batch, batch_idx: int = 0) -> Tensor:
        # A tensor that the model caches in inference mode could not be used in later training.
        with torch.inference_mode(False), torch.no_grad():
            losses = self._compute_seeded_losses(batch)
        values = {f"val/{name}": value for name, value in losses.items()}
        self.log_dict(values, batch_size=len(batch["video"]), sync_dist=True)
        return losses["loss"]

    def configure_optimizers(self) -> Any:
        """Return `train.optimiser` with `train.schedule`, over `train.steps` or the Trainer's limit if larger."""
        settings, trainer = self.config.train, self._trainer
        step_count = max(settings.steps or 1, trainer.max_steps if trainer else 0)
        if trainer and trainer.max_steps < 0:
            if (trainer.max_epochs or 0) < 0 and settings.schedule != "constant":
                raise LongpaintError("train.schedule: decay needs the Trainer's max_steps; set it, or use constant")
            step_count = max(step_count, (trainer.max_epochs or 0) * count_epoch_steps(trainer, settings))
        # A subclass's own parameters come last.
        parameters, known = dict(self.trained_parameters), set(self.trained_parameters.values())
        parameters |= {name: value for name, value in self.named_parameters() if value not in known}
        trainable = {name: value for name, value in parameters.items() if value.requires_grad}
        optimizer = build_optimizer(trainable, settings, self.config.paint.base_model.dtype == "bfloat16")
        scheduler = LambdaLR(optimizer, lambda step: compute_lr_factor(step, step_count, settings.schedule))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        """Apply the Trainer's clipping, by default to norm 1, and stop before non-finite weights are saved."""
        parameters = [value for group in optimizer.param_groups for value in group["params"] if value.grad is not None]
        self._check_finite("gradient", norm := nn.utils.get_total_norm([value.grad for value in parameters]))
        limit = DEFAULT_MAX_GRADIENT_NORM if gradient_clip_val is None else gradient_clip_val
        if limit > 0 and gradient_clip_algorithm == "value":
            nn.utils.clip_grad_value_(parameters, limit)
        elif limit > 0:
            nn.utils.clip_grads_with_norm_(parameters, limit, norm)

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        state = super().state_dict(*args, **kwargs)
        for name in self._ddp_params_and_buffers_to_ignore:
            state.pop(kwargs.get("prefix", "") + name, None)
        return state

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        expected, found = (
            {name: tuple(value.shape) for name, value in state.items()} for state in (self.state_dict(), state_dict)
        )
        if strict and (differences := expected.items() ^ found.items()):
            name = min(differences)[0]
            raise LongpaintError(
                f"{name} is {found.get(name, 'absent')} in the checkpoint, but {expected.get(name, 'absent')} here; "
                "use the checkpoint's model, train.rank, train.target_modules and train.conditioning"
            )
        keys = super().load_state_dict(state_dict, strict=False, assign=assign)
        return keys._replace(missing_keys=[name for name in keys.missing_keys if name in expected])

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.deferred_reads.finish_reads()
        checkpoint[VERSION_KEY] = FORMAT_VERSION
        # A subclass that calls save_hyperparameters would store the config object, which weights_only refuses.
        checkpoint[self.CHECKPOINT_HYPER_PARAMS_KEY]["config"] = self.config.to_dict()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        check_version("the checkpoint", checkpoint.get(VERSION_KEY), FORMAT_VERSION)
        if checkpoint[VERSION_KEY] == 1:
            self._migrate_format_1(checkpoint)
        if loop := checkpoint.get("loops", {}).get("fit_loop"):
            _reset_epoch_progress(loop, checkpoint["global_step"])

    def _migrate_format_1(self, checkpoint: dict[str, Any]) -> None:
        """Format 1 stored flat parameter names, and set the learning rate without a scheduler."""
        paths = {value: name for name, value in self.named_parameters()}
        names = {name.replace(".", "/"): paths[value] for name, value in self.trained_parameters.items()}
        checkpoint["state_dict"] = {names.get(name, name): value for name, value in checkpoint["state_dict"].items()}
        settings, step = self.config.train, checkpoint["global_step"]
        assert settings.lr and settings.steps
        for group in (groups := checkpoint["optimizer_states"][0]["param_groups"]):
            factor = compute_lr_factor(step, settings.steps, settings.schedule)
            group.update(initial_lr=settings.lr, lr=settings.lr * factor)
        checkpoint["lr_schedulers"] = [{"last_epoch": step, "lr_lambdas": [None] * len(groups)}]

    def _compute_seeded_losses(self, batch: Batch) -> dict[str, Tensor]:
        """Seed torch from the batch, so that dropout and random loss terms repeat when a run resumes."""
        device = batch["video"].device
        accelerators = [] if device.type == "cpu" else [device]
        with plugin_scope(), torch.random.fork_rng(accelerators, device_type=device.type):
            torch.default_generator.manual_seed(batch["seed"])
            if accelerators:
                torch.get_device_module(device).manual_seed(batch["seed"])
            return self.compute_losses(batch)

    def _check_finite(self, name: str, value: Tensor) -> None:
        step = self.global_step + 1

        def check_value(values: dict[str, Tensor]) -> None:
            if not values[name].isfinite():
                raise NotFiniteError(
                    f"the {name} became {values[name].item()} at step {step}; lower train.lr "
                    f"(now {self.config.train.lr})"
                )

        self.deferred_reads.submit_read({name: value}, value.device, check_value)


def _reset_epoch_progress(loop: dict[str, Any], global_step: int) -> None:
    """Make Lightning resume at the start of an epoch, since `StepSampler` itself skips the finished batches.

    Otherwise a checkpoint from within a gradient accumulation would resume with a step of too few batches.
    """
    batches, epochs = loop["epoch_loop.batch_progress"], loop["epoch_progress"]
    epoch_count = epochs["total"]["started" if batches["is_last_batch"] else "processed"]
    epochs.update({scope: dict.fromkeys(epochs[scope], epoch_count) for scope in ("total", "current")})
    batches.update(
        total=dict.fromkeys(batches["total"], batches["total"]["processed"]),
        current=dict.fromkeys(batches["current"], 0),
        is_last_batch=False,
    )
    loop["epoch_loop.state_dict"]["_batches_that_stepped"] = global_step
