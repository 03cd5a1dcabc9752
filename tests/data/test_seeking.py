from importlib.util import find_spec

import numpy as np
import pytest

from longpaint.data.clips import StoredClip
from longpaint.media import seeking
from tests.helpers import encode_video, render_scene

FRAMES = render_scene(26)


def write_video(path, codec, pixel_format="yuv420p", frames=FRAMES, times=None, **options):
    def set_options(stream):
        stream.cctx.options = {"g": "8", **options}

    return encode_video(path, frames, codec, pixel_format, 25, times, setup=set_options)


def assert_spans_match_sequential_decoding(path):
    clip = StoredClip(path, path.name)
    expected = np.stack(list(clip))
    for indices in (*([index] for index in range(5, 18)), [20, 21, 20, 3], [14, 15, 16, 17, 18]):
        assert np.array_equal(clip.read(indices), expected[indices]), indices
    clip.preload_frames()
    assert np.array_equal(list(clip), expected)


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp4", "libx264", {}),
        ("a.mp4", "libx264", {"x264-params": "open-gop=1:b-adapt=0:bframes=2"}),
        ("a.mp4", "libx264", {"times": [index**2 * 40 for index in range(26)]}),
        ("a.mts", "libx264", {}),
        ("a.flv", "libx264", {}),
        ("a.mpg", "mpeg2video", {"bf": "2"}),
        ("a.mxf", "mpeg2video", {"bf": "2"}),
        ("a.avi", "mpeg4", {}),
        ("a.wmv", "wmv2", {}),
    ],
)
def test_spans_are_decoded_from_a_keyframe(tmp_path, monkeypatch, name, codec, options):
    monkeypatch.delattr(seeking, "_decode_sequentially")
    assert_spans_match_sequential_decoding(write_video(tmp_path / name, codec, **options))


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.avi", "mpeg4", {"bf": "2"}),
        ("a.avi", "libx264", {"x264-params": "open-gop=1:b-adapt=0:bframes=2"}),
        ("a.mp4", "libx264", {"pixel_format": "yuv444p", "x264-params": "intra-refresh=1"}),
        ("a.mkv", "libx264", {"pixel_format": "yuv444p", "x264-params": "open-gop=1:b-adapt=0:bframes=2"}),
        ("a.mp4", "libx264", {"times": [40 * index - 120 for index in range(26)]}),
        ("a.mxf", "libx264", {"x264-params": "open-gop=1:b-adapt=0:bframes=3", "g": "7"}),
        ("a.gif", "gif", {"pixel_format": "rgb8"}),
    ],
)
def test_spans_are_exact_with_unreliable_keyframes_or_timestamps(tmp_path, name, codec, options):
    assert_spans_match_sequential_decoding(write_video(tmp_path / name, codec, **options))


def test_spans_are_exact_if_timestamps_restart(tmp_path):
    joined, options = tmp_path / "joined.ts", {"mpegts_flags": "initial_discontinuity"}
    for start, frames in ((2000, FRAMES[:13]), (0, FRAMES[13:])):
        times = [start + 40 * index for index in range(13)]
        part = encode_video(tmp_path / "part.ts", frames, "libx264", "yuv420p", 25, times, options=options)
        with joined.open("ab") as file:
            file.write(part.read_bytes())
    assert_spans_match_sequential_decoding(joined)


@pytest.mark.skipif(not find_spec("decord"), reason="decord is not installed")
@pytest.mark.parametrize(
    ("name", "codec", "pixel_format"), [("a.mp4", "libx264", "yuv444p"), ("a.mkv", "ffv1", "bgr0")]
)
def test_decord_reads_video_without_chroma_subsampling(tmp_path, name, codec, pixel_format):
    path = write_video(tmp_path / name, codec, pixel_format)
    assert seeking._get_seek_table(StoredClip(path, name).video).uses_decord
    assert_spans_match_sequential_decoding(path)
