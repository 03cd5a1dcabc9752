"""Frames painted by a tiny Wan equal those of the release. A separate file lets xdist balance the load."""

import pytest

from tests.golden.cases import PAINTING_CASES, run_painting_case
from tests.golden.support import find_frame_mismatch, load_arrays


@pytest.mark.parametrize("name", [name for name in PAINTING_CASES if name.startswith("tiny-")])
def test_frames_match_release(name):
    assert find_frame_mismatch(run_painting_case(name), load_arrays("painting", name)) is None
