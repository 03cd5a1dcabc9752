"""The windowed sampler, composed of independent strategies."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Self

import torch
from torch import Tensor

from longpaint.core.errors import LongpaintError
from longpaint.core.hashing import compute_hash
from longpaint.core.plugins import build_plugin, check_result_shape, describe_plugin, is_built_in
from longpaint.sampling import unipc  # noqa: F401  (registers the solver)
from longpaint.sampling.blends import Blend, Hamming
from longpaint.sampling.focus import Everywhere, Focus
from longpaint.sampling.joins import Flow, Join, Problem, State, VelocityJoin
from longpaint.sampling.merging import Merger
from longpaint.sampling.noise import IndependentNoise, Noise
from longpaint.sampling.schedules import shift_sigma
from longpaint.sampling.settings import SamplerSettings, count_window_latents
from longpaint.sampling.smoothing import NoSmoothing, Smoothing
from longpaint.sampling.solvers import Euler, Solver, Step
from longpaint.sampling.windows import FixedWindows, Timeline, WindowPlan

STRATEGY_KINDS: dict[str, type] = {
    "solver": Solver,
    "blend": Blend,
    "windows": WindowPlan,
    "join": Join,
    "noise": Noise,
    "smoothing": Smoothing,
    "focus": Focus,
}
"""The base class for each key of `SamplerSettings` that names a plugin."""


@dataclass(frozen=True)
class Sampler:
    """Integrates a shot's latents from noise, in overlapping temporal windows.

    Args:
        steps: The number of solver steps.
        window: The window length in latents. The setting `sampler.window` is in frames.
        overlap: The number of latents that adjacent windows share, less than `window`.
        shift: Above 1, the schedule has more steps at high noise levels.
        start: The first σ.
        solver: The ODE solver.
        blend: The weights of overlapping windows.
        windows: The window ranges at each step.
        join: When windows are merged.
        noise: The arrangement of the initial noise.
        smoothing: The correction that follows blending.
        focus: The tokens that the model computes.
    """

    steps: int
    window: int
    overlap: int
    shift: float = 1.0
    start: float = 1.0
    solver: Solver = field(default_factory=Euler)
    blend: Blend = field(default_factory=Hamming)
    windows: WindowPlan = field(default_factory=FixedWindows)
    join: Join = field(default_factory=VelocityJoin)
    noise: Noise = field(default_factory=IndependentNoise)
    smoothing: Smoothing = field(default_factory=NoSmoothing)
    focus: Focus = field(default_factory=Everywhere)

    def __post_init__(self) -> None:
        if not 0 <= self.overlap < self.window:
            raise LongpaintError(f"an overlap of {self.overlap} latents does not fit a window of {self.window}")

    @classmethod
    def from_settings(cls, settings: SamplerSettings, time_stride: int) -> Self:
        """Build a sampler from `settings` whose defaults are resolved."""
        assert settings.steps and settings.window and settings.shift
        sampler = cls(
            settings.steps,
            *count_window_latents(settings.window, settings.overlap, time_stride),
            settings.shift,
            min(1.0, shift_sigma(settings.strength, settings.shift)) if settings.strength else settings.start or 1.0,
            **{
                key: build_plugin(base, f"sampler.{key}", getattr(settings, key))
                for key, base in STRATEGY_KINDS.items()
            },
        )
        return sampler.fit_to_budget(settings.evaluations) if settings.evaluations else sampler

    def fit_to_budget(self, evaluations: int) -> Self:
        """Return the sampler with the most steps that take at most `evaluations` evaluations per window."""
        steps = evaluations
        while (evaluation_count := replace(self, steps=steps).count_evaluations([0.0])) > evaluations:
            if steps == 1:
                raise LongpaintError(
                    f"sampler.evaluations: one step of this solver takes {evaluation_count}; allow more"
                )
            steps = min(steps - 1, steps * evaluations // evaluation_count + 1)
        return replace(self, steps=steps)

    def create_timeline(self, activity: Sequence[float]) -> Timeline:
        return Timeline(activity, self.window, self.overlap)

    def advance(
        self, flow: Flow, x: Tensor, activity: Sequence[float], resume: State | None = None, seed: int = 0
    ) -> Iterable[State]:
        """Integrate x from σ = `start` to 0, yielding states that `resume` accepts. `seed` is for the solver."""
        timeline = self.create_timeline(activity)
        sigmas = self.solver.sigmas(self.steps, self.shift, self.start)
        weights = cache(lambda length: self._compute_weights(length).to(x))
        merger = partial(Merger, x, weights=weights, smoothing=self.smoothing)
        problem = Problem(flow, x, self.solver, sigmas, partial(self.plan_windows, timeline), merger, seed)
        error = "must yield State objects whose x has the shape of the initial latents"
        states, state = self.join.advance(problem, resume or State(x)), resume
        for state in states if isinstance(states, Iterable) else ():
            if not isinstance(state, State) or getattr(state.x, "shape", None) != x.shape:
                raise LongpaintError(f"sampler.join: {describe_plugin(self.join)} {error}")
            yield state
        if state is None:
            raise LongpaintError(f"sampler.join: {describe_plugin(self.join)} {error}")

    def sample(self, flow: Flow, x: Tensor, activity: Sequence[float] | None = None, seed: int = 0) -> Tensor:
        """Integrate from σ = `start` to 0.

        Args:
            flow: The model.
            x: The initial latents (B, C, t, h, w).
            activity: t values for `Timeline.activity`. By default, zeros.
            seed: The seed of a stochastic solver's noise.

        Returns:
            The clean latents (B, C, t, h, w).
        """
        return deque(self.advance(flow, x, activity or [0.0] * x.shape[2], seed=seed), maxlen=1)[0].x

    def count_evaluations(self, activity: Sequence[float]) -> int:
        """Count the velocity calls in a dry run, which also validates the strategies."""
        call_count = 0

        def velocity(window: range, x: Tensor, sigma: float) -> Tensor:
            nonlocal call_count
            call_count += 1
            return x

        x = torch.ones(1, 1, len(activity), 1, 1)
        first_step = Step(self.solver.sigmas(self.steps, self.shift, self.start), 0, {})
        check_result_shape(self.solver.step, self.solver.step(lambda x, sigma: x, x.clone(), first_step), x.shape)
        self.sample(Flow(velocity), x, activity)
        return call_count

    def plan_windows(self, timeline: Timeline, step: int) -> list[range]:
        plan = self.windows.plan(timeline, step)
        windows = list(plan) if isinstance(plan, Iterable) else []
        are_ranges = all(isinstance(window, range) and window and window.step == 1 for window in windows)
        if not are_ranges or set().union(*windows) != set(range(timeline.length)):
            raise LongpaintError(
                f"sampler.windows: {describe_plugin(self.windows)} must return contiguous ranges that cover "
                f"latents 0 to {timeline.length - 1} and no others"
            )
        return sorted(windows, key=lambda window: window.start)

    def hash_layout(self, activity: Sequence[float]) -> str:
        """Hash the window ranges and blend weights. Different `window` and `overlap` values can give the same hash."""
        if type(self.noise) is not IndependentNoise or not is_built_in(type(self.join)):
            return compute_hash(self.window, self.overlap)
        timeline, steps = (
            self.create_timeline(activity),
            len(self.solver.sigmas(self.steps, self.shift, self.start)) - 1,
        )
        plans = [[(window.start, len(window)) for window in self.plan_windows(timeline, step)] for step in range(steps)]
        lengths = sorted({length for plan in plans for _, length in plan})
        return compute_hash(plans, [self._compute_weights(length).tolist() for length in lengths])

    def _compute_weights(self, length: int) -> Tensor:
        weights = self.blend.weights(length, self.overlap)
        weights = torch.as_tensor(() if weights is None else weights)
        if weights.shape != (length,) or not (weights.isfinite() & (weights > 0)).all():
            raise LongpaintError(f"sampler.blend: {describe_plugin(self.blend)} must return {length} positive weights")
        return weights.view(1, 1, -1, 1, 1)
