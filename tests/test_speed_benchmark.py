"""Run the speed benchmark at a tiny size, so that internal changes cannot break it unnoticed."""

import json
import math
import time
from dataclasses import replace

import pytest

from benchmarks.speed import large, quality, sweeps
from benchmarks.speed.__main__ import ROWS, main, run_rows
from benchmarks.speed.profiling import profile_call
from benchmarks.speed.workload import TINY


def test_a_failing_row_stops_no_other_and_loses_its_earlier_result(tmp_path):
    (path := tmp_path / "speed.json").write_text(json.dumps([{"name": "score"}, {"name": "tempco"}]))
    rows = run_rows(["score", "exact"], lambda name: {"ours_s": 1 / (name != "score")}, path)
    assert list(rows) == ["exact"]
    assert json.loads(path.read_text()) == [{"name": "exact", "ours_s": 1}, {"name": "tempco"}]


def test_a_sample_counts_for_the_first_matching_stage():
    def run_inner():
        time.sleep(0.1)

    def run_outer():
        run_inner()
        time.sleep(0.4)

    _, _, profile = profile_call(run_outer, {"inner": ":run_inner", "outer": ":run_outer", "absent": ":run_absent"})
    assert profile["outer"] > profile["inner"] > 0 and "absent" not in profile


@pytest.mark.slow
@pytest.mark.parametrize("name", ROWS)
def test_each_row_measures_longpaint_and_its_baseline(name, clip_directory, tmp_path):
    assert main([name, "--tiny", "--only", "times", "--data", clip_directory, "--out", str(tmp_path)]) == 0
    [row] = json.loads((tmp_path / "speed.json").read_text())
    assert row["ours_s"] > 0 and row["baseline_s"] > 0
    if name == "exact":
        assert row["mean_error_of_255"] < 0.1 < row["hole_std_of_255"]
    if name == "score":
        assert row["max_error"] < 1e-4


@pytest.mark.slow
def test_the_plain_loop_repeats_the_work_that_the_extrapolation_counts():
    _, (_, durations) = sweeps.measure_baseline(TINY, "scenes", False)
    counts = {kind: len(values) for kind, values in durations.items()}
    assert counts == {"train": 3, "encode": 6, "evaluate first": 3, "evaluate": 3}


@pytest.mark.slow
@pytest.mark.parametrize("name", quality.CHANGES)
def test_each_quality_check_gives_finite_bounds(name):
    row = quality.check_quality(TINY, name)
    assert all(math.isfinite(row[key]) for key in ("hole_psnr", "lpips", "sharpness"))


@pytest.mark.slow
def test_a_sweep_of_every_setting_has_no_regret(monkeypatch):
    space = {"loss.lambda": [0.1, 0.9], "sampler.steps": [1, 2]}
    monkeypatch.setitem(sweeps.JOBS, "scenes", {"space": space, "eval.masks": "moving"})
    result = sweeps.measure_regret(replace(TINY, trial_count=4), "scenes", seed=1)
    assert (result["regret"], result["rank"]) == (0, 1) and result["random_regret"] > 0


@pytest.mark.slow
def test_the_14b_benchmark_saves_every_measurement(tmp_path):
    large.main(["--tiny", "--frames", "5", "--json", str(tmp_path / "rows.json")])
    *training, painting = json.loads((tmp_path / "rows.json").read_text())
    assert [row["non_default_settings"] for row in training] == list(large.TRAINING_CHANGES)
    assert painting["job"] == "painting 5 frames of 64x48"
