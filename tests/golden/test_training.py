"""Weights after five training steps equal those of the release."""

from itertools import combinations

import numpy as np
import pytest

from tests.golden.cases import TRAINING_CASES, run_training_case
from tests.golden.support import WEIGHT_TOLERANCE, assert_weights_match, compute_weight_error, load_arrays


@pytest.mark.parametrize("name", TRAINING_CASES)
def test_weights_match_release(name):
    actual, expected = run_training_case(name), load_arrays("training", name)
    if "basis_row" in expected:
        np.testing.assert_allclose(actual["scale"], expected["scale"], rtol=1e-3)
        np.testing.assert_allclose(np.abs(actual["basis_row"]), np.abs(expected["basis_row"]), atol=1e-3)
        if (actual["basis_row"] * expected["basis_row"] < 0).any():
            pytest.skip("this LAPACK build gives the codec's eigenvectors other signs, so training differs")
    assert_weights_match(actual, expected)


def test_tolerance_distinguishes_all_cases():
    """Otherwise a case would pass even if its setting were ignored."""
    summaries = {name: load_arrays("training", name) for name in TRAINING_CASES}
    equal_pairs = [
        (first, second)
        for first, second in combinations(summaries, 2)
        if np.array_equal(summaries[first]["layout"], summaries[second]["layout"])
        and compute_weight_error(summaries[first], summaries[second]) < 10 * WEIGHT_TOLERANCE
    ]
    assert equal_pairs == []
