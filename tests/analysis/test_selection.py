"""Selecting the best of many trials must not inflate its verdict."""

from dataclasses import replace

import numpy as np
import pytest

from longpaint.analysis.effects import estimate_effects
from longpaint.analysis.records import Record
from tests.analysis import pruning_simulation
from tests.analysis.simulation import create_rows, get_winner_verdict, measure_false_positive_rate


def test_halving_keeps_the_false_positive_rate_nominal():
    assert measure_false_positive_rate(400, trial_count=12, clip_count=5, halving=True) <= 0.025


@pytest.mark.slow
@pytest.mark.parametrize("scenario", pruning_simulation.SCENARIOS.values(), ids=pruning_simulation.SCENARIOS)
def test_default_pruning_keeps_effects_and_verdicts_valid(scenario):
    """Each bound is the nominal rate and about two standard errors."""
    rates = pruning_simulation.measure_error_rates(scenario, 200)
    assert rates["coverage"] >= 0.93
    assert rates["false alarms"] <= 0.08
    assert pruning_simulation.measure_false_positive_rate(scenario.clip_count, 200) <= 0.05


def test_the_promoted_adapter_does_not_become_the_baseline_of_effects():
    rng = np.random.default_rng(0)
    results = pruning_simulation.run_sweep(lambda point: rng.normal(point["loss.lambda"], 0.01, 4), 4, rng)
    assert results.records[0].changes["loss.lambda"] == 0.9
    assert estimate_effects(replace(results, base_config={}))["settings"][0]["baseline"] == {"loss.lambda": 0.1}


def test_stopped_trials_and_unrun_candidates_count_in_the_bonferroni_correction():
    baseline = Record("trial 0", {}, {}, create_rows([20] * 5), trial=0)
    winner = Record("trial 1", {}, {}, create_rows([20.4, 20.7, 21, 21.3, 21.6]), trial=1)
    pruned = Record("", {}, {}, create_rows([19, 19]), stopped="pruned")
    others = [replace(pruned, name=f"trial {number}", trial=number) for number in range(2, 12)]
    assert get_winner_verdict([baseline, winner]) == "better"
    assert get_winner_verdict([baseline, winner, *others]) == "no detectable difference"
    assert get_winner_verdict([baseline, winner], candidate_count=12) == "no detectable difference"
