"""Paint a video file into another file."""

import logging
import shutil
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from longpaint.core.devices import is_accelerator
from longpaint.core.distributed import get_rank
from longpaint.core.errors import FrameCountError, LongpaintError
from longpaint.core.plugins import plugin_scope
from longpaint.core.progress import Progress, ignore_progress
from longpaint.media.images import ImageSequence
from longpaint.media.output import check_not_input, lock_output, remove_if_empty
from longpaint.media.pixels import Array
from longpaint.media.reading import Video, open_video
from longpaint.media.writing import check_output, list_frame_names, supports_alpha, warn_about_dropped_data, write_video
from longpaint.models.loading import open_model
from longpaint.pipeline.alpha import attach_alpha
from longpaint.pipeline.footage import Footage, compute_padding, create_footage
from longpaint.pipeline.overlap import paint_overlapped
from longpaint.pipeline.painter import Painter, open_painter, warn_if_text_unused
from longpaint.pipeline.settings import PaintConfig, Region
from longpaint.pipeline.zoom import Zoom
from longpaint.sampling.sampler import Sampler

log = logging.getLogger(__name__)


@plugin_scope()
def paint(
    video: str | Path,
    out: str | Path,
    config: PaintConfig | None = None,
    *,
    sampler: Sampler | None = None,
    overwrite: bool = False,
    progress: Progress = ignore_progress,
    **region: Any,
) -> Path:
    """Inpaint, outpaint or extend a video. After an interruption, the same call resumes.

    Args:
        video: A video file or a directory of frames.
        out: An .mp4 file, an .mkv file (lossless) or a directory for PNG frames.
        config: The settings. By default, `PaintConfig()`.
        sampler: Strategy objects to use instead of `config.sampler`. Such a paint cannot resume.
        overwrite: Replace `out` if it exists. A directory that contains unrelated files is never replaced.
        progress: Called with a stage's name, its finished units and its total units.
        **region: What to paint: `mask`, `ids`, `box`, `invert`, `grow`, `feather`, `pad`, `aspect`, `extend` or
            `zoom`.

    Returns:
        `out`.
    """
    out, config, paint_region = Path(out), config or PaintConfig(), Region().updated(region)
    if not (
        paint_region.mask
        or paint_region.box
        or paint_region.aspect
        or any(paint_region.pad)
        or any(paint_region.extend)
    ):
        raise LongpaintError("nothing to paint; give --mask, --box, --pad, --aspect or --extend")
    check_not_input(out, [Path(path) for path in (video, paint_region.mask) if path])
    with nullcontext() if get_rank() else lock_output(out):
        # The packet count substitutes for the frame count, which saves a decode pass. The first pass checks it.
        source = open_video(video, scan=False)
        packet_count = len(source)
        paint_source = partial(_paint_video, source, paint_region, out, overwrite, config, sampler, progress)
        try:
            paint_source()
        except FrameCountError:
            if len(source.playback.times) - 1 == packet_count:
                raise
            paint_source()
    return out


def _paint_video(
    source: Video,
    region: Region,
    out: Path,
    overwrite: bool,
    config: PaintConfig,
    sampler: Sampler | None,
    progress: Progress,
) -> None:
    footage = create_footage(source, region)
    source_names = source.playback.extended(*region.extend).names if isinstance(source, ImageSequence) else ()
    check_output(out, list_frame_names(source_names, footage.length), overwrite)
    model = open_model(config.base_model)
    warn_if_text_unused(config.text, model)
    # Overlapped sampling starts before the first pass ends, so a decode checks the file and its frame count now.
    if is_accelerator(model.device) and (packet_count := len(source)) != len(source.playback.times) - 1:
        raise FrameCountError(f"{source.path} has {len(source)} frames, not {packet_count}; it may have changed")
    if (last_start := max(config.text.prompts, default=0)) >= footage.length:
        raise FrameCountError(f"prompts: frame {last_start} is past the video's {footage.length} frames")
    # Every mask is read now, so that a broken one is found before the weights load.
    if not sum(mask.any() for mask in footage.masks()):
        if not get_rank():
            log.warning("The mask is empty, so the result is the input.")
            _write_result(out, footage.frames(), source, footage, region, overwrite)
        return
    resume_directory = out.parent / f".{out.name}.resume"
    with open_painter(config, model, sampler) as painter:
        painter = replace(
            painter,
            progress=progress,
            temp_directory=next(filter(Path.is_dir, out.resolve().parents)),
            checkpoint_directory=None if sampler else resume_directory,  # strategy objects cannot be hashed
            distributed=True,
        )
        zoom = _select_zoom(footage, region, painter)
        painted_footage = zoom.crop_footage() if zoom else footage

        def write_results(results: Iterable[Array]) -> None:
            results = zoom.paste_results(results) if zoom else results
            _write_result(out, results, source, footage, region, overwrite, resume_directory)

        try:
            _paint_footage(painter, painted_footage, None if get_rank() else write_results)
            if not get_rank():
                shutil.rmtree(resume_directory)
        finally:
            if not get_rank():
                remove_if_empty(resume_directory)


def _paint_footage(painter: Painter, footage: Footage, write: Callable[[Iterable[Array]], None] | None) -> None:
    if is_accelerator(painter.model.device):
        paint_overlapped(painter, footage, write)
    elif write:
        write(frame.result for frame in painter.paint(footage))
    else:
        deque(painter.sample_shots(painter.analyze_footage(footage)), maxlen=0)


def _select_zoom(footage: Footage, region: Region, painter: Painter) -> Zoom | None:
    """Without a prompt the hole is filled from its context, which a crop would remove."""
    config, thickness = painter.config, painter.model.defaults.get("zoom") if region.zoom is None else region.zoom
    assert config.size
    has_prompt = painter.model.reads_text and (config.text.prompt or config.text.prompts)
    return Zoom.from_footage(footage, config.size, thickness) if thickness and has_prompt else None


def _write_result(
    out: Path,
    frames: Iterable[Array],
    source: Video,
    footage: Footage,
    region: Region,
    overwrite: bool,
    temp_directory: Path | None = None,
) -> None:
    playback = source.playback.extended(*region.extend).shift_rows(compute_padding(source, region)[1])
    has_transparency = source.has_transparency()
    warn_about_dropped_data(out, playback, footage.size[1], has_transparency)
    if has_transparency and supports_alpha(out):
        frames = attach_alpha(frames, footage.masks(), source, region)
    write_video(out, frames, playback, temp_directory=temp_directory, overwrite=overwrite)
