"""A run's stored measurements, which are the only input to summaries and reports."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from longpaint.core.errors import LongpaintError, check_version
from longpaint.core.files import write_text
from longpaint.metrics.names import METRICS, MetricInfo

FORMAT_VERSION = 3
RECORDS_FILE = "records.json"
RECORD_LISTS = ("records", "confirmation", "checkpoints")
CONFIRMATION_SUFFIX = ", confirming"
"""Appended to a variant's name when a sweep scores it on the held-out clips."""


def is_setting_used(config: Mapping[str, Any], key: str) -> bool:
    """Return whether a record's flat `config` makes `key` relevant to its result."""
    if config.get("method", "model") != "model":
        return key.partition(".")[0] == "method" or key == "eval.frames"
    return config.get("adapter") == "train" or not is_training_key(key)


def is_training_key(key: str) -> bool:
    return key.partition(".")[0] in ("loss", "train", "trainer")


@dataclass
class Record:
    """One variant's outcome."""

    name: str
    changes: dict[str, Any]
    config: dict[str, Any]
    rows: list[dict[str, Any]] = field(default_factory=list)
    failure: str | None = None
    stopped: str | None = None
    """Why a sweep pruned it, or the limit that it exceeded."""
    adapter: str | None = None
    """The adapter that was trained for it, relative to the run directory."""
    trial: int | None = None
    environment: dict[str, str] = field(default_factory=dict)
    """The libraries and hardware that measured it. Format 1 has none."""

    @property
    def complete(self) -> bool:
        return not (self.failure or self.stopped)


@dataclass
class Results:
    verb: str
    objective: str
    records: list[Record]
    environment: dict[str, str]
    training_clips: list[str]
    notes: list[str] = field(default_factory=list)
    searched: list[str] = field(default_factory=list)
    pareto: str | None = None
    confirmation: list[Record] = field(default_factory=list)
    """The control (usually the base settings) and then the winner, on clips that the search never saw."""
    quoted: list[dict[str, str]] = field(default_factory=list)
    plugin_metrics: list[MetricInfo] = field(default_factory=list)
    """Stored, so that a report imports no plugin. Format 1 has none."""
    candidate_count: int = 0
    """How many variants an adaptive search could select from, including those that it did not run."""
    checkpoints: list[Record] = field(default_factory=list)
    """A sweep's scores of partly trained adapters. Their rows have `train_steps` and `train_fraction`."""
    base_config: dict[str, Any] = field(default_factory=dict)
    """A sweep's base settings, whose values effects are measured from. Formats 1 and 2 have none."""
    ranges: dict[str, bool] = field(default_factory=dict)
    """For each key that was searched over a range, whether its scale is logarithmic. Formats 1 and 2 have none."""
    losses: list[list[float]] = field(default_factory=list)
    """A training run's loss curve, as [step, loss] pairs. Formats 1 and 2 have none."""

    @property
    def metrics(self) -> dict[str, MetricInfo]:
        return METRICS | {info.name: info for info in self.plugin_metrics}

    @property
    def objective_info(self) -> MetricInfo:
        return self.metrics[self.objective]

    def save(self, run_directory: Path) -> None:
        write_text(run_directory / RECORDS_FILE, json.dumps({"version": FORMAT_VERSION, **vars(self)}, default=vars))

    @classmethod
    def load(cls, run_directory: Path) -> Self:
        try:
            values = json.loads((run_directory / RECORDS_FILE).read_bytes())
        except (OSError, ValueError):
            raise LongpaintError(
                f"{run_directory} has no readable {RECORDS_FILE}; give the directory of a finished run"
            ) from None
        check_version(run_directory, values.pop("version", None), FORMAT_VERSION)
        values["plugin_metrics"] = [MetricInfo(**info) for info in values.get("plugin_metrics", [])]
        return cls(**values | {key: [Record(**item) for item in values.get(key, [])] for key in RECORD_LISTS})
