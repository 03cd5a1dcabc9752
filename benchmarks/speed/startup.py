"""The `paint` command on nine frames, in new processes. The baseline is an earlier commit of longpaint."""

import io
import os
import re
import subprocess
import sys
import tarfile
from collections import Counter
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from benchmarks.speed.profiling import compute_fractions, measure_time
from benchmarks.speed.workload import Measurement, Shape, create_footage
from tests.helpers import ROOT, encode_video

BASELINE_COMMIT = "c9de74f"
SHAPE, BOX = Shape(9, (432, 240)), "144,80,144,80"
PROFILED_PACKAGE_COUNT = 5


def run_paint(source_directory, video_path, *python_options):
    """Return the seconds and stderr. The cache is empty, and bytecode is kept as in an installation."""
    with TemporaryDirectory() as directory:
        variables = {"PYTHONPATH": str(source_directory), "LONGPAINT_CACHE": directory, "PYTHONDONTWRITEBYTECODE": ""}
        command = [
            sys.executable,
            *python_options,
            "-m",
            "longpaint",
            "paint",
            video_path,
            "--box",
            BOX,
            "-o",
            "out.mp4",
        ]
        seconds, process = measure_time(
            lambda: subprocess.run(command, cwd=directory, env=os.environ | variables, capture_output=True, text=True)
        )
    if process.returncode:
        raise RuntimeError(f"paint exited with status {process.returncode}: {process.stderr[-500:]}")
    return seconds, process.stderr


def profile_imports(video_path):
    total_seconds, log = run_paint(ROOT, video_path, "-X", "importtime")
    packages = Counter()
    for microseconds, package in re.findall(r"import time: +(\d+) \| +\d+ \| +(\w+)", log):
        packages[f"import {package}"] += int(microseconds) / 1e6
    seconds = Counter(dict(packages.most_common(PROFILED_PACKAGE_COUNT)))
    seconds["other imports"] = packages.total() - seconds.total()
    seconds["loading, painting and writing"] = total_seconds - packages.total()
    return compute_fractions(seconds)


def measure_row(workload):
    archive = subprocess.run(["git", "archive", BASELINE_COMMIT, "longpaint"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        raise RuntimeError(f"this row needs a git clone that has commit {BASELINE_COMMIT}")
    with TemporaryDirectory() as directory, tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(directory, filter="data")
        video_path = encode_video(Path(directory, "in.mp4"), create_footage(SHAPE).frames(), "libx264", "yuv420p")
        # These two untimed runs compile the bytecode.
        run_paint(directory, video_path)
        profile = profile_imports(video_path)
        runs = [
            [run_paint(source, video_path)[0] for source in (ROOT, directory)]
            for _ in range(workload.startup_run_count)
        ]
    return Measurement(*map(fmean, zip(*runs, strict=True)), profile, {"job": str(SHAPE), "baseline": BASELINE_COMMIT})
