"""The base class of prefills."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator

from longpaint.pipeline.footage import MaskedFrame


class Prefill(ABC):
    """Fills part of a hole before the model does."""

    preserves_known_pixels = False
    """Whether `fill` returns known pixels unchanged. If so, source frames need not be buffered while it reads ahead."""

    @abstractmethod
    def fill(self, shot: Iterable[MaskedFrame]) -> Iterator[MaskedFrame]:
        """Fill one shot.

        Args:
            shot: Pairs of a frame (H, W, 3), zero in the hole, and its bool mask (H, W).

        Yields:
            Each frame with part of its hole filled, and the mask of what is left.
        """
