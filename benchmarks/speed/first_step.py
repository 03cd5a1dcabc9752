"""Time `longpaint train` from its launch to the end of its first step, on a large data set.

Usage: python -m benchmarks.speed.first_step [CLIP_COUNT]
"""

import subprocess
import sys
import time
from fractions import Fraction
from pathlib import Path
from tempfile import TemporaryDirectory

from longpaint.data.scenes import Scene
from longpaint.media.playback import Playback
from longpaint.media.writing import write_video
from longpaint.studies.loss_log import LOSS_FILE

SCENE_COUNT, FRAME_COUNT, SIZE = 8, 81, (416, 240)


def write_clips(directory, clip_count):
    """Write captioned copies of a few scenes, which differ in a padding box. Return the total bytes."""
    videos, total_bytes = [], 0
    for index in range(SCENE_COUNT):
        scene, path = Scene(f"startup-{index}", FRAME_COUNT, SIZE), directory / f"{index}.mp4"
        write_video(path, scene, Playback.from_fps(Fraction(16), FRAME_COUNT), crf=23)
        videos.append(path.read_bytes())
    for index in range(clip_count):
        padding_box = (12).to_bytes(4) + b"free" + index.to_bytes(4)
        total_bytes += (directory / f"{index}.mp4").write_bytes(videos[index % SCENE_COUNT] + padding_box)
        (directory / f"{index}.txt").write_text(f"clip {index}")
    return total_bytes


def measure_first_step(data_directory, run_directory):
    command = [sys.executable, "-m", "longpaint", "train", "--data", data_directory, "--out", run_directory]
    start_time = time.perf_counter()
    with subprocess.Popen(command) as process:
        while not (run_directory / LOSS_FILE).exists():
            if process.poll() is not None:
                raise subprocess.CalledProcessError(process.returncode, command)
            time.sleep(0.05)
        seconds = time.perf_counter() - start_time
        process.terminate()
    return seconds


def main():
    clip_count = int(sys.argv[1]) if sys.argv[1:] else 10_000
    with TemporaryDirectory() as data_directory, TemporaryDirectory() as run_parent:
        total_bytes = write_clips(Path(data_directory), clip_count)
        seconds = measure_first_step(data_directory, Path(run_parent, "run"))
    print(
        f"First step of wan-nano after {seconds:.1f} s, with {clip_count:,} clips of {total_bytes / 1e9:.1f} GB in all."
    )


if __name__ == "__main__":
    main()
