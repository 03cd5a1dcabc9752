"""Expand a study's `variants`, `ablate`, `grid` and `references` into variants."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

from longpaint.core.errors import LongpaintError
from longpaint.evaluation.variants import TRAINING_PREFIXES, ModelPool, Variant, create_variant
from longpaint.studies.settings import REFERENCES, StudyConfig

MAX_GRID_SIZE = 2000


def list_named_variants(config: StudyConfig, models: ModelPool) -> list[Variant]:
    """A generated variant is left out if it equals an earlier one."""
    variants: dict[str, Variant] = {}
    candidates: list[Variant] = []

    def add_variant(name: str, changes: Mapping[str, Any], is_generated: bool = True) -> None:
        try:
            variant = create_variant(name, config.flatten_keys(changes, "it"), config.shared, models)
        except LongpaintError as error:
            raise LongpaintError(f"variant '{name}': {error}") from error.__cause__
        candidates.append(variant)
        if not is_generated or variant.key not in {other.key for other in variants.values()}:
            if name in variants:
                raise LongpaintError(f"two variants are named '{name}'; rename yours")
            variants[name] = variant

    for name, changes in config.variants.items():
        add_variant(name, changes or {}, is_generated=False)
    for changes in _generate_changes(config):
        add_variant(", ".join(f"{key.removeprefix('sampler.')} = {v}" for key, v in changes.items()) or "base", changes)
    for method in config.references:
        if method != "codec" or config.shared.eval.scoring.has_truth:
            add_variant(REFERENCES[method], {"method": method})
    check_training_changes(candidates)
    return list(variants.values())


def iterate_combinations(options: Mapping[str, list[Any]]) -> Iterator[dict[str, Any]]:
    return (dict(zip(options, values, strict=True)) for values in product(*options.values()))


def check_training_changes(variants: Sequence[Variant]) -> None:
    """Refuse to vary training settings that can have no effect."""
    reasons = [variant.explain_unused_lambda() for variant in variants if "loss.lambda" in variant.changes]
    if reasons and all(reasons):
        raise LongpaintError(f"loss.lambda can have no effect: {reasons[0]}")
    for key in {key for variant in variants for key in variant.changes if key.startswith(TRAINING_PREFIXES)}:
        if not any(variant.trains for variant in variants if key in variant.changes):
            raise LongpaintError(f"{key} can have no effect: no adapter is trained; set adapter: train")


def _generate_changes(config: StudyConfig) -> Iterator[dict[str, Any]]:
    ablations, grid = _get_options(config, "ablate"), _get_options(config, "grid")
    if ablations:
        yield {}
        yield from ({key: value} for key, values in ablations.items() for value in values)
    if math.prod(map(len, grid.values())) > MAX_GRID_SIZE:
        raise LongpaintError(f"grid: it has over {MAX_GRID_SIZE:,} combinations; search it with 'longpaint sweep'")
    if grid:
        yield from iterate_combinations(grid)


def _get_options(config: StudyConfig, section: str) -> dict[str, list[Any]]:
    options = config.flatten_keys(getattr(config, section), section)
    for key, values in options.items():
        if not isinstance(values, list) or not values:
            raise LongpaintError(f"{section}: {key} must be a list of values")
    return options
