"""Store prefilled pixels on disk, because painting reads a video several times."""

import os
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np

from longpaint.media.pixels import Array


class Patch:
    """A frame's prefilled pixels: one bit for each masked pixel, and the RGB values of the filled ones."""

    def __init__(self, packed_mask: Array, values: Array) -> None:
        self.packed_mask, self.values = packed_mask, values

    @classmethod
    def from_frame(cls, mask: Array, frame: Array, remaining_mask: Array) -> "Patch":
        """Extract the pixels of the prefilled `frame` that are in `mask` but not in `remaining_mask`."""
        filled_mask = mask & ~remaining_mask
        return cls(np.packbits(filled_mask[mask]), frame.reshape(-1, 3).take(np.flatnonzero(filled_mask), axis=0))

    def apply_to(self, frame: Array, mask: Array) -> tuple[Array, Array]:
        """Return the frame with the patch's pixels written into its hole, and the remaining mask."""
        if not len(self.values):
            return frame, mask
        indices, frame, remaining_mask = np.flatnonzero(mask), frame.copy(), mask.copy()
        indices = indices[np.unpackbits(self.packed_mask, count=len(indices)).view(bool)]
        frame.reshape(-1, 3)[indices], remaining_mask.reshape(-1)[indices] = self.values, False
        return frame, remaining_mask


class PrefillStore:
    """One patch per frame in an anonymous temporary file, which is freed even after SIGKILL. It is thread-safe."""

    def __init__(self, directory: Path | None) -> None:
        self._file = TemporaryFile(dir=directory)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()

    def append_patch(self, patch: Patch) -> None:
        with self._lock:
            self._file.seek(0, os.SEEK_END)
            for array in (patch.packed_mask, patch.values):
                np.save(self._file, array)

    def create_reader(self) -> Callable[[Array, Array], tuple[Array, Array]]:
        """Return a function that applies the next patch on each call."""
        position = 0

        def apply_next_patch(frame: Array, mask: Array) -> tuple[Array, Array]:
            nonlocal position
            with self._lock:
                self._file.seek(position)
                patch, position = Patch(np.load(self._file), np.load(self._file)), self._file.tell()
            return patch.apply_to(frame, mask)

        return apply_next_patch
