"""The interface of a causal video codec."""

from typing import Any, Protocol

from torch import Tensor


class Codec(Protocol):
    """Converts a stream between pixels and latents, one chunk at a time.

    The first chunk has `state=None` and `time_stride`·n + 1 frames (n + 1 latents). Each later chunk gets the state
    that the previous call returned, and has `time_stride`·n frames (n latents). The result must not depend on where
    the stream is split.
    """

    def encode(self, video: Tensor, state: Any = None) -> tuple[Tensor, Any]:
        """Return normalized float32 latents (B, C, t, h, w) of `video` (B, 3, T, H, W) in [-1, 1], and the state."""

    def decode(self, latents: Tensor, state: Any = None) -> tuple[Tensor, Any]:
        """Return the video (B, 3, T, H, W) of `latents` (B, C, t, h, w), and the state. Gradients pass through."""
