"""Encode a shot's masked frames to the conditioning's inputs."""

from collections.abc import Iterator
from itertools import islice

import torch

from longpaint.media.pixels import to_mask, to_video
from longpaint.models.conditioning.base import Conditioning
from longpaint.models.conditioning.inputs import ConditioningInputs
from longpaint.pipeline.canvas import Frame
from longpaint.pipeline.region_codec import RegionCodec
from longpaint.pipeline.shot_detection import Shot


@torch.no_grad()
def encode_shot(
    shot: Shot, frames: Iterator[Frame], codec: RegionCodec, conditioning: Conditioning
) -> ConditioningInputs:
    """Frames are streamed in chunks; only the shot's latents are held in memory."""
    geometry, pairs = codec.geometry, ((frame.working, frame.working_mask) for frame in frames)
    inputs, state, latent_index = None, None, 0
    while chunk := list(islice(pairs, geometry.time_stride * codec.chunk_latent_count + (state is None))):
        chunk += chunk[-1:] * (((state is None) - len(chunk)) % geometry.time_stride)
        images, masks = zip(*chunk, strict=True)
        part, state = conditioning.encode_inputs(codec, geometry, to_video(images), to_mask(masks), state)
        # Preallocated, because concatenating chunks would double the peak memory and fragment the heap.
        inputs = inputs or part.map(lambda x: x.new_empty(*x.shape[:2], len(shot.activity), *x.shape[3:]))
        for tensor, values in zip(inputs, part, strict=True):
            tensor[:, :, latent_index : latent_index + values.shape[2]] = values
        latent_index += part.holes.shape[2]
    assert inputs
    conditioning.fill_hidden_frames(codec, inputs)
    return inputs
