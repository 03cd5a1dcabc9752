"""Convert between PyAV frames and RGB arrays."""

from typing import Any

import av
import numpy as np
from av.filter import Graph
from av.video.reformatter import Colorspace, Interpolation, VideoReformatter

from longpaint.media.pixels import Array
from longpaint.media.playback import LIMITED_RANGE, ColorInfo, FieldOrder

# With its default flags, swscale truncates when it converts subsampled YUV, which lowers luma by one level.
DECODING_FLAGS = Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
ENCODING_FLAGS = Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INP
COLOR_MATRICES = {1: Colorspace.ITU709, 4: Colorspace.FCC, 7: Colorspace.SMPTE240M, 9: Colorspace.BT2020}
PACKED_FORMATS = {(1, 3): "rgb24", (1, 4): "rgba", (2, 3): "rgb48le", (2, 4): "rgba64le"}
"""Keyed by bytes per sample and channel count."""


class FrameConverter:
    """Converts one sequence of frames, and reuses FFmpeg's contexts between them."""

    def __init__(self) -> None:
        self._reformatter = VideoReformatter()
        self._graphs: dict[tuple[object, ...], Graph] = {}

    def convert_to_rgb(self, frame: av.VideoFrame, size: tuple[int, int], pixel_format: str) -> Array:
        """Return a decoded frame as an (H, W, C) array. `pixel_format` is one of `PACKED_FORMATS`."""
        if pixel_format == "rgb24" and not frame.format.is_rgb and len(frame.format.components) >= 3:
            pixel_format = "gbrp"  # gives the same array, and swscale writes it three times faster
        if frame.interlaced_frame and frame.format.chroma_height(2) == 1:
            # Alternate chroma rows belong to different fields, and `reformat` would interpolate between them.
            scale = f"w={size[0]}:h={size[1]}:interl=1:flags={DECODING_FLAGS.value}"
            frame = self._apply_filters(frame, ("scale", scale), ("format", pixel_format))
        return np.asarray(
            self._reformatter.reformat(frame, *size, pixel_format, interpolation=DECODING_FLAGS).to_ndarray()
        )

    def convert_from_rgb(
        self, pixels: Array, pixel_format: str, color: ColorInfo, field_order: FieldOrder | None
    ) -> av.VideoFrame:
        """Return an RGB or RGBA array as a frame to encode. `color` applies to a YUV `pixel_format`."""
        frame = av.VideoFrame.from_ndarray(pixels, PACKED_FORMATS[pixels.itemsize, pixels.shape[2]])
        options: dict[str, Any] = {}
        if pixel_format.startswith("yuv"):
            options = {
                "dst_colorspace": COLOR_MATRICES.get(color.matrix, Colorspace.ITU601),
                "dst_color_range": color.range or LIMITED_RANGE,
                "interpolation": ENCODING_FLAGS,
            }
        if not field_order:
            return self._reformatter.reformat(frame, format=pixel_format, **options)
        # The matrix is applied first, so that the filter only subsamples the chroma rows of each field.
        frame = self._reformatter.reformat(frame, format=pixel_format.replace("420", "422"), **options)
        scale = f"interl=1:flags={ENCODING_FLAGS.value}"
        return self._apply_filters(frame, ("setfield", field_order), ("scale", scale), ("format", pixel_format))

    def _apply_filters(self, frame: av.VideoFrame, *filters: tuple[str, str]) -> av.VideoFrame:
        key = (frame.width, frame.height, frame.format.name, frame.colorspace, frame.color_range, filters)
        if key not in self._graphs:
            self._graphs[key] = _create_graph(frame, *filters)
        self._graphs[key].vpush(frame)
        return self._graphs[key].vpull()


def read_field_order(frame: av.VideoFrame) -> FieldOrder | None:
    """Return None for a progressive frame. PyAV does not expose the top-field-first flag, so a filter tests it."""
    if not frame.interlaced_frame:
        return None
    graph = _create_graph(frame, ("select", "eq(interlace_type,TOPFIRST)"))
    graph.vpush(frame)
    try:
        graph.vpull()
    except av.BlockingIOError:
        return "bff"
    return "tff"


def _create_graph(frame: av.VideoFrame, *filters: tuple[str, str]) -> Graph:
    graph = Graph()
    source = graph.add(
        "buffer",
        video_size=f"{frame.width}x{frame.height}",
        pix_fmt=frame.format.name,
        time_base="1/1",
        colorspace=str(frame.colorspace),
        range=str(frame.color_range),
    )
    graph.link_nodes(source, *(graph.add(*spec) for spec in filters), graph.add("buffersink")).configure()
    return graph
