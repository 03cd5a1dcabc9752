"""Focus: the tokens that the model computes. A token's side is `LatentGeometry.token_size` working pixels."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor
from torch.nn import functional as F

from longpaint.core.plugins import register


class Focus(ABC):
    """Selects the tokens of a frame that the model computes. Select one with `sampler.focus`."""

    compensation = 0.0
    """If 1 in n of the known tokens is selected, each has the attention weight n ** compensation."""

    @abstractmethod
    def keep(self, holes: Tensor) -> Tensor:
        """Select tokens.

        Args:
            holes: Bool (rows, columns), true for the tokens that a hole overlaps in any frame.

        Returns:
            Bool (rows, columns), true for the tokens to compute. It must include `holes`.
        """


@register("everywhere")
class Everywhere(Focus):
    def keep(self, holes: Tensor) -> Tensor:
        return torch.ones_like(holes)


@register("near")
class NearHoles(Focus):
    def __init__(self, margin: int = 1, context: int = 0, compensation: float = 0) -> None:
        """Select tokens within `margin` of a hole, and elsewhere a grid with stride `context` (0 for none)."""
        if not (0 < margin <= 512 and context >= 0 and 0 <= compensation <= 1):
            raise ValueError("margin must be from 1 to 512, context at least 0, and compensation from 0 to 1")
        self.margin, self.context, self.compensation = int(margin), int(context), float(compensation)

    def keep(self, holes: Tensor) -> Tensor:
        selected = F.max_pool2d(holes[None].float(), 2 * self.margin + 1, 1, self.margin)[0] > 0
        if self.context and holes.any():
            selected[self.context // 2 :: self.context, self.context // 2 :: self.context] = True
        return selected
