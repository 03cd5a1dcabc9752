"""Render the report's figures as SVG and PDF."""

import math
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from longpaint.analysis.records import Record, Results
from longpaint.analysis.saturation import exclude_saturated_cases
from longpaint.analysis.summary import find_worst_case, select_reported_records
from longpaint.metrics.names import MetricInfo
from longpaint.reports import sweep_plots
from longpaint.reports.formatting import (
    Summary,
    VariantSummary,
    format_baseline,
    format_key,
    format_settings,
    get_metrics,
    list_plugin_metrics,
)
from longpaint.reports.labels import shorten_text, wrap_text
from longpaint.reports.rendering import COLORS, Plot, render_plot
from longpaint.reports.tables import sort_by_objective

MAX_DIFFERENCE_COUNT, MAX_LEGEND_ENTRIES, MAX_FILE_NAME_LENGTH = 64, 16, 80
MAX_LABEL_LENGTH, MAX_LINE_LENGTH, MAX_TWO_COLUMN_LABEL_LENGTH = 52, 32, 20
LEGEND_ROW_INCHES = 0.16


def render_plots(summary: Summary, results: Results) -> list[Plot]:
    """Each plot's name is a distinct file name, whatever characters a key or a metric's name has."""
    plots: dict[str, Plot] = {}
    for plot in _generate_plots(summary, results):
        name = re.sub(r"[^a-z0-9_]+", "-", plot.name.lower())[:MAX_FILE_NAME_LENGTH]
        while name in plots:
            name += f"-{len(plots)}"
        plots[name] = replace(plot, name=name)
    return list(plots.values())


def _generate_plots(summary: Summary, results: Results) -> Iterator[Plot]:
    metrics = get_metrics(summary)
    objective = metrics[summary["objective"]]
    scored = [variant for variant in summary["variants"] if objective.name in variant["means"]]
    if trials := [variant for variant in scored if variant["trial"] is not None]:
        yield from _generate_sweep_plots(trials, summary["searched"], objective)
    for metric in dict.fromkeys([*([] if trials else [objective]), *list_plugin_metrics(summary)]):
        if compared := [variant for variant in summary["variants"] if metric.name in variant["differences"]]:
            name = "differences" if metric == objective else f"differences-{metric.name}"
            caption = f"{metric.label}: difference from {format_baseline(summary)}"
            if len(compared) > MAX_DIFFERENCE_COUNT:
                caption += f", for the best {MAX_DIFFERENCE_COUNT} of {len(compared)} variants"
                compared = sort_by_objective(compared, summary)[:MAX_DIFFERENCE_COUNT]
            labels = [wrap_text(shorten_text(v["name"], MAX_LABEL_LENGTH), MAX_LINE_LENGTH, len) for v in compared]
            height = max(1.5, 0.7 + (0.04 + 0.125 * max(map(len, labels))) * len(compared))
            yield render_plot(name, caption, _draw_differences, compared, labels, metric, height=height)
    cost = metrics[summary["pareto"] or ("seconds" if objective.name != "seconds" else "peak_gb")]
    points = {v["name"]: (v["means"][cost.name], v["means"][objective.name]) for v in scored if cost.name in v["means"]}
    if len(points) > 1:
        named = [v["name"] for v in scored if v["trial"] is None and len(points) <= MAX_LEGEND_ENTRIES]
        legend = [name for name in points if name in (*named, summary["best"])]
        caption, height = "Quality against cost, with the Pareto front", _compute_height(legend)
        yield render_plot("cost", caption, _draw_cost, points, legend, summary["front"], cost, objective, height=height)
    trained = [variant for variant in scored if variant["adapter"] and "raw_hole_psnr" in variant["means"]]
    if len({variant["config"]["loss.lambda"] for variant in trained}) > 1:
        yield render_plot("lambda", "Raw PSNR relative to the lowest λ", sweep_plots.draw_lambda_tradeoff, trained)
    if len({record.config.get("eval.frames") for record in results.records}) > 1:
        records = exclude_saturated_cases(results.records)
        for metric in dict.fromkeys([objective, metrics["peak_gb"], metrics["seconds"]]):
            if lines := _compute_length_lines(records, metric):
                legend = list(lines)[: len(COLORS)]
                name, caption = f"length-{metric.name}", f"{metric.label} against length"
                yield render_plot(name, caption, _draw_length, lines, legend, metric, height=_compute_height(legend))
    worst_case = find_worst_case(results.records, objective)
    reported = select_reported_records(results.records, objective)
    if rows := {r.name: row for r in reported for row in r.rows[::-1] if row["case"] == worst_case and "curve" in row}:
        caption = f"Error along {next(iter(rows.values()))['clip']}. Dotted lines are where the winner's windows start"
        yield render_plot(
            "error-by-frame", caption, _draw_error_curves, rows, summary["best"], height=_compute_height(rows)
        )


def _generate_sweep_plots(trials: Sequence[VariantSummary], keys: list[str], objective: MetricInfo) -> Iterator[Plot]:
    yield render_plot("history", "The search, with the best so far", sweep_plots.draw_history, trials, objective)
    if len(trials) > 2:
        yield render_plot("importance", "Which settings matter", sweep_plots.draw_importance, trials, keys, objective)
    for key in keys:
        name, caption = (
            f"slice-{key.replace('_', '-')}",
            f"Trials by {format_key(key)}, adjusted for the other settings",
        )
        yield render_plot(name, caption, sweep_plots.draw_slice, trials, key, objective)
    if {sweep_plots.WINDOW_KEY, sweep_plots.OVERLAP_KEY} <= set(keys):
        caption = f"{objective.label}: mean by window and overlap, adjusted for the other settings"
        yield render_plot("window-overlap", caption, sweep_plots.draw_window_heatmap, trials, objective)


def _format_legend_label(name: str) -> str:
    """The leading space stops Matplotlib from hiding a label that starts with an underscore."""
    return f" {shorten_text(name, MAX_LABEL_LENGTH)}"


def _count_legend_columns(names: Collection[str]) -> int:
    return 2 if all(len(name) <= MAX_TWO_COLUMN_LABEL_LENGTH for name in names) else 1


def _compute_height(legend_names: Collection[str]) -> float:
    return 2.7 + LEGEND_ROW_INCHES * math.ceil(len(legend_names) / _count_legend_columns(legend_names))


def _add_legend_below(axes: Axes, names: Collection[str]) -> None:
    axes.figure.legend(loc="outside lower center", ncols=_count_legend_columns(names), frameon=False, fontsize=7.5)


def _draw_differences(
    axes: Axes, variants: Sequence[VariantSummary], labels: list[list[str]], metric: MetricInfo
) -> None:
    differences, indices = [variant["differences"][metric.name] for variant in variants], range(len(variants))
    axes.errorbar([d["mean"] for d in differences], indices, xerr=[d["margin"] or 0 for d in differences], fmt="o")
    axes.set_yticks(indices, ["\n".join(lines) for lines in labels], fontsize=7.5)
    axes.axvline(0, color="gray", linewidth=0.8)
    axes.locator_params(axis="x", nbins=4)
    axes.set(xlabel=f"{metric.label}\n95% interval", ylim=(len(variants) - 0.5, -0.5))


def _draw_cost(
    axes: Axes,
    points: dict[str, tuple[float, float]],
    legend_names: list[str],
    front_names: list[str],
    cost: MetricInfo,
    objective: MetricInfo,
) -> None:
    if front := sorted(points[name] for name in front_names if name in points):
        axes.step(*zip(*front, strict=True), where="post", color="gray", linewidth=0.8)
    if unlabeled := [point for name, point in points.items() if name not in legend_names]:
        axes.plot(*zip(*unlabeled, strict=True), ".", color="gray", alpha=0.7)
    # Labels beside nearly equal points would overlap, so they go in a legend.
    for name, marker in zip(legend_names, cycle("os^"), strict=False):
        axes.plot(*points[name], marker, label=_format_legend_label(name))
    if legend_names:
        _add_legend_below(axes, legend_names)
    axes.set(xlabel=f"{cost.label} per clip", ylabel=objective.label)


def _compute_length_lines(records: Sequence[Record], metric: MetricInfo) -> dict[str, list[tuple[float, ...]]]:
    """Return the (frame count, mean score) points of each group of records that differ only in length."""
    lines: dict[str, list[tuple[float, ...]]] = {}
    for record in filter(lambda record: record.complete, records):
        if points := [(row["frames"], row[metric.name]) for row in record.rows if metric.name in row]:
            label = format_settings({key: value for key, value in record.changes.items() if key != "eval.frames"})
            lines.setdefault(label or "base", []).append(tuple(np.mean(points, axis=0)))
    return lines


def _draw_length(
    axes: Axes, lines: dict[str, list[tuple[float, ...]]], legend_names: list[str], metric: MetricInfo
) -> None:
    for name, means in lines.items():
        if name in legend_names:
            axes.plot(*zip(*sorted(means), strict=True), "o-", label=_format_legend_label(name))
        else:
            axes.plot(*zip(*sorted(means), strict=True), ".-", color="lightgray", linewidth=0.8, zorder=1)
    _add_legend_below(axes, legend_names)
    axes.set(xlabel="Frames", ylabel=metric.label)


def _draw_error_curves(axes: Axes, rows: dict[str, dict[str, Any]], best_name: str) -> None:
    for name, row in rows.items():
        frames = np.linspace(0, row["frames"] - 1, len(row["curve"]))
        axes.plot(frames, row["curve"], label=_format_legend_label(name), linewidth=1.8 if name == best_name else 1)
    starts = rows.get(best_name, {}).get("window_starts", [])
    line_width = min(1, 30 / (1 + len(starts)))
    axes.vlines(starts, 0, 1, "gray", ":", transform=axes.get_xaxis_transform(), linewidth=line_width)
    _add_legend_below(axes, rows)
    axes.set(xlabel="Frame", ylabel="RMS error in the hole (of 255)", ylim=(0, None))
