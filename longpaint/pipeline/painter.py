"""Compose the pipeline's stages: analyze and prefill, then encode, denoise, decode and composite each shot."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch

from longpaint.core.hashing import compute_hash
from longpaint.core.plugins import is_built_in, plugin_scope
from longpaint.core.progress import Progress, ignore_progress
from longpaint.core.versions import list_stage_versions
from longpaint.models.base import VideoModel
from longpaint.models.conditioning.base import Conditioning
from longpaint.models.conditioning.inputs import ConditioningInputs
from longpaint.models.loading import open_model
from longpaint.models.lora.adapter import find_adapter
from longpaint.models.lora.attachment import attach_for_painting
from longpaint.pipeline.canvas import Canvas, Frame
from longpaint.pipeline.checkpoint import SamplerCheckpoint
from longpaint.pipeline.footage import Footage
from longpaint.pipeline.prefill.base import Prefill
from longpaint.pipeline.prefill.store import PrefillStore
from longpaint.pipeline.region_codec import RegionCodec
from longpaint.pipeline.regions import find_bounding_boxes, select_tokens
from longpaint.pipeline.resolution import get_conditioning, hash_paint_config, hash_weights, resolve_config
from longpaint.pipeline.settings import PaintConfig, PromptSettings
from longpaint.pipeline.shot_detection import Shot
from longpaint.pipeline.stages.analyze import AnalyzedFootage, find_shots
from longpaint.pipeline.stages.composite import PaintedFrame
from longpaint.pipeline.stages.decode import DecodedChunk, decode_shot
from longpaint.pipeline.stages.denoise import DenoisedShot, check_host_memory, denoise_shot
from longpaint.pipeline.stages.encode import encode_shot
from longpaint.pipeline.stages.prefill import build_prefill
from longpaint.pipeline.tiles import Tile, Tiling
from longpaint.pipeline.velocity_field import VelocityField
from longpaint.sampling.sampler import Sampler


@dataclass(frozen=True)
class Painter:
    """A loaded model with its resolved settings. `open_painter` creates one, and attaches its adapter."""

    model: VideoModel
    config: PaintConfig
    conditioning: Conditioning
    sampler: Sampler
    prefill: Prefill | None
    weights_hash: str
    progress: Progress = ignore_progress
    temp_directory: Path | None = None
    """For prefilled pixels. The system's temporary directory, the default, may be in memory."""
    checkpoint_directory: Path | None = None
    distributed: bool = False
    """Share windows among torchrun's processes, which must all paint the same footage."""

    def paint(self, footage: Footage) -> Iterator[PaintedFrame]:
        """Paint footage of any length. One shot's latents are held in memory, and frames are streamed.

        Args:
            footage: The frames and masks. They are read three times.

        Returns:
            An iterator of frames. Each one's `result` is an (H, W, 3) array of the input's dtype.
        """
        analysis = self.analyze_footage(footage)
        return self.render_frames(analysis, self.sample_shots(analysis))

    @property
    def can_analyze_in_thread(self) -> bool:
        """A plugin's prefill may use the device."""
        return self.prefill is None or is_built_in(type(self.prefill))

    def analyze_footage(self, footage: Footage) -> AnalyzedFootage:
        analysis, shots = self.start_analysis(footage)
        return replace(analysis, shots=list(shots))

    def start_analysis(self, footage: Footage) -> tuple[AnalyzedFootage, Iterator[Shot]]:
        """Return an analysis without shots, and an iterator that finds and prefills them."""
        assert self.config.size
        geometry = self.model.geometry
        canvas = Canvas.from_size(footage.size, self.config.size, geometry.token_size)
        analysis = AnalyzedFootage(footage, canvas, [], PrefillStore(self.temp_directory) if self.prefill else None)

        def check_shot(shot: Shot) -> Shot:
            if shot.has_hole:
                check_host_memory(shot, canvas.working_size, geometry)
            return shot

        estimates_background = self.config.static_camera == "background"
        shots = find_shots(analysis, geometry, self.config.cuts, self.prefill, self.progress, estimates_background)
        return analysis, map(check_shot, shots)

    def sample_shots(
        self, analysis: AnalyzedFootage, shots: Iterable[Shot] | None = None
    ) -> Iterator[DenoisedShot | None]:
        """Encode and denoise each shot. A shot without a hole gives None.

        With `shots` from `start_analysis`, the total evaluation count is extrapolated from the shots so far.
        """
        read_shot, offset = analysis.open_reader(self.progress, "encoding"), 0
        known_total = sum(map(self._count_evaluations, analysis.shots))

        def report_evaluations(offset: int, total: int, count: int) -> None:
            self.progress("sampling", min(offset + count, total), total)

        for shot in analysis.shots if shots is None else shots:
            frames, next_offset = read_shot(shot), offset + self._count_evaluations(shot)
            total = known_total or math.ceil(next_offset * analysis.footage.length / shot.frames.stop)
            self.model.backbone.plan_passes(total)
            on_evaluation, offset = partial(report_evaluations, offset, total), next_offset
            yield self.sample_shot(analysis.canvas, shot, frames, on_evaluation) if shot.has_hole else None

    def render_frames(self, analysis: AnalyzedFootage, shots: Iterable[DenoisedShot | None]) -> Iterator[PaintedFrame]:
        """Decode each shot and composite its frames."""
        chunks = self.decode_shots(analysis.canvas, zip(analysis.shots, shots, strict=True))
        return self.composite_chunks(analysis, chunks)

    def decode_shots(self, canvas: Canvas, shots: Iterable[tuple[Shot, DenoisedShot | None]]) -> Iterator[DecodedChunk]:
        for shot, denoised in shots:
            yield from decode_shot(shot, denoised.latents if denoised else None, self._create_codec(canvas, shot))

    def composite_chunks(self, analysis: AnalyzedFootage, chunks: Iterable[DecodedChunk]) -> Iterator[PaintedFrame]:
        """This uses only the host, so another thread may run it."""
        read_shot, match_edges = analysis.open_reader(self.progress, "writing"), self.config.edges == "match"
        shot, frames, feather = None, iter(list[Frame]()), analysis.footage.feather
        for chunk in chunks:
            if chunk.shot is not shot:
                shot, frames = chunk.shot, read_shot(chunk.shot)
            for image, frame in zip(chunk.read_images(), frames, strict=False):  # the last chunk may have padding
                yield PaintedFrame(
                    frame, analysis.canvas, image, chunk.region, match_edges, feather, chunk.shot.background
                )

    def sample_shot(
        self, canvas: Canvas, shot: Shot, frames: Iterator[Frame], on_evaluation: Callable[[int], None]
    ) -> DenoisedShot:
        config, checkpoint = self.config, None
        assert config.tile
        inputs = self.encode_shot(canvas, shot, frames)
        tiling = Tiling.from_size(canvas.working_size, config.tile, self.model.geometry)
        field = VelocityField(
            self.model,
            self.conditioning,
            inputs,
            config.text,
            config.sampler,
            self.sampler.focus,
            tiling,
            shot.frames.start,
        )
        if self.checkpoint_directory:
            key = self.hash_sampling(canvas, shot, hash_paint_config(config, self.model, self.weights_hash))
            checkpoint = SamplerCheckpoint(self.checkpoint_directory / f"{key}.safetensors")
        return denoise_shot(shot, field, self.sampler, config.seed, on_evaluation, checkpoint, self.distributed)

    def encode_shot(self, canvas: Canvas, shot: Shot, frames: Iterator[Frame]) -> ConditioningInputs:
        codec, stride = self._create_codec(canvas, shot), self.model.geometry.space_stride
        left, top = (-(-edge // stride) for edge in shot.known_box[:2])
        width, height = shot.known_box[2] // stride - left, shot.known_box[3] // stride - top
        if self.config.padding == "zero-latents" and min(width, height) > 0:
            # The paper's outpainting (Eq. 8) encodes only the known box, and pads it with zero latents.
            tilings = {Tile(left, top, width, height): Tiling([Tile(0, 0, width, height)])}
            codec = RegionCodec(self.model, canvas.working_size, tilings)
        return encode_shot(shot, frames, codec, self.conditioning)

    def hash_encoding(self, canvas: Canvas, shot: Shot) -> str:
        """Hash everything that `encode_shot` depends on."""
        # A plugin's code and arguments are part of the weights' hash.
        plugin_hashes = [] if is_built_in(type(self.conditioning)) else [self.weights_hash]
        layout = (*self.conditioning.get_encoding_id(), self.config.padding, self.config.tile, *plugin_hashes)
        boxes = repr(self._find_boxes(shot))
        return compute_hash(self.model.hash_parts("codec"), shot.content_hash, canvas.working_size, layout, boxes)

    def hash_sampling(self, canvas: Canvas, shot: Shot, config_hash: str) -> str:
        """Hash everything that `sample_shot` depends on."""
        return compute_hash(
            config_hash,
            self.hash_encoding(canvas, shot),
            shot.frames.start,
            shot.activity,
            *list_stage_versions("painting"),
        )

    def _count_evaluations(self, shot: Shot) -> int:
        return self.sampler.count_evaluations(shot.activity) if shot.has_hole else 0

    def _find_boxes(self, shot: Shot) -> list[Tile]:
        selected = select_tokens(self.sampler.focus, torch.from_numpy(shot.hole_tokens))
        return [box.scale_by(self.model.geometry.patch_size) for box in find_bounding_boxes(selected)]

    def _create_codec(self, canvas: Canvas, shot: Shot) -> RegionCodec:
        assert self.config.tile
        return RegionCodec.from_boxes(self.model, canvas.working_size, self._find_boxes(shot), self.config.tile)


@contextmanager
def open_painter(
    config: PaintConfig | None = None, model: VideoModel | None = None, sampler: Sampler | None = None
) -> Iterator[Painter]:
    """Load the model and adapter that `config` names, for painting several videos.

    Args:
        config: The settings. By default, `PaintConfig()`.
        model: An open model to reuse, instead of loading `config.model`.
        sampler: Strategy objects to use instead of `config.sampler`.

    Yields:
        A painter. When the block ends, the adapter is detached from the model.
    """
    config = config or PaintConfig()
    with plugin_scope():
        model = model or open_model(config.base_model)
        adapter = find_adapter(model, config.adapter)
        conditioning = get_conditioning(model, adapter)
        config = resolve_config(config, model, conditioning)
        sampler = sampler or Sampler.from_settings(config.sampler, model.geometry.time_stride)
        prefill = build_prefill(config.prefill, config.static_camera)
        model.prepare_text(config.text.list_prompts())
        scaled_adapter = adapter and adapter.scale_lora(config.adapter_scale)
        with (
            attach_for_painting(model.backbone.transformer, scaled_adapter, config.loras),
            model.backbone.prepare_for_painting(),
        ):
            yield Painter(model, config, conditioning, sampler, prefill, hash_weights(config, model, adapter))


def warn_if_text_unused(text: PromptSettings, model: VideoModel) -> None:
    if not model.reads_text and any(text.list_prompts()):
        logging.getLogger(__name__).warning(f"{model.name} reads no text, so the prompt has no effect.")
