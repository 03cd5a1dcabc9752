"""Share the latents of training batches among a study's adapters."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from longpaint.core.devices import DeferredReads, upload_tensor
from longpaint.models.conditioning.inputs import ConditioningInputs

Encoding = tuple[Tensor, ConditioningInputs]
"""The latents of a batch's unmasked clips, and its conditioning inputs."""
MAX_CACHE_FRACTION = 0.5
"""Of the cache's size limit. If every batch were stored, a long run would evict each entry before its next use."""


class EntryStore(Protocol):
    max_bytes: float

    def read(self, stage: str, key: str) -> bytes | None: ...

    def write(self, stage: str, key: str, content: bytes) -> None: ...


@dataclass
class EncodingCache:
    """The encodings of one run's first batches. torch's format keeps strides, which affect later kernels' rounding."""

    store: EntryStore
    _used_bytes: int = 0

    def get_or_encode(
        self, key: str, encode: Callable[[], Encoding], device: torch.device, reads: DeferredReads
    ) -> Encoding:
        if entry := self.store.read("encoding", key):
            self._used_bytes += len(entry)
            stored = torch.load(io.BytesIO(entry), weights_only=True)
            tensors = {name: upload_tensor(tensor, device) for name, tensor in stored.items()}
            return tensors.pop("latents"), ConditioningInputs(**tensors)

        def write_entry(tensors: dict[str, Tensor]) -> None:
            torch.save(tensors, buffer := io.BytesIO())
            self.store.write("encoding", key, buffer.getvalue())

        latents, inputs = encode()
        tensors = {"latents": latents, **vars(inputs)}
        self._used_bytes += sum(tensor.nbytes for tensor in tensors.values())
        if self._used_bytes <= MAX_CACHE_FRACTION * self.store.max_bytes:
            reads.submit_read(tensors, device, write_entry)
        return latents, inputs
