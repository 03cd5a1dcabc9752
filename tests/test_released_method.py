"""The released co-denoising method, against the diffsynth package and the formulas in the authors' source."""

import runpy
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from longpaint import InpaintingModule, LongpaintError, PaintConfig, TrainConfig, open_painter
from longpaint.data.masks import build_mask_generator
from longpaint.models.conditioning.strategies import build_conditioning
from longpaint.models.loading import open_model
from longpaint.pipeline.resolution import resolve_config
from longpaint.sampling.joins import Flow
from longpaint.sampling.sampler import Sampler
from longpaint.sampling.schedules import convert_sigma_to_strength
from longpaint.training.losses import compute_bell_weights
from tests.helpers import ROOT


@pytest.fixture(scope="module")
def scheduler():
    """Only this module runs, because importing the diffsynth package takes seconds."""
    path = Path(find_spec("diffsynth").origin).parent / "diffusion" / "flow_match.py"
    return runpy.run_path(path)["FlowMatchScheduler"]("Wan")


@pytest.fixture(scope="module")
def model():
    return open_model(PaintConfig().base_model)


def create_sampler(model, preset, **settings):
    config = PaintConfig.load(preset, {"sampler": settings})
    config = resolve_config(config, model, build_conditioning("zeroed-latent"))
    return Sampler.from_settings(config.sampler, time_stride=4)


def list_sigmas(sampler):
    return sampler.solver.sigmas(sampler.steps, sampler.shift, sampler.start)


def list_released_windows(length, size=81 // 4, stride=81 // 4 // 3):
    last_start = max(0, length - size)
    return [range(start, min(start + size, length)) for start in sorted({*range(0, last_start, stride), last_start})]


@pytest.mark.parametrize(("steps", "strength", "shift"), [(50, 0.7, 5), (1, 1, 5), (7, 0.05, 12), (20, 0.32, 0.4)])
def test_strength_gives_diffsynth_schedule(steps, strength, shift, scheduler, model):
    scheduler.set_timesteps(steps, denoising_strength=strength, shift=shift)
    sampler = create_sampler(model, "released-sampling", steps=steps, strength=strength, shift=shift)
    np.testing.assert_allclose(list_sigmas(sampler), [*scheduler.sigmas, 0], atol=1e-6)
    assert convert_sigma_to_strength(float(scheduler.sigmas[0]), shift) == pytest.approx(strength, abs=1e-5)


def test_default_start_is_the_authors_first_sigma(scheduler):
    scheduler.set_timesteps(50, denoising_strength=0.7, shift=5)
    for name in ("masked-latent", "zeroed-latent"):
        assert build_conditioning(name).start_sigma == pytest.approx(float(scheduler.sigmas[0]), abs=0.002)


def test_start_with_strength_is_refused():
    with pytest.raises(LongpaintError, match="sampler: start and strength"):
        PaintConfig.load("released-sampling", {"sampler.start": 0.5})


def test_few_step_preset_has_the_distilled_noise_levels(scheduler, model):
    scheduler.set_timesteps(1000, shift=5)
    expected = [scheduler.sigmas[1000 - timestep] for timestep in (1000, 750, 500, 250)]
    sampler = create_sampler(model, "few-step", start=1)
    np.testing.assert_allclose(list_sigmas(sampler), [*expected, 0], atol=1e-6)
    assert sampler.count_evaluations([0.0]) == 4


@pytest.mark.parametrize("shift", [1, 3, 5])
def test_bell_weights_equal_diffsynth(shift, scheduler):
    scheduler.set_timesteps(1000, training=True, shift=shift)
    actual = compute_bell_weights(scheduler.sigmas, shift)
    torch.testing.assert_close(actual, scheduler.linear_timesteps_weights, atol=1e-5, rtol=1e-5)


@given(length=st.integers(1, 200))
def test_windows_equal_the_released_layout(length, model):
    sampler = create_sampler(model, "released-sampling")
    assert sampler.plan_windows(sampler.create_timeline([0.0] * length), 0) == list_released_windows(length)


def test_sampler_equals_midpoint_steps_with_hamming_blending(scheduler, model):
    def compute_velocity(x, sigma):
        return torch.sin(x.roll(1, 2) + 3 * sigma) + x.mean(2, keepdim=True)  # couples a window's latents

    initial = x = torch.randn(1, 2, 35, 2, 2, generator=torch.Generator().manual_seed(0))
    scheduler.set_timesteps(50, denoising_strength=0.7, shift=5)
    weights = torch.from_numpy(np.hamming(20)).float().view(20, 1, 1)
    for sigma, next_sigma in zip(scheduler.sigmas, [*scheduler.sigmas[1:], 0], strict=True):
        total, weight_sum = torch.zeros_like(x), torch.zeros_like(x)
        for window in map(list, list_released_windows(35)):
            midpoint = x[:, :, window] + (next_sigma - sigma) / 2 * compute_velocity(x[:, :, window], sigma)
            velocity = compute_velocity(midpoint, (sigma + next_sigma) / 2)
            total[:, :, window] += weights * scheduler.step(velocity, 1000 * sigma, x[:, :, window])
            weight_sum[:, :, window] += weights
        x = total / weight_sum
    flow = Flow(lambda window, x, sigma: compute_velocity(x, sigma))
    torch.testing.assert_close(create_sampler(model, "released-sampling").sample(flow, initial), x)


def test_training_step_equals_the_released_formulas(scheduler, monkeypatch):
    config = TrainConfig.load(ROOT / "experiments/released.yaml", {"train": {"frames": 9, "size": "32x32"}})
    module, calls = InpaintingModule(config), []

    def predict_velocity(x, sigma, *_):
        calls.append((x, sigma.view(-1, 1, 1, 1, 1)))
        return x.cos()

    monkeypatch.setattr(module.model.backbone, "compute_velocity", predict_velocity)
    video = 2 * torch.rand(1, 3, 9, 32, 32, generator=torch.Generator().manual_seed(0)) - 1
    holes = torch.zeros(1, 1, 3, 4, 4)
    holes[..., 1:3, :3] = 1
    mask = torch.nn.functional.interpolate(holes, (9, 32, 32)).bool()
    clean = module.model.codec.encode(video, None)[0]
    scheduler.set_timesteps(1000, training=True)
    for seed in range(4):
        loss = module.compute_losses({"video": video, "mask": mask, "captions": [""], "seed": seed})["loss"]
        x, sigma = calls[-1]
        noise = (x - (1 - sigma) * clean * (1 - holes)) / sigma
        error = (x.cos() - scheduler.training_target(clean, noise, None)).square()
        weight = np.interp(float(sigma), scheduler.sigmas.flip(0), scheduler.linear_timesteps_weights.flip(0))
        expected = weight * (0.9 * (error * holes).mean() + 0.1 * (error * (1 - holes)).mean())
        assert float(loss) == pytest.approx(float(expected), rel=1e-3)
    module.close()


def test_painting_zeroes_the_hole_after_encoding(model):
    video = 2 * torch.rand(1, 3, 5, 32, 32, generator=torch.Generator().manual_seed(0)) - 1
    mask = torch.zeros(1, 1, 5, 32, 32, dtype=bool)
    mask[..., 8:24, :16] = True
    holes = torch.nn.functional.interpolate(mask.float(), (2, 4, 4), mode="nearest")
    zeroed, gray = map(build_conditioning, ("zeroed-latent", "masked-latent"))
    actual = zeroed.encode_inputs(model.codec, model.geometry, video, mask)[0].masked_latents
    torch.testing.assert_close(actual, model.codec.encode(video * ~mask, None)[0] * (1 - holes))
    assert zeroed.get_encoding_id() != gray.get_encoding_id()


def draw_cell_masks(name, count=1500):
    """Return masks on the 52x30 latent grid of 416x240 frames."""
    generator = build_mask_generator("train.masks", {"name": name, "cell_size": 1})
    cells = np.stack([generator.generate_mask(0, (52, 30), seed) for seed in range(count)])
    mask = build_mask_generator("train.masks", name).generate_mask(5, (416, 240), 0)
    assert np.array_equal(mask, cells[0].repeat(8, 0).repeat(8, 1))
    return cells


def test_interior_masks_have_the_released_distribution():
    def compute_coverage(length, sides):
        starts = [np.arange(length - side + 1)[:, None] for side in sides]
        offsets = [np.arange(length) - start for start in starts]
        return np.mean([((o >= 0) & (o < side)).mean(0) for o, side in zip(offsets, sides, strict=True)], 0)

    cells = draw_cell_masks("latent-interior")
    one_rectangle = np.outer(compute_coverage(30, range(3, 13)), compute_coverage(52, range(5, 21)))
    expected = np.mean([1 - (1 - one_rectangle) ** count for count in (1, 2, 3)], 0)
    assert np.abs(cells.mean(0) - expected).max() < 0.04
    assert cells.mean() == pytest.approx(expected.mean(), rel=0.04)


def test_border_masks_have_the_released_distribution():
    known = ~draw_cell_masks("latent-border", 400)
    for axis, length, sides in ((2, 30, range(15, 24)), (1, 52, range(26, 42))):
        spans = Counter((row.argmax(), row.sum()) for row in known.any(axis))
        assert spans.keys() == {((length - side) // 2, side) for side in sides}


def test_adapter_scale_multiplies_the_lora_update(model):
    def get_weights(scale):
        with open_painter(PaintConfig(adapter_scale=scale), model):
            return torch.cat([value.flatten() for value in model.backbone.transformer.blocks.parameters()])

    base = torch.cat([value.flatten() for value in model.backbone.transformer.blocks.parameters()])
    update = get_weights(1) - base
    assert update.abs().max() > 1e-3
    torch.testing.assert_close(get_weights(0.7) - base, 0.7 * update)
