"""A model family with its own latent geometry: 2x4x4 pixels to 6 channels by default, where Wan has 4x8x8 to 16.

The network has random weights, so it paints only after an adapter is trained. A real model would load pretrained
weights in `load_codec` and `load_transformer`.

Run the sweep from the repository root: longpaint sweep examples/tiny_model.yaml --data CLIPS
"""

from torch import nn
from torch.nn import functional as F

from longpaint import LatentGeometry, VideoModel


class PoolingCodec:
    """A latent holds the mean colors of a square of pixels, in each of `time_stride` frames."""

    def __init__(self, geometry):
        self.geometry = geometry

    def encode(self, video, state=None):
        time_stride, space_stride = self.geometry.time_stride, self.geometry.space_stride
        pooled = F.avg_pool3d(self.geometry.pad_first_group(video), (1, space_stride, space_stride))
        return pooled.unflatten(2, (-1, time_stride)).transpose(2, 3).flatten(1, 2), "started"

    def decode(self, latents, state=None):
        time_stride, space_stride = self.geometry.time_stride, self.geometry.space_stride
        pooled = latents.unflatten(1, (3, time_stride)).transpose(2, 3).flatten(2, 3)
        video = F.interpolate(pooled, scale_factor=(1, space_stride, space_stride))
        # The first latent of a stream holds only one frame.
        return video[:, :, time_stride - 1 :] if state is None else video, "started"


class MixerBlock(nn.Module):
    """Adds a function of each token's 3x3x3 neighborhood. An adapter trains its linear layers."""

    def __init__(self, width):
        super().__init__()
        self.mix = nn.Conv3d(width, width, 3, padding=1, groups=width)
        self.layers = nn.Sequential(nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width))

    def forward(self, tokens):
        return tokens + self.layers((tokens + self.mix(tokens)).movedim(1, -1)).movedim(-1, 1)


class Denoiser(nn.Module):
    """Predicts the clean latents."""

    def __init__(self, geometry, width):
        super().__init__()
        patch = (1, geometry.patch_size, geometry.patch_size)
        self.patch_embedding = nn.Conv3d(geometry.channels, width, patch, patch)
        self.time_embedding = nn.Linear(1, width)
        self.blocks = nn.Sequential(MixerBlock(width), MixerBlock(width))
        self.head = nn.ConvTranspose3d(width, geometry.channels, patch, patch)

    def forward(self, latents, sigma):
        time_features = self.time_embedding(sigma[:, None])[:, :, None, None, None]
        return self.head(self.blocks(self.patch_embedding(latents) + time_features))


class TinyModel(VideoModel):
    defaults = {"sampler.steps": 2, "sampler.window": 9, "train.lr": 1e-2}
    is_small = True

    def __init__(self, width=32, time_stride=2, space_stride=4, patch_size=1):
        self.width = width
        self.geometry = LatentGeometry(time_stride, space_stride, 3 * time_stride, patch_size)

    def load_codec(self):
        return PoolingCodec(self.geometry)

    def load_transformer(self):
        return Denoiser(self.geometry, self.width)

    def predict_velocity(self, transformer, latents, sigma, prompts):
        x = latents[:, : self.geometry.channels]  # the conditioning's channels follow
        return (x - transformer(latents, sigma)) / sigma.view(-1, 1, 1, 1, 1)
