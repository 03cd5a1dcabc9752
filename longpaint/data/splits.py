"""Split clips into training, scored and confirming sets. No clip or near-duplicate of it is in two of them."""

from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import combinations
from pathlib import Path

from longpaint.core.errors import LongpaintError
from longpaint.data.clips import Clip, load_clips
from longpaint.data.groups import ClipGroups
from longpaint.data.layouts import get_subset
from longpaint.data.settings import EvalDataSettings
from longpaint.data.summary import join_names
from longpaint.data.world_settings import WorldSettings
from longpaint.data.worlds import create_scene
from longpaint.media.limits import MAX_FRAMES

DEFAULT_SCENE_COUNT = 4


@dataclass(frozen=True)
class Split:
    training: Sequence[Clip]
    scored: Sequence[Clip]
    confirming: Sequence[Clip]
    notes: Sequence[str] = field(default=(), compare=False)
    """For the report: which clips were grouped or excluded."""
    summaries: Sequence[str] = field(default=(), compare=False)
    """What was found in each data directory."""

    def format_summary(self, scored_label: str) -> str:
        """Describe the data and its split, for the start of a run."""
        sides = {"training": self.training, scored_label: self.scored, "confirmation": self.confirming}
        counts = ", ".join(f"{len(clips):,} for {label}" for label, clips in sides.items() if clips)
        if not self.summaries:
            return "No --data was given, so the clips are generated scenes."
        return "\n".join([*self.summaries, f"Clips used: {counts}."])


IsStored = Callable[[Split], bool]
"""Returns whether the run that is being resumed has this split."""


def create_held_out_scenes(count: int, size: tuple[int, int] | None, world: WorldSettings | None = None) -> list[Clip]:
    """Training never uses these scene names."""
    return [create_scene(world or WorldSettings(), f"scene-{index + 1}", MAX_FRAMES, size) for index in range(count)]


def hold_out_clips(
    clips: Sequence[Clip], count: int, trained_on: Set[str], is_stored: IsStored = lambda split: False
) -> Split:
    """Split a training run's clips into training clips and up to `count` validation clips, which are `scored`.

    Validation clips come from val/ if it exists, and are otherwise at most a quarter of the training clips.
    `trained_on` has the fingerprints and signatures of clips that must not be scored.
    """

    def create_split(splitter: _Splitter) -> Split:
        groups, training = splitter.groups, splitter.select_training(splitter.source)
        if validation := splitter.select_subset("val"):
            scored = groups.select_held_out(validation, count)
        else:
            scored = groups.select_held_out(
                training, min(count, len(training) // 4, len(groups.get_groups(training)) - 1)
            )
        if not (training := groups.exclude_duplicates(training, scored)):
            raise LongpaintError("data: every clip is in val/ or test/, or duplicates one there; add training videos")
        return Split(training, scored, [])

    return _select_split(create_split, clips, [], trained_on, is_stored)


def split_clips(
    data: str | None,
    settings: EvalDataSettings,
    confirm_count: int | None,
    trains: bool,
    trained_on: Set[str],
    scores_test: bool = False,
    is_stored: IsStored = lambda split: False,
) -> Split:
    """Split a study's clips. With too few clips, scoring and confirmation shrink in proportion.

    If both val/ and test/ exist, val/ is scored and test/ confirms, or with `scores_test` test/ is scored.
    `trained_on` has the fingerprints and signatures of clips that must not be scored.
    """
    source = settings.data or data
    scored_count = settings.clips or (None if source else DEFAULT_SCENE_COUNT)
    requested_confirm_count = scored_count // 2 if scored_count and confirm_count is None else confirm_count
    if not source:
        scenes = create_held_out_scenes(
            (scored_count or 0) + (requested_confirm_count or 0), settings.size, settings.world
        )
        return Split([], scenes[:scored_count], scenes[scored_count:])

    def create_split(splitter: _Splitter) -> Split:
        groups, validation, test = splitter.groups, splitter.select_subset("val"), splitter.select_subset("test")
        if validation and test and not scores_test:
            confirming = groups.select_held_out(test, scored_count if confirm_count is None else confirm_count)
            scored = groups.select_held_out(groups.exclude_duplicates(validation, test), scored_count)
        else:
            reserves_training = trains and not (settings.data or validation or test)
            candidates = test or validation or splitter.source
            scored, confirming = _split_candidates(
                groups, candidates, scored_count, requested_confirm_count, reserves_training
            )
        training = splitter.select_training(splitter.extra if settings.data else splitter.source) if trains else []
        training = groups.exclude_duplicates(training, [*scored, *confirming])
        if trains and data and not training:
            raise LongpaintError(
                f"data: {data} has too few clips to both train on and score, not counting near-duplicates or "
                "training on val/ or test/; add another video"
            )
        if not scored:
            raise LongpaintError(
                f"an adapter trained on every clip of {source} that could be scored, or on a near-duplicate, "
                "or val/ duplicates test/; score other clips"
            )
        return Split(training, scored, confirming)

    # An adapter without signatures is matched through its training clips in `data`.
    needs_data = data and settings.data and (trains or (trained_on and Path(data).is_dir()))
    summaries: list[str] = []
    clips = load_clips(source, settings.mask_folder, settings.names, summaries.append)
    extra = load_clips(data, report_summary=summaries.append) if data and needs_data else []
    return replace(_select_split(create_split, clips, extra, trained_on, is_stored), summaries=summaries)


def _split_candidates(
    groups: ClipGroups,
    clips: Sequence[Clip],
    scored_count: int | None,
    confirm_count: int | None,
    reserves_training: bool,
) -> tuple[list[Clip], list[Clip]]:
    """Return the scored and the confirming clips. With `reserves_training`, at least a quarter is in neither."""
    group_count = len(groups.get_groups(clips))
    if reserves_training and group_count == 1:
        return list(clips), []  # the caller finds no training clip
    max_count = group_count - max(1, group_count // 4) if reserves_training else group_count
    default_count = max(1, group_count // 2) if reserves_training else group_count
    requested_count = scored_count + (confirm_count or 0) if scored_count else default_count
    held_out = groups.select_held_out(clips, min(max_count, requested_count))
    held_out_count = len(groups.get_groups(held_out))
    if confirm_count is None:
        confirm_count = held_out_count // 3
    elif scored_count:
        confirm_count = confirm_count * held_out_count // requested_count
    confirming = groups.select_held_out(held_out, min(confirm_count, held_out_count - 1))
    return groups.exclude_duplicates(held_out, confirming), confirming


@dataclass(frozen=True)
class _Splitter:
    source: Sequence[Clip]
    """The clips that may be scored."""
    extra: Sequence[Clip]
    """The clips of `data`, if `source` is `eval.data`."""
    groups: ClipGroups
    uses_subsets: bool

    def select_subset(self, subset: str) -> list[Clip]:
        return [clip for clip in self.source if self.uses_subsets and get_subset(clip.name) == subset]

    def select_training(self, clips: Sequence[Clip]) -> list[Clip]:
        """Exclude the clips in val/ and test/, and their near-duplicates."""
        return self.groups.exclude_duplicates(clips, (c for c in clips if self.uses_subsets and get_subset(c.name)))


def _select_split(
    create_split: Callable[[_Splitter], Split],
    source: Sequence[Clip],
    extra: Sequence[Clip],
    trained_on: Set[str],
    is_stored: IsStored,
) -> Split:
    """Runs of format 1 were split by fingerprint alone. One that is resumed keeps that split, unless it leaked."""
    clips, old_split = [*source, *extra], None
    groups = ClipGroups.from_signatures(clips, trained_on)
    with suppress(LongpaintError):
        exact_groups = ClipGroups.from_fingerprints(clips, trained_on)
        old_split = create_split(_Splitter(_drop_copies(source), _drop_copies(extra), exact_groups, False))
    try:
        split = create_split(_Splitter(source, extra, groups, True))
    except LongpaintError:
        if not (old_split and is_stored(old_split)):
            raise
        split = None
    if not split or (old_split and old_split != split and not is_stored(split) and is_stored(old_split)):
        assert old_split
        if leak := next(_find_leaks(old_split, groups), None):
            raise LongpaintError(f"this run cannot be resumed, because {leak}; start a new run with another --out")
        return replace(old_split, notes=["This run keeps its original split, which ignores subdirectory names."])
    return replace(split, notes=list(_list_notes(split, source, extra, groups)))


def _drop_copies(clips: Sequence[Clip]) -> list[Clip]:
    """Keep the first of byte-identical clips in different subsets."""
    unique_clips: dict[object, Clip] = {}
    for clip in clips:
        unique_clips.setdefault((clip.fingerprint, clip.mask, clip.edit), clip)
    return list(unique_clips.values())


def _find_leaks(split: Split, groups: ClipGroups) -> Iterator[str]:
    sides = {"training": split.training, "scored": split.scored, "confirming": split.confirming}
    for (first_side, first), (second_side, second) in combinations(sides.items(), 2):
        for clip in groups.select_clips(second, groups.get_groups(first)):
            duplicate = groups.select_clips(first, groups.get_groups([clip]))[0]
            yield f"its {second_side} clip {clip.name} is a near-duplicate of its {first_side} clip {duplicate.name}"
    for clip in groups.select_clips([*split.scored, *split.confirming], groups.trained):
        yield f"it scored {clip.name}, a near-duplicate of a clip that its adapter trained on"
    for clip in split.training:
        if subset := get_subset(clip.name):
            yield f"it trained on {clip.name}, which is in the data set's {subset} split"


def _list_notes(split: Split, source: Sequence[Clip], extra: Sequence[Clip], groups: ClipGroups) -> Iterator[str]:
    if duplicates := [" = ".join(sorted(names)) for names in groups.list_duplicate_names([*source, *extra])]:
        yield f"Near-duplicates were grouped, and no group is on two sides of the split: {join_names(duplicates)}."
    used = {*split.training, *split.scored, *split.confirming}
    if any(get_subset(clip.name) for clip in (*source, *extra)):
        sides = {"training": split.training, "scoring": split.scored, "confirmation": split.confirming}
        usage = (
            f"{side} used {len(clips)} from {get_subset(clips[0].name) or 'outside val and test'}"
            for side, clips in sides.items()
            if clips
        )
        yield f"The data set's own split was applied to its {len(source) + len(extra)} clips: {'; '.join(usage)}."
    if split.training:
        unused = [clip for clip in extra or source if clip not in used and not get_subset(clip.name)]
        if unused:
            yield f"Excluded from training as duplicates of held-out clips: {join_names([c.name for c in unused])}."
    if trained := [clip.name for clip in groups.select_clips(source, groups.trained) if clip not in used]:
        yield f"Not scored, because an adapter trained on them or on near-duplicates: {join_names(trained)}."
