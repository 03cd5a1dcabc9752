"""Training data. A batch is a function of (seed, index), so a resumed run sees the batches of an uninterrupted one."""

import hashlib
import logging
import math
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NotRequired, TypedDict

import cv2
import numpy as np
import torch
from lightning import LightningDataModule, Trainer
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, DistributedSampler, Subset, get_worker_info

from longpaint.core.devices import is_accelerator
from longpaint.core.errors import LongpaintError
from longpaint.core.hashing import derive_seed
from longpaint.core.plugins import plugin_scope
from longpaint.data.clips import Clip, StoredClip, load_clips, scan_clips
from longpaint.data.groups import list_signatures
from longpaint.data.mask_shapes import reflect_position
from longpaint.data.masks import MaskGenerator, build_mask_generator
from longpaint.data.screening import MAX_SCANNED_CLIP_COUNT, UnscreenedClips, hold_out_unscreened
from longpaint.data.splits import IsStored, Split, create_held_out_scenes, hold_out_clips
from longpaint.data.worlds import create_scene
from longpaint.media.pixels import Array, crop_and_resize, to_mask, to_video
from longpaint.models.lora.adapter import Adapter, find_adapter
from longpaint.training.prefetching import PrefetchingLoader
from longpaint.training.resolution import open_training_model, resolve_training_config
from longpaint.training.settings import TrainConfig, TrainSettings

log = logging.getLogger(__name__)
MIN_EPOCH_COUNT = 10
VALIDATION_BATCH_COUNT = 4


class Batch(TypedDict):
    video: Tensor
    """(B, 3, T, H, W) in [-1, 1]."""
    mask: Tensor
    """(B, 1, T, H, W), true in the hole."""
    captions: list[str]
    seed: int
    host_mask: NotRequired[Tensor]
    """`mask` before its transfer to the device."""
    signatures: NotRequired[list[str]]
    """Of the batch's clips, if they are `UnscreenedClips`."""
    content_hash: NotRequired[str]
    """Of `video` and `mask`, if the dataset computes it."""


class BatchDataset(Dataset[Batch]):
    """An unbounded sequence of batches, which threads may share. Without clips, every example is a generated scene.

    A clip's frames stay in memory after its first use, while the preloaded clips total at most `preload_bytes`.
    """

    def __init__(
        self,
        clips: Sequence[Clip],
        settings: TrainSettings,
        seed_label: str = "train",
        preload_bytes: float = 0,
        hashes_content: bool = False,
    ) -> None:
        self.clips, self.settings, self.seed_label = clips, settings, seed_label
        self.preload_bytes, self.hashes_content, self._lock = preload_bytes, hashes_content, threading.Lock()
        self._preloaded_clips = {clip for clip in clips if isinstance(clip, StoredClip) and clip.is_preloaded}
        self._free_bytes = preload_bytes - sum(map(_count_frame_bytes, self._preloaded_clips))

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker process builds its own mask generators, because it may be unable to unpickle a plugin."""
        return type(self), (self.clips, self.settings, self.seed_label, self.preload_bytes, self.hashes_content)

    def __getitem__(self, index: int) -> Any:
        try:
            with plugin_scope("train.masks"):
                return self._create_batch(index)
        except LongpaintError as error:
            if get_worker_info():  # if raised, DataLoader would add a traceback to the message
                return LongpaintError(str(error))
            raise

    @cached_property
    def _mask_generators(self) -> list[MaskGenerator]:
        return [build_mask_generator("train.masks", choice) for choice in self.settings.masks]

    def _create_batch(self, index: int) -> Batch:
        with self._lock:  # a plugin's mask generator need not be thread-safe
            settings, generators = self.settings, self._mask_generators
        assert settings.frames and settings.size and settings.batch
        seed = derive_seed(self.seed_label, settings.seed, index)
        rng = np.random.default_rng(seed)
        frame_count = int(rng.choice(settings.frames))
        videos, masks, clips, digest = [], [], [], hashlib.sha256()
        for _ in range(settings.batch):
            if self.clips and rng.random() >= settings.scenes:
                clip = self._sample_clip(rng)
            else:
                clip = create_scene(
                    settings.world, f"{self.seed_label}-{rng.integers(2**62)}", frame_count, settings.size
                )
            with self._lock:
                get_mask = generators[rng.integers(len(generators))].create_sequence(settings.size, rng)
            frames = np.asarray(self._sample_frames(clip, frame_count, settings.size, rng))
            with self._lock:
                frame_masks = np.asarray([get_mask(frame_index) for frame_index in range(frame_count)])
            for array in (frames, frame_masks) if self.hashes_content else ():
                digest.update(repr(array.shape).encode())
                digest.update(np.ascontiguousarray(array).data)
            videos.append(to_video(frames))
            masks.append(to_mask(frame_masks))
            clips.append(clip)
        video, mask = (parts[0] if len(parts) == 1 else torch.cat(parts) for parts in (videos, masks))
        batch: Batch = {"video": video, "mask": mask, "captions": [clip.caption for clip in clips], "seed": seed}
        if isinstance(self.clips, UnscreenedClips):
            batch["signatures"] = list_signatures(clips)
        if self.hashes_content:
            batch["content_hash"] = digest.hexdigest()
        return batch

    def _sample_clip(self, rng: np.random.Generator) -> Clip:
        if isinstance(self.clips, UnscreenedClips):
            return self.clips.sample_clip(rng)
        clip = self.clips[int(rng.integers(len(self.clips)))]
        if isinstance(clip, StoredClip):
            with self._lock:
                if clip in self._preloaded_clips or (byte_count := _count_frame_bytes(clip)) > self._free_bytes:
                    return clip
                self._preloaded_clips.add(clip)
                self._free_bytes -= byte_count
            clip.preload_frames()
        return clip

    def _sample_frames(self, clip: Clip, count: int, size: tuple[int, int], rng: np.random.Generator) -> list[Array]:
        augment, last_index = self.settings.augment, len(clip) - 1
        if self.settings.resample:
            frames = _interpolate_frames(clip, np.linspace(0, last_index, count))
        else:
            stride = int(rng.integers(1, 3)) if augment and last_index >= 2 * count else 1
            positions = rng.integers(max(1, last_index + 1 - (count - 1) * stride)) + stride * np.arange(count)
            # A clip with too few frames is extended by reflection.
            indices = np.rint(reflect_position(positions / max(last_index, 1)) * last_index)
            frames = clip.read(indices.astype(int).tolist())
        return _augment_frames(frames, size, rng) if augment else [crop_and_resize(frame, size) for frame in frames]


def _count_frame_bytes(clip: Clip) -> int:
    return 3 * len(clip) * math.prod(clip.size)


def _interpolate_frames(clip: Clip, times: Array) -> list[Array]:
    frames = clip.read(np.concatenate([np.floor(times), np.ceil(times)]).astype(int).tolist())
    return [
        cv2.addWeighted(before, 1 - fraction, after, fraction, 0)
        for before, after, fraction in zip(frames, frames[len(times) :], times % 1, strict=False)
    ]


def _augment_frames(frames: list[Array], size: tuple[int, int], rng: np.random.Generator) -> list[Array]:
    max_zoom = min(frames[0].shape[1] / size[0], frames[0].shape[0] / size[1])
    zoom = rng.uniform(1, max(1, max_zoom))
    center, pan = rng.random(2), rng.normal(0, 0.015, 2) * (rng.random() < 0.6)
    channels = np.eye(3)[rng.permutation(3) if rng.random() < 0.3 else np.arange(3)]
    color_matrix = np.column_stack([channels * rng.uniform(0.9, 1.1, 3) * rng.uniform(0.7, 1.2), rng.uniform(-8, 8, 3)])
    flip, direction = rng.random() < 0.5, rng.choice([-1, 1])
    crops = (
        crop_and_resize(frame, size, zoom, reflect_position(center + pan * index)) for index, frame in enumerate(frames)
    )
    return [cv2.transform(cv2.flip(crop, 1) if flip else crop, color_matrix) for crop in crops][::direction]


def split_training_clips(
    config: TrainConfig,
    initial_adapter: Adapter | None,
    is_stored: IsStored = lambda split: False,
    is_resumed: bool = False,
) -> Split:
    """The `scored` clips are for validation, and exclude those that `initial_adapter` trained on.

    A run that `is_resumed` keeps its split, also if that came from decoding every clip of a large data set.
    """
    count = 0 if config.train.target == "codec" else config.train.validation_clips
    if not config.data:
        return Split([], create_held_out_scenes(count, config.train.size, config.train.world), [])
    trained_on = initial_adapter.record.training_clip_ids if initial_adapter else set()
    summaries: list[str] = []
    clips = load_clips(config.data, report_summary=summaries.append, max_scanned_count=MAX_SCANNED_CLIP_COUNT)
    if len(clips) > MAX_SCANNED_CLIP_COUNT:
        split = hold_out_unscreened(clips, count, trained_on)
        if not is_resumed or is_stored(split):
            return replace(split, summaries=summaries)
        scan_clips(clips)
    return replace(hold_out_clips(clips, count, trained_on, is_stored), summaries=summaries)


def count_epoch_steps(trainer: Trainer, settings: TrainSettings) -> int:
    """Return the optimizer steps in an epoch. Epochs only schedule Lightning's validation and callbacks."""
    step_count = max(1, trainer.max_steps if trainer.max_steps >= 0 else settings.steps or 0)
    if trainer.val_check_interval != 1.0 or isinstance(trainer.val_check_interval, int):
        return step_count  # the interval is counted within an epoch
    return min(settings.validate_every, math.ceil(step_count / MIN_EPOCH_COUNT))


class StepSampler(DistributedSampler[int]):
    """This rank's batch indices, from the Trainer's global step to the end of the epoch.

    It subclasses `DistributedSampler` so that Lightning does not replace it.
    """

    def __init__(self, trainer: Trainer, settings: TrainSettings) -> None:
        self.trainer, self.settings = trainer, settings

    def __len__(self) -> int:
        raise TypeError("an epoch's length depends on the step at which it starts")

    def __iter__(self) -> Iterator[int]:
        trainer, epoch_steps = self.trainer, count_epoch_steps(self.trainer, self.settings)
        stop_step = (trainer.global_step // epoch_steps + 1) * epoch_steps
        if trainer.max_steps > trainer.global_step:
            stop_step = min(stop_step, trainer.max_steps)
        batches_per_step = trainer.accumulate_grad_batches * trainer.world_size
        start = trainer.global_step * batches_per_step + trainer.global_rank
        return iter(range(start, stop_step * batches_per_step, trainer.world_size))


class ClipDataModule(LightningDataModule):
    """Random clips and masks for `InpaintingModule`.

    An epoch is a tenth of the Trainer's `max_steps`, and at most `train.validate_every` steps. Every validation uses
    the same batches.

    Args:
        config: The settings. `data` is a directory of videos; without it, scenes are generated.
        clips: The training clips and the validation clips, to use instead of splitting `data`. `config` must then
            have the model's defaults filled in.
    """

    @plugin_scope()
    def __init__(self, config: TrainConfig, clips: tuple[Sequence[Clip], Sequence[Clip]] | None = None) -> None:
        super().__init__()
        if clips is None:
            config = resolve_training_config(config, model := open_training_model(config))
            split = split_training_clips(config, find_adapter(model, config.train.init))
            log.info(split.format_summary("validation"))
            clips = split.training, split.scored
        self.settings, (self.training_clips, self.validation_clips) = config.train, clips
        self.hashes_content = False
        self._prefetching_loaders: list[PrefetchingLoader] = []

    def train_dataloader(self) -> Iterable[Batch]:
        settings, trainer = self.settings, self.trainer
        preload_bytes = settings.preload_gb * 1e9 / max(1, settings.workers)
        dataset = BatchDataset(self.training_clips, settings, "train", preload_bytes, self.hashes_content)
        indices = StepSampler(trainer, settings) if trainer else range(settings.steps or 0)
        device = trainer.strategy.root_device if trainer else None
        if trainer and device and is_accelerator(device) and not settings.workers:
            self._prefetching_loaders.append(loader := PrefetchingLoader(dataset, indices, trainer.world_size, device))
            return loader
        return DataLoader(
            dataset,
            batch_size=None,
            sampler=indices,
            num_workers=settings.workers,
            pin_memory=bool(device and device.type == "cuda"),
            persistent_workers=settings.workers > 0,
        )

    def teardown(self, stage: str) -> None:
        while self._prefetching_loaders:
            self._prefetching_loaders.pop().close()

    def on_exception(self, exception: BaseException) -> None:
        self.teardown("fit")

    def val_dataloader(self) -> DataLoader[Batch]:
        if self.training_clips and not self.validation_clips:
            log.warning("No clip is held out, so val/loss is measured on the training clips, with other masks.")
        settings = self.settings.updated({"augment": False, "scenes": 0})
        dataset = BatchDataset(self.validation_clips or self.training_clips, settings, "validation")
        return DataLoader(Subset(dataset, range(VALIDATION_BATCH_COUNT)), batch_size=None)

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        """Loss tiles are sampled from the host's mask, because reading the device's would wait for it."""
        return super().transfer_batch_to_device(batch, device, dataloader_idx) | {"host_mask": batch["mask"]}

    def on_before_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        if isinstance(batch, LongpaintError):
            raise batch
        return batch
