"""Perceptual hashes of a clip's frames, which change little under re-encoding and rescaling.

A frame's hash is the signs of 256 fixed projections of its low spatial frequencies (SimHash; Charikar, 2002), so the
Hamming distance of two hashes estimates the angle between the frames. Adapters store these values: changing any
constant here requires a new `SIGNATURE_PREFIX`.
"""

import base64
import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Self

import cv2
import numpy as np

from longpaint.core.errors import LongpaintError
from longpaint.media.pixels import Array

SIGNATURE_PREFIX = "simhash1:"
THUMBNAIL_SIDE, FREQUENCY_COUNT, HASH_BYTES = 32, 16, 32
MIN_DETAIL = 5.0
"""The RMS of the weighted frequencies, below which a frame is flat and its hash would describe rounding errors."""
KEYFRAME_INTERVAL = 8


@dataclass(frozen=True)
class Signature:
    hashes: Array
    """uint8 (frames, `HASH_BYTES`). Flat frames are omitted."""
    frame_interval: int = 1
    """Frames per row of `hashes`. A stored signature has only the keyframes."""

    @classmethod
    def from_thumbnails(cls, thumbnails: Iterable[Array]) -> Self:
        """Hash 8-bit grayscale images of `THUMBNAIL_SIDE` pixels a side."""
        weights, projection = _create_hash_matrices()
        hashes = bytearray()
        for thumbnail in thumbnails:
            spectrum = cv2.dct(thumbnail.astype(np.float32))[:FREQUENCY_COUNT, :FREQUENCY_COUNT]
            features = (spectrum * weights).ravel()
            if features @ features >= MIN_DETAIL**2 * len(features):
                hashes += np.packbits(projection @ features > 0).tobytes()
        return cls(np.frombuffer(hashes, np.uint8).reshape(-1, HASH_BYTES))

    @classmethod
    def from_text(cls, text: str) -> Self:
        try:
            data = base64.b64decode(text.removeprefix(SIGNATURE_PREFIX), validate=True)
            return cls(np.frombuffer(data, np.uint8).reshape(-1, HASH_BYTES), KEYFRAME_INTERVAL)
        except ValueError:
            raise LongpaintError("adapter: its training clips' signatures are damaged; copy the file again") from None

    def to_text(self) -> str:
        return SIGNATURE_PREFIX + base64.b64encode(self.keyframes.tobytes()).decode()

    @property
    def keyframes(self) -> Array:
        return self.hashes[:: KEYFRAME_INTERVAL // self.frame_interval]

    @property
    def frame_count(self) -> int:
        return len(self.hashes) * self.frame_interval


@cache
def _create_hash_matrices() -> tuple[Array, Array]:
    """Return each frequency's weight, and the projection matrix."""
    frequencies = np.arange(FREQUENCY_COUNT)
    # Natural images' amplitudes fall as 1 / frequency. Purely horizontal or vertical structure, such as a horizon or
    # letterbox bars, is common to unrelated clips.
    weights = np.hypot(frequencies, frequencies[:, None]) * (np.outer(frequencies, frequencies) > 0)
    # NumPy does not guarantee the same random stream across versions.
    random_bytes = hashlib.shake_128(SIGNATURE_PREFIX.encode()).digest(HASH_BYTES * FREQUENCY_COUNT**2)
    signs = np.unpackbits(np.frombuffer(random_bytes, np.uint8)).astype(np.float32) * 2 - 1
    return weights.astype(np.float32), signs.reshape(8 * HASH_BYTES, -1)
