"""Wan 14B on random weights: the time of a training step at the paper's size, and painting's memory against length."""

import argparse
import json
from collections import deque
from itertools import chain
from pathlib import Path

import torch

from benchmarks.speed.profiling import measure_time
from benchmarks.speed.training import LOSS_TILES, create_config, measure_longpaint_steps
from benchmarks.speed.workload import PROMPTS, TINY, Shape, create_footage, load_random_wan
from longpaint import PaintConfig, open_painter

PAPER_SHAPE, PAINT_SIZE = Shape(81, (416, 240), 3), (1600, 800)
PAPER_STEP_SECONDS, TARGET_STEP_SECONDS = 1.8, 1.4
"""On an H100."""
TRAINING_CHANGES = (
    {},
    {"loss.tiles": LOSS_TILES},
    {"loss.space": "velocity"},
    {"loss.tiles": LOSS_TILES, "train.recomputed": 0.8},
)
"""The last needs the most memory."""


def pop_peak_gigabytes(device):
    """Return the GPU's peak allocation since the previous call."""
    if device.type != "cuda":
        return None
    peak_bytes = torch.cuda.max_memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    return round(peak_bytes / 1e9, 1)


def measure_training(model, shape, peak_tflops):
    grid = ((shape.frame_count + 3) // 4, shape.size[1] // 16, shape.size[0] // 16)
    for changes in TRAINING_CHANGES:
        seconds, profile = measure_longpaint_steps(model, create_config(model, shape, changes))
        # Frozen weights need no gradient, so the backward pass costs about as much as the forward one.
        flops_fraction = 2 * model.backbone.count_flops(grid) / seconds / (peak_tflops * 1e12)
        yield {
            "job": f"a training step on {shape}",
            "non_default_settings": changes,
            "seconds": round(seconds, 3),
            "paper_s": PAPER_STEP_SECONDS,
            "target_s": TARGET_STEP_SECONDS,
            "peak_flops_fraction": round(flops_fraction, 3),
            "peak_gb": pop_peak_gigabytes(model.device),
            "profile": profile,
        }


def measure_painting(model, shapes):
    for shape in shapes:
        config = PaintConfig().updated({**PROMPTS, "size": shape.size, "sampler": {"steps": 1, "guidance": 1}})
        clip = create_footage(shape)
        with open_painter(config, model) as painter:
            seconds, _ = measure_time(lambda clip=clip: deque(painter.paint(clip), maxlen=0))
        yield {"job": f"painting {shape}", "seconds": round(seconds, 1), "peak_gb": pop_peak_gigabytes(model.device)}


def main(arguments=None):
    parser = argparse.ArgumentParser("python -m benchmarks.speed.large", description=__doc__)
    parser.add_argument("--peak-tflops", type=float, default=989, help="In bfloat16. The default is an H100 SXM's.")
    parser.add_argument("--frames", type=int, nargs="*", default=(81, 1000), help="The lengths to paint.")
    parser.add_argument("--tiny", action="store_true", help="A tiny model on the CPU, to check that this runs.")
    parser.add_argument("--json", type=Path, help="Save the rows to this file as they finish.")
    options = parser.parse_args(arguments)
    model, _ = load_random_wan(*(("cpu", "tiny") if options.tiny else ("cuda", "14B")))
    shape, size = (TINY.training, TINY.painting.size) if options.tiny else (PAPER_SHAPE, PAINT_SIZE)
    shapes, rows = [Shape(frame_count, size) for frame_count in options.frames], []
    for row in chain(measure_training(model, shape, options.peak_tflops), measure_painting(model, shapes)):
        rows.append(row)
        print(json.dumps(row), flush=True)
        if options.json:
            options.json.write_text(json.dumps(rows))


if __name__ == "__main__":
    main()
