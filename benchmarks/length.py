"""Time and peak memory of `longpaint paint` against length, and color drift from first window to last.

Usage: python benchmarks/length.py [CASE ...]
"""

import json
import os
import subprocess
import sys
import time
from collections import deque
from fractions import Fraction
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from longpaint.data.scenes import Scene
from longpaint.media.playback import Playback
from longpaint.media.reading import open_video
from longpaint.media.writing import write_video

CASES = {
    "300": (300, (432, 240)),
    "3000": (3000, (432, 240)),
    "10000": (10_000, (432, 240)),
    "1080p": (1800, (1920, 1080)),
}
OUTPUT_DIRECTORY = Path("runs/bench")
PERIOD = 100
"""The clip repeats after this many frames, so its first and last periods should have the same colors."""


def write_clip(path: Path, frame_count: int, size: tuple[int, int]) -> None:
    forward_frames = list(Scene("length", PERIOD // 2, size))
    write_video(
        path,
        islice(cycle(forward_frames + forward_frames[::-1]), frame_count),
        Playback.from_fps(Fraction(30), frame_count),
    )


def measure_case(name: str) -> dict[str, object]:
    frame_count, (_, height) = CASES[name]
    clip, result = OUTPUT_DIRECTORY / f"length-{name}.mp4", OUTPUT_DIRECTORY / f"length-{name}-painted.mp4"
    if not clip.exists():
        subprocess.run([sys.executable, __file__, "--make", name], check=True)
    side = height // 2  # in a corner, so that the prefill cannot fill all of it
    command = ["paint", clip, "--box", f"0,0,{side},{side}", "-o", result, "--overwrite"]
    start_time = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen([sys.executable, "-m", "longpaint", *map(str, command)]).pid, 0)
    seconds = time.perf_counter() - start_time
    if status:
        sys.exit(f"painting {clip} failed")
    colors = (frame[:side, :side].mean(axis=(0, 1)) for frame in open_video(result))
    first, last = np.mean(list(islice(colors, PERIOD)), 0), np.mean(deque(colors, PERIOD), 0)
    return {
        "case": name,
        "seconds": round(seconds, 1),
        "frames_per_second": round(frame_count / seconds, 1),
        "peak_gb": round(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9, 2),
        "drift_of_255": round(float(np.abs(first - last).max()), 2),
    }


if __name__ == "__main__":
    OUTPUT_DIRECTORY.mkdir(parents=True, exist_ok=True)
    if sys.argv[1:2] == ["--make"]:  # in a subprocess, because a child inherits its parent's peak memory
        write_clip(OUTPUT_DIRECTORY / f"length-{sys.argv[2]}.mp4", *CASES[sys.argv[2]])
    else:
        rows = [measure_case(name) for name in sys.argv[1:] or CASES]
        (OUTPUT_DIRECTORY / "length.json").write_text(json.dumps(rows, indent=1))
        print(*rows, sep="\n")
