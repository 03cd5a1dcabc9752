"""A conditioning that tells the model how deep inside the hole each latent is.

Run the comparison from the repository root: longpaint compare examples/conditioning.yaml --data CLIPS
"""

import torch
from torch.nn import functional as F

from longpaint import Conditioning


class SoftMaskConcat(Conditioning):
    """Appends the masked latents, the hole, and the fraction of hidden latents within `radius` of each."""

    def __init__(self, radius=2):
        self.radius = radius

    def count_extra_channels(self, geometry):
        return geometry.channels + 2

    def prepare_inputs(self, x, sigma, inputs):
        holes, radius = inputs.holes.float(), self.radius  # (B, 1, t, h, w)
        depth = F.avg_pool2d(holes[:, 0], 2 * radius + 1, 1, radius, count_include_pad=False)[:, None]
        return {"hidden_states": torch.cat([x, inputs.masked_latents, holes, depth], dim=1)}
