"""How often `paint` decodes its input, and files whose packet count is not their frame count."""

from collections import Counter

import av
import numpy as np
import pytest

from longpaint import LongpaintError, PaintConfig, paint
from longpaint.media.reading import VideoFile, open_video
from tests.helpers import create_box_masks, decode_video, encode_video, read_frame_times, render_scene, save_images

CONFIG = PaintConfig().updated({"sampler.steps": 1})
BOX = "20,16,12,10"


def create_moving_masks(frames):
    return np.stack([np.roll(mask, index, 1) for index, mask in enumerate(create_box_masks(frames))])


def encode_masks(path, masks):
    return encode_video(path, np.repeat(masks[..., None], 3, 3) * np.uint8(255))


def remux_packets(source, path, transform):
    with av.open(str(source)) as container, av.open(str(path), "w") as output:
        stream = output.add_stream_from_template(container.streams.video[0])
        for packet in transform([packet for packet in container.demux(video=0) if packet.size]):
            packet.stream = stream
            output.mux(packet)
    return path


def encode_h264(path, frames):
    def set_gop(stream):
        stream.codec_context.options |= {"g": "8", "bf": "0", "sc_threshold": "0"}

    return encode_video(path, frames, "libx264", "yuv420p", setup=set_gop)


@pytest.fixture
def mid_gop_video(tmp_path):
    """A stream that starts 3 packets into a GOP of 8, so that 5 of its 21 packets cannot be decoded."""
    source = encode_h264(tmp_path / "full.mkv", render_scene(24))
    path = remux_packets(source, tmp_path / "mid-gop.mkv", lambda packets: packets[3:])
    assert (len(open_video(path, scan=False)), len(decode_video(path))) == (21, 16)
    return path


@pytest.mark.parametrize("settings", [{"prefill": "none"}, {"prefill": "flow"}, {"fast": True}, {"cuts": False}])
@pytest.mark.parametrize("region", ["box", "mask video", "extend"])
def test_input_is_decoded_at_most_three_times(tmp_path, monkeypatch, settings, region):
    frames = np.concatenate([render_scene(6, name="a"), render_scene(7, name="b")])
    video = encode_video(tmp_path / "in.mkv", frames)
    mask = encode_masks(tmp_path / "mask.mkv", create_moving_masks(frames))
    frame_counts, decode_packets = Counter(), VideoFile._decode_packets

    def count_frames(self, container):
        for frame in decode_packets(self, container):
            frame_counts[self.path] += 1
            yield frame

    monkeypatch.setattr(VideoFile, "_decode_packets", count_frames)
    arguments = {"box": {"box": BOX}, "mask video": {"mask": mask}, "extend": {"extend": (1, 2)}}[region]
    paint(video, tmp_path / "out.mkv", CONFIG.updated(settings), **arguments)
    assert len(frames) < frame_counts[video] <= 3 * len(frames) + 1


@pytest.mark.parametrize("region", ["box", "mask video", "mask directory", "empty mask"])
def test_packet_count_mismatch_paints_the_decodable_frames(mid_gop_video, tmp_path, region):
    frames = decode_video(mid_gop_video)
    masks = create_moving_masks(frames)
    arguments = {
        "box": {"box": BOX},
        "mask video": {"mask": encode_masks(tmp_path / "mask.mkv", masks)},
        "mask directory": {"mask": save_images(tmp_path / "masks", masks)},
        "empty mask": {"mask": save_images(tmp_path / "empty", masks[:1] & False)},
    }[region]
    actual = paint(mid_gop_video, tmp_path / "actual.mkv", CONFIG, **arguments)
    expected = paint(encode_video(tmp_path / "in.mkv", frames), tmp_path / "expected.mkv", CONFIG, **arguments)
    assert np.array_equal(decode_video(actual), decode_video(expected))
    source_times = np.array(read_frame_times(mid_gop_video))
    np.testing.assert_allclose(read_frame_times(actual), source_times - source_times[0], atol=1e-3)


def test_mask_with_one_frame_per_packet_is_refused(mid_gop_video, tmp_path):
    mask = encode_masks(tmp_path / "mask.mkv", create_moving_masks(render_scene(21)))
    with pytest.raises(LongpaintError, match="has 21 frames, but the video has 16"):
        paint(mid_gop_video, tmp_path / "out.mkv", CONFIG, mask=mask)
    assert not list(tmp_path.glob("*out.mkv*"))


@pytest.mark.parametrize("out", ["out.mp4", "frames"])
def test_video_damaged_in_the_middle_is_refused_without_output(tmp_path, out):
    video = encode_h264(tmp_path / "in.mp4", render_scene(24))
    with av.open(str(video)) as container:
        position, size = [(packet.pos, packet.size) for packet in container.demux(video=0)][8]
    data = bytearray(video.read_bytes())
    data[position + size // 2 : position + size] = b"\xff" * (size - size // 2)
    video.write_bytes(data)
    assert len(open_video(video, scan=False)) == 24
    with pytest.raises(LongpaintError, match=r"in\.mp4.*damaged"):
        paint(video, tmp_path / out, CONFIG, box=BOX)
    assert list(tmp_path.iterdir()) == [video]
