"""The evaluation loop that validation, comparisons, sweeps and benchmarks share."""

import json
import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import compress, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from longpaint.core.devices import HOST, is_accelerator
from longpaint.core.errors import LongpaintError, NotFiniteError
from longpaint.core.files import write_bytes
from longpaint.core.hashing import compute_hash, hash_path
from longpaint.core.plugins import list_code_hashes
from longpaint.core.versions import list_metric_versions
from longpaint.evaluation.analyses import AnalysisCache, TimedAnalysis
from longpaint.evaluation.cache import StageCache
from longpaint.evaluation.cases import Case, list_decoding_versions
from longpaint.evaluation.methods import fill_gray
from longpaint.evaluation.model_runners import CodecRunner, ModelRunner
from longpaint.evaluation.overlap import MAX_OVERLAPPED_PIXELS, PaintedCase, paint_cases
from longpaint.evaluation.resources import ResourceMonitor
from longpaint.evaluation.runners import CaseRunner, Costs
from longpaint.evaluation.settings import CacheSettings, EvalSettings
from longpaint.media.pixels import Array, resize_image
from longpaint.media.playback import Playback
from longpaint.media.writing import write_video
from longpaint.metrics.base import Sample
from longpaint.metrics.pixels import BLANK_RANGE
from longpaint.metrics.scoring import score_samples, select_metrics
from longpaint.metrics.settings import STRIDED_METRICS
from longpaint.metrics.weights import NETWORKS
from longpaint.pipeline.footage import Footage
from longpaint.pipeline.painter import Painter
from longpaint.pipeline.stages.analyze import AnalyzedFootage

PANEL_WIDTH = 432
MAX_VIDEO_FRAMES = 600
MAX_PRELOADED_PIXELS = 40_000_000
HOST_METRICS = ("warp", "ssim65")
"""The built-in metrics that do not use the device."""


@dataclass
class Evaluator:
    """Each metric, the costs and the video are separate cache entries, so only missing ones are computed."""

    runner: CaseRunner
    settings: EvalSettings
    cache: StageCache
    run_directory: Path
    prompt: str = ""
    analyses: AnalysisCache = field(default_factory=AnalysisCache)

    def is_cached(self, case: Case) -> bool:
        return all(self.cache.has_entry("scoring", key) for key in self._compute_keys(case).values())

    def evaluate_cases(self, cases: Sequence[Case]) -> Iterator[dict[str, Any]]:
        """Yield each case's row. On an accelerator, the next case is sampled before a row is yielded."""
        runner = self.runner
        if not (type(runner) is ModelRunner and is_accelerator(runner.device)):
            yield from map(self.evaluate_case, cases)
            return
        is_overlapped = [
            _count_pixels(*case.get_shape(self.settings)) <= MAX_OVERLAPPED_PIXELS
            and not self.is_cached(case)
            and runner.painter.can_analyze_in_thread
            for case in cases
        ]
        overlapped = list(compress(cases, is_overlapped))
        with closing(paint_cases(runner, overlapped, self.cache, self._prepare_case, self._finish_case)) as painted:
            for case, is_painted in zip(cases, is_overlapped, strict=True):
                yield self.evaluate_case(case, next(painted) if is_painted else None)

    def evaluate_case(self, case: Case, painted: PaintedCase | None = None) -> dict[str, Any]:
        """Return the case's row of results."""
        keys = self._compute_keys(case)
        video = _format_video_name(keys) if case.saves_video else None
        with self.cache.lock_entry("scoring", keys["cost"]):
            entries = {part: entry for part, key in keys.items() if (entry := self.cache.read("scoring", key))}
            if missing_parts := [part for part in keys if part not in entries]:
                computed = self._compute_entries(case, missing_parts, self.run_directory / (video or ""), painted)
                if self._compute_keys(case) != keys:
                    raise LongpaintError(
                        f"an input for {case.clip.name} changed while it was scored; run the command again"
                    )
                for part in missing_parts:
                    entries[part] = computed[part]
                    self.cache.write("scoring", keys[part], entries[part])
        if video and not (self.run_directory / video).exists():
            write_bytes(self.run_directory / video, entries["video"])
        frame_count = case.get_shape(self.settings)[1]
        return {
            "clip": case.clip.name,
            "mask": case.mask_name,
            "seed": case.seed,
            "case": case.compute_key(self.settings),
            **({"decoding": decoding[0]} if (decoding := list_decoding_versions(case.list_clips())) else {}),
            **({"weight": frame_count} if self.settings.average == "frames" else {}),
            "frames": frame_count,
            "fps": float(case.clip.fps),
            "video": video,
            **{name: value for part in keys if part != "video" for name, value in json.loads(entries[part]).items()},
        }

    def write_lossless_video(self, case: Case, path: Path) -> None:
        """Paint the case through the cache, and write all its frames at full size to the .mkv file `path`."""
        footage = self._create_footage(case)
        with ResourceMonitor(self.runner.device, self.cache) as monitor:
            samples = case.attach_truth(self.runner.paint(case, footage, monitor, Costs()), self.settings)
            frames = (np.hstack(_list_panels(sample)) for sample in samples)
            write_video(path, frames, Playback.from_fps(case.clip.fps, footage.length))

    def _create_footage(self, case: Case) -> Footage:
        footage = case.create_footage(self.settings)
        if isinstance(self.runner, CodecRunner):  # it reconstructs the truth, also where that is not the input
            return replace(footage, frames=lambda: case.read_truth(self.settings))
        return footage

    def _hash_metrics(self) -> dict[str, str]:
        scoring = self.settings.scoring
        weights: dict[str, str] = {group: hash_path(Path(path)) for group, path in scoring.weights.items()}
        return {
            group: compute_hash(
                choice,
                list_code_hashes([choice]),
                weights.get(NETWORKS.get(group, "")),
                scoring.has_truth,
                *list_metric_versions([group]),
            )
            for group, choice in select_metrics(scoring).items()
        }

    def _compute_keys(self, case: Case, runner_key: str | None = None) -> dict[str, str]:
        settings, scoring, prompt = self.settings, self.settings.scoring, case.get_prompt(self.prompt)
        options: dict[str, object] = {
            **dict.fromkeys(("cost", "fill", "ssim65", "warp", "tlpips", "dino", "vfid", "fvd")),
            "psnr": BLANK_RANGE,
            "ssim": scoring.raw,
            **dict.fromkeys(STRIDED_METRICS, (scoring.raw, scoring.lpips_every)),
            "solver": settings.converged,
            "video": str(case.clip.fps),
        }
        has_solver = settings.converged and type(self.runner) is ModelRunner
        metric_hashes = self._hash_metrics()
        parts = ("cost", *metric_hashes, *["solver"] * bool(has_solver), *["video"] * case.saves_video)
        case_hash = compute_hash(runner_key or self.runner.compute_key(case), case.compute_key(settings))
        # Any other metric may read the prompt.
        return {
            part: compute_hash(case_hash, part, options.get(part, prompt), metric_hashes.get(part)) for part in parts
        }

    def _analyze_case(self, case: Case, footage: Footage) -> TimedAnalysis:
        assert isinstance(self.runner, ModelRunner)
        footage_key = replace(case, seed_index=0).compute_key(self.settings)
        return self.analyses.get_or_analyze(self.runner.painter, footage, footage_key)

    def _prepare_case(self, case: Case) -> TimedAnalysis | None:
        """Return None if the case needs no painting."""
        timed = self._analyze_case(case, _preload_footage(self._create_footage(case)))
        return None if self._read_equivalent_entries(case, timed.analysis, self._compute_keys(case)) else timed

    def _get_alias_key(self, case: Case, analysis: AnalyzedFootage) -> str:
        """The entry under this key is the runner key of a variant that painted the same frames for the case."""
        assert isinstance(self.runner, ModelRunner)
        return compute_hash("alias", self.runner.compute_layout_key(case, analysis), case.compute_key(self.settings))

    def _read_equivalent_entries(
        self, case: Case, analysis: AnalyzedFootage, parts: Collection[str]
    ) -> dict[str, bytes]:
        """Return all of `parts` from a variant that differs only in window or overlap, or else nothing."""
        # The reference solution has another step count, for which the windows may differ.
        if "solver" in parts or not (runner_key := self.cache.read("scoring", self._get_alias_key(case, analysis))):
            return {}
        keys = self._compute_keys(case, runner_key.decode())
        entries = {part: entry for part in parts if (entry := self.cache.read("scoring", keys[part]))}
        return entries if len(entries) == len(parts) else {}

    def _finish_case(self, case: Case, painted: PaintedCase) -> PaintedCase:
        """Write the case's video and compute its host metrics."""
        keys, samples = self._compute_keys(case), case.attach_truth(iter(painted.samples), self.settings)
        if case.saves_video:
            samples = _record_video(
                samples, self.run_directory / _format_video_name(keys), case, painted.analysis.footage
            )
        painted = replace(painted, samples=list(samples))
        groups = [group for group in HOST_METRICS if group in keys and not self.cache.has_entry("scoring", keys[group])]
        scores = score_samples(painted.samples, self.settings.scoring, groups, HOST) if groups else {}
        return replace(painted, scores=painted.scores | scores)

    def _compute_entries(
        self, case: Case, parts: list[str], video_path: Path, painted: PaintedCase | None
    ) -> dict[str, bytes]:
        runner, settings, costs = self.runner, self.settings, Costs()
        runner.warm_up()
        with ResourceMonitor(runner.device, self.cache) as monitor:
            analysis, scores = (painted.analysis, dict(painted.scores)) if painted else (None, {})
            if painted:
                samples = iter(painted.samples)
            else:
                footage = self._create_footage(case)
                if _count_pixels(footage.size, footage.length) <= MAX_PRELOADED_PIXELS:
                    footage = _preload_footage(footage)
                if type(runner) is ModelRunner:
                    [timed] = monitor.measure_iterator(map(self._analyze_case, [case], [footage]))
                    analysis, monitor.seconds = timed.analysis, timed.seconds
                    if entries := self._read_equivalent_entries(case, analysis, parts):
                        return entries
                    samples = runner.paint_analysis(case, analysis, monitor, costs)
                else:
                    samples = runner.paint(case, footage, monitor, costs)
                samples = case.attach_truth(monitor.measure_iterator(samples), settings)
                samples = _record_video(samples, video_path, case, footage) if "video" in parts else samples
            groups = [group for group in select_metrics(settings.scoring) if group in parts and group not in scores]
            scores |= score_samples(samples, settings.scoring, groups, runner.device, case.get_prompt(self.prompt))
            if runner.is_timed:
                costs |= {"seconds": monitor.seconds, "peak_gb": monitor.get_peak_bytes() / 1e9}
            scores.setdefault("cost", costs)
            if analysis and isinstance(runner, ModelRunner):
                self.cache.write("scoring", self._get_alias_key(case, analysis), runner.compute_key(case).encode())
                if "solver" in parts:
                    scores["solver"] = runner.measure_solver_error(case, analysis, monitor, settings.converged or 0)
        entries = {"video": video_path.read_bytes()} if "video" in parts else {}
        for part, values in scores.items():
            try:
                entries[part] = json.dumps(values, allow_nan=False).encode()
            except ValueError:
                raise NotFiniteError(f"the {part} score of {case.clip.name} is not finite") from None
        return entries


def evaluate_uncached(
    painter: Painter, cases: Sequence[Case], settings: EvalSettings, run_directory: Path
) -> list[dict[str, Any]]:
    """Score a painter whose weights may be in training, which no cache key could identify."""
    with TemporaryDirectory() as cache_directory:
        runner = ModelRunner(painter.config, painter.model, painter.weights_hash, lambda: painter)
        evaluator = Evaluator(runner, settings, StageCache(CacheSettings(dir=cache_directory, gb=0)), run_directory)
        return list(evaluator.evaluate_cases(cases))


def _preload_footage(footage: Footage) -> Footage:
    """Decode a short clip once, so that its painting time does not include decoding."""
    frames, masks = list(footage.frames()), list(footage.masks())
    return replace(footage, frames=lambda: frames, masks=lambda: masks)


def _count_pixels(size: tuple[int, int], frame_count: int) -> int:
    return frame_count * math.prod(size)


def _format_video_name(keys: dict[str, str]) -> str:
    return f"videos/{keys['video']}.mp4"


def _record_video(samples: Iterator[Sample], path: Path, case: Case, footage: Footage) -> Iterator[Sample]:
    frames, playback = [], Playback.from_fps(case.clip.fps, min(footage.length, MAX_VIDEO_FRAMES))
    for sample in islice(samples, len(playback.times) - 1):
        frames.append(_stack_panels(sample))
        yield sample
    write_video(path, frames, playback, crf=23)
    del frames
    yield from samples


def _list_panels(sample: Sample) -> tuple[Array, ...]:
    """Return the input with a gray hole, the result and the truth."""
    assert sample.mask is not None
    source = sample.truth if sample.source is None else sample.source
    return *fill_gray([(source, sample.mask)]), sample.result, sample.truth


def _stack_panels(sample: Sample) -> Array:
    height, width = sample.truth.shape[:2]
    scale = min(1, PANEL_WIDTH / max(width, height))
    size = (2 * max(1, int(width * scale / 2)), 2 * max(1, int(height * scale / 2)))
    return np.hstack([resize_image(panel, size) for panel in _list_panels(sample)])
