"""Successive halving of a sweep's adapters over training steps.

At a rung, an adapter has had a fraction of its training. All adapters are scored there on every clip with the same
other settings, so that their differences are paired, and the best third is promoted to train on.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import pairwise
from pathlib import Path
from typing import Self

from longpaint.analysis.records import Record
from longpaint.core.errors import LongpaintError
from longpaint.evaluation.variants import TRAINING_PREFIXES, Variant
from longpaint.studies.search.proposal import Proposer
from longpaint.studies.search.pruning import REDUCTION_FACTOR, select_promoted
from longpaint.studies.search.space import Point
from longpaint.studies.study import Study

MAX_RUNG_COUNT = 2
MIN_RUNG_STEPS = 30
"""On validation clips, wan-nano's ranking of λ was wrong after 10 steps and right after 30."""


@dataclass
class Candidate:
    """One combination of the training settings."""

    variant: Variant
    """With the first covering point's other settings."""
    training_values: Point
    adapter_path: Path
    """Of the fully trained adapter."""
    records: dict[Fraction, Record] = field(default_factory=dict)
    """By rung."""
    has_diverged: bool = False


class AdapterPruner:
    """Its decisions are a function of the stored records, so that workers and resumed runs agree."""

    def __init__(self, study: Study, proposer: Proposer, rungs: Sequence[Fraction]) -> None:
        self.study, self.proposer, self.rungs = study, proposer, rungs
        self._cases = [replace(case, saves_video=False) for case in study.cases]
        self._candidates: dict[str, Candidate | None] = {}

    @classmethod
    def create_if_applicable(cls, study: Study, proposer: Proposer) -> Self | None:
        """Return None if the space has few adapters or steps, or adapters that differ in more than their training."""
        space, points = proposer.space, proposer.covering_points
        keys = _select_training_values(points[0]).keys()
        adapter_count = math.inf if keys & space.ranges.keys() else math.prod(len(space.levels[key]) for key in keys)
        variants = list(map(proposer.create_variant, points))
        step_count = min((variant.config.training.train.steps or 0) * variant.trains for variant in variants)
        divisors = (REDUCTION_FACTOR**power for power in range(MAX_RUNG_COUNT, 0, -1))
        rungs = [Fraction(1, n) for n in divisors if n <= adapter_count and step_count >= n * MIN_RUNG_STEPS]
        pruner = cls(study, proposer, rungs)
        for point, variant in zip(points, variants, strict=True) if rungs else ():
            candidate = pruner._get_candidate(point)
            if not candidate or candidate.variant.training_key != variant.training_key:
                return None
        return pruner if rungs else None

    def run_first_rungs(self, past_points: Iterable[Point]) -> None:
        """Compare the adapters of the covering points before any trial, so that none is trained for being the first."""
        candidates = self._list_candidates(self.proposer.covering_points)
        self._score_candidates(self._list_candidates([*self.proposer.covering_points, *past_points]), self.rungs[0])
        for previous_rung, rung in pairwise(self.rungs):
            self._score_candidates(candidates := self._select_promoted(candidates, previous_rung), rung)

    def update_candidates(self, points: Sequence[Point], records: Iterable[Record]) -> None:
        """Read what other workers have stored. `points` are those of all trials, and `records` the finished ones."""
        for candidate in self._list_candidates(points):
            for rung in (rung for rung in self.rungs if rung not in candidate.records):
                if record := self.study.load_record(self._create_rung_variant(candidate, rung), self._cases):
                    candidate.records[rung] = record
        for record in records:
            if record.failure and not record.adapter and (failed := self._get_candidate(points[record.trial or 0])):
                failed.has_diverged = True

    def run_rungs(self, point: Point) -> str | None:
        """Train the point's adapter through the rungs. Return the reason to stop it, or None if it is promoted."""
        if not (candidate := self._get_candidate(point)):
            return None
        for rung in self.rungs:
            if rung not in candidate.records:
                self._score_candidates([candidate], rung)
            if self._is_pruned_at(candidate, rung):
                step = self._create_rung_variant(candidate, rung).stop_step
                return f"pruned after {step} of {candidate.variant.config.training.train.steps} training steps"
        return None

    def redirect_point(self, point: Point) -> Point:
        """If the point's adapter is pruned or has diverged, return the point with the best promoted adapter."""
        candidate = self._candidates.get(_format_label(point))
        if candidate and (candidate.has_diverged or any(self._is_pruned_at(candidate, rung) for rung in self.rungs)):
            for rung in reversed(self.rungs):
                if promoted := self._select_promoted(self._list_all(), rung):
                    return point | promoted[0].training_values
        return point

    def list_records(self) -> list[Record]:
        """Return the record of each adapter at each rung that it reached."""
        return [
            replace(
                record,
                name=variant.name,
                changes=variant.changes,
                rows=[row | {"train_steps": variant.stop_step, "train_fraction": float(rung)} for row in record.rows],
            )
            for candidate in self._list_all()
            for rung, record in sorted(candidate.records.items())
            for variant in [self._create_rung_variant(candidate, rung)]
        ]

    def _is_pruned_at(self, candidate: Candidate, rung: Fraction) -> bool:
        """An adapter that is fully trained is never pruned. One that failed at the rung fails as a trial."""
        record = candidate.records.get(rung)
        if not record or not record.complete or candidate.has_diverged or candidate.adapter_path.exists():
            return False
        promoted = self._select_promoted(self._list_all(), rung)
        return bool(promoted) and all(other is not candidate for other in promoted)

    def _select_promoted(self, candidates: Iterable[Candidate], rung: Fraction) -> list[Candidate]:
        """An adapter that diverges after its promotion is replaced by the next best."""
        scored = [each for each in candidates if rung in each.records and not each.has_diverged]
        indices = select_promoted([each.records[rung] for each in scored], self.study.objective)
        return [scored[index] for index in indices]

    def _score_candidates(self, candidates: Sequence[Candidate], rung: Fraction) -> None:
        variants = [self._create_rung_variant(candidate, rung) for candidate in candidates]
        runs = self.study.run_variants(variants, cases=self._cases)
        for candidate, (_, record) in zip(candidates, runs, strict=True):
            candidate.records[rung] = record

    def _create_rung_variant(self, candidate: Candidate, rung: Fraction) -> Variant:
        step = max(1, round((candidate.variant.config.training.train.steps or 0) * rung))
        return replace(candidate.variant, name=f"{candidate.variant.name} at step {step}", stop_step=step)

    def _list_all(self) -> list[Candidate]:
        return list(filter(None, self._candidates.values()))

    def _list_candidates(self, points: Iterable[Point]) -> list[Candidate]:
        return list(filter(None, {_format_label(point): self._get_candidate(point) for point in points}.values()))

    def _get_candidate(self, point: Point) -> Candidate | None:
        """Return None if the point's training settings are invalid with the first covering point's other settings."""
        if (label := _format_label(point)) not in self._candidates:
            values, name = _select_training_values(point), f"adapter {len(self._candidates)}"
            try:
                variant = self.proposer.create_variant(self.proposer.covering_points[0] | values, name)
                path = self.study.preparer.get_adapter_path(variant)
                self._candidates[label] = Candidate(self.study.keep_only_objective(variant), values, path)
            except LongpaintError:
                self._candidates[label] = None
        return self._candidates[label]


def _select_training_values(point: Point) -> Point:
    return {key: value for key, value in point.items() if key.startswith(TRAINING_PREFIXES)}


def _format_label(point: Point) -> str:
    return repr(sorted(_select_training_values(point).items()))
