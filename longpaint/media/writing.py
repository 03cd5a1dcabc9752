"""Write frames as H.264 (.mp4), lossless RGB (.mkv) or a directory of PNGs."""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
from av.codec.context import Flags

from longpaint.core.errors import LongpaintError
from longpaint.media.conversion import FrameConverter
from longpaint.media.images import IMAGE_SUFFIXES
from longpaint.media.output import check_replaceable, open_output, tag_frame
from longpaint.media.pixels import Array
from longpaint.media.playback import FieldOrder, Playback
from longpaint.media.reading import VIDEO_SUFFIXES
from longpaint.media.tracks import list_dropped_tracks, open_tracks

log = logging.getLogger(__name__)
CONTAINERS = {".mp4": "mp4", ".mkv": "matroska"}
LOSSLESS_FORMATS = {(1, 3): "bgr0", (1, 4): "bgra", (2, 3): "gbrp16le", (2, 4): "gbrap16le"}
"""Keyed by bytes per sample and channel count."""
FIELD_ORDER_CODES = {"tff": 2, "bff": 3}
"""FFmpeg's AV_FIELD_TT and AV_FIELD_BB."""


def check_output(path: Path, frame_names: Iterable[str], overwrite: bool) -> None:
    """Refuse a `path` that `write_video` would refuse after all frames are computed."""
    suffix = path.suffix.lower()
    if suffix in (VIDEO_SUFFIXES | IMAGE_SUFFIXES) - set(CONTAINERS):
        raise LongpaintError(f"cannot write {suffix}; name the output .mp4, .mkv (lossless) or a directory for PNGs")
    check_replaceable(path, None if suffix in CONTAINERS else set(frame_names), overwrite)


def supports_alpha(path: Path) -> bool:
    return path.suffix.lower() != ".mp4"


def warn_about_dropped_data(path: Path, playback: Playback, height: int, has_transparency: bool) -> None:
    """Name what the source has and the output at `path` will lack."""
    container_format = CONTAINERS.get(path.suffix.lower())
    is_dropped = {
        "the alpha channel (.mkv and PNG keep it)": has_transparency and not supports_alpha(path),
        "the field order": playback.field_order and not _get_field_order(playback, container_format, height),
        "HDR10 metadata": playback.hdr and not container_format,
        "the pixel aspect ratio": playback.pixel_aspect != 1 and not container_format,
    }
    descriptions = [*filter(is_dropped.get, is_dropped), *playback.unsupported]
    if playback.source:
        descriptions += list_dropped_tracks(playback.source, container_format)
    if descriptions:
        log.warning(f"{path} does not keep these parts of the input: {', '.join(descriptions)}.")


def _get_field_order(playback: Playback, container_format: str | None, height: int) -> FieldOrder | None:
    """H.264 requires two fields of equal height."""
    is_supported = container_format == "matroska" or (container_format == "mp4" and height % 2 == 0)
    return playback.field_order if is_supported else None


def list_frame_names(source_names: Sequence[str], frame_count: int) -> list[str]:
    """Return the file names of a directory output."""
    return [f"{name}.png" for name in source_names or (f"{index:06d}" for index in range(frame_count))]


def write_video(
    path: Path,
    frames: Iterable[Array],
    playback: Playback,
    crf: int = 14,
    temp_directory: Path | None = None,
    overwrite: bool = True,
) -> None:
    """Write atomically: `path` appears complete or not at all. `frames` may be RGBA if `supports_alpha(path)`."""
    try:
        with open_output(path, overwrite, temp_directory) as temp_path:
            if path.suffix.lower() in CONTAINERS:
                _write_container(temp_path, iter(frames), playback, crf)
            else:
                _write_png_directory(temp_path, frames, playback)
    except (OSError, av.FFmpegError) as error:
        raise LongpaintError(f"cannot write {path}: {error.strerror or error}") from None


def _write_png_directory(directory: Path, frames: Iterable[Array], playback: Playback) -> None:
    directory.mkdir()
    for name, frame in zip(list_frame_names(playback.names, len(playback.times) - 1), frames, strict=True):
        conversion = cv2.COLOR_RGBA2BGRA if frame.shape[2] == 4 else cv2.COLOR_RGB2BGR
        png = cv2.imencode(".png", cv2.cvtColor(frame, conversion))[1].tobytes()
        (directory / name).write_bytes(tag_frame(png, name))


def _write_container(path: Path, frames: Iterator[Array], playback: Playback, crf: int) -> None:
    first_frame = next(frames)
    container_format = CONTAINERS[path.suffix.lower()]
    playback = replace(playback, field_order=_get_field_order(playback, container_format, len(first_frame)))
    options = {"movflags": "faststart"} if container_format == "mp4" else {}
    with av.open(str(path.resolve()), "w", container_format, container_options=options) as output:
        stream = _add_video_stream(output, first_frame, playback, crf)
        tracks = open_tracks(playback, output)
        durations = {start: end - start for start, end in pairwise(playback.times)}
        converter = FrameConverter()

        def encode_frame(frame: av.VideoFrame | None) -> None:
            for packet in stream.encode(frame):
                packet.duration = durations[packet.pts]
                output.mux(packet)

        for time, pixels in zip(durations, chain([first_frame], frames), strict=True):
            frame = converter.convert_from_rgb(pixels, stream.cctx.pix_fmt, playback.color, playback.field_order)
            frame.pts, frame.time_base = time, playback.time_base
            encode_frame(frame)
            for track in tracks:
                track.write_until(float(time * playback.time_base))
        encode_frame(None)
        for track in tracks:
            track.write_until(math.inf)


def _add_video_stream(output: Any, first_frame: Array, playback: Playback, crf: int) -> Any:
    height, width, channel_count = first_frame.shape
    is_16_bit, color, hdr = first_frame.dtype == np.uint16, playback.color, playback.hdr
    is_lossless = output.format.name == "matroska"
    if is_lossless:
        stream = output.add_stream("ffv1", playback.fps, {"level": "3"} if min(width, height) > 16 else {})
    else:
        # B-frames would misstate the length of a video whose frame rate varies.
        options = {"crf": str(crf), "preset": "veryfast", "bf": "0"}
        x264_params = hdr.list_x264_params() if hdr else []
        if playback.field_order:
            x264_params.append(f"{playback.field_order}=1")
        stream = output.add_stream("libx264", playback.fps, options | {"x264-params": ":".join(x264_params)})
    if hdr:
        hdr.attach_to_stream(stream)
        stream.cctx.framerate = playback.fps
    if is_lossless:
        stream.cctx.pix_fmt = LOSSLESS_FORMATS[first_frame.itemsize, channel_count]
    else:
        # 4:2:0 requires even dimensions, in each field if there are two.
        is_subsampled = width % 2 == 0 and height % (4 if playback.field_order else 2) == 0
        stream.cctx.pix_fmt = ("yuv420p" if is_subsampled else "yuv444p") + ("10le" if is_16_bit else "")
        stream.cctx.colorspace, stream.cctx.color_range = color.matrix, color.range
    if playback.field_order:
        stream.cctx.field_order = FIELD_ORDER_CODES[playback.field_order]
        stream.cctx.flags |= Flags.interlaced_dct | Flags.interlaced_me
    stream.cctx.width, stream.cctx.height = width, height
    stream.time_base = stream.cctx.time_base = playback.time_base
    stream.cctx.sample_aspect_ratio = playback.pixel_aspect
    stream.cctx.color_primaries, stream.cctx.color_trc = color.primaries, color.transfer
    stream.cctx.thread_type = "AUTO"
    return stream
