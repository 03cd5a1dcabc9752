import hashlib
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from longpaint import LongpaintError
from longpaint.data.clips import load_clips
from longpaint.data.masks import build_mask_generator
from longpaint.data.scenes import PHOTOS, Scene, load_photo
from tests.helpers import encode_video, render_scene, save_images

SIZES = st.tuples(st.integers(16, 300), st.integers(16, 300))


@given(size=SIZES, seed=st.integers(0, 999))
def test_border_mask_leaves_the_central_50_to_80_percent_known(size, seed):
    known = ~build_mask_generator("train.masks", "border").create_sequence(size, np.random.default_rng(seed))(7)
    for axis, side in enumerate(size):
        known_indices = np.flatnonzero(known.any(axis))
        assert 0.5 * side <= len(known_indices) <= 0.8 * side + 1
        assert abs(known_indices.mean() - (side - 1) / 2) <= 1


@given(size=SIZES, seed=st.integers(0, 999), frame=st.integers(0, 10**6))
def test_static_masks_are_constant_and_moving_masks_stay_in_bounds(size, seed, frame):
    static, moving = (
        build_mask_generator("train.masks", kind).create_sequence(size, np.random.default_rng(seed))
        for kind in ("interior", "moving")
    )
    assert np.array_equal(static(0), static(frame))
    assert any(not np.array_equal(moving(frame), moving(frame + offset)) for offset in (20, 50))
    assert 0.015 < moving(frame).mean() < 0.6


def test_scene_is_determined_by_name_and_frame_index():
    short, long, other = Scene("a", 5, (64, 48)), Scene("a", 10**6, (64, 48)), Scene("b", 5, (64, 48))
    assert np.array_equal(list(short), long.read(range(5)))
    assert not np.array_equal(short.render_frame(0), short.render_frame(4))
    assert not np.array_equal(short.render_frame(0), other.render_frame(0))
    assert long.render_frame(999_999).std() > 3


def test_load_clips_finds_videos_frame_directories_and_captions(tmp_path):
    encode_video(tmp_path / "b.MKV", render_scene(3, name="b"))
    (tmp_path / "b.txt").write_bytes("\ufeffun café\r\nnoir\r\n".encode())
    save_images(tmp_path / "nested" / "frames", render_scene(4))
    shutil.copy(tmp_path / "b.MKV", tmp_path / "copy.mkv")
    descriptions = [(clip.name, len(clip), clip.caption) for clip in load_clips(tmp_path)]
    assert descriptions == [("b.MKV", 3, "un café noir"), ("nested/frames", 4, "")]
    (tmp_path / "broken.mp4").write_text("not a video")
    with pytest.raises(LongpaintError, match=r"broken\.mp4"):
        load_clips(tmp_path)


def test_photos_match_the_pretraining_checksum():
    checksum = hashlib.sha256(b"".join(load_photo(name).tobytes() for name in PHOTOS)).hexdigest()
    assert checksum == "81106a2b3456b4193a1eec3c9921e0fed6032cf49f3ab7d7d6da29c16c90947a"
