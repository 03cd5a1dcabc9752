"""Window plans: the ranges of latents that the model processes together."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from longpaint.core.plugins import register

INVERSE_GOLDEN_RATIO = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class Timeline:
    """One shot, measured in latents.

    Args:
        activity: One value per latent, from 0 (static and flat) to 1 (fast motion, detail and a changing mask).
        window: The configured window length.
        overlap: The configured overlap of adjacent windows.
    """

    activity: Sequence[float]
    window: int
    overlap: int

    @property
    def length(self) -> int:
        return len(self.activity)

    @property
    def stride(self) -> int:
        return self.window - self.overlap

    def fit(self, start: int, size: int) -> range:
        """Shift a window into the shot.

        Args:
            start: The first latent index, which may be out of bounds.
            size: The window length.

        Returns:
            The nearest range of `size` latents inside the shot, or the entire shot if that is shorter.
        """
        start = max(0, min(start, self.length - size))
        return range(start, min(start + size, self.length))


class WindowPlan(ABC):
    """Divides a shot into windows. Select one with `sampler.windows`."""

    @abstractmethod
    def plan(self, timeline: Timeline, step: int) -> list[range]:
        """Compute one step's windows.

        Args:
            timeline: The shot's length and window settings.
            step: The solver step's index.

        Returns:
            Contiguous ranges of latent indices, whose union is `range(timeline.length)`.
        """


def _create_strided_windows(timeline: Timeline, first_start: int) -> list[range]:
    starts = range(first_start, max(1, timeline.length - timeline.overlap), timeline.stride)
    return list(dict.fromkeys(timeline.fit(start, timeline.window) for start in starts))


@register("fixed")
class FixedWindows(WindowPlan):
    def plan(self, timeline: Timeline, step: int) -> list[range]:
        return _create_strided_windows(timeline, 0)


@register("shifting")
class ShiftingWindows(WindowPlan):
    """Boundaries shift at each step, so no latent stays on one. This can add one window per step."""

    def plan(self, timeline: Timeline, step: int) -> list[range]:
        return _create_strided_windows(
            timeline, -(round(step * INVERSE_GOLDEN_RATIO * timeline.stride) % timeline.stride)
        )


@register("adaptive")
class AdaptiveWindows(WindowPlan):
    """Activity 0 gives the full window and half the overlap; activity 1 half the window and 1.5x the overlap."""

    def plan(self, timeline: Timeline, step: int) -> list[range]:
        if timeline.length <= timeline.window:
            return [range(timeline.length)]
        windows: list[range] = []
        end = 0
        while end < timeline.length:
            lookahead = timeline.fit(end - timeline.overlap, timeline.window)
            activity = fmean(timeline.activity[lookahead.start : lookahead.stop])
            size = max(1, round(timeline.window * (1 - activity / 2)))
            overlap = min(int(timeline.overlap * (0.5 + activity) + 0.5), 2 * size // 3)
            windows.append(timeline.fit(max(end - overlap, windows[-1].start + 1) if windows else 0, size))
            end = windows[-1].stop
        return windows
