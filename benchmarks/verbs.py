"""The wall time of each verb through the command line, start-up included.

Usage: python benchmarks/verbs.py VIDEO [NAME ...]

VIDEO is the large input. The small one is its first nine frames, and the studies are the built-in ones.
"""

import os
import subprocess
import sys
import time
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from longpaint.media.playback import Playback
from longpaint.media.reading import open_video
from longpaint.media.writing import write_video


def list_commands(video_path: Path, width: int, height: int) -> dict[str, list[object]]:
    box = ["--box", f"{width // 3},{height // 3},{width // 3},{height // 3}"]
    border = ["--box", f"{width // 8},{height // 8},{3 * width // 4},{3 * height // 4}", "--invert"]
    return {
        "help": ["--help"],
        "paint-small": ["paint", "small.mp4", *box, "-o", "small.mkv"],
        "paint": ["paint", video_path, *box, "-o", "hole.mp4"],
        "paint-fast": ["paint", video_path, *box, "--fast", "-o", "fast.mp4"],
        "border": ["paint", video_path, *border, "-o", "border.mp4"],
        "border-fast": ["paint", video_path, *border, "--fast", "-o", "border-fast.mp4"],
        "score-small": ["score", "small.mp4", "small.mkv"],
        "score": ["score", video_path, "hole.mp4", "--lpips_every", 30],
        **{verb: [verb, "--out", verb] for verb in ("train", "compare", "benchmark", "sweep")},
        "report": ["report", "compare"],
    }


if __name__ == "__main__":
    video = open_video(video_path := Path(sys.argv[1]).resolve())
    print(f"{len(video)} frames of {video.size[0]}x{video.size[1]}")
    with TemporaryDirectory() as directory:
        write_video(Path(directory, "small.mp4"), islice(video, 9), Playback.from_fps(video.fps, 9))
        for name, arguments in list_commands(video_path, *video.size).items():
            if name in sys.argv[2:] or not sys.argv[2:]:
                start_time, command = time.perf_counter(), [sys.executable, "-m", "longpaint", *map(str, arguments)]
                environment = os.environ | {"LONGPAINT_CACHE": f"{directory}/cache-{name}"}
                subprocess.run(command, cwd=directory, env=environment, check=True, capture_output=True)
                print(f"{name:<13}{time.perf_counter() - start_time:7.1f} s", flush=True)
