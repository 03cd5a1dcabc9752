"""Wan 2.2 A14B: each expert runs, trains and takes LoRAs only on its side of the boundary."""

from dataclasses import replace

import diffusers
import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file

from longpaint import PaintConfig, export_adapter, open_painter
from longpaint.models.conditioning.inputs import ConditioningInputs
from longpaint.models.conditioning.strategies import Concat
from longpaint.models.loading import open_model
from longpaint.models.lora.adapter import Adapter, AdapterRecord, find_adapter
from longpaint.models.lora.attachment import attach_for_training
from longpaint.models.settings import ModelConfig
from longpaint.models.wan import experts
from longpaint.pipeline.resolution import hash_weights
from longpaint.sampling.noise import draw_frame_noise
from tests import random_wan
from tests.helpers import paint_arrays, render_scene, run_torchrun


def load_pipeline(directory, **options):
    names = [path.name for path in directory.glob("transformer*")]
    return diffusers.WanPipeline(
        tokenizer=transformers.AutoTokenizer.from_pretrained(directory / "tokenizer"),
        text_encoder=transformers.UMT5EncoderModel.from_pretrained(directory / "text_encoder"),
        vae=diffusers.AutoencoderKLWan.from_pretrained(directory / "vae"),
        scheduler=diffusers.UniPCMultistepScheduler(
            prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=options.pop("shift", 12)
        ),
        **{name: diffusers.WanTransformer3DModel.from_pretrained(directory / name) for name in names},
        **options,
    )


def paint_one_window(directory, **settings):
    settings = {"model": str(directory), "prompt": "a cat", "negative_prompt": "a dog", "sampler.steps": 4} | settings
    return paint_arrays(render_scene(5, (64, 32)), np.ones((32, 64), bool), settings, "decoded")


def generate_one_window(pipeline, channels=16, **options):
    shape = (1, channels, *(side // pipeline.vae_scale_factor_spatial for side in (32, 64)))
    noise = torch.stack([draw_frame_noise(0, frame, shape) for frame in (0, 4)], dim=2)
    video = pipeline("a cat", "a dog", 32, 64, num_frames=5, num_inference_steps=4, latents=noise, **options).frames[0]
    return 2 * video - 1


def create_batch(sigmas):
    x = torch.randn(len(sigmas), 16, 1, 2, 2, generator=torch.Generator().manual_seed(0))
    inputs = ConditioningInputs(x.flip(1), x[:, :4], x[:, :1] > 0, x[:, :0])
    return x, torch.tensor(sigmas), inputs, Concat(), [f"prompt {'a' * index}" for index in range(len(sigmas))]


def create_random_adapter(model, conditioning):
    adapter, generator = (
        Adapter.create_untrained(model, AdapterRecord(conditioning, 2, model.identity), 0),
        torch.Generator(),
    )
    weights = {name: torch.randn(value.shape, generator=generator) / 5 for name, value in adapter.weights.items()}
    return replace(adapter, weights=weights)


@pytest.fixture
def model(tiny_a14b):
    return open_model(ModelConfig(model=str(tiny_a14b)))


def test_ti2v_equals_a_pipeline_with_per_token_timesteps(tiny_ti2v):
    expected = generate_one_window(load_pipeline(tiny_ti2v, shift=5, expand_timesteps=True), 48, guidance_scale=5)
    np.testing.assert_allclose(paint_one_window(tiny_ti2v), expected, atol=1e-4, rtol=0)


def test_a14b_with_a_lora_for_each_expert_equals_the_pipeline(model, tiny_a14b, tmp_path):
    create_random_adapter(model, "masked-latent").save(tmp_path / "adapter.safetensors")
    high_noise = export_adapter(tmp_path / "adapter.safetensors", tmp_path / "lora.safetensors")
    low_noise = tmp_path / "lora_low_noise.safetensors"
    assert high_noise.name == "lora_high_noise.safetensors"
    pipeline = load_pipeline(tiny_a14b, boundary_ratio=0.875)
    pipeline.load_lora_weights(load_file(high_noise), "high")
    pipeline.load_lora_weights(load_file(low_noise), "low", load_into_transformer_2=True)
    expected = generate_one_window(pipeline, guidance_scale=4, guidance_scale_2=3)
    for settings in (
        {"loras": {str(high_noise): 1, str(low_noise): 1}},
        {"adapter": str(tmp_path / "adapter.safetensors"), "sampler.start": 1},
    ):
        np.testing.assert_allclose(paint_one_window(tiny_a14b, **settings), expected, atol=1e-4, rtol=0)


def test_an_adapter_for_one_transformer_applies_to_both_experts(tiny_wan, tmp_path):
    model = open_model(ModelConfig(model=str(random_wan.save_a14b(tmp_path / "a14b"))))
    stored = create_random_adapter(open_model(ModelConfig(model=tiny_wan)), "concat")
    stored.save(tmp_path / "stored")
    weights = find_adapter(model, str(tmp_path / "stored")).weights
    assert weights.keys() == create_random_adapter(model, "concat").weights.keys()
    assert all(weight.equal(stored.weights[name.partition(".")[2]]) for name, weight in weights.items())
    adapted, plain = (paint_one_window(model.name, adapter=name) for name in (str(tmp_path / "stored"), "none"))
    assert not np.allclose(adapted, plain)


@pytest.mark.slow
def test_a_loras_name_selects_its_experts_and_its_hash(model, tmp_path):
    create_random_adapter(model, "masked-latent").save(tmp_path / "adapter.safetensors")
    path, hashes = export_adapter(tmp_path / "adapter.safetensors", tmp_path / "lora.safetensors"), set()
    pair, inputs = model.backbone.transformer, (torch.ones(1, 16, 1, 2, 2), torch.ones(1), torch.ones(1, 2, 16))
    outputs = [expert(*inputs).sample for expert in pair.children()]
    for name, expected in {
        "x-HIGH": [True, False],
        "high_detail_lownoise": [False, True],
        "flow": [True, True],
    }.items():
        path = path.rename(tmp_path / f"{name}.safetensors")
        with open_painter(config := PaintConfig(loras={str(path): 1}), model):
            is_changed = [
                not torch.allclose(e(*inputs).sample, o, atol=1e-4)
                for e, o in zip(pair.children(), outputs, strict=True)
            ]
        assert is_changed == expected
        hashes.add(hash_weights(config, model, None))
    assert len(hashes) == 3


@pytest.mark.parametrize(
    ("sigmas", "expected"),
    [([0.875], {"high_noise"}), ([0.87], {"low_noise"}), ([0.2, 0.9, 0.5], {"high_noise", "low_noise"})],
)
def test_each_sample_trains_the_expert_of_its_noise_level(model, sigmas, expected):
    backbone, (x, sigma, inputs, conditioning, prompts) = model.backbone, create_batch(sigmas)
    adapter = create_random_adapter(model, "concat")
    with attach_for_training(backbone.transformer, adapter, {}) as trainable, backbone.enable_training(1):
        with torch.enable_grad():
            velocity = backbone.compute_velocity(x, sigma, inputs, conditioning, prompts)
            velocity.square().sum().backward()
        high, low = (expert.compute_velocity(x, sigma, inputs, conditioning, prompts) for expert in backbone.experts)
        trained = {name for name, value in trainable.parameters.items() if value.grad is not None}
    torch.testing.assert_close(velocity, torch.stack([(high if s >= 0.875 else low)[i] for i, s in enumerate(sigmas)]))
    assert trained == {name for name in adapter.weights if name.partition(".")[0] in expected}


def test_offload_moves_the_idle_experts_frozen_weights_in_training(tiny_a14b, monkeypatch):
    """A dtype stands in for the host, as `Tensor.to` takes either and there may be no second device."""
    model = open_model(ModelConfig(model=str(tiny_a14b), offload=True))
    monkeypatch.setattr(experts, "HOST", torch.float64)
    pair = model.backbone.transformer
    with attach_for_training(pair, create_random_adapter(model, "concat"), {}), model.backbone.enable_training(0):
        model.backbone.compute_velocity(*create_batch([0.5]))
        moved = {name for name, value in pair.named_parameters() if value.dtype == torch.float64}
        names = {name for name, _ in pair.named_parameters()}
    assert moved == {name for name in names if name.startswith("high_noise.blocks.") and ".lora_" not in name}


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["ddp", "fsdp"])
def test_two_processes_train_both_experts(tiny_a14b, clip_directory, tmp_path, strategy):
    settings = "--train.steps 6 --train.frames 5 --train.size 32x32 --train.validation_clips 0 --wandb.mode disabled"
    run_torchrun(
        "train", "--model", tiny_a14b, "--data", clip_directory, "--out", tmp_path / "run",
        "--train.strategy", strategy, "--train.shift", 7, "--loss.space", "latent", *settings.split(),
    )  # fmt: skip
    assert all(weight.any() for weight in Adapter.load(tmp_path / "run").weights.values())
