"""`longpaint train`: a training run that validates by painting held-out clips, and saves its best step."""

import json
import logging
import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from longpaint.analysis.records import Record, Results
from longpaint.analysis.summary import compute_means, rank_records, write_results
from longpaint.core.distributed import broadcast_from_rank_zero, get_rank, get_world_size, init_process_group
from longpaint.core.errors import LongpaintError
from longpaint.core.files import write_text
from longpaint.core.progress import Progress
from longpaint.data.clips import Clip
from longpaint.data.splits import Split
from longpaint.data.worlds import list_scene_captions
from longpaint.evaluation.cases import Case
from longpaint.evaluation.environment import get_environment
from longpaint.evaluation.evaluator import evaluate_uncached
from longpaint.evaluation.settings import EvalSettings
from longpaint.metrics.names import METRICS
from longpaint.models.base import VideoModel
from longpaint.models.conditioning.strategies import build_conditioning
from longpaint.models.lora.adapter import ADAPTER_FILE, find_adapter
from longpaint.models.tensor_files import read_safetensors, write_safetensors
from longpaint.pipeline.painter import Painter, warn_if_text_unused
from longpaint.pipeline.resolution import hash_weights
from longpaint.pipeline.stages.prefill import build_prefill
from longpaint.sampling.sampler import Sampler
from longpaint.studies.loss_log import append_loss, read_losses
from longpaint.studies.notes import list_model_notes
from longpaint.studies.run_directory import INPUTS_FILE, has_stored_split, open_run
from longpaint.studies.store import ResultStore, open_store
from longpaint.studies.tracking import TrackedRun, open_tracked_run
from longpaint.training.checks import check_trainable
from longpaint.training.codec_module import CodecModule
from longpaint.training.data import ClipDataModule, split_training_clips
from longpaint.training.fitting import CHECKPOINT_FILE, fit_module
from longpaint.training.inpainting_module import InpaintingModule
from longpaint.training.resolution import open_training_model, resolve_training_config
from longpaint.training.settings import TrainConfig, select_hashed_arguments

log = logging.getLogger(__name__)
OBJECTIVE = "fill_score"
MODEL_DIRECTORY, SNAPSHOT_DIRECTORY, OUTCOME_FILE = "model", "snapshots", "outcome.json"


@dataclass(frozen=True)
class Outcome:
    """Describes the weights that a finished run saved."""

    configured_steps: int
    last_step: int
    """Smaller than `configured_steps` after early stopping."""
    saved_step: int

    @classmethod
    def load(cls, run_directory: Path) -> Self | None:
        path = run_directory / OUTCOME_FILE
        return cls(**json.loads(path.read_bytes())) if path.exists() else None

    def save(self, run_directory: Path) -> None:
        write_text(run_directory / OUTCOME_FILE, json.dumps(asdict(self)))


def run_training(config: TrainConfig, out: str | Path | None, progress: Progress) -> Path:
    """Under torchrun every rank trains and validates, and rank 0 writes."""
    model = open_training_model(config)
    warn_if_text_unused(config.paint.text, model)
    config = resolve_training_config(config, model)
    initial_adapter = find_adapter(model, config.train.init)
    check_trainable(model, config, initial_adapter)
    Sampler.from_settings(config.paint.sampler, model.geometry.time_stride)
    weights_hash = None if config.train.target == "codec" else hash_weights(config.paint, model, initial_adapter)

    def get_inputs(split: Split) -> dict[str, Any]:
        clips = [[clip.fingerprint, clip.caption] for clip in split.training]
        return {"training clips": clips, "weights": weights_hash, "processes": get_world_size()}

    is_resumed = bool(out) and Path(out or "", INPUTS_FILE).exists()
    split = split_training_clips(
        config, initial_adapter, lambda split: has_stored_split("train", config, out, get_inputs(split)), is_resumed
    )
    directory = open_run("train", config, out, get_inputs(split), partial(_is_resumable_change, config, out))
    with directory.acquire_lock(f"process-{get_rank()}", wait=False) as is_locked, open_store(directory) as store:
        if not is_locked:
            raise LongpaintError(f"another longpaint is training in {directory.path}; wait, or use another --out")
        log.info(split.format_summary("validation"))
        run = TrainingRun(config, model, split.training, split.scored, directory.path, store)
        if outcome := broadcast_from_rank_zero(run.find_outcome):
            log.warning(f"{run.result_path} is already trained.")
        else:
            outcome = run.train_and_save(progress)
        if not get_rank():
            run.write_summary(outcome, split.notes)
    return directory.path


def _is_resumable_change(config: TrainConfig, out: str | Path | None, key: str, stored_value: Any, value: Any) -> bool:
    if key == "trainer":
        return select_hashed_arguments(stored_value) == select_hashed_arguments(value)
    if key != "train.steps" or value < stored_value or out is None:
        return False
    if config.train.schedule != "constant":
        raise LongpaintError(
            f"{out} was run with train.steps = {stored_value}, and train.schedule {config.train.schedule} derives "
            "every learning rate from that; use another --out, with this run's adapter as train.init"
        )
    if (Path(out) / _get_result_name(config)).exists() and not Outcome.load(Path(out)):
        # An earlier release finished this run, and its step count is about to be overwritten.
        Outcome(stored_value, stored_value, stored_value).save(Path(out))
    return True


def _get_result_name(config: TrainConfig) -> str:
    return ADAPTER_FILE if config.train.target == "adapter" else MODEL_DIRECTORY


@dataclass
class TrainingRun:
    config: TrainConfig
    model: VideoModel
    training_clips: Sequence[Clip]
    validation_clips: Sequence[Clip]
    directory: Path
    store: ResultStore

    @property
    def result_path(self) -> Path:
        return self.directory / _get_result_name(self.config)

    @property
    def last_result_path(self) -> Path:
        return self.directory / ("last.safetensors" if self.config.train.target == "adapter" else "last-model")

    def find_outcome(self) -> Outcome | None:
        """Return None unless the run has finished all of `train.steps`."""
        steps, outcome = self.config.train.steps or 0, Outcome.load(self.directory)
        if outcome is None and not self.last_result_path.exists():  # earlier releases saved the last step only
            outcome = Outcome(steps, steps, steps)
        return outcome if outcome and outcome.configured_steps == steps and self.result_path.exists() else None

    def train_and_save(self, progress: Progress) -> Outcome:
        config, model, settings = self.config, self.model, self.config.train
        captions = (clip.caption for clip in (*self.training_clips, *self.validation_clips))
        model.prepare_text([*list_scene_captions(settings.world), *config.paint.text.list_prompts(), *captions])
        init_process_group()
        module: InpaintingModule | CodecModule
        if settings.target == "codec":
            module = CodecModule(config, model, self.training_clips)
        else:
            module = InpaintingModule(config, model)
        wandb = config.wandb.updated({"mode": "disabled"}) if get_rank() else config.wandb
        with open_tracked_run(wandb, self.directory, self.directory.resolve().name, "train", config.to_dict()) as run:
            validate = partial(self._validate_step, module, run) if self.validation_clips and settings.steps else None
            last_step = fit_module(
                module,
                ClipDataModule(config, (self.training_clips, self.validation_clips)),
                model.device,
                self.directory,
                partial(self._report_step, progress),
                loggers=run.create_lightning_loggers(),
                validate=validate,
                save_last_step=bool(validate) or settings.schedule == "constant",
            )
            if validate:
                validate(last_step)
            outcome = Outcome(settings.steps or 0, last_step, last_step)
            if not get_rank():
                if validate:
                    self._save_weights(module, self.last_result_path)
                    outcome = replace(outcome, saved_step=self._find_best_step(last_step))
                    module.load_state_dict(read_safetensors(self._get_snapshot_path(outcome.saved_step))[0])
                self._save_weights(module, self.result_path)
                outcome.save(self.directory)
                if settings.target == "adapter":
                    run.log_adapter(self.result_path)
        return outcome

    def write_summary(self, outcome: Outcome, split_notes: Sequence[str]) -> None:
        if self.config.train.schedule != "constant":  # otherwise these are needed to extend the run
            (self.directory / CHECKPOINT_FILE).unlink(missing_ok=True)
            shutil.rmtree(self.directory / SNAPSHOT_DIRECTORY, ignore_errors=True)
        records = self._load_records(outcome.last_step)
        notes = [*list_model_notes([self.model], self.validation_clips), *split_notes]
        if saved_record := records.get(outcome.saved_step):
            ranked = rank_records(list(records.values()), METRICS[OBJECTIVE])
            for record in ranked[: ranked.index(saved_record)] if saved_record in ranked else ():
                record.stopped = "an earlier release did not keep this step's weights"
            notes.append(f"{self.result_path.name} holds the weights of step {outcome.saved_step}.")
        names = [clip.name for clip in self.training_clips]
        results = Results("train", OBJECTIVE, [*records.values()], get_environment(), names, notes)
        write_results(self.directory, replace(results, losses=read_losses(self.directory, outcome.last_step)))

    def _report_step(self, progress: Progress, step: int, losses: dict[str, float]) -> None:
        if not get_rank():
            append_loss(self.directory, step, losses["loss"])
        progress("training", step, self.config.train.steps or 0)

    def _validate_step(self, module: InpaintingModule | CodecModule, run: TrackedRun, step: int) -> None:
        """Score the current weights, unless that is done. An exception stores nothing, so a resumed run retries."""
        key, snapshot_path = f"step-{step}", self._get_snapshot_path(step)
        is_scored = broadcast_from_rank_zero(lambda: self.store.load(key) is not None)
        rows = [] if is_scored else self._score_validation_clips(step)
        if get_rank():
            return
        write_safetensors(snapshot_path, module.state_dict())
        if not is_scored:
            self.store.save(key, Record(f"step {step}", {}, self.config.to_dict(), rows))
            means = {f"val/{name}": value for name, value in compute_means(rows, METRICS).items()}
            run.log_rows(rows, means | {"train/step": step}, METRICS, "val/")
        # An off-schedule last step replaces no snapshot, because an extended run would not validate it.
        if step % self.config.train.validate_every == 0:
            kept_paths = {snapshot_path, self._get_snapshot_path(self._find_best_step(step))}
            for path in set(snapshot_path.parent.glob("step-*.safetensors")) - kept_paths:
                path.unlink()

    def _score_validation_clips(self, step: int) -> list[dict[str, Any]]:
        settings, paint = self.config.train, self.config.paint
        sampler = Sampler.from_settings(paint.sampler, self.model.geometry.time_stride)
        conditioning = build_conditioning(settings.conditioning)
        prefill = build_prefill(paint.prefill, paint.static_camera)
        painter = Painter(self.model, paint, conditioning, sampler, prefill, f"step {step}")
        cases = [
            Case(clip, settings.masks[index % len(settings.masks)], saves_video=not get_rank())
            for index, clip in enumerate(self.validation_clips)
        ]
        frame_count = max(*settings.frames or [1], paint.sampler.window or 1)
        eval_settings = EvalSettings().updated({"frames": frame_count, "size": settings.size, "lpips_every": 0})
        return evaluate_uncached(painter, cases, eval_settings, self.directory)

    def _load_records(self, last_step: int) -> dict[int, Record]:
        interval = self.config.train.validate_every
        steps = [*range(interval, last_step, interval), last_step] if self.validation_clips else []
        records = {step: record for step in steps if (record := self.store.load(f"step-{step}"))}
        # Scores from before a change in decoding do not compare with later ones, and their weights are gone.
        decodings = {step: [row.get("decoding") for row in record.rows] for step, record in records.items()}
        return {step: record for step, record in records.items() if decodings[step] == decodings[max(records)]}

    def _find_best_step(self, last_step: int) -> int:
        """Only steps with a snapshot are candidates."""
        records = self._load_records(last_step)
        steps = {record.name: step for step, record in records.items() if self._get_snapshot_path(step).exists()}
        ranked = rank_records([records[step] for step in steps.values()], METRICS[OBJECTIVE])
        return steps[ranked[0].name] if ranked else last_step

    def _get_snapshot_path(self, step: int) -> Path:
        return self.directory / SNAPSHOT_DIRECTORY / f"step-{step}.safetensors"

    def _save_weights(self, module: InpaintingModule | CodecModule, path: Path) -> None:
        if isinstance(module, InpaintingModule) and self.config.train.target == "adapter":
            module.save_adapter(path)
        else:
            module.save_model(path)
