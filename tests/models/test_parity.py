"""Wan models compared with diffusers and with Fun's published layouts, on shared random weights."""

import gc
import weakref

import diffusers
import numpy as np
import pytest
import torch
from torch.nn import functional as F

from longpaint.media.pixels import to_mask, to_video
from longpaint.models.conditioning.inputs import ConditioningInputs
from longpaint.models.loading import open_model
from longpaint.models.settings import ModelConfig
from longpaint.models.wan.codec import WanCodec
from longpaint.models.wan.conditioning import Vace
from longpaint.models.wan.geometry import GEOMETRY
from longpaint.models.wan.model import WanModel
from longpaint.sampling.noise import draw_frame_noise
from tests import wan_layouts
from tests.helpers import create_box_masks, paint_arrays, render_scene


def test_one_window_reproduces_a_pipeline_loaded_by_diffusers_alone(tiny_wan):
    import transformers

    pipeline = diffusers.WanPipeline(
        tokenizer=transformers.AutoTokenizer.from_pretrained(tiny_wan, subfolder="tokenizer"),
        text_encoder=transformers.UMT5EncoderModel.from_pretrained(tiny_wan, subfolder="text_encoder"),
        vae=diffusers.AutoencoderKLWan.from_pretrained(tiny_wan, subfolder="vae"),
        transformer=diffusers.WanTransformer3DModel.from_pretrained(tiny_wan, subfolder="transformer"),
        scheduler=diffusers.UniPCMultistepScheduler(
            prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=8
        ),
    )
    noise = torch.stack([draw_frame_noise(7, frame, (1, 16, 4, 6)) for frame in (0, 4, 8)], dim=2)
    expected = pipeline(
        "a cat", "a dog", height=32, width=48, num_frames=9, num_inference_steps=6, guidance_scale=6, latents=noise
    ).frames[0]
    settings = {"model": tiny_wan, "prompt": "a cat", "negative_prompt": "a dog", "seed": 7}
    settings["sampler"] = {"steps": 6, "shift": 8, "guidance": 6}
    actual = paint_arrays(render_scene(9, (48, 32)), np.ones((32, 48), bool), settings, "decoded")
    np.testing.assert_allclose(actual, 2 * expected - 1, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["nano", "wan"])
def test_codec_output_is_independent_of_chunk_sizes(name, tiny_wan):
    codec = open_model(ModelConfig(model=tiny_wan if name == "wan" else "wan-nano")).codec
    video = to_video(render_scene(21, (32, 16)))
    latents = codec.encode(video)[0]
    for transform, stream, sizes in ((codec.encode, video, [1, 8, 12]), (codec.decode, latents, [2, 1, 3])):
        state, pieces = None, []
        for chunk in stream.split(sizes, dim=2):
            piece, state = transform(chunk, state)
            pieces.append(piece)
        torch.testing.assert_close(torch.cat(pieces, dim=2), transform(stream)[0], atol=1e-5, rtol=0)
    assert latents.shape == (1, 16, 6, 2, 4)


def test_checkpointed_decoder_gradients_match_the_vae(tiny_wan, monkeypatch):
    """In float64, because float32 rounding alone changes either gradient by up to 2e-3."""
    codec = WanCodec(diffusers.AutoencoderKLWan.from_pretrained(tiny_wan, subfolder="vae", torch_dtype=torch.float64))
    monkeypatch.setattr(torch.Tensor, "float", torch.Tensor.double)  # both decoders call .float() on activations
    latents = torch.randn(1, 16, 3, 2, 2, generator=torch.Generator().manual_seed(0)).double().requires_grad_()
    actual = torch.autograd.grad(codec.decode(latents)[0].clamp(-1, 1).square().sum(), latents)
    expected = torch.autograd.grad(codec.vae.decode(latents * codec.std + codec.mean).sample.square().sum(), latents)
    torch.testing.assert_close(actual, expected, atol=1e-9, rtol=0)


@pytest.mark.parametrize("channels", [36, 48])
def test_fun_input_matches_the_published_layout(channels, tiny_wan, tmp_path):
    reference = wan_layouts.save_fun(tmp_path / "fun", channels)
    model = open_model(ModelConfig(model=str(tmp_path / "fun"), components=tiny_wan))
    frames = render_scene(9, (48, 32))
    masks = np.stack([np.roll(mask, 3 * index, axis=1) for index, mask in enumerate(create_box_masks(frames))])
    video, mask = to_video(frames), to_mask(masks)
    x, text = torch.randn(1, 16, 3, 4, 6), model.get_text_features(["a cat"])
    masked_latents = model.codec.encode(video * ~mask)[0]
    if channels == 36:
        known = 1 - mask[0, 0, [0, 0, 0, *range(9)]].float().view(1, 3, 4, 32, 48).transpose(1, 2)
        pieces = [F.interpolate(piece, (piece.shape[2], 4, 6), mode="trilinear") for piece in known.split([1, 2], 2)]
        hidden_states = torch.cat([x, torch.cat(pieces, 2), masked_latents], 1)
    else:
        hidden_states = torch.cat([x, masked_latents, 0 * x], 1)
    expected = reference(hidden_states, torch.tensor([600.0]), text, torch.zeros(1, 257, 1280)).sample
    inputs, _ = model.native_conditioning.encode_inputs(model.codec, model.geometry, video, mask)
    arguments = (x, torch.tensor([0.6]), inputs, model.native_conditioning, ["a cat"])
    model.backbone.prepare_for_painting()
    for actual in (
        model.backbone.compute_velocity(*arguments),
        model.backbone.compute_branch_velocities(*arguments, torch.ones(2, 3))[0],
    ):
        torch.testing.assert_close(actual, expected, atol=1e-5, rtol=0)
    long_frames = render_scene(21, (32, 32))
    assert (
        paint_arrays(
            long_frames, create_box_masks(long_frames), {"sampler": {"steps": 1, "window": 9}}, model=model
        ).shape
        == long_frames.shape
    )


def test_vace_mask_includes_a_single_frame_hole():
    codec = open_model(ModelConfig()).codec
    for frame in range(13):
        mask = torch.zeros(1, 1, 13, 16, 16, dtype=torch.bool)
        mask[:, :, frame, :8, :8] = True
        inputs, _ = Vace().encode_inputs(codec, GEOMETRY, torch.zeros(1, 3, 13, 16, 16), mask)
        context = Vace().prepare_inputs(inputs.masked_latents, None, inputs)["control_hidden_states"]
        assert context[0, 32:, (frame + 3) // 4, 0, 0].all()


def test_text_is_encoded_once_and_the_encoder_freed(tiny_wan, monkeypatch):
    encoder_references, load = [], WanModel.load_text_encoder

    def load_and_track(self):
        tokenizer, encoder = load(self)
        encoder_references.append(weakref.ref(encoder))
        return tokenizer, encoder

    monkeypatch.setattr(WanModel, "load_text_encoder", load_and_track)
    frames = render_scene(17, (32, 32))
    model = open_model(ModelConfig(model=tiny_wan))
    paint_arrays(
        frames,
        create_box_masks(frames),
        {"prompt": "a", "prompts": {9: "b"}, "sampler": {"steps": 2, "window": 5}},
        model=model,
    )
    gc.collect()
    assert [encoder() for encoder in encoder_references] == [None]


def test_a_scheduled_prompt_applies_from_its_frame(tiny_wan):
    frames = render_scene(21, (32, 32))
    settings = {"model": tiny_wan, "prompt": "a cat", "sampler": {"steps": 2, "window": 9, "overlap": 0}}
    single_prompt, two_prompts = (
        paint_arrays(frames, create_box_masks(frames), settings | extra, "decoded")
        for extra in ({}, {"prompts": {12: "a dog"}})
    )
    assert np.array_equal(single_prompt[:9], two_prompts[:9])
    assert not np.array_equal(single_prompt[9:], two_prompts[9:])


def test_bfloat16_keeps_the_timestep_and_rotary_tables_exact(tiny_wan):
    for name in (tiny_wan, "wan-nano"):
        transformer = open_model(ModelConfig(model=name, dtype="bfloat16")).backbone.transformer
        assert transformer.proj_out.weight.dtype == torch.bfloat16
        assert transformer.condition_embedder.time_embedder.linear_1.weight.dtype == torch.float32
        assert transformer.rope.freqs_cos.element_size() >= 4


def test_training_values_and_gradients_match_diffusers(tiny_wan):
    model, x = open_model(ModelConfig(model=tiny_wan)), torch.randn(2, 16, 2, 4, 6, requires_grad=True)
    arguments = (
        x,
        torch.tensor([0.3, 0.8]),
        ConditioningInputs(x, x, x != 0, x[:, :0]),
        model.get_default_conditioning(),
        ["a cat", ""],
    )

    def compute_velocity_and_gradient():
        velocity = model.backbone.compute_velocity(*arguments)
        return velocity, *torch.autograd.grad(velocity.square().sum(), x)

    with torch.enable_grad():
        expected = compute_velocity_and_gradient()
        with model.backbone.enable_training(checkpoint_fraction=0.5):
            torch.testing.assert_close(compute_velocity_and_gradient(), expected, atol=1e-4, rtol=0)
