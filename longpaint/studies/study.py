"""A study trains, paints and scores variants on shared cases, and never repeats a stored result."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, groupby, islice, product
from pathlib import Path
from typing import Any

import torch

from longpaint.analysis.records import Record, Results
from longpaint.analysis.summary import (
    compute_means,
    find_worst_case,
    rank_records,
    select_reported_records,
    write_results,
)
from longpaint.core.distributed import get_world_size
from longpaint.core.errors import LongpaintError, NotFiniteError, get_first_line, is_out_of_memory
from longpaint.core.hashing import compute_hash, hash_path
from longpaint.core.plugins import list_code_hashes
from longpaint.core.progress import Progress, ignore_progress
from longpaint.core.versions import list_metric_versions, list_stage_versions
from longpaint.data.splits import Split, split_clips
from longpaint.data.worlds import list_scene_captions
from longpaint.evaluation.cache import StageCache
from longpaint.evaluation.cases import Case, create_cases, list_decoding_versions
from longpaint.evaluation.environment import get_environment, hash_environment
from longpaint.evaluation.preparation import VariantPreparer
from longpaint.evaluation.runners import ExternalRunner, check_distinct_task_paths
from longpaint.evaluation.variants import ModelPool, Variant
from longpaint.metrics.names import METRICS, MetricInfo
from longpaint.metrics.scoring import build_metrics, get_metric_table, select_metrics
from longpaint.models.base import VideoModel
from longpaint.pipeline.painter import warn_if_text_unused
from longpaint.pipeline.resolution import list_paint_plugins
from longpaint.studies.notes import list_study_notes
from longpaint.studies.run_directory import RunDirectory, has_stored_split, open_run
from longpaint.studies.settings import StudyConfig
from longpaint.studies.store import OUT_OF_MEMORY, ResultStore, open_store
from longpaint.studies.tracking import TrackedRun, open_tracked_run
from longpaint.studies.work_queue import Task, run_tasks

log = logging.getLogger(__name__)
StopRule = Callable[[list[dict[str, Any]]], str | None]
"""Called with the rows after each clip. Returns the reason to stop the variant, or None."""
VariantRecords = list[tuple[Variant, Record]]


@dataclass
class Study:
    verb: str
    config: StudyConfig
    directory: RunDirectory
    preparer: VariantPreparer
    split: Split
    cases: list[Case]
    models: list[VideoModel]
    metrics: Mapping[str, MetricInfo]
    progress: Progress
    worker_statuses: list[int] = field(default_factory=list)
    store: ResultStore = field(init=False)
    """Set inside `connect_store`."""
    _case_keys: dict[int | None, set[str]] = field(default_factory=dict)
    """By `eval.frames`, the only setting of a case that can differ between variants."""

    @property
    def objective(self) -> MetricInfo:
        return self.metrics[self.config.objective]

    @contextmanager
    def connect_store(self) -> Iterator[None]:
        with open_store(self.directory, self.config.storage) as self.store:
            yield

    def get_adapter_name(self, variant: Variant) -> str | None:
        """Return the path within the run directory of the adapter that the variant trains."""
        if not variant.trains:
            return None
        return self.preparer.get_adapter_path(variant).relative_to(self.directory.path).as_posix()

    def is_record_current(self, variant: Variant, record: Record, cases: Sequence[Case] = ()) -> bool:
        """Return whether all the record's rows are on `cases`, and a complete record has every case and seed."""
        settings = variant.config.eval
        if not cases and settings.frames not in self._case_keys:
            self._case_keys[settings.frames] = {case.compute_key(settings) for case in self.cases}
        case_keys = {case.compute_key(settings) for case in cases} or self._case_keys[settings.frames]
        expected = set(product(case_keys, range(settings.training_seeds if variant.trains else 1)))
        actual = {(row["case"], row.get("train_seed") or 0) for row in record.rows}
        return actual == expected if record.complete else actual <= expected

    def list_repeats(self, variant: Variant) -> list[Variant]:
        """Return the variant once for each training seed."""
        return list(map(variant.with_seed_offset, range(variant.config.eval.training_seeds if variant.trains else 1)))

    def run_variants(
        self, variants: Sequence[Variant], progress: Progress = ignore_progress, cases: Sequence[Case] = ()
    ) -> VariantRecords:
        """Compute the variants together with the other workers, and return all their records."""
        self.compute_variants(variants, progress, cases)
        return [(variant, self.run_variant(variant, cases)) for variant in variants]

    def compute_variants(
        self,
        variants: Sequence[Variant],
        progress: Progress = ignore_progress,
        cases: Sequence[Case] = (),
        wait: bool = True,
    ) -> None:
        """Store a record for each variant. Unless `wait` is true, skip those that other workers are computing."""
        pending = {keys[0]: (v, keys) for v in variants if (keys := self._list_record_keys(v, cases))}
        total_count = len(pending)

        def list_tasks() -> Iterator[Task]:
            for key, (variant, keys) in list(pending.items()):
                if self._load_record(variant, keys, cases):
                    del pending[key]
                else:
                    progress("variants", total_count - len(pending), total_count)
                    yield Task(key, partial(self._load_or_measure, variant, keys, cases))

        run_tasks(self.store.acquire_lock, list_tasks, wait)
        progress("variants", total_count - len(pending), total_count)

    def run_variant(self, variant: Variant, cases: Sequence[Case] = ()) -> Record:
        """Return the stored record, or else a new one. `cases` defaults to all that the study scores."""
        keys = self._list_record_keys(variant, cases)
        with self.store.acquire_lock(keys[0]):
            record = self._load_or_measure(variant, keys, cases)
        return replace(record, name=variant.name, changes=variant.changes)

    def load_record(self, variant: Variant, cases: Sequence[Case] = ()) -> Record | None:
        return self._load_record(variant, self._list_record_keys(variant, cases), cases)

    def _list_record_keys(self, variant: Variant, cases: Sequence[Case] = ()) -> list[str]:
        """Return the key to save the record under, and then the keys of older formats."""
        suffix = [[case.compute_key(variant.config.eval) for case in cases], *self._list_code_versions(variant)]
        return [compute_hash(form.key, *suffix) for form in variant.list_stored_forms()]

    def _load_record(self, variant: Variant, keys: Sequence[str], cases: Sequence[Case] = ()) -> Record | None:
        records = filter(None, map(self.store.load, keys))
        return next((record for record in records if self.is_record_current(variant, record, cases)), None)

    def _load_or_measure(self, variant: Variant, keys: Sequence[str], cases: Sequence[Case] = ()) -> Record:
        if not (record := self._load_record(variant, keys, cases)):
            self.store.save(keys[0], record := self.measure_variant(variant, cases or self.cases))
        return record

    def keep_only_objective(self, variant: Variant) -> Variant:
        """Return the variant without the metrics that the objective does not need."""
        choice = select_metrics(variant.config.eval.scoring).get(self.objective.group)
        changes: dict[str, Any] = {"eval.metrics": [choice] if choice else []}
        if variant.config.eval.converged and self.objective.group != "solver":
            changes["eval.converged"] = 0
        return replace(variant, config=variant.config.updated(changes))

    def _list_code_versions(self, variant: Variant) -> list[str]:
        """Return what `variant.key` lacks of the code that its record depends on."""
        stage_versions = list_stage_versions("scoring", *["training"] * variant.trains)
        decoding = list_decoding_versions([*self.split.scored, *(self.split.training if variant.trains else ())])
        code_hashes = list_code_hashes(self.config.shared.eval.scoring.metrics)
        metric_versions = list_metric_versions(variant.config.eval.scoring.list_names())
        return [*stage_versions, *decoding, *code_hashes, *metric_versions]

    def measure_variant(self, variant: Variant, cases: Sequence[Case], stop: StopRule | None = None) -> Record:
        """Running out of memory and diverging are recorded as failures, and not raised."""
        record, wandb = (
            Record(variant.name, variant.changes, variant.settings, environment=get_environment()),
            variant.config.training.wandb,
        )
        with open_tracked_run(wandb, self.directory.path, variant.name, self.verb, record.config) as run:
            try:
                self._add_rows(record, variant, cases, stop, run)
            except (MemoryError, RuntimeError, NotFiniteError) as error:
                if not (isinstance(error, NotFiniteError) or is_out_of_memory(error)):
                    raise
                record.failure = get_first_line(error) if isinstance(error, NotFiniteError) else OUT_OF_MEMORY
                log.warning(f"{variant.name} failed: {record.failure}")
            torch.cuda.empty_cache()
            status = {"failure": record.failure, "stopped": record.stopped}
            run.log_rows(
                record.rows, compute_means(record.rows, self.metrics) if record.complete else status, self.metrics
            )
        return record

    def _add_rows(
        self, record: Record, variant: Variant, cases: Sequence[Case], stop: StopRule | None, run: TrackedRun
    ) -> None:
        for seed_offset, repeat in enumerate(self.list_repeats(variant)):
            if variant.trains:
                progress = ignore_progress if self.preparer.restore_adapter(repeat) else self.progress
                self.preparer.train_adapter(repeat, run.create_step_logger(repeat.config.training.train, progress))
                run.log_adapter(self.preparer.get_adapter_path(repeat))
                record.adapter = self.get_adapter_name(variant)
            with self.preparer.open_evaluator(repeat) as evaluator:
                case_count, name = 0, self.objective.name
                repeat_cases = [replace(case, saves_video=False) for case in cases] if seed_offset else cases
                clips = [list(group) for _, group in groupby(repeat_cases, lambda case: case.clip.name)]
                # The evaluator samples one case ahead, which a stop rule must prevent at the end of a clip.
                rows = chain.from_iterable(map(evaluator.evaluate_cases, clips if stop else [repeat_cases]))
                for clip_count, clip_cases in enumerate(clips, 1):
                    for row in islice(rows, len(clip_cases)):
                        record.rows.append(row | {"train_seed": seed_offset if variant.trains else None})
                        self.progress("scoring", case_count := case_count + 1, len(cases))
                    run.log_values({"clips": clip_count, name: compute_means(record.rows, [name]).get(name)}, "so_far/")
                    if stop and (reason := stop(record.rows)):
                        record.stopped = reason
                        self.progress("scoring", len(cases), len(cases))
                        return

    def write_outputs(self, runs: VariantRecords, notes: Sequence[str] = (), **sweep_results: Any) -> Path:
        path, settings, records = self.directory.path, self.config.shared.eval, [record for _, record in runs]
        environments = [record.environment for record in records if record.environment] or [get_environment()]
        if any(environment != environments[0] for environment in environments):
            notes = [*notes, "These results come from different hardware or libraries, so their times may not compare."]
        if settings.videos and rank_records(records, self.objective):
            self._save_worst_case_videos(runs)
        results = Results(
            self.verb,
            self.objective.name,
            records,
            {key: " / ".join(dict.fromkeys(each.get(key, "") for each in environments)) for key in environments[0]},
            [clip.name for clip in self.split.training],
            [
                *list_study_notes(settings, self.models, [*self.split.scored, *self.split.confirming], records),
                *self.split.notes,
                *notes,
            ],
            quoted=self.config.quoted,
            plugin_metrics=[info for name, info in self.metrics.items() if name not in METRICS],
            **sweep_results,
        )
        write_results(path, results)
        self.preparer.cache.evict_entries()
        return path

    def _save_worst_case_videos(self, runs: VariantRecords) -> None:
        records = [record for _, record in runs]
        worst_key = find_worst_case(records, self.objective)
        reported_names = {record.name for record in select_reported_records(records, self.objective)}
        for variant, record in runs:
            row = next((row for row in record.rows if row["case"] == worst_key and not row["video"]), None)
            if record.name in reported_names and row and (not variant.trains or self.preparer.restore_adapter(variant)):
                case = next(case for case in self.cases if case.compute_key(variant.config.eval) == worst_key)
                if not (
                    video_record := self.store.load(
                        key := compute_hash("worst", variant.key, worst_key, *self._list_code_versions(variant))
                    )
                ):
                    with self.preparer.open_evaluator(variant) as evaluator:
                        rows = [evaluator.evaluate_case(replace(case, saves_video=True))]
                    self.store.save(key, video_record := Record(record.name, {}, {}, rows))
                row["video"] = video_record.rows[0]["video"]


def open_study(
    verb: str,
    config: StudyConfig,
    variants: Sequence[Variant],
    pool: ModelPool,
    out: str | Path | None,
    progress: Progress,
    confirm_count: int | None = 0,
) -> Study:
    """Validate the study, then open its run directory. `variants` must use every model, adapter, plugin and prompt."""
    training, settings = config.shared.training, config.shared.eval
    if training.train.target != "adapter":
        raise LongpaintError("train.target: a study trains adapters only; pretrain with 'longpaint train'")
    if get_world_size() > 1:
        raise LongpaintError(f"{verb} runs without torchrun; use --workers for several GPUs")
    config.find_objective(metrics := get_metric_table(settings.scoring))
    trained_on = frozenset().union(*(variant.trained_on for variant in variants))
    models = list(dict.fromkeys(pool.get_model(variant.config.paint.base_model) for variant in variants))
    # Defaults belong to a model, so they can be saved only if all variants share one.
    saved_config = config.with_defaults(models[0].get_defaults()) if len(models) == 1 else config

    def is_stored(split: Split) -> bool:
        with suppress(LongpaintError):  # a stored run's clips all had masks and external results
            cases = create_cases([*split.scored, *split.confirming], settings)
            return has_stored_split(verb, saved_config, out, _hash_inputs(config, variants, split, cases))
        return False

    trains, scores_test = any(variant.trains for variant in variants), verb == "benchmark"
    source = saved_config.shared.eval.source
    split = split_clips(training.data, source, confirm_count, trains, trained_on, scores_test, is_stored)
    cases, all_cases = create_cases(split.scored, settings), create_cases([*split.scored, *split.confirming], settings)
    build_metrics(settings.scoring, models[0].device)
    warn_if_text_unused(training.paint.text, models[0])
    directory = open_run(verb, saved_config, out, _hash_inputs(config, variants, split, all_cases), _is_extension)
    log.info(split.format_summary("scoring"))
    prompts = [text for v in variants for text in list_scene_captions(v.config.training.train.world)]
    prompts += [*(clip.caption for clip in split.training), *(case.get_prompt("") for case in all_cases)]
    prompts += [prompt for variant in variants for prompt in variant.config.paint.text.list_prompts()]
    preparer = VariantPreparer(
        StageCache(config.cache, hash_environment()), pool, directory.path, split.training, prompts
    )
    return Study(verb, config, directory, preparer, split, cases, models, metrics, progress)


def _is_extension(key: str, stored_value: Any, value: Any) -> bool:
    """Return whether a changed setting only adds clips or seeds. An unset `eval.clips` has no single meaning."""
    is_count = key in ("eval.clips", "eval.seeds", "eval.training_seeds")
    return is_count and value is not None and value > (stored_value or 0)


def _hash_inputs(
    config: StudyConfig, variants: Sequence[Variant], split: Split, cases: Sequence[Case]
) -> dict[str, Any]:
    settings = config.shared.eval
    return {
        "training clips": [[clip.fingerprint, clip.caption] for clip in split.training],
        "scored clips": compute_hash([(c.hash_inputs(settings), c.get_prompt(""), c.clip.name) for c in cases]),
        "weights": sorted({variant.weights_hash for variant in variants}),
        **_hash_plugin_code(variants),
        "other tools' results": compute_hash(_hash_external_results(variants, cases)),
    }


def _hash_plugin_code(variants: Sequence[Variant]) -> dict[str, list[str]]:
    """Runs of format 1 have only the first entry, and keep their identity if the second would add nothing."""
    strategies = {compute_hash(list_code_hashes(list_paint_plugins(v.config.paint), False)) for v in variants}
    plugins = {compute_hash(list_code_hashes([*v.list_plugins(), *v.config.eval.scoring.metrics])) for v in variants}
    return {"strategy files": sorted(strategies)} | ({} if plugins == strategies else {"plugin files": sorted(plugins)})


def _hash_external_results(variants: Sequence[Variant], cases: Sequence[Case]) -> list[str]:
    hashes = []
    for variant in variants:
        if variant.method_kind == "directory":
            check_distinct_task_paths(cases)
            runner = ExternalRunner(Path(str(variant.config.method)))
            for case in cases:
                hashes.append(hash_path(runner.open_result(case, case.get_shape(variant.config.eval)).path))
    return hashes
