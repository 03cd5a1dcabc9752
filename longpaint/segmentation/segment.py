"""Segment a video file into a directory of masks."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from PIL import Image

from longpaint.core.errors import LongpaintError
from longpaint.core.progress import Progress, ignore_progress, report_progress
from longpaint.media.images import IMAGE_SUFFIXES
from longpaint.media.masks import create_box_mask
from longpaint.media.output import check_not_input, check_replaceable, lock_output, open_output, tag_frame
from longpaint.media.pixels import Array
from longpaint.media.playback import Playback
from longpaint.media.reading import VIDEO_SUFFIXES, Video, open_video
from longpaint.media.writing import check_output, list_frame_names, write_video
from longpaint.segmentation.label_maps import MAX_OBJECT_COUNT, add_masks, dilate_labels, encode_png, overlay_labels
from longpaint.segmentation.settings import ObjectPrompt, SegmentSettings
from longpaint.segmentation.tracker import Sam2Tracker


def segment(
    video: str | Path,
    out: str | Path,
    objects: Mapping[str, Any] | Sequence[Mapping[str, Any]],
    *,
    preview: str | Path | None = None,
    overwrite: bool = False,
    progress: Progress = ignore_progress,
    **settings: Any,
) -> Path:
    """Track objects through a video in both directions, and write a mask for each frame.

    Args:
        video: A video file or a directory of frames.
        out: A directory for palette PNGs, in which 0 is the background and N is the Nth object.
        objects: One object's prompt, or a list of prompts. A prompt has `points` (a list of (x, y)), a `box`
            (x, y, width, height) or both. It may add `negative_points`, and the index of its `frame` (default 0).
        preview: An .mp4 or .mkv file in which to show the masks over the video.
        overwrite: Replace `out` and `preview` if they exist. A directory with unrelated files is never replaced.
        progress: Called with a stage's name, its finished units and its total units.
        **settings: `margin` (pixels), `model` or `resolution`.

    Returns:
        `out`, which `paint` accepts as its `mask`.
    """
    out, preview_path = Path(out), Path(preview) if preview else None
    prompts, config = _parse_prompts(objects), SegmentSettings().updated(settings)
    _check_output_names(out, preview_path)
    with ExitStack() as stack:
        for path in filter(None, (out, preview_path)):
            check_not_input(path, [Path(video)])
            stack.enter_context(lock_output(path))
        source = open_video(video)
        for prompt in prompts:
            prompt.check_bounds(source.size, len(source))
            if prompt.box:
                create_box_mask(prompt.box, source.size)  # refuses the boxes that `paint` refuses
        names = list_frame_names(source.playback.names, len(source))
        check_replaceable(out, set(names), overwrite)
        if preview_path:
            check_output(preview_path, names, overwrite)
        tracker = Sam2Tracker(config, source.size)
        with open_output(out, overwrite) as temp_directory:
            temp_directory.mkdir()
            mask_paths = [temp_directory / name for name in names]
            _write_tracked_labels(tracker, source, prompts, mask_paths, progress)
            for path in report_progress(mask_paths, progress, "margin", len(names)):
                labels = dilate_labels(_read_labels(path), config.get_margin(source.size))
                path.write_bytes(tag_frame(encode_png(labels), path.name))
        if preview_path:
            _write_preview(preview_path, source, [out / name for name in names], overwrite, progress)
    return out


def _parse_prompts(objects: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> list[ObjectPrompt]:
    prompts = [ObjectPrompt().updated(values) for values in ([objects] if isinstance(objects, Mapping) else objects)]
    if not 1 <= len(prompts) <= MAX_OBJECT_COUNT:
        raise LongpaintError(f"objects: give from 1 to {MAX_OBJECT_COUNT} prompts, not {len(prompts)}")
    for label, prompt in enumerate(prompts, 1):
        if not prompt.points and not prompt.box:
            raise LongpaintError(f"object {label} has no point or box; give --point X,Y or --box X,Y,WIDTH,HEIGHT")
    return prompts


def _check_output_names(out: Path, preview: Path | None) -> None:
    if out.suffix.lower() in VIDEO_SUFFIXES | IMAGE_SUFFIXES:
        raise LongpaintError(f"cannot write masks as {out.suffix}; name a directory, and use --preview for a video")
    if preview and preview.suffix.lower() not in (".mp4", ".mkv"):
        raise LongpaintError(f"cannot write the preview {preview}; name it .mp4 or .mkv")
    if preview and preview.resolve().is_relative_to(out.resolve()):
        raise LongpaintError(f"the preview {preview} is inside the mask directory {out}; choose a path outside it")


def _write_tracked_labels(
    tracker: Sam2Tracker, source: Video, prompts: Sequence[ObjectPrompt], mask_paths: Sequence[Path], progress: Progress
) -> None:
    """Track forward from the earliest prompt and backward from the latest, merging where the two passes overlap."""
    prompt_indices = {prompt.frame for prompt in prompts}
    first_index, last_index = min(prompt_indices), max(prompt_indices)
    backward_count = last_index + 1 if last_index else 0
    forward_images = (
        (index, tracker.resize_frame(frame)) for index, frame in islice(enumerate(source), first_index, None)
    )
    backward_images = _read_reversed(tracker, source, backward_count, prompt_indices, mask_paths[0].parent)
    results = chain(
        tracker.track_objects(forward_images, prompts, reverse=False),
        tracker.track_objects(backward_images, prompts, reverse=True),
    )
    for index, masks in report_progress(results, progress, "track", len(source) - first_index + backward_count):
        for label, (prompt, mask) in enumerate(zip(prompts, masks, strict=True), 1):
            if index == prompt.frame and not mask.any():
                raise LongpaintError(f"object {label} was not found on frame {index}; give another point or a box")
        path = mask_paths[index]
        labels = _read_labels(path) if path.exists() else np.zeros(source.size[::-1], np.uint8)
        add_masks(labels, masks)
        path.write_bytes(encode_png(labels))


def _read_reversed(
    tracker: Sam2Tracker, source: Video, frame_count: int, prompt_indices: Collection[int], temp_directory: Path
) -> Iterator[tuple[int, Image.Image]]:
    """Yield the first `frame_count` frames in reverse. They are buffered on disk, since a codec decodes forward."""
    with TemporaryDirectory(dir=temp_directory) as directory:
        for index, frame in enumerate(islice(source, frame_count)):
            # A prompt frame is lossless, so that both passes resolve an ambiguous prompt to the same object.
            image_format = "PNG" if index in prompt_indices else "JPEG"
            tracker.resize_frame(frame).save(Path(directory, str(index)), image_format, quality=95, subsampling=0)
        for index in reversed(range(frame_count)):
            with Image.open(Path(directory, str(index))) as image:
                yield index, image


def _read_labels(path: Path) -> Array:
    with Image.open(path) as image:
        return np.array(image)


def _write_preview(path: Path, source: Video, mask_paths: Sequence[Path], overwrite: bool, progress: Progress) -> None:
    frames = map(overlay_labels, source, map(_read_labels, mask_paths))
    playback = replace(
        Playback.from_fps(source.fps, len(source)),
        color=source.playback.color,
        pixel_aspect=source.playback.pixel_aspect,
    )
    write_video(path, report_progress(frames, progress, "preview", len(source)), playback, overwrite=overwrite)
