"""Settings for segmentation. Imports no torch."""

import math
from typing import Annotated, Self

from pydantic import model_validator

from longpaint.core.errors import LongpaintError
from longpaint.core.ranges import Range
from longpaint.core.settings import CommaSeparated, Settings

MARGIN_FRACTION = 0.015
"""The default margin, relative to the frame's longer side. SAM's boundary error is proportional to the frame size."""
RESOLUTION_MULTIPLE = 32
"""The image encoder's patch stride times the size of its first attention window."""

Point = Annotated[tuple[int, int], CommaSeparated]


class ObjectPrompt(Settings):
    """Identifies one object on one frame. Coordinates are pixels from the top left corner."""

    points: list[Point] = []
    """Points on the object, as (x, y)."""
    negative_points: list[Point] = []
    """Points that are not on the object."""
    box: Annotated[tuple[int, int, int, int], CommaSeparated] | None = None
    """The object's bounding box, as (x, y, width, height)."""
    frame: int = 0
    """The index of the frame that the coordinates refer to."""

    def check_bounds(self, size: tuple[int, int], frame_count: int) -> None:
        """Refuse a frame index or a point that is outside a video of `size` (width, height)."""
        if not 0 <= self.frame < frame_count:
            raise LongpaintError(f"frame {self.frame} is not in the video; give an index from 0 to {frame_count - 1}")
        for x, y in self.points + self.negative_points:
            if not (0 <= x < size[0] and 0 <= y < size[1]):
                raise LongpaintError(
                    f"point {x},{y} is not inside the {size[0]}x{size[1]} video; give X,Y from the top left corner"
                )


class SegmentSettings(Settings):
    margin: Annotated[int | None, Range(0, 8192)] = None
    """Dilate each mask by this many pixels, to cover the object's outline. The default is 1.5% of the longer side."""
    model: str = "facebook/sam2.1-hiera-tiny"
    """A SAM 2 video model in transformers' format: a Hugging Face id or a directory."""
    resolution: Annotated[int, Range(128, 1024)] = 1024
    """The side of the square image that the model receives, a multiple of 32. Smaller is faster but coarser."""

    def get_margin(self, size: tuple[int, int]) -> int:
        return math.ceil(MARGIN_FRACTION * max(size)) if self.margin is None else self.margin

    @model_validator(mode="after")
    def _check_resolution(self) -> Self:
        if self.resolution % RESOLUTION_MULTIPLE:
            raise ValueError(f"resolution must be a multiple of {RESOLUTION_MULTIPLE}, not {self.resolution}")
        return self
