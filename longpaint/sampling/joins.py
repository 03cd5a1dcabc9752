"""Joins: when windows are merged. That is at every evaluation, after every step, or after sampling."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor

from longpaint.core.plugins import register
from longpaint.sampling.merging import Merger, slice_window
from longpaint.sampling.solvers import Solver, Step, Velocity


@dataclass(frozen=True)
class Flow:
    """The sampler's interface to a model.

    Args:
        velocity: Maps (window, its latents (B, C, len(window), h, w), σ) to dx/dσ, of the latents' shape.
        settle: Called with (window, its final latents), which the model may then treat as known.
        map: Applies a function to independent windows, possibly on several devices, and preserves their order.
    """

    velocity: Callable[[range, Tensor, float], Tensor]
    settle: Callable[[range, Tensor], None] = lambda window, latents: None
    map: Callable[[Callable[[range], Any], Sequence[range]], Iterable[Any]] = map


@dataclass(frozen=True)
class State:
    """The state from which sampling resumes.

    Args:
        x: The shot's latents (B, C, t, h, w).
        memory: Other tensors that the join needs, such as the solver's history.
        done: The number of completed steps or windows.
    """

    x: Tensor
    memory: dict[str, Tensor] = field(default_factory=dict)
    done: int = 0


@dataclass(frozen=True)
class Problem:
    """One shot's initial value problem, and the strategies that solve it.

    Args:
        flow: The model.
        initial: The latents (B, C, t, h, w) at `sigmas[0]`.
        solver: The ODE solver.
        sigmas: The noise levels, descending to 0.
        windows: Maps a step index to that step's windows, as ranges of latent indices.
        merger: Creates the `Merger` that blends these windows' results.
        seed: The shot's seed, for stochastic solvers.
    """

    flow: Flow
    initial: Tensor
    solver: Solver
    sigmas: Sequence[float]
    windows: Callable[[int], list[range]]
    merger: Callable[[list[range]], Merger]
    seed: int = 0

    def create_step(self, index: int, memory: dict[str, Tensor], first_latent: int = 0) -> Step:
        """Return the solver's argument for step `index`, on latents that start at `first_latent` of the shot."""
        return Step(self.sigmas, index, memory, self.seed, first_latent)

    def each(self, compute: Callable[[range], Any], windows: list[range]) -> Iterator[tuple[range, Any]]:
        """Yield (window, `compute(window)`) pairs through `flow.map`."""
        return zip(windows, self.flow.map(compute, windows), strict=True)

    def solve(self, velocity: Velocity, x: Tensor, first_latent: int = 0) -> Tensor:
        """Integrate `x`, which starts at `first_latent` of the shot, over all of `sigmas`."""
        memory: dict[str, Tensor] = {}
        for index in range(len(self.sigmas) - 1):
            x = self.solver.step(velocity, x, self.create_step(index, memory, first_latent))
        return x


class Join(ABC):
    """Determines when overlapping windows are merged. Select one with `sampler.join`."""

    @abstractmethod
    def advance(self, problem: Problem, state: State) -> Iterable[State]:
        """Sample from `state` to σ = 0.

        Args:
            problem: The model, solver, schedule and windows.
            state: The initial state, or one that an earlier call yielded.

        Yields:
            States from which sampling can resume. The last one's `x` (B, C, t, h, w) is the result.
        """


@register("velocity")
class VelocityJoin(Join):
    """One solver integrates the entire shot with blended velocities, which preserves its order of convergence."""

    def advance(self, problem: Problem, state: State) -> Iterator[State]:
        def compute_blended_velocity(windows: list[range], x: Tensor, sigma: float) -> Tensor:
            sums = (merger := problem.merger(windows)).start()
            for window, v in problem.each(lambda w: problem.flow.velocity(w, slice_window(x, w), sigma), windows):
                merger.add(sums, window, v)
            return merger.finish(sums)

        for index in range(state.done, len(problem.sigmas) - 1):
            step = problem.create_step(index, dict(state.memory))
            x = problem.solver.step(partial(compute_blended_velocity, problem.windows(index)), state.x, step)
            state = State(x, step.memory, index + 1)
            yield state


@register("state")
class StateJoin(Join):
    """As in the co-denoising paper: each window takes a full solver step, and the resulting states are blended."""

    def advance(self, problem: Problem, state: State) -> Iterator[State]:
        def step_window(state: State, window: range) -> State:
            memory = {name: slice_window(value, window).clone() for name, value in state.memory.items()}
            step = problem.create_step(state.done, memory, window.start)
            x = problem.solver.step(partial(problem.flow.velocity, window), slice_window(state.x, window).clone(), step)
            return State(x, memory)

        for index in range(state.done, len(problem.sigmas) - 1):
            merger = problem.merger(windows := problem.windows(index))
            sums, memory_sums = merger.start(), defaultdict[str, dict[str, Tensor]](merger.start)
            for window, window_state in problem.each(partial(step_window, state), windows):
                merger.add(sums, window, window_state.x)
                for name, value in window_state.memory.items():
                    merger.add(memory_sums[name], window, value)
            state = State(
                merger.finish(sums), {name: merger.finish(parts) for name, parts in memory_sums.items()}, index + 1
            )
            yield state


@register("independent")
class IndependentJoin(Join):
    """A baseline: windows are sampled independently, and overlaps are cross-faded at the end."""

    def advance(self, problem: Problem, state: State) -> Iterator[State]:
        def solve_window(window: range) -> Tensor:
            velocity = partial(problem.flow.velocity, window)
            return problem.solve(velocity, slice_window(problem.initial, window), window.start)

        merger = problem.merger(windows := problem.windows(0))
        sums = state.memory or merger.start()
        for done, (window, x) in enumerate(problem.each(solve_window, windows[state.done :]), state.done + 1):
            merger.add(sums, window, x)
            yield State(state.x, sums, done) if done < len(windows) else State(merger.finish(sums), done=done)


@register("sequential")
class SequentialJoin(Join):
    """A baseline: windows are sampled in order, each conditioned on its overlap with the previous one."""

    def advance(self, problem: Problem, state: State) -> Iterator[State]:
        def compute_continuation_velocity(window: range, final_latents: Tensor, x: Tensor, sigma: float) -> Tensor:
            count = final_latents.shape[2]
            new_velocity = problem.flow.velocity(window, x, sigma)[:, :, count:]
            return torch.cat([(x[:, :, :count] - final_latents) / sigma, new_velocity], dim=2)

        result, end = state.x.clone(), 0
        for index, window in enumerate(problem.windows(0)):
            overlap = range(window.start, min(end, window.stop))
            final_latents = slice_window(result, overlap)
            problem.flow.settle(overlap, final_latents)
            if index >= state.done:
                velocity = partial(compute_continuation_velocity, window, final_latents)
                x = problem.solve(velocity, slice_window(problem.initial, window), window.start)
                slice_window(result, window)[:, :, len(overlap) :] = x[:, :, len(overlap) :]
                yield State(result, done=index + 1)
            end = max(end, window.stop)
