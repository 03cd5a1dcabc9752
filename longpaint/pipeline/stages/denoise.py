"""Sample one shot's latents from noise."""

from collections.abc import Callable
from dataclasses import dataclass

import psutil
import torch
from torch import Tensor

from longpaint.core.distributed import get_world_size, map_across_ranks
from longpaint.core.errors import LongpaintError, NotFiniteError
from longpaint.core.hashing import derive_seed
from longpaint.core.plugins import describe_plugin
from longpaint.models.geometry import LatentGeometry
from longpaint.pipeline.checkpoint import SamplerCheckpoint
from longpaint.pipeline.shot_detection import Shot
from longpaint.pipeline.velocity_field import VelocityField
from longpaint.sampling.joins import Flow, State
from longpaint.sampling.noise import draw_frame_noise
from longpaint.sampling.sampler import Sampler

LATENT_COPY_COUNT = 10
"""Approximately how many shot-sized tensors sampling holds on the host."""


@dataclass(frozen=True)
class DenoisedShot:
    latents: Tensor
    """(1, C, t, h, w)."""
    forward_pass_count: int = 0
    flops: int = 0


@torch.no_grad()
def denoise_shot(
    shot: Shot,
    field: VelocityField,
    sampler: Sampler,
    seed: int,
    on_evaluation: Callable[[int], None],
    checkpoint: SamplerCheckpoint | None = None,
    distributed: bool = False,
) -> DenoisedShot:
    """`on_evaluation` gets the evaluation count. With `distributed`, torchrun's processes share the windows."""
    initial = _create_initial_latents(shot, field, sampler, seed)
    state, evaluation_count = (checkpoint and checkpoint.load()) or (State(initial), 0)

    def compute_velocity(window: range, x: Tensor, sigma: float) -> Tensor:
        nonlocal evaluation_count
        velocity = field.compute_velocity(window, x, sigma)
        on_evaluation(evaluation_count := evaluation_count + (get_world_size() if distributed else 1))
        return velocity

    flow = Flow(compute_velocity, field.mark_known, map_across_ranks if distributed else map)
    states = sampler.advance(flow, initial, shot.activity, state, derive_seed("solver", seed, shot.frames.start))
    for state in states:
        if not state.x.sum().isfinite():
            raise NotFiniteError("the model gave values that are not finite; check the adapter, or use float32")
        if checkpoint:
            checkpoint.save(state, evaluation_count)
    if checkpoint:
        checkpoint.save(state, evaluation_count, is_final=True)
    return DenoisedShot(state.x, field.forward_pass_count, field.flops)


def check_host_memory(shot: Shot, working_size: tuple[int, int], geometry: LatentGeometry) -> None:
    latent_values = geometry.channels * working_size[0] * working_size[1] / geometry.space_stride**2
    required_bytes = LATENT_COPY_COUNT * torch.float32.itemsize * len(shot.activity) * latent_values
    if required_bytes > (total_bytes := psutil.virtual_memory().total):
        raise LongpaintError(
            f"a shot of {len(shot.frames):,} frames needs about {required_bytes / 1e9:.0f} GB of memory at this "
            f"working size, and there are {total_bytes / 1e9:.0f}; lower --size or split the video"
        )


def _create_initial_latents(shot: Shot, field: VelocityField, sampler: Sampler, seed: int) -> Tensor:
    masked_latents, time_stride = field.inputs.masked_latents, field.model.geometry.time_stride
    buffer = torch.empty_like(masked_latents)

    def draw_noise(index: int) -> Tensor:
        latent = buffer[:, :, index]
        return latent.copy_(draw_frame_noise(seed, shot.frames.start + time_stride * index, latent.shape))

    noise = sampler.noise.latents(draw_noise, sampler.create_timeline(shot.activity), seed)
    count, shape = buffer.shape[2], tuple(buffer[:, :, 0].shape)
    if not isinstance(noise, list | tuple) or [getattr(latent, "shape", None) for latent in noise] != [shape] * count:
        raise LongpaintError(
            f"sampler.noise: {describe_plugin(sampler.noise)} must return a list of {count} tensors of shape {shape}"
        )
    return torch.stack(noise, dim=2).lerp_(masked_latents, 1 - sampler.start)
