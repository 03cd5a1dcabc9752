"""Two sweeps with wan-nano and default settings: their time from an empty cache, and their winners' regret."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory
from unittest.mock import patch

import torch

from benchmarks.speed.baseline_sweep import run_baseline_sweep
from benchmarks.speed.profiling import measure_time, profile_call
from benchmarks.speed.workload import Measurement
from longpaint import SweepConfig, sweep
from longpaint.analysis.records import Results
from longpaint.analysis.summary import get_signed_objective, rank_records
from longpaint.core.plugins import plugin_scope
from longpaint.studies.verbs import create_runner

JOBS = {
    "scenes": {
        "space": {
            "loss.lambda": [0.3, 0.7, 0.95],
            "sampler.window": [13, 17, 21, 29, 33],
            "sampler.overlap": [0, 4, 8, 12],
        },
        "sampler.steps": 4,
        "eval.masks": "moving",
    },
    "clips": {
        "space": {
            "loss.lambda": [0.25, 0.75, 0.98],
            "sampler.window": [9, 13, 21, 29, 33],
            "sampler.steps": [1, 2, 4, 8],
        },
        "sampler.overlap": 4,
        "eval.masks": "border",
    },
}
"""Do not tune longpaint on these. If that happens, replace them."""
STAGES = {
    "report": "reports/report.py:report",
    "best.yaml": ":write_best_config",
    "confirmation": ":_confirm_winner",
    "videos and tables": "study.py:write_outputs",
    "W&B": "studies/tracking.py:",
    "training": ":train_adapter",
    "painting": "model_runners.py:",
    "scoring": ":evaluate_case",
    "proposals": "search/proposal.py:",
    "opening the study": ":open_study",
}
OUTPUT_STAGES = ("report", "best.yaml", "confirmation", "videos and tables", "W&B")
"""Work that the baselines do not do."""


def create_config(workload, job, directory):
    """Every key here defines the job for both sides. None selects a speed-up."""
    shape = workload.sweep
    values = {
        "device": workload.device,
        "trials": workload.trial_count,
        "train": {"steps": shape.step_count, "size": shape.size},
        "sampler.shift": 1,
        "eval": {"clips": workload.clip_count, "frames": shape.frame_count, "size": shape.size},
        "eval.lpips_every": 20,
        "eval.raw": False,
        "cache.dir": Path(directory, "cache"),
    }
    if job == "clips":
        values |= {"data": workload.train_data or workload.data, "eval.data": workload.train_data and workload.data}
    return SweepConfig().updated(values).updated(JOBS[job])


@cache
def measure_longpaint(workload, job):
    with TemporaryDirectory() as directory, patch.dict(os.environ, LONGPAINT_CACHE=directory):
        config = create_config(workload, job, directory)
        seconds, run, profile = profile_call(lambda: sweep(config, Path(directory, "run")), STAGES)
        results = Results.load(run)
    details = {
        "job": f"{workload.trial_count} trials on {workload.clip_count} {job} of {workload.sweep}",
        "winner": rank_records(results.records, results.objective_info)[0].changes,
        "ours_without_outputs_s": round(seconds * (1 - sum(profile.get(name, 0) for name in OUTPUT_STAGES)), 1),
    }
    return seconds, profile, details


@cache
@plugin_scope()
def measure_baseline(workload, job, is_careful):
    """Return the seconds, and the result of `run_baseline_sweep`. It is given longpaint's split of the clips."""
    with TemporaryDirectory() as directory:
        config = create_config(workload, job, directory)
        study = create_runner("sweep", config, Path(directory, "run")).study
        return measure_time(lambda: run_baseline_sweep(config, study.split.training, study.cases, is_careful))


def measure_row(workload, job, is_careful):
    seconds, profile, details = measure_longpaint(workload, job)
    is_extrapolated = not is_careful and workload.extrapolates_plain_sweep
    baseline_seconds, (winner, durations) = measure_baseline(workload, job, is_careful or is_extrapolated)
    if is_extrapolated:
        # The plain loop does this work in every trial. No trial is pruned before its first clip, so all settings count.
        clip_seconds = median(durations["encode"]) + fmean(durations["evaluate first"])
        baseline_seconds = workload.trial_count * (median(durations["train"]) + workload.clip_count * clip_seconds)
        return Measurement(seconds, baseline_seconds, profile, details | {"baseline_is_extrapolated": True})
    work = {kind: f"{len(values)} in {sum(values):.0f} s" for kind, values in durations.items()}
    return Measurement(seconds, baseline_seconds, profile, details | {"baseline_winner": winner, "baseline_work": work})


@plugin_scope()
def rank_trials(config, directory):
    """Return the signed objective of each complete trial by its settings, best first."""
    runner = create_runner("sweep", config, directory)
    with runner.study.connect_store():
        records, objective = [record for _, record in runner.run_queue()], runner.study.objective
    ranked = rank_records(records, objective)
    return {repr(sorted(record.changes.items())): get_signed_objective(record, objective) for record in ranked}


def measure_regret(workload, job, seed):
    """`seed` changes the training, the noise and the search, so each seed has its own full grid."""
    with TemporaryDirectory() as directory:
        changes = {"seed": seed, "train.seed": seed, "eval.metrics": "fill", "eval.videos": 0, "wandb.mode": "disabled"}
        config = create_config(workload, job, directory).updated(changes)
        winner = next(iter(rank_trials(config, Path(directory, "search"))))
        grid = rank_trials(config.updated({"search": "grid", "trials": None, "prune": False}), Path(directory, "grid"))
    best_score = max(grid.values())
    return {
        "regret": round(best_score - grid[winner], 4),
        "rank": 1 + sum(score > grid[winner] for score in grid.values()),
        "random_regret": round(best_score - fmean(grid.values()), 4),
    }


def check_regret(workload, job):
    """Return how far each seed's winner, and an average setting, fall short of the full grid's best objective."""
    workload = replace(workload, sweep=replace(workload.sweep, size=workload.regret_size))
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(torch.get_num_threads(), context, torch.set_num_threads, (1,)) as pool:
        seeds = list(pool.map(partial(measure_regret, workload, job), range(workload.seed_count)))
    return {
        "job": f"{workload.trial_count} trials on {workload.clip_count} {job} of {workload.sweep}",
        "mean_regret": round(fmean(seed["regret"] for seed in seeds), 4),
        **{key: [seed[key] for seed in seeds] for key in seeds[0]},
    }
