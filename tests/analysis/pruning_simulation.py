"""Simulated sweeps with the default pruning. `python -m tests.analysis.pruning_simulation RUN_COUNT` prints rates."""

import sys
from dataclasses import replace
from functools import partial
from itertools import product
from types import SimpleNamespace

import numpy as np

from longpaint.analysis.records import Results
from longpaint.analysis.summary import summarize_results
from longpaint.metrics.names import METRICS
from longpaint.studies.search.design import is_design_point
from longpaint.studies.search.pruning import get_stop_reason, list_clip_rungs, select_promoted
from longpaint.studies.settings import SearchSettings
from tests.analysis import effect_simulation
from tests.analysis.effect_simulation import LAMBDA, SPACE, Scenario, create_checkpoints, create_record

OBJECTIVE, SETTINGS = METRICS["fill_score"], SearchSettings()
SCENARIOS = {
    "4 clips": Scenario(clip_count=4),
    "12 clips": Scenario(clip_count=12),
    "12 clips, with interactions": Scenario(clip_count=12, interaction_std=0.3),
}


def run_sweep(compute_scores, clip_count, rng):
    """Try every point of the promoted adapter: the covering points first, and the others in random order."""
    base = {key: values[0] for key, values in SPACE.items()}
    checkpoints = create_checkpoints(compute_scores, base)
    [index] = select_promoted(checkpoints, OBJECTIVE)
    levels = SPACE | {LAMBDA: [checkpoints[index].changes[LAMBDA]]}
    points = [dict(zip(levels, values, strict=True)) for values in product(*levels.values())]
    points = points[::4] + [points[i] for i in rng.permutation(len(points)) if i % 4]
    records, space = [], SimpleNamespace(levels=SPACE, ranges={})
    for number, point in enumerate(points):
        rungs = [] if is_design_point(point, points[:number], space) else list_clip_rungs(SETTINGS, clip_count)
        record = create_record(f"trial {number}", point, compute_scores(point), number)
        for count in range(1, clip_count + 1):
            if reason := get_stop_reason(record.rows[:count], records, SETTINGS, OBJECTIVE, clip_count, rungs=rungs):
                record = replace(record, rows=record.rows[:count], stopped=reason)
                break
        records.append(record)
    options = {"searched": list(SPACE), "base_config": base, "checkpoints": checkpoints}
    return Results("sweep", OBJECTIVE.name, records, {}, [], candidate_count=len(records) + len(checkpoints), **options)


def measure_error_rates(scenario, run_count):
    def simulate_results(scenario, rng):
        return run_sweep(effect_simulation.create_score_function(scenario, rng), scenario.clip_count, rng)

    return effect_simulation.measure_error_rates(scenario, run_count, simulate_results=simulate_results)


def measure_false_positive_rate(clip_count, run_count):
    """Return the fraction of sweeps over inert settings that call their best trial better than the baseline."""
    rng, verdicts = np.random.default_rng(0), []
    for _ in range(run_count):
        draw_scores = partial(rng.normal, rng.normal(20, 3, clip_count), 0.3)
        results = run_sweep(lambda point, draw_scores=draw_scores: draw_scores(), clip_count, rng)
        summary = summarize_results(replace(results, searched=[], checkpoints=[]))
        verdicts += [variant["verdict"] for variant in summary["variants"] if variant["name"] == summary["best"]]
    return verdicts.count("better") / run_count


if __name__ == "__main__":
    for name, scenario in SCENARIOS.items():
        rates = measure_error_rates(scenario, int(sys.argv[1]))
        rates["false winners"] = measure_false_positive_rate(scenario.clip_count, int(sys.argv[1]))
        print(name, ", ".join(f"{label} {rate:.1%}" for label, rate in rates.items()), flush=True)
