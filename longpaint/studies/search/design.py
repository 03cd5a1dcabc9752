"""Find the trials without which the settings' effects could not be separated."""

from collections.abc import Sequence

import numpy as np

from longpaint.studies.search.space import Point, Space


def is_design_point(point: Point, earlier_points: Sequence[Point], space: Space) -> bool:
    """Return whether `point` raises the rank of the main-effects design matrix of `earlier_points`.

    No score is read, so the trials that this exempts from halving are not a selection of the better ones.
    """
    matrix = np.array([_encode_point(each, space) for each in (*earlier_points, point)])
    return not earlier_points or bool(np.linalg.matrix_rank(matrix) > np.linalg.matrix_rank(matrix[:-1]))


def _encode_point(point: Point, space: Space) -> list[float]:
    """Return an intercept, an indicator for each choice, and a linear and a quadratic term for each range."""
    row = [1.0]
    for key, levels in space.levels.items():
        if key in space.ranges:
            position = (point[key] - levels[0]) / (levels[1] - levels[0])
            row += [position, position**2]
        else:
            row += [float(point[key] == level) for level in levels]
    return row
