"""The shapes world, its prompts, its detector and its scores."""

import cv2
import numpy as np
import pytest
import torch

from longpaint import LongpaintError
from longpaint.data.shapes.detection import detect_objects
from longpaint.data.shapes.prompts import PALETTE, parse_prompt
from longpaint.data.world_settings import WorldSettings
from longpaint.data.worlds import create_scene, list_scene_captions
from longpaint.media.pixels import quantize_image
from longpaint.metrics.base import Sample
from longpaint.metrics.scoring import score_samples
from longpaint.metrics.settings import ScoreSettings
from longpaint.training.shapes.examples import render_examples

CPU = torch.device("cpu")


def create_shapes_scene(name, size=None, **settings):
    return create_scene(WorldSettings(name="shapes", **settings), str(name), 200_000, size)


def draw_object(color, shape, x=40):
    """Draws with OpenCV, independently of the world's renderer."""
    frame = np.full((64, 96, 3), 110, np.uint8)
    if shape == "circle":
        return cv2.circle(frame, (x, 30), 11, PALETTE[color], -1)
    corners = {
        "square": [(-10, -10), (10, -10), (10, 10), (-10, 10)],
        "triangle": [(0, -14), (12, 7), (-12, 7)],
        "bar": [(-20, -4), (20, -4), (20, 4), (-20, 4)],
    }
    return cv2.fillPoly(frame, [np.add(corners[shape], (x, 30))], PALETTE[color])


def score_frames(results, truth, prompt=""):
    samples = [Sample(truth, result, np.ones((64, 96), bool)) for result in results]
    return score_samples(samples, ScoreSettings(metrics=["shapes"]), ["shapes"], CPU, prompt)["shapes"]


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("", []),
        ("A Red circle.", [("red", "circle")]),
        ("a blue moving square, a triangle and a cyan shape", [("blue", "square"), (None, "triangle"), ("cyan", None)]),
        ("red and a circle", [("red", None), (None, "circle")]),
    ],
)
def test_prompts_are_parsed_into_objects(prompt, expected):
    assert parse_prompt(prompt) == expected


@pytest.mark.parametrize(("prompt", "message"), [("a purple circle", "'purple'.*magenta"), ("circle " * 4, "most 3")])
def test_unsupported_prompts_are_refused(prompt, message):
    with pytest.raises(LongpaintError, match=message):
        parse_prompt(prompt)


@pytest.mark.parametrize("shape", ["circle", "square", "triangle", "bar"])
def test_the_detector_classifies_independent_drawings(shape):
    for color in PALETTE:
        [found] = detect_objects(draw_object(color, shape), 30)
        assert found[:2] == (color, None if shape == "bar" else shape)
        np.testing.assert_allclose(found.centroid, (40, 30), atol=0.6)


@pytest.mark.parametrize("size", [None, (120, 200)])
def test_a_caption_names_the_object_in_any_frame(size):
    for name in range(12):
        scene = create_shapes_scene(name, size, objects=1)
        for frame in scene.read([0, 199_999]):
            assert [found[:2] for found in detect_objects(frame, 30)] == parse_prompt(scene.caption)


def test_captions_are_listed_and_do_not_change_the_frames():
    captions = set(list_scene_captions(WorldSettings(name="shapes")))
    for name in range(20):
        present, absent = (create_shapes_scene(name, captions=kind) for kind in ("present", "absent"))
        assert {present.caption, absent.caption} <= captions
        assert parse_prompt(absent.caption)[0].color not in present.caption
        assert present.fingerprint != absent.fingerprint
        assert np.array_equal(next(iter(present)), absent.render_frame(0))


def test_scores_count_persistent_changes_and_measure_displacement():
    truth = draw_object("red", "circle")
    runs = [("red", "circle", 4), ("green", "circle", 1), ("red", "square", 3), ("blue", "square", 4)]
    results = [draw_object(color, shape, 45) for color, shape, count in runs for _ in range(count)]
    expected = {"prompt_accuracy": 4 / 12, "color_accuracy": 7 / 12, "shape_accuracy": 5 / 12, "color_recall": 7 / 12}
    expected |= {"identity_switches": 2, "trajectory_error": 5}
    assert score_frames(results, truth, "a red circle") == pytest.approx(expected)


def test_a_missing_object_is_penalized():
    truth = draw_object("red", "circle")
    scores = score_frames([truth] * 3 + [np.zeros_like(truth)] * 3 + [truth] * 3, truth)
    expected = {"identity_switches": 2, "color_recall": 2 / 3, "trajectory_error": np.hypot(96, 64) / 2 / 3}
    assert scores == pytest.approx(expected)


def test_an_insertion_example_has_its_object_inside_the_hole():
    examples, checked_count = render_examples(np.random.default_rng(0), 48, (96, 64), 2, CPU), 0
    for index in examples.is_insertion.nonzero()[:, 0]:
        color, mask = parse_prompt(examples.prompts[index])[0].color, examples.mask[index, 0, -1].numpy()
        if color and mask.any():
            frame = quantize_image(examples.video[index, :, -1].permute(1, 2, 0).numpy(), np.dtype(np.uint8))
            assert color in [found.color for found in detect_objects(frame * mask[..., None], 100)]
            assert color not in [found.color for found in detect_objects(frame * ~mask[..., None], 1)]
            checked_count += 1
    assert checked_count >= 10
