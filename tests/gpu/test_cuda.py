"""Painting, training, scoring and studies on CUDA, compared with the CPU."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from safetensors.torch import load_file, save_file

from longpaint import InpaintingModule, PaintConfig, Sample, ScoreSettings, build_metric, compare, sweep, train
from longpaint.evaluation.settings import EvalSettings
from longpaint.evaluation.verify import verify
from longpaint.metrics.weights import NETWORKS
from longpaint.models.loading import open_model
from longpaint.models.settings import ModelConfig
from tests import random_networks
from tests.helpers import ROOT, create_box_masks, paint_arrays, render_scene
from tests.plugins.support import SMALL, read_scores, to_flags
from tests.studies.support import create_study_config, create_sweep_config, read_rows, read_variants
from tests.training.support import create_config, fit_with_trainer, load_weights

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")]

DEVICE = "cuda"
VIDEO = render_scene(17, (128, 96))
MASKS = create_box_masks(VIDEO)
PAINT_SETTINGS = {"prompt": "a cat", "sampler": {"steps": 2, "window": 9, "overlap": 4}}
VALIDATED = {"train.validation_clips": 1, "train.validate_every": 2, "sampler": {"window": 5, "steps": 1}}


@pytest.fixture(autouse=True)
def _use_temp_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def model(request):
    return str(request.getfixturevalue(request.param)) if request.param.startswith("tiny_") else request.param


def paint_hole(model, device=DEVICE, **changes):
    result = paint_arrays(
        VIDEO, MASKS, PAINT_SETTINGS | {"model": model, "device": device, "dtype": "float32"} | changes
    )
    assert np.array_equal(result[~MASKS], VIDEO[~MASKS])
    return result[MASKS].astype(float)


def get_lora_updates(weights):
    """The B factors start at zero, so they hold only what was trained."""
    return torch.cat([value.flatten() for name, value in sorted(weights.items()) if "lora_B" in name])


def assert_similar_updates(actual, expected, min_cosine=0.99):
    """Adam normalizes each gradient, so rounding can flip the updates of single weights."""
    cosine = torch.cosine_similarity(get_lora_updates(actual), get_lora_updates(expected), 0)
    print(f"cosine similarity {cosine:.6f}")
    assert cosine > min_cosine


@pytest.mark.parametrize("model", ["wan-nano", "tempco-nano", "tiny_wan", "tiny_vace"], indirect=True)
class TestPainting:
    @pytest.mark.parametrize("changes", [{}, {"fast": True}, {"offload": True}, {"tile": "80x64"}], ids=str)
    def test_float32_matches_the_cpu(self, model, changes):
        errors = np.abs(paint_hole(model, **changes) - paint_hole(model, "cpu", **changes))
        print(f"maximum error {errors.max()}, mean error {errors.mean():.4f}")
        assert errors.max() <= 1

    @pytest.mark.parametrize("changes", [{}, {"fast": True, "offload": True}], ids=str)
    def test_bfloat16_is_close_to_float32(self, model, changes):
        errors = np.abs(paint_hole(model, dtype="bfloat16", **changes) - paint_hole(model, **changes))
        print(f"maximum error {errors.max()}, mean error {errors.mean():.4f}")
        assert 0 < errors.mean() < 3


@pytest.mark.parametrize("offload", [False, True])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 0.1), ("bfloat16", 3)])
def test_loras_have_the_same_effect_as_on_the_cpu(dtype, tolerance, offload):
    transformer, weights = open_model(ModelConfig(device="cpu")).backbone.transformer, {}
    generator = torch.Generator().manual_seed(0)
    for layer in ("blocks.0.attn1.to_v", "blocks.1.ffn.net.2"):
        output_width, input_width = transformer.get_submodule(layer).weight.shape
        weights[f"transformer.{layer}.lora_A.weight"] = torch.randn(4, input_width, generator=generator) / 2
        weights[f"transformer.{layer}.lora_B.weight"] = torch.randn(output_width, 4, generator=generator) / 2
    save_file(weights, "style.safetensors")
    loras = {"style.safetensors": 0.8}
    expected, actual = (
        paint_hole("wan-nano", "cpu", loras=loras),
        paint_hole("wan-nano", loras=loras, dtype=dtype, offload=offload),
    )
    assert np.abs(actual - expected).mean() < tolerance < np.abs(paint_hole("wan-nano") - expected).mean()


@pytest.mark.parametrize(
    ("model", "changes"),
    [
        *(("wan-nano", {"train.conditioning": name}) for name in ("concat", "in-place", "masked-latent", "residual")),
        ("wan-nano", {"loss.space": "latent"}),
        ("wan-nano", {"loss.tiles": 2, "train.size": "64x64", "train.batch": 2, "loss.time_weight": 4}),
        ("wan-nano", {"train.workers": 2, "train.preload_gb": 0}),
        ("tempco-nano", {}),
        ("tiny_wan", {}),
        ("tiny_wan", {"train.conditioning": "zeroed-latent", "loss": {"space": "velocity", "weighting": "bell"}}),
        ("tiny_a14b", {"offload": True}),
        ("tiny_wan", {"offload": True, "train.checkpointing": True}),
    ],
    indirect=["model"],
    ids=str,
)
def test_training_with_validation_matches_the_cpu(model, changes, clip_directory):
    config = create_config(model=model, data=clip_directory, dtype="float32").updated(VALIDATED).updated(changes)
    runs = [train(config.updated({"device": device}), f"run-{index}") for index, device in enumerate((DEVICE, "cpu"))]
    assert_similar_updates(*(load_file(run / "last.safetensors") for run in runs))
    actual, expected = ([float(row["hole_psnr"]) for row in read_rows(run)] for run in runs)
    assert len(actual) >= 2
    assert actual == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("architecture", ["wan-nano", "tempco-nano"])
def test_pretrained_codec_and_base_paint(architecture, dtype, clip_directory):
    config = create_config(data=clip_directory, device=DEVICE, dtype=dtype).updated(VALIDATED)
    start = train(config.updated({"train": {"target": "codec", "architecture": architecture}}), "codec") / "model"
    trained = (
        train(config.updated({"model": start, "train.target": "base", "train.optimiser": "muon"}), "base") / "model"
    )
    assert not np.array_equal(paint_hole(start), paint_hole(trained))


@pytest.mark.parametrize("model", ["wan-nano", "tiny_wan"], indirect=True)
def test_resumed_training_with_dropout_matches_an_uninterrupted_run(model):
    config = create_config(model=model, device=DEVICE, train={"steps": 4, "schedule": "constant", "dropout": 0.5})
    train(config.updated({"train.steps": 2}), "resumed")
    steps = []
    actual = load_weights(train(config, "resumed", lambda stage, done, total: steps.append(done)))
    expected = load_weights(train(config, "uninterrupted"))
    print(f"maximum difference {(get_lora_updates(actual) - get_lora_updates(expected)).abs().max():.1e}")
    assert steps == [3, 4]
    assert_similar_updates(actual, expected)


def test_new_process_trains_on_videos_that_decord_reads(clip_directory):
    """decord has been reported to crash a process that imports it before CUDA is initialized."""
    flags = to_flags(
        {"data": clip_directory, "device": DEVICE, "train.steps": 2, "train.preload_gb": 0, "train.size": "32x32"}
    )
    command = [sys.executable, "-m", "longpaint", "train", "--out", "run", *flags]
    process = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    assert process.returncode == 0, process.stderr[-4000:]
    assert get_lora_updates(load_weights(Path("run"))).any()


@pytest.mark.parametrize("model", ["wan-nano", "tiny_wan"], indirect=True)
@pytest.mark.parametrize(
    ("accelerator", "precision"), [(DEVICE, "32-true"), (DEVICE, "bf16-mixed"), ("cpu", "32-true")]
)
def test_users_trainer_selects_the_device(model, accelerator, precision, clip_directory):
    config, devices = create_config(model=model, data=clip_directory, train={"validation_clips": 1}), set()

    class RecordingModule(InpaintingModule):
        def on_train_batch_end(self, *_):
            devices.update(weight.device.type for weight in self.parameters())

    checkpoint = ModelCheckpoint(monitor="val/loss")
    arguments = {"accelerator": accelerator, "devices": 1, "precision": precision, "logger": CSVLogger("logs")}
    trainer = fit_with_trainer(config, module_class=RecordingModule, callbacks=[checkpoint], **arguments)
    assert devices == {accelerator}
    path = InpaintingModule.load_from_checkpoint(checkpoint.best_model_path).save_adapter("mine.safetensors")
    assert not np.array_equal(paint_hole(model, adapter=path), paint_hole(model, adapter="none"))
    assert get_lora_updates(trainer.lightning_module.get_adapter().weights).any()


def save_metric_weights(name):
    name = NETWORKS.get(name, name)
    if name == "dino":
        random_networks.save_dino(Path.cwd())
        return {name: str(Path.cwd())}
    if name == "lpips_alex":
        from torchvision.models import alexnet

        torch.manual_seed(0)
        save_file(alexnet().features.state_dict(prefix="features."), "alexnet.safetensors")
        return {name: str(Path("alexnet.safetensors").absolute())}
    if name == "clip":
        random_networks.save_clip(Path.cwd())
        return {name: str(Path.cwd())}
    return {name: str(random_networks.save_i3d(Path("i3d.pt").absolute()))} if name == "vfid" else {}


@pytest.mark.parametrize("name", ["psnr", "ssim", "ssim65", "fill", "warp", *NETWORKS])
def test_metric_matches_the_cpu(name):
    settings, scores = ScoreSettings(weights=save_metric_weights(name)), []
    raw = VIDEO // 4 * 4
    result = np.where(MASKS[..., None], raw[::-1], VIDEO)
    for device in (DEVICE, "cpu"):
        metric = build_metric(name, settings, torch.device(device), "a cat")
        for frames in zip(VIDEO, result, MASKS, raw, strict=True):
            metric.update(Sample(*frames))
        scores.append(metric.compute())
    actual, expected = scores
    assert expected and actual.keys() == expected.keys()
    print(
        {
            key: f"{np.abs(np.subtract(actual[key], value)).max():.1e} of {np.max(value):.3g}"
            for key, value in expected.items()
        }
    )
    for key, value in expected.items():
        np.testing.assert_allclose(actual[key], value, rtol=1e-4, atol=1e-6, err_msg=key)


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.yaml")), ids=lambda path: path.stem)
def test_example_plugins_match_the_cpu(path, run_cli, monkeypatch):
    shutil.copytree(ROOT / "examples", "examples")
    monkeypatch.setattr(sys, "path", list(sys.path))
    verb = "sweep" if path.stem == "tiny_model" else "compare"
    settings = SMALL | {"eval.masks": ["small-moving"], "eval.size": "32x128", "eval.frames": 21}
    for index, device in enumerate((DEVICE, "cpu")):
        run_cli(verb, f"examples/{path.name}", "--out", f"run-{index}", *to_flags(settings | {"device": device}))
    actual, expected = (read_scores(run_directory=f"run-{index}") for index in range(2))
    assert len(actual) > 1
    assert actual == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("model", ["tiny_wan", "tiny_vace", "tiny_a14b", "tiny_ti2v"], indirect=True)
@pytest.mark.parametrize("offload", [False, True])
def test_verify_passes_all_checks(model, dtype, offload):
    config = PaintConfig().updated({"model": model, "device": DEVICE, "dtype": dtype, "sampler.steps": 1})
    settings = EvalSettings().updated({"frames": 9, "size": "64x64", "metrics": "psnr,fill"})
    checks = list(verify(config.updated({"offload": offload}), "run", settings))
    assert len(checks) == 6
    assert all(check.passed for check in checks), checks


def test_compare_writes_a_report_with_the_gpus_name():
    variants = {"fast": {"fast": True}, "trained": {"adapter": "train"}, "tempco": {"model": "tempco-nano"}}
    run = compare(create_study_config(variants, device=DEVICE).updated({"eval.metrics": "psnr,ssim,fill,lpips"}), "run")
    assert read_variants(run).keys() >= variants.keys()
    assert all(
        float(row["peak_gb"]) > 0 and float(row["lpips"]) > 0 for row in read_rows(run) if row["variant"] in variants
    )
    assert torch.cuda.get_device_name() in (run / "report.html").read_text("utf-8")


@pytest.mark.parametrize("workers", [1, 2])
def test_sweep_writes_a_report(workers):
    run = sweep(create_sweep_config(device=DEVICE, workers=workers, best_config=True), "run")
    assert not any(record["failure"] for record in json.loads((run / "records.json").read_bytes())["records"])
    assert (run / "report.html").exists() and (run / "best.yaml").exists()
