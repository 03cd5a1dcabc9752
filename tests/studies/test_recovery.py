"""A resumed study retries what may have been transient, and a failure shows in the exit status."""

import signal
import subprocess
import sys
import time

import optuna
import psutil
import pytest
import torch

from longpaint import LongpaintError, compare, sweep
from longpaint.models.wan.backbone import WanBackbone
from tests.studies.support import create_study_config, create_sweep_config, read_scores, read_variants, save_config

WINDOWS = {"sampler.window": [9, 17]}


@pytest.fixture
def limit_memory(monkeypatch):
    """Makes windows of more than three latents run out of memory, unless blocks are offloaded."""
    compute = WanBackbone.compute_branch_velocities

    def compute_with_limit(backbone, x, *arguments):
        if x.shape[2] > 3 and not backbone.model.config.offload:
            raise torch.OutOfMemoryError
        return compute(backbone, x, *arguments)

    monkeypatch.setattr(WanBackbone, "compute_branch_velocities", compute_with_limit)


@pytest.mark.parametrize("verb", [compare, sweep])
def test_resuming_with_offload_retries_only_what_ran_out_of_memory(
    tmp_path, monkeypatch, limit_memory, computation_counts, verb
):
    monkeypatch.chdir(tmp_path)
    config = (
        create_study_config(grid=WINDOWS, adapter="train") if verb is compare else create_sweep_config(space=WINDOWS)
    )
    run_directory = verb(config)
    assert [variant["failure"] for variant in read_variants(run_directory).values()] == [None, "out of memory"]
    computation_counts.clear()
    resumed_config = config.updated({"offload": True, "train.checkpointing": True, "cache.dir": tmp_path / "cold"})
    assert verb(resumed_config) == run_directory
    assert (computation_counts["training"], computation_counts["painting"]) == (0, 2)
    assert read_scores(run_directory) == read_scores(verb(resumed_config, "uninterrupted"))
    if verb is sweep:
        study = optuna.load_study(study_name="sweep", storage=f"sqlite:///{run_directory / 'study.db'}")
        assert [trial.state.name for trial in study.trials] == ["COMPLETE"] * 2


def test_a_variant_that_sets_a_memory_key_is_measured_separately(tmp_path):
    assert list(read_variants(compare(create_study_config(ablate={"offload": [True]}), tmp_path))) == [
        "base",
        "offload = True",
    ]


def test_a_killed_worker_fails_the_command_after_its_work_is_finished(tmp_path):
    def kill_worker(stage, done, total):
        for child in psutil.Process().children() if (stage, done) == ("variants", 0) else ():
            if "longpaint.studies.worker_main" in child.cmdline():
                child.kill()

    with pytest.raises(LongpaintError, match="worker exited with status -9"):
        compare(create_study_config(grid=WINDOWS, workers=2), tmp_path, kill_worker)
    assert len(read_scores(tmp_path)) == 4
    assert (tmp_path / "report.html").exists()


def test_sigterm_exits_non_zero_and_keeps_finished_trials(tmp_path, computation_counts):
    config = create_sweep_config(adapter="default", space={"seed": {"low": 0, "high": 9999}}, trials=9999)
    command = [sys.executable, "-m", "longpaint", "sweep", save_config(config, tmp_path), "--out", tmp_path / "run"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while not (tmp_path / "run/.locks/trial-2").exists():
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(signal.SIGTERM)
    assert process.returncode == 128 + signal.SIGTERM
    trial_count = len(
        read_variants(sweep(config.updated({"trials": 2, "cache.dir": tmp_path / "cold"}), tmp_path / "run"))
    )
    assert computation_counts["painting"] <= 2 < 2 * trial_count
