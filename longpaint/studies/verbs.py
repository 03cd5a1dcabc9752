"""Map a study verb to its runner."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from longpaint.core.progress import Progress, ignore_progress
from longpaint.studies.compare import Comparison
from longpaint.studies.runner import StudyRunner
from longpaint.studies.search.sweep import Sweep
from longpaint.studies.settings import StudyConfig, SweepConfig


def get_config_class(verb: str) -> type[StudyConfig]:
    return SweepConfig if verb == "sweep" else StudyConfig


def create_runner(
    verb: str, config: StudyConfig, out: str | Path | None, progress: Progress = ignore_progress
) -> StudyRunner:
    """Validate the study and open its run directory."""
    if verb == "sweep":
        assert isinstance(config, SweepConfig)
        return Sweep(config, out, progress)
    return Comparison(verb, config, out, progress)


def restore_runner(verb: str, config: Mapping[str, Any], out: str) -> StudyRunner:
    """Create a worker's runner from the `to_dict` of the command's config."""
    return create_runner(verb, get_config_class(verb)().updated(config), out)
