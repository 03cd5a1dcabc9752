"""Copy HDR10 static metadata: the mastering display and the content light level."""

import io
import struct
from dataclasses import dataclass
from typing import Self

import av
from av.sidedata.sidedata import Type as SideDataType

MATROSKA_CODEC_IDS = {"ffv1": b"V_FFV1", "libx264": b"V_MPEG4/ISO/AVC"}


@dataclass(frozen=True)
class HdrMetadata:
    mastering_display: tuple[float, ...] = ()
    """(x, y) of red, green, blue and the white point, then the maximum and minimum luminance in cd/m²."""
    content_light: tuple[int, ...] = ()
    """MaxCLL and MaxFALL in cd/m²."""

    @classmethod
    def from_frame(cls, frame: av.VideoFrame) -> Self | None:
        mastering_display: tuple[float, ...] = ()
        content_light: tuple[int, ...] = ()
        if (data := frame.side_data.get(SideDataType.MASTERING_DISPLAY_METADATA)) is not None:
            fields = struct.unpack_from("20i", bytes(data))  # the ten rationals of AVMasteringDisplayMetadata
            *chromaticities, minimum, maximum = (n / (d or 1) for n, d in zip(fields[::2], fields[1::2], strict=True))
            mastering_display = (*chromaticities, maximum, minimum)
        if (data := frame.side_data.get(SideDataType.CONTENT_LIGHT_LEVEL)) is not None:
            content_light = struct.unpack_from("2I", bytes(data))
        return cls(mastering_display, content_light) if mastering_display or content_light else None

    def attach_to_stream(self, stream: av.VideoStream) -> None:
        """Add the metadata to a new output stream. This resets the stream's size, pixel format and color tags.

        PyAV cannot set a stream's side data, but it can copy another stream's parameters, which include it. The
        other stream is the track of an empty Matroska file in memory.
        """
        with av.open(io.BytesIO(self._create_matroska_header(stream.cctx.name)), "r", "matroska") as template:
            av.BitStreamFilterContext("null", template.streams.video[0], stream)

    def list_x264_params(self) -> list[str]:
        """Return the x264 parameters that also write the metadata into the bitstream, where most players read it."""
        params = []
        if self.mastering_display:
            red, green, blue, white, luminance = (
                ",".join(str(round(value * scale)) for value in self.mastering_display[index : index + 2])
                for index, scale in zip(range(0, 10, 2), [50_000] * 4 + [10_000], strict=True)
            )
            params.append(f"mastering-display=G({green})B({blue})R({red})WP({white})L({luminance})")
        if self.content_light:
            params.append("cll={},{}".format(*self.content_light))
        return params

    def _create_matroska_header(self, encoder_name: str) -> bytes:
        light_levels = (_create_element(0x55BC + i, value.to_bytes(4)) for i, value in enumerate(self.content_light))
        display = (_create_element(0x55D1 + i, struct.pack(">d", v)) for i, v in enumerate(self.mastering_display))
        color = _create_element(0x55B0, *light_levels, _create_element(0x55D0, *display))
        track = _create_element(
            0xAE,  # TrackEntry
            _create_element(0xD7, b"\1"),  # TrackNumber
            _create_element(0x83, b"\1"),  # TrackType: video
            _create_element(0x86, MATROSKA_CODEC_IDS[encoder_name]),
            _create_element(0xE0, _create_element(0xB0, b"\2"), _create_element(0xBA, b"\2"), color),  # Video, 2x2
        )
        ebml_header = _create_element(0x1A45DFA3, _create_element(0x4282, b"matroska"))
        tracks, cluster = _create_element(0x1654AE6B, track), _create_element(0x1F43B675)
        return ebml_header + _create_element(0x18538067, tracks, cluster)


def _create_element(element_id: int, *children: bytes) -> bytes:
    """Return an EBML element with a two-byte length."""
    content = b"".join(children)
    return element_id.to_bytes(4).lstrip(b"\0") + (0x4000 | len(content)).to_bytes(2) + content
