"""Estimate what each varied setting does to each metric, adjusted for the other settings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product
from typing import Any, TypedDict

import numpy as np

from longpaint.analysis import power
from longpaint.analysis.design import Factor, Matrix, count_combinations, list_factors, select_design_records
from longpaint.analysis.records import Record, Results
from longpaint.analysis.regression import Observations, Regression, collect_observations
from longpaint.analysis.saturation import exclude_saturated_cases

HEADLINE_METRICS = ("hole_psnr", "lpips", "seam", "flicker")
MIN_TARGET_FRACTION = 0.5
"""Sample sizes are planned for the observed effect, but for at least this fraction of the detectable one."""


class Effect(TypedDict):
    metric: str
    level: dict[str, Any]
    effect: float
    margin: float | None
    """Half the width of the 95% interval; None with a single clip."""
    is_detected: bool
    """Whether it is significant after the correction for multiple tests. Only headline metrics are tested."""
    train_fraction: float | None
    """The fraction of the training steps, if only partly trained adapters could be compared."""


@dataclass(frozen=True)
class _Estimate:
    metric: str
    level: dict[str, Any]
    effect: float
    components: power.Components
    train_fraction: int | None = None


@dataclass(frozen=True)
class _Rung:
    """The scores after one fraction of the training steps; None stands for all of them."""

    train_fraction: int | None
    observations: list[Observations]
    sample: tuple[int, float] | None


def estimate_effects(results: Results) -> dict[str, Any]:
    """Return the `effects` entry of summary.json, as docs/effects.md describes it."""
    trials, checkpoints = select_design_records(results), _select_checkpoints(results)
    records = [*trials, *checkpoints]
    factors, names = list_factors(results, records, len(trials)), _list_measured_metrics(results, records)
    if not factors or results.objective not in names:
        return {"metrics": [], "settings": [], "interactions": [], "assumes_additivity": False, "contributions": {}}
    headline, cost = _select_headline_metrics(results, names)
    families = [headline[:1], headline[1:], cost]
    design = np.hstack([factor.columns for factor in factors])
    rungs = [_create_rung(results, part, records, factors, names) for part in (trials, checkpoints) if part]
    owners = np.repeat(np.arange(len(factors)), [factor.columns.shape[1] for factor in factors])
    fits = [(rung, Regression(part, design, rung.sample)) for rung in rungs for part in rung.observations]
    objective_rung, objective_fit = next(pair for pair in fits if results.objective in pair[1].observations.metrics)
    settings = []
    for index, factor in enumerate(factors):
        contrasts = _embed_columns(factor.contrasts, owners == index)
        estimates = _select_estimates(fits, contrasts, factor, names)
        primary = [estimate for estimate in estimates if estimate.metric == results.objective]
        is_missing = [all(estimate.level is not level for estimate in primary) for level in factor.levels]
        aliased = objective_fit.find_aliased_columns(contrasts[is_missing]).any(0)
        settings.append(
            {
                "baseline": factor.baseline,
                "is_range": factor.is_range,
                "effects": _test_estimates(estimates, families),
                "unestimated": [level for level, missing in zip(factor.levels, is_missing, strict=True) if missing],
                "confounded_with": [key for i in sorted(set(owners[aliased]) - {index}) for key in factors[i].baseline],
                "has_seed_variance": all("training seed" in estimate.components for estimate in primary),
                "power": _plan_samples(primary),
            }
        )
    return {
        "metrics": headline + cost,
        "settings": settings,
        "interactions": _estimate_interactions(factors, design, objective_rung, results.objective),
        "assumes_additivity": len(factors) > 1 and objective_fit.is_incomplete and not objective_fit.lack_of_fit,
        "contributions": _compute_contributions(records, factors, owners, objective_fit, results.objective),
    }


def _list_measured_metrics(results: Results, records: Sequence[Record]) -> list[str]:
    present = {name for record in records for row in record.rows for name in row}
    return [name for name in dict.fromkeys([results.objective, *results.metrics]) if name in present]


def _select_headline_metrics(results: Results, names: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the quality metrics and the cost. FLOPs are preferred to seconds, which vary with the machine's load."""
    candidates = [results.objective, *(info.name for info in results.plugin_metrics), *HEADLINE_METRICS]
    costs = [name for name in (results.pareto, "tflops", "nfe") if name in names and name != results.objective]
    return [name for name in dict.fromkeys(candidates) if name in names], [str(name) for name in costs[:1]]


def _select_checkpoints(results: Results) -> list[Record]:
    """Return the earliest rung's records. Only that rung has every adapter, whatever its scores were."""
    records = [record for record in results.checkpoints if record.rows and record.complete]
    earliest = min((record.rows[0]["train_fraction"] for record in records), default=None)
    return [record for record in records if record.rows[0]["train_fraction"] == earliest]


def _create_rung(
    results: Results, members: Sequence[Record], records: Sequence[Record], factors: Sequence[Factor], names: list[str]
) -> _Rung:
    """`members` is a part of `records`, which are the rows of the factors' columns."""
    rows_by_id = {id(r): kept.rows for r, kept in zip(members, exclude_saturated_cases(members), strict=True)}
    row_sets = [rows_by_id.get(id(record), []) for record in records]
    clip_counts = np.array([len({row["clip"] for row in rows}) for rows in row_sets])
    varied = [factor for factor in factors if np.ptp(factor.columns[clip_counts > 0], axis=0).any()]
    # A comparison's variants were chosen by its author, and a search's trials are a sample of the combinations.
    sample = (int((clip_counts == clip_counts.max()).sum()), count_combinations(varied)) if results.searched else None
    return _Rung(members[0].rows[0].get("train_fraction"), list(collect_observations(row_sets, names)), sample)


def _embed_columns(values: Matrix, is_selected: Any) -> Matrix:
    return values @ np.eye(len(is_selected))[is_selected]


def _select_estimates(
    fits: Sequence[tuple[_Rung, Regression]], contrasts: Matrix, factor: Factor, names: list[str]
) -> list[_Estimate]:
    """For each level and metric, take the most trained rung that gives an interval."""
    selected: dict[tuple[int, int], _Estimate] = {}
    for rung, fit in fits:
        for index, metric, effect, components in fit.estimate_contrasts(contrasts, factor.changes_training):
            key = names.index(metric), index
            if key not in selected or (components and not selected[key].components):
                selected[key] = _Estimate(metric, factor.levels[index], effect, components, rung.train_fraction)
    return [selected[key] for key in sorted(selected)]


def _test_estimates(estimates: Sequence[_Estimate], families: Sequence[Sequence[str]]) -> list[Effect]:
    """Apply the Benjamini-Hochberg correction within each family of metrics."""
    from statsmodels.stats.multitest import fdrcorrection

    is_detected = np.zeros(len(estimates), bool)
    for family in families:
        if indices := [index for index, e in enumerate(estimates) if e.metric in family and e.components]:
            p_values = [power.compute_p_value(estimates[i].effect, estimates[i].components) for i in indices]
            is_detected[indices] = fdrcorrection(p_values, power.ALPHA)[0]
    return [
        Effect(
            metric=estimate.metric,
            level=estimate.level,
            effect=estimate.effect,
            margin=power.compute_margin(estimate.components) if estimate.components else None,
            is_detected=bool(detected),
            train_fraction=estimate.train_fraction,
        )
        for estimate, detected in zip(estimates, is_detected, strict=True)
    ]


def _plan_samples(estimates: Sequence[_Estimate]) -> dict[str, Any] | None:
    """Describe the sensitivity of the level with the largest observed effect."""
    if not (tested := [estimate for estimate in estimates if estimate.components]):
        return None
    largest = max(tested, key=lambda estimate: abs(estimate.effect))
    detectable = power.compute_detectable_effect(largest.components, len(tested))
    target = min(detectable, max(abs(largest.effect), MIN_TARGET_FRACTION * detectable))
    required = power.find_required_sample_sizes(largest.components, len(tested), target)
    return {"detectable": detectable, "target": target, "required": required}


def _estimate_interactions(factors: Sequence[Factor], design: Matrix, rung: _Rung, objective: str) -> list[Effect]:
    """Return differences of the objective's effects, for the pairs whose every combination can be estimated."""
    observations = next(part for part in rung.observations if objective in part.metrics)
    observations = replace(
        observations, metrics=[objective], scores=observations.scores[:, [observations.metrics.index(objective)]]
    )
    estimates: list[_Estimate] = []
    for first, second in combinations(factors, 2):
        columns = np.einsum("ri,rj->rij", first.columns, second.columns).reshape(len(design), -1)
        if design.shape[1] + columns.shape[1] >= len(design) or not columns.any(0).all():
            continue
        fit = Regression(observations, np.hstack([design, columns]), rung.sample)
        contrasts = np.pad(np.kron(first.contrasts, second.contrasts), ((0, 0), (design.shape[1], 0)))
        if fit.find_aliased_columns(contrasts).any():
            continue
        levels, changes_training = (
            [a | b for a, b in product(first.levels, second.levels)],
            first.changes_training or second.changes_training,
        )
        estimates += [
            _Estimate(metric, levels[index], effect, components, rung.train_fraction)
            for index, metric, effect, components in fit.estimate_contrasts(contrasts, changes_training)
            # An incomplete search needs spare trials to distinguish one interaction from the others.
            if not fit.is_incomplete or fit.lack_of_fit
        ]
    return _test_estimates(estimates, [[objective]])


def _compute_contributions(
    records: Sequence[Record], factors: Sequence[Factor], owners: Any, fit: Regression, objective: str
) -> dict[str, dict[str, float | None]]:
    """Return what each factor adds to each complete trial's objective, relative to the mean of those trials."""
    indices = [index for index, record in enumerate(records) if record.complete and record.trial is not None]
    contributions: dict[str, dict[str, float | None]] = {records[index].name: {} for index in indices}
    for owner, factor in enumerate(factors if indices else []):
        rows = _embed_columns(factor.columns[indices] - factor.columns[indices].mean(0), owners == owner)
        is_estimable = not fit.find_aliased_columns(rows).any()
        values = rows @ fit.coefficients[:, fit.observations.metrics.index(objective)]
        for entry, value in zip(contributions.values(), values, strict=True):
            entry[factor.name] = float(value) if is_estimable else None
    return contributions
