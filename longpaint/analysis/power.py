"""Combine the sources of an estimate's variance into an interval, and find the sample sizes that would narrow it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

from scipy.special import stdtr, stdtrit

ALPHA, POWER = 0.05, 0.8
MAX_SAMPLE_SIZE = 10_000


@dataclass(frozen=True)
class VarianceComponent:
    variance: float
    degrees_of_freedom: float
    sample_size: int
    population_size: float = math.inf

    def increase_sample(self) -> Self:
        """Return the component that is expected of a sample that is about a tenth larger."""
        size = int(min(self.sample_size + max(1, self.sample_size // 10), self.population_size))
        old_factor, new_factor = (max(0, 1 / count - 1 / self.population_size) for count in (self.sample_size, size))
        return replace(
            self,
            variance=self.variance * new_factor / old_factor,
            degrees_of_freedom=self.degrees_of_freedom + size - self.sample_size,
            sample_size=size,
        )


Components = Mapping[str, VarianceComponent]
"""By the unit that is sampled: 'clip', 'training seed' or 'complete trial'."""


def _combine_components(components: Components) -> tuple[float, float]:
    """Return the standard error and its degrees of freedom.

    Satterthwaite's formula squares the fractions. With two training seeds its intervals are too narrow.
    """
    variance = sum(part.variance for part in components.values())
    if not variance:
        return 0, 1
    inverse = sum(part.variance / variance / part.degrees_of_freedom for part in components.values())
    return math.sqrt(variance), 1 / inverse


def compute_margin(components: Components) -> float:
    error, degrees_of_freedom = _combine_components(components)
    return float(error * stdtrit(degrees_of_freedom, 1 - ALPHA / 2))


def compute_p_value(effect: float, components: Components) -> float:
    error, degrees_of_freedom = _combine_components(components)
    return float(2 * stdtr(degrees_of_freedom, -abs(effect) / error) if error else not effect)


def compute_detectable_effect(components: Components, test_count: int) -> float:
    """Return the true effect that one of `test_count` tests detects with probability `POWER`."""
    error, degrees_of_freedom = _combine_components(components)
    return float(error * stdtrit(degrees_of_freedom, [1 - ALPHA / 2 / test_count, POWER]).sum())


def find_required_sample_sizes(components: Components, test_count: int, effect: float) -> dict[str, int]:
    """Return the sample sizes that must grow for `effect` to become detectable."""
    planned = dict(components)
    while compute_detectable_effect(planned, test_count) > effect:
        unit = max(planned, key=lambda unit: compute_margin({unit: planned[unit]}))
        if planned[unit].sample_size > MAX_SAMPLE_SIZE:
            return {}
        planned[unit] = planned[unit].increase_sample()
    return {unit: part.sample_size for unit, part in planned.items() if part != components[unit]}
