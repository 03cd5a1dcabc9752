"""Move tensors to and from an accelerator without waiting for its queued kernels."""

from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

HOST = torch.device("cpu")
HOST_DEVICE_TYPES = {"cpu"}
"""A model on one of these already uses the host's cores, so overlapping host work with it would gain nothing."""
OnRead = Callable[[dict[str, Tensor]], object]


def is_accelerator(device: torch.device) -> bool:
    return device.type not in HOST_DEVICE_TYPES


def pin_tensor(tensor: Tensor, device: torch.device) -> Tensor:
    """Return a host tensor from which a copy to `device` can be asynchronous."""
    if device.type != "cuda":
        return tensor
    with torch.cuda.device(device):  # a new thread's current device is 0
        return tensor.pin_memory()


def upload_tensor(tensor: Tensor, device: torch.device) -> Tensor:
    """Like `tensor.to(device)`, which would wait for the device."""
    return pin_tensor(tensor, device).to(device, non_blocking=True)


class DeferredReads:
    """Copies tensors to the host asynchronously, and passes them to callbacks later, in the order of submission."""

    def __init__(self) -> None:
        self._pending = deque[tuple[Any, dict[str, Tensor], OnRead]]()

    def submit_read(self, tensors: Mapping[str, Tensor], device: torch.device, on_read: OnRead) -> None:
        """`on_read` is called by the next `finish_reads`, or at once if `device` is not an accelerator."""
        copies = {name: tensor.detach().to("cpu", non_blocking=True) for name, tensor in tensors.items()}
        (event := torch.get_device_module(device).Event()).record()
        self._pending.append((event, copies, on_read))
        if not is_accelerator(device):
            self.finish_reads()

    def finish_reads(self) -> None:
        """Wait for the submitted copies, but not for kernels that were queued after them."""
        while self._pending:
            event, copies, on_read = self._pending.popleft()
            event.synchronize()
            on_read(copies)
