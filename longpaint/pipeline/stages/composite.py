"""Composite the model's output into the source frame."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from longpaint.media.interpolation import interpolate_hole
from longpaint.media.masks import compute_distance_inside
from longpaint.media.pixels import Array, quantize_image
from longpaint.pipeline.background import Background
from longpaint.pipeline.canvas import Canvas, Frame


@dataclass(frozen=True)
class PaintedFrame:
    """One output frame. `result`, `raw` and `source` are (H, W, 3), and `mask` is bool (H, W)."""

    frame: Frame
    canvas: Canvas
    decoded: Array | None
    """The model's output at the working size in [-1, 1], or None in a shot with nothing to paint."""
    decoded_region: Array
    """Where `decoded` is valid. It covers the hole."""
    match_edges: bool = False
    feather: int = 0
    background: Background | None = None

    @property
    def source(self) -> Array:
        return self.frame.source

    @property
    def mask(self) -> Array:
        return self.frame.mask

    @cached_property
    def raw(self) -> Array:
        """The model's output, before known pixels are restored."""
        return self.frame.prefilled if self.decoded is None else self._restore_frame(self.decoded)

    @cached_property
    def result(self) -> Array:
        """The source frame with its hole filled."""
        image, remaining_mask = self.frame.prefilled, self.frame.remaining_mask
        if self.decoded is not None and remaining_mask.any():
            decoded = self.background.guide_fill(self.decoded, self.frame) if self.background else self.decoded
            painted = self._match_edge_colors(decoded) if self.match_edges else self._restore_frame(decoded)
            image = cv2.copyTo(painted, remaining_mask.view(np.uint8), image.copy())
        return feather_fill(image, self.source, self.mask, self.feather)

    def _restore_frame(self, decoded: Array) -> Array:
        image = quantize_image(decoded, self.source.dtype)
        return self.canvas.restore_size(
            cv2.copyTo(image, self.decoded_region.view(np.uint8), self.frame.working.copy())
        )

    def _match_edge_colors(self, decoded: Array) -> Array:
        """Interpolate the model's error on known pixels into the hole, which removes the color step at its edge."""
        known = self.frame.working.astype(np.float32) / (np.iinfo(self.source.dtype).max / 2) - 1
        corrected = decoded + interpolate_hole(known - decoded, self.decoded_region & ~self.frame.working_mask)
        return self.canvas.restore_size(quantize_image(corrected, self.source.dtype))


def feather_fill(image: Array, source: Array, mask: Array, feather: int) -> Array:
    """Fade `image` into `source` over the outer `feather` pixels of `mask`."""
    if not feather or not mask.any():
        return image
    alpha = (compute_distance_inside(mask) / feather).clip(max=1)[..., None]
    return np.rint(alpha * image + (1 - alpha) * source).astype(source.dtype)
