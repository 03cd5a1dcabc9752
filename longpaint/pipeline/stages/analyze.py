"""The first pass over the footage: split it into shots, prefill each, and measure what is left to paint."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby, islice, repeat
from operator import itemgetter

from longpaint.core.progress import Progress, report_progress
from longpaint.models.geometry import LatentGeometry
from longpaint.pipeline.background import BackgroundEstimator
from longpaint.pipeline.canvas import Canvas, Frame
from longpaint.pipeline.footage import Footage
from longpaint.pipeline.prefill.base import Prefill
from longpaint.pipeline.prefill.store import PrefillStore
from longpaint.pipeline.shot_detection import FrameAnalyzer, FrameStatistics, Shot, assign_shot_indices
from longpaint.pipeline.stages.prefill import prefill_shot


@dataclass(frozen=True)
class AnalyzedFootage:
    footage: Footage
    canvas: Canvas
    shots: list[Shot]
    prefill_store: PrefillStore | None

    def open_reader(self, progress: Progress, stage: str) -> Callable[[Shot], Iterator[Frame]]:
        """Decode the footage again, lazily. Call the result with each shot in order; unread frames are skipped."""
        apply_patch = self.prefill_store.create_reader() if self.prefill_store else None
        frames = self.canvas.read_frames(self.footage, apply_patch)
        stream, shot_frames = report_progress(frames, progress, stage, self.footage.length), iter(list[Frame]())

        def read_shot(shot: Shot) -> Iterator[Frame]:
            nonlocal shot_frames
            deque(shot_frames, maxlen=0)
            return (shot_frames := islice(stream, len(shot.frames)))

        return read_shot


def find_shots(
    analysis: AnalyzedFootage,
    geometry: LatentGeometry,
    detect_cuts: bool,
    prefill: Prefill | None,
    progress: Progress,
    estimates_background: bool = False,
) -> Iterator[Shot]:
    """Yield each shot as soon as its prefilled pixels are in `analysis.prefill_store`."""
    footage, canvas, store, start_frame = analysis.footage, analysis.canvas, analysis.prefill_store, 0
    source_analyzer, prefill_analyzer = FrameAnalyzer(geometry.token_size), FrameAnalyzer(geometry.token_size)
    frames = report_progress(canvas.read_frames(footage), progress, "analyzing", footage.length)
    measured = ((frame, source_analyzer.measure_frame(frame)) for frame in frames)
    indexed = (
        assign_shot_indices((pair, pair[1].motion) for pair in measured) if detect_cuts else zip(repeat(0), measured)
    )
    for _, group in groupby(indexed, itemgetter(0)):
        statistics, estimator = list[FrameStatistics](), BackgroundEstimator() if estimates_background else None
        pairs: Iterable[tuple[Frame, FrameStatistics]] = (pair for _, pair in group)
        if prefill and store:
            prefilled = prefill_shot(prefill, ((frame.source, frame.mask) for frame, _ in pairs), store)
            pairs = ((frame, prefill_analyzer.measure_frame(frame)) for frame in canvas.read_frames(prefilled))
        for frame, frame_statistics in pairs:
            statistics.append(frame_statistics)
            if estimator:
                estimator.add_frame(frame)
        shot = Shot.from_statistics(start_frame, statistics, geometry.time_stride)
        yield replace(shot, background=estimator.estimate_background()) if estimator and shot.has_hole else shot
        start_frame += len(statistics)
