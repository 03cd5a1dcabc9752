"""Time a call, and attribute its time to stages by sampling the call stacks."""

import sys
import threading
import time
import traceback
from collections import Counter

import torch

SAMPLING_INTERVAL_SECONDS = 0.02
MIN_REPORTED_FRACTION = 0.005


def measure_time(function):
    """Return the elapsed seconds and the result."""
    start_time = time.perf_counter()
    result = function()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start_time, result


class StageProfiler:
    """A sample counts for the first of `stages` that any thread is in. A GPU's time counts where the host waits for it.

    Args:
        stages: For each stage's name, a substring of the `PATH:FUNCTION` of a frame that runs it.
    """

    def __init__(self, stages):
        self.stages, self.seconds = stages, Counter()
        self._is_closed, self._thread = threading.Event(), threading.Thread(target=self._sample_stacks)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._is_closed.set()
        self._thread.join()

    def _sample_stacks(self):
        previous_time = time.perf_counter()
        while not self._is_closed.wait(SAMPLING_INTERVAL_SECONDS):
            codes = [frame.f_code for top in sys._current_frames().values() for frame, _ in traceback.walk_stack(top)]
            locations = " ".join(f"{code.co_filename}:{code.co_name}" for code in codes)
            stage = next((name for name, pattern in self.stages.items() if pattern in locations), "other")
            self.seconds[stage] += (sample_time := time.perf_counter()) - previous_time
            previous_time = sample_time


def compute_fractions(seconds):
    """Return each stage's fraction of the total of a `Counter`, largest first."""
    fractions = ((name, value / seconds.total()) for name, value in seconds.most_common())
    return {name: round(fraction, 3) for name, fraction in fractions if fraction >= MIN_REPORTED_FRACTION}


def profile_call(function, stages):
    """Return the elapsed seconds, the result, and each stage's fraction of the time."""
    with StageProfiler(stages) as profiler:
        seconds, result = measure_time(function)
    return seconds, result, compute_fractions(profiler.seconds)
