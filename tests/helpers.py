"""Small videos, written and read with PyAV alone so that they do not depend on the code under test."""

import multiprocessing
import os
import shutil
import subprocess
import sys
import time
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from av.video.reformatter import Interpolation
from PIL import Image

from longpaint import Footage, PaintConfig, open_painter
from longpaint.cli.main import main
from longpaint.data.scenes import Scene

ROOT = Path(__file__).parents[1]


def render_scene(frames=9, size=(64, 48), name="test"):
    return np.stack(list(Scene(name, frames, size)))


def create_box_masks(frames):
    masks = np.zeros(frames.shape[:3], bool)
    height, width = masks.shape[1:]
    masks[:, height // 3 : height // 2 + 1, width // 3 : width // 2 + 1] = True
    return masks


def encode_video(
    path, frames, codec="ffv1", pix_fmt="bgr0", fps=24, times=None, audio=None, options=None, setup=None, **convert
):
    """`times` are in milliseconds. `audio` names a codec for a 440 Hz tone as long as the video.

    Equal frames give equal bytes, since studies seed their masks and noise by a file's content.
    """
    with av.open(str(path), "w", options={"fflags": "+bitexact"} | (options or {})) as output:
        stream = output.add_stream(codec, fps, {"crf": "8"} if codec.startswith("lib") else {})
        stream.cctx.height, stream.cctx.width = frames[0].shape[:2]
        stream.cctx.pix_fmt = pix_fmt
        if times:
            stream.cctx.time_base = Fraction(1, 1000)
        if setup:
            setup(stream)
        if audio:
            audio_stream = output.add_stream(audio, 48000, layout="mono")
            tone = np.sin(np.arange(int(48000 * len(frames) / fps)) * 2 * np.pi * 440 / 48000) / 2
            samples = av.AudioFrame.from_ndarray(tone[None].astype(np.float32), format="flt", layout="mono")
            samples.sample_rate, samples.pts = 48000, 0
            output.mux(audio_stream.encode(samples) + audio_stream.encode(None))
        for index, pixels in enumerate(frames):
            source = "rgb48le" if pixels.dtype == np.uint16 else "rgba" if pixels.shape[2] == 4 else "rgb24"
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), source).reformat(format=pix_fmt, **convert)
            frame.pts, frame.time_base = (times[index], Fraction(1, 1000)) if times else (index, 1 / Fraction(fps))
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    return path


def decode_video(path, pixel_format="rgb24"):
    with av.open(str(path)) as container:
        flags = Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
        frames = container.decode(video=0)
        return np.stack([frame.to_ndarray(format=pixel_format, interpolation=flags) for frame in frames])


def read_frame_times(path):
    with av.open(str(path)) as container:
        return [frame.time for frame in container.decode(video=0)]


def save_images(directory, images, name="{}.png"):
    directory.mkdir(parents=True, exist_ok=True)
    for index, image in enumerate(images):
        (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(directory / name.format(index))
    return directory


def paint_arrays(frames, masks, settings=None, part="result", model=None):
    with open_painter(PaintConfig(prefill="none").updated(settings or {}), model) as painter:
        return np.stack([getattr(frame, part) for frame in painter.paint(Footage.from_arrays(frames, masks))])


def compute_psnr(a, b):
    return 10 * np.log10(255**2 / np.mean((a.astype(float) - b) ** 2))


def _run_command(arguments, environment, directory):
    os.environ.update(environment)
    os.chdir(directory)
    sys.exit(main(arguments))


def start_command(*arguments):
    """Start the command in a new process, forked from a server that has preloaded the slow imports."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["longpaint.api", "diffusers.models.transformers.transformer_wan", "peft"])
    process = context.Process(target=_run_command, args=(list(map(str, arguments)), dict(os.environ), Path.cwd()))
    process.start()
    return process


def kill_when(arguments, is_ready):
    """Run the command, and send SIGKILL as soon as `is_ready()` is true."""
    process = start_command(*arguments)
    while not is_ready():
        assert process.is_alive(), "the command ended before it could be killed"
        time.sleep(0.01)
    process.kill()
    process.join()


def run_torchrun(*arguments):
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "2"]
    command = [sys.executable, *launcher, "-m", "longpaint", *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    assert process.returncode == 0, process.stderr[-4000:]


def find_program(name, *directory_patterns):
    """Return the path of a system program, or skip the test if it is not installed."""
    search_paths = [
        *(str(path) for directory in directory_patterns for path in Path("/").glob(directory)),
        os.environ["PATH"],
    ]
    return shutil.which(name, path=os.pathsep.join(search_paths)) or pytest.skip(f"{name} is not installed")
