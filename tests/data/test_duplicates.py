import cv2
import numpy as np
import pytest

from longpaint.data import duplicates
from longpaint.data.clips import StoredClip
from longpaint.data.duplicates import group_signatures
from longpaint.data.signatures import HASH_BYTES, Signature
from tests.helpers import encode_video, render_scene, save_images

FRAMES = render_scene(40, (192, 112), "original")


def read_signature(path):
    return StoredClip(path, path.name).signature


def encode_h264(path, frames, **arguments):
    return encode_video(path, frames, "libx264", "yuv420p", **arguments)


def set_low_quality(stream):
    stream.codec_context.options = {"crf": "30"}


COPIES = {
    "re-encoded": lambda path: encode_h264(path / "copy.mp4", FRAMES, setup=set_low_quality),
    "rescaled": lambda path: encode_h264(path / "copy.mp4", [cv2.resize(frame, (96, 72)) for frame in FRAMES]),
    "trimmed": lambda path: encode_h264(path / "copy.mp4", FRAMES[19:28]),
    "lower frame rate": lambda path: encode_h264(path / "copy.mp4", FRAMES[1::2]),
    "16-bit": lambda path: encode_video(path / "copy.mkv", FRAMES * np.uint16(257), pix_fmt="gbrp16le"),
    "JPEG directory": lambda path: save_images(path / "copy", [cv2.resize(f, (512, 288)) for f in FRAMES], "{}.jpg"),
    "display rotation": lambda path: encode_h264(
        path / "copy.mp4", np.rot90(FRAMES, -1, (1, 2)), setup=lambda stream: stream.set_display_rotation(90)
    ),
}


@pytest.mark.parametrize("kind", COPIES)
def test_copy_matches_its_original_and_the_stored_signature(tmp_path, kind):
    original = read_signature(encode_video(tmp_path / "original.mkv", FRAMES))
    other = read_signature(encode_video(tmp_path / "other.mkv", render_scene(40, (192, 112), "other")))
    copy = read_signature(COPIES[kind](tmp_path))
    for reference in (original, Signature.from_text(original.to_text())):
        reference_label, other_label, copy_label = group_signatures([reference, other, copy])
        assert reference_label == copy_label != other_label


def test_flat_frames_title_cards_and_distinct_scenes_are_not_grouped(tmp_path):
    black, title = np.zeros((20, 48, 64, 3), np.uint8), render_scene(2, name="title")
    gradient = black + np.arange(64, dtype=np.uint8)[:, None]
    videos = [black, black[:9], black + 90, black + 255, gradient, 2 * gradient]
    videos += [np.concatenate([black, title, render_scene(38, name=str(index))]) for index in range(12)]
    signatures = [read_signature(encode_h264(tmp_path / f"{i}.mp4", video)) for i, video in enumerate(videos)]
    assert len(set(group_signatures(signatures))) == len(videos)


@pytest.mark.parametrize("size", [(1, 1), (3, 5), (8000, 2)])
def test_signature_accepts_any_frame_size(tmp_path, size):
    path = encode_video(tmp_path / "clip.mkv", np.zeros((2, *size[::-1], 3), np.uint8))
    assert read_signature(path).frame_count == 0


def test_stored_hash_of_a_fixed_image_is_stable():
    thumbnail = (np.arange(32 * 32).reshape(32, 32) ** 2 % 251).astype(np.uint8)
    assert Signature.from_thumbnails([thumbnail]).to_text() == "simhash1:yBFCKIk2UDmoWzn3Jn2sZWSZeWJjALhJM0Wt3J9RUy0="


def test_comparison_count_is_linear_even_if_all_clips_share_a_frame(monkeypatch):
    rng, comparison_counts, compute_distances = np.random.default_rng(0), [], duplicates._compute_distances

    def count_comparisons(first, second):
        distances = compute_distances(first, second)
        comparison_counts[-1] += distances.size
        return distances

    monkeypatch.setattr(duplicates, "_compute_distances", count_comparisons)
    for clip_count in (100, 1000):
        hashes = rng.integers(0, 256, (clip_count, 48, HASH_BYTES), np.uint8)
        hashes[:, 0] = hashes[0, 0]
        comparison_counts.append(0)
        labels = group_signatures([*map(Signature, hashes), Signature(hashes[-1, 11:30])])
        assert (len(set(labels)), labels[-1]) == (clip_count, labels[-2])
    assert comparison_counts[1] < 12 * comparison_counts[0]


def test_stored_signature_is_found_among_many_copies():
    signature = Signature(np.random.default_rng(0).integers(0, 256, (20, HASH_BYTES), np.uint8))
    assert len(set(group_signatures([*[signature] * 50, Signature.from_text(signature.to_text())]))) == 1
