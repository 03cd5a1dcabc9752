"""Tell masks, and videos derived from them, from clips, and pair each with its clip.

Two paths are a pair if they are equal without the words that name a role: `x.mp4` and `x_mask.mp4`, `videos/x.mp4` and
`masks/x.mp4`, `x/orig.mp4` and `x/mask.mp4`.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from longpaint.data.layouts import get_stem
from longpaint.media.images import IMAGE_SUFFIXES, list_files, read_image
from longpaint.media.pixels import Array, to_8_bit
from longpaint.media.reading import open_video

MASK_WORDS = {"mask", "masks", "matte", "mattes", "annotation", "annotations", "segmentation", "segmentations"}
DERIVED_WORDS = {"masked", "cropped", "inpainted", "control", "depth", "pose"}
SOURCE_WORDS = {
    *("video", "videos", "clips", "frames", "images", "imgs", "rgb"),
    *("orig", "original", "raw", "source", "src", "input", "gt", "target"),
}
ROLE_WORDS = MASK_WORDS | DERIVED_WORDS | SOURCE_WORDS
MAX_CHECKED_FRAME_COUNT = 25
Key = tuple[tuple[str, ...], ...]


def split_words(name: str) -> list[str]:
    return re.findall(r"\d+|[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def has_role_word(path: Path, root: Path, role_words: set[str]) -> bool:
    return not role_words.isdisjoint(split_words(path.relative_to(root).as_posix()))


def may_be_mask(path: Path, root: Path) -> bool:
    """Return whether `path` has a mask word, or is in a directory such as masks_v2 or gt_mask, but not mask_data."""
    *directories, name = map(split_words, path.relative_to(root).parts)
    return not MASK_WORDS.isdisjoint(name) or any(
        word.endswith("s") or ROLE_WORDS.issuperset(words[index:])
        for words in directories
        for index, word in enumerate(words)
        if word in MASK_WORDS
    )


def has_derived_name(path: Path, root: Path) -> bool:
    """Return whether `path` is named like `x_masked.mp4`, or is in a directory such as masked_videos."""
    *directories, name = (set(split_words(part)) for part in path.relative_to(root).parts)
    return bool(name & DERIVED_WORDS) or any(words & DERIVED_WORDS and words <= ROLE_WORDS for words in directories)


def has_mask_name(path: Path, directory: Path) -> bool:
    """Return whether the entry of `directory` that is or contains `path` is named like `masks` or `src_mask.mp4`."""
    words = set(split_words(path.relative_to(directory).parts[0].partition(".")[0]))
    return bool(words & MASK_WORDS) and words <= ROLE_WORDS


def has_mask_content(path: Path) -> bool:
    """Return whether the first frames are nearly black and white or have few colors, unlike `man_in_mask.mp4`."""
    # A directory with one mask for each clip may hold images of different sizes.
    frames = map(read_image, list_files(path, IMAGE_SUFFIXES)) if path.is_dir() else open_video(path, scan=False)
    return all(map(_is_mask_frame, islice(frames, MAX_CHECKED_FRAME_COUNT)))


def _is_mask_frame(frame: Array) -> bool:
    gray = cv2.cvtColor(to_8_bit(frame), cv2.COLOR_RGB2GRAY)
    fractions = cv2.calcHist([gray], [0], None, [256], [0, 256]).ravel() / gray.size
    return bool(np.sort(fractions)[-8:].sum() > 0.8 or fractions[16:-16].sum() < 0.1)


class PairIndex:
    """Finds the clips that a mask or a derived video belongs to."""

    def __init__(self, clips: Iterable[Path], root: Path) -> None:
        self._root = root
        self._by_key, self._by_parent = defaultdict[Key, list[Path]](list), defaultdict[Path, list[Path]](list)
        for clip in clips:
            self._by_key[self._compute_key(clip)].append(clip)
            self._by_parent[clip.parent].append(clip)

    def find_clips(self, path: Path) -> list[Path]:
        siblings = self._by_parent.get(path.parent, [])
        clips = self._by_key.get(self._compute_key(path)) or self._by_key.get(self._compute_key(path, True), [])
        # Of videos/x.mp4 and raw/x.mp4, only the first belongs to videos/x_mask.mp4.
        clips = [clip for clip in clips if clip.parent == path.parent] or clips
        is_only_role = ROLE_WORDS.issuperset(split_words(get_stem(path)))
        return clips or (siblings if is_only_role and len(siblings) == 1 else [])

    def _compute_key(self, path: Path, omits_mask_directories: bool = False) -> Key:
        """`omits_mask_directories` pairs directories that have further words, such as test_masks."""
        directories = (name for name in path.relative_to(self._root).parts[:-1] if not name.startswith("JPEGImages"))
        components = [
            words
            for words in map(split_words, directories)
            if not omits_mask_directories or MASK_WORDS.isdisjoint(words)
        ]
        components.append(split_words(get_stem(path)))
        return tuple(filter(None, (tuple(word for word in words if word not in ROLE_WORDS) for words in components)))
