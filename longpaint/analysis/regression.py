"""Regress scores on settings within each clip, and estimate the variance due to clips, training seeds and trials."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from longpaint.analysis.design import Matrix
from longpaint.analysis.intervals import Row
from longpaint.analysis.power import Components, VarianceComponent

Indices = NDArray[np.intp]
TOLERANCE = 1e-8


@dataclass(frozen=True)
class Observations:
    """One observation is a record's mean over the masks and noise seeds of one clip, with one training seed."""

    metrics: list[str]
    record_indices: Indices
    clip_indices: Indices
    seed_indices: Indices
    weights: Matrix
    scores: Matrix
    """(observation, metric)."""


def collect_observations(row_sets: Sequence[Sequence[Row]], metrics: Sequence[str]) -> Iterator[Observations]:
    """Group the metrics that have the same observations, so that they share one fit. `row_sets` is by record."""
    seeds = {row.get("train_seed") for rows in row_sets for row in rows} - {None} or {0}
    clips, groups = dict[str, int](), defaultdict(list)
    for record_index, rows in enumerate(row_sets):
        for row in rows:
            # A record without training is compared with every training seed of the others.
            for seed in seeds if row.get("train_seed") is None else [row["train_seed"]]:
                key = record_index, clips.setdefault(row["clip"], len(clips)), seed
                groups[key].append([row.get("weight", 1), *map(row.get, metrics)])
    if not groups:
        return
    table = np.array([values for group in groups.values() for values in group], float)
    starts, keys = np.cumsum([0, *map(len, groups.values())])[:-1], np.array(list(groups))
    sums, counts = np.add.reduceat(np.nan_to_num(table), starts), np.add.reduceat(np.isfinite(table) * 1, starts)
    means, patterns = sums / np.maximum(1, counts), defaultdict(list)
    for column in range(1, table.shape[1]):
        patterns[(counts[:, column] > 0).tobytes()].append(column)
    for columns in patterns.values():
        if (is_present := counts[:, columns[0]] > 0).any():
            record_indices, clip_indices, seed_indices = keys[is_present].T
            names, present = [metrics[column - 1] for column in columns], means[is_present]
            weights = present[:, 0] / present[:, 0].mean()
            yield Observations(names, record_indices, clip_indices, seed_indices, weights, present[:, columns])


def _sum_groups(values: Matrix, indices: Indices, count: int = 0) -> Matrix:
    sums = np.zeros((count or indices.max() + 1, *values.shape[1:]))
    np.add.at(sums, indices, values)
    return sums


def _decompose_gram_matrix(gram: Matrix) -> tuple[Matrix, Matrix]:
    """Return the nonzero eigenvalues and their eigenvectors."""
    values, vectors = np.linalg.eigh(gram)
    return values[values > TOLERANCE], vectors[:, values > TOLERANCE]


class Regression:
    """Least squares with an intercept for each pair of clip and training seed.

    Args:
        observations: The scores.
        design: (record, column).
        sample: For a search, the numbers of complete trials and of possible combinations.
    """

    def __init__(self, observations: Observations, design: Matrix, sample: tuple[int, float] | None = None) -> None:
        from statsmodels.regression.linear_model import OLS

        self.observations, self.design, self.sample = observations, design, sample
        self.is_incomplete = sample is not None and sample[0] < sample[1]
        self._shape = observations.clip_indices.max() + 1, observations.seed_indices.max() + 1
        self._blocks = observations.clip_indices * self._shape[1] + observations.seed_indices
        regressors, scores = map(self._center_blocks, (design[observations.record_indices], observations.scores))
        # In this basis the regressors have full rank, even if settings are confounded.
        self._basis = _decompose_gram_matrix(regressors.T @ regressors)[1]
        self._regressors = regressors @ self._basis
        self._pseudoinverse, parameters = np.zeros((0, len(scores))), np.zeros((0, scores.shape[1]))
        if self._basis.size:
            fit = OLS(scores, self._regressors, hasconst=False).fit()
            self._pseudoinverse, parameters = fit.model.pinv_wexog, fit.params.reshape(-1, scores.shape[1])
        self._residuals = scores - self._regressors @ parameters
        self.coefficients: Matrix = self._basis @ parameters
        """(column, metric)."""

    def find_aliased_columns(self, contrasts: Matrix) -> NDArray[np.bool_]:
        """Return (contrast, column). A contrast can be estimated if its row is all false."""
        return np.abs(contrasts - contrasts @ self._basis @ self._basis.T) > TOLERANCE**0.5

    def estimate_contrasts(
        self, contrasts: Matrix, changes_training: bool
    ) -> Iterator[tuple[int, str, float, Components]]:
        """Yield the index, metric, estimate and variance of each estimable contrast. One clip gives no variance.

        Both jackknives contain the noise of single observations. It is removed from the training seeds' variance,
        unless the contrasts compare different adapters: with few seeds, that would too often remove real variance.
        """
        observations, reduced = self.observations, contrasts @ self._basis
        influence = reduced @ self._pseudoinverse
        parts = {"clip": self._jackknife_groups(reduced, influence, observations.clip_indices)}
        if self._shape[1] > 1 and self._shape[0] > 1:
            variances, counts = self._jackknife_groups(reduced, influence, observations.seed_indices)
            shared_variances = 0 if changes_training else self._compute_crossed_variance(influence)
            parts["training seed"] = np.maximum(0, variances - shared_variances), counts
        sizes: Mapping[str, tuple[int, float]] = {
            "clip": (len(set(observations.clip_indices)), np.inf),
            "training seed": (int(self._shape[1]), np.inf),
            "complete trial": self.sample or (0, 0),
        }
        if self.sample and self.is_incomplete and self.lack_of_fit:
            record_variances, degrees_of_freedom = self.lack_of_fit
            loadings = _sum_groups((influence * np.sqrt(observations.weights)).T, observations.record_indices)
            variances = np.outer((loadings**2).sum(0), record_variances) * (1 - self.sample[0] / self.sample[1])
            parts["complete trial"] = variances, np.full(len(contrasts), degrees_of_freedom)
        # Rounding errors would otherwise give a setting that changes nothing a tiny but significant effect.
        resolutions = TOLERANCE * np.abs(observations.scores).max(0)
        estimates = contrasts @ self.coefficients
        estimates[np.abs(estimates) <= resolutions] = 0
        for index in map(int, np.flatnonzero(~self.find_aliased_columns(contrasts).any(1))):
            for column, metric in enumerate(observations.metrics):
                components = {
                    unit: VarianceComponent(
                        float(variances[index, column]) * bool(variances[index, column] > resolutions[column] ** 2),
                        float(degrees[index]),
                        *sizes[unit],
                    )
                    for unit, (variances, degrees) in parts.items()
                    if degrees[index]
                }
                yield index, metric, float(estimates[index, column]), components if "clip" in components else {}

    def _center_blocks(self, values: Matrix) -> Matrix:
        weights = self.observations.weights[:, None]
        sums, totals = (_sum_groups(array, self._blocks)[self._blocks] for array in (values * weights, weights))
        return (values - sums / totals) * np.sqrt(weights)

    def _jackknife_groups(self, contrasts: Matrix, influence: Matrix, groups: Indices) -> tuple[Matrix, Matrix]:
        """Return the delete-one-group variance (contrast, metric), and each contrast's degrees of freedom.

        If every record has every group, these give the paired t interval. The usual cluster-robust variance is too
        small for a few clips. A contrast that depends on a single group gets 0 degrees of freedom.
        """
        gram, squares = self._regressors.T @ self._regressors, np.zeros((len(contrasts), self._residuals.shape[1]))
        is_replicated = np.ones(len(contrasts), bool)
        for group in np.unique(groups):
            regressors, residuals = self._regressors[groups == group], self._residuals[groups == group]
            values, vectors = _decompose_gram_matrix(gram - regressors.T @ regressors)
            is_replicated &= np.abs(contrasts - contrasts @ vectors @ vectors.T).sum(1) < TOLERANCE**0.5
            squares += ((contrasts @ vectors / values) @ vectors.T @ (regressors.T @ residuals)) ** 2
        # Pruned trials give some clips more influence, which lowers the effective number of clips.
        fractions = _sum_groups(influence.T**2, groups)
        counts = np.maximum(2, fractions.sum(0) ** 2 / np.maximum((fractions**2).sum(0), np.finfo(float).tiny))
        return squares * (1 - 1 / counts)[:, None], (counts - 1) * is_replicated

    def _compute_crossed_variance(self, influence: Matrix) -> Matrix:
        """Return the variance that the jackknives over clips and over training seeds both contain."""
        clip_count, seed_count = self._shape
        terms = np.zeros((clip_count * seed_count, len(influence), self._residuals.shape[1]))
        for block in np.unique(self._blocks):
            terms[block] = influence[:, self._blocks == block] @ self._residuals[self._blocks == block]
        terms = terms.reshape(clip_count, seed_count, *terms.shape[1:])
        centered = terms - terms.mean(0) - terms.mean(1, keepdims=True)
        return (centered**2).sum((0, 1)) * clip_count * seed_count / ((clip_count - 1) * (seed_count - 1))

    @cached_property
    def lack_of_fit(self) -> tuple[Matrix, float] | None:
        """The variance of the records' own deviations from the model, by metric, and its degrees of freedom.

        Interactions cause such deviations. They repeat on every clip, so a jackknife over clips misses them. The
        covariance between the residuals of different clips' own regressions measures them.
        """
        observations, record_count = self.observations, len(self.design)
        projections = np.zeros((record_count, record_count))
        sums, squares, rank = np.zeros((record_count, len(observations.metrics))), np.zeros(()), 0
        for clip in np.unique(observations.clip_indices):
            is_selected = (observations.clip_indices == clip) & (observations.seed_indices == 0)
            indices = observations.record_indices[is_selected]
            regressors = np.column_stack([np.ones(len(indices)), self.design[indices]])
            values, vectors = _decompose_gram_matrix(regressors.T @ regressors)
            orthonormal = regressors @ vectors / np.sqrt(values)
            projection = np.eye(len(indices)) - orthonormal @ orthonormal.T
            residuals = projection @ observations.scores[is_selected]
            projections[np.ix_(indices, indices)] += projection
            sums[indices] += residuals
            squares, rank = squares + (residuals**2).sum(0), rank + len(indices) - len(values)
        if (norm := (projections**2).sum()) - rank < TOLERANCE**0.5:
            return None
        return np.maximum(0, (sums**2).sum(0) - squares) / (norm - rank), float(rank**2 / norm)
