"""Find scene cuts and measure activity in one streaming pass, from known pixels only."""

import hashlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import cv2
import numpy as np

from longpaint.media.pixels import Array, resize_image, resize_mask, to_8_bit
from longpaint.pipeline.background import Background
from longpaint.pipeline.canvas import Frame
from longpaint.pipeline.footage import cache_last_mask

THUMBNAIL_SIZE = (64, 36)
CUT_MIN_MOTION, CUT_MIN_RATIO, CUT_RADIUS = 0.07, 2.5, 3
"""A cut changes a thumbnail by this fraction of the range, and this many times more than frames within the radius."""
ACTIVITY_SCALES = np.array([0.06, 0.10, 0.10])
"""The motion, detail and mask change at which each saturates its term of the activity."""
ACTIVITY_WEIGHTS = np.array([0.5, 0.2, 0.3])


@dataclass(frozen=True)
class MaskSummary:
    hole_tokens: Array
    known_box: tuple[int, ...]
    content_hash: bytes


@dataclass(frozen=True)
class FrameStatistics:
    motion: float
    detail: float
    mask_change: float
    content_hash: bytes
    mask: MaskSummary


class FrameAnalyzer:
    """Measures consecutive frames, each against the previous one."""

    def __init__(self, token_size: int) -> None:
        self._summarize_mask = cache_last_mask(lambda mask: _summarize_mask(mask, token_size))
        self._previous: tuple[Array, Array] | None = None

    def measure_frame(self, frame: Frame) -> FrameStatistics:
        mask, mask_summary = self._summarize_mask(frame.working_mask)
        image = resize_image(to_8_bit(frame.working), THUMBNAIL_SIZE).astype(np.float32) / 255
        previous_image, previous_mask = self._previous or (image, mask)
        self._previous = image, mask
        return FrameStatistics(
            motion=_compute_known_difference(image, previous_image, mask | previous_mask),
            detail=_compute_known_difference(image[1:], image[:-1], mask[1:] | mask[:-1]),
            mask_change=float((mask ^ previous_mask).sum() / max(1, int((mask | previous_mask).sum()))),
            content_hash=hashlib.sha256(np.ascontiguousarray(frame.working).data).digest(),
            mask=mask_summary,
        )


@dataclass(frozen=True)
class Shot:
    """The frames between two scene cuts."""

    frames: range
    activity: list[float]
    """One value in [0, 1] for each latent."""
    hole_tokens: Array
    """Bool (rows, columns): the tokens that a hole touches in any frame."""
    known_box: tuple[int, int, int, int]
    """(left, top, right, bottom) around all known pixels, at the working size."""
    content_hash: str
    """Of the working frames and masks."""
    background: Background | None = None
    """Set with `static_camera: background`, if the camera is static."""

    @classmethod
    def from_statistics(cls, start: int, statistics: Sequence[FrameStatistics], time_stride: int) -> "Shot":
        signals = np.array([(frame.motion, frame.detail, frame.mask_change) for frame in statistics])
        signals[0, 0] = 0  # the change across a cut is not motion
        activity = (signals / ACTIVITY_SCALES).clip(max=1) @ ACTIVITY_WEIGHTS
        boxes = np.array([frame.mask.known_box for frame in statistics])
        return cls(
            range(start, start + len(statistics)),
            [float(group.mean()) for group in np.split(activity, range(1, len(activity), time_stride))],
            reduce(np.logical_or, (frame.mask.hole_tokens for frame in statistics)),
            (*boxes[:, :2].min(0).tolist(), *boxes[:, 2:].max(0).tolist()),
            hashlib.sha256(b"".join(frame.content_hash + frame.mask.content_hash for frame in statistics)).hexdigest(),
        )

    @property
    def has_hole(self) -> bool:
        return bool(self.hole_tokens.any())


def assign_shot_indices[T](frames: Iterable[tuple[T, float]]) -> Iterator[tuple[int, T]]:
    """Convert (frame, motion) pairs to (shot index, frame), reading `CUT_RADIUS` frames ahead.

    Fast motion and flashes change several consecutive frames; a cut changes one.
    """
    stream, pending, motions, shot_index = iter(frames), deque[T](), list[float](), 0
    while True:
        while len(pending) <= CUT_RADIUS and (item := next(stream, None)):
            pending.append(item[0])
            motions.append(item[1])
        if not pending:
            return
        index = len(motions) - len(pending)
        neighbors = motions[max(0, index - CUT_RADIUS) : index] + motions[index + 1 :]
        shot_index += motions[index] > max(CUT_MIN_MOTION, CUT_MIN_RATIO * max(neighbors, default=0))
        yield shot_index, pending.popleft()


def _summarize_mask(mask: Array, token_size: int) -> tuple[Array, MaskSummary]:
    """Return the mask's thumbnail and its summary."""
    left, top, width, height = cv2.boundingRect((~mask).view(np.uint8))
    return resize_mask(mask, THUMBNAIL_SIZE), MaskSummary(
        resize_mask(mask, (mask.shape[1] // token_size, mask.shape[0] // token_size)),
        (left, top, left + width, top + height) if width else (*mask.shape[::-1], 0, 0),
        hashlib.sha256(np.packbits(mask).data).digest(),
    )


def _compute_known_difference(first: Array, second: Array, mask: Array) -> float:
    return sum(cv2.mean(cv2.absdiff(first, second), (~mask).view(np.uint8))) / 3
