"""Run host work in threads, with bounded queues between them."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from typing import Any, Self

from longpaint.core.progress import Progress

THREAD_COUNT = 4
"""For decoding and compositing. PyAV, OpenCV and NumPy release the GIL."""


def map_ahead[Item, Result](
    pool: ThreadPoolExecutor, compute: Callable[[Item], Result], items: Iterable[Item], count: int = THREAD_COUNT
) -> Iterator[Result]:
    """Like `pool.map`, but submits at most `count` items whose results have not been yielded."""
    pending = deque[Future[Result]]()
    for item in items:
        pending.append(pool.submit(compute, item))
        if len(pending) >= count:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


class ThreadGroup:
    """Threads that end with a `with` block. The first exception in the block or a thread cancels all, and is raised.

    A thread is cancelled when it next uses one of the group's queues or progress callbacks.
    """

    def __init__(self) -> None:
        self._pool, self._condition = ThreadPoolExecutor(), threading.Condition()
        self._futures: list[Future[None]] = []
        self._errors: list[BaseException] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if error:
            self._cancel_threads(error)
        try:
            wait(self._futures)
        except BaseException as interrupt:
            self._cancel_threads(interrupt)
        self._pool.shutdown()
        if self._errors and self._errors[0] is not error:
            raise self._errors[0]

    def wrap_progress(self, progress: Progress) -> Progress:
        """Return a callback that calls `progress` from one thread at a time, and raises if the group is cancelled."""

        def report(stage: str, done: int, total: int) -> None:
            with self._condition:
                self._wait_until(lambda: True)
                progress(stage, done, total)

        return report

    def produce_items[T](self, items: Iterable[T]) -> Iterator[T]:
        """Iterate over `items` in a new thread, without a limit on how far it runs ahead."""
        queue = deque[tuple[T, int] | None]()
        self._start_thread(lambda: self._fill_queue(queue, items, lambda _: 0, 0))
        return self._read_queue(queue)

    def consume_items[T](
        self, items: Iterable[T], consume: Callable[[Iterator[T]], object], get_size: Callable[[T], int], max_size: int
    ) -> None:
        """Iterate over `items` in this thread, and pass them to `consume` in a new one.

        Iteration pauses while the sizes of the queued items sum to more than `max_size`.
        """
        queue = deque[tuple[T, int] | None]()

        def consume_all() -> None:
            consume(queued_items := self._read_queue(queue))
            deque(queued_items, maxlen=0)

        self._start_thread(consume_all)
        self._fill_queue(queue, items, get_size, max_size)

    def _start_thread(self, task: Callable[[], None]) -> None:
        def run_task() -> None:
            try:
                task()
            except BaseException as error:
                self._cancel_threads(error)

        self._futures.append(self._pool.submit(run_task))

    def _cancel_threads(self, error: BaseException) -> None:
        with self._condition:
            self._errors.append(error)
            self._condition.notify_all()

    def _wait_until(self, predicate: Callable[[], Any]) -> None:
        self._condition.wait_for(lambda: self._errors or predicate())
        if self._errors:
            raise CancelledError

    def _fill_queue[T](
        self, queue: deque[tuple[T, int] | None], items: Iterable[T], get_size: Callable[[T], int], max_size: int
    ) -> None:
        for item in items:
            with self._condition:
                queue.append((item, get_size(item)))
                self._condition.notify_all()
                self._wait_until(lambda: sum(entry[1] for entry in queue if entry) <= max_size)
        with self._condition:
            queue.append(None)
            self._condition.notify_all()

    def _read_queue[T](self, queue: deque[tuple[T, int] | None]) -> Iterator[T]:
        while True:
            with self._condition:
                self._wait_until(lambda: queue)
                entry = queue.popleft()
                self._condition.notify_all()
            if entry is None:
                return
            yield entry[0]
