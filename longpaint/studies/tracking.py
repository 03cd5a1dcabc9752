"""W&B logging. It is offline unless asked, and its failure never stops a run."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger, WandbLogger

from longpaint.core.errors import get_first_line
from longpaint.core.progress import Progress
from longpaint.training.callbacks import OnStep
from longpaint.training.settings import TrainSettings, WandbSettings

log = logging.getLogger(__name__)
CURVES = {"train/*": "train/step", "val/*": "train/step", "so_far/*": "so_far/clips"}
DEFAULT_FINISH_TIMEOUT = 60
"""Seconds that a finished run waits for its uploads. `wandb sync` can send the rest later."""


class TrackedRun:
    def __init__(self, run_directory: Path) -> None:
        self.run_directory = run_directory
        self.run: Any = None

    @contextmanager
    def catch_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            log.warning(f"W&B failed, and this run continues without it: {get_first_line(error)}")
            self.run = None

    def log_values(self, values: Mapping[str, Any], prefix: str = "") -> None:
        if self.run:
            with self.catch_failure():
                self.run.log({prefix + name: value for name, value in values.items()})

    def log_rows(
        self, rows: Sequence[Mapping[str, Any]], values: Mapping[str, Any], metrics: Iterable[str], prefix: str = ""
    ) -> None:
        """Log `values`, the per-clip table of `metrics`, and the videos."""
        if self.run:
            import wandb

            with self.catch_failure():
                columns = ["clip", "mask", "seed", *(name for name in metrics if any(name in row for row in rows))]
                table = wandb.Table(columns, [[row.get(name) for name in columns] for row in rows])
                videos = enumerate(str(self.run_directory / row["video"]) for row in rows if row["video"])
                media = {f"{prefix}video{index}": wandb.Video(path, format="mp4") for index, path in videos}
                self.run.log({**values, **media, f"{prefix}clips": table})

    def create_lightning_loggers(self) -> list[Logger]:
        return [FailSafeWandbLogger(self)] if self.run else []

    def create_step_logger(self, settings: TrainSettings, progress: Progress) -> OnStep:
        """For studies, which also replay cached loss curves without a Trainer."""

        def log_step(step: int, losses: dict[str, float]) -> None:
            self.log_values(losses | {"step": step}, "train/")
            progress("training", step, settings.steps or 0)

        return log_step

    def log_adapter(self, path: Path) -> None:
        if self.run:
            import wandb

            with self.catch_failure():
                artifact = wandb.Artifact(f"adapter-{path.stem}", "model")
                # The run directory's file never changes, so W&B need not keep a copy of its own.
                artifact.add_file(str(path.resolve()), "adapter.safetensors", policy="immutable", skip_cache=True)
                self.run.log_artifact(artifact)


class FailSafeWandbLogger(WandbLogger):
    def __init__(self, tracked_run: TrackedRun) -> None:
        super().__init__(experiment=tracked_run.run, save_dir=tracked_run.run_directory)
        self._tracked_run = tracked_run

    def log_hyperparams(self, params: Any) -> None:
        """The run was created with its config."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        if self._tracked_run.run:
            with self._tracked_run.catch_failure():
                super().log_metrics(metrics, step)


@contextmanager
def open_tracked_run(
    settings: WandbSettings,
    run_directory: Path,
    name: str,
    job: str,
    config: Mapping[str, Any],
    group: str | None = None,
) -> Iterator[TrackedRun]:
    """One W&B run, by default in the group of its run directory."""
    tracker, run = TrackedRun(run_directory), None
    if settings.mode != "disabled":
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        with tracker.catch_failure():
            import wandb

            tracker.run = run = wandb.init(
                mode=settings.mode,
                project=settings.project,
                entity=settings.entity,
                dir=run_directory.resolve(),  # W&B's service process keeps its first working directory
                group=group or run_directory.resolve().name,
                name=name,
                job_type=job,
                config=dict(config),
                reinit="create_new",
                settings=wandb.Settings(
                    silent=True,
                    console="off",
                    save_code=False,
                    x_save_requirements=False,
                    finish_timeout=float(os.environ.get("WANDB_FINISH_TIMEOUT", DEFAULT_FINISH_TIMEOUT)),
                    finish_timeout_raises=True,
                ),
            )
            for curves, axis in CURVES.items():
                run.define_metric(curves, step_metric=axis)
    try:
        yield tracker
    finally:
        if run:
            with tracker.catch_failure():
                run.finish()
