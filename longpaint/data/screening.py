"""Split a large data set without decoding its training clips. Each is screened when it is first sampled."""

import logging
from collections.abc import Sequence, Set

import numpy as np

from longpaint.core.errors import LongpaintError
from longpaint.data.clips import Clip, StoredClip, scan_clips
from longpaint.data.duplicates import has_overlap
from longpaint.data.groups import ClipGroups
from longpaint.data.layouts import get_subset
from longpaint.data.splits import Split

log = logging.getLogger(__name__)
MAX_SCANNED_CLIP_COUNT = 200
"""Training decodes up to this many clips before its first step."""
CANDIDATES_PER_VALIDATION_CLIP = 4


class UnscreenedClips(list[StoredClip]):
    """Training clips that may be unreadable, or near-duplicates of `held_out` clips."""

    def __init__(self, clips: Sequence[StoredClip], held_out: Sequence[Clip]) -> None:
        super().__init__(clips)
        self._held_out_signatures = [(clip.name, s) for clip in held_out if (s := clip.signature) and s.frame_count]
        self._is_usable: dict[int, bool] = {}

    def sample_clip(self, rng: np.random.Generator) -> StoredClip:
        """Draw until a clip passes screening. The result depends only on `rng` and the files."""
        while True:
            if (index := int(rng.integers(len(self)))) not in self._is_usable:
                if problem := self._find_problem(self[index]):
                    log.warning(f"Not training on {self[index].name}: {problem}.")
                self._is_usable[index] = not problem
            if self._is_usable[index]:
                return self[index]
            if len(self._is_usable) == len(self) and not any(self._is_usable.values()):
                raise LongpaintError("data: every training clip is unreadable or duplicates a held-out one; add videos")

    def _find_problem(self, clip: StoredClip) -> str | None:
        try:
            signature = clip.signature
        except LongpaintError as error:
            clip.check_unchanged()
            return str(error)
        for name, other in self._held_out_signatures if signature.frame_count else ():
            if has_overlap(signature, other) or has_overlap(other, signature):
                return f"it is a near-duplicate of the held-out clip {name}"
        return None


def hold_out_unscreened(clips: Sequence[StoredClip], count: int, trained_on: Set[str]) -> Split:
    """Like `hold_out_clips`, but decodes only val/, test/ and a few candidates for validation.

    The two give the same split, unless a held-out clip has a near-duplicate among the other clips.
    """
    reserved = [clip for clip in clips if get_subset(clip.name)]
    if not (candidates := [clip for clip in reserved if get_subset(clip.name) == "val"]):
        candidates = [clip for clip in clips if not get_subset(clip.name) and clip.fingerprint not in trained_on]
        count = min(count, (len(clips) - len(reserved)) // 4)
        fingerprints = set(sorted({clip.fingerprint for clip in candidates})[: CANDIDATES_PER_VALIDATION_CLIP * count])
        candidates = [clip for clip in candidates if clip.fingerprint in fingerprints]
    scan_clips([*reserved, *candidates])
    scored = ClipGroups.from_signatures(candidates, trained_on).select_held_out(candidates, count)
    held_out = {clip.fingerprint: clip for clip in (*reserved, *scored)}
    if not (training := [clip for clip in clips if clip.fingerprint not in held_out]):
        raise LongpaintError("data: every clip is in val/ or test/, or duplicates one there; add training videos")
    note = "Each training clip was compared with the held-out clips when it was first sampled."
    return Split(UnscreenedClips(training, list(held_out.values())), scored, [], [note])
