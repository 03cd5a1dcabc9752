"""Intervals against SciPy, and their coverage by simulation."""

from itertools import product

import numpy as np
import pytest
from scipy import stats

from longpaint.analysis.intervals import estimate_mean, estimate_paired_difference
from longpaint.analysis.records import Record, Results
from longpaint.analysis.summary import summarize_results

SIMULATION_COUNT = 1000


def create_rows(values, trained=False):
    """`values` has shape (clips, seeds). The seeds are training seeds if `trained`."""
    return [
        {
            "clip": clip,
            "mask": "",
            "case": (clip, 0 if trained else seed),
            "train_seed": seed if trained else None,
            "psnr": value,
        }
        for (clip, seed), value in np.ndenumerate(values)
    ]


def test_differences_are_paired_over_clips_not_seeds():
    a, b = np.random.default_rng(0).normal(size=(2, 5, 3))
    difference = estimate_paired_difference(create_rows(a), create_rows(b)[::-1], "psnr")
    expected = stats.ttest_rel(a.mean(1), b.mean(1)).confidence_interval()
    assert (difference["mean"] - difference["margin"], difference["mean"] + difference["margin"]) == pytest.approx(
        tuple(expected)
    )
    assert estimate_paired_difference(create_rows(a[:1]), create_rows(b), "psnr")["margin"] is None


def test_variance_equals_the_exhaustive_bootstrap_variance():
    values = np.array([1.0, 2.5, 7.0, 3.0])
    standard_error = np.mean(list(product(values, repeat=4)), axis=1).std() * np.sqrt(4 / 3)
    assert estimate_mean(create_rows(values[:, None]), "psnr")["margin"] == pytest.approx(
        stats.t.ppf(0.975, 3) * standard_error
    )


@pytest.mark.parametrize("clips", [3, 8, 30])
@pytest.mark.parametrize("shape", ["normal", "heavy-tailed", "skewed"])
def test_interval_coverage_with_correlated_seeds(clips, shape):
    rng, covered_count = np.random.default_rng(clips), 0
    draw = {"normal": rng.standard_normal, "heavy-tailed": lambda size: rng.standard_t(3, size)}.get(
        shape, lambda size: rng.gamma(4, 0.5, size) - 2
    )
    for _ in range(SIMULATION_COUNT):
        baseline = rng.normal(20, 2.8, (clips, 1)) + rng.normal(0, 0.1, (clips, 4))
        better = baseline + 0.2 + 0.3 * draw((clips, 1)) + rng.normal(0, 0.1, (clips, 4))
        difference = estimate_paired_difference(create_rows(better), create_rows(baseline), "psnr")
        covered_count += abs(difference["mean"] - 0.2) <= difference["margin"]
    assert 0.92 < covered_count / SIMULATION_COUNT < 0.98


@pytest.mark.parametrize("seeds", [2, 3, 5])
def test_interval_coverage_with_training_seed_variance(seeds):
    rng, covered_count = np.random.default_rng(seeds), 0
    for _ in range(SIMULATION_COUNT):
        a, b = (rng.normal(0, 0.3, (1, seeds)) + rng.normal(0, 0.1, (10, seeds)) for _ in range(2))
        difference = estimate_paired_difference(create_rows(a, trained=True), create_rows(b, trained=True), "psnr")
        covered_count += abs(difference["mean"]) <= difference["margin"]
    assert covered_count / SIMULATION_COUNT > 0.93


def test_familywise_error_rate_over_ten_equal_variants():
    rng, false_positive_count = np.random.default_rng(0), 0
    for _ in range(400):
        clips = rng.normal(20, 2.8, (6, 1))
        records = [Record(str(seed), {}, {}, create_rows(clips + rng.normal(0, 0.3, (6, 2)))) for seed in range(10)]
        verdicts = {
            variant["verdict"] for variant in summarize_results(Results("compare", "psnr", records, {}, []))["variants"]
        }
        false_positive_count += bool(verdicts & {"better", "worse"})
    assert false_positive_count / 400 < 0.07


def test_frame_weights_give_the_ratio_estimator():
    values, frames = np.array([1.0, 2, 6, 3]), np.array([10, 40, 20, 30])
    rows = [{"clip": index, "x": x, "weight": n} for index, (x, n) in enumerate(zip(values, frames, strict=True))]
    mean = np.average(values, weights=frames)
    error = np.std(frames * (values - mean), ddof=1) / frames.mean() / 2
    assert estimate_mean(rows, "x") == pytest.approx({"mean": mean, "margin": 3.1824 * error}, rel=1e-4)
