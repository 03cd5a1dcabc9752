"""Wan's VAE as a streaming codec, with gradient checkpointing."""

from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from longpaint.models.wan.geometry import GEOMETRY
from longpaint.models.wan.vae_layers import optimize_vae_layers

FeatureCache = list[Any]
"""The last inputs of each causal convolution."""


class WanCodec:
    """Calls the VAE's submodules, because its own `encode` and `decode` reset the feature cache and clamp."""

    checkpointing = True

    def __init__(self, vae: Any) -> None:
        self.vae = vae.eval().requires_grad_(False)
        self._layers = optimize_vae_layers(vae)
        self.mean, self.std = (
            torch.tensor(values, device=vae.device).view(1, -1, 1, 1, 1)
            for values in (vae.config.latents_mean, vae.config.latents_std)
        )
        self._patch_size = vae.config.patch_size or 1
        self._convolution_count = sum(isinstance(module, torch.nn.Conv3d) for module in vae.modules())

    def encode(self, video: Tensor, state: FeatureCache | None = None) -> tuple[Tensor, FeatureCache]:
        from diffusers.models.autoencoders.autoencoder_kl_wan import patchify

        cache = list(state or [None] * self._convolution_count)
        features = [
            self._layers.encoder(patchify(group, self._patch_size), feat_cache=cache, feat_idx=[0])
            for group in GEOMETRY.split_frame_groups(video.to(self.vae.dtype))
        ]
        mode = self._layers.quant_conv(torch.cat(features, dim=2))[:, : self.vae.config.z_dim]
        return (mode.float() - self.mean) / self.std, cache

    def decode(self, latents: Tensor, state: FeatureCache | None = None) -> tuple[Tensor, FeatureCache]:
        cache = list(state or [None] * self._convolution_count)
        features = self._layers.post_quant_conv((latents * self.std + self.mean).to(self.vae.dtype))
        groups = []
        for feature in features.split(1, dim=2):
            if feature.requires_grad and self.checkpointing:
                # The cache is unpacked into arguments, so that activation offloading applies to its tensors.
                group, *cache = checkpoint(self._decode_latent, feature, *cache, use_reentrant=False)
            else:
                group, *cache = self._decode_latent(feature, *cache)
            groups.append(group)
        return torch.cat(groups, dim=2).float(), cache

    def _decode_latent(self, feature: Tensor, *previous_cache: Any) -> tuple[Any, ...]:
        from diffusers.models.autoencoders.autoencoder_kl_wan import unpatchify

        cache = list(previous_cache)
        group = self._layers.decoder(feature, feat_cache=cache, feat_idx=[0], first_chunk=previous_cache[0] is None)
        return unpatchify(group, self._patch_size), *cache
