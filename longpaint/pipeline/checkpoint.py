"""Save a sampler's state periodically, so that an interrupted paint resumes."""

import logging
import time
from pathlib import Path

import torch
from safetensors.torch import save_file

from longpaint.core.distributed import broadcast_from_rank_zero, get_rank
from longpaint.core.errors import check_version
from longpaint.core.files import open_atomic
from longpaint.models.tensor_files import read_safetensors
from longpaint.sampling.joins import State

log = logging.getLogger(__name__)
FORMAT_VERSION = 1
MIN_INTERVAL_SECONDS = 1.0
MAX_TIME_FRACTION = 0.01


class SamplerCheckpoint:
    """The file name must include a hash of everything that the state depends on. Only rank 0 reads and writes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._next_save_time = time.monotonic() + MIN_INTERVAL_SECONDS

    def load(self) -> tuple[State, int] | None:
        """Return the saved state and its evaluation count, if there is one."""
        return broadcast_from_rank_zero(self._read_file)

    def save(self, state: State, evaluation_count: int, is_final: bool = False) -> None:
        start_time = time.monotonic()
        if get_rank() or (start_time < self._next_save_time and not is_final):
            return
        metadata = {"version": FORMAT_VERSION, "done": state.done, "evaluations": evaluation_count}
        memory = {} if is_final else state.memory
        with open_atomic(self.path) as temp_path:
            tensors = {name: value.clone(memory_format=torch.contiguous_format) for name, value in memory.items()}
            save_file(tensors | {"": state.x.contiguous()}, temp_path, {k: str(v) for k, v in metadata.items()})
        interval = (time.monotonic() - start_time) / MAX_TIME_FRACTION
        self._next_save_time = start_time + max(MIN_INTERVAL_SECONDS, interval)

    def _read_file(self) -> tuple[State, int] | None:
        if not self.path.exists():
            return None
        tensors, metadata = read_safetensors(self.path)
        check_version(self.path, int(metadata["version"]), FORMAT_VERSION)
        log.info("Resuming an interrupted paint.")
        return State(tensors.pop(""), tensors, int(metadata["done"])), int(metadata["evaluations"])
