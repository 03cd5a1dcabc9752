"""Limits on a video's size and frame count."""

from longpaint.core.errors import LongpaintError

MAX_SIDE = 8192
MAX_FRAMES = 200_000


def check_limits(source_name: object, size: tuple[int, int], frame_count: int) -> None:
    if max(size) > MAX_SIDE:
        raise LongpaintError(
            f"{source_name} is {size[0]}x{size[1]}, and the limit is {MAX_SIDE} pixels a side; scale it down"
        )
    if frame_count > MAX_FRAMES:
        raise LongpaintError(f"{source_name} has {frame_count:,} frames, and the limit is {MAX_FRAMES:,}; split it")
