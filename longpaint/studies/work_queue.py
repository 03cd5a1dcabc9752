"""The work queue of `compare`, `benchmark` and `sweep`. It has no server: every worker runs the same loop.

A worker holds a lock on its task. If the worker is killed the lock is released, and the next free worker runs the task.
"""

import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass

from longpaint.studies.store import AcquireLock

QUEUE_LOCK = "propose"
POLL_SECONDS = 0.5


@dataclass(frozen=True)
class Task:
    lock_name: str
    run: Callable[[], object]
    """Must do nothing if another worker has finished the task since it was listed."""


def run_tasks(acquire_lock: AcquireLock, list_tasks: Callable[[], Iterable[Task]], wait: bool = True) -> None:
    """Run tasks until none is left.

    Args:
        acquire_lock: Locks that all workers share.
        list_tasks: Returns the unfinished tasks, including those of other workers. One worker at a time iterates, and
            only as far as the first unlocked task, so a generator can create a new task after the existing ones.
        wait: Whether to wait for the tasks of other workers, and take them over if those are killed.
    """
    while True:
        with ExitStack() as task_lock:
            claimed_task, has_tasks = None, False
            with acquire_lock(QUEUE_LOCK):
                for task in list_tasks():
                    has_tasks = True
                    if task_lock.enter_context(acquire_lock(task.lock_name, wait=False)):
                        claimed_task = task
                        break
            if claimed_task:
                claimed_task.run()
            elif has_tasks and wait:
                time.sleep(POLL_SECONDS)
            else:
                return
