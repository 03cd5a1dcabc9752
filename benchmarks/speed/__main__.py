"""Time longpaint and its baselines side by side, then check the quality of its approximations."""

import argparse
import gc
import json
import sys
import time
import traceback
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from benchmarks.speed import painting, quality, scoring, startup, sweeps, tempco, training
from benchmarks.speed.workload import CPU, GPU, TINY
from longpaint.core.files import write_text

ROWS = {
    "sweep-plain": (partial(sweeps.measure_row, job="scenes", is_careful=False), 20),
    "sweep-careful": (partial(sweeps.measure_row, job="scenes", is_careful=True), 4),
    "sweep-plain-clips": (partial(sweeps.measure_row, job="clips", is_careful=False), 20),
    "sweep-careful-clips": (partial(sweeps.measure_row, job="clips", is_careful=True), 4),
    "paint-startup": (startup.measure_row, 2),
    "score": (scoring.measure_row, 6),
    "exact": (partial(painting.measure_row, mask="medium", fast=False), 1.5),
    "inpaint": (partial(painting.measure_row, mask="medium", fast=True), 8),
    "outpaint": (partial(painting.measure_row, mask="sides-25", fast=True), 4),
    "train": (partial(training.measure_row, changes={}), 3),
    "train-tiles": (partial(training.measure_row, changes=training.TILED_SETTINGS), 3),
    "tempco": (tempco.measure_row, 1),
}
"""Each row's function, and the ratio that it should reach."""
CHECKS = {
    "sweep-careful": partial(sweeps.check_regret, job="scenes"),
    "sweep-careful-clips": partial(sweeps.check_regret, job="clips"),
    **{name: partial(quality.check_quality, name=name) for name in quality.CHANGES},
}


def measure_row(workload, name):
    measure, target = ROWS[name]
    result = measure(workload)
    return {
        "ours_s": round(result.ours_seconds, 3),
        "baseline_s": round(result.baseline_seconds, 3),
        "ratio": round(result.baseline_seconds / result.ours_seconds, 2),
        "target": target,
        "profile": result.profile,
        **result.details,
    }


def run_rows(names, compute_row, path):
    """Save each row to `path` when it finishes, and keep the file's other rows. Return the rows that succeeded."""
    rows = {}
    for name in names:
        start_time = time.perf_counter()
        try:
            rows[name] = {"name": name, **compute_row(name)}
        except Exception:
            traceback.print_exc()
        print(f"{name} {'took' if name in rows else 'FAILED after'} {time.perf_counter() - start_time:.0f} s")
        for key, value in list(rows.get(name, {}).items())[1:]:
            print(f"    {key}: {value}")
        sys.stdout.flush()
        # A failed row's earlier result is removed, so that it cannot be taken for this run's.
        saved = {row["name"]: row for row in json.loads(path.read_text())} if path.exists() else {}
        saved[name] = rows.get(name)
        write_text(path, json.dumps([saved[key] for key in ROWS if saved.get(key)], indent=1) + "\n")
        gc.collect()
        torch.cuda.empty_cache()
    return rows


def main(arguments=None):
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"Any of {', '.join(ROWS)}.")
    parser.add_argument("--data", help="Held-out clips, for the rows on clips and the quality checks.")
    parser.add_argument("--train-data", help="Clips to train adapters on.")
    parser.add_argument("--only", choices=("times", "quality"), help="Only 'times' needs an idle machine.")
    parser.add_argument("--full", action="store_true", help="Run the whole plain sweep, and regret at the full size.")
    parser.add_argument("--out", type=Path, default=Path("runs/bench"), help="The output directory.")
    sizes = parser.add_mutually_exclusive_group()
    sizes.add_argument("--gpu", action="store_true", help="Larger shapes, and by default only the times.")
    sizes.add_argument("--tiny", action="store_true", help="Tiny models and shapes, to check that every row runs.")
    options = parser.parse_args(arguments)
    for name in options.rows:
        if name not in ROWS:
            parser.error(f"there is no row {name}")
        if name.endswith("-clips") and not options.data:
            parser.error(f"{name} needs --data")
    if not (options.rows or options.data):
        print("Without --data, the sweep on clips is skipped, and quality is checked on generated scenes.")
    names = options.rows or [name for name in ROWS if options.data or not name.endswith("-clips")]
    workload = GPU if options.gpu else TINY if options.tiny else CPU
    workload = replace(workload, data=options.data, train_data=options.train_data)
    if options.full:
        workload = replace(workload, extrapolates_plain_sweep=False, regret_size=workload.sweep.size)
    only = options.only or (options.gpu and "times")
    timed_names = [] if only == "quality" else names
    checked_names = [] if only == "times" else [name for name in names if name in CHECKS]
    options.out.mkdir(parents=True, exist_ok=True)
    rows = run_rows(timed_names, partial(measure_row, workload), options.out / "speed.json")
    if rows:
        print(f"\n{'name':<21}{'ours, s':>9}{'baseline, s':>13}{'ratio':>8}{'target':>8}")
    for row in rows.values():
        note = "  (the baseline is extrapolated)" if row.get("baseline_is_extrapolated") else ""
        print("{name:<21}{ours_s:>9.1f}{baseline_s:>13.1f}{ratio:>8.2f}{target:>8}".format(**row) + note, flush=True)
    checks = run_rows(checked_names, lambda name: CHECKS[name](workload), options.out / "quality.json")
    return int(len(rows) < len(set(timed_names)) or len(checks) < len(set(checked_names)))


if __name__ == "__main__":
    sys.exit(main())
