import math
from dataclasses import replace

import pytest
import torch
from diffusers import UniPCMultistepScheduler

from longpaint import Flow, LongpaintError, Sampler
from tests.sampling.support import build_strategy

LENGTH, WINDOW, OVERLAP = 11, 5, 2
ORDERS = {"euler": 1, "heun": 2, "heun-paper": 1, "midpoint": 2, "rk4": 4, "multistep": 2}


def create_sampler(solver, steps, join="velocity", **changes):
    strategies = {"solver": build_strategy("solver", solver), "join": build_strategy("join", join)}
    return replace(Sampler(steps, WINDOW, OVERLAP, **strategies), **changes)


def create_coupled_flow(growth=1):
    """Return the flow v = (1 + growth·σ)·A·x, where A mixes a window's latents, x, and the exact blended solution."""
    generator = torch.Generator().manual_seed(0)
    mixing = torch.randn(WINDOW, WINDOW, generator=generator, dtype=torch.float64) / 2
    x = torch.randn(1, 1, LENGTH, 1, 1, generator=generator, dtype=torch.float64)
    weights = 0.54 - 0.46 * torch.cos(2 * math.pi * torch.arange(WINDOW, dtype=torch.float64) / (WINDOW - 1))
    blended_matrix, weight_sum = (
        torch.zeros(LENGTH, LENGTH, dtype=torch.float64),
        torch.zeros(LENGTH, dtype=torch.float64),
    )
    for start in (0, 3, 6):
        span = slice(start, start + WINDOW)
        blended_matrix[span, span] += weights[:, None] * mixing
        weight_sum[span] += weights
    exact = torch.linalg.matrix_exp(-(1 + growth / 2) * blended_matrix / weight_sum[:, None]) @ x.flatten()

    def compute_velocity(window, x, sigma):
        assert sigma > 0
        return (1 + growth * sigma) * (mixing @ x.flatten()).view_as(x)

    return Flow(compute_velocity), x, exact


def measure_convergence_order(solver, join="velocity", steps=64, growth=1):
    flow, x, exact = create_coupled_flow(growth)
    coarse, fine = (
        (create_sampler(solver, n, join).sample(flow, x).flatten() - exact).norm() for n in (steps // 2, steps)
    )
    return math.log2(coarse / fine)


@pytest.mark.parametrize(("solver", "order"), ORDERS.items())
def test_order_of_convergence_through_windows(solver, order):
    assert measure_convergence_order(solver, steps=16 if solver == "rk4" else 64) == pytest.approx(order, abs=0.25)


def test_unipc_is_second_order_for_a_time_independent_velocity():
    assert measure_convergence_order("unipc", steps=128, growth=0) == pytest.approx(2, abs=0.25)


def test_state_join_reduces_heun_to_first_order():
    assert measure_convergence_order("heun", "state") == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("solver", ["euler", "multistep", "unipc"])
def test_joins_agree_for_one_stage_solvers(solver):
    flow, x, _ = create_coupled_flow()
    torch.testing.assert_close(
        create_sampler(solver, 6, "state").sample(flow, x), create_sampler(solver, 6).sample(flow, x)
    )


def test_paper_heun_equals_euler_at_twice_the_steps():
    flow, x, _ = create_coupled_flow()
    torch.testing.assert_close(
        create_sampler("heun-paper", 4).sample(flow, x), create_sampler("euler", 8).sample(flow, x)
    )


@pytest.mark.parametrize(("steps", "shift"), [(1, 3), (2, 5), (3, 8), (20, 5), (50, 16)])
def test_unipc_matches_diffusers(steps, shift):
    def compute_velocity(window, x, sigma):
        return torch.sin(x + 3 * sigma) + x.roll(1, 2) / 3

    x = torch.randn(1, 2, 4, 3, 3, generator=torch.Generator().manual_seed(0))
    scheduler = UniPCMultistepScheduler(prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=shift)
    scheduler.set_timesteps(steps)
    expected = x
    for timestep in scheduler.timesteps:
        expected = scheduler.step(compute_velocity(None, expected, timestep / 1000), timestep, expected).prev_sample
    actual = create_sampler("unipc", steps, shift=shift).sample(Flow(compute_velocity), x)
    torch.testing.assert_close(actual, expected, atol=2e-5, rtol=0)


@pytest.mark.parametrize(("solver", "steps"), [("euler", 16), ("heun", 8), ("midpoint", 8), ("rk4", 4), ("unipc", 16)])
def test_evaluation_budget_maximizes_the_step_count(solver, steps):
    assert create_sampler(solver, 1).fit_to_budget(16).steps == steps


def test_a_budget_below_one_step_is_refused():
    with pytest.raises(LongpaintError, match="takes 3"):
        create_sampler("rk4", 1).fit_to_budget(2)


def test_a_schedule_starts_at_the_chosen_sigma():
    sigmas = create_sampler("euler", 1).solver.sigmas(4, 5.0, 0.7)
    assert sigmas[0] == pytest.approx(0.7)
    assert sigmas == sorted(sigmas, reverse=True)
    assert sigmas[-1] == 0
