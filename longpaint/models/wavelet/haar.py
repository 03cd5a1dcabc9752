"""Haar wavelets on channels-last video (B, T, H, W, C)."""

import math
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F

Stride = tuple[int, int, int]

LEVEL_STRIDES: tuple[Stride, ...] = ((2, 2, 2), (1, 2, 2), (2, 2, 2))
"""The (time, height, width) stride of each level. Their product is 4x8x8."""

COLOR_CHANNELS = 3


def fold_blocks(x: Tensor, stride: Stride) -> Tensor:
    """Move each block of shape `stride` into the channels."""
    split = x.unflatten(3, (-1, stride[2])).unflatten(2, (-1, stride[1])).unflatten(1, (-1, stride[0]))
    return split.permute(0, 1, 3, 5, 2, 4, 6, 7).flatten(4)


def unfold_blocks(x: Tensor, stride: Stride) -> Tensor:
    split = x.unflatten(4, (*stride, -1)).permute(0, 1, 4, 2, 5, 3, 6, 7)
    return split.flatten(5, 6).flatten(3, 4).flatten(1, 2)


@cache
def _build_sign_matrix(block_elements: int) -> Tensor:
    pair = torch.tensor([[1.0, 1.0], [1.0, -1.0]])
    return (
        torch.eye(COLOR_CHANNELS) if block_elements == 1 else torch.kron(pair, _build_sign_matrix(block_elements // 2))
    )


def _build_kernels(like: Tensor, stride: Stride) -> Tensor:
    signs = _build_sign_matrix(math.prod(stride)).view(-1, *stride, COLOR_CHANNELS).movedim(-1, 1)
    return signs.to(like.device, like.dtype, memory_format=torch.channels_last_3d)


def analyze_level(video: Tensor, stride: Stride) -> Tensor:
    """Return one level's bands. The first three channels are the low band: each block's mean color."""
    return F.conv3d(video.movedim(-1, 1), _build_kernels(video, stride) / math.prod(stride), stride=stride).movedim(
        1, -1
    )


def synthesize_level(bands: Tensor, stride: Stride) -> Tensor:
    return F.conv_transpose3d(bands.movedim(-1, 1), _build_kernels(bands, stride), stride=stride).movedim(1, -1)


def build_pyramid(video: Tensor) -> list[Tensor]:
    """Return each level's bands, fine to coarse. Each level decomposes the previous level's low band."""
    levels = []
    for stride in LEVEL_STRIDES:
        levels.append(analyze_level(video, stride))
        video = levels[-1][..., :COLOR_CHANNELS]
    return levels
