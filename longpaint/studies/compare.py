"""Score named variants on shared clips, masks and noise."""

from dataclasses import replace
from pathlib import Path

from longpaint.core.errors import LongpaintError
from longpaint.core.progress import Progress
from longpaint.evaluation.variants import ModelPool, Variant
from longpaint.sampling.sampler import Sampler
from longpaint.studies.recommendation import write_best_config
from longpaint.studies.runner import StudyRunner
from longpaint.studies.settings import StudyConfig
from longpaint.studies.study import VariantRecords, open_study
from longpaint.studies.variant_lists import list_named_variants

MIN_REFERENCE_EVALUATIONS, MAX_REFERENCE_EVALUATIONS, REFERENCE_FACTOR = 64, 4000, 4


class Comparison(StudyRunner):
    def __init__(self, verb: str, config: StudyConfig, out: str | Path | None, progress: Progress) -> None:
        pool = ModelPool()
        self.variants = _add_solver_reference(list_named_variants(config, pool), config, pool)
        if not self.variants:
            raise LongpaintError("variants: there are none; list them as {name: {key: value}}, or give grid or ablate")
        self.study = open_study(verb, config, self.variants, pool, out, progress)

    def plan_variants(self) -> list[Variant]:
        return self.variants

    def run_queue(self) -> VariantRecords:
        return self.study.run_variants(self.variants, self.study.progress)

    def write_outputs(self, runs: VariantRecords) -> Path:
        return self.study.write_outputs(runs, write_best_config(self.study, runs, {}))


def _add_solver_reference(variants: list[Variant], config: StudyConfig, pool: ModelPool) -> list[Variant]:
    """Make a comparison of solvers also measure their error against a converged solution."""
    configs = [variant.config.paint for variant in variants if variant.method_kind == "model"]
    is_needed = len({repr(paint.sampler.solver) for paint in configs}) > 1 or config.objective == "solver_error"
    model_count = len({repr(variant.config.paint.base_model.model) for variant in variants})
    if config.shared.eval.converged is not None or not is_needed or model_count > 1:
        return variants
    time_stride = pool.get_model(configs[0].base_model).geometry.time_stride
    max_count = max(Sampler.from_settings(paint.sampler, time_stride).count_evaluations([0.0]) for paint in configs)
    count = min(MAX_REFERENCE_EVALUATIONS, max(MIN_REFERENCE_EVALUATIONS, REFERENCE_FACTOR * max_count))
    return [replace(variant, config=variant.config.updated({"eval.converged": count})) for variant in variants]
