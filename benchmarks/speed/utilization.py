"""Measure how much of the time an accelerator is busy in train, compare and paint, with Wan 1.3B.

Usage: python -m benchmarks.speed.utilization [JOB ...] [--gpu] [--tiny] [--baseline COMMIT] [--json FILE]
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import torch

import longpaint
from benchmarks.speed.simulation import count_codec_flops, simulate_accelerator
from longpaint.data.scenes import Scene
from longpaint.media.playback import Playback
from longpaint.media.writing import write_video

ROOT = Path(__file__).parents[2]
SIMULATED_MODEL = "benchmarks.speed.simulation.SimulatedWan"
WAN_SAMPLER = {"solver": "unipc", "shift": 8, "guidance": 6, "window": 81}
NVIDIA_SMI_INTERVAL_MS = 100


@dataclass(frozen=True)
class Workload:
    size: tuple[int, int]
    frame_count: int
    """Of each shot and each clip."""
    sampler_steps: int
    train_size: tuple[int, int]
    train_steps: int
    clip_count: int = 3


SIMULATED = Workload((832, 480), 81, 50, (832, 480), 6)
GPU = Workload((832, 480), 49, 8, (416, 240), 6, clip_count=2)
"""About a minute and a half. With Wan's 50 steps the host's share is smaller."""
TINY = Workload((64, 48), 9, 2, (32, 32), 3, clip_count=2)


def write_scenes(path, indices, workload):
    """Write one shot for each of `indices`."""
    scenes = (Scene(f"utilization-{index}", workload.frame_count, workload.size) for index in indices)
    frames = chain.from_iterable(scenes)
    write_video(path, frames, Playback.from_fps(Fraction(16), len(indices) * workload.frame_count), crf=23)


def write_inputs(directory, workload):
    for index in range(workload.clip_count):
        write_scenes(directory / "clips" / f"{index}.mp4", [index], workload)
    write_scenes(directory / "shots.mp4", range(workload.clip_count), workload)


def run_paint(name, settings, workload, inputs, out, progress):
    """Remove a box of 10% of the frame, with the default flow prefill."""
    width, height = workload.size
    config = longpaint.PaintConfig().updated(settings | {"negative_prompt": "blurry"})
    box = (width // 3, height // 3, width // 3, 3 * height // 10)
    longpaint.paint(inputs / name, out / "out.mp4", config, box=box, progress=progress)


def run_train(settings, workload, inputs, out, progress):
    training = {"steps": workload.train_steps, "frames": workload.frame_count, "size": workload.train_size, "batch": 1}
    settings = settings | {"data": inputs / "clips", "train": training | {"validation_clips": 0}}
    if settings["model"] == SIMULATED_MODEL:
        settings["loss.terms"] = {"dual_region": {"weight": 0}, "sum": "benchmarks.speed.simulation.SumLoss"}
    longpaint.train(longpaint.TrainConfig().updated(settings), out / "run", progress)


def run_compare(settings, workload, inputs, out, progress):
    """LPIPS would need a download, and best.yaml's candidates would use the model's defaults instead of `workload`."""
    scoring = {"data": inputs / "clips", "masks": ["interior"], "metrics": ["psnr", "ssim", "fill"]}
    study = {"eval": scoring, "grid": {"sampler.shift": [5, 8]}, "references": [], "cache.dir": out / "cache"}
    study |= {"adapter": "none", "negative_prompt": "blurry", "best_config": False}
    config = longpaint.StudyConfig().updated(settings | study)
    longpaint.compare(config, out / "run", progress)


JOBS = {
    "train": run_train,
    "compare": run_compare,
    "paint": partial(run_paint, "shots.mp4"),
    "paint-one-shot": partial(run_paint, "clips/0.mp4"),
}


def measure_utilization(run_job, read_meter):
    """Return the busy fraction from the job's first progress report to its last, and over the whole call.

    Args:
        run_job: Called with a progress callback.
        read_meter: Returns a clock's seconds, and the seconds for which the accelerator has been busy so far.
    """
    readings = [read_meter()]
    run_job(lambda *_: readings.append(read_meter()))
    readings.append(read_meter())
    results = {}
    for prefix, first, last in (("", readings[1], readings[-2]), ("whole_call_", readings[0], readings[-1])):
        seconds, busy_seconds = last[0] - first[0], last[1] - first[1]
        results |= {f"{prefix}seconds": round(seconds, 2), f"{prefix}busy": round(busy_seconds / seconds, 3)}
    return results


@contextmanager
def open_simulated_device(directory, workload):
    """Yield the settings that select the device and the model, and the meter for `measure_utilization`."""
    for width, height in {workload.size, workload.train_size}:
        count_codec_flops(height, width)
    with simulate_accelerator() as accelerator:
        yield {"model": SIMULATED_MODEL, "device": "cpu"}, accelerator.read_meter


@contextmanager
def open_gpu(directory, workload):
    """Like `open_simulated_device`, with random weights. nvidia-smi reports the time in which some kernel ran."""
    from tests import random_wan

    def load_transformer(model):
        return random_wan.create_full_size_transformer("1.3B", model.dtype, model.device)

    settings = {"model": random_wan.save_full_size(directory / "wan", "1.3B"), "device": "cuda"}
    command = ["nvidia-smi", f"--id=GPU-{torch.cuda.get_device_properties(0).uuid}", "--query-gpu=utilization.gpu"]
    command += ["--format=csv,noheader,nounits", f"--loop-ms={NVIDIA_SMI_INTERVAL_MS}"]
    with (
        patch("longpaint.models.wan.model.WanModel.load_transformer", load_transformer),
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process,
    ):
        try:
            yield settings, integrate_percentages(process.stdout)
        finally:
            process.terminate()


def integrate_percentages(lines):
    """Read a stream of utilization percentages in a thread, and return a meter of the time up to the latest."""
    float(next(lines))  # a MIG instance reports [N/A]
    readings = [(time.perf_counter(), 0.0)]

    def read_lines():
        for line in lines:
            now, (previous_time, busy_seconds) = time.perf_counter(), readings[-1]
            readings.append((now, busy_seconds + (now - previous_time) * float(line) / 100))

    threading.Thread(target=read_lines, daemon=True).start()
    return lambda: readings[-1]


def measure_jobs(names, workload, open_device, inputs):
    """Yield each job's row."""
    with TemporaryDirectory() as directory, open_device(Path(directory), workload) as (settings, read_meter):
        sampler = WAN_SAMPLER | {"steps": workload.sampler_steps}
        settings |= {"size": workload.size, "tile": "1600x800", "sampler": sampler}
        for name in names:
            (out := Path(directory, name)).mkdir()
            run_job = partial(JOBS[name], settings, workload, inputs, out)
            yield {"name": name, **measure_utilization(run_job, read_meter)}


def measure_commit(commit, arguments):
    """Run this benchmark on the package of another commit, and return its rows."""
    with TemporaryDirectory() as directory:
        archive = subprocess.run(["git", "archive", commit, "longpaint"], cwd=ROOT, capture_output=True, check=True)
        subprocess.run(["tar", "-x"], input=archive.stdout, cwd=directory, check=True)
        shutil.copytree(ROOT / "benchmarks", Path(directory, "benchmarks"))
        command = [sys.executable, "-m", __spec__.name, *arguments, "--json", "rows.json"]
        subprocess.run(command, cwd=directory, env=os.environ | {"PYTHONPATH": directory}, check=True)
        return [row | {"commit": commit} for row in json.loads(Path(directory, "rows.json").read_text())]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"Any of {', '.join(JOBS)}.")
    parser.add_argument("--gpu", action="store_true", help="Use a CUDA GPU, instead of the simulated accelerator.")
    parser.add_argument("--tiny", action="store_true", help="Only check that the benchmark runs.")
    parser.add_argument("--baseline", metavar="COMMIT", help="Then simulate this commit too.")
    parser.add_argument(
        "--json", type=Path, default=Path("runs/bench/utilization.json"), help="Updated after each job."
    )
    parser.add_argument("--inputs", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.jobs) - set(JOBS):
        parser.error(f"there is no job {unknown.pop()}")
    if options.gpu and options.baseline:
        parser.error("--baseline applies to the simulated accelerator")
    workload, rows = TINY if options.tiny else GPU if options.gpu else SIMULATED, []
    open_device, label = (
        (open_gpu, torch.cuda.get_device_name()) if options.gpu else (open_simulated_device, "simulated")
    )
    options.json.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory() as directory:
        if not options.inputs:
            write_inputs(Path(directory), workload)
        for row in measure_jobs(options.jobs or JOBS, workload, open_device, options.inputs or Path(directory)):
            rows.append(row | {"device": label})
            options.json.write_text(json.dumps(rows, indent=1))
            print(rows[-1], flush=True)
        if options.baseline:
            print(f"Commit {options.baseline}:", flush=True)
            rows += measure_commit(options.baseline, [*options.jobs, *["--tiny"] * options.tiny, "--inputs", directory])
            options.json.write_text(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
