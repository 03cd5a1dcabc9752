import pytest
import torch
from torch.nn import functional as F

from longpaint.models import kernels


@pytest.fixture(autouse=True)
def force_convolution_kernels(monkeypatch):
    monkeypatch.setattr(kernels, "IS_CONVOLUTION_FASTER", True)
    monkeypatch.setattr(kernels, "MAX_SCORES_PER_CHUNK", 200_000)
    torch.manual_seed(0)


def assert_values_and_gradients_close(actual, expected, inputs, tolerance=1e-4):
    torch.testing.assert_close(actual.double(), expected.double(), atol=tolerance, rtol=0)
    if leaves := [tensor for tensor in inputs if tensor.requires_grad]:
        output_gradient = torch.randn_like(actual) / 10
        torch.testing.assert_close(
            *(torch.autograd.grad(output, leaves, output_gradient.to(output)) for output in (actual, expected)),
            atol=tolerance,
            rtol=0,
        )


@pytest.mark.parametrize("token_count", [3, 301])
def test_linear_matches_torch(token_count):
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((token_count, 2, 96), (40, 96), (40,))]
    x, weight, bias = inputs
    expected = x.transpose(0, 1).double() @ weight.T.double() + bias
    assert_values_and_gradients_close(kernels.apply_linear(x.transpose(0, 1), weight, bias), expected, inputs)


@pytest.mark.parametrize("token_count", [9, 601])
@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize(
    ("dtype", "requires_grad"), [(torch.float32, False), (torch.float32, True), (torch.bfloat16, False)]
)
def test_attention_matches_torch(token_count, has_bias, dtype, requires_grad):
    inputs = [
        torch.randn(2, token_count + extra_count, 3, 48, dtype=dtype, requires_grad=requires_grad)
        for extra_count in (0, 5, 5)
    ]
    bias = torch.randn(token_count + 5) if has_bias else None
    expected = F.scaled_dot_product_attention(
        *(tensor.double().transpose(1, 2) for tensor in inputs), bias.double()[None] if has_bias else None
    )
    actual = kernels.compute_attention(*inputs, bias)
    assert actual.dtype == dtype
    assert_values_and_gradients_close(
        actual, expected.transpose(1, 2), inputs, 1e-4 if dtype == torch.float32 else 0.02
    )
