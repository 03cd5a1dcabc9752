"""Prepare the next batches in threads while an accelerator trains.

Worker processes would import the user's script again, so they cannot be the default.
"""

from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import Dataset

from longpaint.core.devices import pin_tensor
from longpaint.core.threads import THREAD_COUNT


class PrefetchingLoader:
    """Yields `dataset[index]` for each of `indices`, which increase by `stride`.

    It also reads past the last index, so that the next epoch starts without waiting.
    """

    def __init__(self, dataset: Dataset[Any], indices: Iterable[int], stride: int, device: torch.device) -> None:
        self.dataset, self.indices, self.stride, self.device = dataset, indices, stride, device
        self._pool = ThreadPoolExecutor(THREAD_COUNT)
        self._futures: dict[int, Future[Any]] = {}

    def __iter__(self) -> Iterator[Any]:
        for index in self.indices:
            upcoming = range(index, index + THREAD_COUNT * self.stride, self.stride)
            self._futures = {i: self._futures.get(i) or self._pool.submit(self._load_batch, i) for i in upcoming}
            yield self._futures.pop(index).result()

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        self._futures = {}

    def _load_batch(self, index: int) -> Any:
        return {
            name: pin_tensor(value, self.device) if isinstance(value, Tensor) else value
            for name, value in self.dataset[index].items()
        }
