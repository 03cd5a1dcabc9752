"""The command, with a color threshold in place of the SAM model."""

from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import longpaint
from longpaint.media.masks import MaskFile, dilate_mask
from longpaint.media.output import lock_output
from longpaint.segmentation import tracker
from tests.helpers import decode_video, encode_video, save_images

FRAME_COUNT, SIZE = 6, (128, 64)
SEGMENT = ("segment", "in.mkv", "-o", "masks", "--resolution", 128)


class ColorThresholdModel:
    """Segments the color at the first point or the box's center, and records its calls."""

    config = SimpleNamespace(num_maskmem=7, max_object_pointers_in_encoder=16)
    tolerance = 2

    def __init__(self):
        self.calls, self.prompts = [], []

    def to(self, device):
        return self

    def __call__(self, session, frame_idx, frame, reverse):
        session.add_new_frame(frame, frame_idx)
        self.calls.append((frame_idx, reverse))
        if prompt := session.point_inputs_per_obj[0].get(frame_idx):
            coordinates, labels = prompt["point_coords"][0, 0], prompt["point_labels"][0, 0].tolist()
            self.prompts.append((coordinates.tolist(), labels))
            x, y = coordinates[: 2 if labels[0] == tracker.TOP_LEFT_LABEL else 1].mean(0).round().int()
            session.color = frame[:, y, x, None, None]
        return SimpleNamespace(pred_masks=(self.tolerance - (frame - session.color).abs().amax(0))[None, None])


@pytest.fixture(autouse=True)
def model(monkeypatch):
    model = ColorThresholdModel()
    monkeypatch.setattr(tracker, "_load_model", lambda source, resolution: model)
    return model


@pytest.fixture(autouse=True)
def expected_labels(tmp_path, monkeypatch):
    """Writes in.mkv, in which a red square moves right and a blue square moves left, by 8 pixels per frame."""
    monkeypatch.chdir(tmp_path)
    labels = np.zeros((FRAME_COUNT, *SIZE[::-1]), np.uint8)
    for index in range(FRAME_COUNT):
        labels[index, 8:24, 8 + 8 * index : 24 + 8 * index] = 1
        labels[index, 40:56, 104 - 8 * index : 120 - 8 * index] = 2
    encode_video(tmp_path / "in.mkv", np.array([(0, 0, 0), (255, 0, 0), (0, 0, 255)], np.uint8)[labels])
    return labels


def read_masks(ids=()):
    return np.stack(list(MaskFile("masks", SIZE, FRAME_COUNT, ids)))


@pytest.mark.parametrize("frame_index", [0, 2, 5])
def test_tracks_in_both_directions_from_the_prompt_frame(frame_index, run_cli, model, expected_labels, tmp_path):
    output = run_cli(*SEGMENT, "--point", f"{16 + 8 * frame_index},16", "--frame", frame_index, "--margin", 0)
    np.testing.assert_array_equal(read_masks(), expected_labels == 1)
    backward_calls = [(index, True) for index in range(frame_index, -1, -1) if frame_index]
    assert model.calls == [(index, False) for index in range(frame_index, FRAME_COUNT)] + backward_calls
    assert (output.out, output.err) == ("masks\n", "")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.mkv", "masks"]
    assert len(list((tmp_path / "masks").iterdir())) == FRAME_COUNT


@pytest.mark.parametrize("second_prompt", [("--box", "96,40,16,16"), ("--point", "80,48", "--frame", 4)])
def test_objects_get_separate_ids(second_prompt, run_cli, expected_labels):
    run_cli(*SEGMENT, "--margin", 0, "--frame", 1, "--point", "24,16", "--next-object", *second_prompt)
    for label in (1, 2):
        np.testing.assert_array_equal(read_masks([label]), expected_labels == label)
    np.testing.assert_array_equal(read_masks(), expected_labels > 0)


def test_prompts_reach_the_model_scaled_with_the_box_first(run_cli, model):
    run_cli(*SEGMENT, "--negative-point", "100,50", "--point", "10,12", "--box", "8,8,16,16", "--point", "20,20")
    assert model.prompts == [([[8, 16.5], [23, 46.5], [10, 24.5], [20, 40.5], [100, 100.5]], [2, 3, 1, 1, 0])]


def test_paint_removes_the_object_and_the_default_margin(run_cli, expected_labels):
    run_cli(*SEGMENT, "--point", "16,16", "--preview", "preview.mkv")
    expected_masks = np.stack([dilate_mask(labels == 1, 2) for labels in expected_labels])
    np.testing.assert_array_equal(read_masks(), expected_masks)
    frames, preview = decode_video("in.mkv"), decode_video("preview.mkv")
    np.testing.assert_array_equal((preview != frames).any(-1), expected_masks)
    run_cli("paint", "in.mkv", "--mask", "masks", "-o", "out.mkv", "--sampler.evaluations", 2)
    result = decode_video("out.mkv")
    np.testing.assert_array_equal(result[~expected_masks], frames[~expected_masks])
    assert result[expected_masks].mean() < 20


def test_python_api_keeps_frame_names_and_reports_progress(tmp_path):
    frames, updates = save_images(tmp_path / "frames", decode_video("in.mkv"), "shot_{}.png"), []
    prompt = {"points": [(32, 16)], "frame": 2}
    out = longpaint.segment(frames, "masks", prompt, resolution=128, progress=lambda *update: updates.append(update))
    assert sorted(path.name for path in out.iterdir()) == [f"shot_{index}.png" for index in range(FRAME_COUNT)]
    assert [update[1:] for update in updates if update[0] == "track"] == [(count, 7) for count in range(1, 8)]
    with Image.open(out / "shot_0.png") as image:
        assert np.unique(image.convert("RGB")).tolist() == [0, 255]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("", "object 1 has no point or box"),
        ("--negative-point 1,1", "object 1 has no point or box"),
        ("--point 1,1 --next-object", "object 2 has no point or box"),
        ("--point 128,5", "point 128,5 is not inside the 128x64 video"),
        ("--point=-1,5", "point -1,5 is not inside"),
        ("--point 1,1 --negative-point 5,64", "point 5,64 is not inside"),
        ("--point 0.5,0.5", "--point must be X,Y in integers"),
        ("--box 1,2,3", "--box must be X,Y,WIDTH,HEIGHT"),
        ("--box 100,8,120,24", "box 100,8,120,24 is not inside"),
        ("--box 1,1,4,4 --box 8,8,4,4", "put --next-object between"),
        ("--point 1,1 --frame 6", "give an index from 0 to 5"),
        ("--point 1,1 --margin -1", "margin: must be from 0"),
        ("--point 1,1 --resolution 500", "multiple of 32"),
        ("--point 1,1 -o masks.mp4", "name a directory"),
        ("--point 1,1 --preview preview.gif", "name it .mp4 or .mkv"),
        ("--point 1,1 --preview masks/preview.mp4", "inside the mask directory"),
        ("--point 1,1 --preview in.mkv --overwrite", "would replace the input"),
        ("--point 1,1 -o . --overwrite", "would replace the input"),
    ],
)
def test_bad_input_is_refused_before_tracking(arguments, expected, run_refused, model, tmp_path):
    assert expected in run_refused(*SEGMENT, *arguments.split())
    assert (model.calls, [path.name for path in tmp_path.iterdir()]) == ([], ["in.mkv"])


def test_existing_outputs_are_replaced_only_with_overwrite(run_cli, run_refused, expected_labels, tmp_path):
    command = (*SEGMENT, "--margin", 0, "--preview", "preview.mp4", "--point")
    run_cli(*command, "16,16")
    assert "masks exists" in run_refused(*command, "112,48")
    assert "preview.mp4 exists" in run_refused(*command, "112,48", "-o", "other")
    with lock_output(tmp_path / "masks"):
        assert "another command is writing" in run_refused(*command, "112,48", "--overwrite")
    np.testing.assert_array_equal(read_masks(), expected_labels == 1)
    run_cli(*command, "112,48", "--overwrite")
    np.testing.assert_array_equal(read_masks(), expected_labels == 2)
    (tmp_path / "masks" / "notes.txt").touch()
    assert "notes.txt is not a frame" in run_refused(*command, "16,16", "--overwrite")


def test_an_empty_mask_on_the_prompt_frame_is_refused(run_refused, monkeypatch, tmp_path):
    monkeypatch.setattr(ColorThresholdModel, "tolerance", 0)
    assert "object 1 was not found on frame 2" in run_refused(*SEGMENT, "--point", "1,1", "--frame", 2)
    assert [path.name for path in tmp_path.iterdir()] == ["in.mkv"]
