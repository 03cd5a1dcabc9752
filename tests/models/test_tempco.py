import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from longpaint.evaluation.methods import fill_telea
from longpaint.media.pixels import to_video
from longpaint.models.loading import open_model
from longpaint.models.pretrained.architectures import ARCHITECTURES
from longpaint.models.settings import ModelConfig
from longpaint.models.tempco.backbone import AditBackbone
from longpaint.models.tempco.motion import MotionCues
from longpaint.models.tempco.scopes import AttentionScope
from longpaint.models.tempco.transformer import Adit, compute_rotary_frequencies
from longpaint.models.wavelet import haar
from longpaint.models.wavelet.codec import WaveletCodec
from tests.helpers import compute_psnr, create_box_masks, paint_arrays, render_scene

COMPONENTS = ("hierarchy", "motion", "mask-awareness")


def randomize_zero_weights(module):
    """Zero-initialized layers would mask errors in the layers before them."""
    generator = torch.Generator().manual_seed(0)
    for weight in module.parameters():
        if not weight.any():
            weight.data.normal_(0, 0.05, generator=generator)
    return module


def create_adit(*enabled, depth=4):
    torch.manual_seed(0)
    return randomize_zero_weights(
        Adit(depth, 48, 2, 32, [component for component in COMPONENTS if component not in enabled])
    )


def test_haar_bands_match_closed_forms_and_are_invertible():
    video = torch.randn(1, 4, 8, 8, 3, generator=torch.Generator().manual_seed(0))
    levels = haar.build_pyramid(video)
    assert [bands.shape[1:] for bands in levels] == [(2, 4, 4, 24), (2, 2, 2, 12), (1, 1, 1, 24)]
    torch.testing.assert_close(levels[2][0, 0, 0, 0, :3], video.mean((0, 1, 2, 3)))
    torch.testing.assert_close(levels[0][0, 0, 0, 0, 3:6], (video[0, :2, :2, 0] - video[0, :2, :2, 1]).mean((0, 1)) / 2)
    torch.testing.assert_close(haar.synthesize_level(levels[0], haar.LEVEL_STRIDES[0]), video)


def test_the_wf_vae_is_causal_and_streams_exactly():
    codec, video = (
        randomize_zero_weights(WaveletCodec([6, 6, 9], [1, 1, 2], [1, 2, 1])),
        to_video(render_scene(21, (32, 16))),
    )
    codec.fit_basis([video])
    latents = codec.encode(video)[0]
    assert latents.shape == (1, 16, 6, 2, 4)
    for transform, stream, sizes in ((codec.encode, video, [1, 8, 12]), (codec.decode, latents, [2, 1, 3])):
        state, parts = None, []
        for chunk in stream.split(sizes, dim=2):
            part, state = transform(chunk, state)
            parts.append(part)
        torch.testing.assert_close(torch.cat(parts, dim=2), transform(stream)[0], atol=1e-4, rtol=1e-4)
    assert not torch.allclose(codec.encode(video[:, :, 4:])[0][:, :, 1], latents[:, :, 2], atol=1e-3)
    codec.decode(latents)[0].sum().backward()
    assert all(weight.grad.any() for network in (codec.encoder, codec.decoder) for weight in network.parameters())


@given(grid=st.tuples(*[st.integers(1, 7)] * 3), sides=st.tuples(*[st.integers(1, 8)] * 3), shifted=st.booleans())
def test_boxed_attention_equals_masked_full_attention(grid, sides, shifted):
    allowed = torch.ones(1, 1, dtype=torch.int)
    for length, side in zip(grid, sides, strict=True):
        side, positions = min(side, length), torch.arange(length)
        shift = side // 2 * (shifted and side < length)
        box_starts = ((positions + shift) // side * side - shift).clamp(0, length - side)[:, None]
        allowed = torch.kron(allowed, ((positions >= box_starts) & (positions < box_starts + side)).int())
    parts = torch.randn(3, 2, math.prod(grid), 2, 4, generator=torch.Generator().manual_seed(0))
    expected = F.scaled_dot_product_attention(*parts.transpose(2, 3), attn_mask=allowed.bool()).transpose(1, 2)
    for training in (False, True):
        actual = AttentionScope(sides, shifted).compute_attention(*parts.requires_grad_(training), grid)
        torch.testing.assert_close(actual, expected, atol=1e-5, rtol=0)


def measure_receptive_fields(model):
    """Return the first token's receptive field (latents, rows, columns) after each block."""
    inputs, outputs = torch.randn(1, 36, 8, 24, 24, requires_grad=True), []
    for block in model.blocks:
        block.attention.gain.data.fill_(0.1)
        block.register_forward_hook(lambda block, arguments, output: outputs.append(output))
    model(inputs, torch.ones(1))
    dependencies = (torch.autograd.grad(x[0, 0, 0], inputs, retain_graph=True)[0][0].any(0) for x in outputs)
    return [tuple(((mask.nonzero().amax(0) + 1) // torch.tensor([1, 2, 2])).tolist()) for mask in dependencies]


def test_receptive_fields_are_local_in_lower_blocks_and_global_in_upper_blocks():
    assert measure_receptive_fields(create_adit("hierarchy")) == [(3, 5, 5), (3, 5, 5), (3, 12, 12), (8, 12, 12)]
    assert measure_receptive_fields(create_adit())[0] == (8, 12, 12)


def test_hierarchical_attention_reduces_flops():
    flop_counts = {}
    for enabled in ((), ("hierarchy",)):
        backbone = AditBackbone(open_model(ModelConfig(model="tempco-nano")), create_adit(*enabled))
        with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            backbone.transformer(torch.zeros(1, 36, 9, 20, 24), torch.ones(1))
        blocks = (ops for name, ops in counter.get_flop_counts().items() if name.split(".")[-2:-1] == ["blocks"])
        flop_counts[enabled] = sum(sum(ops.values()) for ops in blocks)
        assert backbone.count_flops((9, 10, 12)) == flop_counts[enabled]
    assert flop_counts[("hierarchy",)] < flop_counts[()] / 4


@pytest.mark.parametrize("shift", [(0, 0), (2, 0), (-1, 3)])
def test_motion_cues_recover_a_known_shift_also_inside_a_hole(shift):
    first_latent = torch.randn(1, 32, 32, 16, generator=torch.Generator().manual_seed(0))
    latents = torch.stack(
        [first_latent.roll((index * shift[0], index * shift[1]), (1, 2)) for index in range(3)], dim=1
    )
    known = torch.ones(1, 3, 32, 32, 1)
    known[:, :, 4:28, 4:28] = 0
    displacements = MotionCues()(latents * known, known, 2)
    torch.testing.assert_close(
        displacements.diff(dim=1), torch.tensor(shift).expand(1, 2, 16, 16, 2) / 2, atol=0.01, rtol=0
    )
    assert not MotionCues()(latents, 0 * known, 2).round(decimals=4).any()


def test_half_of_the_heads_use_motion_compensated_positions():
    displacements = torch.zeros(1, 2, 1, 9, 2)
    displacements[:, 1, ..., 1] = 3
    frequencies = compute_rotary_frequencies((2, 1, 9), displacements, 48, torch.device("cpu"))[0, :, :, 0]
    similarity = (frequencies[2] * frequencies[9:].conj()).real.sum(2)
    assert similarity.argmax(0).tolist() == [2, 5]


def test_blocks_depend_on_the_mask_only_with_mask_awareness():
    for enabled in ((), ("mask-awareness",)):
        model, outputs = create_adit(*enabled), []
        model.patch_embedding.weight.data[:, 32:] = 0
        for block in model.blocks:
            block.register_forward_pre_hook(
                lambda block, arguments: (torch.linspace(0, 1, 48).expand_as(arguments[0]), *arguments[1:])
            )
            block.register_forward_hook(lambda block, arguments, output, outputs=outputs: outputs.append(output))
        inputs = torch.zeros(2, 36, 2, 8, 8)
        inputs[1, 32:, :, :4] = 1
        model(inputs, torch.ones(2))
        assert [not torch.allclose(*output, atol=1e-5) for output in outputs] == [bool(enabled)] * 4


@pytest.mark.parametrize("enabled", [part for count in range(4) for part in itertools.combinations(COMPONENTS, count)])
def test_all_parameters_get_gradients_for_each_component_subset(enabled):
    model = create_adit(*enabled)
    model(F.pad(torch.randn(2, 32, 3, 8, 12), (0, 0, 0, 0, 0, 0, 0, 4)), torch.rand(2)).square().sum().backward()
    assert all(weight.grad.any() for weight in model.parameters())


def test_parameter_count_matches_the_paper():
    with torch.device("meta"):
        model = Adit(**ARCHITECTURES["tempco-220m"].transformer)
    assert sum(weight.numel() for weight in model.parameters()) == pytest.approx(220e6, rel=0.02)


def test_the_shipped_model_beats_telea_on_moving_holes():
    gains = []
    for index in range(4):
        frames = render_scene(17, (224, 128), f"held out {index}")
        masks = np.stack([np.roll(mask, 4 * time, axis=1) for time, mask in enumerate(create_box_masks(frames))])
        result, telea = (
            paint_arrays(frames, masks, {"model": "tempco-nano"}),
            np.stack(list(fill_telea(zip(frames, masks, strict=True)))),
        )
        gains.append(compute_psnr(result[masks], frames[masks]) - compute_psnr(telea[masks], frames[masks]))
    assert np.mean(gains) > 0
