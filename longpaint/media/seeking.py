"""Random access to a video's frames, for training. Every reader returns exactly the frames of a sequential decode."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import dropwhile, islice
from weakref import WeakKeyDictionary

import av
import numpy as np
from av.container import InputContainer

from longpaint.core.errors import LongpaintError
from longpaint.media.images import ImageSequence
from longpaint.media.pixels import Array, to_8_bit
from longpaint.media.reading import Video, VideoFile, open_container

SEEKABLE_CODECS = {
    *("h264", "hevc", "av1", "vp8", "vp9", "mpeg1video", "mpeg2video", "mpeg4", "h263", "flv1", "theora"),
    *("wmv1", "wmv2", "msmpeg4v2", "msmpeg4v3", "ffv1", "prores", "dnxhd", "dvvideo", "mjpeg", "huffyuv", "rawvideo"),
}
"""Their keyframes reset the decoder. In GIF, for example, a keyframe may be drawn over earlier frames."""
INDEXED_CONTAINERS = {"mov,mp4,m4a,3gp,3g2,mj2", "matroska,webm"}
"""They store every packet's timestamp. In others FFmpeg estimates some, and differently after a seek."""
PTS_CONTAINERS = INDEXED_CONTAINERS | {"mpeg", "mpegts", "flv"}
"""Their timestamps are presentation times. Those of AVI and MXF may be in decoding order."""
DECORD_PIXEL_FORMATS = {"yuv444p", "gbrp", "bgr0", "bgra"}
"""decord converts subsampled YUV with swscale's default flags, which lower luma by one level."""


@dataclass
class _SeekTable:
    timestamps: Array
    """Each frame's pts, in increasing order."""
    keyframes: Array
    """The indices of the frames at which decoding can start, in increasing order."""
    uses_decord: bool


_seek_tables = WeakKeyDictionary[VideoFile, _SeekTable | None]()


def read_frames(video: Video, indices: Sequence[int]) -> list[Array]:
    """Return the 8-bit frames at `indices`, which may repeat."""
    unique_indices = sorted(set(indices))
    frames = None
    if isinstance(video, ImageSequence):
        frames = [video.read_frame(index) for index in unique_indices]
    elif isinstance(video, VideoFile) and (table := _get_seek_table(video)):
        frames = _seek_with_decord(video, unique_indices) if table.uses_decord else None
        frames = frames or _seek_with_pyav(video, table, unique_indices)
    frames = frames or _decode_sequentially(video, unique_indices)
    frames_by_index = dict(zip(unique_indices, map(to_8_bit, frames), strict=True))
    return [frames_by_index[index] for index in indices]


def _get_seek_table(video: VideoFile) -> _SeekTable | None:
    if video not in _seek_tables:
        table = _read_seek_table(video)
        if table and table.uses_decord:
            # decord's older FFmpeg also differs in some color matrices, rotations and kinds of keyframe.
            start = int(table.keyframes[len(table.keyframes) // 2])
            indices = list(range(start, min(start + 2, len(video))))
            expected, actual = _seek_with_pyav(video, table, indices), _seek_with_decord(video, indices)
            table.uses_decord = bool(expected and actual and np.array_equal(expected, actual))
        _seek_tables[video] = table  # only now, because other threads read it
    return _seek_tables[video]


def _read_seek_table(video: VideoFile) -> _SeekTable | None:
    """Return None unless the packets' timestamps identify the frames."""
    with open_container(video.path) as container:
        stream, is_indexed = _get_video_stream(container), container.format.name in INDEXED_CONTAINERS
        if stream.cctx.codec.canonical_name not in SEEKABLE_CODECS:
            return None
        may_reorder = stream.cctx.has_b_frames and container.format.name not in PTS_CONTAINERS
        pixel_format = stream.cctx.pix_fmt
        all_packets = [(p.pts, p.is_keyframe, p.is_discard) for p in container.demux(stream) if p.size]
    packets = [(pts, is_keyframe) for pts, is_keyframe, is_discarded in all_packets if not is_discarded]
    if len(packets) != len(video) or any(pts is None for pts, _ in packets):
        return None
    packet_times, is_keyframe = map(np.array, zip(*packets, strict=True))
    timestamps = np.unique(packet_times)
    has_decoding_order = may_reorder and np.array_equal(timestamps, packet_times)
    has_restart = (packet_times < np.maximum.accumulate(packet_times))[is_keyframe].any()  # joined recordings
    if len(timestamps) != len(video) or has_decoding_order or has_restart:
        return None
    keyframes = np.searchsorted(timestamps, packet_times[is_keyframe])
    has_closed_gops = is_keyframe[0] and np.array_equal(keyframes, np.flatnonzero(is_keyframe))
    suits_decord = is_indexed and pixel_format in DECORD_PIXEL_FORMATS and len(packets) == len(all_packets)
    return _SeekTable(timestamps, keyframes, bool(suits_decord and has_closed_gops))


def _get_video_stream(container: InputContainer) -> av.VideoStream:
    return next(s for s in container.streams.video if s.cctx and not s.disposition & av.stream.Disposition.attached_pic)


def _seek_with_pyav(video: VideoFile, table: _SeekTable, indices: list[int]) -> list[Array] | None:
    """Decode from the last keyframe before `indices`. Return None if a frame does not have the expected timestamp."""
    start, index_set = int(table.keyframes[table.keyframes <= indices[0]].max(initial=0)), set(indices)
    timestamps = table.timestamps[start : indices[-1] + 1].tolist()

    def select_frames(container: InputContainer) -> Iterator[av.VideoFrame]:
        stream = _get_video_stream(container)
        if start and container.format.name in INDEXED_CONTAINERS:
            container.seek(timestamps[0], stream=stream)
        packets = dropwhile(lambda packet: start and packet.pts != timestamps[0], container.demux(stream))
        # An open GOP begins with frames that are shown before its keyframe.
        frames = dropwhile(lambda frame: (frame.pts or 0) < timestamps[0], (f for p in packets for f in p.decode()))
        for index, (timestamp, frame) in enumerate(zip(timestamps, frames, strict=False), start):
            if frame.pts != timestamp or frame.is_corrupt or (index == start and start and not frame.key_frame):
                return
            if index in index_set:
                yield frame

    with suppress(LongpaintError), open_container(video.path) as container:
        if len(frames := list(video.convert_frames(select_frames(container)))) == len(indices):
            return frames
    return None


def _seek_with_decord(video: VideoFile, indices: list[int]) -> list[Array] | None:
    """Return None if decord is not installed (Arm, macOS) or cannot read the file (AV1)."""
    if find_spec("decord") is None:
        return None
    # Imported late and opened per read: decord is reported to crash when it loads before CUDA, a reader
    # hangs in a forked worker, and an idle one keeps decoding.
    import decord

    try:
        reader = decord.VideoReader(str(video.path.resolve()), num_threads=1)
        frames = reader.get_batch(indices).asnumpy()
    except (decord.DECORDError, RuntimeError, IndexError):
        return None
    return list(frames) if len(reader) == len(video) and frames.shape[2:0:-1] == video.size else None


def _decode_sequentially(video: Video, indices: list[int]) -> list[Array]:
    index_set = set(indices)
    return [frame for index, frame in enumerate(islice(video, indices[-1] + 1)) if index in index_set]
