"""The ADiT: a diffusion transformer that predicts the clean latent, with three additions that can each be disabled."""

import math
import operator
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from longpaint.models.tempco.motion import MotionCues
from longpaint.models.tempco.scopes import AttentionScope, Grid, create_hierarchical_scopes
from longpaint.models.wavelet.geometry import GEOMETRY
from longpaint.models.wavelet.haar import unfold_blocks
from longpaint.models.wavelet.layers import create_zero_init_linear

PATCH_SHAPE = (1, 2, 2)
INPUT_CHANNELS = (GEOMETRY.channels, GEOMETRY.channels, GEOMETRY.time_stride)
"""The channels of the noisy video, the masked video and the mask."""
MASK_WIDTH, TIME_FREQUENCIES = 16, 32
MAX_ROTARY_FREQUENCY, MIN_ROTARY_FREQUENCY = 1.2, 0.02
"""Rotary frequencies, in radians per token."""


def _apply_layer_norm(x: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], eps=1e-6)


def compute_rotary_frequencies(grid: Grid, displacements: Tensor | None, head_dim: int, device: torch.device) -> Tensor:
    """Return complex rotary factors (B, tokens, head groups, 1, head_dim / 2).

    With `displacements`, the second half of the heads use the position of a token's content at mid-window.
    """
    positions = torch.cartesian_prod(*(torch.arange(side, device=device).float() for side in grid))[None, :, None]
    if displacements is not None:
        compensated = positions - F.pad(displacements.flatten(1, 3), (1, 0))[:, :, None]
        positions = torch.cat([positions.expand_as(compensated), compensated], dim=2)
    pair_indices = torch.arange(head_dim // 2, device=device)
    angles = (
        positions[..., pair_indices % 3]
        * MAX_ROTARY_FREQUENCY
        * (MIN_ROTARY_FREQUENCY / MAX_ROTARY_FREQUENCY) ** (pair_indices // 3 * 3 / len(pair_indices))
    )
    return torch.complex(angles.cos(), angles.sin())[:, :, :, None]


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, scope: AttentionScope) -> None:
        super().__init__()
        self.heads, self.scope = heads, scope
        self.to_q, self.to_k, self.to_v, self.merge = (nn.Linear(width, width) for _ in range(4))
        self.gain = nn.Parameter(torch.full((heads, 1), 2.0))
        for projection in (self.to_q, self.to_k):
            # Equal queries and keys at the highest frequencies make attention local, which is slow to learn.
            projection.bias.data.view(heads, -1)[:, :18:2] = 1.5

    def forward(self, x: Tensor, rotary_frequencies: Tensor, grid: Grid) -> Tensor:
        queries, keys, values = (layer(x).unflatten(2, (self.heads, -1)) for layer in (self.to_q, self.to_k, self.to_v))

        def apply_rotary_embedding(tensor: Tensor) -> Tensor:
            pairs = torch.view_as_complex(_apply_layer_norm(tensor).float().unflatten(3, (-1, 2))).unflatten(
                2, (rotary_frequencies.shape[2], -1)
            )
            return torch.view_as_real(pairs * rotary_frequencies).view(tensor.shape).to(values.dtype)

        attended = self.scope.compute_attention(
            apply_rotary_embedding(queries) * self.gain.to(values.dtype), apply_rotary_embedding(keys), values, grid
        )
        return self.merge(attended.flatten(2))


class Block(nn.Module):
    def __init__(self, width: int, heads: int, hidden: int, scope: AttentionScope, mask_aware: bool) -> None:
        super().__init__()
        self.attention = Attention(width, heads, scope)
        self.expand, self.contract = nn.Linear(width, hidden), nn.Linear(hidden, width)
        self.modulation = nn.Parameter(torch.tensor([0.0, 1.0, 0.3] * 2)[:, None].repeat(1, width))
        self.mask_modulation = create_zero_init_linear(MASK_WIDTH, 2 * width) if mask_aware else None

    def forward(self, x: Tensor, time: Tensor, mask: Tensor | None, rotary_frequencies: Tensor, grid: Grid) -> Tensor:
        shift, scale, gate, mlp_shift, mlp_scale, mlp_gate = (self.modulation + time).to(x.dtype).chunk(6, 1)
        if self.mask_modulation:
            mask_shift, mask_scale = self.mask_modulation(mask).chunk(2, -1)
            shift, scale = shift + mask_shift, scale + mask_scale
        x = x.addcmul(gate, self.attention(shift.addcmul(scale, _apply_layer_norm(x)), rotary_frequencies, grid))
        return x.addcmul(
            mlp_gate, self.contract(F.silu(self.expand(mlp_shift.addcmul(mlp_scale, _apply_layer_norm(x)))))
        )


class Adit(nn.Module):
    _keep_in_fp32_modules = ("motion", "mask_embedding", "modulation", "gain")

    def __init__(self, depth: int, width: int, heads: int, hidden: int, without: Sequence[str] = ()) -> None:
        """`without` disables any of hierarchy, motion and mask-awareness. Disabling all gives a plain DiT."""
        super().__init__()
        self.heads = heads
        self.disable_gradient_checkpointing()
        mask_aware = "mask-awareness" not in without
        scopes = [AttentionScope()] * depth if "hierarchy" in without else create_hierarchical_scopes(depth)
        self.patch_embedding = nn.Conv3d(sum(INPUT_CHANNELS), width, PATCH_SHAPE, PATCH_SHAPE)
        self.time = nn.Sequential(
            nn.Linear(2 * TIME_FREQUENCIES, width), nn.SiLU(), create_zero_init_linear(width, 6 * width)
        )
        self.blocks = nn.ModuleList(Block(width, heads, hidden, scope, mask_aware) for scope in scopes)
        self.proj_out = create_zero_init_linear(width, GEOMETRY.channels * math.prod(PATCH_SHAPE))
        self.motion = None if "motion" in without else MotionCues()
        # The receptive field covers the mask of adjacent tokens in space and time.
        self.mask_embedding = nn.Conv3d(1, MASK_WIDTH, (3, 6, 6), PATCH_SHAPE, (1, 2, 2)) if mask_aware else None

    def enable_gradient_checkpointing(self, run_block: Callable[..., Tensor]) -> None:
        """As in diffusers, `run_block` is called with a block and its arguments."""
        self.run_block = run_block

    def disable_gradient_checkpointing(self) -> None:
        self.run_block = operator.call

    def forward(self, inputs: Tensor, sigma: Tensor) -> Tensor:
        """Predict clean latents from `inputs` (B, 36, t, h, w) at noise levels `sigma` (B,)."""
        _, masked_latents, coverage = inputs.split(INPUT_CHANNELS, dim=1)
        x = self.patch_embedding(inputs).permute(0, 2, 3, 4, 1)
        grid, hole = (x.shape[1], x.shape[2], x.shape[3]), coverage.mean(1, keepdim=True)
        displacements = mask = None
        if self.motion:
            displacements = self.motion(
                masked_latents.movedim(1, -1), (hole == 0).movedim(1, -1).float(), PATCH_SHAPE[1]
            )
        if self.mask_embedding:
            with torch.autocast(x.device.type, enabled=False):  # in bfloat16, its CPU gradient can be NaN
                mask = F.silu(self.mask_embedding(2 * hole - 1)).flatten(2).transpose(1, 2).contiguous()
        rotary_frequencies = compute_rotary_frequencies(grid, displacements, x.shape[4] // self.heads, x.device)
        angles = sigma[:, None] * torch.logspace(0, 1.5, TIME_FREQUENCIES, device=x.device)
        time = self.time(torch.cat([angles.cos(), angles.sin()], dim=1)).unflatten(1, (6, -1))
        x = x.flatten(1, 3).contiguous()
        for block in self.blocks:
            x = self.run_block(block, x, time, mask, rotary_frequencies, grid)
        return masked_latents + unfold_blocks(
            self.proj_out(_apply_layer_norm(x)).unflatten(1, grid), PATCH_SHAPE
        ).movedim(-1, 1)
