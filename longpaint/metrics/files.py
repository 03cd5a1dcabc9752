"""Score result files against their truth, a batch of frames at a time."""

from collections.abc import Sequence
from itertools import batched, repeat
from pathlib import Path
from typing import Any

import torch

from longpaint.core.errors import LongpaintError
from longpaint.core.plugins import plugin_scope
from longpaint.core.progress import Progress, ignore_progress
from longpaint.media.masks import MaskFile
from longpaint.media.reading import open_video
from longpaint.metrics.base import Sample
from longpaint.metrics.batches import SampleBatch, count_batch_frames
from longpaint.metrics.names import METRICS
from longpaint.metrics.scoring import build_metrics, check_scorable, compute_scores, get_metric_table, update_metrics
from longpaint.metrics.settings import ScoreSettings

MAX_PEER_COUNT = 8
"""Results whose LPIPS features are in memory at once."""


def score(truth: str | Path, result: str | Path, mask: str | Path | None = None, **options: Any) -> dict[str, float]:
    """Score one result. The arguments are those of `score_all`, and the return value is its only entry."""
    return score_all(truth, [result], mask, **options)[0]


@plugin_scope()
def score_all(
    truth: str | Path,
    results: Sequence[str | Path],
    mask: str | Path | None = None,
    *,
    prompt: str = "",
    progress: Progress = ignore_progress,
    **options: Any,
) -> list[dict[str, float]]:
    """Score several results of any tool, decoding the truth once.

    Args:
        truth: A video file or a directory of frames.
        results: Videos of the same size and length.
        mask: An image, a directory or a video. It adds the scores of the hole and the known region.
        prompt: The text that the `clip` metric compares frames with.
        progress: Called with a stage's name, its finished units and its total units.
        **options: Keys of `ScoreSettings`, such as `metrics="psnr,ssim"`.

    Returns:
        For each result, its scores by name.
    """
    settings = ScoreSettings().updated(options)
    names = list(get_metric_table(settings))
    for info in METRICS.values():
        if info.feature_field and info.group in settings.metrics:
            raise LongpaintError(
                f"{info.group} compares sets of videos; enter the results as a method of 'longpaint benchmark'"
            )
    for name in ("clip", "box_clip"):
        if name in settings.metrics and not prompt:
            raise LongpaintError(f"{name} compares frames with a prompt; give --prompt")
    for name in ("box_clip", "background_lpips"):
        if name in settings.metrics and not mask:
            raise LongpaintError(f"{name} scores a region; give --mask")
    reference, *candidates = videos = [open_video(path) for path in (truth, *results)]
    expected_shape, *shapes = (f"{len(video)} frames of {video.size[0]}x{video.size[1]}" for video in videos)
    for result, shape in zip(results, shapes, strict=True):
        if shape != expected_shape:
            raise LongpaintError(f"{truth} has {expected_shape}, but {result} has {shape}; they must match")
    check_scorable(reference.size, settings)
    masks = MaskFile(mask, reference.size, len(reference)) if mask else repeat(None, len(reference))
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    metric_sets = [build_metrics(settings, device, prompt) for _ in results]
    batch_size, frame_count = count_batch_frames(reference.size, device, min(len(results), MAX_PEER_COUNT) or 1), 0
    for rows in batched(zip(masks, reference, *candidates, strict=True), batch_size):
        for start in range(0, len(results), MAX_PEER_COUNT):
            indices = range(len(results))[start : start + MAX_PEER_COUNT]
            peers = [SampleBatch([Sample(row[1], row[2 + i], row[0]) for row in rows], device) for i in indices]
            for batch in peers:
                batch.peers = peers
            for index, batch in zip(indices, peers, strict=True):
                update_metrics(metric_sets[index].values(), batch)
            peers.clear()  # the reference cycle would keep the tensors until a garbage collection
        frame_count += len(rows)
        progress("scoring", frame_count, len(reference))
    score_sets = (compute_scores(metrics, settings).values() for metrics in metric_sets)
    return [{name: scores[name] for name in names for scores in groups if name in scores} for groups in score_sets]
