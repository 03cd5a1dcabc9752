"""Merge the results of several runs, counting each result once."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from longpaint.analysis.records import Record, Results, is_setting_used
from longpaint.core.errors import LongpaintError
from longpaint.metrics.names import METRICS, MetricInfo

SCORE_TOLERANCE = 1e-4
"""The relative difference up to which two runs' scores are the same result."""


def merge_runs(runs: Mapping[Path, Results]) -> tuple[Results, dict[str, list[Path]]]:
    """Return the merged results, and for each record's name the directories of the runs that contain it."""
    (first_directory, first), *others = runs.items()
    if not others:
        return first, {record.name: [first_directory] for record in first.records}
    _check_same_decoding(runs)
    plugin_metrics = _merge_plugin_metrics(runs)
    score_names = {info.name for info in (*METRICS.values(), *plugin_metrics) if info.group != "cost"}
    has_distinct_names = len({directory.resolve().name for directory in runs}) == len(runs)
    records, directories = dict[str, Record](), dict[str, list[Path]]()
    for directory, run in runs.items():
        earlier_names, prefix = list(records), directory.resolve().name if has_distinct_names else directory
        for record in run.records:
            if name := next((n for n in earlier_names if _is_same_result(records[n], record, score_names)), None):
                records[name] = _merge_records(records[name], record)
            else:
                name = f"{prefix}: {record.name}"
                records[name] = replace(record, name=name, trial=None)
            directories.setdefault(name, []).append(directory)
    notes = list(dict.fromkeys(note for run in runs.values() for note in run.notes))
    if duplicate_count := sum(len(run.records) for run in runs.values()) - len(records):
        notes.append(f"Variants that repeat an earlier run's settings and scores count once: {duplicate_count} do.")
    if len({frozenset(row["case"] for row in record.rows) for record in records.values() if record.complete}) > 1:
        notes.append("These runs scored different cases, so compare their differences and not their means.")
    if any(run.environment != first.environment for run in runs.values()):
        notes.append("These runs differ in hardware or versions, so their times may not be comparable.")
    environment = {
        key: " / ".join(dict.fromkeys(run.environment.get(key, "") for run in runs.values()))
        for key in first.environment
    }
    merged = Results(
        "report",
        first.objective,
        list(records.values()),
        environment,
        list(dict.fromkeys(clip for run in runs.values() for clip in run.training_clips)),
        notes,
        quoted=list({frozenset(row.items()): row for run in runs.values() for row in run.quoted}.values()),
        plugin_metrics=plugin_metrics,
        candidate_count=len(records) + max(max(0, run.candidate_count - len(run.records)) for run in runs.values()),
    )
    return merged, directories


def _check_same_decoding(runs: Mapping[Path, Results]) -> None:
    first_uses: dict[str, tuple[str | None, Path]] = {}
    for directory, run in runs.items():
        for row in (row for record in run.records for row in record.rows):
            decoding, first_directory = first_uses.setdefault(row["clip"], (row.get("decoding"), directory))
            if decoding != row.get("decoding"):
                raise LongpaintError(
                    f"{first_directory} and {directory} decoded {row['clip']} differently, so their scores do not "
                    "compare; run the older one's command again, which recomputes it"
                )


def _merge_plugin_metrics(runs: Mapping[Path, Results]) -> list[MetricInfo]:
    metrics: dict[str, MetricInfo] = {}
    for directory, run in runs.items():
        for info in run.plugin_metrics:
            if metrics.setdefault(info.name, info).direction != info.direction:
                raise LongpaintError(
                    f"metric '{info.name}' of {directory} has another higher_is_better than in an earlier run; "
                    "report these runs separately"
                )
    return list(metrics.values())


def _index_rows(record: Record) -> dict[tuple[str, int | None], dict[str, Any]]:
    return {(row["case"], row.get("train_seed")): row for row in record.rows}


def _is_same_result(first: Record, second: Record, score_names: Collection[str]) -> bool:
    """Settings alone do not identify a result: weights, training clips or plugin code may have changed."""
    shared_keys = first.config.keys() & second.config.keys()  # older formats have fewer keys
    if any(first.config[key] != second.config[key] and is_setting_used(first.config, key) for key in shared_keys):
        return False
    if not first.rows and not second.rows:
        return first.failure == second.failure
    first_rows, second_rows = _index_rows(first), _index_rows(second)
    score_pairs = [
        (first_rows[key][name], second_rows[key][name])
        for key in first_rows.keys() & second_rows.keys()
        for name in score_names
        if name in first_rows[key] and name in second_rows[key]
    ]
    return bool(score_pairs) and all(math.isclose(a, b, rel_tol=SCORE_TOLERANCE) for a, b in score_pairs)


def _merge_records(first: Record, second: Record) -> Record:
    """Add the cases and metrics that only `second` has. If only `second` is complete, the result is complete too."""
    rows = _index_rows(first)
    for key, row in _index_rows(second).items():
        rows[key] = row | {name: value for name, value in rows.get(key, {}).items() if value is not None}
    status = second if second.complete else first
    return replace(first, rows=list(rows.values()), failure=status.failure, stopped=status.stopped)
