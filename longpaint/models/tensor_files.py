"""Read, write and hash named tensors."""

import hashlib
import pickle
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from longpaint.core.errors import LongpaintError
from longpaint.core.files import write_bytes


def hash_tensors(tensors: Mapping[str, Tensor]) -> str:
    hasher = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        hasher.update(name.encode() + tensor.cpu().flatten().view(torch.uint8).numpy().tobytes())
    return hasher.hexdigest()[:16]


def write_safetensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    """safetensors' `save_file` is not atomic, and creates files that only their owner can read."""
    copies = {name: value.clone(memory_format=torch.contiguous_format) for name, value in tensors.items()}
    write_bytes(path, save(copies, metadata))


def read_safetensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    if not path.is_file():
        raise LongpaintError(f"{path} is not a file; give the path of a .safetensors file")
    try:
        with safe_open(path, "pt") as file:
            return {name: file.get_tensor(name) for name in file.keys()}, file.metadata() or {}  # noqa: SIM118
    except SafetensorError:
        raise LongpaintError(f"{path} is not a complete safetensors file; pickled weights are never loaded") from None


def read_torch_file(path: Path) -> dict[str, Tensor]:
    """Read a `torch.save` file of named tensors. `weights_only` refuses anything that could execute code."""
    if not path.is_file():
        raise LongpaintError(f"{path} is not a file; check the path")
    try:
        content = torch.load(path, "cpu", weights_only=True, mmap=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, ValueError):
        raise LongpaintError(
            f"{path} is not a complete file of plain tensors; other pickles are never loaded"
        ) from None
    if not isinstance(content, dict) or not all(isinstance(value, Tensor) for value in content.values()):
        raise LongpaintError(f"{path} holds more than named tensors, as a training checkpoint does; give the weights")
    return content


def read_tensor_shapes(path: Path) -> dict[str, list[int]]:
    """Read only the header of a safetensors file."""
    try:
        with safe_open(path, "pt") as file:
            return {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118
    except SafetensorError:
        raise LongpaintError(f"{path} is not a complete safetensors file; GGUF and pickles are not supported") from None
