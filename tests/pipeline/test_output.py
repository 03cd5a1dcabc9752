import shutil

import pytest

from longpaint import LongpaintError, PaintConfig, paint
from tests.helpers import encode_video, render_scene, save_images

FRAMES = render_scene(3)
CONFIG = PaintConfig().updated({"sampler.steps": 1, "prefill": "none"})


@pytest.fixture
def video(tmp_path):
    return encode_video(tmp_path / "in.mkv", FRAMES)


def paint_box(video, out, **arguments):
    return paint(video, out, CONFIG, box="8,8,8,8", **arguments)


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


def test_overwrite_replaces_all_frames_of_an_earlier_result(video, tmp_path):
    out = paint_box(save_images(tmp_path / "source", render_scene(5), "shot {}.png"), tmp_path / "out")
    assert list_names(paint_box(video, out, overwrite=True)) == ["000000.png", "000001.png", "000002.png"]


@pytest.mark.parametrize("name", ["photo.png", "000007.png", "renamed frame.png"])
def test_overwrite_refuses_to_delete_an_unrelated_png(video, tmp_path, name):
    out = paint_box(video, tmp_path / "out")
    if name.startswith("renamed"):
        shutil.copy(out / "000001.png", out / name)
    else:
        save_images(out, FRAMES[:1], name)
    with pytest.raises(LongpaintError, match=f"{name} is not a frame of an earlier result"):
        paint_box(video, out, overwrite=True, progress=lambda *_: pytest.fail("the refusal must precede painting"))
    assert len(list_names(out)) == 4


def test_png_that_appears_during_painting_is_not_deleted(video, tmp_path):
    out = tmp_path / "out"
    with pytest.raises(LongpaintError, match=r"photo\.png is not a frame"):
        paint_box(video, out, overwrite=True, progress=lambda *_: save_images(out, FRAMES[:1], "photo.png"))
    assert list_names(out) == ["photo.png"]


@pytest.mark.parametrize("name", ["out.mp4", "out/000000.png"])
def test_result_that_appears_during_painting_is_not_replaced(video, tmp_path, name):
    def write_result(*_):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("another result")

    with pytest.raises(LongpaintError, match="--overwrite"):
        paint_box(video, tmp_path / name.split("/")[0], progress=write_result)
    assert (tmp_path / name).read_text() == "another result"


@pytest.mark.parametrize("name", ["out.mkv", "frames"])
def test_second_writer_is_refused_and_no_lock_file_remains(video, tmp_path, name):
    out, errors = tmp_path / "new" / name, []

    def start_second_writer(*_):
        with pytest.raises(LongpaintError) as error:
            paint_box(video, out.parent / ".." / "new" / name, overwrite=True)
        errors.append(str(error.value))

    paint_box(video, out, progress=start_second_writer)
    assert errors
    assert all("another command is writing" in error for error in errors)
    assert list_names(out.parent) == [name]


def test_refused_input_leaves_no_new_directory(tmp_path):
    with pytest.raises(LongpaintError, match="does not exist"):
        paint_box(tmp_path / "missing.mp4", tmp_path / "a" / "b" / "out.mp4")
    assert not list_names(tmp_path)
