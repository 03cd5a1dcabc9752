"""wan-nano's roughness channel, grain and residual conditioning."""

import numpy as np
import pytest
import torch

from longpaint.media.pixels import to_mask, to_video
from longpaint.models.conditioning.inputs import ConditioningInputs
from longpaint.models.conditioning.strategies import Residual
from longpaint.models.loading import open_model
from longpaint.models.settings import ModelConfig
from longpaint.models.wavelet.geometry import GEOMETRY
from tests.helpers import create_box_masks


@pytest.fixture(scope="module")
def codec():
    return open_model(ModelConfig()).codec


@pytest.mark.parametrize("noise_std", [0, 0.05, 0.2])
def test_roughness_measures_the_reconstruction_error(codec, noise_std):
    video = 0.3 + noise_std * torch.randn(1, 3, 9, 64, 64, generator=torch.Generator().manual_seed(0))
    actual = float(codec.encode(video)[0][:, -1, 1:].mean())
    assert actual == pytest.approx(0.35 * np.log1p(noise_std**2 * (768 - 15) / 768 / 1e-3), abs=0.01)


def test_grain_is_static_and_scales_with_roughness(codec):
    latents = torch.zeros(1, 16, 3, 8, 40)
    smooth = codec.decode(latents)[0]
    latents[:, -1, :, :, 20:] = 1
    grain = codec.decode(latents)[0] - smooth
    assert not grain[..., :152].any()
    assert 0.03 < grain[..., 168:].std() < 0.2
    assert grain.diff(dim=2).abs().max() < 1e-6


def test_residual_conditioning_fills_a_hole_with_the_surrounding_color(codec):
    frames = np.full((5, 48, 64, 3), (30, 90, 220), np.uint8)
    inputs, _ = Residual().encode_inputs(codec, GEOMETRY, to_video(frames), to_mask(create_box_masks(frames)))
    torch.testing.assert_close(inputs.masked_latents, codec.encode(to_video(frames))[0], atol=2e-3, rtol=0)


@pytest.mark.parametrize("sigma", [1, 0.5, 0.1])
def test_a_zero_prediction_gives_the_linear_regression_of_gaussian_residuals(sigma):
    generator, residual = torch.Generator().manual_seed(0), Residual()
    masked_latents, true_residual, noise = torch.randn(3, 1, 16, 9, 40, 40, generator=generator)
    clean, sigma_tensor = masked_latents + residual.residual_std * true_residual, torch.tensor(float(sigma))
    x, inputs = (
        clean.lerp(noise, sigma_tensor),
        ConditioningInputs(
            masked_latents, masked_latents[:, :4], torch.ones(1, 1, 9, 40, 40, dtype=bool), masked_latents[:, :0]
        ),
    )
    estimate = x - sigma * residual.compute_velocity(torch.zeros_like(x), x, sigma_tensor, inputs)
    observed = (x - (1 - sigma) * masked_latents).flatten()
    slope = np.polyfit(observed, (clean - masked_latents).flatten(), 1)[0]
    np.testing.assert_allclose((estimate - masked_latents).flatten(), slope * observed, atol=0.01)
