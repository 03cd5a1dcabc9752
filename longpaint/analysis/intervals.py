"""Means and paired differences. The sampling unit is the clip, since a clip's masks and seeds are not independent."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any, TypedDict

from scipy.special import stdtrit

Row = Mapping[str, Any]
IDENTICAL_VERDICT = "identical scores"


class Estimate(TypedDict):
    mean: float
    margin: float | None
    """Half the width of the confidence interval; None with a single clip."""


def _compute_group_means(group_key: str, rows: Iterable[Row], metric: str) -> list[float]:
    """With unequal weights, the means are rescaled about their weighted mean to linearize the ratio estimator."""
    groups = defaultdict(list)
    for row in rows:
        groups[row.get(group_key)].append((row[metric], row.get("weight", 1)))
    if not groups:
        return []
    means = [fmean([value for value, _ in pairs], [weight for _, weight in pairs]) for pairs in groups.values()]
    weights = [fmean(weight for _, weight in pairs) for pairs in groups.values()]
    if len(set(weights)) == 1:
        return means
    center, mean_weight = fmean(means, weights), fmean(weights)
    return [center + (mean - center) * weight / mean_weight for mean, weight in zip(means, weights, strict=True)]


def compute_clip_mean(rows: Iterable[Row], metric: str) -> float | None:
    means = _compute_group_means("clip", (row for row in rows if metric in row), metric)
    return fmean(means) if means else None


def _compute_squared_margin(values: Sequence[float], alpha: float) -> float:
    center, count = fmean(values), len(values)
    variance_of_mean = sum((value - center) ** 2 for value in values) / (count * (count - 1))
    return variance_of_mean * stdtrit(count - 1, 1 - alpha / 2) ** 2


def estimate_mean(
    rows: Sequence[Row], metric: str, alpha: float = 0.05, crossed_factor: str = "train_seed"
) -> Estimate | None:
    """Return the mean with a Student's t interval over clips, and also over `crossed_factor` if that varies."""
    rows = [row for row in rows if metric in row]
    clip_means, factor_means = (_compute_group_means(key, rows, metric) for key in ("clip", crossed_factor))
    if len(clip_means) < 2:
        return {"mean": clip_means[0], "margin": None} if clip_means else None
    # Each factor uses its own degrees of freedom, since there may be only two training seeds.
    squared_margins = (_compute_squared_margin(means, alpha) for means in (clip_means, factor_means) if len(means) > 1)
    return {"mean": fmean(clip_means), "margin": math.sqrt(sum(squared_margins))}


def estimate_paired_difference(
    rows: Sequence[Row], baseline: Sequence[Row], metric: str, alpha: float = 0.05
) -> Estimate | None:
    """Rows are paired by case, and by training seed where both sides have one."""
    baseline_by_case = defaultdict(list)
    for row in baseline:
        if metric in row:
            baseline_by_case[row["case"]].append(row)
    differences = []
    for row in rows:
        for other in baseline_by_case[row["case"]] if metric in row else ():
            seeds = {row.get("train_seed"), other.get("train_seed")} - {None}
            if len(seeds) < 2:
                factors = {"clip": row["clip"], "train_seed": next(iter(seeds), None), "weight": row.get("weight", 1)}
                differences.append(factors | {metric: row[metric] - other[metric]})
    return estimate_mean(differences, metric, alpha)


def get_verdict(difference: Estimate | None, direction: int) -> str:
    if difference and not difference["mean"] and not difference["margin"]:
        return IDENTICAL_VERDICT
    if difference is None or difference["margin"] is None:
        return "too few shared clips to tell"
    if abs(difference["mean"]) <= difference["margin"]:
        return "no detectable difference"
    return "better" if difference["mean"] * direction > 0 else "worse"
