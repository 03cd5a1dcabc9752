"""Guide a small model's fill by the background of a shot from a static camera.

The background is the median of sampled frames, which passing objects do not disturb. Its edges are continued through
the hole once for the shot, so the guide does not flicker. The constants were chosen on validation clips.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from longpaint.media.alignment import MAX_STATIC_MISALIGNMENT, measure_misalignment
from longpaint.media.edge_continuation import continue_edges
from longpaint.media.interpolation import interpolate_hole
from longpaint.media.pixels import Array, resize_image, resize_mask, to_8_bit
from longpaint.pipeline.canvas import Frame

MAX_AREA, MAX_SAMPLE_COUNT = 216 * 120, 24
MISALIGNMENT_RANGE = (0.5, MAX_STATIC_MISALIGNMENT)
"""The guide fades out over this range of a frame's misalignment with the background."""
GUIDE_WEIGHT, DETAIL_SIGMA = 0.75, 1.5
"""The guide replaces this fraction of the model's output, except for detail finer than the sigma in pixels."""
UNSTABLE_DEVIATION = 0.025
"""The guide has half its weight near pixels whose median deviation from the background is this, in [0, 1]."""
MAX_LIGHTING_CHANGE, OBJECT_DECAY_LENGTH = 0.05, 30
"""A larger difference from the background is an object, which fades over this many background pixels in the hole."""


@dataclass(frozen=True)
class Background:
    image: Array
    """uint8 (h, w, 3), of at most `MAX_AREA` pixels, with the hole filled."""
    stability: Array
    """uint8 (h, w): low where the median is unreliable, because a slow object covers the hole's edge."""

    def guide_fill(self, decoded: Array, frame: Frame) -> Array:
        """Blend the model's output `decoded`, (H, W, 3) in [-1, 1] at the working size, with the background."""
        image, known = _downscale_frame(frame)
        image, background = image / np.float32(255), self.image / np.float32(255)
        if not known.any() or not (weight := GUIDE_WEIGHT * _compute_alignment_weight(image, background, known)):
            return decoded
        difference, size = image - background, known.shape[::-1]
        coarse_known = ~resize_mask(~known, coarse_size := _halve_size(size))
        coarse_difference = resize_image(difference, coarse_size)
        lighting = coarse_difference.clip(-MAX_LIGHTING_CHANGE, MAX_LIGHTING_CHANGE)
        layers = interpolate_hole(np.dstack([lighting, coarse_difference - lighting]), coarse_known)
        distances = 2 * cv2.distanceTransform((~coarse_known).view(np.uint8), cv2.DIST_L2, 3).clip(max=known.size)
        change = layers[..., :3] + layers[..., 3:] * np.exp(-distances / OBJECT_DECAY_LENGTH)[..., None]
        guide = cv2.copyTo(image, known.view(np.uint8), background + cv2.resize(change, size))
        guide = cv2.resize(2 * guide - 1, decoded.shape[1::-1])
        weights = cv2.resize(self.stability * np.float32(weight / 255), decoded.shape[1::-1])
        return decoded + cv2.merge([weights] * 3) * (guide - cv2.GaussianBlur(decoded, (0, 0), DETAIL_SIGMA))


class BackgroundEstimator:
    """Keeps at most `MAX_SAMPLE_COUNT` evenly spaced frames of a shot of any length."""

    def __init__(self) -> None:
        self._samples: list[tuple[Array, Array]] = []
        self._frame_count, self._stride = 0, 1

    def add_frame(self, frame: Frame) -> None:
        if self._frame_count % self._stride == 0:
            self._samples.append(_downscale_frame(frame))
            if len(self._samples) > MAX_SAMPLE_COUNT:
                self._samples, self._stride = self._samples[::2], 2 * self._stride
        self._frame_count += 1

    def estimate_background(self) -> Background | None:
        """Return None if the camera moves in most frames, or no pixel is known in most."""
        images, known = map(np.stack, zip(*self._samples, strict=True))
        # Pixels that are seldom known may show only the objects that the prefill copied.
        if not (is_seen := 2 * known.sum(0) > len(known)).any():
            return None
        median = _compute_known_median(images, known)
        background = median / np.float32(255)
        weights = [
            _compute_alignment_weight(image / np.float32(255), background, is_seen & is_known)
            for image, is_known in zip(images[::3], known[::3], strict=True)
        ]
        if not np.median(weights):
            return None
        deviations = _compute_known_median(np.stack([cv2.absdiff(image, median) for image in images]), known)
        deviation = cv2.blur(deviations.mean(2, np.float32) / 255 * is_seen, (3, 3))
        stability = interpolate_hole(1 / (1 + (deviation[..., None] / UNSTABLE_DEVIATION) ** 2), is_seen)[..., 0]
        layers = continue_edges(background, is_seen), stability
        return Background(*(cv2.convertScaleAbs(layer, alpha=255) for layer in layers))


def _compute_known_median(images: Array, known: Array) -> Array:
    """Return each pixel's median over the uint8 `images` (T, h, w, 3) in which it is `known` (T, h, w)."""
    ordered = np.sort(np.where(known[..., None], images, 255), axis=0, kind="stable")
    return np.take_along_axis(ordered, (known.sum(0) // 2)[None, ..., None], axis=0)[0]


def _downscale_frame(frame: Frame) -> tuple[Array, Array]:
    """Return the 8-bit working frame at the background's size, and its known pixels."""
    scale = min(1, math.sqrt(MAX_AREA / frame.working_mask.size))
    height, width = (max(1, round(side * scale)) for side in frame.working_mask.shape)
    return resize_image(to_8_bit(frame.working), (width, height)), ~resize_mask(frame.working_mask, (width, height))


def _halve_size(size: tuple[int, int]) -> tuple[int, int]:
    return -(-size[0] // 2), -(-size[1] // 2)


def _compute_alignment_weight(image: Array, background: Array, known: Array) -> float:
    """Return 1 if `image` has the camera position of `background`, and 0 if not. Half the size tolerates jitter."""
    size = _halve_size(known.shape[::-1])
    first, second = (resize_image(cv2.cvtColor(each, cv2.COLOR_RGB2GRAY), size) for each in (image, background))
    return float(np.interp(measure_misalignment(first, second, ~resize_mask(~known, size)), MISALIGNMENT_RANGE, (1, 0)))
