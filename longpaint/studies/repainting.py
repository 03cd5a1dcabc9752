"""Paint cases of a finished run again, through the cache, and save them without compression."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from longpaint.analysis.records import Record
from longpaint.core.errors import LongpaintError
from longpaint.core.files import write_bytes
from longpaint.core.plugins import plugin_scope
from longpaint.core.progress import Progress
from longpaint.evaluation.variants import Variant, create_variant
from longpaint.studies.run_directory import CONFIG_FILE
from longpaint.studies.stored_defaults import restore_defaults_version
from longpaint.studies.study import Study
from longpaint.studies.verbs import create_runner, get_config_class

log = logging.getLogger(__name__)
SCORE_TOLERANCE = 0.01
"""The relative difference from the recorded objective above which a repainted case gets a warning."""


@plugin_scope()
def repaint_rows(
    run_directory: Path,
    verb: str,
    rows: Sequence[tuple[Record, dict[str, Any]]],
    temp_directory: Path,
    progress: Progress,
) -> list[Path]:
    """Return a lossless video in `temp_directory` for each row. Nothing is trained, and the run is not changed."""
    if verb == "train":
        raise LongpaintError(f"{run_directory} is a training run; lossless frames need a compare, sweep or benchmark")
    config_path, paths = run_directory / CONFIG_FILE, [temp_directory / f"{index}.mkv" for index in range(len(rows))]
    try:
        study = _open_temporary_study(config_path, verb, temp_directory / "run")
        for count, ((record, row), path) in enumerate(zip(rows, paths, strict=True)):
            progress("repainting", count, len(rows))
            _repaint_row(study, _restore_variant(study, record, run_directory), row, path)
        progress("repainting", len(rows), len(rows))
    except LongpaintError as error:
        raise LongpaintError(f"lossless frames need the clips and weights that {config_path} names: {error}") from None
    return paths


def _open_temporary_study(config_path: Path, verb: str, directory: Path) -> Study:
    config = get_config_class(verb).load(config_path)
    return create_runner(verb, restore_defaults_version(verb, config, config_path.parent), directory).study


def _restore_variant(study: Study, record: Record, run_directory: Path) -> Variant:
    variant = create_variant(record.name, record.changes, study.config.shared, study.preparer.models)
    if variant.trains:
        adapter_path = run_directory / "adapters" / Path(record.adapter or "").name
        if not adapter_path.is_file():
            raise LongpaintError(f"the adapter of '{record.name}' is missing; restore {adapter_path}")
        write_bytes(study.preparer.get_adapter_path(variant), adapter_path.read_bytes())
    return study.keep_only_objective(variant)


def _repaint_row(study: Study, variant: Variant, row: dict[str, Any], path: Path) -> None:
    settings, objective = variant.config.eval, study.objective
    case = next((case for case in study.cases if case.compute_key(settings) == row["case"]), None)
    if case is None:
        raise LongpaintError(f"{row['clip']} or its decoding has changed since it was scored; repeat the run")
    with study.preparer.open_evaluator(variant) as evaluator:
        evaluator.write_lossless_video(case, path)
        if objective.group == "cost" or objective.name not in row:
            return
        score = evaluator.evaluate_case(replace(case, saves_video=False)).get(objective.name, math.nan)
    if not math.isclose(score, row[objective.name], rel_tol=SCORE_TOLERANCE):
        log.warning(
            f"'{variant.name}' on {row['clip']} now has {objective.name} {score:.4g}, and the run recorded "
            f"{row[objective.name]:.4g}, so the figure does not show the scored frames."
        )
