"""Share a clip's shot detection and prefill among the variants and seeds that one process scores."""

import math
import threading
import time
from dataclasses import dataclass, replace

from longpaint.core.hashing import compute_hash
from longpaint.core.plugins import list_code_hashes
from longpaint.pipeline.footage import Footage
from longpaint.pipeline.painter import Painter
from longpaint.pipeline.stages.analyze import AnalyzedFootage

MAX_ENTRY_COUNT, MAX_TOTAL_PIXELS = 64, 10**9
"""An entry holds an open temporary file, with up to three bytes for each masked pixel."""
LATER_STAGE_KEYS = (
    "adapter",
    "adapter_scale",
    "loras",
    "seed",
    "prompt",
    "prompts",
    "negative_prompt",
    "edges",
    "sampler",
)


@dataclass(frozen=True)
class TimedAnalysis:
    analysis: AnalyzedFootage
    seconds: float
    """Of the original computation."""


class AnalysisCache:
    """Keeps the most recently used analyses, without their frames. It is thread-safe."""

    def __init__(self) -> None:
        self._entries: dict[str, TimedAnalysis] = {}
        self._lock = threading.Lock()

    def get_or_analyze(self, painter: Painter, footage: Footage, footage_key: str) -> TimedAnalysis:
        """`footage_key` must identify the frames and masks."""
        config = painter.config
        settings = {key: value for key, value in config.to_dict().items() if key.split(".")[0] not in LATER_STAGE_KEYS}
        key = compute_hash(footage_key, settings, list_code_hashes([config.prefill]))
        with self._lock:
            if not (entry := self._entries.pop(key, None)):
                start_time, analysis = time.perf_counter(), painter.analyze_footage(footage)
                frameless = Footage(tuple, tuple, footage.size, footage.length)
                entry = TimedAnalysis(replace(analysis, footage=frameless), time.perf_counter() - start_time)
            self._entries[key] = entry
            while len(self._entries) > MAX_ENTRY_COUNT or self._count_pixels() > MAX_TOTAL_PIXELS:
                del self._entries[next(iter(self._entries))]
        return replace(entry, analysis=replace(entry.analysis, footage=footage))

    def _count_pixels(self) -> int:
        footages = (entry.analysis.footage for entry in self._entries.values())
        return sum(footage.length * math.prod(footage.size) for footage in footages)
