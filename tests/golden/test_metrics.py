"""Metrics, benchmark rows and benchmark masks equal those of the release."""

import numpy as np
import pytest

from longpaint.core.versions import METRIC_VERSIONS
from tests.golden.cases import MASK_KINDS, STUDY_CASES, export_masks, run_study_case, score_fixed_result
from tests.golden.support import FIXTURE_DIRECTORY, assert_scores_match, load_arrays, read_json

EXPECTED = read_json(FIXTURE_DIRECTORY / "metrics.json")
VFID_BY_VERSION = {2: {"euler": 0.0147538, "heun": 0.0391547}}
"""The release computed version 1. Existing entries never change."""
for variant, vfid in VFID_BY_VERSION[METRIC_VERSIONS["vfid"]].items():
    EXPECTED["studies"]["solvers"]["means"][variant]["vfid"] = vfid


def test_scores_of_fixed_result_match_release():
    actual = score_fixed_result()
    for name, expected in EXPECTED["scores"].items():
        assert actual[name].keys() == expected.keys()
        assert_scores_match(actual[name], expected, tolerance=1e-4)


@pytest.mark.parametrize("name", STUDY_CASES)
def test_benchmark_scores_match_release(name):
    actual, expected = run_study_case(name), EXPECTED["studies"][name]
    for actual_row, expected_row in zip(actual["rows"], expected["rows"], strict=True):
        assert_scores_match(actual_row, expected_row, get_tolerance(expected_row["variant"]))
    for variant, means in expected["means"].items():
        assert_scores_match(actual["means"][variant], means, get_tolerance(variant))


def get_tolerance(variant):
    """OpenCV's optical flow can differ between builds."""
    return 2e-2 if variant == "flow propagation" else 2e-3


def test_exported_masks_match_release():
    masks = export_masks()
    for kind in MASK_KINDS:
        expected = np.unpackbits(load_arrays("masks", kind)["bits"], axis=-1).astype(bool)
        # Glyph edges depend on the FreeType version in Pillow.
        tolerance = 0.05 * expected.sum(axis=(1, 2)) if kind == "subtitles" else 0
        assert ((masks[kind] != expected).sum(axis=(1, 2)) <= tolerance).all(), kind
