"""Equivalents of the layers of diffusers' Wan VAE that make fewer copies of activations."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from longpaint.models.cpu_convolutions import WINOGRAD_FRAME_COUNTS, UpsamplingConv2d, WinogradConv3d, is_supported


class RmsNorm(nn.Module):
    def __init__(self, original: Any) -> None:
        super().__init__()
        self.gain = original.gamma * original.scale

    def forward(self, x: Tensor) -> Tensor:
        return (x / torch.linalg.vector_norm(x, dim=1, keepdim=True).clamp(min=1e-12)).mul_(self.gain)


class CausalConv3d(nn.Module):
    """Pads spatially inside `conv3d`. At a stream's start, drops the kernel taps that cover only zero padding."""

    def __init__(self, original: Any) -> None:
        super().__init__()
        self.weight, self.bias, self.stride = original.weight, original.bias, original.stride
        self.width_padding, _, self.height_padding, _, self.time_padding, _ = original._padding
        is_plain = self.weight.shape[2:] == (3, 3, 3) and self.stride == (1, 1, 1) and original._padding[:4] == (1,) * 4
        self.winograd = WinogradConv3d(self.weight, self.bias) if is_plain and is_supported(self.weight) else None

    def forward(self, x: Tensor, cache: Tensor | None = None) -> Tensor:
        weight, missing_frames = self.weight, self.time_padding
        if cache is not None and self.time_padding:
            x, missing_frames = torch.cat([cache, x], dim=2), missing_frames - cache.shape[2]
        if missing_frames and x.shape[2] + missing_frames == weight.shape[2]:
            weight = weight[:, :, missing_frames:].contiguous(memory_format=torch.channels_last_3d)
        elif missing_frames:
            x = F.pad(x, (0, 0, 0, 0, missing_frames, 0))
        if self.winograd and weight is self.weight and x.shape[2] - 2 in WINOGRAD_FRAME_COUNTS:
            return self.winograd(x)
        return F.conv3d(x, weight, self.bias, self.stride, (0, self.height_padding, self.width_padding))


class Upsample2x(nn.Module):
    """Nearest-neighbor upsampling, without diffusers' cast to float32."""

    def forward(self, x: Tensor) -> Tensor:
        return F.interpolate(x, scale_factor=2.0)


def optimize_vae_layers(vae: Any) -> Any:
    """Return a channels-last copy with these layers and shared weights. `verify` compares it with `vae`."""
    for layer in vae.modules():
        if isinstance(layer, nn.Conv2d | nn.Conv3d):
            layer.to(memory_format=torch.channels_last if layer.weight.ndim == 4 else torch.channels_last_3d)
    optimized = deepcopy(vae, {id(weight): weight for weight in vae.parameters()})
    for name, layer in list(optimized.named_modules()):
        class_name = type(layer).__name__
        if class_name == "WanCausalConv3d":
            layer.forward = CausalConv3d(layer).forward  # the VAE checks these with isinstance
        elif class_name == "SiLU":
            layer.inplace = True  # each follows a norm, whose output has no other consumer
        elif class_name in ("WanRMS_norm", "WanUpsample"):
            optimized.set_submodule(name, RmsNorm(layer) if class_name == "WanRMS_norm" else Upsample2x())
    for layer in list(optimized.modules()):
        if type(layer).__name__ == "WanResample" and "upsample" in layer.mode:
            convolution = layer.resample[1]
            if is_supported(convolution.weight):
                layer.resample = UpsamplingConv2d(convolution.weight, convolution.bias)
    return optimized
