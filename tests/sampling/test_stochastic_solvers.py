import pytest
import torch

from longpaint import Footage, PaintConfig, Solver, Step, open_painter
from longpaint.sampling.joins import Flow
from longpaint.sampling.sampler import Sampler
from tests.helpers import render_scene
from tests.sampling.support import build_strategy

FLOW, LENGTH = Flow(lambda window, x, sigma: x), 9
INITIAL = torch.zeros(1, 4, LENGTH, 16, 16)


class GeneratorSolver(Solver):
    def step(self, velocity, x, step):
        return x + step.h * velocity(x, step.sigma) + torch.randn(x.shape, generator=step.generator)


class RandomWalk(Solver):
    def step(self, velocity, x, step):
        return x + step.draw_noise(x)


@pytest.mark.parametrize("solver", [GeneratorSolver(), RandomWalk()], ids=["generator", "draw_noise"])
@pytest.mark.parametrize("join", ["velocity", "state", "independent", "sequential"])
def test_result_depends_on_the_seed_and_not_on_resuming_or_window_order(join, solver):
    sampler = Sampler(3, 4, 2, solver=solver, join=build_strategy("join", join))
    expected = sampler.sample(FLOW, INITIAL, seed=1)
    first_state = next(iter(sampler.advance(FLOW, INITIAL, [0.0] * LENGTH, seed=1)))
    # Other processes compute a step's windows in another order.
    reversed_flow = Flow(FLOW.velocity, map=lambda compute, windows: list(map(compute, windows[::-1]))[::-1])
    *_, resumed = sampler.advance(reversed_flow, INITIAL, [0.0] * LENGTH, first_state, seed=1)
    assert torch.equal(resumed.x, expected)
    assert not torch.allclose(sampler.sample(FLOW, INITIAL, seed=2), expected)


@pytest.mark.parametrize("join", ["state", "independent", "sequential"])
def test_drawn_noise_keeps_its_variance_in_overlaps(join):
    result = Sampler(4, 4, 2, solver=RandomWalk(), join=build_strategy("join", join)).sample(FLOW, INITIAL)
    torch.testing.assert_close(result, Sampler(4, LENGTH, 0, solver=RandomWalk()).sample(FLOW, INITIAL))
    torch.testing.assert_close(result.var((0, 1, 3, 4)), torch.full((LENGTH,), 4.0), atol=0.6, rtol=0)


def test_draws_differ_by_step_window_and_index():
    steps = [Step([1, 0.5, 0], index, {}, 0, first_latent) for index in (0, 1) for first_latent in (0, 2)]
    draws = [torch.randn(1, generator=step.generator) for step in steps for _ in range(2)]
    draws += [step.draw_noise(INITIAL, index)[0, 0, 0, 0, 0] for step in steps for index in range(2)]
    assert len(set(map(float, draws))) == 16


def test_paint_seed_reaches_the_solver():
    class NoiseOnly(Solver):
        def step(self, velocity, x, step):
            return step.draw_noise(x)

    def sample_latents(seed):
        with open_painter(PaintConfig(prefill="none", seed=seed), sampler=Sampler(1, 2, 0, solver=NoiseOnly())) as p:
            footage = Footage.from_arrays(render_scene(1, (32, 32)), torch.ones(32, 32, dtype=bool).numpy())
            return next(p.sample_shots(p.analyze_footage(footage))).latents

    assert torch.equal(sample_latents(1), sample_latents(1))
    assert not torch.equal(sample_latents(1), sample_latents(2))
