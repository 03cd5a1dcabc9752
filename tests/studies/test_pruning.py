"""Successive halving over training steps and clips."""

from dataclasses import replace
from fractions import Fraction
from itertools import product

import numpy as np
import optuna
import pytest
from safetensors.numpy import load_file

from longpaint import sweep
from longpaint.analysis.records import Record, Results
from longpaint.studies.search.adapter_pruning import AdapterPruner
from longpaint.studies.search.design import is_design_point
from longpaint.studies.search.space import Space
from longpaint.studies.study import Study
from longpaint.studies.verbs import create_runner
from longpaint.training.inpainting_module import InpaintingModule
from tests.studies.support import create_sweep_config, read_scores

pytestmark = pytest.mark.usefixtures("skip_reports")
SPACE = {"loss.lambda": [0.1, 0.5, 0.9], "sampler.steps": [1, 2, 3], "sampler.shift": [1, 2, 3]}


@pytest.fixture
def trained_steps(monkeypatch):
    """Replaces training and painting with a formula, whose optimum is λ = 0.5, 3 steps and shift 2.

    Returns the steps that each λ has trained for. An adapter with `train.rank` 2 diverges after the rungs.
    """
    steps = {}

    def measure_variant(study, variant, cases, stop=lambda rows: None):
        values, record = variant.settings, Record(variant.name, variant.changes, variant.settings)
        weight = values["loss.lambda"]
        steps[weight] = max(steps.get(weight, 0), variant.stop_step or values["train.steps"])
        if (weight, values["train.rank"], variant.stop_step) == (0.5, 2, None):
            return replace(record, failure="the loss became nan")
        (path := study.preparer.get_adapter_path(variant)).parent.mkdir(exist_ok=True)
        path.touch()
        record.adapter = study.get_adapter_name(variant)
        score = 20 - abs(weight - 0.55) + values["sampler.steps"] / 10 - abs(values["sampler.shift"] - 2.1) / 10
        noise = np.random.default_rng(int(variant.key[:8], 16)).normal(0, 0.005, len(cases))
        for index, case in enumerate(cases):
            labels = {"clip": case.clip.name, "case": case.compute_key(variant.config.eval), "mask": "box"}
            record.rows.append(labels | {"fill_score": score + index + noise[index], "windows": 3})
            if reason := stop(record.rows):
                return replace(record, stopped=reason)
        return record

    monkeypatch.setattr(Study, "measure_variant", measure_variant)
    return steps


def create_config(**changes):
    return create_sweep_config(space=SPACE, trials=12, train={"steps": 90}, eval={"clips": 6}).updated(changes)


def get_best_changes(records):
    complete = (record for record in records if record.complete)
    return max(complete, key=lambda record: sum(row["fill_score"] for row in record.rows)).changes


def test_only_the_best_adapter_is_trained_to_the_end(tmp_path, trained_steps):
    results = Results.load(sweep(create_config(), tmp_path))
    assert trained_steps == {0.1: 30, 0.5: 90, 0.9: 30}
    assert get_best_changes(results.records) == {"loss.lambda": 0.5, "sampler.steps": 3, "sampler.shift": 2}
    # The promoted adapter has 9 points. Only after those are trials spent on the others.
    assert [bool(record.rows) for record in results.records] == [True] * 9 + [False] * 3
    assert results.records[-1].stopped == "pruned after 30 of 90 training steps"
    assert 1 in {len(record.rows) for record in results.records}
    assert [(len(record.rows), record.rows[0]["train_steps"]) for record in results.checkpoints] == [(6, 30)] * 3


def test_the_next_adapter_is_promoted_if_the_best_diverges(tmp_path, trained_steps):
    records = Results.load(sweep(create_config(trials=3, train={"rank": 2}), tmp_path)).records
    assert [bool(record.failure) for record in records] == [True, False, False]
    assert trained_steps == {0.1: 30, 0.5: 90, 0.9: 90}


@pytest.mark.slow
def test_a_range_has_two_rungs_and_resumes_to_the_same_trials(tmp_path, trained_steps):
    config = create_config(space={"loss.lambda": {"low": 0, "high": 1}}, trials=8, train={"steps": 270})
    expected = read_scores(sweep(config, tmp_path / "uninterrupted"))
    assert set(trained_steps.values()) == {30, 90, 270}
    sweep(config.updated({"trials": 4}), tmp_path / "resumed")
    assert read_scores(sweep(config, tmp_path / "resumed")) == expected


def test_a_sweep_from_before_the_rungs_continues_without_them(tmp_path, trained_steps, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(optuna.Study, "set_user_attr", lambda *_: None)
        sweep(create_config(trials=1), tmp_path)
    assert Results.load(sweep(create_config(trials=3), tmp_path)).checkpoints == []
    assert trained_steps == {0.1: 90, 0.5: 90, 0.9: 90}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"space": {"loss.lambda": [0.1, 0.9]}}, None),
        ({"train.steps": 89}, None),
        ({"space": SPACE | {"prompt": ["a", "b"]}}, None),
        ({"space": SPACE | {"train.rank": [2, 4, 8]}, "train.steps": 270}, [Fraction(1, 9), Fraction(1, 3)]),
    ],
)
def test_rungs_depend_on_the_adapters_and_steps(tmp_path, changes, expected):
    runner = create_runner("sweep", create_config(**changes), tmp_path)
    pruner = AdapterPruner.create_if_applicable(runner.study, runner.proposer)
    assert (pruner and pruner.rungs) == expected


@pytest.mark.parametrize("seed", range(3))
def test_design_points_are_as_many_as_the_main_effects(seed):
    space, points = Space(create_config()), [dict(zip(SPACE, v, strict=True)) for v in product(*SPACE.values())]
    np.random.default_rng(seed).shuffle(points)
    assert sum(is_design_point(point, points[:index], space) for index, point in enumerate(points)) == 1 + 3 * 2


@pytest.mark.parametrize("changes", [{}, pytest.param({"accumulate": 2, "dropout": 0.1}, marks=pytest.mark.slow)])
def test_a_promoted_adapter_equals_an_uninterrupted_one(tmp_path, changes):
    def train_adapter(name, stop_steps):
        config = create_sweep_config(train={"steps": 5, **changes}, cache={"dir": tmp_path / f"{name}-cache"})
        runner = create_runner("sweep", config, tmp_path / name)
        preparer, trained_counts = runner.study.preparer, []
        for stop_step in stop_steps:
            curve, variant = [], replace(runner.base_variant, stop_step=stop_step)
            preparer.train_adapter(variant, lambda *point, curve=curve: curve.append(point))
            trained_counts.append(len(batch_seeds))
        return load_file(preparer.get_adapter_path(variant)), curve, trained_counts

    with pytest.MonkeyPatch.context() as patch:
        batch_seeds, compute_losses = [], InpaintingModule.compute_losses
        patch.setattr(
            InpaintingModule, "compute_losses", lambda *a: batch_seeds.append(a[1]["seed"]) or compute_losses(*a)
        )
        weights, curve, batch_counts = train_adapter("promoted", [1, 3, None])
        expected_weights, expected_curve, _ = train_adapter("uninterrupted", [None])
    assert batch_counts == [step * changes.get("accumulate", 1) for step in (1, 3, 5)]
    assert curve == expected_curve
    np.testing.assert_equal(weights, expected_weights)
    assert not list(tmp_path.glob("promoted/*/*/last.ckpt"))
