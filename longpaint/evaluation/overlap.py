"""Paint a variant's cases on an accelerator while threads read the next case and composite the previous one.

The calling thread makes every call to the device, so a case's peak memory and sampling time are those of a serial run.
"""

import time
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any

from longpaint.core.threads import map_ahead
from longpaint.evaluation.analyses import TimedAnalysis
from longpaint.evaluation.cache import StageCache
from longpaint.evaluation.cases import Case
from longpaint.evaluation.model_runners import ModelRunner
from longpaint.evaluation.resources import ResourceMonitor
from longpaint.evaluation.runners import Costs
from longpaint.metrics.base import Sample
from longpaint.pipeline.stages.analyze import AnalyzedFootage
from longpaint.pipeline.stages.decode import DecodedChunk

MAX_OVERLAPPED_PIXELS = 80_000_000
"""Up to three cases are in host memory at once, so one above this size (200 frames of 832x480) is streamed instead."""


@dataclass(frozen=True)
class PaintedCase:
    analysis: AnalyzedFootage
    samples: list[Sample]
    scores: dict[str, dict[str, Any]]
    """By group, including `cost`."""


def paint_cases(
    runner: ModelRunner,
    cases: list[Case],
    cache: StageCache,
    analyze_case: Callable[[Case], TimedAnalysis | None],
    finish_case: Callable[[Case, PaintedCase], PaintedCase],
) -> Generator[PaintedCase | None]:
    """Yield each case after the next one is sampled, or None if `analyze_case` returns None for it.

    Both callbacks run in other threads, and may use only the host.
    """

    def composite_case(case: Case, analysis: AnalyzedFootage, chunks: list[DecodedChunk], costs: Costs) -> PaintedCase:
        start_time = time.perf_counter()
        samples = list(runner.composite_chunks(analysis, _drain_list(chunks)))
        costs["seconds"] += time.perf_counter() - start_time
        return finish_case(case, PaintedCase(analysis, samples, {"cost": costs}))

    def start_case(case: Case, timed: TimedAnalysis | None) -> Future[PaintedCase] | None:
        if not timed:
            return None
        costs = Costs()
        with ResourceMonitor(runner.device, cache) as monitor:
            chunks = list(monitor.measure_iterator(runner.decode_case(case, timed.analysis, monitor, costs)))
        costs |= {"seconds": timed.seconds + monitor.seconds, "peak_gb": monitor.get_peak_bytes() / 1e9}
        return compositor.submit(composite_case, case, timed.analysis, chunks, costs)

    runner.warm_up()
    with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(1) as compositor:
        futures = map(start_case, cases, map_ahead(reader, analyze_case, cases, 2))
        for future, _ in pairwise(chain(futures, [None])):
            yield future.result() if future else None


def _drain_list[T](items: list[T]) -> Iterable[T]:
    """Free each item after its use."""
    while items:
        yield items.pop(0)
