"""Propose the next trial. Settings that are invalid or repeat a trial never become one."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import optuna
from optuna.distributions import CategoricalDistribution
from optuna.samplers import RandomSampler, TPESampler
from optuna.trial import FrozenTrial

from longpaint.core.errors import LongpaintError
from longpaint.core.hashing import derive_seed
from longpaint.evaluation.variants import ModelPool, Variant, create_variant
from longpaint.metrics.names import METRICS
from longpaint.metrics.scoring import get_metric_table
from longpaint.studies.search.space import Point, Space
from longpaint.studies.settings import SweepConfig

TPE_ATTEMPTS, RANDOM_ATTEMPTS = 5, 200
"""Proposals to try for a new and valid setting: first by TPE, then at random."""
STARTUP_TRIAL_COUNT = 5
LOOKAHEAD_COUNT = 30
DEFAULT_TRIAL_COUNT = 12
MAX_CANDIDATE_COUNT = 10**9
"""Keeps the corrected confidence level below 1 in floating point."""


class Proposer:
    def __init__(self, config: SweepConfig, pool: ModelPool) -> None:
        self.config, self.space, self.pool, settings = config, Space(config), pool, config.tuning
        objective = config.find_objective(get_metric_table(config.shared.eval.scoring))
        metrics = [objective, *([METRICS[settings.pareto]] if settings.pareto else [])]
        self.targets = [info.name for info in metrics]
        self.directions: list[Any] = ["maximize" if info.direction > 0 else "minimize" for info in metrics]
        self.trial_budget = settings.trials or (
            None if settings.hours or settings.search == "grid" else DEFAULT_TRIAL_COUNT
        )
        self.covering_points: list[Point] = []
        """Valid points that together include every listed choice and both ends of each range."""
        for key, levels in self.space.levels.items():
            for index, value in enumerate(levels):
                if all(point[key] != value for point in self.covering_points):
                    self._add_covering_point(key, value, index)
        self._variant_keys: dict[str, str | None] = {}

    def create_variant(self, point: Mapping[str, Any], name: str = "trial") -> Variant:
        return create_variant(name, self.space.get_changes(point), self.config.shared, self.pool)

    def propose_point(
        self,
        past_trials: Sequence[FrozenTrial],
        is_ready: Callable[[Variant], bool] = lambda _: True,
        redirect_point: Callable[[Point], Point] = lambda point: point,
    ) -> Point | None:
        """Return a new point. It depends only on the seed and the arguments, so a resumed sweep proposes the same.

        Args:
            past_trials: All trials so far.
            is_ready: A point that is not ready is deferred if one of the next `LOOKAHEAD_COUNT` is.
            redirect_point: Replaces a point that would be pruned at once. If the replacement is not new either, the
                point is proposed only when none of the next `LOOKAHEAD_COUNT` is of more use.
        """
        excluded_keys = {self._get_variant_key(trial.params) for trial in past_trials} | {None}
        deferred_point, pruned_point, skipped_count = None, None, 0
        for candidate in self._generate_candidates(past_trials):
            if self._get_variant_key(point := redirect_point(candidate)) not in excluded_keys:
                if is_ready(self.create_variant(point)):
                    return point
                deferred_point, skipped_count = deferred_point or point, skipped_count + 1
            elif point != candidate and self._get_variant_key(candidate) not in excluded_keys:
                pruned_point, skipped_count = pruned_point or candidate, skipped_count + 1
            if skipped_count == LOOKAHEAD_COUNT:
                break
        return deferred_point or pruned_point

    def count_candidates(self, trial_count: int) -> int:
        """Return how many points the winner was selected from, for the Bonferroni correction.

        TPE steers toward points that happen to score well on these clips, so it selects from the whole space. A range
        counts as one level for each trial.
        """
        if self.config.tuning.search != "tpe" or trial_count <= max(STARTUP_TRIAL_COUNT, len(self.covering_points)):
            return trial_count
        distributions = self.space.distributions.values()
        level_counts = (
            len(d.choices) if isinstance(d, CategoricalDistribution) else trial_count for d in distributions
        )
        return min(MAX_CANDIDATE_COUNT, math.prod(level_counts))

    def _add_covering_point(self, key: str, value: Any, index: int) -> None:
        errors = []
        for point in islice(self.space.iterate_points_with(key, value, index), RANDOM_ATTEMPTS):
            try:
                self.create_variant(point)
            except LongpaintError as error:
                errors.append(error)
            else:
                self.covering_points.append(point)
                return
        # One end of a range may be invalid, but not both.
        if isinstance(self.space.distributions[key], CategoricalDistribution) or (index and not self.covering_points):
            raise LongpaintError(f"space: no trial can have {key} = {value}: {errors[0]}")

    def _generate_candidates(self, past_trials: Sequence[FrozenTrial]) -> Iterator[Point]:
        if (search := self.config.tuning.search) == "grid":
            yield from self.space.iterate_grid()
            return
        yield from self.covering_points
        seed = derive_seed("search", self.config.shared.paint.seed, len(past_trials)) % 2**32
        for use_tpe in [True, False] if search == "tpe" else [False]:
            sampler = TPESampler(n_startup_trials=STARTUP_TRIAL_COUNT, seed=seed) if use_tpe else RandomSampler(seed)
            study = optuna.create_study(sampler=sampler, directions=self.directions)
            study.add_trials(map(_strip_attributes, past_trials) if use_tpe else [])
            for _ in range(TPE_ATTEMPTS if use_tpe else RANDOM_ATTEMPTS):
                yield study.ask(self.space.distributions).params
        yield from islice(self.space.iterate_grid(), 50 * RANDOM_ATTEMPTS)

    def _get_variant_key(self, point: Point) -> str | None:
        """Return None for an invalid point."""
        if (label := repr(sorted(point.items()))) not in self._variant_keys:
            try:
                self._variant_keys[label] = self.create_variant(point).key
            except LongpaintError:
                self._variant_keys[label] = None
        return self._variant_keys[label]


def _strip_attributes(trial: FrozenTrial) -> FrozenTrial:
    """Optuna would deep-copy a trial's attributes for every proposal."""
    names = ("state", "values", "params", "distributions", "intermediate_values", "constraints")
    return optuna.trial.create_trial(**{name: getattr(trial, name) for name in names})
