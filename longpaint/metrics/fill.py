"""Scores of the hole: its sharpness and motion relative to the truth, and its temporal consistency."""

import math
from statistics import fmean, median

import cv2
import numpy as np
import torch
from torch import Tensor

from longpaint.core.plugins import register
from longpaint.media.flow import check_flow_consistency, estimate_flow, warp_image
from longpaint.metrics.base import FrameMetric, Sample, normalize_frame
from longpaint.metrics.batches import BatchMetric, Measurements, SampleBatch, find_box, measure_region
from longpaint.metrics.pixels import compute_psnr
from longpaint.metrics.settings import ScoreSettings

RATIO_EPSILON = 0.5 / 255
"""Added to numerator and denominator, so that two uniform or static videos have a ratio of 1."""


def _measure_magnitude(difference: Tensor, region: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean absolute value of `difference` (B, 3, H, W) in `region`. It overwrites `difference`."""
    return measure_region(difference.abs_(), region)


def _subtract_previous(previous: list[Tensor], frames: Tensor) -> Tensor:
    """Equals `frames.diff(dim=0, prepend=previous[-1])`, but does not copy the frames. `previous` may be empty."""
    differences = frames.new_empty(max(0, len(frames) - (not previous)), *frames.shape[1:])
    if previous:
        torch.sub(frames[:1], previous[-1], out=differences[:1])
    torch.sub(frames[1:], frames[:-1], out=differences[bool(previous) :])
    return differences


def _measure_appearance(truth: Tensor, fill: Tensor, mask: Tensor) -> Measurements:
    """Measure what needs only one frame. The images are (B, 3, H, W), and `mask` is (B, H, W)."""
    difference = fill - truth
    measurements = {f"bias {channel}": measure_region(difference[:, channel], mask) for channel in range(3)}
    measurements["error"] = measure_region(difference.square_(), mask)
    measurements["gray error"] = measure_region(torch.sub(truth, 0.5, out=difference).square_(), mask)
    vertical_mask, horizontal_mask = mask[:, 1:] * mask[:, :-1], mask[..., 1:] * mask[..., :-1]
    for name, images in (("truth", truth), ("fill", fill)):
        vertical = _measure_magnitude(images.diff(dim=2), vertical_mask)
        horizontal = _measure_magnitude(images.diff(dim=3), horizontal_mask)
        measurements[f"{name} edges"] = torch.cat([vertical[0], horizontal[0]]), torch.cat([vertical[1], horizontal[1]])
    return measurements


def _measure_motion(truths: list[Tensor], fills: list[Tensor], masks: list[Tensor]) -> Measurements:
    """Each list has up to two previous frames, and then the batch."""
    all_masks, fill_changes = torch.cat(masks), _subtract_previous(fills[:-1], fills[-1])
    second_differences = _subtract_previous([fills[1] - fills[0]] if len(fills) == 3 else [], fill_changes)
    shared_masks = (all_masks[1:] * all_masks[:-1])[max(0, len(masks) - 2) :]
    return {
        "flicker": _measure_magnitude(second_differences, all_masks[1:-1]),
        "truth change": _measure_magnitude(_subtract_previous(truths[:-1], truths[-1]), shared_masks),
        "fill change": _measure_magnitude(fill_changes, shared_masks),
    }


@register("fill")
class FillScores(BatchMetric):
    def measure_batch(self, batch: SampleBatch) -> Measurements:
        if not batch.regions:
            return {}
        # Each entry of `history` has a frame's mask on the host, and its truth, fill and mask on the device.
        batch_masks = [sample.mask for sample in batch.samples if sample.mask is not None]
        box = find_box([frame[0] for frame in self.history] + batch_masks)
        tensors = batch.truth, batch.result, batch.regions["hole_"]
        truths, fills, masks = (
            [part[box] for part in parts] for parts in zip(*(frame[1:] for frame in self.history), tensors, strict=True)
        )
        self.history += [(s.mask, *(t[i : i + 1] for t in tensors)) for i, s in list(enumerate(batch.samples))[-2:]]
        del self.history[:-2]
        return _measure_appearance(truths[-1], fills[-1], masks[-1]) | _measure_motion(truths, fills, masks)

    def compute(self) -> dict[str, float]:
        means = self.compute_means()
        if "error" not in means:
            return {}
        sharpness = (means.get("fill edges", 0) + RATIO_EPSILON) / (means.get("truth edges", 0) + RATIO_EPSILON)
        scores = {
            "sharpness": sharpness,
            "grey_hole_psnr": compute_psnr(means["gray error"]),
            "drift": self._compute_drift(),
        }
        penalty = 10 * abs(math.log10(sharpness))
        truth, fill = (
            [value + RATIO_EPSILON for value in self.get_series(f"{name} change")] for name in ("truth", "fill")
        )
        if fill:
            scores |= {"motion": fmean(fill) / fmean(truth), "seam": max(fill) / median(fill)}
            relative_seam = scores["seam"] / (max(truth) / median(truth))
            penalty += 10 * abs(math.log10(scores["motion"])) + 5 * max(0, math.log10(relative_seam))
        if "flicker" in means:
            scores["flicker"] = 255 * means["flicker"] / 2
        return scores | {"fill_score": compute_psnr(means["error"]) - penalty}

    def _compute_drift(self) -> float:
        """Return the change in the hole's color bias from the first quarter of the video to the last."""
        bias = np.array([self.get_series(f"bias {channel}") for channel in range(3)])
        quarter_length = max(1, bias.shape[1] // 4)
        return 255 * float(np.abs(bias[:, :quarter_length].mean(1) - bias[:, -quarter_length:].mean(1)).max())


@register("warp")
class WarpError(FrameMetric):
    """The squared error between each frame and the warped previous frame, where the optical flow is consistent."""

    def configure(self, settings: ScoreSettings, device: torch.device, prompt: str) -> None:
        """The flow is the truth's, or without one the result's own."""
        super().configure(settings, device, prompt)
        self.flow_source = "truth" if settings.has_truth else "result"

    def update(self, sample: Sample) -> None:
        for previous in self.history:
            current_frame, previous_frame = getattr(sample, self.flow_source), getattr(previous, self.flow_source)
            flow = estimate_flow(current_frame, previous_frame)
            error = np.square(normalize_frame(sample.result) - warp_image(normalize_frame(previous.result), flow))
            region = check_flow_consistency(flow, estimate_flow(previous_frame, current_frame)).view(np.uint8)
            self.record_value("warp_error", 1000 * sum(cv2.mean(error, region)) / 3, cv2.countNonZero(region))
        self.history[:] = [sample]
