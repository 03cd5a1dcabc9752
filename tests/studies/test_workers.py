"""Sweeps that are killed, and sweeps that several processes share."""

import os
import random
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import optuna
import psutil
import psycopg
import pytest

from longpaint import compare, sweep
from longpaint.analysis.records import Results
from longpaint.evaluation.cache import StageCache
from longpaint.studies.settings import CacheSettings
from tests.helpers import find_program, start_command
from tests.studies.support import create_study_config, create_sweep_config, read_scores, read_variants, save_config


def list_cache_entries():
    return {path: path.stat().st_ino for path in StageCache(CacheSettings()).root.glob("*/*.entry")}


@pytest.mark.parametrize(("kill_count", "trial_count"), [(4, 6), pytest.param(20, 30, marks=pytest.mark.slow)])
def test_a_killed_sweep_keeps_finished_results(tmp_path, kill_count, trial_count):
    space = {"loss.lambda": [0.1, 0.5, 0.9], "sampler.window": [5, 9, 13], "sampler.shift": {"low": 1, "high": 5}}
    config = create_sweep_config(
        space=space, trials=trial_count, confirm=2, train={"steps": 6, "save_every": 2}, eval={"videos": 1}
    )
    command, rng, stored = ["sweep", save_config(config, tmp_path), "--out", tmp_path / "run"], random.Random(0), {}
    for kill in range(kill_count):
        process = start_command(*command)
        # Most kills wait for new work to be stored, so that they spread over the sweep on any machine.
        while kill % 4 and len(list_cache_entries()) == len(stored) and process.is_alive():
            time.sleep(0.005)
        time.sleep(rng.uniform(0, 0.05 if kill % 4 else 0.3))
        assert process.is_alive()
        process.kill()
        process.join()
        assert list_cache_entries().items() >= stored.items()
        stored = list_cache_entries()
    killed = sweep(config, tmp_path / "run")
    assert list_cache_entries().items() >= stored.items()
    assert read_scores(killed) == read_scores(
        sweep(config.updated({"cache.dir": tmp_path / "cold"}), tmp_path / "unbroken")
    )


@pytest.mark.slow
def test_two_worker_sweep_killed_twenty_times_equals_an_uninterrupted_one(tmp_path):
    """A grid without pruning, because otherwise the trials depend on which worker finishes first."""
    space = {"loss.lambda": [0.1, 0.5, 0.9], "sampler.window": [5, 9, 13], "sampler.shift": [*range(1, 13)]}
    config = create_sweep_config(space=space, search="grid", trials=None, prune=False, confirm=2, workers=2)
    config = config.updated({"train": {"steps": 6, "save_every": 2}})
    command, rng = ["sweep", save_config(config, tmp_path), "--out", tmp_path / "run"], random.Random(0)
    for _ in range(20):
        process = start_command(*command)
        # The main process is throttled while its worker imports torch, so that both have a trial when they are killed.
        while not (workers := list_busy_workers(process)):
            assert process.is_alive()
            time.sleep(0.01)
            if psutil.Process(process.pid).children():
                os.kill(process.pid, signal.SIGSTOP)
                time.sleep(0.5)
                os.kill(process.pid, signal.SIGCONT)
        entry_count = len(list_cache_entries()) + rng.randint(1, 12)  # spreads the kills over the sweep
        while len(list_cache_entries()) < entry_count and process.is_alive():
            time.sleep(0.005)
        time.sleep(rng.uniform(0, 0.05))
        assert process.is_alive()
        rng.choice([process, *workers]).kill()
        time.sleep(rng.uniform(0, 0.05))
        process.kill()
        process.join()
    expected = sweep(config.updated({"cache.dir": tmp_path / "cold", "workers": 1}), tmp_path / "unbroken")
    assert read_scores_by_settings(sweep(config, tmp_path / "run")) == read_scores_by_settings(expected)


def list_busy_workers(process):
    children = psutil.Process(process.pid).children()
    return [child for child in children if any(".locks/trial-" in file.path for file in child.open_files())]


def read_scores_by_settings(run_directory):
    results = Results.load(run_directory)
    records = (*results.records, *results.confirmation)
    return sorted((sorted(record.changes.items()), [row["fill_score"] for row in record.rows]) for record in records)


@pytest.mark.parametrize("verb", [pytest.param(compare, marks=pytest.mark.slow), sweep])
def test_two_workers_split_the_computation(tmp_path, computation_counts, verb):
    seeds = {"seed": [0, 1, 2]}
    config = (
        create_study_config(grid=seeds)
        if verb is compare
        else create_sweep_config(adapter="default", space=seeds, search="grid", trials=None)
    )

    def wait_for_other_worker(stage, done, total):
        deadline = time.monotonic() + 200
        while stage == "scoring" and len(list_cache_entries()) < 2 + 6 * 4 - 4 and time.monotonic() < deadline:
            time.sleep(0.1)

    shared = verb(config.updated({"workers": 2}), tmp_path / "two", wait_for_other_worker)
    assert computation_counts["painting"] == 2
    assert read_scores(shared) == read_scores(verb(config.updated({"cache.dir": tmp_path / "cold"}), tmp_path / "one"))


@pytest.fixture
def postgres_url():
    """A real server, on a socket in a temporary directory."""
    directory, programs = Path(tempfile.mkdtemp()), Path(find_program("initdb", "usr/lib/postgresql/*/bin")).parent
    user = "postgres" if os.geteuid() == 0 else None  # the server refuses to run as root
    if user:
        shutil.chown(directory, user)

    def run_program(name, *arguments):
        command = [programs / name, "-D", directory / "data", *arguments]
        subprocess.run(command, user=user, cwd=directory, check=True, stdout=subprocess.DEVNULL)

    run_program("initdb", "-U", "sweeper", "-A", "trust", "-E", "UTF8", "--no-sync")
    run_program(
        "pg_ctl", "-w", "-l", directory / "log", "-o", f"-k {directory} -c listen_addresses='' -c fsync=off", "start"
    )
    yield f"postgresql://sweeper@/postgres?host={directory}"
    run_program("pg_ctl", "-m", "immediate", "stop")
    shutil.rmtree(directory)


@pytest.mark.slow
def test_three_machines_share_a_study_and_one_is_killed(tmp_path, postgres_url):
    config = create_sweep_config(storage=postgres_url, trials=8, confirm=1, train={"steps": 12})
    file = save_config(
        config.updated(
            {"space": {"loss.lambda": [0.1, 0.9], "sampler.window": [5, 9, 13, 17], "sampler.overlap": [0]}}
        ),
        tmp_path,
    )

    def start_machine(name):
        return start_command("sweep", file, "--out", tmp_path / name, "--cache.dir", tmp_path / f"{name}-cache")

    def count_running_trials():
        with psycopg.connect(postgres_url) as connection:
            exists = connection.execute("SELECT to_regclass('trials')").fetchone()[0]
            return (
                connection.execute("SELECT count(*) FROM trials WHERE state = 'RUNNING'").fetchone()[0] if exists else 0
            )

    def wait_until(is_ready):
        while not is_ready():
            assert all(process.is_alive() for process in machines)
            time.sleep(0.01)

    # The first process is suspended, holding its trial, until the others have started.
    machines = [start_machine("a")]
    wait_until(count_running_trials)
    os.kill(machines[0].pid, signal.SIGSTOP)
    machines += [start_machine(name) for name in "bc"]
    try:
        wait_until(lambda: all((tmp_path / name / "config.yaml").exists() for name in "bc"))
    finally:
        machines[0].kill()
    for process in machines:
        process.join(200)
    assert [process.exitcode for process in machines] == [-9, 0, 0]
    storage = optuna.storages.RDBStorage(postgres_url.replace("://", "+psycopg://"))
    [name] = optuna.get_all_study_names(storage)
    trials = optuna.load_study(study_name=name, storage=storage).trials
    storage.engine.dispose()
    assert [trial.state.name for trial in trials] == ["COMPLETE"] * 8
    assert len({str(sorted(trial.params.items())) for trial in trials}) == 8
    assert len(read_variants(tmp_path / "b")) == 8
    assert read_scores(tmp_path / "b") == read_scores(tmp_path / "c")
