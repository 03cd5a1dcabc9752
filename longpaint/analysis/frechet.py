"""The Fréchet distance between Gaussians fitted to two sets of features."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from longpaint.metrics.names import METRICS

Rows = Sequence[Mapping[str, Any]]


def compute_frechet_distance(first: ArrayLike, second: ArrayLike) -> float:
    """Exact also with fewer samples than features, where a matrix square root is unstable."""
    a, b = np.asarray(first, float), np.asarray(second, float)
    mean_term = np.square(a.mean(0) - b.mean(0)).sum()
    a, b = ((rows - rows.mean(0)) / np.sqrt(len(rows) - 1) for rows in (a, b))
    return max(0.0, float(mean_term + np.square(a).sum() + np.square(b).sum() - 2 * np.linalg.norm(a @ b.T, "nuc")))


def compute_set_scores(rows: Rows, names: Collection[str]) -> dict[str, float]:
    """Return the set-level metrics among `names` for which at least two rows have features."""
    return {
        name: compute_frechet_distance(*zip(*pairs, strict=True))
        for name, pairs in _collect_features(rows).items()
        if name in names and len(pairs) > 1
    }


def list_bias_notes(row_sets: Sequence[Rows]) -> Iterator[str]:
    """Name the set-level metrics whose covariance matrices are singular. `row_sets` has each variant's rows."""
    for name, pairs in max(map(_collect_features, row_sets), key=_count_pairs, default={}).items():
        label, count, feature_count = METRICS[name].label, len(pairs), len(pairs[0][0])
        if count <= feature_count:
            yield (
                f"{label} had {count} video{'s' * (count != 1)} for {feature_count} features, which is too few "
                f"to estimate it without bias. Compare it only with {label} on the same videos."
            )


def _count_pairs(features: Mapping[str, list[Any]]) -> int:
    return sum(map(len, features.values()))


def _collect_features(rows: Rows) -> dict[str, list[Any]]:
    """Return each set-level metric's pairs of truth and result features."""
    fields = {name: info.feature_field for name, info in METRICS.items() if info.feature_field}
    return {name: pairs for name, field in fields.items() if (pairs := [row[field] for row in rows if field in row])}
