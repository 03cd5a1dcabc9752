"""Float32 convolutions with fewer multiplications, for Wan's VAE and LPIPS on a CPU. Their weights must be frozen.

They are not for GPUs, where cuDNN selects its own algorithms and TF32 would amplify Winograd's rounding errors.
"""

from functools import cache

import torch
from torch import Tensor, nn
from torch.nn import functional as F

MIN_CHANNELS = 64
"""With fewer, the transforms cost more than they save."""
TILE_HEIGHT = 4
WINOGRAD_FRAME_COUNTS = (2, 4)
INTERPOLATION_POINTS = (0, 1, -1, 2, -0.5)


def is_supported(weight: Tensor) -> bool:
    return weight.is_cpu and weight.dtype == torch.float32 and min(weight.shape[:2]) >= MIN_CHANNELS


@cache
@torch.inference_mode(False)
def _create_transforms(output_count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return Toom-Cook's matrices for the input, a kernel of 3 and the output, with `output_count + 2` products."""
    points = torch.tensor(INTERPOLATION_POINTS[: output_count + 1], dtype=torch.float64)

    def create_vandermonde(column_count: int) -> Tensor:  # the last row is the point at infinity
        return torch.cat([torch.linalg.vander(points, N=column_count), torch.eye(column_count)[-1:]])

    input_transform = create_vandermonde(output_count + 2).inverse().T
    return input_transform.float(), create_vandermonde(3).float(), create_vandermonde(output_count).T.float()


class WinogradConv3d:
    """A 3x3x3 convolution by minimal filtering (Lavin and Gray, 2016) along time and height.

    Four frames need a quarter of the multiplications, and two frames a third.
    """

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        self.weight, self.bias = weight, bias
        self._kernels: dict[int, Tensor] = {}

    def __call__(self, x: Tensor) -> Tensor:
        """Map (B, C, T + 2, H, W) to (B, C', T, H, W), with spatial zero padding. T is in `WINOGRAD_FRAME_COUNTS`."""
        batch_size, channel_count, frame_count, height, width = x.shape
        input_transform, _, output_transform = _create_transforms(frame_count - 2)
        planes = input_transform @ x.movedim(1, -1).flatten(2)
        planes = planes.view(batch_size, frame_count, height, width, channel_count)
        products = list(map(_convolve_plane, planes.unbind(1), self._get_kernels(frame_count - 2)))
        frames = (output_transform @ torch.stack(products, 1).flatten(2)).unflatten(2, (height, width, -1))
        return (frames + self.bias).movedim(-1, 1)

    @torch.inference_mode(False)  # training may use them later
    def _get_kernels(self, frame_count: int) -> Tensor:
        if frame_count not in self._kernels:
            time_transform, height_transform = (_create_transforms(count)[1] for count in (frame_count, TILE_HEIGHT))
            kernels = torch.einsum("pt,qh,oithw->pqowi", time_transform, height_transform, self.weight.detach())
            self._kernels[frame_count] = kernels.contiguous().unsqueeze(3).movedim(-1, 3)
        return self._kernels[frame_count]


class WinogradConv2d(nn.Module):
    """A 3x3 convolution with stride 1, by minimal filtering along the height, which halves the multiplications."""

    kernel_size, stride, padding = 3, 1, 1

    def __init__(self, original: nn.Conv2d) -> None:
        super().__init__()
        kernels = torch.einsum("qh,oihw->qowi", _create_transforms(TILE_HEIGHT)[1], original.weight.detach())
        self.kernels, self.bias = kernels.contiguous().unsqueeze(2).movedim(-1, 2), original.bias

    def forward(self, x: Tensor, padding: int = 1) -> Tensor:
        assert self.bias is not None
        return (_convolve_plane(x.movedim(1, -1), self.kernels, padding) + self.bias).movedim(-1, 1)


def _convolve_plane(plane: Tensor, kernels: Tensor, padding: int = 1) -> Tensor:
    """Map (B, H, W, C) to (B, H', W', C'), given the transformed `kernels` (TILE_HEIGHT + 2, C', C, 1, 3)."""
    height, width = (side + 2 * padding - 2 for side in plane.shape[1:3])
    input_transform, _, output_transform = _create_transforms(TILE_HEIGHT)
    rows = F.pad(plane.flatten(2), (0, 0, padding, padding + -height % TILE_HEIGHT))
    tiles = rows.unfold(1, TILE_HEIGHT + 2, TILE_HEIGHT).movedim(-1, 0)
    images = (input_transform @ tiles.flatten(1)).view(*tiles.shape[:3], *plane.shape[2:]).movedim(-1, 2)
    products = [
        F.conv2d(image, kernel, padding=(0, padding)).movedim(1, -1).flatten(2)
        for image, kernel in zip(images.unbind(), kernels.unbind(), strict=True)
    ]
    padded = (output_transform @ torch.stack(products, 2)).view(len(plane), -1, width, kernels.shape[1])
    return padded[:, :height] if height % TILE_HEIGHT else padded


class UpsamplingConv2d(nn.Module):
    """Nearest-neighbor upsampling and a 3x3 convolution, as a transposed convolution with 4/9 of the products."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        tap_sums = weight.new_tensor([[0, 0, 1], [0, 1, 1], [1, 1, 0], [1, 0, 0]])
        summed = torch.einsum("ph,qw,oihw->iopq", tap_sums, tap_sums, weight.detach())
        self.weight, self.bias = summed.contiguous(memory_format=torch.channels_last), bias

    def forward(self, x: Tensor) -> Tensor:
        return F.conv_transpose2d(x, self.weight, self.bias, stride=2, padding=1)
