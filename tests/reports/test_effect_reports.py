"""Effects and training curves in real runs and their reports."""

import csv

import numpy as np
import pytest

from longpaint import report, train
from longpaint.analysis.records import Results
from longpaint.analysis.summary import summarize_results
from longpaint.reports.effect_plots import render_forest_plot
from longpaint.studies.loss_log import append_loss, read_losses
from tests.analysis.effect_simulation import create_record
from tests.plugins.support import read_rows, write_file, write_study
from tests.reports.label_checks import assert_labels_readable
from tests.training.support import create_config

METHOD_SOURCE = """
import numpy as np
from longpaint import Method

class NoisyFill(Method):
    def __init__(self, noise_std=0, stream=0):
        self.noise_std, self.stream = noise_std, stream

    def paint(self, footage, prompt, seed):
        rng = np.random.default_rng([seed, self.stream])
        for frame, mask in footage:
            yield rng.normal(frame[~mask].mean(0), self.noise_std, frame.shape).clip(0, 255).astype(np.uint8)
"""


def test_sweep_reports_the_planted_effect_and_not_the_inert_setting(tmp_path, monkeypatch, run_cli):
    """`stream` changes every score, but only by selecting other random numbers."""
    monkeypatch.chdir(tmp_path)
    write_file("noisy_fill.py", METHOD_SOURCE)
    space = {"method.stream": [0, 1, 2], "method.noise_std": [20, 90]}
    settings = {"method": "noisy_fill.py:NoisyFill", "adapter": "none", "eval.clips": 6, "eval.frames": 5, "confirm": 0}
    run_cli("sweep", write_study(settings | {"space": space, "trials": 5}), "--out", "run")
    with (tmp_path / "run/tables/effects.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["metric"] == "hole_psnr"]
    assert list(rows[0]) == ["metric", "setting", "value", "effect", "low", "high"]
    signs = {(row["setting"], row["value"]): (float(row["low"]) > 0, float(row["high"]) > 0) for row in rows}
    assert signs == {
        ("method.noise_std", "90"): (False, False),
        ("method.stream", "1"): (False, True),
        ("method.stream", "2"): (False, True),
    }
    planted, inert, _, figure, headline, *_ = (tmp_path / "run/report.md").read_text("utf-8").split("\n\n")
    assert planted.startswith(r"Changing method.noise\_std from 20 to 90 worsens Hole PSNR (-")
    assert inert.startswith("Changing method.stream from 0 to 1 or 2 has no detectable effect on Hole PSNR")
    assert "The smallest effect that this run could detect is" in inert
    assert figure.endswith("(figures/effects.svg)")
    assert r"noise\_std = 20" in headline.partition("tied with")[2]
    assert {row["method.noise_std"] for row in read_rows()} == {"20", "90"}


@pytest.mark.parametrize("variant_count", [2, 60])
def test_forest_plot_has_readable_labels(variant_count):
    rng, records = np.random.default_rng(0), []
    for index in range(variant_count):
        records.append(create_record(str(index), {"prompt": f"{'a long prompt ' * 9}{index}"}, rng.normal(0, 1e3, 4)))
        for row in records[-1].rows:
            row |= {name: rng.normal(0, 1e-5) for name in ("hole_psnr", "lpips", "seam", "flicker")}
    with assert_labels_readable():
        plot = render_forest_plot(summarize_results(Results("compare", "fill_score", records, {}, [])))
    assert ("other values are in" in plot.caption) == (variant_count == 60)


@pytest.mark.slow
def test_train_reports_its_loss_and_validation_curves(tmp_path):
    run_directory = train(
        create_config(
            train={"steps": 2, "validation_clips": 1, "validate_every": 1}, sampler={"window": 5, "steps": 1}
        ),
        tmp_path,
    )
    assert [step for step, loss in Results.load(run_directory).losses if loss > 0] == [1, 2]
    text = report(run_directory).with_suffix(".md").read_text("utf-8")
    assert "figures/loss.svg" in text
    assert "figures/validation-fill_score.svg" in text


def test_resumed_training_keeps_the_last_loss_of_a_repeated_step(tmp_path):
    for step, loss in [(1, 5), (2, 4), (3, 3), (2, 2)]:
        append_loss(tmp_path, step, loss)
    assert read_losses(tmp_path, 2) == [[1, 5], [2, 2]]
