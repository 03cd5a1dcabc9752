"""Methods that paint without longpaint's pipeline: the competitors in a benchmark."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator

import cv2
import numpy as np

from longpaint.core.plugins import register
from longpaint.media.pixels import Array, zero_masked_pixels
from longpaint.pipeline.footage import Footage, MaskedFrame
from longpaint.pipeline.prefill.flow import FlowPrefill


class Method(ABC):
    """Frames and masks in, frames out. The constructor takes the arguments of the `method` setting."""

    @abstractmethod
    def paint(self, footage: Footage, prompt: str, seed: int) -> Iterable[Array]:
        """Paint one clip.

        Args:
            footage: Iterates over pairs of a uint8 frame (H, W, 3), gray in the hole, and its bool mask (H, W).
            prompt: The clip's caption or edit prompt. It may be empty.
            seed: The noise seed of this case.

        Returns:
            One uint8 frame (H, W, 3) for each input frame. Known pixels are restored before scoring.
        """


def fill_gray(frames: Iterable[MaskedFrame]) -> Iterator[Array]:
    return (np.where(mask[..., None], np.uint8(128), frame) for frame, mask in frames)


def fill_telea(frames: Iterable[MaskedFrame]) -> Iterator[Array]:
    for frame, mask in frames:
        yield cv2.inpaint(zero_masked_pixels(frame, mask), mask.view(np.uint8), 3, cv2.INPAINT_TELEA)


@register("grey")
class GrayFill(Method):
    def paint(self, footage: Footage, prompt: str, seed: int) -> Iterable[Array]:
        return footage.frames()


@register("telea")
class Telea(Method):
    def paint(self, footage: Footage, prompt: str, seed: int) -> Iterable[Array]:
        return fill_telea(footage)


@register("flow")
class FlowPropagation(Method):
    """The flow prefill, and then Telea for the pixels that no frame shows."""

    def paint(self, footage: Footage, prompt: str, seed: int) -> Iterable[Array]:
        return fill_telea(FlowPrefill().fill(footage))
