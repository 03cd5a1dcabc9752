from functools import partial

import numpy as np
import pytest
import torch

from longpaint import Sample, ScoreSettings, build_metric
from longpaint.analysis.records import Record
from longpaint.analysis.saturation import exclude_saturated_cases
from longpaint.metrics import batches, pixels
from longpaint.metrics.batches import SampleBatch
from longpaint.metrics.scoring import score_samples
from tests.helpers import compute_psnr

CPU = torch.device("cpu")
BATCHED_GROUPS = ["psnr", "ssim", "fill", "lpips_alex", "background_lpips", "tlpips", "dino"]


def create_samples(frame_count, seed=0):
    """A moving hole, which the third frame lacks."""
    rng, samples = np.random.default_rng(seed), []
    for index in range(frame_count):
        truth, raw = rng.integers(0, 256, (2, 33, 42, 3), np.uint8)
        mask = np.zeros((33, 42), bool)
        mask[index : 12 + 2 * index, 3 * index : 14 + 3 * index] = index != 2
        samples.append(Sample(truth, np.where(mask[..., None], raw, truth), mask, raw))
    return samples


def test_scores_do_not_depend_on_the_batch_size(weights, monkeypatch):
    settings, scores = ScoreSettings(metrics=BATCHED_GROUPS, weights=weights, lpips_every=2), []
    for batch_size in (1, 3, 7):
        monkeypatch.setattr(batches, "CPU_BATCH_PIXELS", batch_size * 33 * 42)
        assert len(next(batches.group_samples(create_samples(7), CPU))) == batch_size
        scores.append(score_samples(create_samples(7), settings, BATCHED_GROUPS, CPU))
    for group in BATCHED_GROUPS:
        expected, *others = (each[group] for each in scores)
        assert expected and others == [{name: pytest.approx(value, rel=1e-4) for name, value in expected.items()}] * 2


@pytest.mark.parametrize("group", [*BATCHED_GROUPS, "lpips"])
def test_measuring_stays_on_the_device_and_reads_no_value(group, weights):
    """Reading a value of a meta tensor raises, and so does mixing one with a CPU tensor."""
    device, samples = torch.device("meta"), create_samples(6)
    metric = build_metric(group, ScoreSettings(weights=weights), device)
    for part in (samples[:3], samples[3:]):
        measurements = metric.measure_batch(SampleBatch(part, device))
        assert {tensor.device for pair in measurements.values() for tensor in pair} == {device}


@pytest.mark.parametrize("shape", [(2, 3, 11, 11), (1, 3, 16, 37)])
def test_the_device_blur_equals_opencv(shape):
    images = torch.rand(shape, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(pixels._blur_with_torch(images), pixels._blur_with_opencv(images), rtol=0, atol=5e-7)


def test_tf32_is_disabled_only_during_an_update(weights, request):
    backends, precisions = (torch.backends.cudnn.conv, torch.backends.cuda.matmul), []
    for backend in backends:
        request.addfinalizer(partial(setattr, backend, "fp32_precision", backend.fp32_precision))
        backend.fp32_precision = "tf32"
    metric = build_metric("lpips_alex", ScoreSettings(weights=weights), CPU)
    with metric.network.scaling_layer.register_forward_hook(
        lambda *_: precisions.extend(backend.fp32_precision for backend in backends)
    ):
        metric.update(create_samples(1)[0])
    assert set(precisions) == {"ieee"} and {backend.fp32_precision for backend in backends} == {"tf32"}


def test_mixed_bit_depths_score_as_8_bit_frames():
    samples, groups = create_samples(3), ["psnr", "ssim", "fill"]
    deep = [Sample(sample.truth, sample.result.astype(np.uint16) * 257, sample.mask, sample.raw) for sample in samples]
    actual, expected = (score_samples(each, ScoreSettings(), groups, CPU) for each in (deep, samples))
    for group, name in (("psnr", "hole_psnr"), ("ssim", "ssim"), ("fill", "fill_score")):
        assert actual[group][name] == pytest.approx(expected[group][name], rel=1e-5)


def test_black_frames_and_frames_without_a_hole_do_not_inflate_psnr():
    samples = create_samples(4)
    black = np.zeros_like(samples[0].truth)
    black_sample = Sample(black, black + samples[0].mask[..., None], samples[0].mask, black)
    actual = score_samples([black_sample, *samples], ScoreSettings(), ["psnr"], CPU)["psnr"]
    expected = np.mean([compute_psnr(sample.truth, sample.result) for sample in samples if sample.mask.any()])
    assert (actual["psnr"], actual["blank_frames"]) == (pytest.approx(expected, abs=1e-4), 2)
    only_black = score_samples([black_sample], ScoreSettings(), ["psnr"], CPU)["psnr"]
    assert only_black["psnr"] == pytest.approx(compute_psnr(black, black_sample.result), abs=1e-4)


def test_stored_psnr_that_includes_blank_frames_is_not_compared_with_new_psnr():
    stored = Record("stored", {}, {}, [{"case": "a", "psnr": 45, "hole_psnr": 20}, {"case": "b", "psnr": 30}])
    new = Record("new", {}, {}, [{"case": "a", "psnr": 31, "blank_frames": 3}, {"case": "b", "psnr": 30}])
    assert exclude_saturated_cases([new, new]) == [new, new]
    assert [record.rows[0] for record in exclude_saturated_cases([stored, new])] == [
        {"case": "a", "hole_psnr": 20},
        {"case": "a", "blank_frames": 3},
    ]
