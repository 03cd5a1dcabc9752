"""Batches of frames on a device, and the base class of the metrics that score them."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, reduce
from itertools import batched, chain
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

from longpaint.media.pixels import Array
from longpaint.metrics.base import FrameMetric, Sample

CPU_BATCH_PIXELS = 2**16
"""Larger batches leave the CPU's cache, and are slower."""
GPU_BATCH_PIXELS = 4 * 832 * 480
"""Bounds the memory of LPIPS, whose widest feature maps take 256 bytes a pixel each."""
Box = tuple[Any, slice, slice]
"""An index of the rows and columns of a tensor (..., H, W)."""
Measurements = dict[str, tuple[Tensor, Tensor]]
"""By name, a value (B,) and a weight (B,) for each frame. A frame with weight 0 is left out."""


@contextmanager
def disable_tf32() -> Iterator[None]:
    """Compute in full float32, so that a GPU's scores equal the CPU's."""
    backends: list[Any] = [torch.backends.cudnn.conv, torch.backends.cuda.matmul]  # type: ignore[attr-defined]
    precisions = [backend.fp32_precision for backend in backends]
    for backend in backends:
        backend.fp32_precision = "ieee"
    try:
        yield
    finally:
        for backend, precision in zip(backends, precisions, strict=True):
            backend.fp32_precision = precision


def find_box(masks: Iterable[Array], margin: int = 0, channel_count: int = 1) -> Box:
    """Return the bounding box of the union of bool masks (H, W * channel_count). It is never empty."""
    left, top, width, height = cv2.boundingRect(reduce(np.logical_or, masks).view(np.uint8))
    right = -(-(left + max(1, width)) // channel_count)
    rows = slice(max(0, top - margin), top + max(1, height) + margin)
    return ..., rows, slice(max(0, left // channel_count - margin), right + margin)


@dataclass
class SampleBatch:
    """Consecutive samples of one clip. Each image is uploaded once, on first use, and all metrics share it."""

    samples: Sequence[Sample]
    device: torch.device
    peers: Sequence["SampleBatch"] = ()
    """All batches with this truth, if there are several, so that a metric can process it once."""
    cached_results: dict[str, Any] = field(default_factory=dict)
    """By metric name, what was computed for this batch during the update for one of its `peers`."""

    @cached_property
    def truth(self) -> Tensor:
        """(B, 3, H, W) in [0, 1]."""
        return self.peers[0].truth if self.peers and self.peers[0] is not self else self._upload_frames("truth")

    @cached_property
    def result(self) -> Tensor:
        return self._upload_frames("result")

    @cached_property
    def raw(self) -> Tensor:
        return self._upload_frames("raw")

    @cached_property
    def regions(self) -> dict[str, Tensor]:
        """The hole and the known region (B, H, W) as 0 or 1, by the prefix of their scores. Empty without a mask."""
        if self.samples[0].mask is None:
            return {}
        hole = torch.from_numpy(self._stack_arrays("mask").view(np.uint8)).to(self.device).float()
        return {"hole_": hole, "known_": 1 - hole}

    def list_prefixes(self, include_raw: bool = True) -> list[str]:
        """Return the prefixes of the scores of `result` and `raw`."""
        return ["", "raw_"] if include_raw and self.samples[0].raw is not None else [""]

    def get_output(self, prefix: str) -> Tensor:
        return self.raw if prefix else self.result

    def find_changed_box(self, prefix: str, margin: int = 0) -> Box:
        """Return the bounding box of the pixels that differ from the truth. The host finds it, so nothing waits."""
        pairs = [(sample.truth, getattr(sample, "raw" if prefix else "result")) for sample in self.samples]
        if pairs[0][0].dtype != pairs[0][1].dtype:
            return ..., slice(0, None), slice(0, None)
        return find_box(((a != b).reshape(len(a), -1) for a, b in pairs), margin, channel_count=3)

    def _stack_arrays(self, name: str) -> Array:
        return np.stack([getattr(sample, name) for sample in self.samples])

    def _upload_frames(self, name: str) -> Tensor:
        frames = self._stack_arrays(name)
        images = torch.from_numpy(frames).to(self.device).permute(0, 3, 1, 2)
        return images.contiguous().float().div_(np.iinfo(frames.dtype).max)


def count_batch_frames(size: Sequence[int], device: torch.device, result_count: int = 1) -> int:
    """Return the batch size for frames of `size`, of which `result_count` versions are in memory at once."""
    max_pixels = CPU_BATCH_PIXELS if device.type == "cpu" else GPU_BATCH_PIXELS
    return max(1, max_pixels // (size[0] * size[1] * result_count))


def group_samples(samples: Iterable[Sample], device: torch.device) -> Iterator[Sequence[Sample]]:
    """Split a clip's samples into batches of bounded size."""
    for first in (iterator := iter(samples)):
        yield from batched(chain([first], iterator), count_batch_frames(first.truth.shape, device))


def measure_frames(values: Tensor) -> tuple[Tensor, Tensor]:
    """Give each of `values` (B,) the weight 1."""
    return values, torch.ones_like(values)


def measure_region(values: Tensor, region: Tensor) -> tuple[Tensor, Tensor]:
    """Return each frame's mean of `values` (B, H, W) or (B, 3, H, W) in `region` (B, H, W), and its pixel count."""
    pixel_counts, has_channels = region.sum((1, 2)), values.ndim == 4
    sums = (values.sum(1).mul_(region) if has_channels else values * region).sum((1, 2))
    return sums / (pixel_counts.clamp(min=1) * (3 if has_channels else 1)), pixel_counts


def measure_regions(prefix: str, name: str, values: Tensor, regions: dict[str, Tensor]) -> Measurements:
    return {prefix + key + name: measure_region(values, region) for key, region in regions.items()}


class BatchMetric(FrameMetric):
    """A built-in metric that runs on `self.device`. The host waits for the device once for each batch."""

    @abstractmethod
    def measure_batch(self, batch: SampleBatch) -> Measurements:
        """Return tensors on the device, without reading any value from it."""

    def update(self, sample: Sample | SampleBatch) -> None:
        batch = SampleBatch([sample], self.device) if isinstance(sample, Sample) else sample
        self._update_count += len(batch.samples) - 1  # so that `update_count` counts frames
        with torch.no_grad(), disable_tf32():
            measurements = self.measure_batch(batch)
        if measurements:
            pairs = iter(
                torch.stack([torch.cat(parts) for parts in zip(*measurements.values(), strict=True)], 1).tolist()
            )
            for name, (values, _) in measurements.items():
                for _ in range(len(values)):
                    self.record_value(name, *next(pairs))
