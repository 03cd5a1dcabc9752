"""Search settings with Optuna, then confirm the winner on clips that the search never saw."""

import logging
import time
from collections.abc import Iterator, Set
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from longpaint.analysis.records import CONFIRMATION_SUFFIX, Record
from longpaint.analysis.summary import rank_records
from longpaint.core.errors import LongpaintError
from longpaint.core.progress import Progress
from longpaint.evaluation.cases import create_cases
from longpaint.evaluation.variants import ModelPool, Variant, create_variant
from longpaint.studies.recommendation import write_best_config
from longpaint.studies.runner import StudyRunner
from longpaint.studies.search.adapter_pruning import AdapterPruner
from longpaint.studies.search.design import is_design_point
from longpaint.studies.search.proposal import Proposer
from longpaint.studies.search.pruning import (
    MIN_CLIP_COUNT,
    REDUCTION_FACTOR,
    exceeds_limits,
    get_constraint_violations,
    get_stop_reason,
    list_clip_rungs,
)
from longpaint.studies.search.trials import Trials, open_trials
from longpaint.studies.settings import SweepConfig
from longpaint.studies.study import VariantRecords, open_study
from longpaint.studies.variant_lists import check_training_changes, list_named_variants
from longpaint.studies.work_queue import QUEUE_LOCK, Task, run_tasks

log = logging.getLogger(__name__)
DEFAULT_PLANNED_TRIALS = 12


@contextmanager
def _silence_optuna() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)


class Sweep(StudyRunner):
    def __init__(self, config: SweepConfig, out: str | Path | None, progress: Progress) -> None:
        if config.objective == "solver_error" and not config.shared.eval.converged:
            raise LongpaintError("objective solver_error needs eval.converged, such as 128")
        pool = ModelPool()
        self.settings, self.proposer = config.tuning, Proposer(config, pool)
        self.named_variants = list_named_variants(config, pool)
        examples = list(map(self.proposer.create_variant, self.proposer.covering_points))
        check_training_changes(examples)
        # The base settings may be invalid by themselves, if the space always replaces some of them.
        try:
            self.base_variant = create_variant("base settings", {}, config.shared, pool)
        except LongpaintError:
            self.base_variant = replace(examples[0], name="first trial")
        variants = [*self.named_variants, *examples, self.base_variant]
        self.study = open_study("sweep", config, variants, pool, out, progress, self.settings.confirm)
        self._searched_clips: set[str] = set()
        self._adapter_pruner: AdapterPruner | None = None
        self._clip_rungs: list[int] = []

    def plan_variants(self) -> list[Variant]:
        """List the work for a dry run. TPE's choices depend on results, so random ones replace them."""
        proposer, trials = self.proposer, list[FrozenTrial]()
        max_count = proposer.trial_budget or (None if self.settings.search == "grid" else DEFAULT_PLANNED_TRIALS)
        with _silence_optuna():
            while len(trials) != max_count and (point := proposer.propose_point(trials)):
                distributions = proposer.space.distributions
                trials.append(
                    optuna.trial.create_trial(state=TrialState.FAIL, params=point, distributions=distributions)
                )
        planned = [proposer.create_variant(trial.params, f"trial {number}") for number, trial in enumerate(trials)]
        return self.named_variants + planned

    def requeue_results(self) -> None:
        super().requeue_results()
        with self._open_trials() as trials, self.study.store.acquire_lock(QUEUE_LOCK):
            self._searched_clips = trials.save_searched_clips()
            if outdated_count := trials.reopen_trials(self._is_outdated):
                log.warning(f"Running {outdated_count} trials again, because their cases or decoding changed.")

    def run_queue(self) -> VariantRecords:
        study = self.study
        with self._open_trials() as trials:
            if trials.uses_rungs and self.settings.prune:
                self._clip_rungs = list_clip_rungs(self.settings, len(study.split.scored))
                self._adapter_pruner = (
                    AdapterPruner.create_if_applicable(study, self.proposer) if self.settings.prune_steps else None
                )
            study.compute_variants(self.named_variants, wait=False)
            if self._adapter_pruner:
                self._adapter_pruner.run_first_rungs(trials.list_points())
            run_tasks(study.store.acquire_lock, partial(self._generate_tasks, trials))
            points, records = trials.list_points(), trials.list_records()
            objective_only = trials.list_objective_only()
            if self._adapter_pruner:
                self._adapter_pruner.update_candidates(points, records)
        study.progress("trials", len(records), len(records))
        runs = [(self.proposer.create_variant(points[record.trial or 0], record.name), record) for record in records]
        return study.run_variants(self.named_variants) + self._score_finalists(runs, objective_only)

    def write_outputs(self, runs: VariantRecords) -> Path:
        study, settings = self.study, self.settings
        trial_count = sum(record.trial is not None for _, record in runs)
        if settings.trials and trial_count < settings.trials and not settings.hours:
            log.warning(f"The space holds only {trial_count} distinct settings, and all were tried.")
        notes = ["The best trial was picked on the clips that scored it, so its lead there is optimistic."]
        confirmation: list[Record] = []
        for best in rank_records([record for _, record in runs], study.objective)[:1]:
            winner = next(variant for variant, record in runs if record is best)
            confirmation, confirmation_notes = self._confirm_winner(winner, best, runs)
            notes += confirmation_notes
        checkpoints = self._adapter_pruner.list_records() if self._adapter_pruner else []
        candidate_count = self.proposer.count_candidates(trial_count) + len(self.named_variants)
        # The extra candidates of best.yaml use the prefill, which costs several trials for each clip.
        clip_count = max(MIN_CLIP_COUNT, len(study.split.scored) // REDUCTION_FACTOR) if self._clip_rungs else None
        notes += write_best_config(study, runs, settings.limits, clip_count)
        return study.write_outputs(
            runs,
            notes,
            searched=list(self.proposer.space.distributions),
            ranges=self.proposer.space.ranges,
            base_config=self.base_variant.settings,
            pareto=settings.pareto,
            confirmation=confirmation,
            checkpoints=checkpoints,
            candidate_count=candidate_count + len(checkpoints),
        )

    @contextmanager
    def _open_trials(self) -> Iterator[Trials]:
        with _silence_optuna(), open_trials(self.study.store, self.proposer.directions) as trials:
            yield trials

    def _is_outdated(self, trial: FrozenTrial, record: Record) -> bool:
        """Return whether a stored trial lacks cases, or was trained or scored on other frames than today's."""
        variant = self.proposer.create_variant(trial.params)
        has_other_adapter = record.adapter not in (None, self.study.get_adapter_name(variant))
        return has_other_adapter or not self.study.is_record_current(variant, record)

    def _confirm_winner(self, winner: Variant, best: Record, runs: VariantRecords) -> tuple[list[Record], list[str]]:
        """Return the records of a control and the winner on the held-out clips, and notes for the report.

        The control is the base settings. If the winner is equivalent to them, it is the first named variant, or else
        the runner-up, whose scores differ from the winner's.
        """
        study = self.study
        if not (clips := [clip for clip in study.split.confirming if clip.name not in self._searched_clips]):
            return [], ["No clips were set aside to confirm the best trial on."]
        cases = create_cases(clips, study.config.shared.eval.updated({"videos": 0}))

        def score_variant(variant: Variant, suffix: str = CONFIRMATION_SUFFIX) -> Record:
            return study.run_variant(replace(variant, name=variant.name + suffix), cases)

        def list_scores(record: Record) -> list[float | None]:
            return [row.get(study.objective.name) for row in record.rows]

        if winner.key != self.base_variant.key:
            control, confirmed = score_variant(self.base_variant, ""), score_variant(winner)
            if not confirmed.complete or list_scores(control) != list_scores(confirmed):
                return [control, confirmed], []
        variants = {record.name: variant for variant, record in runs}
        named = [r for variant, r in runs if r.trial is None and r.complete and variant.method_kind != "codec"]
        pruned = [record for _, record in runs if record.stopped and not exceeds_limits(record.rows, self.settings)]
        pruned.sort(key=lambda record: not record.rows)  # the adapter of one without rows needs more training
        note = f"The best trial's {study.objective.label} is identical to that of the {self.base_variant.name}"
        for record in (*named, *rank_records([record for _, record in runs], study.objective), *pruned):
            if variants[record.name].key != winner.key and list_scores(record) != list_scores(best):
                confirmation = [score_variant(variants[record.name]), score_variant(winner)]
                return confirmation, [f"{note}, so it is confirmed against {record.name}."]
        return [], [f"{note}, and no other variant has different scores, so there is nothing to confirm."]

    def _score_finalists(self, runs: VariantRecords, objective_only: Set[int]) -> VariantRecords:
        """Add the other metrics and the videos to the best trials that were scored on the objective alone."""
        best = rank_records([record for _, record in runs], self.study.objective)[: self.settings.finalists]
        best = [record for record in best if self.settings.finalists or record.trial in objective_only]
        finalists = [variant for variant, record in runs if record.trial in {other.trial for other in best}]
        rows = {v.name: record.rows for v, record in self.study.run_variants(finalists) if record.complete}
        return [(variant, replace(record, rows=rows.get(record.name, record.rows))) for variant, record in runs]

    def _generate_tasks(self, trials: Trials) -> Iterator[Task]:
        """Yield the unfinished trials, and then a new one if the budget allows."""
        proposer, past_trials, hours = self.proposer, trials.list_trials(), self.settings.hours
        finished, budget = [trial for trial in past_trials if trial.state.is_finished()], proposer.trial_budget
        used_hours = sum(trial.user_attrs["wall_seconds"] for trial in finished) / 3600
        affordable = round(len(finished) * hours / used_hours) + 1 if hours and used_hours else len(past_trials) + 1
        expected_count = min(budget or affordable, affordable) if hours else budget or proposer.space.grid_size
        self.study.progress("trials", len(finished), max(expected_count, len(finished) + 1))
        unfinished = [trial for trial in past_trials if not trial.state.is_finished()]
        yield from (self._create_task(trials, trial.number) for trial in unfinished)
        if (budget and len(past_trials) >= budget) or (hours and used_hours >= hours):
            return
        running = (proposer.create_variant(trial.params) for trial in unfinished)
        in_training = {
            v.training_key for v in running if v.trains and not self.study.preparer.get_adapter_path(v).exists()
        }
        history = trials.list_rescored_trials(proposer.targets)
        if pruner := self._adapter_pruner:
            pruner.update_candidates([trial.params for trial in past_trials], trials.list_records())
        redirect_point = pruner.redirect_point if pruner else lambda point: point
        if point := proposer.propose_point(history, lambda v: v.training_key not in in_training, redirect_point):
            trials.add_trial(point, proposer.space.distributions)
            yield self._create_task(trials, len(past_trials))

    def _create_task(self, trials: Trials, number: int) -> Task:
        return Task(f"trial-{number}", partial(self._run_trial, trials, number))

    def _run_trial(self, trials: Trials, number: int) -> None:
        if (trial := trials.list_trials()[number]).state.is_finished():
            return
        study, settings, start_time = self.study, self.settings, time.monotonic()
        variant = self.proposer.create_variant(trial.params, f"trial {number}")
        if pruner := self._adapter_pruner:
            pruner.update_candidates(trials.list_points(), trials.list_records())
        if pruner and (reason := pruner.run_rungs(trial.params)):
            record = Record(variant.name, variant.changes, variant.settings, stopped=reason)
        else:
            record = self._measure_trial(trials, trial, variant)
        record.trial = number
        needs_flops = variant.method_kind == "model" and "tflops" in (settings.pareto, *settings.limits)
        if needs_flops and any("tflops" not in row for row in record.rows):
            raise LongpaintError("pareto, limits: this model does not count tflops; use seconds, peak_gb or nfe")
        violations = get_constraint_violations(record.rows, settings)
        trials.finish_trial(record, self.proposer.targets, study.metrics, violations, time.monotonic() - start_time)

    def _measure_trial(self, trials: Trials, trial: FrozenTrial, variant: Variant) -> Record:
        study, settings, cases = self.study, self.settings, self.study.cases
        unscored = {record.trial for record in trials.list_records() if record.failure or not record.rows}
        earlier_points = [p for index, p in enumerate(trials.list_points()[: trial.number]) if index not in unscored]
        rungs = [] if is_design_point(trial.params, earlier_points, self.proposer.space) else self._clip_rungs
        if settings.finalists or rungs:
            trials.mark_objective_only(trial.number)
            variant, cases = study.keep_only_objective(variant), [replace(case, saves_video=False) for case in cases]
        clip_count, adapter = len(study.split.scored), study.get_adapter_name(variant)

        def get_reason(rows: list[dict[str, Any]]) -> str | None:
            return get_stop_reason(rows, trials.list_records(), settings, study.objective, clip_count, adapter, rungs)

        return study.measure_variant(variant, cases, get_reason)
