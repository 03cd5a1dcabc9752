"""The `slurm` launcher, on a real cluster and with scripts in place of SLURM's commands."""

import os
import tempfile
from pathlib import Path

import pytest

from longpaint import LongpaintError, StudyConfig, compare, sweep
from tests.helpers import start_command
from tests.studies.slurm_cluster import run_command, start_cluster, wait_until
from tests.studies.support import create_study_config, create_sweep_config, read_scores, save_config

LAUNCH = {"launcher": "slurm", "slurm": {"gres": None, "cpus": 1}}


@pytest.fixture
def install_scripts(tmp_path, monkeypatch):
    def write_scripts(**bodies):
        (tmp_path / "bin").mkdir()
        for name, body in ({"srun": "", "squeue": "", "scancel": ""} | bodies).items():
            (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{body}\n")
            (tmp_path / "bin" / name).chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")

    return write_scripts


def test_jobs_that_end_without_a_result_fail_the_command(tmp_path, install_scripts):
    install_scripts(sbatch=f'cp "$1" {tmp_path}/script; echo Submitted batch job 7')
    config = create_study_config(references="grey", launcher="slurm", workers=3, slurm={"constraint": "a100|h100"})
    with pytest.raises(LongpaintError, match="cancelled or killed"):
        compare(config, tmp_path / "run")
    flags = {line.removeprefix("#SBATCH --") for line in (tmp_path / "script").read_text().splitlines()}
    assert {"array=0-2%3", "gres=gpu:1", "constraint='a100|h100'", "requeue", "time=240"} <= flags
    [log_directory] = (tmp_path / "run/.slurm").iterdir()
    assert log_directory.stat().st_mode & 0o077 == 0


def test_a_refused_submission_names_the_cause(tmp_path, install_scripts):
    install_scripts(sbatch="echo 'sbatch: error: invalid partition specified: x' >&2; exit 1")
    with pytest.raises(LongpaintError, match="invalid partition"):
        compare(create_study_config(references="grey", launcher="slurm"), tmp_path / "run")


def test_an_invalid_study_is_not_submitted(tmp_path, install_scripts):
    install_scripts(sbatch=f"touch {tmp_path}/submitted")
    with pytest.raises(LongpaintError, match="did you mean 'heun'"):
        compare(create_study_config(grid={"sampler.solver": ["huen"]}, launcher="slurm"), tmp_path / "run")
    assert [path.name for path in tmp_path.iterdir()] == ["bin"]


@pytest.mark.parametrize("value", ["gpu\necho", "gpu\n", "gpu --exclusive"])
def test_a_setting_stays_one_sbatch_argument(value):
    with pytest.raises(LongpaintError, match=r"slurm\.partition"):
        StudyConfig().updated({"slurm.partition": value})


@pytest.fixture(scope="module")
def cluster():
    with tempfile.TemporaryDirectory() as directory, start_cluster(Path(directory)):  # a socket's path must be short
        yield


def list_jobs(state):
    return run_command("squeue", "--noheader", "--array", "--partition=low", f"--states={state}", "--format=%i").split()


def start_pending_jobs():
    """SLURM holds a requeued job for two minutes."""
    for job_id in list_jobs("PENDING"):
        run_command("scontrol", "update", f"JobId={job_id}", "StartTime=now")


@pytest.mark.slow
def test_two_jobs_give_the_scores_of_one_process(tmp_path, cluster, computation_counts):
    config = create_study_config(grid={"seed": [0, 1, 2]})
    run_directory = compare(config.updated(LAUNCH | {"workers": 2}), tmp_path / "slurm")
    assert computation_counts["painting"] == 0
    assert len(list(run_directory.glob(".slurm/*/*_log.out"))) == 2
    assert (run_directory / "report.html").exists()
    expected = compare(config.updated({"cache.dir": tmp_path / "cold"}), tmp_path / "local")
    assert read_scores(run_directory) == read_scores(expected)


@pytest.mark.slow
def test_a_sweep_continues_after_preemption_and_after_its_time_limit(tmp_path, cluster):
    config = create_sweep_config(trials=2, train={"steps": 60, "save_every": 5})
    run_directory = tmp_path / "slurm"
    process = start_command("sweep", save_config(config.updated(LAUNCH), tmp_path), "--out", run_directory)

    def list_checkpoints():
        return set(run_directory.glob("adapters/*/last.ckpt"))

    def wait_for_job(is_ready):
        wait_until(lambda: start_pending_jobs() or is_ready() or not process.is_alive())
        assert process.is_alive()

    wait_for_job(list_checkpoints)
    first_checkpoints = list_checkpoints()
    run_command("srun", "--partition=high", "--cpus-per-task=2", "true")
    wait_for_job(lambda: list_checkpoints() - first_checkpoints)
    run_command("scancel", "--signal=USR2", *list_jobs("RUNNING"))  # SLURM sends it before the time limit
    wait_until(lambda: start_pending_jobs() or not process.is_alive())
    assert process.exitcode == 0
    [log] = [path.read_text() for path in run_directory.glob(".slurm/*/*_log.out")]
    assert (log.count("Starting with"), "DUE TO PREEMPTION" in log, "Requeued job" in log) == (3, True, True)
    expected = sweep(config.updated({"cache.dir": tmp_path / "cold"}), tmp_path / "local")
    assert read_scores(run_directory) == read_scores(expected)
