"""Progress bars with the remaining time."""

import sys
from typing import Any

from tqdm import tqdm

LOG_INTERVAL_SECONDS = 20
"""Seconds between lines when the output is a file."""
OUTER_STAGES = ("trials", "variants")


class ProgressReporter:
    """Shows a `Progress` on stderr. Stages that end quickly show nothing."""

    def __init__(self) -> None:
        self._bars: dict[str, Any] = {}

    def __call__(self, stage: str, done: int, total: int) -> None:
        if stage not in self._bars:
            is_terminal, is_outer = sys.stderr.isatty(), stage in OUTER_STAGES
            self._bars[stage] = tqdm(
                desc=stage,
                total=total,
                initial=done,
                leave=False,
                smoothing=0,
                miniters=1,
                delay=0 if is_outer else 1 if is_terminal else LOG_INTERVAL_SECONDS,
                mininterval=0.2 if is_terminal or is_outer else LOG_INTERVAL_SECONDS,
                bar_format="{desc}: {n}/{total} " + "|{bar}| " * is_terminal + "{elapsed} elapsed, {remaining} left",
                **({} if is_terminal else {"file": _LogLineWriter(), "position": 0}),
            )
        bar = self._bars[stage]
        bar.total = total  # it may be an estimate
        bar.update(done - bar.n)
        if done >= total:
            self._bars.pop(stage).close()

    def close(self) -> None:
        while self._bars:
            self._bars.popitem()[1].close()


class _LogLineWriter:
    """Turns tqdm's redraws into lines for a log."""

    def write(self, text: str) -> None:
        if text.strip():
            print(text.strip(), file=sys.stderr, flush=True)
