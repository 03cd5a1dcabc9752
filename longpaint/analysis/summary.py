"""Compute means, intervals, rankings and verdicts from a run's records, and write summary.json and results.csv."""

import csv
import io
import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from longpaint.analysis.effects import estimate_effects
from longpaint.analysis.frechet import compute_set_scores
from longpaint.analysis.intervals import Row, compute_clip_mean, estimate_mean, estimate_paired_difference, get_verdict
from longpaint.analysis.records import FORMAT_VERSION, RECORD_LISTS, Record, Results, is_setting_used
from longpaint.analysis.saturation import (
    drop_decibel_scores,
    exclude_saturated_cases,
    find_saturated_cases,
    list_saturation_notes,
)
from longpaint.core.dotted_keys import get_nested_value
from longpaint.core.files import write_text
from longpaint.metrics.names import METRICS, MetricInfo

FAMILY_ALPHA = 0.05
MAX_REPORTED_RECORDS = 8
CASE_COLUMNS = ("variant", "clip", "mask", "seed", "train_seed", "split", "status", "frames")
REQUIRED_METRIC_COLUMNS = ("psnr", "ssim", "lpips", "hole_psnr", "seam", "nfe", "seconds")


def compute_means(rows: Sequence[dict[str, Any]], names: Collection[str]) -> dict[str, float]:
    """Return one variant's means, without the cases that it saturates. To compare variants, use `rank_records`."""
    return _compute_means(drop_decibel_scores(rows, find_saturated_cases([rows])), names)


def _compute_means(rows: Sequence[Row], names: Collection[str]) -> dict[str, float]:
    present_names = {name for row in rows for name in row}
    means = {n: mean for n in names if n in present_names and (mean := compute_clip_mean(rows, n)) is not None}
    return means | compute_set_scores(rows, names)


def get_signed_objective(record: Record, metric: MetricInfo) -> float | None:
    """Higher is better. Before comparing records by it, apply `exclude_saturated_cases` to them together."""
    mean = compute_clip_mean(record.rows, metric.name)
    return None if mean is None else metric.direction * mean


def rank_records(records: Sequence[Record], objective: MetricInfo) -> list[Record]:
    """Return the complete records, best first. A sweep ranks only its trials, and the codec ceiling is never ranked."""
    has_trials, ranked = any(record.trial is not None for record in records), []
    for record, filtered in zip(records, exclude_saturated_cases(records), strict=True):
        is_eligible = (record.trial is not None) == has_trials and record.config.get("method") != "codec"
        if is_eligible and record.complete and (score := get_signed_objective(filtered, objective)) is not None:
            ranked.append((-score, record))
    return [record for _, record in sorted(ranked, key=lambda pair: pair[0])]


def select_reported_records(records: Sequence[Record], objective: MetricInfo) -> list[Record]:
    """Select the records for videos and curves: the best, the named variants and two runners-up."""
    ranked = rank_records(records, objective)
    named = [record for record in records if record.trial is None and record.complete]
    names = list(dict.fromkeys(record.name for record in [*ranked[:1], *named, *ranked[1:3]]))[:MAX_REPORTED_RECORDS]
    return [record for record in records if record.name in names]


def find_worst_case(records: Sequence[Record], objective: MetricInfo) -> str | None:
    """Return the key of the case on which the best record scores worst."""
    rows = [row for best in rank_records(records, objective)[:1] for row in best.rows if objective.name in row]
    return min(rows, key=lambda row: objective.direction * row[objective.name])["case"] if rows else None


def find_pareto_front(records: Sequence[Record], objective: MetricInfo, cost: MetricInfo) -> list[Record]:
    front, lowest_cost = [], float("inf")
    for record in rank_records(records, objective):
        if (mean_cost := compute_clip_mean(record.rows, cost.name)) is not None and mean_cost < lowest_cost:
            front.append(record)
            lowest_cost = mean_cost
    return front


def summarize_results(results: Results) -> dict[str, Any]:
    """Return the content of summary.json. The first complete record is the baseline."""
    objective, records = results.objective_info, results.records
    variants = _summarize_records(records, results, results.candidate_count)
    ranked, effects = rank_records(records, objective), estimate_effects(results)
    contributions = effects.pop("contributions")
    for variant in variants:
        variant["contributions"] = contributions.get(variant["name"], {})
    return {
        "version": FORMAT_VERSION,
        **{key: value for key, value in vars(results).items() if key not in (*RECORD_LISTS, "base_config", "losses")},
        "notes": [*results.notes, *list_saturation_notes(records, results.confirmation)],
        "plugin_metrics": list(map(vars, results.plugin_metrics)),
        "scored_clips": _list_clips(records),
        "confirming_clips": _list_clips(results.confirmation),
        "baseline": next((record.name for record in records if record.complete), None),
        "best": ranked[0].name if ranked else None,
        "tied": _list_tied_names(ranked, results),
        "effects": effects,
        "front": [r.name for r in find_pareto_front(records, objective, METRICS[results.pareto or "seconds"])],
        "variants": variants,
        "confirmation": _summarize_records(results.confirmation, results),
    }


def _list_tied_names(ranked: Sequence[Record], results: Results) -> list[str]:
    """Return the runners-up that are not detectably worse than the best record, by the test that gives verdicts."""
    objective, alpha = results.objective_info, _correct_alpha(results.records, results.candidate_count)
    rows = {record.name: record.rows for record in exclude_saturated_cases(results.records)}
    differences = {
        record.name: estimate_paired_difference(rows[record.name], rows[ranked[0].name], objective.name, alpha)
        for record in ranked[1:]
    }
    return [name for name, value in differences.items() if get_verdict(value, objective.direction) != "worse"]


def _list_clips(records: Sequence[Record]) -> list[str]:
    return list(dict.fromkeys(row["clip"] for record in records for row in record.rows))


def _summarize_records(records: Sequence[Record], results: Results, candidate_count: int = 0) -> list[dict[str, Any]]:
    records = exclude_saturated_cases(records)
    baseline = next((record for record in records if record.complete), None)
    return [
        _summarize_record(record, baseline, results, _correct_alpha(records, candidate_count)) for record in records
    ]


def _correct_alpha(records: Sequence[Record], candidate_count: int) -> float:
    """The Bonferroni correction includes stopped records: the complete ones were selected from all of them."""
    return FAMILY_ALPHA / max(1, len(records) - 1, candidate_count - 1)


def _summarize_record(record: Record, baseline: Record | None, results: Results, alpha: float) -> dict[str, Any]:
    objective, metrics, rows = results.objective_info, results.metrics, record.rows if record.complete else []
    means, differences, verdict = _compute_means(rows, metrics), {}, None
    if baseline and record is not baseline and record.complete:
        for name in means:
            is_quality = name not in METRICS or (metrics[name].direction and metrics[name].group != "cost")
            if is_quality or name == objective.name:
                differences[name] = estimate_paired_difference(rows, baseline.rows, name, alpha)
        verdict = get_verdict(differences.get(objective.name), objective.direction)
    return {key: value for key, value in vars(record).items() if key != "rows"} | {
        "means": means,
        "margin": estimate["margin"] if (estimate := estimate_mean(rows, objective.name)) else None,
        "differences": {name: difference for name, difference in differences.items() if difference},
        "verdict": verdict,
        "by_mask": {
            mask: _compute_means([row for row in rows if row["mask"] == mask], metrics)
            for mask in dict.fromkeys(row["mask"] for row in rows)
        },
    }


def format_csv(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> str:
    buffer = io.StringIO()
    lines = [columns, *(map(row.get, columns) for row in rows)]
    csv.writer(buffer, lineterminator="\n").writerows(map(_escape_formula, line) for line in lines)
    return buffer.getvalue()


def _escape_formula(cell: object) -> object:
    """A spreadsheet would evaluate text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def write_results(run_directory: Path, results: Results) -> None:
    results.save(run_directory)
    summary = json.dumps(summarize_results(results), indent=1, ensure_ascii=False, allow_nan=False)
    write_text(run_directory / "summary.json", summary)
    keys = list(dict.fromkeys([*results.searched, *(key for record in results.records for key in record.changes)]))
    # A setting such as `seed` has the name of another column.
    setting_columns = {key: f"setting.{key}" if key in (*CASE_COLUMNS, *results.metrics) else key for key in keys}
    splits = {"main": results.records, "confirm": results.confirmation, "checkpoint": results.checkpoints}
    rows = []
    for split, record in ((split, record) for split, records in splits.items() for record in records):
        cells = {"variant": record.name, "split": split, "status": "complete" if record.complete else "stopped"}
        cells |= {column: _format_setting(record, key) for key, column in setting_columns.items()}
        rows += [row | cells for row in record.rows]
    present_names = {*REQUIRED_METRIC_COLUMNS, *(name for row in rows for name in row)}
    optional_columns = [name for name in (*results.metrics, "train_steps") if name in present_names]
    columns = [*CASE_COLUMNS, *optional_columns, *setting_columns.values()]
    write_text(run_directory / "results.csv", format_csv(columns, rows))


def _format_setting(record: Record, key: str) -> Any:
    value = get_nested_value(record.config, key) if is_setting_used(record.config, key) else None
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | tuple | dict) else value
