"""Build the metrics that settings name, and run them on a stream of samples."""

import re
from collections.abc import Collection, Iterable, Mapping
from numbers import Real
from pathlib import Path
from typing import Any

import torch

from longpaint.core.dotted_keys import split_choice
from longpaint.core.errors import LongpaintError
from longpaint.core.plugins import build_plugin, describe_plugin, is_built_in, resolve_plugin
from longpaint.core.settings import PluginChoice
from longpaint.metrics import clip, dino, fill, i3d, perceptual, pixels, shapes  # noqa: F401  (they register metrics)
from longpaint.metrics.base import Sample, VideoMetric
from longpaint.metrics.batches import BatchMetric, SampleBatch, group_samples
from longpaint.metrics.names import METRICS, MetricInfo
from longpaint.metrics.settings import ScoreSettings
from longpaint.metrics.weights import NETWORKS, locate_weights

MIN_FRAME_SIDES = {"ssim65": 65, "lpips_alex": 32, "background_lpips": 32}
RESERVED_NAMES = {
    *METRICS,
    *(info.group for info in METRICS.values()),
    *("variant", "clip", "clips", "mask", "seed", "train_seed", "split", "status", "case", "weight", "frames", "fps"),
    *("video", "windows", "window_starts", "curve", "blank_frames"),
    *(info.feature_field for info in METRICS.values()),
}
"""The built-in scores and the other fields of a result row."""


def check_scorable(size: tuple[int, int], settings: ScoreSettings) -> None:
    for name in settings.list_names():
        if min(size) < (min_side := MIN_FRAME_SIDES.get(name, 16)):
            raise LongpaintError(f"{name} needs frames of at least {min_side} pixels a side; use larger ones")


def fetch_weights(settings: ScoreSettings) -> dict[str, Path]:
    """Download the weights that metrics need, so that they work offline afterwards.

    Args:
        settings: Its `metrics` are fetched, unless its `weights` names a local copy.

    Returns:
        The path of the weights, by metric.
    """
    return {group: locate_weights(group, settings.weights) for group in select_metrics(settings) if group in NETWORKS}


def select_metrics(settings: ScoreSettings) -> dict[str, PluginChoice]:
    """Return each metric to run, under its `MetricInfo.group`."""
    choices: dict[str, PluginChoice] = {}
    for choice in settings.list_choices():
        cls = resolve_plugin(VideoMetric, "metrics", choice)
        group = split_choice(choice)[0] if is_built_in(cls) else _describe_metric(cls).name
        if choices.setdefault(group, choice) != choice:
            raise LongpaintError(f"metrics: two are named '{group}'; give one a subclass with another name")
    return choices


def get_metric_table(settings: ScoreSettings) -> dict[str, MetricInfo]:
    """Describe every built-in score, and those of the plugins that `settings` names."""
    classes = (resolve_plugin(VideoMetric, "metrics", choice) for choice in select_metrics(settings).values())
    return METRICS | {cls.name: _describe_metric(cls) for cls in classes if not is_built_in(cls)}


def build_metric(group: PluginChoice, settings: ScoreSettings, device: torch.device, prompt: str = "") -> VideoMetric:
    """Create one streaming metric.

    Args:
        group: An entry of the `metrics` setting, such as "psnr".
        settings: Its options and weights.
        device: Where a network runs.
        prompt: The text that the `clip` metric compares frames with.

    Returns:
        A metric whose `update` takes a `Sample` for each frame.
    """
    metric = build_plugin(VideoMetric, "metrics", group)
    if not hasattr(metric, "_defaults"):
        raise LongpaintError(f"metrics: {describe_plugin(metric)} must call super().__init__()")
    metric.configure(settings, device, prompt)
    return metric


def build_metrics(
    settings: ScoreSettings, device: torch.device, prompt: str = "", groups: Collection[str] | None = None
) -> dict[str, VideoMetric]:
    choices = select_metrics(settings)
    return {g: build_metric(choices[g], settings, device, prompt) for g in choices if groups is None or g in groups}


def compute_scores(metrics: Mapping[str, VideoMetric], settings: ScoreSettings) -> dict[str, dict[str, Any]]:
    """Return each group's scores. Without a truth, only those that need none."""
    scores = {group: m.compute() if is_built_in(type(m)) else _compute_scalar(m) for group, m in metrics.items()}
    if settings.has_truth:
        return scores
    names = {name for name, info in get_metric_table(settings).items() if not info.needs_truth}
    return {group: {name: values[name] for name in values if name in names} for group, values in scores.items()}


def score_samples(
    samples: Iterable[Sample], settings: ScoreSettings, groups: Collection[str], device: torch.device, prompt: str = ""
) -> dict[str, dict[str, Any]]:
    """Compute each group's scores in one pass over the samples."""
    metrics = build_metrics(settings, device, prompt, groups)
    for group in group_samples(samples, device):
        update_metrics(metrics.values(), SampleBatch(group, device))
    return compute_scores(metrics, settings)


def update_metrics(metrics: Iterable[VideoMetric], batch: SampleBatch) -> None:
    for metric in metrics:
        for item in [batch] if isinstance(metric, BatchMetric) and is_built_in(type(metric)) else batch.samples:
            metric.update(item)


def _compute_scalar(metric: VideoMetric) -> dict[str, float]:
    value = metric.compute()
    if not (isinstance(value, Real) or getattr(value, "shape", None) in ((), (1,))):
        raise LongpaintError(f"metrics: compute() of {describe_plugin(metric)} must return one number")
    return {metric.name: float(value.item() if hasattr(value, "item") else value)}


def _describe_metric(cls: type[VideoMetric]) -> MetricInfo:
    name = getattr(cls, "name", None)
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][\w-]*", name, re.ASCII) or name in RESERVED_NAMES:
        raise LongpaintError(
            f"metrics: {describe_plugin(cls)} needs a class attribute name of letters, digits, - and _ that no "
            f"built-in column has, not {name!r}"
        )
    direction = {True: 1, False: -1, None: 0}[cls.higher_is_better]
    return MetricInfo(name, cls.label or name, direction, name, cls.decimals, cls.needs_truth)
