"""Effects against closed forms and independent fits."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy import stats

from longpaint.analysis.effects import estimate_effects
from longpaint.analysis.power import VarianceComponent, compute_detectable_effect, find_required_sample_sizes
from longpaint.analysis.records import Results
from longpaint.analysis.summary import summarize_results
from longpaint.metrics.names import METRICS
from longpaint.reports.effect_text import format_conclusion, render_effect_tables
from longpaint.reports.sweep_plots import adjust_scores
from tests.analysis.effect_simulation import (
    LAMBDA,
    OVERLAP,
    SCENARIOS,
    WINDOW,
    create_record,
    measure_error_rates,
    simulate_results,
)

DIFFICULTY = np.array([12.0, 19, 23, 30])


def create_results(points, compute_mean, noise_std=0.0, is_sweep=True, **options):
    rng = np.random.default_rng(0)
    records = [
        create_record(
            f"trial {i}", p, DIFFICULTY + compute_mean(p) + rng.normal(0, noise_std, 4), i if is_sweep else None
        )
        for i, p in enumerate(points)
    ]
    searched = list(points[0]) if is_sweep else []
    return Results("sweep" if is_sweep else "compare", "fill_score", records, {}, [], searched=searched, **options)


def create_points(keys, rows):
    return [dict(zip(keys, row, strict=True)) for row in rows]


def get_effects(results):
    """Return the effects by the tuple of their key and value."""
    settings = estimate_effects(results)["settings"]
    return {next(iter(effect["level"].items())): effect for setting in settings for effect in setting["effects"]}


def test_two_variants_give_the_paired_t_interval():
    results = create_results([{OVERLAP: 0}, {OVERLAP: 4}], lambda point: point[OVERLAP], 0.5, is_sweep=False)
    baseline, changed = ([row["fill_score"] for row in record.rows] for record in results.records)
    effect = get_effects(results)[OVERLAP, 4]
    actual = effect["effect"] - effect["margin"], effect["effect"] + effect["margin"]
    assert actual == pytest.approx(tuple(stats.ttest_rel(changed, baseline).confidence_interval()))


def test_pruned_trials_give_the_jackknife_of_a_fit_with_clip_intercepts():
    results = create_results(create_points([OVERLAP, WINDOW], product([0, 4], [9, 17])), lambda _: 0, 0.5, False)
    del results.records[1].rows[2:]
    rows = [(r.config, int(row["clip"][-1]), row["fill_score"]) for r in results.records for row in r.rows]
    design = np.array([[config[OVERLAP] == 4, config[WINDOW] == 17, *np.eye(4)[clip]] for config, clip, _ in rows])
    scores, masks = np.array([row[2] for row in rows]), [design[:, 0] >= 0, *(design[:, 2:] == 0).T]
    expected, *refits = (np.linalg.lstsq(design[mask], scores[mask])[0][0] for mask in masks)
    fractions = np.linalg.pinv(design)[0] ** 2 @ design[:, 2:]
    count = fractions.sum() ** 2 / (fractions**2).sum()
    margin = stats.t.isf(0.025, count - 1) * np.sqrt(((refits - expected) ** 2).sum() * (1 - 1 / count))
    effect = get_effects(results)[OVERLAP, 4]
    assert (effect["effect"], effect["margin"]) == pytest.approx((expected, margin))


def test_unbalanced_sample_is_adjusted_in_effects_and_plots():
    rows = [(0.1, 9, 0), (0.1, 17, 0), (0.9, 9, 4), (0.9, 17, 4), (0.9, 9, 0)]
    results = create_results(create_points([LAMBDA, WINDOW, OVERLAP], rows), lambda point: 5 * point[LAMBDA])
    effects, summary = get_effects(results), summarize_results(results)
    assert effects[LAMBDA, 0.9]["effect"] == pytest.approx(4)
    assert [effects[OVERLAP, 4][name] for name in ("effect", "margin", "is_detected")] == [0, 0, False]
    assert np.ptp(adjust_scores(summary["variants"], [WINDOW, OVERLAP], METRICS["fill_score"])) < 1e-9
    text = format_conclusion(summary)
    assert "Changing overlap from 0 to 4 leaves Fill score identical" in text
    assert "One training seed was used" in text
    assert "against the baseline (λ = 0.1, window = 9, overlap = 0)" in text


def test_logarithmic_range_is_measured_from_the_base_value():
    points = [{"train.lr": float(value)} for value in np.logspace(-5, -2, 10)]
    options = {"ranges": {"train.lr": True}, "base_config": {"train.lr": 3e-4}}
    effects = get_effects(create_results(points, lambda point: -(np.log10(point["train.lr"] / 3e-4) ** 2), **options))
    assert [value for _, value in effects] == pytest.approx([1e-5, 1e-4, 1e-3, 1e-2])
    for (_, value), effect in effects.items():
        assert effect["effect"] == pytest.approx(-(np.log10(value / 3e-4) ** 2))


def test_settings_that_change_together_are_reported_together():
    results = create_results(create_points([WINDOW, OVERLAP], [(9, 0), (17, 4)]), lambda point: point[OVERLAP])
    summary = summarize_results(results)
    assert "window and overlap always changed together" in format_conclusion(summary)
    assert "\nfill_score,sampler.window + sampler.overlap,17 + 4," in render_effect_tables(summary)["effects.csv"]
    assert adjust_scores(summary["variants"], [WINDOW], METRICS["fill_score"]) == []


def test_partly_confounded_value_gets_no_estimate():
    results = create_results(create_points([WINDOW, OVERLAP], [(9, 0), (9, 4), (17, 8)]), lambda point: point[OVERLAP])
    assert list(get_effects(results)) == [(OVERLAP, 4)]
    assert estimate_effects(results)["assumes_additivity"]
    assert "overlap from 0 to 8 cannot be separated from that of window" in format_conclusion(
        summarize_results(results)
    )


def test_interaction_is_the_difference_of_effects():
    points = create_points([WINDOW, OVERLAP, LAMBDA], product([9, 17], [0, 4], [0.1, 0.9]))
    results = create_results(points, lambda point: 3 * (point[WINDOW] == 17 and point[OVERLAP] == 4), 0.1)
    [detected] = [effect for effect in estimate_effects(results)["interactions"] if effect["is_detected"]]
    assert detected["level"] == {WINDOW: 17, OVERLAP: 4}
    assert abs(detected["effect"] - 3) < detected["margin"] < 0.5
    assert "window and overlap interact" in format_conclusion(summarize_results(results))


def test_references_and_unused_settings_have_no_level():
    results = create_results([{LAMBDA: 0.1}, {LAMBDA: 0.9}], lambda point: 5 * point[LAMBDA], is_sweep=False)
    untrained = create_record("no adapter", {"adapter": "none"}, DIFFICULTY - 2)
    untrained.config[LAMBDA] = 0.9
    results.records += [untrained, create_record("grey fill", {"method": "grey"}, DIFFICULTY - 9)]
    actual = {key: effect["effect"] for key, effect in get_effects(results).items()}
    assert actual == pytest.approx({(LAMBDA, 0.9): 4, ("adapter", "none"): -2.5})


def test_training_seeds_add_their_variance():
    offsets = np.array([[0.0], [1], [5]])
    scores = {0.1: DIFFICULTY + 0 * offsets, 0.9: DIFFICULTY + offsets}
    records = [create_record(str(value), {LAMBDA: value}, values) for value, values in scores.items()]
    effect = get_effects(Results("compare", "fill_score", records, {}, []))[LAMBDA, 0.9]
    assert effect["effect"] + effect["margin"] == pytest.approx(
        stats.ttest_1samp([0, 1, 5], 0).confidence_interval()[1]
    )


def test_pruned_adapter_is_compared_with_equally_trained_ones():
    results = create_results([{LAMBDA: 0.1}, {LAMBDA: 0.5}, {LAMBDA: 0.9}], lambda point: -10 * point[LAMBDA])
    results.checkpoints = [
        replace(
            r, trial=None, rows=[row | {"fill_score": row["fill_score"] / 2, "train_fraction": 0.25} for row in r.rows]
        )
        for r in results.records
    ]
    results.records[2] = replace(results.records[2], rows=[], stopped="pruned")
    actual = [(round(effect["effect"], 6), effect["train_fraction"]) for effect in get_effects(results).values()]
    assert actual == [(-4, None), (-4, 0.25)]
    summary = summarize_results(results)
    assert "For 0.9, this was measured after 25% of training" in format_conclusion(summary)
    assert "\nfill_score@25%,loss.lambda,0.9," in render_effect_tables(summary)["effects.csv"]


def test_interval_that_fails_the_correction_is_only_weak_evidence():
    results = create_results([{OVERLAP: 0}, {OVERLAP: 4}], lambda _: 0)
    for record, seams in zip(results.records, ([4, 4, 4, 4], [3.5, 3, 2.5, 2]), strict=True):
        for row, seam in zip(record.rows, seams, strict=True):
            row |= {"seam": seam, "flicker": 1}
    text = format_conclusion(summarize_results(results))
    assert "weak evidence, which may be chance, that 4 improves Seam (-1.25 ± 1.03)" in text


def test_one_clip_gives_no_interval():
    records = [create_record(str(value), {OVERLAP: value}, [value]) for value in (0, 4)]
    summary = summarize_results(Results("compare", "fill_score", records, {}, []))
    assert render_effect_tables(summary)["effects.csv"].endswith(",,\n")
    assert "one clip" in format_conclusion(summary)


def test_tied_trials_are_those_that_are_not_detectably_worse():
    results = create_results([{OVERLAP: value} for value in (0, 4, 8)], lambda point: 3 * bool(point[OVERLAP]), 0.2)
    summary = summarize_results(results)
    assert {summary["best"], *summary["tied"]} == {"trial 1", "trial 2"}


@pytest.mark.parametrize("clip_count", [4, 12])
def test_detectable_effect_and_required_clips_have_80_percent_power(clip_count):
    def compute_power(effect, count):
        return stats.nct.sf(stats.t.isf(0.025, count - 1), count - 1, effect * count**0.5)

    components = {"clip": VarianceComponent(1 / clip_count, clip_count - 1, clip_count)}
    detectable = compute_detectable_effect(components, 1)
    required = find_required_sample_sizes(components, 1, detectable / 2)
    assert compute_power(detectable, clip_count) == pytest.approx(0.8, abs=0.02)
    assert compute_power(detectable / 2, required["clip"]) == pytest.approx(0.83, abs=0.04)


def test_plan_asks_for_training_seeds_if_they_dominate():
    components = {"clip": VarianceComponent(1e-4, 7, 8), "training seed": VarianceComponent(1, 1, 2)}
    assert list(find_required_sample_sizes(components, 1, 3)) == ["training seed"]


def test_effects_do_not_depend_on_the_order_of_trials_or_clip_difficulty():
    results = simulate_results(SCENARIOS["TPE, pruned by clips, 8 clips"], np.random.default_rng(0))
    expected = get_effects(results)
    results.records.reverse()
    for row in (row for record in results.records for row in record.rows):
        row["fill_score"] += int(row["clip"][-1]) % 3
    actual = get_effects(results)
    assert all(actual[key][n] == pytest.approx(expected[key][n]) for key in expected for n in ("effect", "margin"))


@pytest.mark.parametrize(("name", "run_count"), [("ablation, 4 clips", 150), ("TPE with interactions, 12 clips", 50)])
def test_coverage_and_false_alarms_in_a_few_simulated_runs(name, run_count):
    rates = measure_error_rates(SCENARIOS[name], run_count)
    assert 0.9 <= rates["coverage"] <= 0.98
    assert rates["false alarms"] <= 0.1
    assert rates["power"] >= 0.8


@pytest.mark.slow
@pytest.mark.parametrize("name", SCENARIOS)
def test_coverage_and_false_alarms_in_many_simulated_runs(name):
    rates = measure_error_rates(SCENARIOS[name], 500)
    print(name, rates)
    assert rates["coverage"] >= 0.92
    assert rates["false alarms"] <= 0.075
    assert rates["power"] >= 0.8
