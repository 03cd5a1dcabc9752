import cv2
import numpy as np
import pytest
import skimage.data

from longpaint import PaintConfig, open_painter
from longpaint.media.edge_continuation import continue_edges
from longpaint.media.interpolation import interpolate_hole
from longpaint.pipeline.background import MAX_SAMPLE_COUNT, BackgroundEstimator
from longpaint.pipeline.canvas import Canvas
from longpaint.pipeline.stages.prefill import build_prefill
from tests.helpers import compute_psnr, paint_arrays

PHOTO, TEXTURE = skimage.data.coffee(), skimage.data.astronaut()[100:132, 200:232] // 2 + np.uint8([0, 0, 127])
HOLE = np.zeros((96, 160), bool)
HOLE[28:68, 64:104] = True


def create_static_clip(object_lefts, object_top=32):
    frames = np.stack([PHOTO[100:196, 300:460]] * len(object_lefts))
    for frame, left in zip(frames, object_lefts, strict=True):
        if left is not None:
            frame[object_top : object_top + 32, left : left + 32] = TEXTURE
    return frames


def create_half_planes(angle):
    rows, columns = np.indices(HOLE.shape)
    is_above = (rows - 48) * np.cos(angle) < (columns - 84) * np.sin(angle)
    return np.where(is_above[..., None], np.uint8([200, 180, 150]), np.uint8([40, 70, 60]))


def run_prefill(frames, masks, static_camera="prefill", **options):
    prefill = build_prefill({"name": "flow", **options}, static_camera)
    pairs = zip(frames, np.broadcast_to(masks, frames.shape[:3]), strict=True)
    return map(np.stack, zip(*prefill.fill(pairs), strict=True))


def estimate_background(frames):
    estimator, canvas = BackgroundEstimator(), Canvas.from_size((160, 96), (160, 96), 16)
    for frame in canvas.read_frames((frame, HOLE) for frame in frames):
        estimator.add_frame(frame)
        assert len(estimator._samples) <= MAX_SAMPLE_COUNT
    return estimator.estimate_background()


def test_object_that_passes_beside_the_hole_is_not_dragged_into_it():
    frames = create_static_clip(range(4, 124, 5), object_top=0)
    hole = HOLE & (np.arange(96) >= 36)[:, None]
    (_, dragged_masks), (_, remaining_masks) = (run_prefill(frames, hole, mode) for mode in ("none", "prefill"))
    assert (hole & ~dragged_masks).sum() > 1000
    assert (remaining_masks == hole).all()


def test_object_is_carried_through_the_hole_and_does_not_persist():
    frames = create_static_clip([*range(0, 128, 4), *[None] * 24])
    result, remaining_masks = run_prefill(frames, HOLE, reach=16)
    object_box = np.s_[12, 36:60, 66:76]
    assert not remaining_masks[object_box].any()
    assert compute_psnr(result[object_box], frames[object_box]) > 20
    assert (remaining_masks[28:] == HOLE).all()


def test_object_that_turns_back_is_not_copied():
    _, remaining_masks = run_prefill(create_static_clip([8, 12, 16, 20, 24, 28, 24, 20, 16, 12, 8]), HOLE)
    assert (remaining_masks == HOLE).all()


@pytest.mark.parametrize("speeds", [(3, 0), (0, 4)], ids=["pan", "moving mask"])
def test_pixels_that_other_frames_show_are_filled_as_without_detection(speeds):
    frames = np.stack([PHOTO[100:196, speeds[0] * index :][:, :160] for index in range(17)])
    masks = np.stack([np.roll(HOLE, speeds[1] * (index - 8), axis=1) for index in range(17)])
    expected, actual = (next(run_prefill(frames, masks, mode)) for mode in ("none", "prefill"))
    assert np.array_equal(actual, expected)
    assert compute_psnr(actual[masks], frames[masks]) > 25


@pytest.mark.parametrize("angle", np.random.default_rng(0).uniform(0, np.pi, 4))
def test_straight_edge_is_continued(angle):
    image = create_half_planes(angle)
    masked = np.float32(image * ~HOLE[..., None] / 255)
    continued, smooth = (255 * fill(masked, ~HOLE) for fill in (continue_edges, interpolate_hole))
    assert np.allclose(continued[~HOLE], image[~HOLE], atol=1e-3)
    assert compute_psnr(continued[HOLE], image[HOLE]) > compute_psnr(smooth[HOLE], image[HOLE]) + 5


@pytest.mark.parametrize("shape", [(1, 2), (3, 40), (17, 9)])
def test_one_known_pixel_fills_the_image(shape):
    known = np.zeros(shape, bool)
    known[0, 0] = True
    assert np.allclose(continue_edges(np.float32(np.dstack([known * 0.4] * 3)), known), 0.4, atol=1e-4)


def test_background_excludes_passing_objects_and_needs_a_static_camera():
    background = estimate_background(create_static_clip(range(0, 128, 2)))
    assert np.array_equal(background.image[~HOLE], create_static_clip([None])[0][~HOLE])
    assert estimate_background([PHOTO[100:196, left : left + 160] for left in range(0, 300, 6)]) is None


@pytest.mark.parametrize(
    ("model", "dtype"), [("wan-nano", np.uint8), pytest.param("tempco-nano", np.uint16, marks=pytest.mark.slow)]
)
def test_default_paint_continues_a_straight_edge(model, dtype):
    scale, masks = np.iinfo(dtype).max // 255, np.stack([HOLE] * 5)
    frames = np.stack([cv2.GaussianBlur(create_half_planes(0.6), (0, 0), 1)] * 5)
    guided, unguided = (
        compute_psnr(paint_arrays(frames.astype(dtype) * scale, masks, settings)[masks] / scale, frames[masks])
        for settings in ({"model": model, "prefill": None}, {"model": model, "prefill": "none"})
    )
    assert guided > unguided + 4


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "background"),
        ({"fast": True}, "background"),
        ({"adapter": "none"}, "prefill"),
        ({"prefill": "none"}, None),
        ({"defaults_version": 1}, None),
        ({"static_camera": "none"}, "none"),
    ],
)
def test_default_depends_on_the_weights_and_the_prefill(settings, expected):
    with open_painter(PaintConfig().updated(settings)) as painter:
        assert painter.config.static_camera == expected
        assert getattr(painter.prefill, "detects_static_camera", False) == (expected in ("prefill", "background"))
