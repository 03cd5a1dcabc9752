"""wan-shapes' architecture through the command line, and its recipe."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from longpaint.models.loading import open_model
from longpaint.models.lora.adapter import find_adapter
from longpaint.models.pretrained.model import create_untrained_transformer, save_native_model
from longpaint.models.settings import ModelConfig
from longpaint.models.wavelet.codec import WaveletCodec
from longpaint.training.optimizers import Muon
from longpaint.training.shapes.__main__ import ARCHITECTURE
from longpaint.training.shapes.__main__ import main as run_recipe
from longpaint.training.shapes.optimization import BatchedMuon
from tests.helpers import ROOT, encode_video
from tests.plugins.support import read_rows, to_flags


@pytest.fixture
def plain_video(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    encode_video(tmp_path / "in.mp4", np.full((9, 120, 200, 3), 70, np.uint8), "libx264", "yuv420p")
    return "in.mp4"


@pytest.fixture(scope="module")
def untrained_model(tmp_path_factory):
    directory, transformer = tmp_path_factory.mktemp("shapes") / "model", create_untrained_transformer(ARCHITECTURE, 0)
    save_native_model(directory, ARCHITECTURE, WaveletCodec(**ARCHITECTURE.codec), transformer, [])
    return str(directory)


def test_an_unknown_word_is_refused(untrained_model, plain_video, run_refused):
    flags = ["--model", untrained_model, "--box", "0,0,50,50", "--prompt", "a red dog", "--out", "out.mkv"]
    assert "no word 'dog'" in run_refused("paint", plain_video, *flags)


def test_the_model_is_at_most_6_mib(untrained_model):
    assert sum(path.stat().st_size for path in Path(untrained_model).iterdir()) <= 6 * 2**20


def test_a_study_trains_and_scores_on_the_shapes_world_by_default(untrained_model, tmp_path, monkeypatch, run_cli):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "study.yaml").write_text("variants: {trained: {adapter: train}}\nobjective: psnr")
    settings = {"train.steps": 1, "train.batch": 1, "train.frames": 5, "sampler.steps": 1, "eval.world.objects": 1}
    settings |= {"eval.clips": 1, "eval.frames": 5, "eval.masks": "large", "eval.metrics": "psnr,shapes"}
    settings["model"] = untrained_model
    run_cli("compare", "study.yaml", "--out", "run", *to_flags(settings))
    assert all(0 <= float(row["prompt_accuracy"]) <= 1 for row in read_rows())


@pytest.mark.slow
@pytest.mark.parametrize("suite", ["insertion", "occlusion", "outpainting"])
def test_the_suites_run(suite, untrained_model, tmp_path, run_cli):
    flags = {
        "eval.clips": 2,
        "eval.frames": 25,
        "sampler.steps": 2,
        "out": str(tmp_path / "run"),
        "model": untrained_model,
    }
    run_cli("benchmark", ROOT / "benchmarks" / "shapes" / f"{suite}.yaml", *to_flags(flags))
    assert all(float(row["identity_switches"]) >= 0 for row in read_rows(tmp_path / "run"))


def test_batched_muon_takes_the_steps_of_muon():
    torch.manual_seed(0)
    initial = {"a": torch.randn(6, 4), "b": torch.randn(6, 4), "c": torch.randn(4, 6), "bias": torch.randn(4)}
    actual, expected = ({name: torch.nn.Parameter(x.clone()) for name, x in initial.items()} for _ in range(2))

    def compute_loss(weights):
        return 0.01 * (weights["a"] @ weights["c"] @ weights["b"] + weights["bias"]).sin().sum()

    batched, groups = BatchedMuon(actual, "bias".__ne__), [[expected[name] for name in "abc"], [expected["bias"]]]
    reference = Muon([{"params": group} for group in groups], 0.1, betas=(0.9, 0.99), weight_decay=0.01)
    batched.lr.fill_(0.1)
    for _ in range(3):
        batched.take_step(lambda: compute_loss(actual))
        reference.zero_grad()
        compute_loss(expected).backward()
        torch.nn.utils.clip_grad_norm_(expected.values(), 1)
        reference.step()
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


@pytest.mark.slow
def test_the_recipe_writes_a_model_with_a_trained_adapter(tmp_path, monkeypatch):
    arguments = [tmp_path / "model", "--seconds", 30, "--batch", 1, "--clips", 1, "--device", "cpu"]
    monkeypatch.setattr(sys, "argv", ["recipe", *map(str, arguments)])
    run_recipe()
    model = open_model(ModelConfig(model=str(tmp_path / "model")))
    assert model.reads_text
    assert all(weight.any() for weight in find_adapter(model, "default").weights.values())
