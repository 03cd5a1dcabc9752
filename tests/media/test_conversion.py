"""YUV conversions, compared with the BT.601 equations."""

from fractions import Fraction

import av
import numpy as np
import pytest

from longpaint.media.playback import ColorInfo, Playback
from longpaint.media.reading import open_video
from longpaint.media.writing import write_video

RGB_TO_YUV = np.array([[65.481, 128.553, 24.966], [-37.797, -74.203, 112], [112, -93.786, -18.214]]) / 255
YUV_OFFSET = np.array([16, 128, 128])
COLORS = np.random.default_rng(0).integers(20, 236, (64, 3))


def read_planes(frame):
    return [np.frombuffer(plane, np.uint8).reshape(plane.height, -1)[:, : plane.width] for plane in frame.planes]


@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv422p", "yuv411p", "yuv444p"])
def test_decoding_is_unbiased(tmp_path, pix_fmt):
    yuv_colors = np.rint(COLORS @ RGB_TO_YUV.T + YUV_OFFSET)
    with av.open(str(tmp_path / "in.mkv"), "w") as output:
        stream = output.add_stream("ffv1", 25, width=32, height=32, pix_fmt=pix_fmt)
        for color in yuv_colors:
            frame = av.VideoFrame(32, 32, pix_fmt)
            for plane, value in zip(frame.planes, color, strict=True):
                plane.update(bytes([int(value)]) * plane.buffer_size)
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    expected = (yuv_colors - YUV_OFFSET) @ np.linalg.inv(RGB_TO_YUV).T
    error = np.stack(list(open_video(tmp_path / "in.mkv"))) - expected[:, None, None]
    assert np.abs(error).max() < 0.6


def test_encoding_is_unbiased(tmp_path):
    frames = np.tile(COLORS[:, None, None], (1, 32, 32, 1)).astype(np.uint8)
    playback = Playback(Fraction(25), Fraction(1, 25), range(len(frames) + 1), ColorInfo(matrix=6))
    write_video(tmp_path / "out.mp4", frames, playback, crf=0)
    with av.open(str(tmp_path / "out.mp4")) as container:
        actual = np.array([[plane.mean() for plane in read_planes(frame)] for frame in container.decode(video=0)])
    error = actual - (COLORS @ RGB_TO_YUV.T + YUV_OFFSET)
    assert np.abs(error).max() < 0.6
    assert np.abs(error.mean(0)).max() < 0.1
