"""Every file in examples/ runs, and does what its docstring says."""

import ast
import math
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import longpaint
from longpaint import Flow, Footage, Sample, Sampler
from tests.helpers import ROOT, render_scene
from tests.plugins.support import IDEA, SAMPLERS, SMALL, read_scores, to_flags

VARIANT_COUNTS = {"conditioning": 2, "my_idea": 3, "samplers": 8, "static_camera": 4, "tiny_model": 4}


@pytest.mark.parametrize("name", sorted(path.stem for path in ROOT.glob("examples/*.yaml")))
def test_the_command_in_each_config_scores_distinct_variants(name, run_cli, clip_directory):
    verb, path = re.search(r"longpaint (\w+) (\S+) --data", Path(f"examples/{name}.yaml").read_text("utf-8")).groups()
    assert path == f"examples/{name}.yaml"
    changes = {"eval.size": "32x128", "sampler.window": 9, "eval.frames": 21} if name == "samplers" else {}
    data_flags = [] if changes else ["--data", clip_directory]
    run_cli(
        verb,
        path,
        "--out",
        "run",
        *data_flags,
        *to_flags(SMALL | changes | {"eval.masks": ["small-moving"], "train.batch": 3}),
    )
    scores = read_scores()
    assert len(scores) == VARIANT_COUNTS[name]
    assert len(set(scores.values())) == len(scores), scores


def test_the_trainer_script_saves_an_adapter_that_paints(run_cli, clip_directory, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["", "--data", clip_directory, "--steps", "2", "--size", "32x32"])
    runpy.run_path("examples/lightning_trainer.py")
    assert "val/loss" in next(Path("runs/lightning").rglob("metrics.csv")).read_text()
    run_cli("paint", "in.mkv", "--box", "8,8,8,8", "-o", "out.mkv", "--adapter", "runs/lightning/adapter.safetensors")


def test_examples_cover_every_kind_and_import_only_exported_names():
    nodes = [node for path in Path("examples").glob("*.py") for node in ast.walk(ast.parse(path.read_bytes()))]
    imports = [node for node in nodes if isinstance(node, ast.ImportFrom) and node.module.startswith("longpaint")]
    assert {node.module for node in imports} == {"longpaint"}
    bases = {ast.unparse(base) for node in nodes if isinstance(node, ast.ClassDef) for base in node.bases}
    assert bases & set(longpaint.__all__) == {
        *("LossTerm", "VideoMetric", "MaskGenerator", "Conditioning", "VideoModel", "Method", "Prefill"),
        *("Solver", "Blend", "WindowPlan", "Join", "Noise", "Smoothing", "Focus"),
    }


def test_the_example_solver_is_second_order_through_the_example_join_and_windows():
    classes = runpy.run_path(SAMPLERS)
    solver, join, windows = (classes[name]() for name in ("TwoStageSolver", "NearestWindowJoin", "DenseStartWindows"))
    x, errors = torch.arange(1.0, 12, dtype=torch.float64).view(1, 1, -1, 1, 1), []
    for steps in (16, 32):
        sampler = Sampler(steps, 4, 1, solver=solver, join=join, windows=windows)
        errors.append((sampler.sample(Flow(lambda window, x, sigma: x), x) - x / math.e).abs().max())
    assert math.log2(errors[0] / errors[1]) == pytest.approx(2, abs=0.1)


def test_the_example_smoothing_shrinks_a_jump():
    blended = torch.tensor([0.0, 0, 1, 1]).view(1, 1, 4, 1, 1)
    refined = runpy.run_path(SAMPLERS)["SplitSmoothing"](0.25).refine(blended, blended.diff(dim=2))
    assert refined.flatten().tolist() == [0, 0.25, 0.75, 1]


@pytest.mark.parametrize(("offsets", "expected"), [((5, 5, 5), 0), ((0, 6, 0), 6)])
def test_the_example_metric_and_loss_ignore_a_constant_error(offsets, expected):
    classes, truth = runpy.run_path(IDEA), np.zeros((4, 4, 3), np.uint8)
    metric = classes["TemporalError"]()
    for offset in offsets:
        metric.update(Sample(truth, truth + offset, np.eye(4, dtype=bool)))
    assert metric.compute() == expected
    error = torch.tensor(offsets).float().view(1, 1, 3, 1, 1)
    loss = classes["TemporalLoss"]().compute_loss(error, 0 * error, torch.ones_like(error), torch.ones(1))
    assert loss == pytest.approx(expected**2 * 2 / 3)


def test_the_static_camera_examples_restore_a_static_video():
    classes, frames = runpy.run_path("examples/static_camera.py"), render_scene(1).repeat(4, axis=0)
    masks = np.zeros(frames.shape[:3], bool)
    masks[1:, 8:24, 8:24] = True
    footage = Footage.from_arrays(frames * ~masks[..., None], masks)
    assert np.array_equal(classes["MeanBackground"]().paint(footage, "", 0), frames)
    filled, remaining_masks = zip(*classes["LastSeenPrefill"](max_age=2).fill(footage), strict=True)
    assert np.array_equal(filled, frames)
    assert [mask.sum() for mask in remaining_masks] == [0, 0, 0, 256]
