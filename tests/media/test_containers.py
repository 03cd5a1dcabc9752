"""What a source file has besides RGB pixels, checked in the output with PyAV and Pillow."""

import io
import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from av.codec.context import Flags
from PIL import Image

from longpaint import LongpaintError
from longpaint.media.masks import MaskFile
from longpaint.media.reading import open_video
from longpaint.media.writing import write_video
from longpaint.pipeline.footage import create_footage
from longpaint.pipeline.paint import _write_result
from longpaint.pipeline.settings import Region
from tests.helpers import decode_video, encode_video, read_frame_times, save_images

OUTPUTS = ["out.mp4", "out.mkv"]
NOISE = np.random.default_rng(0).integers(0, 256, (12, 48, 64, 3), np.uint8)


def create_gray_frames(count, first_index=0):
    """Return frames whose brightness is eight times their index."""
    return [np.full((48, 64, 3), 8 * index, np.uint8) for index in range(first_index, first_index + count)]


def read_frame_indices(path):
    return np.rint(decode_video(path).mean((1, 2, 3)) / 8).tolist()


def write_unpainted(source, out, **region):
    """Write the output as `paint` does, without a model."""
    video, region = open_video(source), Region().updated(region)
    footage = create_footage(video, region)
    _write_result(out, footage.frames(), video, footage, region, overwrite=False)
    return out


def read_duration(path):
    with av.open(str(path)) as container:
        return container.duration / av.time_base


def read_audio_times(path):
    with av.open(str(path)) as container:
        return np.array([frame.time for frame in container.decode(audio=0)])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("in.webp", {"lossless": True}),
        ("in.webp", {"quality": 95}),
        ("in.png", {}),
        ("in.apng", {"default_image": True}),
    ],
)
def test_animated_image_keeps_frames_and_durations(tmp_path, caplog, name, options):
    images = [Image.fromarray(frame) for frame in create_gray_frames(4, 1)]
    following = images if "default_image" in options else images[1:]
    images[0].save(tmp_path / name, save_all=True, append_images=following, duration=[100, 50, 300, 200], **options)
    out = write_unpainted(tmp_path / name, tmp_path / "out.mp4")
    assert read_frame_indices(out) == [1, 2, 3, 4]
    np.testing.assert_allclose([*read_frame_times(out), read_duration(out)], [0, 0.1, 0.15, 0.45, 0.65], atol=1e-3)
    assert not caplog.text
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-30])
    with pytest.raises(LongpaintError, match=r"truncated|not an image"):
        open_video(tmp_path / name)


@pytest.mark.parametrize(("name", "options"), [("in.webp", {"lossless": True}), ("in.webp", {}), ("in.png", {})])
@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_partial_animation_frames_are_composited_as_pillow_does(tmp_path, name, options, mode):
    frames = np.full((4, 48, 64, 4), 200, np.uint8)
    frames[..., 3], frames[:, :, :16, 3] = 255, 0
    for index, frame in enumerate(frames):
        frame[16:32, 16 + 8 * index : 32 + 8 * index, :3] = 30
    first, *rest = (Image.fromarray(frame).convert(mode) for frame in frames)
    first.save(tmp_path / name, save_all=True, append_images=rest, duration=40, **options)
    with Image.open(tmp_path / name) as image:
        expected = np.stack([image.seek(index) or np.asarray(image.convert("RGBA")) for index in range(4)])
    actual = decode_video(write_unpainted(tmp_path / name, tmp_path / "out.mkv"), "rgba")
    assert np.array_equal(actual[..., 3], expected[..., 3])
    is_lossy = name == "in.webp" and not options
    assert np.abs(actual.astype(int) - expected)[expected[..., 3] > 0].max() <= 3 * is_lossy


@pytest.mark.parametrize(("suffix", "codec"), [("h264", "libx264"), ("hevc", "libx265"), ("m2v", "mpeg2video")])
@pytest.mark.parametrize("fps", [Fraction(30000, 1001), 50])
def test_raw_stream_uses_the_frame_rate_of_its_bitstream(tmp_path, suffix, codec, fps):
    source = encode_video(tmp_path / f"in.{suffix}", create_gray_frames(7), codec, "yuv420p", fps)
    out = write_unpainted(source, tmp_path / "out.mp4")
    assert read_frame_indices(out) == list(range(7))
    np.testing.assert_allclose(read_frame_times(out), np.arange(7) / float(fps), atol=1e-4)


def encode_recording(path, first_index, start, codecs=("libx264", "aac"), **options):
    """Write 12 frames at 25 fps with audio, starting at `start` seconds."""
    options |= {"output_ts_offset": str(start)}
    return encode_video(path, create_gray_frames(12, first_index), codecs[0], "yuv420p", 25, None, codecs[1], options)


@pytest.mark.parametrize(("name", "start"), [("in.ts", 3600), ("in.ts", 95443.5), ("in.mkv", 3600), ("in.mp4", 3600)])
@pytest.mark.parametrize("out", OUTPUTS)
def test_output_starts_at_zero_with_the_same_audio_offset(tmp_path, name, start, out):
    source = encode_recording(tmp_path / name, 0, start)
    out = write_unpainted(source, tmp_path / out)
    assert 0 <= read_frame_times(out)[0] < 0.05
    assert read_duration(out) < 0.55
    source_offset, offset = (read_audio_times(path)[-1] - read_frame_times(path)[0] for path in (source, out))
    assert offset == pytest.approx(source_offset, abs=0.002)


@pytest.mark.parametrize(
    ("suffix", "codecs", "starts"),
    [
        ("ts", ("libx264", "aac"), (10, 10)),
        ("ts", ("libx264", "aac"), (10, 600)),
        ("ts", ("libx264", "aac"), (10, 13)),
        ("ts", ("libx264", "aac"), (10, 10.48)),
        ("ts", ("libx264", "aac"), (30, 10)),
        ("ts", ("mpeg2video", "mp2"), (10, 10)),
        ("mpg", ("mpeg2video", "mp2"), (10, 10)),
    ],
)
@pytest.mark.parametrize("out", OUTPUTS)
def test_concatenated_recordings_play_continuously(tmp_path, suffix, codecs, starts, out):
    first = encode_recording(tmp_path / f"a.{suffix}", 0, starts[0], codecs)
    second = encode_recording(tmp_path / f"b.{suffix}", 12, starts[1], codecs)
    (source := tmp_path / f"in.{suffix}").write_bytes(first.read_bytes() + second.read_bytes())
    out = write_unpainted(source, tmp_path / out)
    assert read_frame_indices(out) == list(range(24))
    np.testing.assert_allclose(np.diff(read_frame_times(out)), 0.04, atol=1e-3)
    audio_times = read_audio_times(out)
    np.testing.assert_allclose(np.diff(audio_times), 1024 / 48000, atol=0.004)
    assert audio_times[-1] == pytest.approx(read_frame_times(out)[-1], abs=0.06)


def test_concatenated_recordings_with_different_pids_are_refused(tmp_path):
    first = encode_recording(tmp_path / "a.ts", 0, 10)
    second = encode_recording(tmp_path / "b.ts", 12, 10, mpegts_start_pid="300")
    (tmp_path / "in.ts").write_bytes(first.read_bytes() + second.read_bytes())
    with pytest.raises(LongpaintError, match="different video PIDs"):
        open_video(tmp_path / "in.ts")


def test_held_frame_is_kept_if_the_audio_continues(tmp_path):
    times = [0, 40, 2040, 2080]
    source = encode_video(tmp_path / "in.ts", create_gray_frames(4), "libx264", "yuv420p", 2, times, "aac")
    out = write_unpainted(source, tmp_path / "out.mkv")
    np.testing.assert_allclose(np.diff(read_frame_times(out)), [0.04, 2, 0.04], atol=2e-3)


@pytest.mark.parametrize("frame_index", [5, 11])
def test_transport_stream_with_lost_packets_is_refused(tmp_path, frame_index):
    source = encode_video(tmp_path / "in.ts", NOISE, "libx264", "yuv420p")
    with av.open(str(source)) as container:
        position = [packet.pos for packet in container.demux(video=0)][frame_index]
    data = source.read_bytes()
    source.write_bytes(data[: position + 188] + data[position + 3 * 188 :])
    with pytest.raises(LongpaintError, match="damaged"):
        open_video(source)


@pytest.mark.parametrize(
    ("pixel_aspect", "rotation", "aspect", "expected_size"),
    [
        ("8/9", 0, "16:9", (96, 48)),
        ("32/27", 0, "16:9", (72, 48)),
        ("32/27", 0, "4:3", (72, 64)),
        ("8/9", 90, "3:2", (96, 72)),
    ],
)
@pytest.mark.parametrize("out", OUTPUTS)
def test_aspect_is_the_display_aspect(tmp_path, pixel_aspect, rotation, aspect, expected_size, out):
    def set_geometry(stream):
        stream.cctx.sample_aspect_ratio = Fraction(pixel_aspect)
        stream.set_display_rotation(rotation)

    source = encode_video(
        tmp_path / "in.mp4", np.zeros((1, 48, 72, 3), np.uint8), "libx264", "yuv420p", setup=set_geometry
    )
    with av.open(str(write_unpainted(source, tmp_path / out, aspect=aspect))) as container:
        stream = container.streams.video[0]
        assert (stream.cctx.width, stream.cctx.height) == expected_size
        display_aspect = float(stream.sample_aspect_ratio) * expected_size[0] / expected_size[1]
    assert display_aspect == pytest.approx(float(Fraction(aspect.replace(":", "/"))))


def test_mask_may_have_the_display_aspect(tmp_path):
    Image.fromarray(np.tile(np.arange(64) < 32, (48, 1))).save(tmp_path / "m.png")
    [mask] = MaskFile(tmp_path / "m.png", (72, 48), 1, pixel_aspect=Fraction(8, 9))
    assert np.array_equal(mask, np.tile(np.arange(72) < 36, (48, 1)))


def encode_with_tracks(path, codec, payloads, start=0, durations=(200, 400)):
    """Write a video with two chapters, and English subtitles at 0.1 s and 0.5 s."""
    millisecond = Fraction(1, 1000)
    with av.open(str(path), "w") as output:
        video = output.add_stream("libx264", 10, width=64, height=48)
        if codec == "mov_text":
            subtitles = output.add_stream(codec, time_base=millisecond)
            with av.open(io.BytesIO(b"1\n00:00:00,000 --> 00:00:01,000\na\n\n"), "r", "srt") as template:
                template.streams[0].cctx.open()
                subtitles.cctx.subtitle_header = template.streams[0].cctx.subtitle_header
        else:
            subtitles = output.add_mux_stream(codec)
            output.add_attachment("font.ttf", "font/ttf", b"font data")
        subtitles.metadata["language"], subtitles.disposition = "eng", av.stream.Disposition.forced
        output.set_chapters(
            [
                {
                    "id": i + 1,
                    "start": 1000 * start + 500 * i,
                    "end": 1000 * start + 500 * (i + 1),
                    "time_base": millisecond,
                    "metadata": {"title": title},
                }
                for i, title in enumerate(["One", "Twö"])
            ]
        )
        for index, pixels in enumerate(create_gray_frames(10)):
            frame = av.VideoFrame.from_ndarray(pixels)
            frame.pts = 10 * start + index
            output.mux(video.encode(frame))
        output.mux(video.encode(None))
        for payload, time, duration in zip(payloads, (100, 500), durations, strict=True):
            packet = av.Packet(len(payload).to_bytes(2) * (codec == "mov_text") + payload)
            packet.stream, packet.time_base, packet.duration = subtitles, millisecond, duration
            packet.pts = packet.dts = 1000 * start + time
            output.mux(packet)
    return path


def read_cues(path):
    """Return each cue's text, start and duration."""
    with av.open(str(path)) as container:
        return [
            (cue.dialogue.decode(), packet.pts * float(packet.time_base), packet.duration * float(packet.time_base))
            for packet in container.demux(subtitles=0)
            if packet.size
            for cue in packet.decode()
        ]


def test_overlapping_cues_are_merged_in_mp4(tmp_path):
    source = encode_with_tracks(tmp_path / "in.mkv", "subrip", [b"a", b"b, c"], durations=(600, 400))
    expected = [("a", 0.1, 0.4), ("a\nb, c", 0.5, 0.2), ("b, c", 0.7, 0.2)]
    assert read_cues(write_unpainted(source, tmp_path / "out.mp4")) == [pytest.approx(cue) for cue in expected]


@pytest.mark.parametrize(
    ("name", "codec", "start"), [("in.mkv", "subrip", 60), ("in.mkv", "webvtt", 0), ("in.mp4", "mov_text", 0)]
)
@pytest.mark.parametrize("out", OUTPUTS)
@pytest.mark.parametrize("added_frames", [0, 10])
def test_subtitles_and_chapters_stay_synchronized(tmp_path, caplog, name, codec, start, out, added_frames):
    source = encode_with_tracks(tmp_path / name, codec, [b"first", "zwölf".encode()], start)
    out, delay = write_unpainted(source, tmp_path / out, extend=(added_frames, 0)), added_frames / 10
    with av.open(str(out)) as container:
        [stream] = container.streams.subtitles
        assert stream.language == "eng"
        chapters = [(c["metadata"]["title"], c["end"] * float(c["time_base"])) for c in container.chapters()]
        attachments = [stream.data for stream in container.streams.attachments]
    assert read_cues(out) == [pytest.approx(cue) for cue in [("first", 0.1 + delay, 0.2), ("zwölf", 0.5 + delay, 0.4)]]
    assert chapters == [pytest.approx(chapter) for chapter in [("One", 0.5 + delay), ("Twö", 1 + delay)]]
    if name == "in.mkv":
        assert attachments == [b"font data"] if out.suffix == ".mkv" else "attachment" in caplog.text


@pytest.mark.parametrize(("out", "expected"), [("out.mkv", []), ("out.mp4", ["pgs"]), ("out", ["pgs", "chapters"])])
def test_warning_names_dropped_tracks(tmp_path, caplog, out, expected):
    source = encode_with_tracks(tmp_path / "in.mkv", "hdmv_pgs_subtitle", [b"\x80\0\0"] * 2)
    write_unpainted(source, tmp_path / out)
    assert [word for word in ("pgs", "chapters") if word in caplog.text] == expected


def encode_interlaced(path, codec, field_order, height=48):
    """Write 4:2:0 frames with a red top field and a blue bottom field."""
    graph = av.filter.Graph()
    source = graph.add_buffer(width=64, height=height, format="yuv420p", time_base=Fraction(1, 25))
    graph.link_nodes(source, graph.add("setfield", field_order), graph.add("buffersink")).configure()
    with av.open(str(path), "w") as output:
        stream = output.add_stream(codec, 25, {"qmax": "2"}, width=64, height=height)
        stream.cctx.flags |= Flags.interlaced_dct | Flags.interlaced_me
        for index in range(8):
            frame = av.VideoFrame(64, height, "yuv420p")
            for plane, values in zip(frame.planes, [(110, 110), (100, 190), (190, 100)], strict=True):
                plane.update(np.resize(np.uint8(values), plane.height).repeat(plane.line_size))
            frame.pts = index
            graph.push(frame)
            output.mux(stream.encode(graph.pull()))
        output.mux(stream.encode(None))
    return path


@pytest.mark.parametrize(("name", "codec"), [("in.mp4", "libx264"), ("in.ts", "mpeg2video")])
@pytest.mark.parametrize("field_order", ["tff", "bff"])
@pytest.mark.parametrize("out", OUTPUTS)
@pytest.mark.parametrize("top", [0, 1])
def test_interlaced_video_keeps_field_order_and_chroma(tmp_path, name, codec, field_order, out, top):
    out = write_unpainted(encode_interlaced(tmp_path / name, codec, field_order), tmp_path / out, pad=(0, top, 0, top))
    with av.open(str(out)) as container:
        is_top_first = (field_order == "tff") != bool(top)
        assert container.streams.video[0].cctx.field_order == (2 if is_top_first else 3)
        frame = next(container.decode(video=0))
    assert frame.interlaced_frame
    if out.suffix == ".mkv":
        rows, expected = frame.to_ndarray(format="rgb24")[16 + top : 18 + top, 32], [(208, 70, 53), (65, 108, 235)]
    else:
        chroma = [np.frombuffer(plane, np.uint8).reshape(plane.height, -1) for plane in frame.planes[1:]]
        rows, expected = np.dstack(chroma)[16 + top : 18 + top, 8], [(100, 190), (190, 100)]
    np.testing.assert_allclose(rows.astype(int), expected, atol=3)


@pytest.mark.parametrize(("out", "bottom"), [("out", 0), ("out.mp4", 1)])
def test_warning_names_a_dropped_field_order(tmp_path, caplog, out, bottom):
    write_unpainted(encode_interlaced(tmp_path / "in.mp4", "libx264", "tff"), tmp_path / out, pad=(0, 0, 0, bottom))
    assert "field order" in caplog.text


@pytest.mark.parametrize("out", OUTPUTS)
@pytest.mark.parametrize("has_display", [True, False])
def test_hdr10_metadata_survives_two_generations(tmp_path, out, has_display):
    def set_hdr(stream):
        display = ":master-display=G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,1)"
        stream.cctx.options = {"x265-params": "log-level=none:max-cll=1000,400" + display * has_display}
        stream.cctx.color_primaries, stream.cctx.color_trc, stream.cctx.colorspace = 9, 16, 9

    source = encode_video(tmp_path / "in.mp4", create_gray_frames(2), "libx265", "yuv420p10le", 25, setup=set_hdr)
    out = write_unpainted(write_unpainted(source, tmp_path / "first.mkv"), tmp_path / out)
    with av.open(str(out)) as container:
        assert container.streams.video[0].average_rate == 25
        frame = next(container.decode(video=0))
    assert (frame.color_primaries, frame.color_trc) == (9, 16)
    assert struct.unpack("2I", frame.side_data["CONTENT_LIGHT_LEVEL"]) == (1000, 400)
    if has_display:
        rationals = np.frombuffer(frame.side_data["MASTERING_DISPLAY_METADATA"], np.int32, 20)
        expected = [0.68, 0.32, 0.265, 0.69, 0.15, 0.06, 0.3127, 0.329, 0.0001, 1000]
        np.testing.assert_allclose(rationals[::2] / rationals[1::2], expected)
    else:
        assert frame.side_data.get("MASTERING_DISPLAY_METADATA") is None


ALPHA = np.tile(np.uint8([0, 128, 255, 255]).repeat(16), (48, 1))


def create_alpha_source(directory, name, codec, pix_fmt, alpha=ALPHA):
    frames = [np.dstack([frame, alpha]) for frame in create_gray_frames(3, 10)]
    if not codec:
        return save_images(
            directory / name, [Image.fromarray(frame).convert(pix_fmt) for frame in frames], "{}." + name
        )
    return encode_video(directory / name, frames, codec, pix_fmt)


@pytest.mark.parametrize(
    "source",
    [
        ("in.mov", "prores_ks", "yuva444p10le"),
        ("in.webm", "libvpx-vp9", "yuva420p"),
        ("in.mkv", "ffv1", "bgra"),
        ("png", None, "RGBA"),
        ("png", None, "LA"),
        ("tif", None, "RGBA"),
    ],
)
def test_alpha_is_kept_or_named_in_a_warning(tmp_path, caplog, source):
    source = create_alpha_source(tmp_path, *source)
    video = decode_video(write_unpainted(source, tmp_path / "out.mkv"), "rgba")
    image = np.asarray(Image.open(min(write_unpainted(source, tmp_path / "out").iterdir())))
    for frame in (video[0], image):
        np.testing.assert_allclose(frame[..., 3].astype(int), ALPHA, atol=1)
        np.testing.assert_allclose(frame[..., :3].astype(int), 80, atol=2)
    assert not caplog.text
    write_unpainted(source, tmp_path / "out.mp4")
    assert "alpha" in caplog.text


def test_16_bit_alpha_is_bit_identical(tmp_path):
    frames = np.random.default_rng(0).integers(0, 65536, (2, 8, 8, 4), np.uint16)
    write_video(tmp_path / "in", frames, open_video(save_images(tmp_path / "timing", NOISE[:2])).playback)
    video = write_unpainted(write_unpainted(tmp_path / "in", tmp_path / "first.mkv"), tmp_path / "out.mkv")
    assert np.array_equal(decode_video(video, "rgba64le"), frames)


def test_alpha_of_holes_borders_and_added_frames_continues_the_known_alpha(tmp_path):
    alpha = ALPHA.copy()
    alpha[20:24, 44:48] = 7
    source = create_alpha_source(tmp_path, "in.mkv", "ffv1", "bgra", alpha)
    out = write_unpainted(source, tmp_path / "out.mkv", box=(40, 16, 16, 16), pad=(0, 0, 4, 0), extend=(1, 2))
    actual = decode_video(out, "rgba")[..., 3]
    assert np.array_equal(actual, [np.pad(ALPHA, ((0, 0), (0, 4)), "edge")] * 6)
