"""Measure how well each metric orders known degradations of a hole, to choose the default objective.

    python benchmarks/objective.py CLIPS [OUTPUT_DIRECTORY]

Each degradation is applied at three strengths to two fills: the truth, and the truth displaced by 4 pixels. The second
stands for a generated fill, which is plausible but never aligned with the truth.

A metric's accuracy on a degradation is the fraction of pairs of strengths, including zero, that it orders correctly.
The `cross` pairs compare different degradations: each weakest one against each other strongest one, and the displaced
fill against each strongest degradation of the truth. A tie counts as half, so guessing scores 50%.

The criterion is the mean of those eight accuracies. The objective is the cheapest metric that is not detectably worse
than the best, by a paired 95% t interval over clips.
"""

import json
import sys
import time
from collections import defaultdict
from itertools import combinations, permutations
from pathlib import Path

import cv2
import numpy as np
import torch
from scipy import stats

from longpaint.data.clips import load_clips
from longpaint.media.pixels import crop_and_resize
from longpaint.metrics.base import Sample
from longpaint.metrics.batches import SampleBatch
from longpaint.metrics.names import METRICS
from longpaint.metrics.scoring import build_metrics, score_samples, update_metrics
from longpaint.metrics.settings import ScoreSettings

SIZE, ZOOM, FRAME_COUNT, DISPLACEMENT = (140, 84), 2, 6, 4
HOLE = np.s_[24:60, 42:98]
GROUPS = ["psnr", "ssim", "fill", "warp", "lpips", "tlpips", "dino"]
CANDIDATES = [
    *("hole_psnr", "psnr", "hole_ssim", "ssim", "fill_score", "flicker", "seam", "drift", "warp_error"),
    *("hole_lpips", "lpips", "tlpips", "dino_consistency", "dino_coherence"),
]
STRENGTHS = {
    "blur": (0.75, 1.5, 3),  # the Gaussian's sigma, in pixels
    "frozen": (2, 3, FRAME_COUNT),  # frames for which each image is held
    "flicker": (3, 6, 12),  # alternating brightness, out of 255
    "color": (5, 10, 20),  # added to red and subtracted from blue
    "seam": (2, 4, 8),  # pixels by which the content jumps at the middle frame
    "content": (0.25, 0.5, 1),  # the fraction of the hole that shows another clip
    "noise": (4, 8, 16),  # the standard deviation, out of 255
}
FILLS = ("aligned", "displaced")


def degrade_video(video, kind, strength, other_video):
    """Return a degraded copy of `video`, a float array (T, H, W, 3) in [0, 255]."""
    indices = np.arange(len(video))
    match kind:
        case "blur":
            return np.stack([cv2.GaussianBlur(frame, (0, 0), strength) for frame in video])
        case "frozen":
            return video[indices // strength * strength]
        case "flicker":
            return video + strength * (-1) ** indices[:, None, None, None]
        case "color":
            return video + strength * np.array([1, 0, -1])
        case "seam":
            return np.concatenate([video[: len(video) // 2], np.roll(video[len(video) // 2 :], strength, axis=1)])
        case "content":
            boundary = round(HOLE[1].start + strength * (HOLE[1].stop - HOLE[1].start))
            return np.concatenate([other_video[:, :, :boundary], video[:, :, boundary:]], axis=2)
        case "noise":
            return video + strength * np.random.default_rng(0).normal(size=video.shape)


def create_results(truth, other_video, mask):
    """Return the composited videos by (fill, degradation, level). Level 0 has the degradation None."""
    videos = {}
    for fill, shift in zip(FILLS, (0, DISPLACEMENT), strict=True):
        video = videos[fill, None, 0] = np.roll(truth, shift, axis=2).astype(np.float32)
        for kind, strengths in STRENGTHS.items():
            for level, strength in enumerate(strengths, 1):
                videos[fill, kind, level] = degrade_video(video, kind, strength, other_video)
    return {
        key: np.where(mask[..., None], video.round().clip(0, 255).astype(np.uint8), truth)
        for key, video in videos.items()
    }


def score_results(truth, results, mask, device):
    """Return each result's scores. The batches are peers, so that LPIPS processes the truth once."""
    batches = [
        SampleBatch([Sample(*frames, mask) for frames in zip(truth, video, strict=True)], device)
        for video in results.values()
    ]
    scores = {}
    for index, (key, batch) in enumerate(zip(results, batches, strict=True)):
        batch.peers, metrics = batches[index - index % 11 :][:11], build_metrics(ScoreSettings(metrics=GROUPS), device)
        update_metrics(metrics.values(), batch)
        scores[key] = {name: value for metric in metrics.values() for name, value in metric.compute().items()}
    return scores


def list_pairs():
    """Return, by column, the pairs of keys (better, worse)."""
    pairs = defaultdict(list)
    for fill in FILLS:
        for kind in STRENGTHS:
            pairs[kind] += combinations([(fill, None, 0), *((fill, kind, level) for level in (1, 2, 3))], 2)
    for fill in FILLS:
        pairs["cross"] += [((fill, weak, 1), (fill, strong, 3)) for weak, strong in permutations(STRENGTHS, 2)]
    pairs["cross"] += [(("displaced", None, 0), ("aligned", kind, 3)) for kind in STRENGTHS]
    return pairs


def compute_accuracy(scores, name, pairs):
    """Return the fraction of `pairs` that the metric `name` orders correctly on one clip."""
    differences = np.array([scores[better][name] - scores[worse][name] for better, worse in pairs])
    return float(np.mean(np.sign(METRICS[name].direction * differences.round(6)) + 1) / 2)


def measure_costs(clip, device):
    """Return each group's CPU milliseconds per frame at 432x240, with a hole of the same relative size."""
    truth = [crop_and_resize(frame, (432, 240)) for frame in clip.read(range(FRAME_COUNT))]
    mask, costs = np.zeros((240, 432), bool), {}
    mask[69:171, 130:302] = True
    samples = [Sample(frame, np.where(mask[..., None], frame // 2, frame), mask) for frame in truth]
    for group in GROUPS:
        start_time = time.process_time()
        score_samples(samples, ScoreSettings(metrics=[group]), [group], device)
        costs[group] = 1000 * (time.process_time() - start_time) / FRAME_COUNT
    return costs


def format_report(clip_scores, costs):
    pairs = list_pairs()
    accuracies = {
        name: np.array([[compute_accuracy(scores, name, each) for each in pairs.values()] for scores in clip_scores])
        for name in CANDIDATES
    }
    names = sorted(CANDIDATES, key=lambda name: -accuracies[name].mean())
    blur_pairs = [(("displaced", None, 0), ("displaced", "blur", 3))]
    columns = ["Metric", *map(str.capitalize, pairs), "Mean", "Behind the best", "Prefers blur", "ms"]
    rows, tied_names = [columns, ["---"] * len(columns)], []
    for name in names:
        gaps = 100 * (accuracies[names[0]] - accuracies[name]).mean(1)
        margin = stats.t.ppf(0.975, len(gaps) - 1) * stats.sem(gaps)
        tied_names += [name] * bool(gaps.mean() <= margin)
        blur_count = sum(compute_accuracy(scores, name, blur_pairs) == 0 for scores in clip_scores)
        means = [f"{100 * value:.0f}" for value in (*accuracies[name].mean(0), accuracies[name].mean())]
        cost = f"{costs[METRICS[name].group]:.0f}"
        rows.append([f"`{name}`", *means, f"{gaps.mean():.1f} ± {margin:.1f}", f"{blur_count} of {len(gaps)}", cost])
    objective = min(tied_names, key=lambda name: costs[METRICS[name].group])
    return "\n".join([*(f"| {' | '.join(row)} |" for row in rows), "", f"Objective: {objective}", ""])


def main(clip_directory, output_directory="runs/objective"):
    clips, device = [clip for clip in load_clips(clip_directory) if len(clip) >= FRAME_COUNT], torch.device("cpu")
    if len(clips) < 2:
        sys.exit(f"{clip_directory} needs two or more clips of at least {FRAME_COUNT} frames")
    videos, mask, clip_scores = [], np.zeros(SIZE[::-1], bool), []
    mask[HOLE] = True
    for clip in clips:
        start = (len(clip) - FRAME_COUNT) // 2
        videos.append(np.stack([crop_and_resize(f, SIZE, ZOOM) for f in clip.read(range(start, start + FRAME_COUNT))]))
    for index, truth in enumerate(videos):
        print(f"scoring {clips[index].name}", file=sys.stderr)
        clip_scores.append(score_results(truth, create_results(truth, videos[index - 1], mask), mask, device))
    rows = [
        {"clip": clip.name, "fill": fill, "degradation": kind, "level": level} | {n: values[n] for n in CANDIDATES}
        for clip, scores in zip(clips, clip_scores, strict=True)
        for (fill, kind, level), values in scores.items()
    ]
    Path(output_directory).mkdir(parents=True, exist_ok=True)
    Path(output_directory, "scores.json").write_text(json.dumps(rows), encoding="utf-8")
    print(format_report(clip_scores, measure_costs(clips[0], device)))


if __name__ == "__main__":
    main(*sys.argv[1:])
