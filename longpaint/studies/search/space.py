"""A search space over dotted keys."""

import json
import math
from collections.abc import Iterator, Mapping
from typing import Any, Self

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from pydantic import model_validator

from longpaint.core.errors import LongpaintError
from longpaint.core.settings import Settings
from longpaint.studies.settings import SweepConfig
from longpaint.studies.variant_lists import iterate_combinations

Point = dict[str, Any]


class Interval(Settings):
    """A range to search. It is of integers if the setting is, or for a plugin's argument, if both ends are."""

    low: int | float
    high: int | float
    log: bool = False

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("low must be below high, and above 0 on a log scale")
        return self


class Space:
    """Points hold Optuna's parameter values; `get_changes` converts one to settings."""

    def __init__(self, config: SweepConfig) -> None:
        if not config.tuning.space:
            raise LongpaintError("space: there is nothing to search; give {key: [choices]}")
        self.distributions: dict[str, BaseDistribution] = {}
        self.levels: dict[str, list[Any]] = {}
        """Every choice of a list, and both ends of a range."""
        self.ranges: dict[str, bool] = {}
        """For each key with a range, whether its scale is logarithmic."""
        self._values: dict[tuple[str, Any], Any] = {}
        for key, entry in config.flatten_keys(config.tuning.space).items():
            if isinstance(entry, list) and entry:
                self._add_choices(config, key, entry)
            elif isinstance(entry, dict) and entry.keys() >= {"low", "high"}:
                self._add_range(config, key, entry)
            else:
                raise LongpaintError(f"space: {key} must be a list of choices or {{low: a, high: b}}")

    @property
    def grid_size(self) -> int:
        return math.prod(map(len, self.levels.values()))

    def get_changes(self, point: Mapping[str, Any]) -> dict[str, Any]:
        return {key: self._values.get((key, point[key]), point[key]) for key in self.distributions}

    def iterate_grid(self) -> Iterator[Point]:
        return iterate_combinations(self.levels)

    def iterate_points_with(self, key: str, value: Any, offset: int) -> Iterator[Point]:
        """Yield the grid points with this value. `offset` rotates the order of the other keys' levels."""
        rotated = {
            k: levels[offset % len(levels) :] + levels[: offset % len(levels)] for k, levels in self.levels.items()
        }
        return iterate_combinations(rotated | {key: [value]})

    def _add_choices(self, config: SweepConfig, key: str, choices: list[Any]) -> None:
        for choice in choices:
            value = config.updated({key: choice}).get_value(key)
            # Optuna stores only scalars.
            self._values[key, json.dumps(value) if isinstance(value, list | dict) else value] = value
        self.levels[key] = [label for owner, label in self._values if owner == key]
        self.distributions[key] = CategoricalDistribution(self.levels[key])

    def _add_range(self, config: SweepConfig, key: str, entry: dict[str, Any]) -> None:
        if config.tuning.search == "grid":
            raise LongpaintError(f"space: a grid needs a list of choices for {key}, not a range")
        try:
            interval = Interval(low=0, high=1).updated(entry)
        except LongpaintError as error:
            raise LongpaintError(f"space: {key}: {error}") from None
        low, high = self.levels[key] = [
            config.updated({key: end}).get_value(key) for end in (interval.low, interval.high)
        ]
        if type(low) not in (int, float):
            raise LongpaintError(f"space: {key} is not a number; give a list of choices")
        distribution = IntDistribution if isinstance(low, int) and isinstance(high, int) else FloatDistribution
        self.distributions[key] = distribution(low, high, interval.log)
        self.ranges[key] = interval.log
