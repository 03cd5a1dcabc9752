"""Decide whether a sweep stops a trial early."""

import math
from collections.abc import Collection, Sequence
from itertools import count, takewhile
from typing import Any

from longpaint.analysis.intervals import estimate_paired_difference, get_verdict
from longpaint.analysis.records import Record
from longpaint.analysis.saturation import exclude_saturated_cases
from longpaint.analysis.summary import find_pareto_front, rank_records
from longpaint.metrics.names import METRICS, MetricInfo
from longpaint.studies.settings import SearchSettings

MIN_CLIP_COUNT, MIN_COMPETITOR_COUNT = 3, 2
REDUCTION_FACTOR = 3
"""A rung promotes one in this many, and the next rung has this many times the steps or clips."""
MIN_HALVING_CLIP_COUNT = 4
PRUNING_ALPHA = 0.1
"""Two-sided, so each test prunes an equally good trial with probability 0.05."""
Rows = list[dict[str, Any]]


def get_constraint_violations(rows: Rows, settings: SearchSettings) -> dict[str, float]:
    """Return by how much the most expensive case exceeds each limit."""
    return {name: max((row.get(name, 0) for row in rows), default=0) - limit for name, limit in settings.limits.items()}


def exceeds_limits(rows: Rows, settings: SearchSettings) -> bool:
    return any(violation > 0 for violation in get_constraint_violations(rows, settings).values())


def select_promoted(records: Sequence[Record], objective: MetricInfo) -> list[int]:
    """Return the indices of the best third of the complete records, best first."""
    ranked = rank_records(records, objective)
    indices = {id(record): index for index, record in enumerate(records)}
    return [indices[id(record)] for record in ranked[: math.ceil(len(ranked) / REDUCTION_FACTOR)]]


def list_clip_rungs(settings: SearchSettings, clip_count: int) -> list[int]:
    """Return the clip counts after which the best third of trials continue: 1, 3, 9... up to half of the clips."""
    if not settings.prune or settings.pareto or clip_count < MIN_HALVING_CLIP_COUNT:
        return []
    return list(takewhile(lambda rung: 2 * rung <= clip_count, (REDUCTION_FACTOR**power for power in count())))


def get_stop_reason(
    rows: Rows,
    finished: Sequence[Record],
    settings: SearchSettings,
    objective: MetricInfo,
    total_clip_count: int,
    adapter: str | None = None,
    rungs: Collection[int] = (),
) -> str | None:
    """Return why a trial with these `rows` stops, or None. `rungs` are from `list_clip_rungs`, if they apply to it.

    Halving compares only trials with the same `adapter`: a few clips rank samplers well, and adapters badly.
    """
    for name, violation in get_constraint_violations(rows, settings).items():
        if violation > 0:
            return f"over the limit on {name} by {violation:.3g}"
    current, *finished = exclude_saturated_cases([Record("current", {}, {}, rows), *finished])
    rows = current.rows
    clip_count, cost = len({row["clip"] for row in rows}), settings.pareto
    is_rung = settings.halving and 1 < clip_count < total_clip_count and clip_count.bit_count() == 1
    competitors = [record for record in finished if record.adapter == adapter]
    if clip_count in rungs:
        feasible = [record for record in competitors if not exceeds_limits(record.rows, settings)]
        if _is_outside_best(rows, feasible, objective, REDUCTION_FACTOR):
            return f"pruned after {clip_count} clip{'s' * (clip_count > 1)}, outside the best third"
    if is_rung and _is_outside_best(rows, competitors, objective, 2):
        return f"pruned after {clip_count} clips, in the worse half"
    if not settings.prune or not MIN_CLIP_COUNT <= clip_count < total_clip_count:
        return None
    for best in (
        find_pareto_front(finished, objective, METRICS[cost]) if cost else rank_records(finished, objective)[:1]
    ):
        extra_cost = estimate_paired_difference(rows, best.rows, cost) if cost else None
        difference = estimate_paired_difference(rows, best.rows, objective.name, PRUNING_ALPHA)
        if get_verdict(difference, objective.direction) == "worse" and not (extra_cost and extra_cost["mean"] < 0):
            return f"pruned after {clip_count} clips, behind {best.name}"
    return None


def _is_outside_best(rows: Rows, finished: Sequence[Record], objective: MetricInfo, divisor: int) -> bool:
    """Return whether 1 / `divisor` of the trials that scored at least these cases are better on them."""
    differences = (
        estimate_paired_difference(rows, r.rows, objective.name) for r in finished if len(r.rows) >= len(rows)
    )
    is_behind = [difference["mean"] * objective.direction < 0 for difference in differences if difference]
    return len(is_behind) >= MIN_COMPETITOR_COUNT and divisor * sum(is_behind) >= len(is_behind)
