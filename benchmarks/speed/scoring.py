"""PSNR, SSIM and LPIPS of eight lossless results of one clip, from their files."""

import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import torch
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from benchmarks.speed.profiling import measure_time, profile_call
from benchmarks.speed.workload import Measurement, create_footage
from longpaint import score_all
from longpaint.metrics.weights import locate_weights, read_tensors
from tests.helpers import decode_video, encode_video

RESULT_COUNT, METRIC_NAMES = 8, ("psnr", "ssim", "lpips")
STAGES = {
    "LPIPS of the results": "patches.py:",
    "LPIPS of the truth, and distances": "perceptual.py:",
    "PSNR and SSIM": "metrics/pixels.py:",
    "reading": "longpaint/media/",
}


def load_lpips_network(device):
    import lpips

    with warnings.catch_warnings(action="ignore"):
        network = lpips.LPIPS(net="vgg", pretrained=False, pnet_rand=True, verbose=False)
    network.load_state_dict(read_tensors(Path(lpips.__file__).parent / "weights/v0.1/vgg.pth"), strict=False)
    weights = read_tensors(locate_weights("lpips", {}), "features.")
    network.net.load_state_dict({key: weights["features." + key.split(".", 1)[1]] for key in network.net.state_dict()})
    return network.to(device)


@torch.no_grad()
def score_frame_by_frame(network, truth, result, lpips_every=1):
    device, scores = next(network.parameters()).device, {name: [] for name in METRIC_NAMES}
    for index, pair in enumerate(zip(truth, result, strict=True)):
        scores["psnr"].append(peak_signal_noise_ratio(*pair))
        scores["ssim"].append(
            structural_similarity(*pair, channel_axis=2, gaussian_weights=True, use_sample_covariance=False)
        )
        if index % lpips_every == 0:
            images = (torch.from_numpy(frame).to(device).permute(2, 0, 1)[None] / 127.5 - 1 for frame in pair)
            scores["lpips"].append(float(network(*images)))
    return {name: np.mean(values) for name, values in scores.items()}


def measure_row(workload):
    clip = create_footage(workload.scoring)
    frames, masks, network = clip.frames(), np.array(clip.masks())[..., None], load_lpips_network(workload.device)
    with TemporaryDirectory() as directory:
        truth, results = encode_video(Path(directory, "truth.mkv"), frames), []
        for index in range(RESULT_COUNT):
            blurred = [cv2.GaussianBlur(frame, (0, 0), 1 + index) for frame in frames]
            results.append(encode_video(Path(directory, f"{index}.mkv"), np.where(masks, blurred, frames)))
        # Both sides load their network and run it once before they are timed.
        first_frame = encode_video(Path(directory, "first.mkv"), frames[:1])
        score_all(first_frame, [first_frame], metrics=METRIC_NAMES)
        score_frame_by_frame(network, frames[:1], 255 - frames[:1])
        seconds, actual, profile = profile_call(lambda: score_all(truth, results, metrics=METRIC_NAMES), STAGES)

        def score_with_baseline():
            reference = decode_video(truth)
            return [score_frame_by_frame(network, reference, decode_video(result)) for result in results]

        baseline_seconds, expected = measure_time(score_with_baseline)
    max_error = max(abs(a[name] - b[name]) for a, b in zip(actual, expected, strict=True) for name in METRIC_NAMES)
    details = {"job": f"{RESULT_COUNT} results of {workload.scoring}", "max_error": float(f"{max_error:.1e}")}
    return Measurement(seconds, baseline_seconds, profile, details)
