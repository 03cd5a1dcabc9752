"""Measure the time and memory of painting alone, while its frames are being scored."""

import threading
import time
from collections.abc import Callable, Iterator
from typing import Self

import psutil
import safetensors.torch
import torch
from torch import Tensor

from longpaint.evaluation.cache import StageCache


class ResourceMonitor:
    """On a GPU, memory is torch's peak allocation. On a CPU, it is the process's sampled resident size."""

    def __init__(self, device: torch.device, cache: StageCache) -> None:
        self.device, self.cache, self._process = device, cache, psutil.Process()
        self.seconds = 0.0
        self.stage_seconds: dict[str, float] = {}
        self._peak_bytes, self._clock_offset = 0, 0.0
        self._is_measuring, self._is_closed = threading.Event(), threading.Event()
        self._polling_thread = threading.Thread(target=self._poll_memory, daemon=True)

    def __enter__(self) -> Self:
        self._polling_thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closed.set()
        self._polling_thread.join()

    def get_peak_bytes(self) -> int:
        if self._is_measuring.is_set():
            on_gpu = self.device.type == "cuda"
            used_bytes = torch.cuda.max_memory_allocated(self.device) if on_gpu else self._process.memory_info().rss
            self._peak_bytes = max(self._peak_bytes, used_bytes)
        return self._peak_bytes

    def measure_iterator[T](self, items: Iterator[T]) -> Iterator[T]:
        """Measure only the production of each item. Items are host arrays, so a GPU has finished by then."""
        while True:
            if self.device.type == "cuda":
                torch.cuda.reset_peak_memory_stats(self.device)
            self._is_measuring.set()
            start_time = self._read_clock()
            item = next(items, None)
            self.seconds += self._read_clock() - start_time
            self.get_peak_bytes()
            self._is_measuring.clear()
            if item is None:
                return
            yield item

    def run_cached(self, stage: str, key: str, compute: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
        """Run a stage through the cache. A cached result counts the time and memory of its original computation."""

        def compute_entry() -> bytes:
            start_time, tensors = self._read_clock(), compute()
            cost = torch.tensor([self._read_clock() - start_time, self.get_peak_bytes()], dtype=torch.float64)
            return safetensors.torch.save({name: value.contiguous() for name, value in tensors.items()} | {"": cost})

        start_time = self._read_clock()
        tensors = safetensors.torch.load(self.cache.get_or_compute(stage, key, compute_entry))
        seconds, peak_bytes = tensors.pop("").tolist()
        self._clock_offset += start_time + seconds - self._read_clock()
        self._peak_bytes, self.stage_seconds[stage] = max(self._peak_bytes, int(peak_bytes)), seconds
        return tensors

    def _poll_memory(self) -> None:
        while self.device.type == "cpu" and not self._is_closed.wait(0.05):
            self.get_peak_bytes()

    def _read_clock(self) -> float:
        """Return the time as if no stage had come from the cache."""
        return time.perf_counter() + self._clock_offset
