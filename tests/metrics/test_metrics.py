import hashlib
import json
import os
import warnings
from functools import partial

import cv2
import lpips
import numpy as np
import pytest
import torch
from PIL import Image
from scipy import linalg
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from torchmetrics.functional.image import structural_similarity_index_measure

from longpaint import LongpaintError, Sample, ScoreSettings, build_metric, score, score_all
from longpaint.analysis.frechet import compute_frechet_distance
from longpaint.metrics.batches import SampleBatch
from longpaint.metrics.perceptual import TRUNKS
from longpaint.metrics.scoring import score_samples
from longpaint.metrics.weights import TRUSTED_SHA256, locate_weights, read_tensors
from tests import random_networks
from tests.helpers import compute_psnr, create_box_masks, encode_video, render_scene

TRUTH = render_scene(12, (96, 64), "metrics")
MASKS = create_box_masks(TRUTH)
NOISY = (
    (TRUTH + np.random.default_rng(0).normal(0, np.arange(1, 13)[:, None, None, None], TRUTH.shape))
    .clip(0, 255)
    .astype(np.uint8)
)


def compute_all_scores(result, truth=TRUTH, prompt="", **settings):
    settings = ScoreSettings(metrics=["psnr", "ssim", "fill"]).updated(settings)
    samples = (Sample(*frames) for frames in zip(truth, result, MASKS, result, strict=True))
    groups = score_samples(samples, settings, settings.list_names(), torch.device("cpu"), prompt)
    return {name: value for group in groups.values() for name, value in group.items()}


def test_psnr_and_ssim_agree_with_scikit_image():
    actual, pairs = compute_all_scores(NOISY), list(zip(TRUTH, NOISY, strict=True))
    options = {"channel_axis": 2, "gaussian_weights": True, "use_sample_covariance": False}
    assert actual["psnr"] == pytest.approx(np.mean([peak_signal_noise_ratio(*pair) for pair in pairs]), abs=1e-4)
    assert actual["ssim"] == pytest.approx(
        np.mean([structural_similarity(*pair, **options) for pair in pairs]), abs=1e-4
    )
    maps = np.array([structural_similarity(*pair, **options, full=True)[1] for pair in pairs])
    assert actual["hole_ssim"] == pytest.approx(maps[MASKS].mean(), abs=1e-4)
    assert actual["hole_psnr"] == pytest.approx(compute_psnr(TRUTH[MASKS], NOISY[MASKS]), abs=1e-4)
    videos = (torch.from_numpy(video).movedim(3, 1) / 255 for video in (NOISY, TRUTH))
    expected_map = structural_similarity_index_measure(*videos, data_range=1.0, return_full_image=True)[1]
    assert actual["ssim"] == pytest.approx(float(expected_map[..., 5:-5, 5:-5].mean()), abs=1e-4)
    assert actual["raw_known_psnr"] == pytest.approx(compute_psnr(TRUTH[~MASKS], NOISY[~MASKS]), abs=1e-4)
    assert actual["grey_hole_psnr"] == pytest.approx(compute_psnr(TRUTH[MASKS], 127.5), abs=1e-4)


@pytest.mark.parametrize("name", ["lpips", "lpips_alex"])
def test_lpips_agrees_with_the_lpips_package(monkeypatch, tmp_path, name):
    """With the real VGG16, and with a random AlexNet in the form that torchvision publishes."""
    import torchvision

    if name == "lpips":
        trunk = torchvision.models.vgg.make_layers(torchvision.models.vgg.cfgs["D"])
        weights, options = read_tensors(locate_weights("lpips", {}), "features."), {}
        trunk.load_state_dict({key: weights[f"features.{key}"] for key in trunk.state_dict()})
    else:
        trunk, options = torchvision.models.alexnet().features, {name: str(tmp_path / "alexnet.pth")}
        torch.save(trunk.state_dict(prefix="features."), options[name])
    actual = compute_all_scores(NOISY, metrics=name, lpips_every=6, weights=options)
    for model in ("vgg16", "alexnet"):
        monkeypatch.setattr(torchvision.models, model, lambda **_: type("Trunk", (), {"features": trunk}))
    monkeypatch.setattr(torch, "load", partial(torch.load, weights_only=False))  # for lpips' own legacy-format files
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        images = [torch.from_numpy(video[::6]).permute(0, 3, 1, 2) / 127.5 - 1 for video in (TRUTH, NOISY)]
        expected_mean, spatial = (
            lpips.LPIPS(net=TRUNKS[name], spatial=on, verbose=False)(*images) for on in (False, True)
        )
    assert actual[name] == actual[f"raw_{name}"] == pytest.approx(float(expected_mean.mean()), abs=1e-5)
    assert actual[f"hole_{name}"] == pytest.approx(float(spatial[:, 0, MASKS[0]].mean()), abs=1e-5)


@pytest.mark.parametrize("name", ["lpips", "lpips_alex"])
def test_scoring_only_the_changed_box_equals_scoring_full_frames(tmp_path, monkeypatch, name, weights):
    options = {"metrics": [name, "ssim"], "weights": weights}
    rng, truth, results = np.random.default_rng(0), render_scene(1, (103, 71)), []
    corners = [
        (0, 0, 1, 1),
        (70, 102, 71, 103),
        (5, 5, 5, 5),
        *[(20, 30, 40, 50)] * 2,  # equal boxes share a batch
        *np.sort(rng.integers(0, 72, (7, 2, 2)), 1).reshape(7, 4),
    ]
    for index, (top, left, bottom, right) in enumerate(corners):
        changed = truth.copy()
        changed[:, top:bottom, left:right, index % 3] += 99
        results.append(encode_video(tmp_path / f"{index}.mkv", changed))
    Image.fromarray(create_box_masks(truth)[0]).save(mask := tmp_path / "mask.png")
    batch_scores = score_all(original := encode_video(tmp_path / "truth.mkv", truth), results, mask, **options)
    monkeypatch.setattr(SampleBatch, "find_changed_box", lambda *_: (..., slice(0, 999), slice(0, 999)))
    for result, actual in zip(results, batch_scores, strict=True):
        assert actual == pytest.approx(score(original, result, mask, **options), abs=2e-6)


def test_identical_videos_get_the_maximum_scores():
    actual = compute_all_scores(TRUTH)
    assert [actual[name] for name in ("psnr", "hole_psnr", "fill_score", "sharpness", "motion")] == [
        100,
        100,
        100,
        1,
        1,
    ]


def test_seam_is_the_maximum_frame_difference_over_the_median():
    levels = np.cumsum([0, 4, 4, 4, 4, 22, 4, 4, 4, 4, 4, 4]).astype(np.uint8)
    assert compute_all_scores(np.broadcast_to(levels[:, None, None, None], TRUTH.shape))["seam"] == pytest.approx(
        22.5 / 4.5, rel=1e-4
    )


def test_fill_score_ranks_blurred_static_and_flickering_fills_below_a_shifted_one():
    rng = np.random.default_rng(0)
    texture = cv2.normalize(cv2.GaussianBlur(rng.random((64, 120, 3)), (0, 0), 1.5), None, 0, 255, cv2.NORM_MINMAX)
    truth = np.stack([texture[:, index : index + 96] for index in range(12)]).astype(np.uint8)
    shifted_scores = compute_all_scores(np.roll(truth, 9, axis=1), truth)
    blurred = np.stack([cv2.GaussianBlur(frame, (0, 0), 6) for frame in truth])
    flickering = np.stack([np.roll(frame, rng.integers(-9, 9), axis=0) for frame in truth])
    for fill in (blurred, np.repeat(truth[6:7], 12, axis=0), flickering):
        actual = compute_all_scores(fill, truth)
        assert actual["hole_psnr"] > shifted_scores["hole_psnr"] - 0.5
        assert actual["fill_score"] < shifted_scores["fill_score"] - 1


def test_the_score_command_prints_json_and_rejects_a_length_mismatch(run_cli, run_refused, tmp_path):
    truth, result = encode_video(tmp_path / "truth.mkv", TRUTH), encode_video(tmp_path / "result.mkv", NOISY)
    Image.fromarray(MASKS[0]).save(tmp_path / "mask.png")
    actual = json.loads(run_cli("score", truth, result, "--mask", tmp_path / "mask.png", "--json").out)
    assert actual["hole_psnr"] == pytest.approx(compute_psnr(TRUTH[MASKS], NOISY[MASKS]), abs=1e-4)
    assert {"psnr", "ssim", "lpips", "seam"} < set(actual)
    assert "12 frames of 96x64" in run_refused("score", truth, encode_video(tmp_path / "short.mkv", NOISY[:5]))


def test_warping_error_flicker_and_drift_match_closed_forms():
    texture = render_scene(1, (140, 64), "texture")[0] // 2 + 40
    truth = np.stack([texture[:, 2 * index : 2 * index + 96] for index in range(12)])
    flickering, drifting = (
        truth + steps.astype(np.uint8)[:, None, None, None] for steps in (np.arange(12) % 2 * 10, np.arange(12))
    )
    assert compute_all_scores(truth, truth, metrics="warp")["warp_error"] < 0.02
    assert compute_all_scores(flickering, truth, metrics="warp")["warp_error"] == pytest.approx(
        1000 * (10 / 255) ** 2, rel=0.03
    )
    flat = np.full_like(truth, 100)
    assert compute_all_scores(flickering - truth + flat, flat)["flicker"] == pytest.approx(10, abs=1e-3)
    assert compute_all_scores(drifting - truth + flat, flat)["flicker"] == pytest.approx(0, abs=1e-3)
    assert compute_all_scores(drifting, truth)["drift"] == pytest.approx(9, abs=1e-3)


def test_has_truth_false_keeps_only_reference_free_scores():
    assert set(compute_all_scores(NOISY, has_truth=False, raw=False)) == {
        "known_psnr",
        "raw_known_psnr",
        "known_ssim",
        "seam",
        "flicker",
    }


def test_reset_discards_earlier_frames():
    metric = build_metric("psnr", ScoreSettings(), torch.device("cpu"))
    metric.update(Sample(TRUTH[0], NOISY[5]))
    metric.reset()
    metric.update(Sample(TRUTH[0], NOISY[0]))
    assert metric.compute() == {"psnr": pytest.approx(compute_psnr(TRUTH[0], NOISY[0]), abs=1e-4)}


@pytest.mark.parametrize("name", ["psnr", "ssim", "ssim65", "fill", "warp", "lpips", "clip", "dino", "vfid"])
def test_built_in_metrics_support_reset_clone_to_and_forward(name, weights):
    metric = build_metric(name, ScoreSettings(weights=weights, lpips_every=2), torch.device("cpu"), "a cat")
    truth = render_scene(3, (96, 72))
    samples = [Sample(*frames) for frames in zip(truth, truth // 2, create_box_masks(truth), strict=True)]
    for sample in samples:
        metric.update(sample)
    expected = metric.compute()
    assert expected and metric.clone().to("cpu").compute() == expected
    metric.reset()
    frame_scores = [metric(sample) for sample in samples]
    assert metric.compute() == expected
    metric.reset()
    metric.update(samples[-1])
    assert metric.compute() == frame_scores[-1] != expected


@pytest.mark.parametrize("sample_count", [200, 6])
def test_the_frechet_distance_agrees_with_scipy(sample_count):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(sample_count, 10)), rng.normal(0.3, 2, (sample_count + 3, 10)) @ rng.normal(size=(10, 10))
    first, second = np.cov(a.T), np.cov(b.T)
    expected = np.square(a.mean(0) - b.mean(0)).sum() + np.trace(first + second - 2 * linalg.sqrtm(first @ second).real)
    assert compute_frechet_distance(a, b) == pytest.approx(expected, rel=1e-6)


def test_clip_agrees_with_transformers(tmp_path):
    model, processor = random_networks.save_clip(tmp_path)
    output = model(**processor(text=["a cat"], images=list(TRUTH), return_tensors="pt"))
    expected = (100 * output.image_embeds @ output.text_embeds.T).clamp(min=0).mean().item()
    actual = compute_all_scores(TRUTH, prompt="a cat", metrics="clip", weights={"clip": str(tmp_path)})
    assert actual["clip_score"] == pytest.approx(expected, abs=1e-3) != 0


def test_i3d_features_depend_on_frame_order(tmp_path):
    options = {"metrics": "vfid", "weights": {"vfid": str(random_networks.save_i3d(tmp_path / "i3d.pt"))}}
    truth, backwards = compute_all_scores(TRUTH[::-1], **options)["vfid_features"]
    assert len(truth) == 16
    assert compute_all_scores(TRUTH, **options)["vfid_features"] == [truth, truth] != [truth, backwards]


def test_missing_weights_and_pickled_objects_are_rejected(tmp_path):
    torch.save({"features.0.weight": Image.new("L", (1, 1))}, tmp_path / "object.pth")
    for weights, cause in (({}, "i3d_rgb_imagenet"), ({"vfid": str(tmp_path / "object.pth")}, "plain tensors")):
        with pytest.raises(LongpaintError, match=cause):
            compute_all_scores(TRUTH, metrics="vfid", weights=weights)


def test_a_legacy_file_is_loaded_only_if_its_sha256_is_trusted(tmp_path, monkeypatch):
    current_path, legacy_path = random_networks.save_i3d(tmp_path / "i3d.pt"), tmp_path / "legacy.pt"
    torch.save(read_tensors(current_path), legacy_path, _use_new_zipfile_serialization=False)
    trusted = TRUSTED_SHA256 | {hashlib.sha256(legacy_path.read_bytes()).hexdigest()}
    monkeypatch.setattr("longpaint.metrics.weights.TRUSTED_SHA256", trusted)
    expected = compute_all_scores(TRUTH, metrics="vfid", weights={"vfid": str(current_path)})
    assert compute_all_scores(TRUTH, metrics="vfid", weights={"vfid": str(legacy_path)}) == expected
    legacy_path.write_bytes(legacy_path.read_bytes() + b"\0")
    with pytest.raises(LongpaintError, match="unknown SHA-256"):
        read_tensors(legacy_path)


def test_an_unknown_legacy_file_is_refused_without_unpickling_and_with_a_conversion_hint(run_refused, tmp_path):
    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "unpickled"),)

    weights_path = tmp_path / "alexnet-owt-7be5be79.pth"
    torch.save({"features.0.weight": DirectoryCreator()}, weights_path, _use_new_zipfile_serialization=False)
    video = encode_video(tmp_path / "video.mkv", TRUTH)
    message = run_refused(
        "score", video, video, "--metrics", "lpips_alex", "--weights", f"{{lpips_alex: {weights_path}}}"
    )
    assert "pre-1.6 format" in message and "convert it with torch.save(" in message
    assert not (tmp_path / "unpickled").exists()
