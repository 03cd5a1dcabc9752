"""Map a file's timestamps to an output timeline that starts at zero and has no discontinuities."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

MAX_REORDER_SECONDS = 0.5


class FrameTiming(NamedTuple):
    pts: int | None
    duration: int
    is_keyframe: bool


@dataclass(frozen=True)
class Segment:
    """A range of continuous source timestamps, in seconds."""

    start: Fraction
    end: Fraction
    offset: Fraction
    """Added to a source time to give the output time."""

    def compute_distance(self, time: Fraction) -> Fraction:
        return max(self.start - time, time - self.end, Fraction(0))


def compute_timeline(
    timings: Sequence[FrameTiming],
    time_base: Fraction | None,
    fps: Fraction,
    audio_start: Fraction | None,
    is_jump: Callable[[Fraction, Fraction], bool] | None,
) -> tuple[Fraction, list[int], list[Segment]]:
    """Return the output's time base, its frame times followed by the end time, and the source's segments.

    `is_jump` says whether the gap between two times is a discontinuity. It is None for formats that allow none.
    """
    if not time_base or all(timing.pts is None for timing in timings):
        time_base, timings = 1 / fps, [FrameTiming(index, 1, True) for index in range(len(timings))]
    frame_ticks = 1 / fps / time_base
    times: list[int] = []
    segments: list[Segment] = []
    for run in _split_at_discontinuities(timings, time_base, frame_ticks, is_jump):
        starts = sorted(start for start, _ in run)
        if any(a == b for a, b in pairwise(starts)):
            if frame_ticks < 1:
                return compute_timeline(timings, None, fps, audio_start, None)
            starts = [starts[0] + round(index * frame_ticks) for index in range(len(run))]
        if times:
            offset = times.pop() - starts[0]
        else:
            # Audio before time zero is the encoder's priming, which is not played.
            offset = -(starts[0] if audio_start is None else min(starts[0], max(0, audio_start // time_base)))
        end = starts[-1] + run[-1][1]
        times += [time + offset for time in (*starts, end)]
        segments.append(Segment(starts[0] * time_base, end * time_base, offset * time_base))
    return time_base, times, segments


def _split_at_discontinuities(
    timings: Sequence[FrameTiming],
    time_base: Fraction,
    frame_ticks: Fraction,
    is_jump: Callable[[Fraction, Fraction], bool] | None,
) -> list[list[tuple[int, int]]]:
    """Return runs of (start, duration). A frame without a timestamp follows the previous frame."""
    default_duration = max(1, round(frame_ticks))
    first_index, first_pts = next((index, pts) for index, (pts, _, _) in enumerate(timings) if pts is not None)
    previous_start = previous_end = first_pts - first_index * default_duration
    runs: list[list[tuple[int, int]]] = [[]]
    for pts, duration, is_keyframe in timings:
        start, duration = previous_end if pts is None else pts, duration or default_duration
        if is_jump and runs[-1]:
            step = (start - previous_start) * time_base
            is_reset = step <= 0 and (is_keyframe or step < -MAX_REORDER_SECONDS)
            if is_reset or is_jump(previous_end * time_base, start * time_base):
                runs.append([])
        runs[-1].append((start, duration))
        previous_start, previous_end = start, start + duration
    return runs
