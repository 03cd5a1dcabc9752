"""Several processes on one job, as torchrun starts them. With one process, each function is trivial."""

import os
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from typing import Any

import torch
from torch import distributed

from longpaint.core.heartbeat import HeartbeatMonitor


def get_world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", 1)) if "TORCHELASTIC_RUN_ID" in os.environ else 1


def get_rank() -> int:
    return int(os.environ["RANK"]) if get_world_size() > 1 else 0


def get_local_rank() -> int:
    return int(os.environ["LOCAL_RANK"]) if get_world_size() > 1 else 0


def init_process_group() -> None:
    if get_world_size() > 1 and not distributed.is_initialized():
        if torch.cuda.is_available():
            torch.cuda.set_device(get_local_rank())
        backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
        HeartbeatMonitor(get_rank(), get_world_size()).start()
        # The other ranks wait while rank 0 decodes and writes a shot, so only the heartbeat can detect a dead rank.
        distributed.init_process_group(backend, timeout=timedelta(days=1))


def gather_objects[T](value: T) -> list[T]:
    """Return every process's value, in rank order."""
    if get_world_size() == 1:
        return [value]
    init_process_group()
    values: list[Any] = [None] * get_world_size()
    distributed.all_gather_object(values, value)
    return values


def broadcast_from_rank_zero[T](compute: Callable[[], T]) -> T:
    """Call `compute` on rank 0, and return its result on every rank."""
    value: Any = None if get_rank() else compute()
    return gather_objects(value)[0]


def map_across_ranks[T, R](compute: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """Like `map`, with items assigned to ranks round-robin. Every rank gets every result, in order."""
    for start in range(0, len(items), get_world_size()):
        batch = items[start : start + get_world_size()]
        value: Any = compute(batch[get_rank()]) if get_rank() < len(batch) else None
        yield from gather_objects(value)[: len(batch)]
