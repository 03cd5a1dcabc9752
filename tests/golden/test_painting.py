"""Frames painted by the small models equal those of the release."""

from itertools import combinations

import pytest

from tests.golden.cases import PAINTING_CASES, run_painting_case
from tests.golden.support import find_frame_mismatch, load_arrays


@pytest.mark.parametrize("name", [name for name in PAINTING_CASES if not name.startswith("tiny-")])
def test_frames_match_release(name):
    actual, expected = run_painting_case(name), load_arrays("painting", name)
    assert find_frame_mismatch(actual, expected, PAINTING_CASES[name].uses_optical_flow) is None


def test_tolerance_distinguishes_all_cases():
    """Otherwise a case would pass even if its setting were ignored."""
    summaries = {name: load_arrays("painting", name) for name in PAINTING_CASES}
    equal_pairs = [
        (first, second)
        for first, second in combinations(summaries, 2)
        if not find_frame_mismatch(
            summaries[first], summaries[second], any(PAINTING_CASES[n].uses_optical_flow for n in (first, second))
        )
    ]
    assert equal_pairs == []
