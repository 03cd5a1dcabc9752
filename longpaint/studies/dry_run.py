"""List a study's work and estimate its time, by running a few seconds of each kind of work."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from longpaint.core.hashing import compute_hash
from longpaint.evaluation.cache import StageCache
from longpaint.evaluation.cases import Case
from longpaint.evaluation.resources import ResourceMonitor
from longpaint.evaluation.settings import CacheSettings
from longpaint.evaluation.variants import Variant
from longpaint.metrics.scoring import score_samples, select_metrics
from longpaint.models.settings import RUNTIME_KEYS
from longpaint.sampling.sampler import Sampler
from longpaint.studies.study import Study
from longpaint.training.fitting import fit_adapter

PROBE_STEP_COUNT = 4
MODEL_COST_KEYS = ("model", "dtype", *RUNTIME_KEYS)
TRAINING_COST_KEYS = (
    "loss.space",
    "loss.tiles",
    "loss.terms",
    "train.frames",
    "train.size",
    "train.batch",
    "train.accumulate",
)
PAINTING_COST_KEYS = ("method", "prefill", "size", "tile", "sampler.window", "sampler.guidance", "sampler.focus")


@dataclass(frozen=True)
class WorkEstimate:
    """One variant's adapters to train, cases to paint, cases already cached, and estimated seconds."""

    variant: str
    changes: dict[str, object]
    adapters: int
    paintings: int
    cached: int
    seconds: float


class WorkEstimator:
    """The study must be open in a temporary directory. Its cache is only read."""

    def __init__(self, study: Study) -> None:
        self.study = study
        self._probe_cache = StageCache(CacheSettings(dir=str(study.directory.path / "cache"), gb=0))
        self._probe_preparer = replace(study.preparer, cache=self._probe_cache)
        self._step_seconds: dict[str, float] = {}
        self._painting_rates: dict[str, tuple[float, float]] = {}
        self._counted_references: set[str] = set()

    def estimate_variants(self, variants: list[Variant]) -> Iterator[WorkEstimate]:
        preparer, cases, counted_adapters = self.study.preparer, self.study.cases, set()
        for variant in variants:
            adapter_count, seconds, missing_cases, repeats = 0, 0.0, [], self.study.list_repeats(variant)
            for repeat in repeats:
                if repeat.trains and not preparer.restore_adapter(repeat):
                    missing_cases += cases
                    if repeat.training_key not in counted_adapters:
                        counted_adapters.add(repeat.training_key)
                        adapter_count += 1
                        seconds += (repeat.config.training.train.steps or 0) * self._estimate_step_seconds(repeat)
                else:
                    with preparer.open_evaluator(repeat) as evaluator:
                        missing_cases += [case for case in cases if not evaluator.is_cached(case)]
            seconds += sum(self._estimate_case_seconds(variant, case) for case in missing_cases)
            cached_count = len(repeats) * len(cases) - len(missing_cases)
            yield WorkEstimate(variant.name, variant.changes, adapter_count, len(missing_cases), cached_count, seconds)

    def _estimate_step_seconds(self, variant: Variant) -> float:
        key = compute_hash([variant.settings[name] for name in MODEL_COST_KEYS + TRAINING_COST_KEYS])
        if key not in self._step_seconds:
            config, times = variant.config.training.updated({"train.steps": PROBE_STEP_COUNT}), []
            with TemporaryDirectory() as directory:
                model, clips = self._probe_preparer.prepare_model(variant), self.study.split.training
                fit_adapter(model, config, clips, Path(directory), lambda *_: times.append(time.perf_counter()))
            self._step_seconds[key] = median(end - start for start, end in pairwise(times))
        return self._step_seconds[key]

    def _estimate_case_seconds(self, variant: Variant, case: Case) -> float:
        config, settings = variant.config.paint, variant.config.eval
        size, length = case.get_shape(settings)
        frame_count = min(length, config.sampler.window or length)
        key = compute_hash([variant.settings[name] for name in MODEL_COST_KEYS + PAINTING_COST_KEYS], size, frame_count)
        if key not in self._painting_rates:
            self._painting_rates[key] = self._probe_painting(variant, case, frame_count)
        evaluation_seconds, frame_seconds = self._painting_rates[key]
        geometry = self.study.preparer.models.get_model(config.base_model).geometry
        sampler, activity = (
            Sampler.from_settings(config.sampler, geometry.time_stride),
            [0.0] * geometry.count_latents(length),
        )
        evaluation_count = sampler.count_evaluations(activity)
        reference = compute_hash(
            key, case.compute_key(settings), variant.trains and variant.training_key, config.adapter
        )
        if settings.converged and reference not in self._counted_references:
            self._counted_references.add(reference)
            evaluation_count += settings.converged * len(sampler.plan_windows(sampler.create_timeline(activity), 0))
        return frame_seconds * length + evaluation_seconds * evaluation_count

    def _probe_painting(self, variant: Variant, case: Case, frame_count: int) -> tuple[float, float]:
        """Return the seconds for one evaluation of a window, and for all other work on one frame."""
        changes = {"sampler": {"solver": "euler", "steps": 2, "evaluations": None}, "cuts": False}
        config = variant.config.updated(changes | ({"adapter": "none"} if variant.trains else {}))
        settings, scoring, length = config.eval, config.eval.scoring, case.get_shape(config.eval)[1]
        footage = case.create_footage(
            settings if variant.method_kind == "directory" else settings.updated({"frames": frame_count})
        )
        lpips_fraction = -(-length // (scoring.lpips_every or 1)) / length
        with (
            self._probe_preparer.open_evaluator(replace(variant, config=config)) as evaluator,
            ResourceMonitor(device := evaluator.runner.device, self._probe_cache) as monitor,
        ):
            evaluator.runner.warm_up()
            start_time = time.perf_counter()
            samples = list(evaluator.runner.paint(case, footage, monitor, {}))
            sampling_seconds = monitor.stage_seconds.get("painting", 0) - monitor.stage_seconds.get("encoding", 0)
            frame_seconds = (time.perf_counter() - start_time - sampling_seconds) / footage.length
            for group in select_metrics(scoring):
                is_lpips, start_time = group.startswith("lpips"), time.perf_counter()
                score_samples(probed := samples[: 1 if is_lpips else 8], scoring, [group], device, "a prompt")
                frame_seconds += (time.perf_counter() - start_time) / len(probed) * (lpips_fraction if is_lpips else 1)
        return sampling_seconds / 2, frame_seconds
