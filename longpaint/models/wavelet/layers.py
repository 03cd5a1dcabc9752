"""WF-VAE's encoder and decoder (Li et al., 2024): causal convolutions beside a Haar pyramid, channels last."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from longpaint.models.wavelet.geometry import GEOMETRY
from longpaint.models.wavelet.haar import (
    COLOR_CHANNELS,
    LEVEL_STRIDES,
    build_pyramid,
    fold_blocks,
    synthesize_level,
    unfold_blocks,
)

BAND_CHANNELS = [COLOR_CHANNELS * math.prod(stride) for stride in LEVEL_STRIDES]


class CausalConvCache:
    """Holds each causal layer's last input between chunks, in call order."""

    def __init__(self, state: list[Tensor] | None) -> None:
        self._previous_inputs, self.state = iter(state or ()), list[Tensor]()

    def concat_previous(self, x: Tensor) -> Tensor:
        """Prepend the previous time step's channels to each step's. A stream's first step is repeated."""
        self.state.append(x[:, -1:].clone())
        return torch.cat([torch.cat([next(self._previous_inputs, x[:, :1]), x[:, :-1]], dim=1), x], dim=-1)


def apply_per_frame(layer: nn.Module, x: Tensor) -> Tensor:
    return layer(x.flatten(0, 1).permute(0, 3, 1, 2)).permute(0, 2, 3, 1).unflatten(0, (len(x), -1))


class ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.causal = nn.Conv2d(2 * width, width, 3, padding=1)
        self.spatial = nn.Conv2d(width, width, 3, padding=1)

    def forward(self, x: Tensor, cache: CausalConvCache) -> Tensor:
        return x + apply_per_frame(
            self.spatial, F.silu(apply_per_frame(self.causal, cache.concat_previous(self.norm(x))))
        )


class ResidualStage(nn.ModuleList):
    def __init__(self, width: int, block_count: int) -> None:
        super().__init__(ResidualBlock(width) for _ in range(block_count))

    def forward(self, x: Tensor, cache: CausalConvCache) -> Tensor:
        for block in self:
            x = block(x, cache)
        return x


def create_zero_init_linear(in_features: int, out_features: int) -> nn.Linear:
    layer = nn.Linear(in_features, out_features)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


class Encoder(nn.Module):
    """The finest bands are the trunk's input. After each downsampling, the next level's add a third of its width."""

    def __init__(self, widths: Sequence[int], block_counts: Sequence[int]) -> None:
        super().__init__()
        inflow_widths = [widths[0], *(width // 3 for width in widths[1:])]
        self.inflows = nn.ModuleList(map(nn.Linear, BAND_CHANNELS, inflow_widths))
        self.downs = nn.ModuleList(
            nn.Linear(math.prod(LEVEL_STRIDES[level]) * widths[level - 1], widths[level] - inflow_widths[level])
            for level in (1, 2)
        )
        self.stages = nn.ModuleList(map(ResidualStage, widths, block_counts))
        self.moments = create_zero_init_linear(widths[-1], 2 * GEOMETRY.channels)

    def forward(self, video: Tensor, cache: CausalConvCache) -> Tensor:
        inflows = [layer(bands) for layer, bands in zip(self.inflows, build_pyramid(video), strict=True)]
        x = self.stages[0](inflows[0], cache)
        for level in (1, 2):
            trunk = self.downs[level - 1](fold_blocks(F.silu(x), LEVEL_STRIDES[level]))
            x = self.stages[level](torch.cat([trunk, inflows[level]], dim=-1), cache)
        return self.moments(x)


class Decoder(nn.Module):
    """Each level predicts its bands, and their inverse transform is added to the next level's low band."""

    def __init__(self, widths: Sequence[int], block_counts: Sequence[int]) -> None:
        super().__init__()
        self.stages = nn.ModuleList(map(ResidualStage, widths, block_counts))
        self.outflows = nn.ModuleList(map(create_zero_init_linear, widths, BAND_CHANNELS))
        self.ups = nn.ModuleList(
            nn.Linear(widths[level], math.prod(LEVEL_STRIDES[level]) * widths[level - 1]) for level in (1, 2)
        )

    def forward(self, x: Tensor, cache: CausalConvCache) -> Tensor:
        low_band = x.new_zeros(COLOR_CHANNELS)
        for level in (2, 1, 0):
            x = self.stages[level](x, cache)
            low_band = synthesize_level(
                self.outflows[level](x) + F.pad(low_band, (0, BAND_CHANNELS[level] - COLOR_CHANNELS)),
                LEVEL_STRIDES[level],
            )
            if level:
                x = F.silu(unfold_blocks(self.ups[level - 1](x), LEVEL_STRIDES[level]))
        return low_band
