import diffusers
import pytest
import torch
from torch.nn import functional as F

from longpaint.models import cpu_convolutions
from longpaint.models.cpu_convolutions import UpsamplingConv2d, WinogradConv2d, WinogradConv3d
from longpaint.models.wan.codec import WanCodec
from tests.models.test_kernels import assert_values_and_gradients_close
from tests.random_wan import TINY_TI2V_VAE, TINY_VAE


@pytest.mark.parametrize("shape", [(1, 5, 6, 8, 7), (2, 5, 4, 6, 3), (2, 5, 6, 1, 1)])
def test_winograd_equals_conv3d_also_after_inference_mode(shape):
    torch.manual_seed(0)
    x, weight, bias = torch.randn(shape, requires_grad=True), torch.randn(4, 5, 3, 3, 3) / 10, torch.randn(4)
    convolve = WinogradConv3d(weight, bias)
    with torch.inference_mode():
        convolve(x)
    expected = F.conv3d(x.double(), weight.double(), bias.double(), padding=(0, 1, 1))
    assert_values_and_gradients_close(convolve(x), expected, [x], 2e-5)


@pytest.mark.parametrize(
    ("shape", "padding"), [((2, 5, 7, 6), 1), ((1, 5, 1, 1), 1), ((2, 5, 6, 3), 0), ((1, 5, 9, 4), 0)]
)
def test_winograd_equals_conv2d(shape, padding):
    torch.manual_seed(0)
    x, layer = torch.randn(shape), torch.nn.Conv2d(5, 4, 3, padding=1).requires_grad_(False)
    expected = F.conv2d(x, layer.weight, layer.bias, padding=padding)
    torch.testing.assert_close(WinogradConv2d(layer)(x, padding), expected, atol=1e-5, rtol=0)


def test_transposed_convolution_equals_upsampling_and_conv2d():
    torch.manual_seed(0)
    x, weight, bias = torch.randn(2, 5, 3, 4, requires_grad=True), torch.randn(4, 5, 3, 3), torch.randn(4)
    expected = F.conv2d(F.interpolate(x, scale_factor=2.0), weight, bias, padding=1)
    assert_values_and_gradients_close(UpsamplingConv2d(weight, bias)(x), expected, [x], 2e-5)


@pytest.mark.parametrize("config", [TINY_VAE, TINY_TI2V_VAE], ids=["2.1", "2.2"])
def test_the_codec_uses_both_and_equals_diffusers(config, monkeypatch):
    monkeypatch.setattr(cpu_convolutions, "MIN_CHANNELS", 1)
    torch.manual_seed(0)
    vae, video = diffusers.AutoencoderKLWan(**config), torch.rand(1, 3, 9, 16, 32) * 2 - 1
    codec = WanCodec(vae)
    latents, expected = codec.encode(video)[0], vae.encode(video).latent_dist.mode()
    torch.testing.assert_close(latents * codec.std + codec.mean, expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(codec.decode(latents)[0].clamp(-1, 1), vae.decode(expected).sample, atol=2e-4, rtol=0)
    assert any(isinstance(layer, UpsamplingConv2d) for layer in codec._layers.modules())
    assert codec._layers.decoder.conv_out.forward.__self__.winograd._kernels.keys() == {4}
