"""Simulated studies with known effects. `python -m tests.analysis.effect_simulation RUN_COUNT` prints error rates."""

import sys
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import optuna

from longpaint.analysis.effects import estimate_effects
from longpaint.analysis.records import Record, Results
from longpaint.metrics.names import METRICS
from longpaint.studies.search.pruning import get_stop_reason
from longpaint.studies.settings import SearchSettings

LAMBDA, WINDOW, OVERLAP = "loss.lambda", "sampler.window", "sampler.overlap"
SPACE = {LAMBDA: [0.1, 0.5, 0.9], WINDOW: [9, 17, 25], OVERLAP: [0, 4, 8]}


@dataclass(frozen=True)
class Scenario:
    """λ is inert on average. Standard deviations are in dB."""

    design: str = "tpe"
    clip_count: int = 4
    trial_count: int = 12
    seed_count: int = 1
    seed_std: float = 0
    interaction_std: float = 0
    has_range: bool = False
    prunes_clips: bool = False


SCENARIOS = {
    "ablation, 4 clips": Scenario("ablation"),
    "grid with interactions, 4 clips": Scenario("grid", interaction_std=0.3),
    "ablation, 2 training seeds": Scenario("ablation", 8, seed_count=2, seed_std=0.2),
    "ablation, 3 training seeds": Scenario("ablation", 8, seed_count=3, seed_std=0.2),
    "TPE, 4 clips": Scenario(),
    "TPE, 12 clips": Scenario(clip_count=12),
    "TPE with interactions, 12 clips": Scenario(clip_count=12, interaction_std=0.3),
    "TPE over a range, 8 clips": Scenario(clip_count=8, has_range=True),
    "TPE, pruned by clips, 8 clips": Scenario(clip_count=8, prunes_clips=True),
}


def get_true_effect(key, value):
    return {LAMBDA: 0, WINDOW: (value - 9) / 64, OVERLAP: 1.2 * (1 - np.exp(-value / 4))}[key]


def create_record(name, point, scores, trial=None):
    """`scores` is (training seed, clip)."""
    rows = [
        {"clip": f"clip {clip}", "case": f"case {clip}", "mask": "box", "train_seed": seed, "fill_score": float(score)}
        for (seed, clip), score in np.ndenumerate(np.atleast_2d(scores))
    ]
    return Record(name, point, {"adapter": "train", **point}, rows, trial=trial)


def create_score_function(scenario, rng):
    """Clips differ in difficulty and in how they respond to each setting. Interactions sum to 0 over the grid."""
    shape = scenario.seed_count, scenario.clip_count
    difficulty, slopes = rng.normal(20, 3, shape[1]), rng.normal(0, 0.25, (len(SPACE), shape[1]))
    seed_offsets = {value: rng.normal(0, scenario.seed_std, (shape[0], 1)) for value in SPACE[LAMBDA]}
    interaction = rng.normal(0, 1.5 * scenario.interaction_std, (3, 3))
    interaction += interaction.mean() - interaction.mean(0) - interaction.mean(1, keepdims=True)

    def compute_scores(point):
        positions = np.array([(point[key] - values[0]) / np.ptp(values) for key, values in SPACE.items()])
        mean = sum(get_true_effect(*item) for item in point.items()) + interaction[*(2 * positions[1:]).astype(int)]
        return mean + difficulty + positions @ slopes + seed_offsets[point[LAMBDA]] + rng.normal(0, 0.2, shape)

    return compute_scores


def prune_record(record, records, scenario):
    for count in range(1, len(record.rows) + 1) if scenario.prunes_clips else ():
        rows = record.rows[:count]
        if reason := get_stop_reason(rows, records, SearchSettings(), METRICS["fill_score"], scenario.clip_count):
            record.rows, record.stopped = rows, reason
            return


def create_checkpoints(compute_scores, base):
    """A partly trained adapter scores 2 dB less."""
    records = [create_record("", point := base | {LAMBDA: value}, compute_scores(point) - 2) for value in SPACE[LAMBDA]]
    return [replace(r, rows=[row | {"train_steps": 50, "train_fraction": 0.25} for row in r.rows]) for r in records]


def run_search(scenario, compute_scores, rng):
    """As a sweep does, start with points that cover every value, and repeat no point."""
    distributions = {key: optuna.distributions.CategoricalDistribution(values) for key, values in SPACE.items()}
    if scenario.has_range:
        distributions[OVERLAP] = optuna.distributions.FloatDistribution(0, 8)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.TPESampler(n_startup_trials=5, seed=int(rng.integers(2**32)))
    study, records = optuna.create_study(sampler=sampler, direction="maximize"), []
    while (number := len(records)) < scenario.trial_count:
        point = {k: v[number] for k, v in SPACE.items()} if number < 3 else study.ask(distributions).params
        while any(point == record.changes for record in records):
            point[key] = SPACE[key := list(SPACE)[rng.integers(3)]][rng.integers(3)]
        record = create_record(f"trial {number}", point, compute_scores(point), number)
        prune_record(record, records, scenario)
        value = np.mean([row["fill_score"] for row in record.rows]) if record.complete else None
        state = optuna.trial.TrialState.COMPLETE if record.complete else optuna.trial.TrialState.PRUNED
        study.add_trial(optuna.trial.create_trial(state=state, params=point, distributions=distributions, value=value))
        records.append(record)
    return records


def simulate_results(scenario, rng):
    compute_scores, base = create_score_function(scenario, rng), {key: values[0] for key, values in SPACE.items()}
    if scenario.design == "tpe":
        records = run_search(scenario, compute_scores, rng)
        options = {"ranges": {OVERLAP: False} if scenario.has_range else {}}
        return Results("sweep", "fill_score", records, {}, [], searched=list(SPACE), base_config=base, **options)
    points = [dict(zip(SPACE, values, strict=True)) for values in product(*SPACE.values())]
    if scenario.design == "ablation":
        points = [point for point in points if len(point.items() - base.items()) < 2]
    records = [create_record(f"variant {index}", point, compute_scores(point)) for index, point in enumerate(points)]
    return Results("compare", "fill_score", records, {}, [])


def measure_error_rates(scenario, run_count, seed=0, simulate_results=simulate_results):
    """Return the intervals' coverage, and the fractions of runs that detect λ (false alarms) and overlap (power)."""
    rng, is_covered, is_detected = np.random.default_rng(seed), [], {key: [] for key in SPACE}
    for _ in range(run_count):
        for setting in estimate_effects(simulate_results(scenario, rng))["settings"]:
            key, baseline = next(iter(setting["baseline"].items()))
            is_detected[key].append(any(effect["is_detected"] for effect in setting["effects"]))
            for effect in (effect for effect in setting["effects"] if effect["margin"] is not None):
                expected = get_true_effect(key, effect["level"][key]) - get_true_effect(key, baseline)
                is_covered.append(abs(effect["effect"] - expected) <= effect["margin"])
    false_alarms, power = (sum(is_detected[key]) / run_count for key in (LAMBDA, OVERLAP))
    return {"coverage": np.mean(is_covered), "false alarms": false_alarms, "power": power}


if __name__ == "__main__":
    for name, scenario in SCENARIOS.items():
        rates = measure_error_rates(scenario, int(sys.argv[1]))
        print(f"| {name} | " + " | ".join(f"{rate:.1%}" for rate in rates.values()) + " |", flush=True)
