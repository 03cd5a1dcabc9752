"""Draw the plots of a sweep."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from longpaint.analysis.design import KEY_SEPARATOR
from longpaint.core.dotted_keys import get_nested_value
from longpaint.metrics.names import MetricInfo
from longpaint.reports.formatting import VariantSummary, format_axis_label, format_key, format_value

WINDOW_KEY, OVERLAP_KEY = "sampler.window", "sampler.overlap"
MAX_GROUP_COUNT, MAX_ANNOTATED_CELLS, MAX_HORIZONTAL_TICK_CHARACTERS = 8, 42, 40


def _list_values(variants: Sequence[VariantSummary], key: str) -> list[Any]:
    return [get_nested_value(variant["config"], key) for variant in variants]


def _is_numeric(values: Sequence[Any]) -> bool:
    return all(type(value) in (int, float) for value in values)


def _compute_group_means(scores: Sequence[float], groups: Sequence[Any]) -> dict[Any, float]:
    """`groups` has a sortable label for each score."""
    grouped = defaultdict(list)
    for score, group in zip(scores, groups, strict=True):
        grouped[group].append(score)
    return {group: fmean(grouped[group]) for group in sorted(grouped)}


def adjust_scores(trials: Sequence[VariantSummary], keys: Collection[str], objective: MetricInfo) -> list[float]:
    """Subtract the fitted effects of all settings but `keys`. The result is empty if they cannot be separated."""
    others = [name for name in trials[0]["contributions"] if not set(name.split(KEY_SEPARATOR)) <= set(keys)]
    if any(trials[0]["contributions"][name] is None or set(name.split(KEY_SEPARATOR)) & set(keys) for name in others):
        return []
    return [trial["means"][objective.name] - sum(trial["contributions"][name] for name in others) for trial in trials]


def _draw_confounded_notice(axes: Axes) -> None:
    axes.text(0.5, 0.5, "Too few complete trials\nto separate the settings", ha="center", va="center")
    axes.set_axis_off()


def draw_history(axes: Axes, trials: Sequence[VariantSummary], objective: MetricInfo) -> None:
    numbers, scores = [trial["trial"] for trial in trials], np.array([t["means"][objective.name] for t in trials])
    axes.plot(numbers, scores, "o")
    axes.step(numbers, objective.direction * np.maximum.accumulate(objective.direction * scores), where="post")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="Trial", ylabel=objective.label)


def draw_slice(axes: Axes, trials: Sequence[VariantSummary], key: str, objective: MetricInfo) -> None:
    if not (scores := adjust_scores(trials, [key], objective)):
        _draw_confounded_notice(axes)
        return
    values = _list_values(trials, key)
    is_numeric = _is_numeric(values)
    categories = {text: index for index, text in enumerate(sorted(set(map(repr, values))))}
    positions = values if is_numeric else [categories[repr(value)] for value in values]
    means = _compute_group_means(scores, positions)
    axes.plot(positions, scores, "o", alpha=0.6)
    if len(means) <= MAX_GROUP_COUNT:
        axes.plot(list(means), list(means.values()), "_", markersize=22, mew=2)
    if not is_numeric or all(np.diff(list(means)) >= np.ptp(positions) / MAX_GROUP_COUNT):  # labels must not overlap
        labels = {x: format_axis_label(format_value(value)) for x, value in zip(positions, values, strict=True)}
        is_crowded = len(labels) * max(map(len, labels.values())) > MAX_HORIZONTAL_TICK_CHARACTERS
        axes.set_xticks(list(labels), labels.values(), rotation=20 * is_crowded, ha="right" if is_crowded else "center")
    axes.margins(x=0.12)
    axes.set(xlabel=format_key(key), ylabel=objective.label)


def draw_window_heatmap(axes: Axes, trials: Sequence[VariantSummary], objective: MetricInfo) -> None:
    if not (scores := adjust_scores(trials, [WINDOW_KEY, OVERLAP_KEY], objective)):
        _draw_confounded_notice(axes)
        return
    pairs = list(zip(_list_values(trials, WINDOW_KEY), _list_values(trials, OVERLAP_KEY), strict=True))
    means = _compute_group_means(scores, pairs)
    windows, overlaps = (sorted({pair[axis] for pair in means}) for axis in (0, 1))
    cells = np.array([[means.get((window, overlap), np.nan) for window in windows] for overlap in overlaps])
    image = axes.imshow(cells, origin="lower", aspect="auto", cmap="Blues" if objective.direction > 0 else "Blues_r")
    for (row, column), value in np.ndenumerate(cells):
        if cells.size <= MAX_ANNOTATED_CELLS and not np.isnan(value):
            color = "white" if sum(image.to_rgba(np.array(value))[:3]) < 1.6 else "black"
            axes.text(column, row, f"{value:.{objective.decimals}f}", ha="center", va="center", color=color)
    for set_ticks, values in ((axes.set_xticks, windows), (axes.set_yticks, overlaps)):
        indices = range(0, len(values), 1 + len(values) // 12)
        set_ticks(indices, [str(values[index]) for index in indices])
    if cells.size > MAX_ANNOTATED_CELLS:
        axes.figure.colorbar(image, label=objective.label)
    axes.set(xlabel="Window (frames)", ylabel="Overlap (frames)")


def draw_lambda_tradeoff(axes: Axes, variants: Sequence[VariantSummary]) -> None:
    for metric, label in (("raw_hole_psnr", "hole"), ("raw_known_psnr", "known region")):
        scored = [variant for variant in variants if metric in variant["means"]]
        means = _compute_group_means([v["means"][metric] for v in scored], _list_values(scored, "loss.lambda"))
        scores = np.array(list(means.values()))
        axes.plot(list(means), scores - scores[:1], "o-", label=label)
    axes.figure.legend(loc="outside lower center", ncols=2, frameon=False)
    axes.set(xlabel="λ", ylabel="Change (dB)")


def draw_importance(axes: Axes, trials: Sequence[VariantSummary], keys: Sequence[str], objective: MetricInfo) -> None:
    """Draw each setting's fitted variance, as a fraction of the sum of these and the residual variance."""
    if not (residuals := adjust_scores(trials, [], objective)):
        _draw_confounded_notice(axes)
        return
    variances = {
        name: np.var([trial["contributions"][name] for trial in trials]) for name in trials[0]["contributions"]
    }
    variances |= {key: 0 for key in keys if all(key not in name.split(KEY_SEPARATOR) for name in variances)}
    fractions = np.array(list(variances.values())) / ((sum(variances.values()) + np.var(residuals)) or 1)
    labels = [format_axis_label(KEY_SEPARATOR.join(map(format_key, name.split(KEY_SEPARATOR)))) for name in variances]
    axes.bar_label(axes.barh(range(len(labels)), fractions, tick_label=labels), fmt="%.2f", padding=2)
    axes.set(xlabel="Fraction of variance explained", xlim=(0, 1.1))
    axes.invert_yaxis()
