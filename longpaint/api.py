"""The verbs that fill a run directory. Each runs or resumes its job, and then writes the report."""

from pathlib import Path
from tempfile import TemporaryDirectory

from longpaint.analysis.records import Results
from longpaint.core.distributed import get_rank
from longpaint.core.errors import LongpaintError
from longpaint.core.plugins import plugin_scope
from longpaint.core.progress import Progress, ignore_progress
from longpaint.reports.report import report
from longpaint.studies.dry_run import WorkEstimate, WorkEstimator
from longpaint.studies.recommendation import plan_default_variants
from longpaint.studies.settings import StudyConfig, SweepConfig
from longpaint.studies.stored_defaults import restore_defaults_version
from longpaint.studies.tasks import write_tasks
from longpaint.studies.train import run_training
from longpaint.studies.verbs import create_runner
from longpaint.training.settings import TrainConfig


@plugin_scope()
def train(config: TrainConfig, out: str | Path | None = None, progress: Progress = ignore_progress) -> Path:
    """Train an adapter, or pretrain a model, with validation on held-out clips.

    Args:
        config: The settings.
        out: The run directory. By default, one under `runs/` that is named by a hash of the settings.
        progress: Called with a stage's name, its finished units and its total units.

    Returns:
        The run directory, which holds `adapter.safetensors` or `model/`.
    """
    run_directory = run_training(restore_defaults_version("train", config, out), out, progress)
    return run_directory if get_rank() else _write_report(run_directory)


@plugin_scope()
def compare(config: StudyConfig, out: str | Path | None = None, progress: Progress = ignore_progress) -> Path:
    """Score variants on shared clips, masks and noise.

    Args:
        config: The settings, with `variants`, `ablate` or `grid`.
        out: The run directory. By default, one under `runs/` that is named by a hash of the settings.
        progress: Called with a stage's name, its finished units and its total units.

    Returns:
        The run directory, which holds `report.html`.
    """
    return _run_study("compare", config, out, progress)


@plugin_scope()
def benchmark(config: StudyConfig, out: str | Path | None = None, progress: Progress = ignore_progress) -> Path:
    """Run a comparison whose variants are methods. The arguments and the result are those of `compare`."""
    return _run_study("benchmark", config, out, progress)


@plugin_scope()
def sweep(config: SweepConfig, out: str | Path | None = None, progress: Progress = ignore_progress) -> Path:
    """Search `config`'s `space` with Optuna. The other arguments and the result are those of `compare`."""
    return _run_study("sweep", config, out, progress)


@plugin_scope()
def dry_run(config: StudyConfig) -> list[WorkEstimate]:
    """Estimate a study's work without writing anything.

    Args:
        config: A `StudyConfig` or a `SweepConfig`.

    Returns:
        For each variant, what would be computed and about how long it would take.
    """
    with TemporaryDirectory() as directory:
        job = create_runner("sweep" if isinstance(config, SweepConfig) else "compare", config, directory)
        variants = job.plan_variants()
        for example in [variant for variant in variants if variant.method_kind == "model"][-1:]:
            variants += [job.study.keep_only_objective(v) for v, _ in plan_default_variants(job.study, example)]
        return list(WorkEstimator(job.study).estimate_variants(variants))


@plugin_scope()
def export_tasks(config: StudyConfig, out: str | Path, progress: Progress = ignore_progress) -> Path:
    """Write the inputs and masks that a benchmark scores, for other tools to paint.

    Args:
        config: The benchmark's settings.
        out: A new directory.
        progress: Called with a stage's name, its finished units and its total units.

    Returns:
        `out`.
    """
    variants = {name: changes for name, changes in config.variants.items() if "method" not in (changes or {})}
    changes = {"variants": variants, "references": ["grey"], "eval.metrics": ["psnr"], "objective": "seconds"}
    with TemporaryDirectory() as directory:
        write_tasks(create_runner("benchmark", config.updated(changes), directory, progress).study, Path(out))
    return Path(out)


def _run_study(verb: str, config: StudyConfig, out: str | Path | None, progress: Progress) -> Path:
    config = restore_defaults_version(verb, config, out)
    if config.launcher == "slurm":
        from longpaint.studies.slurm import run_on_slurm  # importing submitit configures its logging

        return _write_report(run_on_slurm(verb, config, out))
    job = create_runner(verb, config, out, progress)
    run_directory = _write_report(job.run_main_process())
    if status := next(filter(None, job.study.worker_statuses), None):
        raise LongpaintError(f"a worker exited with status {status}; the others finished its work in {run_directory}")
    return run_directory


def _write_report(run_directory: Path) -> Path:
    report(run_directory)
    records = Results.load(run_directory).records
    if records and all(record.failure for record in records):
        raise LongpaintError(f"every variant in {run_directory} failed, the first with: {records[0].failure}")
    return run_directory
