"""Settings for sampling. Those left unset take the model's defaults."""

import math
from typing import Annotated, Self

from pydantic import model_validator

from longpaint.core.errors import LongpaintError
from longpaint.core.ranges import Range
from longpaint.core.settings import OptionalPlugin, Plugin, Settings, Tag


class SamplerSettings(Settings):
    solver: OptionalPlugin = None
    """euler, heun, heun-paper, midpoint, rk4, multistep, unipc or your own class."""
    steps: Annotated[int | None, Range(1, 1000)] = None
    """Solver steps."""
    evaluations: Annotated[int | None, Range(1, 4000)] = None
    """Instead of steps: take as many as fit in this many evaluations per window."""
    shift: Annotated[float | None, Range(0.01, 100)] = None
    """Above 1, the schedule spends more steps near noise."""
    start: Annotated[float | None, Range(0.01, 1)] = None
    """The first sigma. The default is 1, or 0.92 for masked-latent and zeroed-latent adapters."""
    strength: Annotated[float | None, Range(0.01, 1), Tag.UNHASHED_DEFAULT] = None
    """Instead of start: the first sigma before the shift, as DiffSynth's denoising_strength and ComfyUI's denoise."""
    guidance: Annotated[float | None, Range(1, 100)] = None
    """Classifier-free guidance scale; 1 is off."""
    low_noise_guidance: Annotated[float | None, Range(1, 100), Tag.UNHASHED_DEFAULT] = None
    """For a model with two experts: the guidance scale of the low-noise one. The default is 'guidance' if that is
    set, and otherwise the model's."""
    guidance_until: Annotated[float, Range(0, 1)] = 0.0
    """Below this sigma, leave out guidance and its second pass."""
    guidance_interval: Annotated[int, Range(1, 1000), Tag.UNHASHED_DEFAULT] = 1
    """Compute the unconditional branch in one of this many passes of a window, and reuse it in the others."""
    step_cache: Annotated[float, Range(0, 10), Tag.UNHASHED_DEFAULT] = 0.0
    """Reuse a window's last model output until its estimated relative change exceeds this. 0 is off."""
    windows: OptionalPlugin = None
    """fixed, shifting, adaptive or your own class."""
    window: Annotated[int | None, Range(1, 4093)] = None
    """Frames in a window, rounded up to whole latents of the model."""
    overlap: Annotated[int | None, Range(0, 4092)] = None
    """Frames that adjacent windows share, rounded up to whole latents. The default is about a third of the window."""
    blend: Plugin = "hamming"
    """uniform, hamming, cosine, ramp, gaussian or your own class."""
    join: Plugin = "velocity"
    """When windows are merged: velocity, state, independent, sequential or your own class."""
    noise: Plugin = "independent"
    """independent, freenoise or your own class."""
    smoothing: OptionalPlugin = None
    """What follows the blending of windows: none, iterative or your own class."""
    focus: Plugin = "everywhere"
    """Where the model computes: everywhere, near (the holes) or your own class."""

    @model_validator(mode="after")
    def _check_start(self) -> Self:
        if self.start and self.strength:
            raise ValueError("start and strength both set the first sigma; set one of them to null")
        return self


def count_window_latents(window: int, overlap: int | None, time_stride: int) -> tuple[int, int]:
    """Convert a window and an overlap from frames to latents. `time_stride`·n + 1 frames make n + 1 latents."""
    window_latents = 1 + math.ceil((window - 1) / time_stride)
    overlap_latents = (window_latents + 1) // 3 if overlap is None else math.ceil(overlap / time_stride)
    if overlap_latents >= window_latents:
        raise LongpaintError(
            f"sampler.overlap: {overlap} frames is too many for a window of {window}; "
            f"use at most {time_stride * (window_latents - 1)}"
        )
    return window_latents, overlap_latents
