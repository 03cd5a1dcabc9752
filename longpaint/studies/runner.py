"""The steps that all study verbs share, for each kind of process."""

from abc import ABC, abstractmethod
from pathlib import Path

from longpaint.evaluation.variants import Variant
from longpaint.studies.study import Study, VariantRecords
from longpaint.studies.workers import start_workers

OUTPUT_LOCK = "outputs"


class StudyRunner(ABC):
    """Decides which variants a study runs. The abstract methods that use the store are called with it connected."""

    study: Study

    @abstractmethod
    def plan_variants(self) -> list[Variant]:
        """List the work for a dry run."""

    @abstractmethod
    def run_queue(self) -> VariantRecords:
        """Run tasks until all workers have finished, and return every variant with its record."""

    @abstractmethod
    def write_outputs(self, runs: VariantRecords) -> Path:
        """Make the measurements that depend on the winner, write the results, and return the run directory."""

    def requeue_results(self) -> None:
        """Return the stored results that should be computed again to the queue."""
        self.study.store.delete_out_of_memory_records()

    def run_main_process(self) -> Path:
        with self.study.connect_store():
            self.requeue_results()
            with start_workers(self.study):
                runs = self.run_queue()
            return self.write_outputs(runs)

    def run_extra_process(self) -> None:
        with self.study.connect_store():
            self.run_queue()

    def run_cluster_job(self) -> bool:
        """Return whether this job wrote the outputs. The other jobs exit without waiting, to release their GPUs."""
        with self.study.connect_store():
            self.requeue_results()
            runs = self.run_queue()
            with self.study.store.acquire_lock(OUTPUT_LOCK, wait=False) as is_locked:
                if is_locked:
                    self.write_outputs(runs)
                return is_locked
