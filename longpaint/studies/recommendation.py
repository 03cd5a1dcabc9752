"""Choose and write `best.yaml`: the best measured settings for `longpaint paint`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from longpaint.analysis.records import Record
from longpaint.analysis.saturation import exclude_saturated_cases
from longpaint.analysis.summary import get_signed_objective
from longpaint.core.config_files import format_yaml
from longpaint.core.files import write_text
from longpaint.core.settings import RELATIVE_KEYS_KEY
from longpaint.data.groups import ClipGroups
from longpaint.evaluation.variants import Variant, create_variant
from longpaint.pipeline.settings import PaintConfig
from longpaint.studies.study import Study, VariantRecords

BEST_CONFIG_FILE = "best.yaml"
DEFAULT_NAME, PREFILL_NAME = "default paint", "best variant with prefill"


def write_best_config(
    study: Study, runs: VariantRecords, limits: Mapping[Any, float], clip_count: int | None = None
) -> list[str]:
    """Compare the best variant with what `paint` does by default, save the better one, and return a note on it.

    Studies turn the prefill off, to isolate the model. So the best variant is measured with the prefill too. The
    comparison uses the first `clip_count` clips, or else all.
    """
    path = study.directory.path / BEST_CONFIG_FILE
    measured = [(variant, record) for variant, record in runs if variant.method_kind == "model"]
    if not study.config.best_config or not (ranked := _rank_runs(study, measured, limits)):
        return []
    best, best_record = next(run for run in measured if run[0] is ranked[0][0])
    if best.trains and not study.preparer.restore_adapter(best):  # another machine trained it
        study.preparer.train_adapter(best, lambda step, losses: None)
    candidates, configs = [(best, best_record)], {best.name: best.config.paint.to_dict()}
    clip_names = {clip.name for clip in study.split.scored[:clip_count]}
    cases = [replace(case, saves_video=False) for case in study.cases if case.clip.name in clip_names]
    for variant, values in plan_default_variants(study, best):
        if variant.key not in {other.key for other, _ in candidates}:
            record = next((record for other, record in measured if other.key == variant.key and record.complete), None)
            candidates.append((variant, record or study.run_variant(study.keep_only_objective(variant), cases)))
            configs[variant.name] = values
    candidates = [(v, replace(r, rows=[row for row in r.rows if row["clip"] in clip_names])) for v, r in candidates]
    ranked = _rank_runs(study, candidates, limits) or candidates
    values, adapter = configs[(chosen := ranked[0][0]).name], study.get_adapter_name(chosen)
    nested = (
        PaintConfig()
        .updated(_resolve_paths(values) | ({"adapter": adapter} if adapter else {}))
        .model_dump(mode="json")
    )
    write_text(path, format_yaml(({RELATIVE_KEYS_KEY: ["adapter"]} if adapter else {}) | nested))
    objective = study.objective
    scope = f" on the first {len(clip_names)} clips" if len(clip_names) < len(study.split.scored) else ""
    scores = (
        f"{'best variant' if variant is best else variant.name}, "
        f"{objective.direction * _get_score(study, record):.{objective.decimals}f}"
        for variant, record in ranked
    )
    return [
        f"{BEST_CONFIG_FILE} holds the first of these settings, which are ranked by {objective.label}{scope}: "
        f"{'; '.join(scores)}. The best variant is {best.name}."
    ]


def plan_default_variants(study: Study, best: Variant) -> list[tuple[Variant, dict[str, Any]]]:
    """Return `best` with the default prefill, and default `paint` on its model, each with its values for the file."""
    if not study.config.best_config or study.objective.group == "solver":
        return []
    paint = best.config.paint
    defaults = PaintConfig(base_model=paint.base_model, text=paint.text, seed=paint.seed).to_dict()
    plans = {DEFAULT_NAME: defaults}
    if paint.prefill == "none":
        plans[PREFILL_NAME] = best.config.paint.to_dict() | {"prefill": None}
    variants = (
        (
            replace(
                create_variant(name, values, best.config, study.preparer.models),
                changes={},
                hashed_values=best.hashed_values,
            ),
            values,
        )
        for name, values in plans.items()
    )
    return [
        (variant, values)
        for variant, values in variants
        if not ClipGroups.from_signatures(study.split.scored, variant.trained_on).trained
    ]


def _get_score(study: Study, record: Record) -> float:
    return get_signed_objective(record, study.objective) or 0


def _rank_runs(study: Study, runs: Sequence[tuple[Variant, Record]], limits: Mapping[Any, float]) -> VariantRecords:
    def is_eligible(record: Record) -> bool:
        is_within_limits = all(row.get(name, 0) <= limit for row in record.rows for name, limit in limits.items())
        return record.complete and is_within_limits and get_signed_objective(record, study.objective) is not None

    comparable_runs = zip(
        (variant for variant, _ in runs), exclude_saturated_cases([record for _, record in runs]), strict=True
    )
    return sorted((run for run in comparable_runs if is_eligible(run[1])), key=lambda run: -_get_score(study, run[1]))


def _resolve_paths(values: dict[str, Any]) -> dict[str, Any]:
    """Make the paths of weights outside the run directory independent of the working directory."""

    def resolve_path(value: Any) -> Any:
        is_path = isinstance(value, str) and value not in ("none", "default", "train", "wan-nano", "tempco-nano")
        return str(Path(value).resolve()) if is_path and Path(value).exists() else value

    loras = {resolve_path(path): strength for path, strength in values["loras"].items()}
    return values | {key: resolve_path(values[key]) for key in ("model", "components", "adapter")} | {"loras": loras}
