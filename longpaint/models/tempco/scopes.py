"""Attention within boxes of tokens. Boxes are independent, so the cost per token depends only on the box size."""

from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

from longpaint.models import kernels

Grid = tuple[int, int, int]

UNBOUNDED = 10**9
LOCAL_BOX, FRAME_BOX, TUBE_BOX = (3, 5, 5), (1, UNBOUNDED, UNBOUNDED), (UNBOUNDED, 4, 4)


@dataclass(frozen=True)
class AttentionScope:
    box_shape: Grid = (UNBOUNDED, UNBOUNDED, UNBOUNDED)
    shifted: bool = False
    """Shift the boundaries by half a box, so that consecutive blocks exchange information across them."""

    def measure_boxes(self, grid: Grid) -> tuple[int, int]:
        """Return the number of boxes that cover `grid`, and the number of tokens per box."""
        box_count, box_size = _compute_box_indices(self, grid, torch.device("cpu"))[0].shape
        return box_count, box_size

    def compute_attention(self, queries: Tensor, keys: Tensor, values: Tensor, grid: Grid) -> Tensor:
        """Inputs and output are (B, tokens, heads, head_dim)."""
        gather_indices, output_indices = _compute_box_indices(self, grid, queries.device)
        if len(gather_indices) == 1:
            return kernels.compute_attention(queries, keys, values)
        shape = (-1, gather_indices.shape[1], *queries.shape[2:])
        box_queries, box_keys, box_values = (
            tensor.index_select(1, gather_indices.flatten()).view(shape) for tensor in (queries, keys, values)
        )
        attended = kernels.compute_attention(box_queries, box_keys, box_values)
        return attended.reshape(len(queries), -1, *queries.shape[2:]).index_select(1, output_indices)


def create_hierarchical_scopes(depth: int) -> list[AttentionScope]:
    """The lower half of the blocks uses local boxes. The upper half alternates full frames and temporal tubes."""
    lower_scopes = [AttentionScope(LOCAL_BOX, index % 2 == 1) for index in range(depth // 2)]
    return lower_scopes + [
        AttentionScope(TUBE_BOX, index % 4 == 3) if index % 2 else AttentionScope(FRAME_BOX)
        for index in range(depth - len(lower_scopes))
    ]


@lru_cache(maxsize=256)
def _compute_box_indices(scope: AttentionScope, grid: Grid, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return each box's token indices, and each token's index in the flattened boxes.

    Edge boxes are shifted inward, which avoids padding.
    """
    gather_indices, box_indices, offsets_in_box = (
        torch.zeros(1, 1, dtype=torch.long),
        torch.tensor([0]),
        torch.tensor([0]),
    )
    for length, side in zip(grid, scope.box_shape, strict=True):
        side = min(side, length)
        shift = side // 2 if scope.shifted and side < length else 0
        starts = torch.arange(-shift, length, side).clamp(0, length - side)
        axis_boxes = (torch.arange(length) + shift) // side
        spans = starts[:, None] + torch.arange(side)
        gather_indices = (gather_indices[:, None, :, None] * length + spans[None, :, None, :]).flatten(2).flatten(0, 1)
        box_indices = (box_indices[:, None] * len(starts) + axis_boxes).flatten()
        offsets_in_box = (offsets_in_box[:, None] * side + torch.arange(length) - starts[axis_boxes]).flatten()
    return gather_indices.to(device), (box_indices * gather_indices.shape[1] + offsets_in_box).to(device)
