"""Each acceleration setting on CUDA, compared with diffusers' unchanged forward pass on a small random Wan."""

from importlib.util import find_spec

import pytest
import torch

from longpaint.models.lora.attachment import attach_for_painting, attach_for_training
from tests.models.wan_support import (
    PROMPTS,
    TOKEN_WEIGHTS,
    compute_gradients,
    compute_reference,
    compute_relative_error,
    create_backbone,
    create_inputs,
    create_lora,
    predict_branches,
)

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")]

FRAME_COUNT = 24
BFLOAT16_TOLERANCE, FP8_TOLERANCE = 0.02, 0.08


def create_gpu_backbone(family="t2v", **settings):
    return create_backbone(family, "cuda:0", torch.bfloat16, head_dim=128, heads=4, **settings)


def assert_matches_diffusers(wan, token_weights, tolerance=BFLOAT16_TOLERANCE, seed=0):
    with attach_for_painting(wan.transformer, create_lora(wan, seed), {}):
        expected = compute_reference(wan, token_weights, FRAME_COUNT)
        with wan.prepare_for_painting():
            for _ in range(2):
                assert compute_relative_error(predict_branches(wan, token_weights, FRAME_COUNT), expected) < tolerance
            return {weight.device.type for block in wan.blocks for weight in block.parameters()}


@pytest.mark.parametrize("token_weights", [None, TOKEN_WEIGHTS], ids=["all tokens", "weighted tokens"])
@pytest.mark.parametrize("attention", ["auto", "native", "cudnn", "flash"])
def test_attention_backends_match(attention, token_weights):
    assert_matches_diffusers(create_gpu_backbone(attention=attention), token_weights)


@pytest.mark.skipif(not find_spec("sageattention"), reason="sageattention is not installed")
def test_sage_attention_is_close():
    assert_matches_diffusers(create_gpu_backbone(attention="sage"), None, FP8_TOLERANCE)


@pytest.mark.parametrize("family", ["t2v", "vace", "fun"])
def test_offloading_matches_with_changing_adapters(family):
    wan = create_gpu_backbone(family, offload=True)
    for seed in (1, 2):
        assert assert_matches_diffusers(wan, TOKEN_WEIGHTS, seed=seed) == {"cpu"}


@pytest.mark.parametrize("offload", [False, True])
@pytest.mark.parametrize("quantization", ["fp8-weights", "fp8"])
def test_quantization_is_close(quantization, offload):
    wan = create_gpu_backbone(quantization=quantization, offload=offload)
    for seed in (1, 2):
        assert_matches_diffusers(wan, None, FP8_TOLERANCE, seed)


@pytest.mark.parametrize("family", ["t2v", "vace"])
def test_a_pass_does_not_synchronize(family):
    wan = create_gpu_backbone(family)
    inputs = create_inputs(wan, FRAME_COUNT)
    with torch.no_grad(), wan.prepare_for_painting():
        wan.compute_branch_velocities(*inputs, ["other"], TOKEN_WEIGHTS)  # times the attention backends
        torch.cuda.set_sync_debug_mode("error")
        try:
            velocities, _ = wan.compute_branch_velocities(*inputs, PROMPTS, TOKEN_WEIGHTS)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert velocities.isfinite().all()


@pytest.mark.parametrize("offload", [False, True])
def test_compiled_painting_matches(offload):
    assert_matches_diffusers(create_gpu_backbone(compile=True, offload=offload), TOKEN_WEIGHTS)


@pytest.mark.parametrize("is_compiled", [False, True], ids=["eager", "compiled"])
def test_training_gradients_match(is_compiled):
    wan = create_gpu_backbone(compile=is_compiled)
    with attach_for_training(wan.transformer, create_lora(wan), {}) as adapter:
        expected = compute_gradients(wan, adapter)
        with wan.enable_training(0.5):
            assert compute_relative_error(compute_gradients(wan, adapter), expected) < 2 * BFLOAT16_TOLERANCE
