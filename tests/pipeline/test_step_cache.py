import numpy as np
import pytest
import torch

from longpaint.pipeline.step_cache import StepCache
from tests.helpers import create_box_masks, render_scene
from tests.pipeline.support import paint_and_count

HOLES = torch.tensor([[True, False]])


def integrate_windows(cache, targets, step_count=40):
    """Solve dx/dσ = -x with Euler steps in interleaved windows. The unconditional branch differs by the target."""
    states, calls = {key: torch.full((1, 2), float(target)) for key, target in targets.items()}, []
    for index in range(step_count):
        for key, x in states.items():

            def compute(prompts, key=key, x=x):
                calls.append(len(prompts))
                return torch.cat([-x, -x - targets[key]])[: len(prompts)]

            branches = cache.compute_branches(key, x, 1 - index / step_count, HOLES, ["a", "b"], compute)
            torch.testing.assert_close(branches[0] - branches[1], torch.full((2,), float(targets[key])))
            states[key] = x - branches[:1] / step_count
    return {key: float(x[0, 0]) for key, x in states.items()}, calls


def test_skipped_passes_keep_the_error_below_the_threshold():
    results, calls = integrate_windows(StepCache(0.1, 1), {"a": 1})
    assert len(calls) < 15
    assert results["a"] == pytest.approx(np.e, rel=0.1)


def test_the_unconditional_branch_is_computed_at_the_interval():
    results, calls = integrate_windows(StepCache(0, 3), {"a": 1}, step_count=7)
    assert calls == [2, 1, 1, 2, 1, 1, 2]
    assert results["a"] == pytest.approx((1 + 1 / 7) ** 7)


def test_interleaved_windows_equal_separate_ones():
    targets = {"a": 1, "b": -5}
    together, _ = integrate_windows(StepCache(0.1, 2), targets)
    assert together == {key: integrate_windows(StepCache(0.1, 2), {key: targets[key]})[0][key] for key in targets}


def test_shifting_windows_leave_no_state_behind():
    cache, x = StepCache(0.1, 2), torch.ones(1, 2)
    for step in range(20):
        for start in range(3):
            cache.compute_branches((step, start), x, 1 - step / 20, HOLES, ["a"], lambda _: x)
    assert len(cache.states) == 3


def test_painting_counts_only_the_passes_that_ran(tiny_wan):
    frames = render_scene(9, (32, 32))
    sampler = {"solver": "euler", "steps": 4, "window": 5, "overlap": 4}
    counts = [
        paint_and_count(
            frames, create_box_masks(frames), {"model": tiny_wan, "prompt": "a", "sampler": sampler | changes}
        )[1]
        for changes in ({"guidance_interval": 2}, {"step_cache": 10})
    ]
    assert counts == [2 * (2 + 1 + 2 + 1), 2 * (2 + 2)]
