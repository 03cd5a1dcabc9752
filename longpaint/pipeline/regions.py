"""The regions of a frame that a `Focus` selects."""

import cv2
import torch
from torch import Tensor

from longpaint.core.errors import LongpaintError
from longpaint.core.plugins import describe_plugin
from longpaint.pipeline.tiles import Tile
from longpaint.sampling.focus import Focus

MAX_BOX_COUNT = 6


def select_tokens(focus: Focus, holes: Tensor) -> Tensor:
    selected = focus.keep(holes.clone())
    selected = torch.as_tensor(() if selected is None else selected)
    if selected.shape != holes.shape or selected.dtype != torch.bool or (holes & ~selected).any():
        raise LongpaintError(f"sampler.focus: {describe_plugin(focus)} must return a bool map that keeps every hole")
    return selected


def compute_token_weights(focus: Focus, holes: Tensor) -> Tensor:
    """Return each token's attention weight, 0 if skipped. Without compensation, holes attend too much to holes."""
    selected = select_tokens(focus, holes)
    subsampling_ratio = int((~holes).sum()) / max(1, int((selected & ~holes).sum()))
    return torch.where(holes, 1.0, selected * subsampling_ratio**focus.compensation)


def find_bounding_boxes(selected: Tensor) -> list[Tile]:
    """Return disjoint boxes of tokens that contain all selected tokens."""
    while True:
        components = cv2.connectedComponentsWithStats(selected.byte().numpy())[2][1:, :4].tolist()
        boxes = [Tile(*box) for box in components] if len(components) <= MAX_BOX_COUNT else [Tile.from_mask(selected)]
        if all(box.crop_tensor(selected).all() for box in boxes):
            return boxes
        selected = selected.clone()
        for box in boxes:
            box.crop_tensor(selected).fill_(True)
