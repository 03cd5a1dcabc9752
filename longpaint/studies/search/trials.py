"""The Optuna study that workers share."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import copy
from dataclasses import dataclass, field
from typing import Any

import optuna
import sqlalchemy
from optuna.trial import FrozenTrial, TrialState

from longpaint.analysis.intervals import Row, compute_clip_mean
from longpaint.analysis.records import Record
from longpaint.analysis.saturation import drop_decibel_scores, exclude_saturated_cases, find_saturated_cases
from longpaint.analysis.summary import compute_means
from longpaint.core.errors import check_version
from longpaint.studies.run_directory import FORMAT_VERSION
from longpaint.studies.store import SCHEMA_LOCK, ResultStore

VERSION_ATTRIBUTE, VERSION_1_RECORD_ATTRIBUTE = "longpaint_version", "longpaint:record"
SEARCHED_CLIPS_ATTRIBUTE, RUNGS_ATTRIBUTE = "longpaint_searched_clips", "longpaint_rungs"
OBJECTIVE_ONLY_ATTRIBUTE = "objective_only"
REOPEN_STATEMENTS = (
    "UPDATE trials SET state = 'RUNNING', datetime_complete = NULL",
    "DELETE FROM trial_values",
    "DELETE FROM trial_intermediate_values",
)
"""Optuna's API cannot change a finished trial."""


@dataclass
class Trials:
    study: optuna.Study
    storage: optuna.storages.RDBStorage
    store: ResultStore
    uses_rungs: bool
    """False for a study whose first trials ran before successive halving was the default."""
    _finished_records: dict[int, Record | None] = field(default_factory=dict)

    def list_trials(self) -> list[FrozenTrial]:
        return self.study.get_trials(deepcopy=False)

    def list_points(self) -> list[dict[str, Any]]:
        return [trial.params for trial in self.list_trials()]

    def mark_objective_only(self, number: int) -> None:
        self.storage.set_trial_user_attr(self._get_trial_id(number), OBJECTIVE_ONLY_ATTRIBUTE, True)

    def list_objective_only(self) -> set[int]:
        """Return the numbers of the trials whose records lack the other metrics."""
        return {trial.number for trial in self.list_trials() if OBJECTIVE_ONLY_ATTRIBUTE in trial.user_attrs}

    def _get_trial_id(self, number: int) -> int:
        study_id = self.storage.get_study_id_from_name(self.study.study_name)
        return self.storage.get_trial_id_from_study_id_trial_number(study_id, number)

    def list_records(self) -> list[Record]:
        """Return the finished trials' records, in order."""
        for trial in self.list_trials():
            if trial.state.is_finished() and trial.number not in self._finished_records:
                self._finished_records[trial.number] = self.store.load(f"trial-{trial.number}")
        return [record for _, record in sorted(self._finished_records.items()) if record]

    def list_rescored_trials(self, targets: Sequence[str]) -> list[FrozenTrial]:
        """Optuna's stored values are immutable, but a later trial may reveal that a case is saturated."""
        records, trials = self.list_records(), list(self.list_trials())
        saturated_cases = find_saturated_cases(record.rows for record in records)
        for record in records if saturated_cases else ():
            assert record.trial is not None
            rows = drop_decibel_scores(record.rows, saturated_cases)
            trial = trials[record.trial] = copy(trials[record.trial])
            trial.intermediate_values = _compute_running_means(rows, targets)
            means = [mean for name in targets if (mean := compute_clip_mean(rows, name)) is not None]
            if trial.state == TrialState.COMPLETE and len(means) == len(targets):
                trial.values = means
        return trials

    def save_searched_clips(self) -> set[str]:
        """Store and return the names of all clips ever scored by a trial. Raising `eval.clips` may hold one out."""
        names = {row["clip"] for record in self.list_records() for row in record.rows}
        names.update(self.study.user_attrs.get(SEARCHED_CLIPS_ATTRIBUTE, ()))
        self.study.set_user_attr(SEARCHED_CLIPS_ATTRIBUTE, sorted(names))
        return names

    def reopen_trials(self, is_outdated: Callable[[FrozenTrial, Record], bool]) -> int:
        """Mark finished trials as running if their record was deleted or is outdated. Return the outdated count."""
        study_id, outdated_count = self.storage.get_study_id_from_name(self.study.study_name), 0
        for trial in self.storage.get_all_trials(study_id):
            record = self.store.load(f"trial-{trial.number}")
            if not trial.state.is_finished() or (record and not is_outdated(trial, record)):
                continue
            if record:
                self.store.save(f"outdated-trial-{trial.number}", record)
                outdated_count += 1
            trial_id = self._get_trial_id(trial.number)
            with self.storage.engine.begin() as connection:
                for statement in REOPEN_STATEMENTS:
                    connection.execute(sqlalchemy.text(f"{statement} WHERE trial_id = :id"), {"id": trial_id})
        return outdated_count

    def add_trial(self, point: dict[str, Any], distributions: dict[str, Any]) -> None:
        self.study.add_trial(
            optuna.trial.create_trial(state=TrialState.RUNNING, params=point, distributions=distributions)
        )

    def finish_trial(
        self,
        record: Record,
        targets: Sequence[str],
        metric_names: Collection[str],
        violations: dict[str, float],
        seconds: float,
    ) -> None:
        assert record.trial is not None
        self.store.save(f"trial-{record.trial}", record)
        trial_id = self._get_trial_id(record.trial)
        trial, rows = (
            optuna.Trial(self.study, trial_id),
            exclude_saturated_cases([record, *self.list_records()])[0].rows,
        )
        scores = compute_means(rows, metric_names)
        for clip_count, mean in _compute_running_means(rows, targets).items():
            self.storage.set_trial_intermediate_value(trial_id, clip_count, mean)
        for name, violation in violations.items():
            if name not in trial.constraints:
                trial.set_constraint(name, violation)
        outcome = record.failure or record.stopped or "complete"
        for name, value in {"outcome": outcome, "wall_seconds": seconds, "scores": scores}.items():
            trial.set_user_attr(name, value)
        if record.complete and all(name in scores for name in targets):
            self.study.tell(record.trial, [scores[name] for name in targets])
        else:
            self.study.tell(record.trial, state=TrialState.PRUNED if record.stopped else TrialState.FAIL)


def _compute_running_means(rows: Sequence[Row], targets: Sequence[str]) -> dict[int, float]:
    """Return the objective's mean after each number of clips. Optuna allows these only with a single target."""
    clips, means = list(dict.fromkeys(row["clip"] for row in rows)), {}
    for count in range(1, len(clips) + 1) if len(targets) == 1 else ():
        if (mean := compute_clip_mean((row for row in rows if row["clip"] in clips[:count]), targets[0])) is not None:
            means[count] = mean
    return means


@contextmanager
def open_trials(store: ResultStore, directions: Sequence[Any]) -> Iterator[Trials]:
    with ExitStack() as stack:
        with store.acquire_lock(SCHEMA_LOCK):
            storage = optuna.storages.RDBStorage(store.url, dict(store.engine_options))
            stack.callback(storage.engine.dispose)
            study = optuna.create_study(
                storage=storage, study_name=store.run_name, directions=directions, load_if_exists=True
            )
            check_version(
                store.run_name, version := study.user_attrs.get(VERSION_ATTRIBUTE, FORMAT_VERSION), FORMAT_VERSION
            )
            for trial in study.get_trials(deepcopy=False) if version == 1 else ():
                if trial.state.is_finished():
                    store.import_record(f"trial-{trial.number}", trial.system_attrs[VERSION_1_RECORD_ATTRIBUTE])
            study.set_user_attr(VERSION_ATTRIBUTE, FORMAT_VERSION)
            if not study.get_trials(deepcopy=False):
                study.set_user_attr(RUNGS_ATTRIBUTE, True)
        yield Trials(study, storage, store, RUNGS_ATTRIBUTE in study.user_attrs)
