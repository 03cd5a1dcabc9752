"""Confirmation and saturated clips in real studies."""

import re
import shutil

import numpy as np
import optuna
import pytest

from longpaint import compare, report, sweep
from longpaint.analysis.records import Results
from longpaint.studies.search.proposal import Proposer
from tests.helpers import encode_video, render_scene
from tests.studies.support import create_study_config, create_sweep_config, read_rows, read_summary, read_variants


def run_method_sweep(run_directory, methods, **changes):
    """The base settings use Telea's method, which beats the gray fill."""
    config = create_sweep_config(adapter="default", method="telea", space={"method": methods}, confirm=2, trials=None)
    return sweep(config.updated({"eval.frames": 5, **changes}), run_directory)


@pytest.mark.parametrize(
    ("variants", "control"), [({}, "trial 1"), ({"same": {}, "gray": {"method": "grey"}}, "gray")], ids=str
)
def test_winner_equal_to_base_settings_is_confirmed_against_another_variant(tmp_path, variants, control):
    summary = read_summary(run_method_sweep(tmp_path, ["telea", "grey"], variants=variants))
    assert [variant["name"] for variant in summary["confirmation"]] == [f"{control}, confirming", "trial 0, confirming"]
    assert summary["confirmation"][1]["differences"]["fill_score"]["margin"] > 0
    assert f"against {control} (" in (tmp_path / "report.md").read_text("utf-8").partition("never saw")[2]


def test_winner_without_a_distinct_control_is_not_confirmed(tmp_path):
    assert read_summary(run_method_sweep(tmp_path, ["telea"]))["confirmation"] == []
    assert "nothing to confirm" in (tmp_path / "report.md").read_text("utf-8")


def test_stored_self_comparison_reports_no_verdict(tmp_path):
    results = Results.load(run_method_sweep(tmp_path, ["telea"]))
    results.confirmation, results.notes = results.records * 2, []
    results.save(tmp_path)
    text = report(tmp_path).with_suffix(".md").read_text("utf-8")
    assert "nothing to confirm" in text
    assert "0.00 ± 0.00" not in text


@pytest.mark.parametrize(("search", "expected"), [("tpe", 20), ("random", 6)])
def test_adaptive_search_is_corrected_for_the_whole_space(tmp_path, search, expected):
    space = {"seed": [0, 1, 2, 3, 4], "sampler.shift": [1, 2, 3, 4]}
    changes = {"adapter": "default", "sampler.steps": 1, "eval": {"clips": 1, "frames": 5}}
    run_directory = sweep(create_sweep_config(space=space, search=search, trials=6, **changes), tmp_path)
    assert read_summary(run_directory)["candidate_count"] == expected


@pytest.fixture
def clips_with_black(tmp_path):
    (tmp_path / "ordinary").mkdir()
    for name in "ab":
        encode_video(tmp_path / "ordinary" / f"{name}.mkv", render_scene(5, name=name))
    directory = shutil.copytree(tmp_path / "ordinary", tmp_path / "with-black")
    encode_video(directory / "black.mkv", np.zeros((5, 48, 64, 3), np.uint8))
    return directory


def test_black_clip_does_not_change_decibel_means(tmp_path, clips_with_black):
    config = create_study_config(references="grey,telea", eval={"clips": 2})
    expected = read_variants(compare(config.updated({"data": tmp_path / "ordinary"}), tmp_path / "expected"))
    run_directory = compare(config.updated({"data": clips_with_black, "eval.clips": 3}), tmp_path / "actual")
    for name, variant in read_variants(run_directory).items():
        for metric in ("fill_score", "hole_psnr", "psnr", "known_psnr"):
            assert variant["means"][metric] == pytest.approx(expected[name]["means"][metric])
    assert "100.0" in [row["hole_psnr"] for row in read_rows(run_directory)]
    assert "black.mkv (moving mask)" in (run_directory / "report.html").read_text("utf-8")


def test_best_config_is_ranked_without_the_black_clip(tmp_path, clips_with_black):
    config = create_study_config({"a": {}}, best_config=True, objective="hole_psnr", eval={"frames": 5, "clips": 3})
    summary = read_summary(compare(config.updated({"data": clips_with_black}), tmp_path / "run"))
    [note] = [note for note in summary["notes"] if note.startswith("best.yaml")]
    scores = [float(score) for score in re.findall(r"\d+\.\d\d", note)]
    assert len(scores) == 3
    assert round(summary["variants"][0]["means"]["hole_psnr"], 2) in scores


def test_proposals_use_scores_without_the_black_clip(tmp_path, clips_with_black, monkeypatch):
    histories, propose_point = [], Proposer.propose_point

    def record_history(self, past_trials, *args):
        histories.append([trial.value for trial in past_trials])
        return propose_point(self, past_trials, *args)

    monkeypatch.setattr(Proposer, "propose_point", record_history)
    changes = {"data": clips_with_black, "confirm": 0, "eval.clips": 3}
    run_directory = run_method_sweep(tmp_path / "run", ["grey", "telea"], **changes)
    means = [variant["means"]["fill_score"] for variant in read_variants(run_directory).values()]
    assert histories[-1] == pytest.approx(means)
    study = optuna.load_study(study_name="sweep", storage=f"sqlite:///{run_directory / 'study.db'}")
    assert study.trials[1].value == pytest.approx(means[1])
