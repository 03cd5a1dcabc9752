import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from longpaint import Focus, Footage, LongpaintError, Sampler, open_painter
from longpaint.models.conditioning.inputs import ConditioningInputs
from longpaint.models.loading import open_model
from longpaint.models.settings import ModelConfig
from longpaint.pipeline.regions import compute_token_weights, find_bounding_boxes
from longpaint.sampling.focus import Everywhere, NearHoles
from tests.helpers import compute_psnr, create_box_masks, paint_arrays, render_scene
from tests.pipeline.support import paint_and_count, stack_attribute

TEMPCO = {"model": "tempco-nano", "sampler.windows": "fixed"}


@given(seed=st.integers(0, 10**6), density=st.floats(0, 0.3), margin=st.integers(1, 2), context=st.sampled_from([0, 3]))
def test_bounding_boxes_are_disjoint_and_cover_selected_tokens(seed, density, margin, context):
    holes = torch.rand(9, 14, generator=torch.Generator().manual_seed(seed)) < density**2
    keep, counts = NearHoles(margin, context).keep(holes), torch.zeros(9, 14)
    for box in find_bounding_boxes(keep):
        box.crop_tensor(counts).add_(1)
    assert counts.max() <= 1
    assert (counts >= keep).all()
    assert (keep >= holes).all()


def test_token_weights_compensate_for_skipped_tokens():
    holes = torch.zeros(3, 11, dtype=bool)
    holes[1, 1] = True
    assert compute_token_weights(NearHoles(compensation=0.5), holes)[1, :4].tolist() == [
        2,
        1,
        2,
        0,
    ]  # 8 of 32 are selected
    assert compute_token_weights(NearHoles(compensation=1), holes).sum() == holes.numel()
    for hole_tokens in (holes, torch.ones_like(holes), torch.zeros_like(holes)):
        assert (compute_token_weights(Everywhere(), hole_tokens) == 1).all()


@pytest.mark.parametrize("model", ["wan-nano", "tempco-nano"])
def test_fast_reduces_flops_at_similar_psnr(model):
    frames = render_scene(13, (320, 192))
    masks = create_box_masks(frames)
    (full, _, flops), (near, _, fast_flops) = (
        paint_and_count(frames, masks, {"model": model, "fast": fast}) for fast in (False, True)
    )
    full, near = stack_attribute(full, "result"), stack_attribute(near, "result")
    assert fast_flops < flops / 3
    assert np.array_equal(near[~masks], frames[~masks])
    assert compute_psnr(near[masks], frames[masks]) > compute_psnr(full[masks], frames[masks]) - 1


def test_distant_pixels_affect_the_result_only_with_context(tiny_vace):
    frames, mask = render_scene(5, (160, 32)), np.zeros((32, 160), bool)
    mask[:, :12] = mask[:, -12:] = True
    other = frames.copy()
    other[:, :, 48:112] = 255
    for context in (0, 2):
        settings = {"model": tiny_vace, "sampler": {"steps": 2, "focus": {"name": "near", "context": context}}}
        first, second = (paint_arrays(video, mask, settings)[:, mask] for video in (frames, other))
        assert np.array_equal(first, second) == (not context)


def test_token_weights_equal_an_attention_bias_in_diffusers(tiny_wan):
    model, x = open_model(ModelConfig(model=tiny_wan)), torch.randn(1, 16, 2, 6, 8)
    backbone, keep = model.backbone, torch.rand(3, 4, generator=torch.Generator().manual_seed(0)) < 0.6
    backbone.prepare_for_painting()
    model_inputs = (
        x,
        torch.tensor([0.4]),
        ConditioningInputs(x, x, torch.ones_like(x, dtype=bool), x[:, :0]),
        model.get_default_conditioning(),
    )
    weights = keep * torch.tensor([1.0, 3.0, 1.0, 3.0])
    actual, _ = backbone.compute_branch_velocities(*model_inputs, ["a cat", ""], weights)
    visible = weights.log().expand(2, 3, 4).reshape(1, 1, 1, -1)
    for block in backbone.transformer.blocks:
        block.attn1.register_forward_pre_hook(lambda _, arguments: (*arguments[:2], visible, arguments[3]))
    expected = torch.cat([backbone.compute_velocity(*model_inputs, [prompt]) for prompt in ("a cat", "")])
    selected_latents = keep.repeat_interleave(2, 0).repeat_interleave(2, 1)
    torch.testing.assert_close(actual[..., selected_latents], expected[..., selected_latents], atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("settings", "windows"), [({"adapter": "none"}, 1), ({}, 1), (TEMPCO | {"fast": True}, 1), (TEMPCO, 3)]
)
def test_windows_without_a_hole_are_skipped_if_exact_or_fast(settings, windows):
    frames = render_scene(33)
    masks = create_box_masks(frames) & (np.arange(33) < 4)[:, None, None]
    assert (
        paint_and_count(frames, masks, {"sampler": {"steps": 2, "window": 9, "overlap": 0}, **settings})[1]
        == 2 * windows
    )


def test_guidance_can_stop_early(tiny_wan):
    frames, sampler = render_scene(5, (32, 32)), {"solver": "euler", "steps": 4, "shift": 1, "guidance_until": 0.6}
    settings = {"model": tiny_wan, "prompt": "a cat", "sampler": sampler}
    assert paint_and_count(frames, create_box_masks(frames), settings)[1] == 2 + 2 + 1 + 1


def test_error_names_a_focus_that_skips_a_hole():
    class HoleSkippingFocus(Focus):
        def keep(self, holes):
            return ~holes

    frames = render_scene(1)
    with (
        open_painter(sampler=Sampler(1, 2, 0, focus=HoleSkippingFocus())) as painter,
        pytest.raises(LongpaintError, match="HoleSkippingFocus"),
    ):
        list(painter.paint(Footage.from_arrays(frames, create_box_masks(frames))))
