"""PSNR and SSIM."""

import math
from statistics import fmean
from typing import Any

import cv2
import numpy as np
import torch
from skimage.metrics import structural_similarity
from torch import Tensor
from torch.nn import functional as F

from longpaint.core.plugins import register
from longpaint.metrics.base import FrameMetric, Sample, normalize_frame
from longpaint.metrics.batches import BatchMetric, Measurements, SampleBatch, measure_frames, measure_regions
from longpaint.metrics.settings import ScoreSettings

MAX_PSNR = 100.0
"""Replaces the infinite PSNR of identical images."""
BLANK_RANGE = 2.5 / 255
"""A frame whose channels each vary by less than this is one color."""
CURVE_POINTS = 250
SSIM_SIGMA = 1.5
SSIM_MARGIN = 5
"""Half the window. The original SSIM excludes a border of this width."""


def compute_psnr(squared_error: float) -> float:
    return min(MAX_PSNR, -10 * math.log10(squared_error or 1e-30))


@register("psnr")
class Psnr(BatchMetric):
    """The frame's PSNR is the mean over frames. A region's pools the error over the video, as its area varies."""

    def measure_batch(self, batch: SampleBatch) -> Measurements:
        measurements: Measurements = {}
        for prefix in batch.list_prefixes():
            error = (batch.get_output(prefix) - batch.truth).square_().mean(1)
            measurements[f"{prefix}psnr"] = measure_frames(error.mean((1, 2)))
            measurements |= measure_regions(prefix, "psnr", error, batch.regions)
        is_blank = (batch.truth.amax((2, 3)) - batch.truth.amin((2, 3))).amax(1) < BLANK_RANGE
        if batch.regions:
            hole_errors, hole_areas = measurements["hole_psnr"]
            measurements["curve"] = measure_frames(hole_errors)
            is_blank |= hole_areas == 0
        return measurements | {"blank_frames": measure_frames(is_blank.float())}

    def compute(self) -> dict[str, Any]:
        """The records are squared errors. `curve` is the hole's RMS error out of 255 along the video."""
        scores: dict[str, Any] = {
            name: compute_psnr(error) for name, error in self.compute_means().items() if name.endswith("psnr")
        }
        # A frame of one color, or without a hole, is reproduced almost exactly and would dominate the mean.
        is_blank = np.array(self.get_series("blank_frames"), bool)
        if is_blank.any() and not is_blank.all():
            scores["blank_frames"] = int(is_blank.sum())
        for name in scores.keys() & {"psnr", "raw_psnr"}:
            scores[name] = fmean(map(compute_psnr, np.array(self.get_series(name))[~is_blank | is_blank.all()]))
        if errors := self.get_series("curve"):
            segments = np.array_split(errors, min(len(errors), CURVE_POINTS))
            scores["curve"] = [round(255 * math.sqrt(segment.mean()), 2) for segment in segments]
        return scores


def _blur_with_opencv(images: Tensor) -> Tensor:
    blurred, window = torch.empty_like(images), (2 * SSIM_MARGIN + 1,) * 2
    for source, target in zip(images.flatten(0, 1).numpy(), blurred.flatten(0, 1).numpy(), strict=True):
        cv2.GaussianBlur(source, window, SSIM_SIGMA, target, borderType=cv2.BORDER_REFLECT)
    return blurred


def _blur_with_torch(images: Tensor) -> Tensor:
    offsets = torch.arange(-SSIM_MARGIN, SSIM_MARGIN + 1, device=images.device)
    kernel = (-0.5 * (offsets / SSIM_SIGMA) ** 2).softmax(0).expand(images.shape[1], 1, 1, -1)
    for _ in range(2):  # rows, then columns
        padded = torch.cat([images[..., :SSIM_MARGIN].flip(3), images, images[..., -SSIM_MARGIN:].flip(3)], 3)
        images = F.conv2d(padded, kernel, groups=images.shape[1]).mT
    return images


def _compute_ssim_map(a: Tensor, b: Tensor) -> Tensor:
    """Return (B, H, W). It equals torchmetrics' SSIM map, but separable blurs are ten times faster on a CPU."""
    blur = _blur_with_opencv if a.is_cpu else _blur_with_torch
    mean_a, mean_b, squares, product = (blur(images.contiguous()) for images in (a, b, (a * a).addcmul_(b, b), a * b))
    mean_product, mean_squares = mean_a * mean_b, mean_a.square_().addcmul_(mean_b, mean_b)
    # Both factors of the numerator are halved. In-place operations keep a CPU's working set in its cache.
    numerator = product.sub_(mean_product).add_(0.03**2 / 2).mul_(mean_product.add_(0.01**2 / 2))
    denominator = squares.sub_(mean_squares).add_(0.03**2).mul_(mean_squares.add_(0.01**2))
    return 4 * numerator.div_(denominator).mean(1)


@register("ssim")
class Ssim(BatchMetric):
    """Wang et al.'s SSIM: a Gaussian window of 11 pixels."""

    def configure(self, settings: ScoreSettings, device: torch.device, prompt: str) -> None:
        super().configure(settings, device, prompt)
        self.include_raw = settings.raw

    def measure_batch(self, batch: SampleBatch) -> Measurements:
        measurements: Measurements = {}
        for prefix in batch.list_prefixes(self.include_raw):
            box, similarity = batch.find_changed_box(prefix, 2 * SSIM_MARGIN), torch.ones_like(batch.truth[:, 0])
            similarity[box] = _compute_ssim_map(batch.get_output(prefix)[box], batch.truth[box])
            interior = similarity[:, SSIM_MARGIN:-SSIM_MARGIN, SSIM_MARGIN:-SSIM_MARGIN]
            measurements[f"{prefix}ssim"] = measure_frames(interior.mean((1, 2)))
            measurements |= measure_regions(prefix, "ssim", similarity, batch.regions)
        return measurements


@register("ssim65")
class Ssim65(FrameMetric):
    """ProPainter's SSIM: scikit-image's uniform window, 65 pixels wide. Its values are higher than the usual SSIM's."""

    def update(self, sample: Sample) -> None:
        pair = (normalize_frame(frame).astype(np.float64) for frame in (sample.truth, sample.result))
        self.record_value("ssim65", float(structural_similarity(*pair, data_range=1, channel_axis=2, win_size=65)))
