"""A video's timing, color and track metadata, which the output inherits from the source."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Literal, Self

from longpaint.media.hdr import HdrMetadata
from longpaint.media.timestamps import Segment

BT709, UNSPECIFIED, LIMITED_RANGE = 1, 2, 1
FieldOrder = Literal["tff", "bff"]
"""Top or bottom field first."""


@dataclass(frozen=True)
class ColorInfo:
    """FFmpeg's enum values."""

    matrix: int = BT709
    range: int = LIMITED_RANGE
    primaries: int = UNSPECIFIED
    transfer: int = UNSPECIFIED


@dataclass(frozen=True)
class Playback:
    fps: Fraction
    time_base: Fraction
    """Seconds in one unit of `times`."""
    times: Sequence[int]
    """Each frame's presentation timestamp, followed by the end time of the last frame."""
    color: ColorInfo = ColorInfo()
    pixel_aspect: Fraction = Fraction(1)
    field_order: FieldOrder | None = None
    hdr: HdrMetadata | None = None
    source: Path | None = None
    """The file whose audio, subtitles and chapters are copied."""
    segments: Sequence[Segment] = ()
    """Maps the timestamps of `source` to `times`."""
    unsupported: Sequence[str] = ()
    """Descriptions of the source's properties that no output keeps."""
    names: Sequence[str] = ()
    """The frames' file names, if they came from a directory."""

    @classmethod
    def from_fps(cls, fps: Fraction, frame_count: int) -> Self:
        return cls(fps, 1 / fps, range(frame_count + 1))

    def shift_rows(self, row_count: int) -> Self:
        """Return a copy for frames that are moved down by `row_count` rows. An odd count exchanges the fields."""
        if not self.field_order or row_count % 2 == 0:
            return self
        return replace(self, field_order="bff" if self.field_order == "tff" else "tff")

    def extended(self, before: int, after: int) -> Self:
        """Return a copy with `before` and `after` more frames. The tracks stay aligned to the original frames."""
        if not before and not after:
            return self

        def count_ticks(frame_count: int) -> int:
            return round(frame_count / self.fps / self.time_base)

        delay = count_ticks(before) * self.time_base
        shifted_times = [time + count_ticks(before) for time in self.times]
        leading_times = [self.times[0] + count_ticks(index) for index in range(before)]
        trailing_times = [shifted_times[-1] + count_ticks(index + 1) for index in range(after)]
        return replace(
            self,
            times=leading_times + shifted_times + trailing_times,
            segments=[replace(segment, offset=segment.offset + delay) for segment in self.segments],
            names=(),
        )
