"""Time one guided evaluation of a random-weight Wan with each acceleration setting.

python -m benchmarks.speed.acceleration [ROW ...] [--size 14B] [--shape 832x480x81] [--layers N] [--json FILE]
"""

import argparse
import json
import time
import traceback
from pathlib import Path

import torch

from longpaint.models.lora.attachment import attach_for_training
from tests import random_wan
from tests.models.wan_support import FixedArguments, compute_relative_error, create_lora, wrap_transformer

PROMPTS = ("a" * 40, "b" * 126)
"""One token per character. Wan's default negative prompt is about this long."""
ROWS = {
    "diffusers": {},
    "default": {},
    "native": {"attention": "native"},
    "cudnn": {"attention": "cudnn"},
    "flash": {"attention": "flash"},
    "sage": {"attention": "sage"},
    "weighted-keys": {},
    "compile": {"compile": True},
    "offload": {"offload": True},
    "fp8-weights": {"quantization": "fp8-weights"},
    "fp8": {"quantization": "fp8"},
    "fp8-compile": {"quantization": "fp8", "compile": True},
    "train": {},
    "train-compile": {"compile": True},
}
DEFAULT_ROWS = [name for name in ROWS if name not in ("fp8-compile", "train", "train-compile")]


def measure_calls(function, count):
    """Return the first call's seconds, the fastest later call's, and the result."""
    durations = []
    for _ in range(count):
        start_time = time.perf_counter()
        result = function().cpu()
        durations.append(time.perf_counter() - start_time)
    return durations[0], min(durations[1:]), result


def measure_row(name, backbone, x):
    inputs = (x, torch.full((1,), 0.6, device=x.device), None, FixedArguments({}))
    if name.startswith("train"):  # the transformer's part of a step: rank 16, every block checkpointed
        lora = create_lora(backbone, rank=16)
        with attach_for_training(backbone.transformer, lora, {}) as adapter, backbone.enable_training(1.0):

            def compute_gradient():
                loss = backbone.compute_velocity(*inputs, PROMPTS[:1]).square().mean()
                return torch.autograd.grad(loss, list(adapter.parameters.values()))[0]

            return measure_calls(compute_gradient, 4)
    if name == "diffusers":
        for block in backbone.blocks:
            block.to(x.device)
        with torch.no_grad():
            return measure_calls(lambda: torch.cat([backbone.compute_velocity(*inputs, [p]) for p in PROMPTS]), 2)
    weights = torch.ones(x.shape[3] // 2, x.shape[4] // 2)
    weights[0] = 2 if name == "weighted-keys" else 1
    with torch.no_grad(), backbone.prepare_for_painting():
        return measure_calls(lambda: backbone.compute_branch_velocities(*inputs, PROMPTS, weights)[0], 2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", choices=list(ROWS))
    parser.add_argument("--size", default="1.3B", choices=["1.3B", "14B"])
    parser.add_argument("--shape", default="832x480x81", help="width x height x frames")
    parser.add_argument("--layers", type=int, help="run only this many blocks")
    parser.add_argument("--json", type=Path)
    arguments = parser.parse_args()
    is_cuda = torch.cuda.is_available()
    device, dtype = ("cuda:0", torch.bfloat16) if is_cuda else ("cpu", torch.float32)
    width, height, frame_count = map(int, arguments.shape.split("x"))
    transformer = random_wan.create_full_size_transformer(arguments.size, dtype, device)
    transformer.blocks = transformer.blocks[: arguments.layers]
    backbone = wrap_transformer(transformer, device, dtype)
    x = torch.randn(1, 16, (frame_count + 3) // 4, height // 8, width // 8, device=device)
    base_config, expected, results = backbone.model.config, None, []
    for name in arguments.rows or DEFAULT_ROWS:
        backbone.model.config, row = base_config.updated({"compile": False} | ROWS[name]), {"name": name}
        if is_cuda:
            for block in backbone.blocks if backbone.model.config.offload else ():
                block.cpu()  # so that the previous row's weights do not count towards the peak
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        try:
            first_seconds, seconds, result = measure_row(name, backbone, x)
        except Exception as error:
            traceback.print_exc(limit=-3)
            row["failure"] = f"{type(error).__name__}: {error}"[:300]
        else:
            expected = result if name == "diffusers" else expected
            row |= {"seconds": round(seconds, 3), "first_call_seconds": round(first_seconds, 1)}
            if is_cuda:
                row["peak_gb"] = round(torch.cuda.max_memory_allocated() / 1e9, 2)
            if expected is not None and not name.startswith(("train", "weighted")):
                row["relative_error"] = float(f"{compute_relative_error(result, expected):.2g}")
        results.append(row)
        print(json.dumps(row), flush=True)
        if arguments.json:
            arguments.json.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
