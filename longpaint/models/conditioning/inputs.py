"""The encoded form of a masked video."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

from torch import Tensor


@dataclass(frozen=True)
class ConditioningInputs:
    """All that a model may know about a masked video. Each tensor is (B, channels, t, h, w), on the latent grid."""

    masked_latents: Tensor
    """The encoded video, whose hole was set to gray."""
    mask: Tensor
    """The result of `Conditioning.fold_mask`; zero where every pixel is known."""
    holes: Tensor
    """One bool channel: whether any pixel of the latent is to be painted."""
    extra_latents: Tensor
    """The other encoded videos of `Conditioning.prepare_videos`. By default it has no channels."""

    def __iter__(self) -> Iterator[Tensor]:
        return iter(vars(self).values())

    def map(self, transform: Callable[[Tensor], Tensor]) -> Self:
        return type(self)(*map(transform, self))
