"""Stream the frames of a video file."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.sidedata.sidedata import Type as SideDataType
from av.video.reformatter import VideoReformatter

from longpaint.core.errors import FrameCountError, LongpaintError
from longpaint.media.conversion import PACKED_FORMATS, FrameConverter, read_field_order
from longpaint.media.hdr import HdrMetadata
from longpaint.media.images import IMAGE_SUFFIXES, ImageSequence, is_animated_image
from longpaint.media.limits import check_limits
from longpaint.media.pixels import Array
from longpaint.media.playback import BT709, LIMITED_RANGE, ColorInfo, Playback
from longpaint.media.timestamps import FrameTiming, compute_timeline
from longpaint.media.truncation import is_truncated

VIDEO_SUFFIXES = {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".gif", ".mpg", ".mpeg", ".mts", ".wmv", ".y4m"}
# Without this list FFmpeg would also render text files as video, and follow playlists to other files and hosts.
ALLOWED_DEMUXERS = (
    "mov,matroska,avi,gif,apng,webp_anim,mpeg,mpegts,asf,flv,ogg,mxf,nut,yuv4mpegpipe,"
    "h264,hevc,m4v,mpegvideo,ivf,obu,dv"
)
RAW_FORMATS = {"h264", "hevc"}
"""These have a frame rate in the bitstream, and no timestamps."""
DISCONTINUOUS_FORMATS = {"mpegts", "mpeg"}
"""These may be concatenated, so their timestamps may jump or restart."""
MIN_JUMP_SECONDS = 1
MIN_JUMP_SECONDS_WITHOUT_AUDIO = 10
"""FFmpeg's threshold. Without audio, a shorter gap cannot be distinguished from a variable frame rate."""
MAX_PACKETS_TO_JOIN = 2
"""The demuxer's parser flags a packet at most this far before the keyframe at which a continuity counter restarts."""
WEBM_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}
"""FFmpeg's own VP8 and VP9 decoders ignore the alpha channel."""
UNSUPPORTED_SIDE_DATA = {
    SideDataType.A53_CC: "closed captions",
    SideDataType.DYNAMIC_HDR_PLUS: "HDR10+ metadata",
    SideDataType.DOVI_METADATA: "Dolby Vision metadata",
    SideDataType.SPHERICAL: "360° projection metadata",
    SideDataType.STEREO3D: "stereoscopic metadata",
}


@contextmanager
def open_container(path: Path) -> Iterator[InputContainer]:
    try:
        options = {"format_whitelist": ALLOWED_DEMUXERS}
        with av.open(str(path.resolve()), container_options=options) as container:
            if container.format.name != "mpegts":
                yield container
                return
        # Continues a stream whose PID changes where two recordings are joined. Other demuxers lack this option.
        with av.open(str(path.resolve()), container_options=options | {"merge_pmt_versions": "1"}) as container:
            yield container
    except av.FFmpegError as error:
        raise LongpaintError(
            f"{path} is not a video, or is damaged or truncated ({error.strerror}); export or copy it again"
        ) from None


class VideoFile:
    """RGB frames in display orientation, decoded again on each iteration.

    Until one pass has completed, the length is the packet count. A pass that finds another count corrects it and
    raises `FrameCountError`.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        with open_container(path) as container:
            stream = self._find_video_stream(container)
            if is_truncated(path, container.format.name):
                raise LongpaintError(f"{path} is truncated: it is shorter than its header declares; copy it again")
            self._format_name = container.format.name
            is_raw = self._format_name in RAW_FORMATS
            rates = [stream.cctx.framerate] * is_raw + [stream.guessed_rate, stream.average_rate]
            self.fps = next(filter(None, map(_to_fraction, rates)), Fraction(24))
            check_limits(path, (stream.cctx.width, stream.cctx.height), stream.frames)
            self._length = self._count_packets()
            check_limits(path, (1, 1), self._length)
            first_frame = next(self._decode_packets(container), None)
            if first_frame is None:
                raise LongpaintError(f"{path} has no frames; give another video")
            self.is_rgb = first_frame.format.is_rgb
            self._stored_size = (first_frame.width, first_frame.height)
            self._display_matrix_signs = _read_display_matrix(first_frame)
            self.dtype = np.dtype(np.uint16 if first_frame.format.components[0].bits > 8 else np.uint8)
            self.size = self._apply_display_matrix(np.empty((first_frame.height, first_frame.width), bool)).shape[::-1]
            has_webm_alpha = "alpha_mode" in map(str.lower, stream.metadata)
            self._alpha_decoder = WEBM_ALPHA_DECODERS.get(stream.cctx.name) if has_webm_alpha else None
            self._has_alpha_channel = bool(self._alpha_decoder) or _has_alpha_channel(first_frame.format)
            aspect = _to_fraction(stream.sample_aspect_ratio) or Fraction(1)
            self.pixel_aspect = aspect if self._display_matrix_signs[0] else 1 / aspect
            self._time_base = None if is_raw else _to_fraction(stream.time_base)
            self._audio_start = min(
                (
                    s.start_time * (_to_fraction(s.time_base) or Fraction(0))
                    for s in container.streams.audio
                    if s.start_time is not None
                ),
                default=None,
            )
            self._playback: Playback | None = None
            self._untimed_playback = self._create_untimed_playback(first_frame)

    @property
    def playback(self) -> Playback:
        self.scan_frames()
        assert self._playback
        return self._playback

    def scan_frames(self) -> None:
        """Decode the file to count and check its frames, unless a pass has already done so."""
        if not self._playback:
            with suppress(FrameCountError):
                deque(self._decode_checked(), maxlen=0)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Array]:
        return self.convert_frames(self._decode_checked())

    def convert_frames(self, frames: Iterable[av.VideoFrame], pixel_format: str | None = None) -> Iterator[Array]:
        """Convert decoded frames of this file to arrays in display orientation, by default RGB of `self.dtype`."""
        converter, pixel_format = FrameConverter(), pixel_format or PACKED_FORMATS[self.dtype.itemsize, 3]
        for frame in frames:
            yield self._apply_display_matrix(converter.convert_to_rgb(frame, self._stored_size, pixel_format))

    def read_rgba(self, pixel_format: str = "rgba") -> Iterator[Array]:
        frames = self._decode_webm_alpha(self._alpha_decoder) if self._alpha_decoder else self._decode_checked()
        return self.convert_frames(frames, pixel_format)

    def read_alpha(self) -> Iterator[Array]:
        """Yield each frame's alpha channel (H, W) in `self.dtype`."""
        return (frame[..., 3] for frame in self.read_rgba(PACKED_FORMATS[self.dtype.itemsize, 4]))

    def has_transparency(self) -> bool:
        """Return whether any pixel is not opaque. GIF and WebP decode with an alpha channel even if none is."""
        return self._has_alpha_channel and any(frame[..., 3].min() < 255 for frame in self.read_rgba())

    def read_thumbnails(self, side: int) -> Iterator[Array]:
        """Yield square 8-bit grayscale images. This pass replaces `scan_frames`."""
        converter = VideoReformatter()
        with suppress(FrameCountError):
            for frame in self._decode_checked():
                thumbnail = converter.reformat(frame, side, side, "gray", interpolation="AREA")
                yield self._apply_display_matrix(thumbnail.to_ndarray())

    def _decode_checked(self) -> Iterator[av.VideoFrame]:
        """Yield at most `len(self)` frames, and record all frames' times."""
        timings, expected_length = [], self._length
        with open_container(self.path) as container:
            for frame in self._decode_packets(container):
                timings.append(FrameTiming(frame.pts, frame.duration, frame.key_frame))
                if len(timings) <= expected_length:
                    yield frame
        is_jump = self._is_timestamp_jump if self._format_name in DISCONTINUOUS_FORMATS else None
        time_base, times, segments = compute_timeline(timings, self._time_base, self.fps, self._audio_start, is_jump)
        self._length = len(timings)
        self._playback = replace(self._untimed_playback, time_base=time_base, times=times, segments=segments)
        if len(timings) != expected_length:
            raise FrameCountError(f"{self.path} has {len(timings)} frames, not {expected_length}; it may have changed")

    def _create_untimed_playback(self, frame: av.VideoFrame) -> Playback:
        unsupported = [name for key, name in UNSUPPORTED_SIDE_DATA.items() if frame.side_data.get(key) is not None]
        field_order = read_field_order(frame)
        horizontal_sign, _, _, vertical_sign = self._display_matrix_signs
        if field_order and not horizontal_sign:
            field_order, unsupported = None, [*unsupported, "the field order of a rotated video"]
        playback = Playback(
            self.fps,
            1 / self.fps,
            (),
            color=_read_color_info(frame),
            pixel_aspect=self.pixel_aspect,
            field_order=field_order,
            hdr=HdrMetadata.from_frame(frame),
            source=self.path,
            unsupported=unsupported,
        )
        # A vertical flip moves row 0 to the last row.
        return playback.shift_rows(frame.height - 1 if vertical_sign < 0 else 0)

    def _is_timestamp_jump(self, start: Fraction, end: Fraction) -> bool:
        """Return whether a gap between frames is a discontinuity. If the audio continues, the frame is only held."""
        if self._audio_start is None:
            return end - start > MIN_JUMP_SECONDS_WITHOUT_AUDIO
        middle = float(start + end) / 2
        return end - start > MIN_JUMP_SECONDS and not (np.abs(self._audio_times - middle) < MIN_JUMP_SECONDS / 4).any()

    @cached_property
    def _audio_times(self) -> Array:
        with open_container(self.path) as container:
            packets = container.demux(tuple(container.streams.audio))
            return np.array([packet.pts * float(packet.time_base) for packet in packets if packet.pts is not None])

    def _find_video_stream(self, container: InputContainer) -> av.VideoStream:
        for stream in container.streams.video:
            if stream.cctx and not stream.disposition & av.stream.Disposition.attached_pic:
                return stream
        raise LongpaintError(f"{self.path} has no video stream; give a video")

    def _count_packets(self) -> int:
        with open_container(self.path) as container:
            packets = container.demux(self._find_video_stream(container))
            positions = [packet.pos for packet in packets if packet.size and not packet.is_discard]
        # Where a PID changes, the demuxer may hold the old PID's last packet until the end of the file.
        known_positions = [position for position in positions if position is not None]
        if self._format_name == "mpegts" and known_positions != sorted(known_positions):
            raise LongpaintError(f"{self.path} joins recordings with different video PIDs; paint each one separately")
        return len(positions)

    def _decode_packets(self, container: InputContainer) -> Iterator[av.VideoFrame]:
        stream = self._find_video_stream(container)
        stream.cctx.thread_type = "AUTO"
        # A transport stream's packet is also flagged as corrupt where two intact recordings are joined. There, a
        # keyframe follows it, and the decoder reports no error.
        allows_joins, was_flagged, keyframe_deadline = self._format_name == "mpegts", False, None
        for index, packet in enumerate(container.demux(stream)):
            if packet.is_keyframe:
                keyframe_deadline = None
            if allows_joins and packet.is_corrupt:
                was_flagged, keyframe_deadline = True, keyframe_deadline or index + MAX_PACKETS_TO_JOIN
            is_overdue = keyframe_deadline is not None and (index >= keyframe_deadline or not packet.size)
            is_damaged = is_overdue if allows_joins else packet.is_corrupt
            for frame in packet.decode():
                if is_damaged or frame.is_corrupt or (was_flagged and frame.decode_error_flags):
                    raise LongpaintError(f"{self.path} is damaged near {frame.time or 0:.1f} s; export it again")
                yield frame

    def _decode_webm_alpha(self, decoder_name: str) -> Iterator[av.VideoFrame]:
        decoder = av.CodecContext.create(decoder_name, "r")
        assert isinstance(decoder, av.VideoCodecContext)
        with open_container(self.path) as container:
            for packet in container.demux(self._find_video_stream(container)):
                yield from decoder.decode(packet)

    def _apply_display_matrix(self, image: Array) -> Array:
        a, b, c, d = self._display_matrix_signs
        oriented = image[::d, ::a] if a else image.swapaxes(0, 1)[::b, ::c]
        return np.ascontiguousarray(oriented)


def _to_fraction(ratio: av.AVRational) -> Fraction | None:
    return Fraction(ratio.num, ratio.den) if ratio else None


def _read_display_matrix(frame: av.VideoFrame) -> tuple[int, ...]:
    """Return the signs (a, b, c, d) of the 90° rotation or reflection (x, y) -> (ax + cy, bx + dy)."""
    data = frame.side_data.get(SideDataType.DISPLAYMATRIX)
    if data is None:
        return (1, 0, 0, 1)
    a, b, _, c, d = np.frombuffer(bytes(data), np.int32)[:5].tolist()
    signs = [-1 if value < 0 else 1 for value in (a, b, c, d)]
    return (signs[0], 0, 0, signs[3]) if abs(a) >= abs(b) else (0, signs[1], signs[2], 0)


def _read_color_info(frame: av.VideoFrame) -> ColorInfo:
    has_matrix = not frame.format.is_rgb and len(frame.format.components) >= 3
    matrix, color_range = (frame.colorspace, frame.color_range) if has_matrix else (BT709, LIMITED_RANGE)
    return ColorInfo(matrix, color_range, frame.color_primaries, frame.color_trc)


def _has_alpha_channel(pixel_format: av.VideoFormat) -> bool:
    return pixel_format.has_palette or any(component.is_alpha for component in pixel_format.components)


Video = VideoFile | ImageSequence


def open_video(path: str | Path, scan: bool = True) -> Video:
    """Open a video file, an image or a directory of images. See `VideoFile` for the length without `scan`."""
    path = Path(path)
    if not path.exists():
        raise LongpaintError(f"{path} does not exist; check the path")
    if path.is_file() and not path.stat().st_size:
        raise LongpaintError(f"{path} is empty; export or copy it again")
    if path.is_dir() or (path.suffix.lower() in IMAGE_SUFFIXES and not is_animated_image(path)):
        return ImageSequence(path)
    video = VideoFile(path)
    if scan:
        video.scan_frames()
    return video
