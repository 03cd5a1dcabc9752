"""Settings for comparisons, benchmarks and sweeps."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self
from urllib.parse import unquote

from pydantic import Field, field_validator, model_validator

from longpaint.core.errors import LongpaintError, suggest_name
from longpaint.core.ranges import Range
from longpaint.core.settings import CommaSeparated, Settings, Tag
from longpaint.evaluation.settings import CacheSettings, VariantConfig
from longpaint.metrics.names import METRICS, MetricInfo

CostName = Literal["seconds", "peak_gb", "nfe", "tflops"]
REFERENCES = {"grey": "grey fill", "telea": "Telea", "flow": "flow propagation", "codec": "codec ceiling"}


SlurmValue = Annotated[str | None, Field(pattern=r"^[\w.,:=&|*()\[\]-]+$"), Tag.UNHASHED]
"""The pattern keeps a value on its line of the batch script."""


class SlurmSettings(Settings):
    partition: SlurmValue = None
    """sbatch's --partition."""
    account: SlurmValue = None
    """sbatch's --account."""
    qos: SlurmValue = None
    """sbatch's --qos."""
    constraint: SlurmValue = None
    """sbatch's --constraint. Use it to give all jobs one type of GPU, so that their times compare."""
    gres: SlurmValue = "gpu:1"
    """sbatch's --gres for each job; null for no GPU."""
    cpus: Annotated[int, Range(1, 1024), Tag.UNHASHED] = 8
    """CPU cores for each job."""
    memory_gb: Annotated[int | None, Range(1, 100_000), Tag.UNHASHED] = None
    """Host memory for each job. The default is the cluster's."""
    minutes: Annotated[int, Range(3, 1_000_000), Tag.UNHASHED] = 240
    """The time limit, at which a job is requeued."""
    max_timeouts: Annotated[int, Range(0, 10_000), Tag.UNHASHED] = 20
    """How many times a job is requeued at its time limit. Preemptions do not count."""


class StudyConfig(Settings):
    """All settings of `compare` and `benchmark`. `longpaint compare --help` lists the keys."""

    shared: Annotated[VariantConfig, Tag.INLINE] = VariantConfig()
    variants: dict[str, dict[str, Any] | None] = {}
    """Named changes to these settings, as {name: {key: value}}. The first is the baseline."""
    grid: dict[str, Any] = {}
    """Adds a variant for every combination of {key: [values]}."""
    ablate: dict[str, Any] = {}
    """Adds the unchanged settings as 'base', and a variant for each single change of {key: [values]}."""
    references: Annotated[list[Literal["grey", "telea", "flow", "codec"]], CommaSeparated] = []
    """Rows that need no sampling: grey, telea, flow and codec."""
    quoted: Annotated[list[dict[str, str]], Tag.UNHASHED] = []
    """Published figures, as [{method: ..., source: ..., PSNR: ...}]. They get a separate table."""
    objective: str = "fill_score"
    """The metric that ranks variants."""
    best_config: Annotated[bool, Tag.UNHASHED] = True
    """Write best.yaml. To choose it, the best variant with the prefill and default 'paint' are measured too."""
    workers: Annotated[int, Range(1, 256), Tag.UNHASHED] = 1
    """Worker processes, one for each GPU."""
    launcher: Annotated[Literal["local", "slurm"], Tag.UNHASHED] = "local"
    """Where the workers run: on this machine, or as one SLURM job each."""
    slurm: SlurmSettings = SlurmSettings()
    storage: Annotated[str | None, Tag.UNHASHED] = None
    """A postgresql:// URL through which machines share the work queue and the scores."""
    cache: CacheSettings = CacheSettings()

    def find_objective(self, metrics: Mapping[str, MetricInfo]) -> MetricInfo:
        """Look up the objective among the built-in and plugin metrics, and check that it is measured."""
        names, scoring = (
            [name for name, info in metrics.items() if info.direction and not info.feature_field],
            self.shared.eval.scoring,
        )
        if self.objective not in names:
            raise LongpaintError(
                f"objective: '{self.objective}' cannot rank variants; {suggest_name(self.objective, names)}"
            )
        info = metrics[self.objective]
        if info.name in METRICS and info.group not in (*scoring.list_names(), "cost", "solver"):
            raise LongpaintError(f"objective {info.name} is not measured; add {info.group} to eval.metrics")
        if info.needs_truth and not scoring.has_truth:
            raise LongpaintError(f"objective {info.name} needs a truth; choose another, such as clip_score")
        needs_raw = info.name.startswith("raw_") and info.group in ("ssim", "lpips", "lpips_alex", "background_lpips")
        if needs_raw and not scoring.raw:
            raise LongpaintError(f"objective {info.name} needs eval.raw")
        return info

    @field_validator("storage")
    @classmethod
    def _check_storage(cls, url: str | None) -> str | None:
        if url and not re.match(r"postgres(ql)?(\+psycopg)?://", url):
            raise ValueError("must be a postgresql:// URL; without one, the study is in the run directory")
        if url and re.search(r"://[^/]*:.*@|(pass(?!file)\w*|pwd|secret|token|_key)[\s+]*=", unquote(url), re.I):
            raise ValueError("a password here would be saved with the run; put it in PGPASSWORD or ~/.pgpass")
        return url

    @model_validator(mode="after")
    def _check_results(self) -> Self:
        # A plugin's metric is known only once it is imported, which opening the study does.
        if set(self.shared.eval.scoring.list_names()) <= {info.group for info in METRICS.values()}:
            self.find_objective(METRICS)
        if any(not row.keys() >= {"method", "source"} for row in self.quoted):
            raise ValueError("each quoted row needs a method and a source")
        return self


class SearchSettings(Settings):
    space: dict[str, Any] = {}
    """What to search, as {key: [choices]} or {key: {low: a, high: b, log: false}}."""
    search: Literal["tpe", "random", "grid"] = "tpe"
    """How the next trial is chosen."""
    trials: Annotated[int | None, Range(1, 100_000), Tag.UNHASHED] = None
    """Distinct settings to try. The default is 12, or no limit for a grid or with 'hours'."""
    hours: Annotated[float | None, Range(1e-9, 100_000), Tag.UNHASHED] = None
    """Start no trial once the finished ones have taken this long, summed over workers."""
    pareto: CostName | None = None
    """Search for the Pareto front of the objective against this cost: seconds, peak_gb, nfe or tflops."""
    limits: Annotated[dict[CostName, float], Range(1e-9, 1e12)] = {}
    """Costs that no clip may exceed, as {seconds: 60, peak_gb: 24}."""
    prune: bool = True
    """Stop weak trials early, over training steps and over clips. The settings' effects can still be estimated."""
    prune_steps: Annotated[bool, Tag.UNHASHED_DEFAULT] = True
    """With 'prune', train only the best third of the adapters to the end. False trains them all."""
    halving: bool = False
    """Also stop any trial in the worse half after 2, 4, 8... clips. It is faster, and effects may be inestimable."""
    finalists: Annotated[int | None, Range(1, 100_000)] = None
    """Search on the objective alone, and compute the other metrics and videos for only this many of the best trials."""
    confirm: Annotated[int | None, Range(0, 100_000)] = None
    """Held-out clips on which the winner is compared with the base settings. The default is a third of all scored."""

    @model_validator(mode="after")
    def _check_halving(self) -> Self:
        if self.halving and self.pareto:
            raise ValueError("halving ranks by the objective alone, so it cannot search for a pareto front")
        return self


class SweepConfig(StudyConfig):
    """All settings of `sweep`: those of a study, in which `adapter` defaults to 'train', and those of the search."""

    shared: Annotated[VariantConfig, Tag.INLINE] = VariantConfig().updated({"adapter": "train"})
    tuning: Annotated[SearchSettings, Tag.INLINE] = SearchSettings()
    storage: str | None = None  # hashed, because a search cannot continue without its earlier trials
    """A postgresql:// URL through which machines share the work queue, the scores and the Optuna study."""
