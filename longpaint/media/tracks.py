"""Copy a source video's audio, subtitles, chapters and attachments into the output."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from itertools import pairwise
from pathlib import Path
from typing import Any

from av.container import InputContainer, OutputContainer
from av.subtitles.subtitle import SubtitleSet

from longpaint.media.playback import Playback
from longpaint.media.reading import DISCONTINUOUS_FORMATS, open_container
from longpaint.media.timestamps import Segment

MP4_AUDIO_CODECS = {"aac", "mp3", "ac3", "eac3", "alac", "opus", "flac"}
SUBTITLE_CODECS = {
    "mp4": {"mov_text"},
    "matroska": {"subrip", "ass", "webvtt", "dvd_subtitle", "dvb_subtitle", "hdmv_pgs_subtitle"},
}
SUBTITLE_ENCODERS = {"mp4": "mov_text", "matroska": "ass"}
MAX_PACKET_INTERVAL_SECONDS = 0.5
MAX_OVERLAP_SECONDS = 0.1
"""A larger step back in time starts another segment."""


class Track:
    """One audio or subtitle stream. It is copied if the output container supports its codec, or else transcoded."""

    def __init__(self, source: Path, stream: Any, output: OutputContainer, segments: Sequence[Segment]) -> None:
        self.output = output
        codec, container_format = stream.cctx.codec.canonical_name, output.format.name
        if stream.type == "subtitle":
            self.is_stream_copy = codec in SUBTITLE_CODECS[container_format]
        else:
            self.is_stream_copy = codec in (MP4_AUDIO_CODECS if container_format == "mp4" else output.supported_codecs)
        self.output_stream: Any
        if self.is_stream_copy:
            self.output_stream = output.add_stream_from_template(stream)
        elif stream.type == "subtitle":
            self.output_stream = output.add_stream(SUBTITLE_ENCODERS[container_format], time_base=Fraction(1, 1000))
            stream.cctx.open()
            self.output_stream.cctx.subtitle_header = stream.cctx.subtitle_header
        else:
            layout = {1: "mono", 6: "5.1"}.get(stream.cctx.channels, "stereo")
            self.output_stream = output.add_stream("aac", 48000, layout=layout, bit_rate=256_000)
        self.output_stream.metadata.update(stream.metadata)
        self.output_stream.disposition = stream.disposition
        self._packets = self._read_packets(source, stream.index, segments)

    def write_until(self, seconds: float) -> None:
        for packet in self._packets:
            is_past_time = packet.pts is not None and packet.time_base and packet.pts * packet.time_base > seconds
            self.output.mux(packet)
            if is_past_time:
                return

    def _read_packets(self, source: Path, index: int, segments: Sequence[Segment]) -> Iterator[Any]:
        with open_container(source) as container:
            stream: Any = container.streams[index]
            packets = _shift_packets((packet for packet in container.demux(stream) if packet.size), segments)
            if stream.type == "subtitle":
                packets = _clip_to_timeline(packets)
            elif container.format.name in DISCONTINUOUS_FORMATS:
                packets = _remove_overlaps(packets)
            if not self.is_stream_copy:
                transcode = self._transcode_subtitles if stream.type == "subtitle" else self._transcode_audio
                packets = transcode(stream, packets)
            for packet in packets:
                packet.stream = self.output_stream
                yield packet

    def _transcode_audio(self, stream: Any, packets: Iterable[Any]) -> Iterator[Any]:
        for packet in packets:
            for frame in stream.decode(packet):
                yield from self.output_stream.encode(frame)
        yield from self.output_stream.encode(None)

    def _transcode_subtitles(self, stream: Any, packets: Iterable[Any]) -> Iterator[Any]:
        """Split the cues wherever one starts or ends, because MP4 shows one cue at a time."""
        cues = deque(
            (packet.pts, packet.pts + (packet.duration or 0), event.ass)
            for packet in packets
            for event in stream.decode(packet)
        )
        active_cues: list[tuple[int, int, bytes]] = []
        for start, end in pairwise(sorted({time for cue in cues for time in cue[:2]})):
            while cues and cues[0][0] <= start:
                active_cues.append(cues.popleft())
            if active_cues := [cue for cue in active_cues if cue[1] > start]:
                first_event, *other_events = (event for _, _, event in active_cues)
                # The text is the ninth field of an ASS event. The separator resets the style and breaks the line.
                event = rb"{\r}\N".join([first_event, *(event.split(b",", 8)[-1] for event in other_events)])
                packet = self.output_stream.cctx.encode_subtitle(SubtitleSet.create(event, 0, 0))
                packet.time_base, packet.duration = stream.time_base, end - start
                packet.pts = packet.dts = start
                yield packet


def _shift_packets(packets: Iterable[Any], segments: Sequence[Segment]) -> Iterator[Any]:
    """Add to each packet's timestamps the offset of the video segment that it belongs to."""
    index, previous_time = 0, None
    for packet in packets:
        if packet.pts is not None:
            time_base = Fraction(packet.time_base.num, packet.time_base.den)
            time = packet.pts * time_base
            is_reset = previous_time is not None and previous_time - time > MAX_OVERLAP_SECONDS
            if previous_time is None or is_reset or time - previous_time > MAX_PACKET_INTERVAL_SECONDS:
                distances = {i: segments[i].compute_distance(time) for i in range(index + is_reset, len(segments))}
                # Audio starts slightly outside its segment, where a later segment with reset times may be nearer.
                nearby = (i for i, distance in distances.items() if distance <= MAX_PACKET_INTERVAL_SECONDS)
                index = next(nearby, min(distances, key=distances.__getitem__, default=index))
            previous_time, offset = time, round(segments[index].offset / time_base)
            packet.pts += offset
            packet.dts = packet.pts if packet.dts is None else packet.dts + offset
        yield packet


def _remove_overlaps(packets: Iterable[Any]) -> Iterator[Any]:
    """Make audio contiguous where segments join, by dropping packets and shifting by at most half a packet."""
    previous_end, shift = None, 0
    for packet in packets:
        if packet.pts is not None and packet.duration:
            # Smaller differences are rounding errors, which would accumulate if they were corrected.
            if previous_end is not None and abs(packet.pts + shift - previous_end) > packet.duration / 8:
                overlap = previous_end - packet.pts
                if overlap > packet.duration / 2:
                    continue
                shift = overlap if overlap >= -packet.duration / 2 else 0
            packet.pts = packet.dts = packet.pts + shift
            previous_end = packet.pts + packet.duration
        yield packet


def _clip_to_timeline(packets: Iterable[Any]) -> Iterator[Any]:
    """Shorten or drop the cues that start before time zero or before the previous cue."""
    earliest_start = 0
    for packet in packets:
        if packet.pts is not None and packet.pts + (packet.duration or 0) >= earliest_start:
            if packet.pts < earliest_start:
                packet.duration -= earliest_start - packet.pts
                packet.pts = packet.dts = earliest_start
            earliest_start = packet.pts
            yield packet


def _is_supported(stream: Any, container_format: str | None) -> bool:
    if stream.type == "attachment":
        return container_format == "matroska"
    # Phones add tracks, such as spatial audio, that FFmpeg cannot decode.
    if not container_format or not stream.cctx:
        return False
    codec = stream.cctx.codec
    return bool(stream.type == "audio" or codec.text_sub or codec.canonical_name in SUBTITLE_CODECS[container_format])


def _list_streams(container: InputContainer) -> list[Any]:
    return [stream for stream in container.streams if stream.type in ("audio", "subtitle", "attachment")]


def list_dropped_tracks(source: Path, container_format: str | None) -> list[str]:
    """Describe what `open_tracks` does not copy. `container_format` is None for a directory of images."""
    with open_container(source) as container:
        descriptions = [
            f"{stream.type} stream {stream.index}" + (f" ({stream.cctx.codec.canonical_name})" if stream.cctx else "")
            for stream in _list_streams(container)
            if not _is_supported(stream, container_format)
        ]
        if len(container.streams.video) > 1:
            descriptions.append("additional video streams or cover art")
        if container.chapters() and not container_format:
            descriptions.append("chapters")
    return descriptions


def open_tracks(playback: Playback, output: OutputContainer) -> list[Track]:
    """Add the source's chapters and attachments to `output`, and return the tracks that remain to be written."""
    if playback.source is None:
        return []
    with open_container(playback.source) as container:
        chapters = container.chapters()
        for chapter in chapters:
            time_base = chapter["time_base"]
            offset = round(playback.segments[0].offset * time_base.denominator / time_base.numerator)
            chapter["start"], chapter["end"] = max(0, chapter["start"] + offset), chapter["end"] + offset
        output.set_chapters([chapter for chapter in chapters if chapter["end"] >= chapter["start"]])
        streams = [stream for stream in _list_streams(container) if _is_supported(stream, output.format.name)]
        tracks = [Track(playback.source, s, output, playback.segments) for s in streams if s.type != "attachment"]
        for stream in streams:
            if stream.type == "attachment":
                output.add_stream_from_template(stream)
    return tracks
