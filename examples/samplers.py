"""One plugin for each part of the sampler. Lengths count latents, and tensors are (B, C, time, h, w).

Run the ablation from the repository root: longpaint compare examples/samplers.yaml --data CLIPS
"""

import math
from functools import partial

import torch
from torch.nn import functional as F

from longpaint import Blend, Focus, Join, Noise, Smoothing, Solver, State, WindowPlan


class TwoStageSolver(Solver):
    """A second-order Runge-Kutta method. `alpha` = 1/2 is the midpoint rule, and 2/3 is Ralston's method."""

    def __init__(self, alpha=2 / 3):
        if not 0 < alpha < 1:  # at 1, the last step would evaluate the velocity at sigma = 0
            raise ValueError(f"alpha must be between 0 and 1, not {alpha}")
        self.alpha = alpha

    def step(self, velocity, x, step):
        k1 = velocity(x, step.sigma)
        k2 = velocity(x + self.alpha * step.h * k1, step.sigma + self.alpha * step.h)
        return x + step.h * torch.lerp(k1, k2, 1 / (2 * self.alpha))


class KaiserBlend(Blend):
    """A Kaiser window: uniform at `beta` = 0, and narrower as `beta` grows."""

    def __init__(self, beta=6.0):
        self.beta = beta

    def weights(self, length, overlap):
        return torch.kaiser_window(length, periodic=False, beta=self.beta)


class DenseStartWindows(WindowPlan):
    """Halves the stride in the first `step_count` solver steps, which decide the coarse structure."""

    def __init__(self, step_count=1):
        self.step_count = step_count

    def plan(self, timeline, step):
        stride = math.ceil(timeline.stride / 2) if step < self.step_count else timeline.stride
        starts = range(0, max(0, timeline.length - timeline.window) + stride, stride)
        return [timeline.fit(start, timeline.window) for start in starts]


class NearestWindowJoin(Join):
    """Does not blend: each latent takes the velocity of the window whose center is nearest."""

    def advance(self, problem, state):
        for index in range(state.done, len(problem.sigmas) - 1):
            step = problem.create_step(index, dict(state.memory))
            velocity = partial(self.compute_velocity, problem.flow, problem.windows(index))
            state = State(problem.solver.step(velocity, state.x, step), step.memory, index + 1)
            yield state  # an interrupted paint resumes from the last state

    def compute_velocity(self, flow, windows, x, sigma):
        result, distances = torch.empty_like(x), [math.inf] * x.shape[2]
        for window in windows:
            velocity = flow.velocity(window, x[:, :, window.start : window.stop], sigma)
            for offset, index in enumerate(window):
                if (distance := abs(offset - (len(window) - 1) / 2)) < distances[index]:
                    result[:, :, index], distances[index] = velocity[:, :, offset], distance
        return result


class CorrelatedNoise(Noise):
    """Noise of unit variance, in which consecutive latents have this `correlation`."""

    def __init__(self, correlation=0.5):
        self.correlation = correlation

    def latents(self, draw, timeline, seed):
        noise = [draw(0)]
        for index in range(1, timeline.length):
            noise.append(self.correlation * noise[-1] + math.sqrt(1 - self.correlation**2) * draw(index))
        return noise


class SplitSmoothing(Smoothing):
    """Where blending added a jump, moves the latents on both sides toward each other by `strength` of it."""

    def __init__(self, strength=0.3):
        self.strength = strength

    def refine(self, blended, excess):
        return blended + self.strength * F.pad(excess, (0, 0, 0, 0, 1, 1)).diff(dim=2)


class RowFocus(Focus):
    """Computes only the token rows within `margin` of a hole, which suits subtitles."""

    def __init__(self, margin=1):
        self.margin = margin

    def keep(self, holes):
        rows = F.max_pool1d(holes.any(dim=1)[None].float(), 2 * self.margin + 1, 1, self.margin)[0] > 0
        return rows[:, None].expand_as(holes).clone()
