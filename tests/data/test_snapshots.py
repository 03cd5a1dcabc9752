import os

import numpy as np
import pytest

from longpaint import LongpaintError
from longpaint.data import clips
from longpaint.data.clips import StoredClip
from longpaint.evaluation.cases import Case
from longpaint.evaluation.settings import EvalSettings
from tests.helpers import create_box_masks, encode_video, render_scene, save_images

FRAMES, OTHER_FRAMES = render_scene(5), render_scene(5, name="other")
WRITERS = {"clip.mkv": encode_video, "frames": save_images}


@pytest.mark.parametrize("name", WRITERS)
def test_replaced_clip_is_refused_by_every_read(tmp_path, name):
    clip = StoredClip(WRITERS[name](tmp_path / name, FRAMES), name)
    next(stream := iter(clip))
    WRITERS[name](tmp_path / name, OTHER_FRAMES)
    for read in (lambda: next(stream), lambda: next(iter(clip)), lambda: clip.read([3])):
        with pytest.raises(LongpaintError, match=f"{name}.* changed during the run"):
            read()


def test_clip_replaced_during_a_read_is_refused(tmp_path, monkeypatch):
    clip = StoredClip(path := encode_video(tmp_path / "clip.mkv", FRAMES), "clip")
    read_frames = clips.read_frames
    monkeypatch.setattr(clips, "read_frames", lambda *args: encode_video(path, OTHER_FRAMES) and read_frames(*args))
    with pytest.raises(LongpaintError, match="changed during the run"):
        clip.read([0])


def test_only_content_changes_count(tmp_path):
    clip = StoredClip(path := encode_video(tmp_path / "clip.mkv", FRAMES), "clip")
    os.utime(path, ns=(1, 1))
    assert np.array_equal(list(clip), FRAMES)
    path.write_bytes(path.read_bytes()[::-1])
    os.utime(path, ns=(1, 1))
    with pytest.raises(LongpaintError, match="changed during the run"):
        list(clip)


@pytest.mark.parametrize("mask_count", [1, 5])
def test_replaced_mask_is_refused(tmp_path, mask_count):
    masks = create_box_masks(FRAMES)[:mask_count]
    clip = StoredClip(encode_video(tmp_path / "clip.mkv", FRAMES), "clip", save_images(tmp_path / "masks", masks))
    footage = Case(clip, "own").create_footage(EvalSettings())
    assert len(list(footage)) == 5
    next(stream := iter(footage.masks()))
    save_images(tmp_path / "masks", ~masks)
    for read in (lambda: next(stream), footage.masks):
        with pytest.raises(LongpaintError, match=r"masks.* changed during the run"):
            read()
