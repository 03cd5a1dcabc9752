"""A plugin model that paints exactly, for videos in which each odd column repeats the column before it."""

import torch
from torch import nn
from torch.nn import functional as F

from longpaint import Conditioning, LatentGeometry, VideoModel


class InvertibleCodec:
    """Moves each block of pixels into channels, and checks the chunk lengths that the codec interface promises."""

    def __init__(self, geometry):
        self.time_stride, self.space_stride = geometry.time_stride, geometry.space_stride

    def encode(self, video, state=None):
        assert (video.shape[2] - (state is None)) % self.time_stride == 0
        video = torch.cat([video[:, :, :1]] * (self.time_stride - 1) * (state is None) + [video], dim=2)
        groups = video.transpose(1, 2).unflatten(1, (-1, self.time_stride)).flatten(2, 3)
        return F.pixel_unshuffle(groups, self.space_stride).transpose(1, 2), True

    def decode(self, latents, state=None):
        groups = F.pixel_shuffle(latents.transpose(1, 2), self.space_stride)
        video = groups.unflatten(2, (self.time_stride, 3)).flatten(1, 2).transpose(1, 2)
        return video[:, :, (self.time_stride - 1) * (state is None) :], True


class MaskedLatentsConcat(Conditioning):
    def count_extra_channels(self, geometry):
        return geometry.channels

    def prepare_inputs(self, x, sigma, inputs):
        return {"hidden_states": torch.cat([x, inputs.masked_latents], dim=1)}


class OracleModel(VideoModel):
    native_conditioning = MaskedLatentsConcat()

    def __init__(self, time_stride, space_stride, patch_size):
        self.geometry = LatentGeometry(time_stride, space_stride, 3 * time_stride * space_stride**2, patch_size)

    def load_codec(self):
        return InvertibleCodec(self.geometry)

    def load_transformer(self):
        return nn.Identity()

    def predict_velocity(self, transformer, latents, sigma, prompts):
        assert latents.shape[3] % self.geometry.patch_size == latents.shape[4] % self.geometry.patch_size == 0
        x, masked_latents = latents.chunk(2, dim=1)
        # Even channels hold even columns, which the tests never mask.
        return (x - masked_latents[:, ::2].repeat_interleave(2, dim=1)) / sigma.view(-1, 1, 1, 1, 1)
