"""Run a study as an array of identical SLURM jobs, through submitit."""

import logging
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

import submitit
from submitit.core.utils import FailedJobError, FailedSubmissionError

from longpaint.core.errors import LongpaintError
from longpaint.core.plugins import plugin_scope
from longpaint.studies.run_directory import check_run_path, get_default_run_path
from longpaint.studies.settings import StudyConfig
from longpaint.studies.verbs import create_runner, restore_runner

log = logging.getLogger(__name__)
LOG_DIRECTORY = ".slurm"
"""Hidden, because `open_run` refuses a directory with other visible files."""
POLL_SECONDS = 10.0


class StudyJob(submitit.helpers.Checkpointable):
    """submitit requeues a `Checkpointable` at the time limit. All progress is in the run directory."""

    def __call__(self, verb: str, config: dict[str, Any], out: str) -> bool | str:
        """Return whether this job wrote the outputs, or the message of a `LongpaintError`."""
        logging.getLogger("longpaint").addHandler(logging.StreamHandler())
        try:
            with plugin_scope():
                return restore_runner(verb, config, out).run_cluster_job()
        except LongpaintError as error:
            return str(error)


def run_on_slurm(verb: str, config: StudyConfig, out: str | Path | None) -> Path:
    """Submit `config.workers` jobs, wait until one has written the outputs, and return the run directory."""
    if not shutil.which("sbatch"):
        raise LongpaintError("launcher: sbatch is not on the PATH; run this on a SLURM login node, or use local")
    # A run's identity depends on the device, so only the jobs open its directory. This validates the study.
    with TemporaryDirectory() as directory:
        identity = create_runner(verb, config.updated({"device": "cpu"}), directory).study.directory.identity
    check_run_path(path := Path(out or get_default_run_path(verb, identity)))
    if "%" in str(path.resolve()) or not str(path.resolve()).isprintable():
        raise LongpaintError("--out: SLURM cannot log to a path with % or a control character; choose another")
    (path / LOG_DIRECTORY).mkdir(parents=True, exist_ok=True)
    # Jobs and results are pickles. This directory is new and private, so none from another command is loaded.
    log_directory = Path(mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=path / LOG_DIRECTORY))
    jobs = _submit_jobs(verb, config, path, log_directory)
    array_id = jobs[0].job_id.partition("_")[0]
    log.info(f"Submitted SLURM job {array_id} with {len(jobs)} worker(s). The logs are in {log_directory}.")
    try:
        _wait_for_outputs(jobs, array_id)
    finally:
        if unfinished_ids := [job.job_id for job in jobs if not job.paths.result_pickle.exists()]:
            subprocess.run(["scancel", "--quiet", *unfinished_ids], check=False)
    return path


def _submit_jobs(verb: str, config: StudyConfig, path: Path, log_directory: Path) -> list[submitit.Job[bool | str]]:
    settings = config.slurm
    # With -P, files in the working directory cannot shadow libraries.
    executor = submitit.SlurmExecutor(log_directory, settings.max_timeouts, python=f"{shlex.quote(sys.executable)} -P")
    executor.update_parameters(
        job_name=f"longpaint-{verb}",
        partition=settings.partition,
        account=settings.account,
        qos=settings.qos,
        constraint=settings.constraint,
        gres=settings.gres,
        cpus_per_task=settings.cpus,
        mem=f"{settings.memory_gb}G" if settings.memory_gb else None,
        time=settings.minutes,
        stderr_to_stdout=True,
        additional_parameters={"requeue": True},
        srun_args=[f"--cpus-per-task={settings.cpus}"],  # srun does not inherit it in SLURM 22.05
    )
    try:
        with executor.batch():
            return [executor.submit(StudyJob(), verb, config.to_dict(), str(path)) for _ in range(config.workers)]
    except (FailedJobError, FailedSubmissionError) as error:
        reason = " ".join(str(error).split())
        raise LongpaintError(f"slurm: the job was refused; check the slurm.* settings: {reason}") from None


def _wait_for_outputs(jobs: Sequence[submitit.Job[bool | str]], array_id: str) -> None:
    """A job that fails leaves its tasks to the others, so this raises only if all have ended without the outputs."""
    while True:
        has_ended = not _is_queued(array_id)
        # `Job.result` would poll sacct for a job without a result file.
        outcomes = [_read_outcome(job) for job in jobs if job.paths.result_pickle.exists()]
        errors = [outcome for outcome in outcomes if isinstance(outcome, str)]
        if True in outcomes:
            for error in dict.fromkeys(errors):
                log.warning(f"A SLURM job failed, and the others finished its work: {error}")
            return
        if has_ended:
            cause = errors[0] if errors else f"they were cancelled or killed; see {jobs[0].paths.folder}"
            raise LongpaintError(f"the SLURM jobs ended before the study was finished: {cause}")
        time.sleep(POLL_SECONDS)


def _read_outcome(job: submitit.Job[bool | str]) -> bool | str:
    try:
        return job.result()
    except FailedJobError:
        return f"job {job.job_id} raised an exception; see {job.paths.stdout}"


def _is_queued(array_id: str) -> bool:
    """submitit reads job states from sacct, which needs an accounting database. squeue works on every cluster."""
    listing = subprocess.run(["squeue", "--me", "--noheader", "--format=%F"], capture_output=True, text=True)
    return listing.returncode != 0 or array_id in listing.stdout.split()  # the controller may be restarting
