"""Find the settings that a run varied, and code them as the columns of a regression."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from longpaint.analysis.records import Record, Results, is_setting_used, is_training_key
from longpaint.core.dotted_keys import get_nested_value

Matrix = NDArray[np.float64]
KEY_SEPARATOR = " + "
MAX_DEGREE, MAX_SWEPT_LEVEL_COUNT = 3, 8
REPORTED_QUANTILES = (0, 1 / 3, 2 / 3, 1)
_UNUSED: Any = object()
"""The value of a setting that cannot affect a record, such as λ without training."""


@dataclass(frozen=True)
class Factor:
    """One setting, or several that always change together."""

    baseline: dict[str, Any]
    levels: list[dict[str, Any]]
    """The values whose effects are reported, without the baseline."""
    columns: Matrix
    """(record, column). The baseline's row is zero."""
    contrasts: Matrix
    """(level, column)."""
    is_range: bool = False

    @property
    def name(self) -> str:
        return KEY_SEPARATOR.join(self.baseline)

    @property
    def changes_training(self) -> bool:
        return any(key == "adapter" or is_training_key(key) for key in self.baseline)


def select_design_records(results: Results) -> list[Record]:
    """Return a sweep's trials, or a comparison's variants without its references. Merged runs share no design."""
    records = [record for record in results.records if record.rows and not record.failure and results.verb != "report"]
    if results.searched:
        return [record for record in records if record.trial is not None]
    return [r for r in records if r.changes.keys() != {"method"} or _is_ablated_method(r)]


def _is_ablated_method(record: Record) -> bool:
    return record.changes["method"] == "model" or record.name.startswith("method = ")


def list_factors(results: Results, records: Sequence[Record], trial_count: int) -> list[Factor]:
    """Return a factor for each setting with several values in `records`. `trial_count` limits a range's degree."""
    baselines, ranges, groups = {}, {}, dict[tuple[int, ...], list[str]]()
    keys = results.searched or dict.fromkeys(key for record in records for key in record.changes)
    values = {key: _list_values(records, key, bool(results.searched)) for key in keys}
    for key in keys:
        distinct = list({repr(value): value for value in values[key] if value is not _UNUSED}.values())
        if len(distinct) < 2:
            continue
        is_numeric = all(type(value) in (int, float) for value in distinct)
        # Records of formats 1 and 2 do not say which keys were ranges.
        is_range = key in results.ranges or bool(results.searched and len(distinct) > MAX_SWEPT_LEVEL_COUNT)
        is_range &= is_numeric and len(distinct) > MAX_DEGREE and key not in ("seed", "train.seed")
        # The first trial has the best adapter, against which inert values would look worse. Checkpoints are unselected.
        first_values = [get_nested_value(record.config, key) for record in results.checkpoints[:1]]
        distinct = sorted(distinct, key=first_values.__contains__, reverse=True)
        baselines[key] = _select_baseline(distinct, get_nested_value(results.base_config, key), is_range)
        values[key] = [baselines[key] if value is _UNUSED else value for value in values[key]]
        if is_range:
            ranges[key] = results.ranges.get(key, False)
        else:
            labels = list(map(repr, values[key]))
            groups.setdefault(tuple(map(labels.index, labels)), []).append(key)
    factors = [_code_levels({key: values[key] for key in group}, baselines) for group in groups.values()]
    # Half of the remaining degrees of freedom are kept for measuring the lack of fit.
    free_count = trial_count - 1 - sum(len(factor.levels) for factor in factors)
    degree = min(MAX_DEGREE, max(1, free_count // max(1, 2 * len(ranges))))
    factors += [_code_range(key, values[key], baselines[key], is_log, degree) for key, is_log in ranges.items()]
    return sorted(factors, key=lambda factor: list(keys).index(next(iter(factor.baseline))))


def count_combinations(factors: Sequence[Factor]) -> float:
    return math.prod(math.inf if factor.is_range else len(factor.levels) + 1.0 for factor in factors)


def _list_values(records: Sequence[Record], key: str, is_searched: bool) -> list[Any]:
    """Variants that leave `key` unchanged share one level, even if its default depends on another setting."""
    unchanged = (r for r in records if not is_searched and key not in r.changes and is_setting_used(r.config, key))
    base_record = next(unchanged, None)
    return [
        get_nested_value((base_record if base_record and key not in record.changes else record).config, key)
        if is_setting_used(record.config, key)
        else _UNUSED
        for record in records
    ]


def _select_baseline(distinct: Sequence[Any], base_value: Any, is_range: bool) -> Any:
    if not is_range:
        return distinct[distinct.index(base_value) if base_value is not None and base_value in distinct else 0]
    is_inside = type(base_value) in (int, float) and min(distinct) <= base_value <= max(distinct)
    return base_value if is_inside else min(distinct)


def _code_levels(values: Mapping[str, Sequence[Any]], baselines: Mapping[str, Any]) -> Factor:
    first_key = next(iter(values))
    labels = list(map(repr, values[first_key]))
    levels = {label: {key: values[key][labels.index(label)] for key in values} for label in dict.fromkeys(labels)}
    baseline = levels.pop(repr(baselines[first_key]))
    if all(type(level[first_key]) in (int, float) for level in levels.values()):
        levels = dict(sorted(levels.items(), key=lambda item: item[1][first_key]))
    columns = np.array([[label == level for level in levels] for label in labels], float)
    return Factor(baseline, list(levels.values()), columns, np.eye(len(levels)))


def _code_range(key: str, values: Sequence[float], baseline: float, is_log: bool, degree: int) -> Factor:
    """Fit a polynomial, and report it at a few of the values that were tried."""
    distinct = sorted(set(values))
    reported = [v for q in REPORTED_QUANTILES if (v := distinct[round(q * (len(distinct) - 1))]) != baseline]
    positions = (np.log if is_log else np.array)([baseline, *values, *reported])
    basis = np.polynomial.legendre.legvander(2 * (positions - positions.min()) / np.ptp(positions) - 1, degree)[:, 1:]
    columns, contrasts = np.split(basis[1:] - basis[0], [len(values)])
    return Factor({key: baseline}, [{key: value} for value in reported], columns, contrasts, is_range=True)
