"""The crop that follows a small hole."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from longpaint.pipeline.footage import Footage
from longpaint.pipeline.zoom import Zoom


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.sampled_from([(64, 48), (200, 120), (90, 250)]))
def test_the_crop_contains_the_hole_and_hides_its_pixels(seed, size):
    rng, masks = np.random.default_rng(seed), np.zeros((6, *size[::-1]), bool)
    width, height = rng.integers(1, 30, 2)
    corners = np.linspace(*rng.integers(0, np.subtract(size, (width, height)) + 1, (2, 2)), 5).astype(int)
    for mask, (left, top) in zip(masks[1:], corners, strict=True):
        mask[top : top + height, left : left + width] = True
    frames = np.where(masks[..., None], 255, np.full(3, 100)).astype(np.uint8)
    if zoom := Zoom.from_footage(Footage.from_arrays(frames, masks), (96, 64), 34):
        crops = list(zoom.crop_footage())
        assert all((frame[~mask] == 100).all() and frame.max() <= 100 for frame, mask in crops)
        results = np.stack(list(zoom.paste_results(np.full_like(frame, 7) for frame, _ in crops)))
        assert np.array_equal(results, np.where(masks[..., None], 7, frames))


def test_a_small_hole_is_enlarged_and_a_border_is_not():
    frames, mask = np.zeros((2, 360, 640, 3), np.uint8), np.zeros((360, 640), bool)
    mask[:20, -20:] = True
    [(_, crop_mask), _] = Zoom.from_footage(Footage.from_arrays(frames, mask), (96, 64), 34).crop_footage()
    assert crop_mask.shape == (64, 96)
    assert 34**2 <= crop_mask.sum() <= 37**2
    assert Zoom.from_footage(Footage.from_arrays(frames, ~mask), (96, 64), 34) is None
