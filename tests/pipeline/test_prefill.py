import tracemalloc
from collections import deque

import numpy as np
import pytest
import skimage.data
import torch

from longpaint import LongpaintError, PaintConfig, open_painter, paint
from longpaint.data.masks import build_mask_generator
from longpaint.evaluation.methods import fill_telea
from longpaint.pipeline.prefill import flow
from longpaint.pipeline.prefill.flow import FlowPrefill
from tests.helpers import compute_psnr, create_box_masks, decode_video, encode_video, paint_arrays, render_scene
from tests.pipeline.support import paint_and_count, stack_attribute

PHOTO = skimage.data.coffee()
FLOW = {"prefill": "flow", "sampler.steps": 1}


def create_pan(left_offsets, size=(128, 80), photo=PHOTO):
    return np.stack([photo[100 : 100 + size[1], left : left + size[0]] for left in left_offsets])


def run_prefill(frames, masks, **options):
    return map(np.stack, zip(*FlowPrefill(**options).fill(zip(frames, masks, strict=True)), strict=True))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_pan_recovers_pixels_behind_a_static_mask(dtype):
    frames = create_pan(range(100, 160, 3))
    masks, scale = create_box_masks(frames), np.iinfo(dtype).max // 255
    result, remaining_masks = run_prefill(frames.astype(dtype) * scale, masks)
    assert (result.dtype, remaining_masks.any()) == (dtype, False)
    assert compute_psnr(result[masks] / scale, frames[masks]) > 30


def test_border_is_filled_only_where_another_frame_shows_it():
    frames, masks = create_pan(range(100, 160, 3)), np.zeros((20, 80, 128), bool)
    masks[:, :, :16] = masks[:, -16:] = True
    result, remaining_masks = run_prefill(frames, masks)
    assert remaining_masks[0, :, :14].all() and remaining_masks[:, -12:].all()
    assert not remaining_masks[10:, 4:60].any()
    assert compute_psnr(result[10:, 4:60, :16], frames[10:, 4:60, :16]) > 28


def test_pixels_propagate_from_frames_beyond_reach():
    frames = create_pan([100] * 40)
    masks = create_box_masks(frames) & (np.arange(40) > 1)[:, None, None]
    result, remaining_masks = run_prefill(frames, masks, reach=4)
    assert not remaining_masks.any()
    assert compute_psnr(result[-1][masks[-1]], frames[-1][masks[-1]]) > 30


def test_exposure_change_is_compensated():
    frames = (create_pan([100] * 12) * np.linspace(1, 0.8, 12)[:, None, None, None]).astype(np.uint8)
    masks = create_box_masks(frames) & (np.arange(12) > 0)[:, None, None]
    result, hole = next(run_prefill(frames, masks))[-1], masks[-1]
    assert compute_psnr(result[hole], frames[-1][hole]) > compute_psnr(frames[0][hole], frames[-1][hole]) + 6


def test_detail_above_the_working_resolution_is_preserved():
    grain = np.random.default_rng(0).integers(0, 40, (1, 480, 864, 3), np.uint8)
    frames = np.repeat(render_scene(1, (864, 480)) // 2 + grain, 3, axis=0)
    masks = create_box_masks(frames) & (np.arange(3) == 1)[:, None, None]
    result = paint_arrays(frames, masks, FLOW)
    assert (
        np.corrcoef(*(np.diff(video[1, 180:220, 300:400].astype(int), axis=0).ravel() for video in (result, frames)))[
            0, 1
        ]
        > 0.9
    )


def test_model_runs_only_if_masked_pixels_remain():
    for left_offsets, expected_pass_count in ((range(100, 160, 3), 0), ([100] * 20, 1)):
        frames = create_pan(left_offsets)
        result, pass_count, _ = paint_and_count(frames, masks := create_box_masks(frames), FLOW)
        assert pass_count == expected_pass_count
        assert np.array_equal(stack_attribute(result, "mask"), masks)
        assert np.array_equal(stack_attribute(result, "source"), frames)


@pytest.mark.parametrize("size", [(1, 1), (33, 17), (101, 67), (700, 9)])
def test_known_pixels_are_preserved_and_masked_pixels_are_ignored(size):
    frames = render_scene(9, (700, 67))[:, : size[1], : size[0]]
    masks = np.stack(
        list(
            map(
                build_mask_generator("train.masks", "moving").create_sequence(size, np.random.default_rng(1)),
                range(0, 45, 5),
            )
        )
    )
    masks[4] = True
    result = paint_arrays(frames, masks, FLOW)
    assert np.array_equal(result[~masks], frames[~masks])
    assert np.array_equal(result, paint_arrays(np.where(masks[..., None], np.uint8(255), frames), masks, FLOW))


def test_pixels_do_not_propagate_across_a_cut():
    after = create_pan([100] * 6)
    masks = np.concatenate([create_box_masks(after) & False, create_box_masks(after)])
    first_result, second_result = (
        paint_arrays(np.concatenate([before, after]), masks, FLOW) for before in (after // 3, after // 4)
    )
    assert np.array_equal(first_result[6:], second_result[6:])


def test_result_is_independent_of_thread_count(monkeypatch):
    frames = render_scene(20, (96, 64))
    results = []
    for thread_count in (1, 3):
        monkeypatch.setattr(torch, "get_num_threads", lambda thread_count=thread_count: thread_count)
        results.append(next(run_prefill(frames, create_box_masks(frames), reach=3)))
    assert np.array_equal(*results)


def test_memory_does_not_grow_with_length(monkeypatch):
    monkeypatch.setattr(flow, "MAX_BUFFER_BYTES", 400_000)
    [frame], peaks = create_pan([100]), []
    for length in (15, 60):
        tracemalloc.start()
        deque(
            FlowPrefill().fill((np.roll(frame, index, 1), create_box_masks(frame[None])[0]) for index in range(length)),
            0,
        )
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


def test_default_paint_beats_telea_with_a_moving_mask(tmp_path):
    frames = render_scene(25, (160, 96), "held out")
    masks = np.stack([np.roll(mask, 3 * index, 1) for index, mask in enumerate(create_box_masks(frames))])
    mask = encode_video(tmp_path / "mask.mkv", np.repeat(masks[..., None], 3, 3) * np.uint8(255))
    painted = decode_video(paint(encode_video(tmp_path / "in.mkv", frames), tmp_path / "out.mkv", mask=mask))
    telea = np.stack(list(fill_telea(zip(frames, masks, strict=True))))
    assert compute_psnr(painted[masks], frames[masks]) > compute_psnr(telea[masks], frames[masks]) + 5


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "flow"),
        ({"prompt": "a cat"}, "none"),
        ({"prompts": {3: "a cat"}}, "none"),
        ({"prompt": "a", "prefill": "flow"}, "flow"),
    ],
)
def test_prompt_disables_the_default_prefill(tiny_wan, settings, expected):
    with open_painter(PaintConfig(model=tiny_wan).updated(settings)) as painter:
        assert painter.config.prefill == expected


def test_prefill_plugin_changes_only_masked_pixels(tmp_path, monkeypatch):
    code = "from longpaint import Prefill\nclass P(Prefill):\n def fill(self, shot): return {}"
    monkeypatch.chdir(tmp_path)
    frames, settings = render_scene(3), {"prefill": f"{tmp_path}/mine.py:P"}
    (tmp_path / "mine.py").write_text(code.format("((frame + 7, mask & False) for frame, mask in shot)"))
    assert np.array_equal(
        paint_arrays(frames, create_box_masks(frames), settings),
        np.where(create_box_masks(frames)[..., None], 7, frames),
    )
    (tmp_path / "mine.py").write_text(code.format("list(shot)[1:]"))
    with pytest.raises(LongpaintError, match=r"prefill: .*P.* must yield"):
        paint_arrays(frames, create_box_masks(frames), settings)
    with pytest.raises(LongpaintError, match="did you mean 'flow'"):
        paint_arrays(frames, create_box_masks(frames), {"prefill": "flwo"})


def test_tracked_foreground_object_is_not_duplicated():
    frames, masks = create_pan(range(100, 172, 3), (160, 96)).copy(), np.zeros((24, 96, 160), bool)
    frames[:, 36:60, 60:84] = np.random.default_rng(0).integers(0, 2, (6, 6, 1)).repeat(4, 0).repeat(4, 1) * (
        0,
        90,
        0,
    ) + (0, 0, 255)
    masks[:, :, :24] = True
    result, remaining_masks = run_prefill(frames, masks)
    filled_pixels = result[masks & ~remaining_masks].astype(int)
    assert len(filled_pixels) > masks.sum() / 2
    assert np.mean(filled_pixels[:, 2] > filled_pixels[:, 0] + 60) < 0.01


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("reach", [1, 4])
@pytest.mark.parametrize("first_hole_index", [1, 4, 5, 6, 13, 20])
def test_skipping_leading_hole_free_frames_changes_no_pixel(first_hole_index, reach, sparse):
    frames = render_scene(20, (96, 64))
    masks = create_box_masks(frames) & (np.arange(20) >= first_hole_index)[:, None, None]
    unskipped = flow._propagate_shot(zip(frames, masks, strict=True), reach, sparse, thread_count=1)
    expected_frames, expected_masks = zip(*unskipped, strict=True)
    actual_frames, actual_masks = run_prefill(frames, masks, reach=reach, sparse=sparse)
    assert np.array_equal(actual_frames, expected_frames)
    assert np.array_equal(actual_masks, expected_masks)
    assert actual_masks.sum() < masks.sum() or not masks.any()
