"""Paint on an accelerator while threads analyze the next shots, and composite and write the previous one.

The calling thread makes every call to the model, so device memory is that of serial painting.
"""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import tee

from longpaint.core.threads import THREAD_COUNT, ThreadGroup, map_ahead
from longpaint.media.pixels import Array
from longpaint.pipeline.footage import Footage
from longpaint.pipeline.painter import Painter
from longpaint.pipeline.stages.decode import DecodedChunk

MAX_QUEUED_BYTES = 500_000_000
"""Of decoded frames that are not yet composited: about 100 at 832x480."""


def paint_overlapped(painter: Painter, footage: Footage, write: Callable[[Iterator[Array]], None] | None) -> None:
    """Call `write` in another thread, with the results of `painter.paint`. If it is None, only sample."""
    with ThreadPoolExecutor(THREAD_COUNT) as pool, ThreadGroup() as threads:
        painter = replace(painter, progress=threads.wrap_progress(painter.progress))
        analysis, shots = painter.start_analysis(footage)
        shots, sampled_shots = tee(threads.produce_items(shots) if painter.can_analyze_in_thread else list(shots))
        denoised_shots = zip(shots, painter.sample_shots(analysis, sampled_shots), strict=True)
        if write is None:
            deque(denoised_shots, maxlen=0)
            return

        def write_chunks(chunks: Iterator[DecodedChunk]) -> None:
            write(map_ahead(pool, lambda frame: frame.result, painter.composite_chunks(analysis, chunks)))

        chunks = painter.decode_shots(analysis.canvas, denoised_shots)
        threads.consume_items(chunks, write_chunks, DecodedChunk.count_bytes, MAX_QUEUED_BYTES)
