"""`best.yaml` holds the best settings that were measured, and moves with its run directory."""

import numpy as np
import pytest

from longpaint import PaintConfig, compare, sweep
from longpaint.data.splits import create_held_out_scenes
from longpaint.evaluation.cases import Case
from tests.helpers import compute_psnr, paint_arrays
from tests.studies.support import create_study_config, create_sweep_config, read_rows, read_summary

SETTINGS = {"best_config": True, "objective": "hole_psnr", "eval.clips": 1, "eval.size": "96x64"}


def measure_hole_psnr(paint_config, study_config):
    case = Case(*create_held_out_scenes(1, study_config.eval.size), "moving")
    frames, masks = map(np.stack, zip(*case.create_footage(study_config.eval), strict=True))
    return compute_psnr(paint_arrays(frames, masks, paint_config.to_dict() | {"seed": case.seed})[masks], frames[masks])


def test_the_best_config_is_at_least_as_good_as_default_paint_and_every_variant(tmp_path):
    config = create_sweep_config(trials=2, variants={"bare": {"adapter": "none"}}).updated(SETTINGS)
    run_directory = sweep(config, tmp_path / "run")
    best_psnr = measure_hole_psnr(PaintConfig.load(run_directory / "best.yaml"), config)
    assert best_psnr >= measure_hole_psnr(PaintConfig(), config)
    assert best_psnr > max(float(row["hole_psnr"]) for row in read_rows(run_directory))
    [note] = [note for note in read_summary(run_directory)["notes"] if note.startswith("best.yaml")]
    assert f"{best_psnr:.2f}" in note.split(";")[0]
    assert "default paint" in note


def test_the_default_candidates_compute_no_solver_reference(tmp_path, computation_counts):
    config = create_study_config(ablate={"sampler.solver": ["heun"]}).updated(SETTINGS | {"eval.size": "32x32"})
    compare(config.updated({"best_config": False}), tmp_path / "without")
    computation_counts.clear()
    compare(config, tmp_path / "with")
    assert computation_counts["painting"] == 2


def test_a_baseline_that_beats_every_trial_is_written(tmp_path):
    config = create_sweep_config(
        adapter="default", space={"sampler.steps": [3, 4]}, variants={"cheap": {"sampler.steps": 1}}
    )
    sweep(config.updated(SETTINGS | {"objective": "nfe", "eval.frames": 9}), tmp_path)
    assert PaintConfig.load(tmp_path / "best.yaml").sampler.steps == 1


def test_the_best_config_paints_what_was_measured_after_its_directory_moves(tmp_path, monkeypatch):
    config = create_study_config({"a": {"adapter": "train", "sampler.steps": 1}}).updated(SETTINGS)
    run_directory = compare(config.updated({"objective": "nfe", "eval.frames": 9}), tmp_path / "run")
    moved_directory = run_directory.rename(tmp_path / "moved")
    monkeypatch.chdir(tmp_path)
    best_config = PaintConfig.load("moved/best.yaml")
    assert best_config.adapter == str(next(moved_directory.glob("adapters/*")))
    [row] = read_rows(moved_directory)
    actual = measure_hole_psnr(best_config, config.updated({"eval.frames": 9}))
    assert actual == pytest.approx(float(row["hole_psnr"]), abs=1e-3)
