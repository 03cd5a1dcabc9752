"""The I3D features that VFID and FVD compare."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from longpaint.core.errors import LongpaintError
from longpaint.core.plugins import register
from longpaint.media.pixels import to_video
from longpaint.metrics.base import FrameMetric, Sample
from longpaint.metrics.batches import disable_tf32
from longpaint.metrics.names import METRICS
from longpaint.metrics.settings import ScoreSettings
from longpaint.metrics.weights import locate_weights, read_tensors

CHUNK_FRAMES = 256
"""Longer videos are processed in chunks of this many frames. DAVIS and YouTube-VOS clips are shorter."""
NORM_EPSILON = 1e-3
FVD_SIZE = (224, 224)
STAGES = (
    ((1, 3, 3), (1, 2, 2), ("Conv3d_2b_1x1", "Conv3d_2c_3x3")),
    ((1, 3, 3), (1, 2, 2), ("Mixed_3b", "Mixed_3c")),
    ((3, 3, 3), (2, 2, 2), ("Mixed_4b", "Mixed_4c", "Mixed_4d", "Mixed_4e", "Mixed_4f")),
    ((2, 2, 2), (2, 2, 2), ("Mixed_5b", "Mixed_5c")),
)
"""Each stage's pooling window and stride, and then its layers."""


def _pad_like_tensorflow(x: Tensor, window: Any, stride: Any) -> Tensor:
    paddings = [max(0, k - (size % s or s)) for size, k, s in zip(x.shape[2:], window, stride, strict=True)]
    return F.pad(x, [part for padding in paddings[::-1] for part in (padding // 2, padding - padding // 2)])


def _apply_max_pool(x: Tensor, window: Any, stride: Any) -> Tensor:
    return F.max_pool3d(_pad_like_tensorflow(x, window, stride), window, stride)


def _apply_trunk(video: Tensor, weights: dict[str, Tensor], training: bool) -> Tensor:
    """Return Mixed_5c. With `training`, batch norm uses the statistics of `video` (1, 3, T, H, W) itself."""

    def apply_conv_unit(x: Tensor, name: str, stride: Any = (1, 1, 1)) -> Tensor:
        kernel = weights[f"{name}.conv3d.weight"]
        x = F.conv3d(_pad_like_tensorflow(x, kernel.shape[2:], stride), kernel, stride=stride)
        gain, bias = weights[f"{name}.bn.weight"], weights[f"{name}.bn.bias"]
        if training:  # equals batch norm for one video, and also accepts a single value per channel
            return torch.group_norm(x, len(gain), gain, bias, NORM_EPSILON).relu_()
        mean, variance = weights[f"{name}.bn.running_mean"], weights[f"{name}.bn.running_var"]
        return F.batch_norm(x, mean, variance, gain, bias, eps=NORM_EPSILON).relu_()

    def apply_inception_block(x: Tensor, name: str) -> Tensor:
        two_layer_branches = [
            apply_conv_unit(apply_conv_unit(x, f"{name}.b{branch}a"), f"{name}.b{branch}b") for branch in (1, 2)
        ]
        return torch.cat(
            [
                apply_conv_unit(x, f"{name}.b0"),
                *two_layer_branches,
                apply_conv_unit(_apply_max_pool(x, (3, 3, 3), (1, 1, 1)), f"{name}.b3b"),
            ],
            dim=1,
        )

    x = apply_conv_unit(video, "Conv3d_1a_7x7", (2, 2, 2))
    for window, stride, layers in STAGES:
        x = _apply_max_pool(x, window, stride)
        for name in layers:
            x = apply_inception_block(x, name) if name.startswith("Mixed") else apply_conv_unit(x, name)
    return x


@lru_cache(maxsize=1)
def _load_i3d_weights(path: Path, mtime_ns: int, device: torch.device) -> dict[str, Tensor]:
    return {name: value.to(device) for name, value in read_tensors(path).items()}


@register("vfid")
class VfidFeatures(FrameMetric):
    """`compute` gives the truth's and the result's features. The score is a distance between sets of those."""

    name = "vfid"
    chunk_features: list[tuple[Any, int]]

    def configure(self, settings: ScoreSettings, device: torch.device, prompt: str) -> None:
        super().configure(settings, device, prompt)
        path = locate_weights(self.name, settings.weights)
        self.add_state("chunk_features", [])
        self.weights = _load_i3d_weights(path, path.stat().st_mtime_ns, device)
        try:
            self._extract_features(torch.zeros(1, 3, 1, 8, 8, device=device))
        except (KeyError, RuntimeError):
            raise LongpaintError(f"{path} is not an RGB I3D in the form of i3d_rgb_imagenet.pt") from None

    def update(self, sample: Sample) -> None:
        self.history.append((sample.truth, sample.result))
        if len(self.history) == CHUNK_FRAMES:
            self.chunk_features.append(self._compute_chunk_features())
            self.history.clear()

    def _extract_features(self, video: Tensor) -> Tensor:
        """ProPainter gives I3D values in [0, 1], and never switches it to evaluation mode."""
        return _apply_trunk(video / 2 + 0.5, self.weights, training=True).mean((0, 2, 3, 4))

    @disable_tf32()
    def _compute_chunk_features(self) -> tuple[Any, int]:
        videos = (to_video(frames).to(self.device) for frames in zip(*self.history, strict=True))
        return [self._extract_features(video).tolist() for video in videos], len(self.history)

    def compute(self) -> dict[str, Any]:
        features, lengths = zip(
            *self.chunk_features, *([self._compute_chunk_features()] if self.history else []), strict=True
        )
        return {METRICS[self.name].feature_field: np.average(features, axis=0, weights=lengths).round(6).tolist()}


@register("fvd")
class FvdFeatures(VfidFeatures):
    name = "fvd"

    def _extract_features(self, video: Tensor) -> Tensor:
        """Return the Kinetics logits, averaged over time, of the video in [-1, 1] stretched to `FVD_SIZE`."""
        x = _apply_trunk(F.interpolate(video[0], FVD_SIZE, mode="bilinear")[None], self.weights, training=False)
        x = F.avg_pool3d(x, (min(2, x.shape[2]), *x.shape[3:]), stride=1)
        return F.conv3d(x, self.weights["logits.conv3d.weight"], self.weights["logits.conv3d.bias"]).mean((0, 2, 3, 4))
