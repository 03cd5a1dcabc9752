import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from longpaint import InpaintingModule, LongpaintError, train
from longpaint.data.clips import load_clips
from longpaint.models.loading import open_model
from longpaint.models.lora.adapter import Adapter
from longpaint.models.settings import ModelConfig
from longpaint.training.data import BatchDataset
from longpaint.training.losses import InpaintingLoss
from longpaint.training.optimizers import Muon
from longpaint.training.settings import TrainSettings
from tests.helpers import create_box_masks, encode_video, kill_when, paint_arrays, render_scene
from tests.training.support import create_config, load_weights


def test_muon_matches_torch_optim_muon():
    start, gradients = torch.randn(24, 40), torch.randn(3, 24, 40)
    actual, expected = torch.nn.Parameter(start.clone()), torch.nn.Parameter(start.clone())
    reference = torch.optim.Muon([expected], lr=0.01, weight_decay=0.01, adjust_lr_fn="match_rms_adamw")
    optimizer = Muon([{"params": [actual]}], lr=0.01)
    for gradient in gradients:
        actual.grad, expected.grad = gradient.clone(), gradient.clone()
        optimizer.step(), reference.step()
    assert (actual - expected).norm() < 0.05 * (expected - start).norm()


@pytest.mark.parametrize("conditioning", ["concat", "in-place", "masked-latent", "residual"])
@pytest.mark.parametrize("family", ["nano", "wan"])
def test_each_conditioning_trains_and_changes_painted_frames(tmp_path, tiny_wan, family, conditioning):
    model = tiny_wan if family == "wan" else "wan-nano"
    directory = train(create_config(model=model, train={"conditioning": conditioning, "lr": 0.01}), tmp_path / "run")
    adapter = Adapter.load(directory)
    assert adapter.record.conditioning == conditioning
    assert all(".lora_" in name or name == "patch_embedding.extra.weight" for name in adapter.weights)
    assert adapter.weights["blocks.0.ffn.net.2.lora_B.weight"].any()
    frames, settings = render_scene(5, (32, 32)), {"model": model, "sampler.steps": 2}
    with_adapter, without_adapter = (
        paint_arrays(frames, create_box_masks(frames), settings | {"adapter": choice}) for choice in (directory, "none")
    )
    assert not np.array_equal(with_adapter, without_adapter)


@pytest.mark.parametrize("space", ["pixel", "latent"])
def test_lambda_moves_error_between_the_regions(tmp_path, space):
    frames, errors = render_scene(5, (64, 64), "lambda"), []
    masks = np.zeros(frames.shape[:3], bool)
    masks[:, 8:56, 8:40] = True
    for weight in (0, 1):
        config = create_config(
            loss={"lambda": weight, "space": space}, train={"steps": 40, "size": "64x64", "batch": 2}
        )
        raw = paint_arrays(frames, masks, {"adapter": train(config, tmp_path / str(weight))}, "raw")
        errors.append([np.square(raw[region].astype(float) - frames[region]).mean() for region in (masks, ~masks)])
    (hole_at_0, known_at_0), (hole_at_1, known_at_1) = errors
    assert hole_at_1 / known_at_1 < hole_at_0 / known_at_0


def test_checkpointing_and_offloading_do_not_change_the_weights(tmp_path, tiny_wan):
    default, checkpointed = (
        load_weights(train(create_config(model=tiny_wan, offload=on, train={"checkpointing": on}), tmp_path / str(on)))
        for on in (False, True)
    )
    torch.testing.assert_close(default, checkpointed)


def test_a_bfloat16_base_gets_a_float32_adapter(tmp_path, tiny_wan):
    weights = load_weights(train(create_config(model=tiny_wan, dtype="bfloat16"), tmp_path))
    assert {value.dtype for value in weights.values()} == {torch.float32}
    assert weights["patch_embedding.extra.weight"].any()


def test_training_uses_windows_with_and_without_the_first_latent(tmp_path, monkeypatch):
    frame_counts, compute_losses = set(), InpaintingLoss.__call__

    def record_frame_count(loss, prediction, *arguments):
        frame_counts.add(prediction.shape[2])
        return compute_losses(loss, prediction, *arguments)

    monkeypatch.setattr(InpaintingLoss, "__call__", record_frame_count)
    train(create_config(train={"steps": 8, "frames": 9}), tmp_path)
    assert frame_counts == {8, 9}


def test_a_killed_run_resumes_to_the_same_weights(tmp_path, clip_directory):
    config = create_config(data=clip_directory, train={"steps": 24, "save_every": 7, "augment": True})
    (tmp_path / "config.yaml").write_text(config.to_yaml())
    checkpoint, steps = tmp_path / "killed" / "last.ckpt", []
    kill_when(["train", tmp_path / "config.yaml", "--out", checkpoint.parent], checkpoint.exists)
    saved = torch.load(checkpoint, weights_only=True)
    resumed = load_weights(train(config, checkpoint.parent, lambda stage, done, total: steps.append(done)))
    assert len(saved["state_dict"]) == len(resumed)
    assert steps[0] == saved["global_step"] + 1 > 7
    torch.testing.assert_close(resumed, load_weights(train(config, tmp_path / "unbroken")), atol=0, rtol=0)


def test_a_non_finite_loss_stops_the_run_and_keeps_the_last_good_weights(tmp_path, monkeypatch):
    settings = {"save_every": 2, "schedule": "constant"}
    expected = load_weights(train(create_config(train={**settings, "steps": 4}), tmp_path / "good"))
    losses, factors = InpaintingModule.compute_losses, iter([1, 1, 1, 1, 1, float("nan")])
    monkeypatch.setattr(InpaintingModule, "compute_losses", lambda *a: {"loss": losses(*a)["loss"] * next(factors)})
    with pytest.raises(LongpaintError, match=r"nan at step 6; lower train\.lr.*last-good"):
        train(create_config(train={**settings, "steps": 9}), tmp_path / "bad")
    torch.testing.assert_close(load_file(tmp_path / "bad" / "last-good.safetensors"), expected)
    assert (tmp_path / "bad" / "last.ckpt").exists()
    assert not (tmp_path / "bad" / "adapter.safetensors").exists()


@pytest.mark.slow
def test_a_small_model_can_be_pretrained_from_scratch(tmp_path, clip_directory):
    codec = train(create_config(data=clip_directory, train={"target": "codec"}), tmp_path / "codec") / "model"
    pretraining = {"target": "base", "optimiser": "muon", "mix": {"none": 0.5}, "steps": 2, "validation_clips": 1}
    base = train(create_config(model=codec, dtype="bfloat16", train=pretraining), tmp_path / "base") / "model"
    before, after = (
        load_file(directory / "transformer.safetensors")["blocks.0.ffn.net.2.weight"] for directory in (codec, base)
    )
    assert not torch.equal(before, after)
    assert len(open_model(ModelConfig(model=str(base))).trained_on) == 4
    adapter = train(create_config(model=base, train={"init": "default", "steps": 0}), tmp_path / "adapter")
    frames = render_scene(5)
    results = [
        paint_arrays(frames, create_box_masks(frames), {"model": base, "adapter": choice})
        for choice in ("default", adapter)
    ]
    assert np.array_equal(*results)


def test_validation_clips_are_not_trained_on(tmp_path, clip_directory):
    directory = train(create_config(data=clip_directory, train={"validation_clips": 1, "validate_every": 2}), tmp_path)
    summary = json.loads((directory / "summary.json").read_text())
    assert [variant["name"] for variant in summary["variants"]] == ["step 2", "step 3"]
    [held_out] = [clip for clip in load_clips(clip_directory) if clip.name in summary["scored_clips"]]
    trained_on = Adapter.load(directory).record.trained_on
    assert len(trained_on) == 3
    assert held_out.fingerprint not in trained_on


@pytest.mark.parametrize(("resample", "levels"), [(True, [0, 25, 50, 75, 100]), (False, [0, 50, 100, 50, 0])])
def test_a_short_clip_is_extended_to_the_training_length(tmp_path, resample, levels):
    encode_video(tmp_path / "ramp.mkv", [np.full((16, 16, 3), level, np.uint8) for level in (0, 50, 100)])
    batch = BatchDataset(load_clips(tmp_path), TrainSettings(frames=[5], size=(16, 16), batch=1, resample=resample))[0]
    assert ((batch["video"][0, 0, :, 0, 0] + 1) * 127.5).round().tolist() == levels


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_tempco_trains_from_scratch_in_stages_and_takes_an_adapter(tmp_path, dtype):
    def run_stage(name, **changes):
        return train(create_config(dtype=dtype, **changes), tmp_path / name)

    def read_transformer_arguments(directory):
        return json.loads((directory / "longpaint.json").read_text())["architecture"]["transformer"]

    codec = run_stage("codec", train={"target": "codec", "architecture": "tempco-nano"}) / "model"
    assert load_file(codec / "codec.safetensors")["encoder.moments.weight"].any()
    start = {"target": "base", "architecture": "tempco-nano", "without": "motion", "masks": "irregular-moving"}
    coarse = run_stage("coarse", model=codec, train=start | {"checkpointing": True, "recomputed": 0.5}) / "model"
    fine = run_stage("fine", model=coarse, train={"target": "base", "size": "48x32", "validation_clips": 1}) / "model"
    assert read_transformer_arguments(fine) == read_transformer_arguments(codec) | {"without": ["motion"]}
    adapter, frames = run_stage("adapter", model=fine, loss={"tiles": 2}), render_scene(9)
    choices = ({"model": coarse}, {"model": fine}, {"model": fine, "adapter": adapter})
    assert (
        len(
            {
                paint_arrays(frames, create_box_masks(frames), choice | {"dtype": dtype}, "decoded").tobytes()
                for choice in choices
            }
        )
        == 3
    )
    with pytest.raises(LongpaintError, match="only concat"):
        run_stage("other", model=fine, train={"conditioning": "in-place"})
