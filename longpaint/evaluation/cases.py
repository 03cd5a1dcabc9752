"""The clips, masks and seeds that all variants of a study share."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from longpaint.core import versions
from longpaint.core.dotted_keys import get_short_name, split_choice
from longpaint.core.errors import LongpaintError
from longpaint.core.hashing import compute_hash, derive_seed, hash_path
from longpaint.core.plugins import list_code_hashes
from longpaint.core.settings import PluginChoice
from longpaint.data.clips import Clip, StoredClip
from longpaint.data.layouts import find_media, remove_clip_suffix
from longpaint.data.masks import build_mask_generator
from longpaint.data.scenes import Scene
from longpaint.evaluation.settings import EvalSettings
from longpaint.media.limits import check_limits
from longpaint.media.pixels import Array, crop_and_resize
from longpaint.media.reading import VideoFile
from longpaint.metrics.base import Sample
from longpaint.metrics.scoring import check_scorable
from longpaint.pipeline.footage import Footage

SCENE_FRAME_COUNT = 97
CROSS_KERNEL = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))


@dataclass(frozen=True)
class Case:
    clip: Clip
    mask: PluginChoice
    """A mask generator, or 'own' for the clip's mask file."""
    seed_index: int = 0
    saves_video: bool = False
    truth: Clip | None = None
    """In a paired benchmark, the video to score against. Otherwise that is `clip`."""

    @property
    def seed(self) -> int:
        """Added to a variant's seed. It differs between clips, or one seed's bias would look like an effect."""
        return 1000 * (derive_seed(self.clip.fingerprint) % 1000) + self.seed_index

    @property
    def mask_name(self) -> str:
        return format_mask_name(self.mask)

    def list_clips(self) -> list[Clip]:
        return [self.clip, self.truth] if self.truth else [self.clip]

    def get_prompt(self, default: str) -> str:
        return (self.mask == "own" and self.clip.edit) or self.clip.caption or default

    def get_shape(self, settings: EvalSettings) -> tuple[tuple[int, int], int]:
        """Return the frame size and the frame count."""
        default_length = SCENE_FRAME_COUNT if isinstance(self.clip, Scene) else len(self.clip)
        return settings.source.size or self.clip.size, min(settings.frames or default_length, len(self.clip))

    def compute_key(self, settings: EvalSettings) -> str:
        """Return a hash that is equal only for the same frames, masks and noise."""
        input_hash, decoding = self.hash_inputs(settings), list_decoding_versions(self.list_clips())
        return compute_hash(input_hash, decoding) if decoding else input_hash

    def hash_inputs(self, settings: EvalSettings) -> str:
        """Return a hash of the files and settings, which does not depend on how the files are decoded."""
        task = (self.clip.fingerprint, self.clip.size, self._mask_hash, self.seed_index)
        truth = [self.truth.fingerprint] if self.truth else []
        return compute_hash(task, self.get_shape(settings), settings.fit, settings.dilate, *truth)

    @cached_property
    def _mask_hash(self) -> object:
        if self.mask == "own" and self.clip.mask:
            return hash_path(self.clip.mask)
        return [self.mask, code_hashes] if (code_hashes := list_code_hashes([self.mask])) else self.mask

    def create_footage(self, settings: EvalSettings) -> Footage:
        (size, length), stretch = self.get_shape(settings), settings.fit == "stretch"

        def read_masks() -> Iterable[Array]:
            if self.mask != "own":
                rng = np.random.default_rng(derive_seed(self.clip.fingerprint, get_short_name(self.mask)))
                return map(build_mask_generator("eval.masks", self.mask).create_sequence(size, rng), range(length))
            masks = islice(self.open_mask_file(settings), length)
            if stretch:
                return (np.asarray(Image.fromarray(mask).resize(size, Image.Resampling.NEAREST)) > 0 for mask in masks)
            return (crop_and_resize(mask.astype(np.float32), size) > 0.05 for mask in masks)

        footage = Footage(lambda: self._read_frames(self.clip, settings), read_masks, size, length)
        if not settings.dilate:
            return footage
        return footage.map_masks(
            lambda mask: cv2.dilate(mask.view(np.uint8), CROSS_KERNEL, iterations=settings.dilate) > 0
        )

    def read_truth(self, settings: EvalSettings) -> Iterator[Array]:
        return self._read_frames(self.truth or self.clip, settings)

    def attach_truth(self, samples: Iterator[Sample], settings: EvalSettings) -> Iterator[Sample]:
        """In a paired benchmark, replace each sample's truth, which a runner sets to its input."""
        if not self.truth:
            return samples
        pairs = zip(samples, self.read_truth(settings), strict=True)
        return (replace(sample, truth=truth, source=sample.truth) for sample, truth in pairs)

    def _read_frames(self, clip: Clip, settings: EvalSettings) -> Iterator[Array]:
        (size, length), resize = self.get_shape(settings), cv2.resize if settings.fit == "stretch" else crop_and_resize
        return (resize(frame, size) for frame in islice(clip, length))

    def open_mask_file(self, settings: EvalSettings) -> Iterator[Array]:
        if not (isinstance(self.clip, StoredClip) and self.clip.mask):
            raise LongpaintError(
                f"{self.clip.name} has no mask of its own; save one as NAME.mask.png, or give eval.mask_folder"
            )
        return self.clip.read_masks(None if settings.fit == "stretch" else self.clip.size)


def list_decoding_versions(clips: Iterable[Clip]) -> list[str]:
    """Return the decoding version for a hash, if any clip needs it. Version 1 is left out, as stored hashes lack it."""
    has_yuv = any(
        isinstance(clip, StoredClip) and isinstance(clip.video, VideoFile) and not clip.video.is_rgb for clip in clips
    )
    return [f"decoding {versions.DECODING_VERSION}"] if has_yuv and versions.DECODING_VERSION > 1 else []


def format_mask_name(mask: PluginChoice) -> str:
    """Name a mask generator with its arguments, for tables and exported directories."""
    arguments = (f"{name}={value}" for name, value in split_choice(mask)[1].items())
    return re.sub(r"[^\w=.,-]+", "_", "-".join([get_short_name(mask), *arguments]))


def _open_truth(clip: Clip, directory: str) -> Clip:
    if not Path(directory).is_dir():
        raise LongpaintError(f"eval.truth: {directory} is not a directory; give the one that has each clip's truth")
    same_name = Path(directory, clip.name)
    if not (path := find_media(same_name) or find_media(remove_clip_suffix(same_name))):
        raise LongpaintError(f"eval.truth: {directory} has no video for {clip.name}; add one of the same name")
    truth = StoredClip(path, clip.name)
    actual, expected = (f"{len(each)} frames of {each.size[0]}x{each.size[1]}" for each in (truth, clip))
    if actual != expected:
        raise LongpaintError(f"eval.truth: {path} has {actual}, but its input has {expected}; they must match")
    return truth


def create_cases(clips: Sequence[Clip], settings: EvalSettings) -> list[Case]:
    """Order cases by clip. Those that save a video differ in both clip and mask."""
    masks = list({format_mask_name(mask): mask for mask in settings.masks}.values())
    if duplicates := [mask for mask in settings.masks if mask not in masks]:
        raise LongpaintError(f"eval.masks: two generators are named {format_mask_name(duplicates[0])}; rename one")
    for clip in clips:
        check_limits("eval", settings.source.size or clip.size, settings.frames or 1)
        check_scorable(settings.source.size or clip.size, settings.scoring)
        if "own" in masks:
            Case(clip, "own").open_mask_file(settings)
    for mask in masks:  # a faulty generator is found before any training
        next(iter(Case(clips[0], mask).create_footage(settings).masks()))
    truths = [_open_truth(clip, settings.source.truth) if settings.source.truth else None for clip in clips]
    return [
        Case(
            clip,
            mask,
            seed_index,
            not seed_index and (mask_index - clip_index) % len(masks) * len(clips) + clip_index < settings.videos,
            truths[clip_index],
        )
        for clip_index, clip in enumerate(clips)
        for mask_index, mask in enumerate(masks)
        for seed_index in range(settings.seeds)
    ]
