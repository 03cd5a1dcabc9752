"""Progress callbacks for long jobs."""

from collections.abc import Callable, Iterable, Iterator

Progress = Callable[[str, int, int], None]
"""Called with a stage's name, its finished units and its total units."""


def ignore_progress(stage: str, done: int, total: int) -> None:
    """The default `Progress`, which reports nothing."""


def report_progress[T](items: Iterable[T], progress: Progress, stage: str, total: int) -> Iterator[T]:
    for count, item in enumerate(items, 1):
        progress(stage, count, total)
        yield item
