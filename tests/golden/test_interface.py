"""The release's config keys, flags and Python names still exist. New ones may be added."""

from pathlib import Path

import numpy as np
import pytest
import torch

import longpaint
from tests.golden import interface
from tests.golden.support import FIXTURE_DIRECTORY, STORED_DIRECTORY, read_json, read_video

EXPECTED = read_json(FIXTURE_DIRECTORY / "interface.json")


def assert_config_contains(config, expected):
    actual = interface.get_config_values(config)
    assert {key: actual.get(key, "missing") for key in expected} == expected


def test_exported_names_exist():
    assert [name for name in EXPECTED["names"] if name not in longpaint.__all__ or not getattr(longpaint, name)] == []


@pytest.mark.parametrize("name", EXPECTED["parameters"])
def test_parameters_keep_names_and_order(name):
    actual, expected = interface.list_parameters(name), EXPECTED["parameters"][name]
    assert actual["positional"][: len(expected["positional"])] == expected["positional"]
    assert set(expected["keyword"]) <= {*actual["positional"], *actual["keyword"]}


@pytest.mark.parametrize("verb", EXPECTED["flags"])
def test_flags_exist(verb):
    assert set(EXPECTED["flags"][verb]) <= set(interface.list_flags(verb))


@pytest.mark.parametrize("class_name", EXPECTED["defaults"])
def test_config_keys_keep_defaults(class_name):
    config, defaults = getattr(longpaint, class_name)(), EXPECTED["defaults"][class_name]
    # An unset negative prompt is the model's own, which the release did not have.
    assert_config_contains(config, defaults | ({"negative_prompt": None} if "negative_prompt" in defaults else {}))
    assert_config_contains(config.updated(defaults), defaults)


def test_config_files_of_release_load():
    for name, config_file in EXPECTED["config files"].items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(config_file["text"], "utf-8")
    for name, config_file in EXPECTED["config files"].items():
        assert_config_contains(interface.get_config_class(name).load(name), config_file["changes"])


def test_painter_paints_arrays_like_files():
    video_path, mask = STORED_DIRECTORY / "clips" / "a.mkv", np.zeros((48, 64), bool)
    mask[8:24, 16:48] = True
    config = longpaint.PaintConfig().updated({"prefill": "none", "device": "cpu"})
    with longpaint.open_painter(config) as painter:
        frames = [frame.result for frame in painter.paint(longpaint.Footage.from_arrays(read_video(video_path), mask))]
    longpaint.paint(video_path, "result.mkv", config, box=(16, 8, 32, 16))
    np.testing.assert_array_equal(frames, read_video("result.mkv"))


def test_built_metric_accepts_samples():
    metric = longpaint.build_metric("psnr", longpaint.ScoreSettings(), torch.device("cpu"))
    truth = np.zeros((16, 16, 3), np.uint8)
    sample = longpaint.Sample(truth, truth + 51, np.eye(16, dtype=bool))
    metric.update(sample)
    assert (sample.truth.max(), sample.result.max(), sample.mask.sum()) == (0, 51, 16)
    assert metric.compute()["hole_psnr"] == pytest.approx(20 * np.log10(5))


def test_strategy_arguments_keep_documented_attributes():
    step, timeline = longpaint.Step([1.0, 0.25, 0.0], 0, {}), longpaint.Timeline([0.0] * 6, 4, 1)
    assert (step.sigma, step.next_sigma, step.h, step.memory) == (1, 0.25, -0.75, {})
    assert (timeline.length, timeline.window, timeline.fit(5, 4)) == (6, 4, range(2, 6))
