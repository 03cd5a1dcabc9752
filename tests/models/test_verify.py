"""`verify` passes on correct code, and each of its checks catches a planted fault."""

from itertools import product

import pytest
import torch

from longpaint import PaintConfig
from longpaint.data.splits import create_held_out_scenes
from longpaint.evaluation import parity
from longpaint.evaluation.cases import Case
from longpaint.evaluation.settings import EvalSettings
from longpaint.evaluation.verify import verify
from longpaint.models.loading import open_model
from longpaint.models.settings import ModelConfig
from longpaint.models.wan import codec, model, text
from longpaint.models.wan.experts import ExpertPair
from longpaint.pipeline.stages.composite import PaintedFrame
from longpaint.sampling import unipc

SHORT_PAINT = EvalSettings().updated({"frames": 5, "size": "32x32", "lpips_every": 0})
DTYPES = ["float32", "bfloat16"]


@pytest.fixture(autouse=True)
def small_frames(monkeypatch):
    monkeypatch.setattr(parity, "FRAME_SIZE", (32, 32))


def run_checks(directory, out, **settings):
    config = PaintConfig().updated({"model": str(directory), "sampler.steps": 1} | settings)
    return {check.name: check for check in verify(config, out, SHORT_PAINT)}


def list_failures(checks):
    return {name for name, check in checks.items() if not check.passed}


@pytest.mark.parametrize(
    ("fixture", "dtype"),
    [
        ("tiny_wan", "bfloat16"),
        ("tiny_vace", "float32"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ("tiny_wan", "float32"),
                ("tiny_vace", "bfloat16"),
                *product(["tiny_a14b", "tiny_ti2v"], DTYPES),
            ]
        ),
    ],
)
def test_all_checks_pass(fixture, dtype, request, tmp_path):
    checks = run_checks(request.getfixturevalue(fixture), tmp_path, dtype=dtype)
    pipeline = "WanVACEPipeline" if fixture == "tiny_vace" else "WanPipeline"
    assert list(checks) == ["text", "encoder", "decoder", "schedule", pipeline, "paint"]
    assert not list_failures(checks), checks
    assert len(list(tmp_path.glob("videos/*.mp4"))) == 1


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{"offload": True}, {"dtype": "bfloat16", "vae_dtype": "bfloat16"}])
def test_all_checks_pass_with_less_memory(tiny_a14b, tmp_path, settings):
    assert not list_failures(checks := run_checks(tiny_a14b, tmp_path, **settings)), checks


def plant_short_padding(monkeypatch):
    monkeypatch.setattr(text, "TEXT_TOKENS", 226)


def plant_reversed_tokens(monkeypatch):
    monkeypatch.setattr(model, "pad_text_features", lambda rows: text.pad_text_features([row.flip(0) for row in rows]))


def plant_wrong_shift(monkeypatch):
    create = unipc.create_sigma_schedule
    monkeypatch.setattr(unipc, "create_sigma_schedule", lambda steps, shift, *a, **k: create(steps, shift + 1, *a, **k))


def plant_reciprocal_std(monkeypatch):
    initialize = codec.WanCodec.__init__

    def initialize_with_fault(self, vae):
        initialize(self, vae)
        self.std = 1 / self.std

    monkeypatch.setattr(codec.WanCodec, "__init__", initialize_with_fault)


def plant_swapped_experts(monkeypatch):
    monkeypatch.setattr(model, "ExpertPair", lambda high_noise, low_noise: ExpertPair(low_noise, high_noise))


def plant_single_expert(monkeypatch):
    backbone_class = model.ExpertBackbone
    monkeypatch.setattr(model, "ExpertBackbone", lambda high, low, boundary: backbone_class(high, low, 0.0))


def plant_nan_weights(monkeypatch):
    load = model.load_transformers

    def load_with_fault(*arguments):
        transformers = load(*arguments)
        transformers[0].proj_out.bias.data.fill_(torch.nan)
        return transformers

    monkeypatch.setattr(model, "load_transformers", load_with_fault)


def plant_leaked_truth(monkeypatch):
    monkeypatch.setattr(PaintedFrame, "result", property(lambda frame: frame.source))


def plant_gray_hole(monkeypatch):
    def fill_gray(frame):
        result = frame.source.copy()
        result[frame.mask] = 128
        return result

    monkeypatch.setattr(PaintedFrame, "result", property(fill_gray))


@pytest.mark.parametrize(
    ("plant_fault", "name"),
    [
        (plant_short_padding, "text"),
        (plant_reversed_tokens, "text"),
        (plant_reciprocal_std, "encoder"),
        pytest.param(plant_reciprocal_std, "decoder", marks=pytest.mark.slow),
        (plant_wrong_shift, "schedule"),
        (plant_single_expert, "WanPipeline"),
        pytest.param(plant_swapped_experts, "WanPipeline", marks=pytest.mark.slow),
        pytest.param(plant_nan_weights, "WanPipeline", marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize("dtype", ["bfloat16", pytest.param("float32", marks=pytest.mark.slow)])
@torch.no_grad()
def test_a_planted_fault_fails_its_parity_check(tiny_a14b, monkeypatch, plant_fault, name, dtype):
    plant_fault(monkeypatch)
    [clip] = create_held_out_scenes(1, (32, 32))
    checks = parity.check_parity(open_model(ModelConfig(model=str(tiny_a14b), dtype=dtype)), Case(clip, "moving", 0))
    assert not next(check for check in checks if check.name == name).passed


@pytest.mark.parametrize(
    ("plant_fault", "message"),
    [
        (plant_leaked_truth, "hidden pixels"),
        pytest.param(plant_gray_hole, "stayed gray", marks=pytest.mark.slow),
        pytest.param(plant_nan_weights, "not finite", marks=pytest.mark.slow),
    ],
)
def test_a_planted_fault_fails_the_paint_check(tiny_wan, tmp_path, monkeypatch, plant_fault, message):
    plant_fault(monkeypatch)
    monkeypatch.setattr("longpaint.evaluation.verify.check_parity", lambda *_: [])
    check = run_checks(tiny_wan, tmp_path)["paint"]
    assert not check.passed
    assert message in check.detail
