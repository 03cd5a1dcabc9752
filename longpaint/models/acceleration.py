"""Attention backends, offloading and quantization, as diffusers and torchao provide them."""

import time
import warnings
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import cache
from importlib.util import find_spec
from itertools import pairwise

import torch
from torch import nn

from longpaint.core.devices import HOST
from longpaint.core.errors import LongpaintError, get_first_line
from longpaint.models import kernels

ATTENTION_BACKENDS = {"native": None, "cudnn": "_native_cudnn", "flash": "_native_flash", "sage": "sage"}
"""diffusers' name for each value of the `attention` setting."""
TIMED_TOKENS, TIMED_REPEATS = 8192, 5
MIN_SPEEDUP = 1.1
"""A backend must be this much faster to replace an earlier one, so that timing noise does not decide."""
OFFLOAD_HOOK = "group_offloading"
MIN_FP8_CAPABILITY = (8, 9)


@cache
def select_attention_backend(
    name: str, device: torch.device, dtype: torch.dtype, head_dim: int, is_training: bool
) -> str | None:
    """Return the `backend` argument of `kernels.compute_attention` for a value of the `attention` setting."""
    if name == "sage" and is_training:  # it has no backward pass
        name = "auto"
    if name == "native" or (name == "auto" and (device.type == "cpu" or dtype == torch.float32)):
        return None
    if name != "auto":
        try:
            _time_attention(ATTENTION_BACKENDS[name], device, dtype, head_dim, is_training, token_count=128)
        except (RuntimeError, TypeError, ValueError, AssertionError) as error:
            is_missing = name == "sage" and not find_spec("sageattention")
            reason = "the sageattention package is not installed" if is_missing else get_first_line(error)
            raise LongpaintError(f"attention: {name} cannot run on {device} in {dtype} ({reason}); use auto") from None
        return ATTENTION_BACKENDS[name]
    best_backend, best_seconds = None, _time_attention(None, device, dtype, head_dim, is_training)
    for backend in (ATTENTION_BACKENDS["cudnn"], ATTENTION_BACKENDS["flash"]):
        with suppress(RuntimeError):  # the device or `head_dim` is not supported
            if (seconds := _time_attention(backend, device, dtype, head_dim, is_training)) * MIN_SPEEDUP < best_seconds:
                best_backend, best_seconds = backend, seconds
    return best_backend


def _time_attention(
    backend: str | None,
    device: torch.device,
    dtype: torch.dtype,
    head_dim: int,
    is_training: bool,
    token_count: int = TIMED_TOKENS,
) -> float:
    """Return the seconds of the fastest run."""
    durations = []
    with warnings.catch_warnings(action="ignore"), torch.inference_mode(False), torch.set_grad_enabled(is_training):
        x = torch.ones(1, token_count, 16, head_dim, device=device, dtype=dtype, requires_grad=is_training)
        for _ in range(TIMED_REPEATS):
            start_time = time.perf_counter()
            total = kernels.compute_attention(x, x, x, backend=backend).sum()
            (torch.autograd.grad(total, x)[0].sum() if is_training else total).item()  # waits for the device
            durations.append(time.perf_counter() - start_time)
    return min(durations)


def offload_blocks(blocks: Sequence[nn.Module], device: torch.device, stack: ExitStack) -> None:
    """Keep `blocks`, given in execution order, on the host until `stack` closes.

    On a GPU, a second stream uploads the next block while one runs, and nothing is copied back. diffusers records the
    parameters now, so LoRAs must already be attached.
    """
    from diffusers.hooks import apply_group_offloading

    # diffusers waits for a block's upload only when it starts the next one's.
    prefetches = device.type == "cuda" and len(blocks) > 1
    container = nn.ModuleList([nn.ModuleList(blocks)])
    # `record_stream` stays off: the host would upload many blocks ahead of the computation, and fill the GPU.
    apply_group_offloading(
        container, device, num_blocks_per_group=1, use_stream=prefetches, low_cpu_mem_usage=not prefetches
    )
    hooks = [vars(block)["_diffusers_hook"].get_hook(OFFLOAD_HOOK) for block in blocks]
    # diffusers would find this order by tracing the container's `forward`, which never runs.
    for hook, next_hook in pairwise(hooks) if prefetches else ():
        hook.next_group, next_hook.group.onload_self = next_hook.group, False
    for block, hook in zip(blocks, hooks, strict=True):
        stack.callback(_remove_diffusers_hooks, block)
        stack.callback(hook.group.offload_)  # a failed pass leaves blocks on the device


def _remove_diffusers_hooks(block: nn.Module) -> None:
    registry = vars(block).pop("_diffusers_hook")
    for name in reversed(list(registry.hooks)):
        registry.remove_hook(name, recurse=False)


def check_quantization(mode: str, device: torch.device, dtype: torch.dtype) -> None:
    if not find_spec("torchao"):
        raise LongpaintError(f"quantization: {mode} needs torchao; run pip install torchao")
    has_fp8_products = device.type == "cuda" and torch.cuda.get_device_capability(device) >= MIN_FP8_CAPABILITY
    if mode == "fp8" and not (has_fp8_products and dtype == torch.bfloat16):
        raise LongpaintError("quantization: fp8 needs bfloat16 and a GPU of compute capability 8.9; use fp8-weights")


def quantize_block(block: nn.Module, mode: str, device: torch.device, stack: ExitStack) -> None:
    """Move `block` to `device` with fp8 base weights. The originals stay on the host until `stack` closes."""
    from torchao.quantization import (
        Float8DynamicActivationFloat8WeightConfig,
        Float8WeightOnlyConfig,
        PerRow,
        quantize_,
    )

    layers = [layer for name, layer in block.named_modules() if isinstance(layer, nn.Linear) and ".lora_" not in name]
    for layer in layers:
        original = layer.weight
        stack.callback(setattr, layer, "weight", original)
        layer.weight = nn.Parameter(original.data.to(device), requires_grad=False)
        original.data = original.data.to(HOST)
    block.to(device)
    config = (
        Float8DynamicActivationFloat8WeightConfig(granularity=PerRow(), set_inductor_config=False)
        if mode == "fp8"
        else Float8WeightOnlyConfig(set_inductor_config=False)
    )
    quantize_(block, config, lambda module, _: module in layers)
