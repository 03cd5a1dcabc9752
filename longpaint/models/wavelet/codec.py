"""The WF-VAE codec, as a learned correction to the principal components of 4x8x8 blocks.

Its smallest size, wan-nano's, has only that linear encoder, the decoder's coarsest stage, and grain.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from longpaint.models import kernels
from longpaint.models.wavelet.geometry import GEOMETRY
from longpaint.models.wavelet.grain import Grain, encode_roughness
from longpaint.models.wavelet.layers import CausalConvCache, Decoder, Encoder, apply_per_frame

BLOCK_SHAPE = (3, GEOMETRY.time_stride, GEOMETRY.space_stride, GEOMETRY.space_stride)
BLOCK_ELEMENTS = 3 * GEOMETRY.time_stride * GEOMETRY.space_stride**2
INITIAL_LOG_VARIANCE = -7.0
MATTE_GAIN = 4.0


def _to_blocks(video: Tensor) -> Tensor:
    """(B, 3, 4t, 8h, 8w) to (B, t, h, w, 768)."""
    split = (
        video.unflatten(4, (-1, GEOMETRY.space_stride))
        .unflatten(3, (-1, GEOMETRY.space_stride))
        .unflatten(2, (-1, GEOMETRY.time_stride))
    )
    return split.permute(0, 2, 4, 6, 1, 3, 5, 7).flatten(4)


def _from_blocks(blocks: Tensor) -> Tensor:
    split = blocks.unflatten(4, BLOCK_SHAPE).permute(0, 4, 1, 5, 2, 6, 3, 7)
    return split.flatten(6, 7).flatten(4, 5).flatten(2, 3)


class WaveletCodec(nn.Module):
    basis: Tensor
    scale: Tensor

    def __init__(
        self,
        widths: Sequence[int],
        encoder: Sequence[int] = (),
        decoder: Sequence[int] = (),
        grain: float = 0,
        matte: bool = False,
    ) -> None:
        """`widths` are each level's channels, fine to coarse. `encoder` and `decoder` are its residual block counts.

        With `grain`, the last latent channel is a block's roughness instead of a component. With `matte`, the
        decoder composites one flat color onto each block through a predicted alpha matte, which gives sharp edges.
        """
        super().__init__()
        width = widths[-1]
        self.register_buffer("basis", torch.zeros(BLOCK_ELEMENTS, GEOMETRY.channels))
        self.register_buffer("scale", torch.ones(GEOMETRY.channels))
        self.neighbours = nn.Conv2d(2 * GEOMETRY.channels, width, 3, padding=1, padding_mode="replicate")
        self.refine = nn.Sequential(
            nn.GELU(),
            nn.Conv2d(width, width, 3, padding=1, padding_mode="replicate"),
            nn.GELU(),
            nn.Conv2d(width, width, 1),
        )
        self.correction = nn.Linear(width, BLOCK_ELEMENTS, bias=False)
        nn.init.zeros_(self.correction.weight)
        self.encoder = Encoder(widths, encoder) if encoder else None
        self.decoder = Decoder(widths, decoder) if decoder else None
        self.grain = Grain(grain) if grain else None
        self.matte = nn.Linear(width, 3 + BLOCK_ELEMENTS // 3) if matte else None
        self.mixed_precision = False
        """Run the corrections in bfloat16. The linear path stays in float32, because its rounding would be visible."""

    @torch.no_grad()
    def fit_basis(self, videos: Iterable[Tensor]) -> None:
        """Set the linear path to the principal components of these videos."""
        blocks = (_to_blocks(GEOMETRY.pad_first_group(video)).flatten(0, 3) for video in videos)
        moments = torch.stack([rows.T @ rows / len(rows) for rows in blocks]).mean(0)
        variance, eigenvectors = torch.linalg.eigh(moments.double().cpu())
        std = variance.flip(0)[: GEOMETRY.channels].sqrt()
        self.basis.copy_(eigenvectors.flip(1)[:, : GEOMETRY.channels])
        if self.grain:
            self.basis[:, -1] = 0
        # Partial whitening keeps more loss weight on the components with a high variance in pixel space.
        self.scale.copy_(std.sqrt() * std.mean().sqrt())

    def _autocast_corrections(self) -> Any:
        return torch.autocast(self.basis.device.type, torch.bfloat16, self.mixed_precision)

    def _project_components(self, group: Tensor) -> Tensor:
        components = (blocks := _to_blocks(GEOMETRY.pad_first_group(group))) @ self.basis
        latent = components / self.scale
        if self.grain:
            total_energy, retained_energy = (
                torch.linalg.vector_norm(tensor, dim=-1).square() for tensor in (blocks, components)
            )
            latent[..., -1] = encode_roughness((total_energy - retained_energy) / BLOCK_ELEMENTS)
        return latent

    def _composite_matte(self, blocks: Tensor, features: Tensor) -> Tensor:
        if self.matte is None:
            return blocks
        color, logits = self.matte(features).tensor_split([3], dim=-1)
        alpha = (MATTE_GAIN * logits).sigmoid()
        return blocks.unflatten(-1, (3, -1)).lerp(color[..., None], alpha[..., None, :]).flatten(-2)

    def compute_posterior(self, video: Tensor, cache: CausalConvCache) -> tuple[Tensor, Tensor | None]:
        """Return the latents' mean and log variance. A linear encoder has no variance."""
        groups = GEOMETRY.split_frame_groups(video)
        mean = torch.cat([self._project_components(group) for group in groups], dim=1).movedim(-1, 1)
        if self.encoder is None:
            return mean, None
        with self._autocast_corrections():
            shift, log_variance = (
                self.encoder(GEOMETRY.pad_first_group(video).movedim(1, -1), cache).float().movedim(-1, 1).chunk(2, 1)
            )
        return mean + shift, log_variance + INITIAL_LOG_VARIANCE

    def encode(self, video: Tensor, state: list[Tensor] | None = None) -> tuple[Tensor, list[Tensor]]:
        return self.compute_posterior(video, cache := CausalConvCache(state))[0], cache.state

    def decode(self, latents: Tensor, state: list[Tensor] | None = None) -> tuple[Tensor, list[Tensor]]:
        latents, cache, roughness = latents.permute(0, 2, 3, 4, 1), CausalConvCache(state), latents[:, -1]
        if self.grain:  # the roughness channel would cause grid artifacts in the layers below
            latents = F.pad(latents[..., :-1], (0, 1))
        with self._autocast_corrections():
            features = apply_per_frame(self.neighbours, cache.concat_previous(latents))
            features = features + apply_per_frame(self.refine, features)
            detail = self.decoder(features, cache) if self.decoder else None
        weights = torch.cat([self.basis * self.scale, self.correction.weight], dim=1)
        groups = []
        # One latent at a time: pixel tensors are the largest, and one latent's fit in the CPU's cache.
        for index, inputs in enumerate(torch.cat([latents, features], dim=-1).split(1, dim=1)):
            blocks = kernels.apply_linear(inputs, weights)
            group = _from_blocks(self._composite_matte(blocks, inputs[..., GEOMETRY.channels :]))
            groups.append(
                group + self.grain(roughness[:, index, None])[:, None] if self.grain and not self.training else group
            )
        first_index = GEOMETRY.time_stride - 1 if state is None else 0
        video = torch.cat([groups[0][:, :, first_index:], *groups[1:]], dim=2)
        return video if detail is None else video + detail[:, first_index:].movedim(-1, 1), cache.state
