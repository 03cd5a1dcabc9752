import itertools
import random
from copy import deepcopy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from longpaint import Blend, Flow, LongpaintError, Sampler, Timeline, WindowPlan
from longpaint.core.plugins import get_built_in_classes
from longpaint.sampling.noise import FreeNoise
from longpaint.sampling.sampler import STRATEGY_KINDS
from longpaint.sampling.settings import count_window_latents
from tests.sampling.support import build_strategy


def list_strategy_names(kind):
    return list(get_built_in_classes(STRATEGY_KINDS[kind]))


@st.composite
def generate_timelines(draw):
    window = draw(st.integers(1, 24))
    activity = draw(st.lists(st.sampled_from([0.0, 0.3, 1.0]), min_size=1, max_size=90))
    return Timeline(activity, window, draw(st.integers(0, window - 1)))


@pytest.mark.parametrize("name", list_strategy_names("windows"))
@given(timeline=generate_timelines(), step=st.integers(0, 50))
def test_plans_cover_every_latent(name, timeline, step):
    windows = build_strategy("windows", name).plan(timeline, step)
    assert set().union(*windows) == set(range(timeline.length))
    assert len(set(windows)) == len(windows)
    if timeline.length <= timeline.window:
        assert windows == [range(timeline.length)]
    elif name == "adaptive":
        assert max(map(len, windows)) <= timeline.window
    else:
        assert {len(window) for window in windows} == {timeline.window}
        assert all(a.stop - b.start >= timeline.overlap for a, b in itertools.pairwise(windows))


def test_every_strategy_combination_converges_to_the_target():
    """The flow is linear toward a target, so an omitted or misweighted latent causes an error."""
    rng, kinds = random.Random(0), ["solver", "blend", "windows", "join"]
    for choice in itertools.product(*map(list_strategy_names, kinds)):
        length, window = rng.randint(1, 30), rng.randint(1, 9)
        target = torch.arange(length, dtype=torch.float64).view(1, 1, -1, 1, 1)
        strategies = {kind: build_strategy(kind, name) for kind, name in zip(kinds, choice, strict=True)}
        sampler = Sampler(3, window, rng.randrange(window), **strategies)
        flow = Flow(lambda window, x, sigma, target=target: (x - target[:, :, window.start : window.stop]) / sigma)
        result = sampler.sample(flow, torch.zeros_like(target), [rng.random() for _ in range(length)])
        assert (result - target).abs().max() < 0.1, (choice, length, window)


@pytest.mark.parametrize("join", list_strategy_names("join"))
def test_sampling_resumes_from_any_state(join):
    sampler = Sampler(4, 5, 2, solver=build_strategy("solver", "unipc"), join=build_strategy("join", join))
    flow = Flow(lambda window, x, sigma: torch.sin(x.roll(1, 2) + sigma))
    x, activity = torch.randn(1, 1, 14, 1, 1, generator=torch.Generator().manual_seed(0)), [0.0] * 14
    states = [deepcopy(state) for state in sampler.advance(flow, x, activity)]
    for state in states[:-1]:
        assert torch.equal(list(sampler.advance(flow, x, activity, state))[-1].x, states[-1].x)


@pytest.mark.parametrize(
    ("join", "flows_forward", "flows_backward"),
    [("velocity", True, True), ("state", True, True), ("sequential", True, False), ("independent", False, False)],
)
def test_join_determines_the_direction_of_dependence_between_windows(join, flows_forward, flows_backward):
    sampler = Sampler(4, 4, 2, join=build_strategy("join", join))
    flow = Flow(lambda window, x, sigma: x.mean(2, keepdim=True).expand_as(x))
    for source, end, is_expected in ((0, -1, flows_forward), (-1, 0, flows_backward)):
        x = torch.zeros(1, 1, 6, 1, 1)
        x[:, :, source] = 1
        assert bool(sampler.sample(flow, x)[:, :, end] != 0) == is_expected


def test_shifting_windows_move_their_boundaries():
    timeline, plan = Timeline([0.0] * 60, 12, 2), build_strategy("windows", "shifting")
    assert len({plan.plan(timeline, step)[2].start for step in range(5)}) == 5


def test_adaptive_windows_shrink_and_overlap_more_at_high_activity():
    windows = build_strategy("windows", "adaptive").plan(Timeline([0.0] * 80 + [1.0] * 80, 20, 4), 0)
    assert (len(windows[1]), windows[0].stop - windows[1].start) == (20, 2)
    assert (len(windows[-2]), windows[-3].stop - windows[-2].start) == (10, 6)


@pytest.mark.parametrize("name", list_strategy_names("blend"))
@given(length=st.integers(1, 200), overlap=st.integers(0, 50))
def test_blend_weights_are_positive_and_symmetric(name, length, overlap):
    weights = build_strategy("blend", name).weights(length, overlap)
    assert weights.min() > 0
    torch.testing.assert_close(weights, weights.flip(0))


def test_blends_match_closed_forms():
    np.testing.assert_allclose(build_strategy("blend", "hamming").weights(21, 4), np.hamming(21), atol=1e-6)
    np.testing.assert_allclose(build_strategy("blend", "cosine").weights(4, 1), np.hanning(9)[1::2], atol=1e-6)
    assert build_strategy("blend", "ramp").weights(8, 3).tolist() == [0.25, 0.5, 0.75, 1, 1, 0.75, 0.5, 0.25]
    gaussian = build_strategy("blend", {"name": "gaussian", "width": 0.25}).weights(2, 0)
    np.testing.assert_allclose(gaussian, np.exp(-0.5), atol=1e-6)


@given(timeline=generate_timelines())
def test_freenoise_permutes_the_first_window_noise(timeline):
    noise = FreeNoise().latents(lambda index: index, timeline, seed=0)
    assert len(noise) == timeline.length
    for window in build_strategy("windows", "fixed").plan(timeline, 0):
        assert sorted(noise[window.start : window.stop]) == list(range(len(window)))


def test_window_frames_are_rounded_up_to_latents():
    assert (
        count_window_latents(81, 28, 4)
        == count_window_latents(78, 25, 4)
        == count_window_latents(81, None, 4)
        == (21, 7)
    )
    assert count_window_latents(1, None, 4) == (1, 0)
    with pytest.raises(LongpaintError, match="at most 8"):
        count_window_latents(9, 9, 4)


def test_errors_name_the_invalid_strategy():
    class IncompletePlan(WindowPlan):
        def plan(self, timeline, step):
            return [range(1, timeline.length)]

    class Hann(Blend):
        def weights(self, length, overlap):
            return torch.hann_window(length)

    with pytest.raises(LongpaintError, match="IncompletePlan"):
        Sampler(1, 4, 1, windows=IncompletePlan()).count_evaluations([0.0] * 9)
    with pytest.raises(LongpaintError, match="Hann"):
        Sampler(1, 4, 1, blend=Hann()).count_evaluations([0.0] * 9)
    with pytest.raises(LongpaintError, match="did you mean 'heun'"):
        build_strategy("solver", "huen")
    with pytest.raises(LongpaintError, match="subclass"):
        build_strategy("solver", "pathlib.Path")
