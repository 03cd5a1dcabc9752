"""The input and the base classes of streaming metrics."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric

from longpaint.media.pixels import Array
from longpaint.metrics.settings import ScoreSettings


@dataclass
class Sample:
    """One frame of a clip, as a metric's `update` receives it.

    Args:
        truth: (H, W, 3) uint8 or uint16 RGB, the ground truth.
        result: (H, W, 3) uint8 or uint16 RGB, the composited output.
        mask: (H, W) bool, true in the hole. Without it, no region is scored.
        raw: (H, W, 3) uint8 or uint16 RGB, the output before known pixels were restored, if the method has one.
        source: (H, W, 3) uint8 RGB, the method's input, if that is not the truth, as in a paired benchmark.
    """

    truth: Array
    result: Array
    mask: Array | None = None
    raw: Array | None = None
    source: Array | None = None


def normalize_frame(frame: Array) -> Array:
    """Convert an integer frame to float32 in [0, 1]."""
    return frame.astype(np.float32) / np.iinfo(frame.dtype).max


class VideoMetric(Metric):
    """A torchmetrics metric for `eval.metrics`. Each clip gets a new instance.

    A subclass sets `name` and `higher_is_better`. Its `update` takes a `Sample` for each frame in order, and its
    `compute` returns the clip's score as a scalar.
    """

    name: str
    """The column in results, which is also valid as `objective`."""
    label = ""
    """The heading in tables and plots. By default, `name`."""
    decimals = 4
    needs_truth = True
    """Whether the score reads the truth inside the hole. If so, `has_truth: false` leaves it out."""
    prompt = ""
    """The clip's prompt."""
    full_state_update = False

    def configure(self, settings: ScoreSettings, device: torch.device, prompt: str) -> None:
        """Called after the constructor. It moves the metric to the model's device, which becomes `self.device`."""
        self.prompt, self.sync_on_compute = prompt, False
        self._to_sync = False  # each process scores its own clips
        self.to(device)


class FrameMetric(VideoMetric):
    """A built-in metric. It records a few numbers for each frame, and `compute` returns several named scores."""

    records: list[tuple[str, float, float]]
    """Tuples of name, value and weight."""
    history: list[Any]
    """The previous frames that `update` or `compute` still needs."""

    def __init__(self) -> None:
        super().__init__(compute_with_cache=False)
        self.add_state("records", [])
        self.add_state("history", [])

    def forward(self, sample: Sample) -> dict[str, Any]:
        """Update the metric, and return the scores of `sample` alone.

        torchmetrics' `forward` would clear `history` before the update, and deep-copy the state for every frame.
        """
        self.update(sample)
        state, update_count = {name: getattr(self, name) for name in self._defaults}, self._update_count
        try:
            self.__dict__.update({name: [] for name in state}, _update_count=0)
            self.update(sample)
            return self.compute()
        finally:
            self.__dict__.update(state, _update_count=update_count)

    def _apply(self, fn: Callable[[Tensor], Tensor], exclude_state: Sequence[str] = ()) -> Any:
        """The states hold no tensors, so `to` must skip them."""
        return super()._apply(fn, list(self._defaults))

    def record_value(self, name: str, value: float, weight: float = 1) -> None:
        if weight:
            self.records.append((name, value, weight))

    def get_series(self, name: str) -> list[float]:
        return [value for recorded_name, value, _ in self.records if recorded_name == name]

    def compute_means(self) -> dict[str, float]:
        columns = defaultdict(list)
        for name, value, weight in self.records:
            columns[name].append((value, weight))
        return {name: fmean([v for v, _ in pairs], [w for _, w in pairs]) for name, pairs in columns.items()}

    def compute(self) -> dict[str, Any]:
        return self.compute_means()
