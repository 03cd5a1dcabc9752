"""Open a directory's clips."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import Protocol

from longpaint.core.errors import LongpaintError
from longpaint.core.hashing import compute_hash
from longpaint.core.threads import THREAD_COUNT
from longpaint.data.discovery import ClipSource, Discovery
from longpaint.data.layouts import get_subset
from longpaint.data.signatures import THUMBNAIL_SIDE, Signature
from longpaint.data.snapshots import FileSnapshot
from longpaint.data.summary import format_summary, list_skipped_paths
from longpaint.media.masks import MaskFile
from longpaint.media.pixels import Array, to_8_bit
from longpaint.media.reading import Video, open_video
from longpaint.media.seeking import read_frames

log = logging.getLogger(__name__)


class Clip(Protocol):
    name: str
    caption: str
    fingerprint: str
    """A hash of the file content, independent of the name."""
    mask: Path | None
    """The clip's own mask file, if the data set has one."""
    edit: str
    """The prompt for the region of `mask`."""

    @property
    def signature(self) -> Signature | None:
        """Perceptual hashes, or None for a generated clip."""

    @property
    def size(self) -> tuple[int, int]: ...

    @property
    def fps(self) -> Fraction: ...

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Array]: ...

    def read(self, indices: Sequence[int]) -> list[Array]: ...


class StoredClip:
    """A video file, a directory of frames or an image.

    The constructor only hashes the files. The first use of the length, size or signature decodes every frame.
    Reading frames or masks raises `LongpaintError` if their files have changed since the clip was opened.
    """

    def __init__(self, path: Path, name: str, mask: Path | None = None, caption: str = "", edit: str = "") -> None:
        self.name, self.mask, self.caption, self.edit = name, mask, caption, edit
        self._snapshot, self._mask_snapshot = FileSnapshot(path), FileSnapshot(mask) if mask else None
        self.fingerprint = compute_hash(self._snapshot.hashes)
        self._frames: list[Array] | None = None

    @cached_property
    def _scanned_video(self) -> tuple[Video, Signature]:
        with self._snapshot.guard_read():
            video = open_video(self._snapshot.path, scan=False)
            return video, Signature.from_thumbnails(video.read_thumbnails(THUMBNAIL_SIDE))

    @property
    def video(self) -> Video:
        return self._scanned_video[0]

    @property
    def signature(self) -> Signature:
        return self._scanned_video[1]

    @property
    def size(self) -> tuple[int, int]:
        return self.video.size

    @property
    def fps(self) -> Fraction:
        return self.video.fps

    @property
    def is_preloaded(self) -> bool:
        return self._frames is not None

    def check_unchanged(self) -> None:
        with self._snapshot.guard_read():
            pass

    def preload_frames(self) -> None:
        """Keep the decoded frames in memory, for models whose step is quicker than a seek."""
        self._frames = self._frames or list(self)

    def __len__(self) -> int:
        return len(self.video)

    def __iter__(self) -> Iterator[Array]:
        return iter(self._frames) if self._frames else map(to_8_bit, self._snapshot.guard_stream(self.video))

    def read(self, indices: Sequence[int]) -> list[Array]:
        if self._frames:
            return [self._frames[index] for index in indices]
        with self._snapshot.guard_read(indices):
            return read_frames(self.video, indices)

    def read_masks(self, size: tuple[int, int] | None) -> Iterator[Array]:
        """Open and validate the clip's own mask file. If `size` is None, masks are not resized."""
        assert self._mask_snapshot
        with self._mask_snapshot.guard_read():
            masks = MaskFile(self._mask_snapshot.path, size, len(self))
        return self._mask_snapshot.guard_stream(masks)


def scan_clips(clips: Sequence[StoredClip]) -> list[int]:
    """Decode the clips in parallel, unless that is done, and return their frame counts."""
    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        return list(pool.map(len, clips))


def load_clips(
    directory: str | Path,
    mask_directory: str | None = None,
    names_file: str | None = None,
    report_summary: Callable[[str], None] = log.info,
    max_scanned_count: float = math.inf,
) -> list[StoredClip]:
    """Open every video, frame directory and captioned image below `directory`, or only those in `names_file`.

    Byte-identical copies count once, unless their masks, edit prompts or subsets differ. `report_summary` is called
    with a description of what was found and skipped. Up to `max_scanned_count` clips are decoded and checked now; if
    there are more, none is.
    """
    if not Path(directory).is_dir():
        raise LongpaintError(f"data: {directory} is not a directory; give a directory of videos")
    discovery = Discovery(Path(directory), mask_directory, names_file)

    def open_clip(source: ClipSource) -> StoredClip:
        name = source.path.relative_to(discovery.layout.root).as_posix()
        return StoredClip(source.path, name, source.mask, source.caption, source.edit)

    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        opened = dict(zip(discovery.sources, pool.map(open_clip, discovery.sources.values()), strict=True))
    clips: dict[object, StoredClip] = {}
    for path, clip in opened.items():
        if clips.setdefault((clip.fingerprint, clip.mask, clip.edit, get_subset(clip.name)), clip) is not clip:
            discovery.skip_clip(path, "a byte-identical copy of another clip")
    if not clips:
        problem = f"data: {directory} contains no videos, subdirectories of frames or captioned images"
        raise LongpaintError(". ".join([problem, *list_skipped_paths(discovery)]))
    unique_clips = list(clips.values())
    report_summary(format_summary(discovery, scan_clips(unique_clips) if len(clips) <= max_scanned_count else []))
    return unique_clips
