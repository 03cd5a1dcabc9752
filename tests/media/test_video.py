from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from longpaint import LongpaintError
from longpaint.media import seeking
from longpaint.media.playback import Playback
from longpaint.media.reading import open_video
from longpaint.media.writing import write_video
from tests.helpers import compute_psnr, decode_video, encode_video, read_frame_times, render_scene, save_images

FORMATS = [
    ("mp4", "libx264", "yuv420p"),
    ("mp4", "libx265", "yuv420p10le"),
    ("mp4", "libx264", "gray"),
    ("mov", "libx264", "yuvj420p"),
    ("mkv", "libsvtav1", "yuv420p"),
    ("mkv", "ffv1", "gray16le"),
    ("webm", "libvpx-vp9", "yuv420p"),
    ("avi", "mpeg4", "yuv420p"),
    ("avi", "libx264", "yuv420p"),
    ("gif", "gif", "rgb8"),
]


def transcode_video(source, out):
    video = open_video(source)
    write_video(out, video, video.playback)
    return out


@pytest.mark.parametrize(("suffix", "codec", "pix_fmt"), FORMATS)
def test_transcoding_preserves_pixels_bit_depth_and_frame_rate(tmp_path, suffix, codec, pix_fmt):
    source = encode_video(tmp_path / f"vidéo 映像: 100%d.{suffix}", render_scene(7, (64, 64)), codec, pix_fmt, fps=25)
    depth = "rgb48le" if pix_fmt.endswith("le") else "rgb24"
    lossless_path, lossy_path = (transcode_video(source, tmp_path / f"out: ü.{kind}") for kind in ("mkv", "mp4"))
    assert np.array_equal(decode_video(lossless_path, depth), decode_video(source, depth))
    assert compute_psnr(decode_video(lossy_path), decode_video(source)) > (20 if suffix == "gif" else 31)
    for out in (lossless_path, lossy_path):
        np.testing.assert_allclose(np.diff(read_frame_times(out)), 0.04, atol=1e-3)


@pytest.mark.parametrize("size", [(1, 1), (3, 5), (33, 17)])
@pytest.mark.parametrize("out", ["out.mp4", "out.mkv", "frames"])
def test_single_frame_round_trips_at_any_size(tmp_path, size, out):
    write_video(tmp_path / out, np.full((1, size[1], size[0], 3), 90, np.uint8), Playback.from_fps(Fraction(24), 1))
    [frame] = open_video(tmp_path / out)
    assert frame.shape == (size[1], size[0], 3)
    assert np.abs(frame.astype(int) - 90).max() <= 2


@pytest.mark.parametrize("out", ["out.mp4", "out.mkv"])
def test_variable_frame_rate_is_preserved(tmp_path, out):
    times = [0, 33, 50, 200, 233, 240, 900, 933]
    source = encode_video(tmp_path / "in.mp4", render_scene(8), "libx264", "yuv420p", times=times)
    np.testing.assert_allclose(
        read_frame_times(transcode_video(source, tmp_path / out)), np.array(times) / 1000, atol=1e-3
    )


def test_ntsc_frame_rate_is_exact(tmp_path):
    source = encode_video(tmp_path / "in.mp4", render_scene(30), "libx264", "yuv420p", fps=Fraction(30000, 1001))
    with av.open(str(transcode_video(source, tmp_path / "out.mp4"))) as result:
        assert result.streams.video[0].average_rate == Fraction(30000, 1001)


@pytest.mark.parametrize(("matrix", "code"), [("ITU709", 1), ("ITU601", 6)])
@pytest.mark.parametrize("color_range", [1, 2])
def test_colors_and_color_tags_are_preserved(tmp_path, matrix, code, color_range):
    def set_color_tags(stream):
        stream.codec_context.colorspace, stream.codec_context.color_range = code, color_range
        stream.codec_context.color_primaries = stream.codec_context.color_trc = code

    frames = np.full((3, 32, 32, 3), (30, 200, 90), np.uint8)
    source = encode_video(
        tmp_path / "in.mp4",
        frames,
        "libx264",
        "yuv420p",
        setup=set_color_tags,
        dst_colorspace=matrix,
        dst_color_range=color_range,
    )
    assert np.abs(decode_video(transcode_video(source, tmp_path / "out.mkv")).astype(int) - frames).max() <= 3
    planes = [decode_video(path, None).astype(int) for path in (source, transcode_video(source, tmp_path / "out.mp4"))]
    assert np.abs(planes[0] - planes[1]).max() <= 1
    with av.open(str(tmp_path / "out.mp4")) as result:
        frame = next(result.decode(video=0))
    assert (frame.colorspace, frame.color_range, frame.color_primaries, frame.color_trc) == (
        code,
        color_range,
        code,
        code,
    )


@pytest.mark.parametrize("degrees", [90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_display_matrix_is_applied(tmp_path, degrees, mirrored):
    def set_rotation(stream):
        stream.set_display_rotation(degrees, hflip=mirrored)

    source = encode_video(tmp_path / "in.mp4", render_scene(2), "libx264", "yuv420p", setup=set_rotation)
    expected = np.rot90(decode_video(source), degrees // 90, axes=(1, 2))[:, :, :: -1 if mirrored else 1]
    assert np.array_equal(decode_video(transcode_video(source, tmp_path / "out.mkv")), expected)


def test_pixel_aspect_ratio_is_preserved(tmp_path):
    def set_pixel_aspect(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    source = encode_video(tmp_path / "in.mp4", render_scene(2), "libx264", "yuv420p", setup=set_pixel_aspect)
    assert open_video(transcode_video(source, tmp_path / "out.mp4")).playback.pixel_aspect == Fraction(4, 3)


def measure_tone_interval(path):
    """Return the tone's start and end, in seconds after the first video frame."""
    with av.open(str(path)) as container:
        tone_times = [
            frame.time + index / frame.sample_rate
            for frame in container.decode(audio=0)
            for index in np.flatnonzero(
                np.abs(frame.to_ndarray()[0]) > 0.25 * (32768 if "s16" in frame.format.name else 1)
            )
        ]
    return np.array([tone_times[0], tone_times[-1]]) - read_frame_times(path)[0]


@pytest.mark.parametrize(("name", "audio"), [("in.mp4", "aac"), ("in.mov", "pcm_s16le"), ("in.mkv", "libopus")])
@pytest.mark.parametrize("out", ["out.mp4", "out.mkv"])
def test_audio_stays_synchronized(tmp_path, name, audio, out):
    source = encode_video(tmp_path / name, render_scene(24), "libx264", "yuv420p", audio=audio)
    np.testing.assert_allclose(measure_tone_interval(transcode_video(source, tmp_path / out)), [0, 1], atol=0.012)


def test_audio_stays_synchronized_after_extension(tmp_path):
    video = open_video(encode_video(tmp_path / "in.mov", render_scene(24), "libx264", "yuv420p", audio="pcm_s16le"))
    write_video(tmp_path / "out.mkv", render_scene(42), video.playback.extended(12, 6))
    np.testing.assert_allclose(measure_tone_interval(tmp_path / "out.mkv"), [0.5, 1.5], atol=0.005)
    np.testing.assert_allclose(read_frame_times(tmp_path / "out.mkv"), np.arange(42) / 24, atol=1e-3)


def test_image_directory_uses_natural_order_and_ignores_other_files(tmp_path):
    frames = render_scene(12)
    directory = save_images(tmp_path / "my frames", frames, "Frame {}.PNG")
    for unrelated_name in ("Thumbs.db", "notes.txt", "._Frame 1.PNG"):
        (directory / unrelated_name).write_text("not an image")
    assert np.array_equal(list(open_video(directory)), frames)
    assert np.array_equal(Image.open(transcode_video(directory, tmp_path / "out") / "Frame 10.png"), frames[10])
    Image.new("RGB", (8, 8)).save(directory / "logo.png")
    with pytest.raises(LongpaintError, match=r"logo\.png is 8x8"):
        open_video(directory)


def test_16_bit_images_preserve_bit_depth(tmp_path):
    frames = np.random.default_rng(0).integers(0, 65536, (2, 8, 8, 3), np.uint16)
    write_video(tmp_path / "frames", frames, Playback.from_fps(Fraction(24), 2))
    assert np.array_equal(decode_video(transcode_video(tmp_path / "frames", tmp_path / "out.mkv"), "rgb48le"), frames)


@pytest.mark.parametrize(("suffix", "codec", "pix_fmt"), [FORMATS[0], *FORMATS[5:8], FORMATS[9]])
def test_truncated_video_is_refused(tmp_path, suffix, codec, pix_fmt):
    options = {"movflags": "faststart"} if suffix == "mp4" else None
    source = encode_video(tmp_path / f"in.{suffix}", render_scene(30), codec, pix_fmt, options=options)
    data = source.read_bytes()
    with av.open(str(source)) as container:
        packet_starts = [packet.pos for packet in container.demux() if packet.size and packet.pos]
    for length in [0, 20, len(data) // 2, len(data) - 3, *packet_starts[-3:]]:
        source.write_bytes(data[:length])
        with pytest.raises(LongpaintError, match=r"is truncated|or truncated|empty|no video"):
            open_video(source)


@pytest.mark.parametrize("name", ["notes.txt", "fake.mp4", "list.m3u8", "fake.png"])
def test_text_files_and_playlists_are_refused(tmp_path, name):
    encode_video(tmp_path / "real.mp4", render_scene(2), "libx264", "yuv420p")
    (tmp_path / name).write_text("ffconcat version 1.0\n" + "file real.mp4\n" * 300)
    with pytest.raises(LongpaintError, match="is not a"):
        open_video(tmp_path / name)


def test_size_and_frame_count_limits_are_enforced(tmp_path, monkeypatch):
    with pytest.raises(LongpaintError, match="8192 pixels"):
        open_video(encode_video(tmp_path / "wide.mkv", np.zeros((1, 4, 8200, 3), np.uint8)))
    monkeypatch.setattr("longpaint.media.limits.MAX_FRAMES", 5)
    with pytest.raises(LongpaintError, match="has 6 frames"):
        open_video(encode_video(tmp_path / "long.mkv", render_scene(6)))


@pytest.mark.parametrize("out", ["out.mp4", "out.mkv", "frames"])
def test_write_error_leaves_no_partial_output(tmp_path, out):
    import resource
    import signal

    noise = np.random.default_rng(0).integers(0, 256, (20, 128, 128, 3), np.uint8)
    handler, limits = signal.signal(signal.SIGXFSZ, signal.SIG_IGN), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(LongpaintError, match="cannot write"):
            write_video(tmp_path / out, noise, Playback.from_fps(Fraction(24), 20))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("codec", ["libx264", "libsvtav1"])
@pytest.mark.parametrize("has_decord", [True, False])
def test_seeking_matches_sequential_decoding(tmp_path, monkeypatch, codec, has_decord):
    if not has_decord:
        monkeypatch.setattr(seeking, "find_spec", lambda name: None)
    source = encode_video(tmp_path / "in.mp4", render_scene(30, (64, 64)), codec, "yuv420p")
    assert np.array_equal(
        seeking.read_frames(open_video(source), [20, 21, 20, 3]), decode_video(source)[[20, 21, 20, 3]]
    )


def test_non_utf_8_metadata_is_accepted(tmp_path):
    def set_title(stream):
        stream.metadata["title"] = stream.container.metadata["title"] = "cafX"

    path = encode_video(tmp_path / "in.avi", render_scene(3), "mpeg4", "yuv420p", audio="mp3", setup=set_title)
    path.write_bytes(path.read_bytes().replace(b"cafX", b"caf\xe9"))
    video = open_video(path)
    write_video(tmp_path / "out.mp4", video, video.playback)
    assert len(decode_video(tmp_path / "out.mp4")) == 3
