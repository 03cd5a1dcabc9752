"""Groups of clips with the same content. A split keeps each group on one side."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Self

from longpaint.data.clips import Clip
from longpaint.data.duplicates import group_signatures
from longpaint.data.signatures import SIGNATURE_PREFIX, Signature

Group = tuple[str, ...]
"""The members' fingerprints, sorted."""


@dataclass(frozen=True)
class ClipGroups:
    by_fingerprint: Mapping[str, Group]
    trained: Set[Group]
    """The groups that an adapter trained on."""

    @classmethod
    def from_signatures(cls, clips: Iterable[Clip], trained_on: Set[str]) -> Self:
        """Group near-duplicates. `trained_on` has the fingerprints and signatures of adapters' training clips."""
        signatures = {clip.fingerprint: clip.signature or Signature.from_thumbnails([]) for clip in clips}
        stored = [Signature.from_text(text) for text in sorted(trained_on) if text.startswith(SIGNATURE_PREFIX)]
        fingerprints = sorted(signatures)
        labels = group_signatures([*(signatures[fingerprint] for fingerprint in fingerprints), *stored])
        members, trained_labels = defaultdict[int, list[str]](list), set(labels[len(fingerprints) :])
        for fingerprint, label in zip(fingerprints, labels, strict=False):
            members[label].append(fingerprint)
        groups = {label: tuple(group) for label, group in members.items()}
        return cls(
            {fingerprint: group for group in groups.values() for fingerprint in group},
            {group for label, group in groups.items() if label in trained_labels or not trained_on.isdisjoint(group)},
        )

    @classmethod
    def from_fingerprints(cls, clips: Iterable[Clip], trained_on: Set[str]) -> Self:
        """Group only byte-identical clips."""
        return cls({clip.fingerprint: (clip.fingerprint,) for clip in clips}, {(name,) for name in trained_on})

    def get_groups(self, clips: Iterable[Clip]) -> set[Group]:
        return {self.by_fingerprint[clip.fingerprint] for clip in clips}

    def select_clips(self, clips: Sequence[Clip], groups: Set[Group]) -> list[Clip]:
        return [clip for clip in clips if self.by_fingerprint[clip.fingerprint] in groups]

    def exclude_duplicates(self, clips: Sequence[Clip], others: Iterable[Clip]) -> list[Clip]:
        """Return the `clips` that share no group with `others`."""
        return self.select_clips(clips, self.get_groups(clips) - self.get_groups(others))

    def select_held_out(self, clips: Sequence[Clip], count: int | None) -> list[Clip]:
        """Return the clips of up to `count` groups that no adapter trained on.

        Clips without duplicates come first, since duplicates are not independent samples. Otherwise the order is by
        content, so renaming a file does not move it across the split.
        """
        candidates = sorted(self.get_groups(clips) - self.trained, key=lambda group: (len(group), group))
        return self.select_clips(clips, set(candidates[:count]))

    def list_duplicate_names(self, clips: Iterable[Clip]) -> Iterator[list[str]]:
        """Yield the clip names of each group that has several distinct files."""
        names = defaultdict[Group, list[str]](list)
        for clip in clips:
            names[self.by_fingerprint[clip.fingerprint]].append(clip.name)
        return (group_names for group, group_names in names.items() if len(group) > 1)


def list_signatures(clips: Iterable[Clip]) -> list[str]:
    """Return the clips' signatures as an adapter's record stores them."""
    return sorted({clip.signature.to_text() for clip in clips if clip.signature and clip.signature.frame_count})
