"""Paint a case with longpaint's pipeline, whose stages go through the cache."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from longpaint.core.hashing import compute_hash
from longpaint.core.plugins import list_code_hashes
from longpaint.core.progress import ignore_progress
from longpaint.evaluation.cases import Case
from longpaint.evaluation.resources import ResourceMonitor
from longpaint.evaluation.runners import CaseRunner, Costs
from longpaint.metrics.base import Sample
from longpaint.models.base import VideoModel
from longpaint.models.conditioning.inputs import ConditioningInputs
from longpaint.pipeline.canvas import Canvas, Frame
from longpaint.pipeline.footage import Footage
from longpaint.pipeline.painter import Painter
from longpaint.pipeline.resolution import hash_paint_config
from longpaint.pipeline.settings import PaintConfig
from longpaint.pipeline.shot_detection import Shot
from longpaint.pipeline.stages.analyze import AnalyzedFootage
from longpaint.pipeline.stages.composite import PaintedFrame
from longpaint.pipeline.stages.decode import DecodedChunk
from longpaint.pipeline.stages.denoise import DenoisedShot
from longpaint.sampling.sampler import Sampler


@dataclass(frozen=True, kw_only=True)
class CachedPainter(Painter):
    monitor: ResourceMonitor

    def encode_shot(self, canvas: Canvas, shot: Shot, frames: Iterator[Frame]) -> ConditioningInputs:
        encode = partial(super().encode_shot, canvas, shot, frames)
        return ConditioningInputs(
            **self.monitor.run_cached("encoding", self.hash_encoding(canvas, shot), lambda: vars(encode()))
        )

    def sample_shot(
        self, canvas: Canvas, shot: Shot, frames: Iterator[Frame], on_evaluation: Callable[[int], None]
    ) -> DenoisedShot:
        sample = partial(super().sample_shot, canvas, shot, frames, on_evaluation)

        def compute_tensors() -> dict[str, Tensor]:
            result = sample()
            counts = torch.tensor([result.forward_pass_count, result.flops], dtype=torch.float64)
            return {"latents": result.latents, "counts": counts}

        # Settings that produce the same window ranges and blend weights share cached latents.
        key = self.hash_sampling(canvas, shot, _hash_layouts(self, [shot]))
        tensors = self.monitor.run_cached("painting", key, compute_tensors)
        return DenoisedShot(tensors["latents"], *map(int, tensors["counts"].tolist()))


@dataclass
class ModelRunner(CaseRunner):
    """Calls `open_painter`, which loads the weights, only if some case is not cached."""

    config: PaintConfig
    model: VideoModel
    weights_hash: str
    open_painter: Callable[[], Painter]

    def __post_init__(self) -> None:
        self.device = self.model.device

    @cached_property
    def painter(self) -> Painter:
        return self.open_painter()

    def warm_up(self) -> None:
        if not self.painter.model.is_warmed_up:
            # The first pass loads the codec and compiles kernels, which should count against no variant.
            side, frame_count = 2 * self.model.geometry.token_size, self.model.geometry.count_frames(2)
            footage = Footage.from_arrays(np.zeros((frame_count, side, side, 3), np.uint8), np.ones((side, side), bool))
            list(replace(self.painter, sampler=Sampler(1, 2, 0)).paint(footage))
            self.model.is_warmed_up = True

    def compute_key(self, case: Case) -> str:
        return hash_paint_config(self._get_case_config(case), self.model, self.weights_hash)

    def compute_layout_key(self, case: Case, analysis: AnalyzedFootage) -> str:
        """Like `compute_key`, but equal for windows and overlaps that give these shots the same ranges and weights."""
        return _hash_layouts(replace(self.painter, config=self._get_case_config(case)), analysis.shots)

    def paint(self, case: Case, footage: Footage, monitor: ResourceMonitor, costs: Costs) -> Iterator[Sample]:
        return self.paint_analysis(case, self.painter.analyze_footage(footage), monitor, costs)

    def paint_analysis(
        self, case: Case, analysis: AnalyzedFootage, monitor: ResourceMonitor, costs: Costs
    ) -> Iterator[Sample]:
        return self.composite_chunks(analysis, self.decode_case(case, analysis, monitor, costs))

    def composite_chunks(self, analysis: AnalyzedFootage, chunks: Iterable[DecodedChunk]) -> Iterator[Sample]:
        return _to_samples(self.painter.composite_chunks(analysis, chunks))

    def decode_case(
        self, case: Case, analysis: AnalyzedFootage, monitor: ResourceMonitor, costs: Costs
    ) -> Iterator[DecodedChunk]:
        """Run the stages that use the device: encode, denoise and decode."""
        painter, forward_pass_count, flops = self._create_painter(case, monitor), 0, 0
        sampler, time_stride = painter.sampler, self.model.geometry.time_stride
        for shot, denoised in zip(analysis.shots, painter.sample_shots(analysis), strict=True):
            if denoised:
                forward_pass_count, flops = forward_pass_count + denoised.forward_pass_count, flops + denoised.flops
            yield from painter.decode_shots(analysis.canvas, [(shot, denoised)])
        plans = [(shot, sampler.plan_windows(sampler.create_timeline(shot.activity), 0)) for shot in analysis.shots]
        starts = [shot.frames.start + max(0, time_stride * (w.start - 1) + 1) for shot, plan in plans for w in plan]
        costs |= {
            "nfe": forward_pass_count,
            "parameters": self.model.backbone.count_parameters(),
            "windows": max(len(plan) for _, plan in plans),
            "window_starts": starts[1:],
            "seed": painter.config.seed,
        }
        if flops or not forward_pass_count:  # a plugin's model may not count its FLOPs
            costs["tflops"] = flops / 1e12

    def measure_solver_error(
        self, case: Case, analysis: AnalyzedFootage, monitor: ResourceMonitor, evaluations: int
    ) -> Costs:
        """Return the RMS distance from an RK4 solution over that solution's RMS, on the latents of the hole."""
        painter = self._create_painter(case, monitor)
        join = "velocity" if self.config.sampler.join == "state" else self.config.sampler.join
        config = painter.config.updated(
            {"sampler": {"solver": "rk4", "steps": 1, "evaluations": evaluations, "join": join}}
            | {"sampler.step_cache": 0, "sampler.guidance_interval": 1}
        )
        sampler = Sampler.from_settings(config.sampler, self.model.geometry.time_stride)
        holes = _find_hole_latents(analysis, self.model.geometry.space_stride)
        actual, expected = (
            torch.cat([shot.latents[..., holes].flatten() for shot in each.sample_shots(analysis) if shot] or [holes])
            for each in (painter, replace(painter, config=config, sampler=sampler))
        )
        return {"solver_error": float((actual - expected).norm() / expected.norm())} if holes.any() else {}

    def _get_case_config(self, case: Case) -> PaintConfig:
        return self.config.updated(
            {"seed": self.config.seed + case.seed, "prompt": case.get_prompt(self.config.text.prompt)}
        )

    def _create_painter(self, case: Case, monitor: ResourceMonitor) -> CachedPainter:
        return CachedPainter(**vars(replace(self.painter, config=self._get_case_config(case))), monitor=monitor)


class CodecRunner(ModelRunner):
    """Fills the hole with the codec's reconstruction of the truth, an upper bound for the model."""

    is_timed = False

    def compute_key(self, case: Case) -> str:
        settings = [self.config.get_value(key) for key in ("size", "tile", "cuts", "edges", "sampler.focus")]
        return compute_hash("codec", self.model.hash_parts("codec"), settings, list_code_hashes(settings[-1:]))

    def paint(self, case: Case, footage: Footage, monitor: ResourceMonitor, costs: Costs) -> Iterator[Sample]:
        painter = replace(self.painter, config=self.config.updated({"padding": "grey"}), prefill=None)
        analysis = painter.analyze_footage(footage)
        read_unmasked = replace(analysis, footage=footage.map_masks(np.zeros_like)).open_reader(ignore_progress, "")
        shots = (
            DenoisedShot(painter.encode_shot(analysis.canvas, shot, frames).masked_latents) if shot.has_hole else None
            for shot, frames in zip(analysis.shots, map(read_unmasked, analysis.shots), strict=True)
        )
        return _to_samples(painter.render_frames(analysis, shots))


def _hash_layouts(painter: Painter, shots: Iterable[Shot]) -> str:
    """Hash the painter's config, with the shots' window ranges and blend weights in place of window and overlap."""
    config = painter.config.updated({"sampler.window": None, "sampler.overlap": None})
    layouts = (painter.sampler.hash_layout(shot.activity) for shot in shots)
    return compute_hash((hash_paint_config(config, painter.model, painter.weights_hash), *layouts))


def _find_hole_latents(analysis: AnalyzedFootage, stride: int) -> Tensor:
    """Return a bool map (h, w) of the latents that the hole touches in any frame."""
    union = np.zeros(analysis.canvas.working_size[::-1], bool)
    for frame in analysis.canvas.read_frames(analysis.footage):
        union |= frame.working_mask
    return torch.from_numpy(union).unflatten(1, (-1, stride)).unflatten(0, (-1, stride)).any(dim=(1, 3))


def _to_samples(frames: Iterable[PaintedFrame]) -> Iterator[Sample]:
    return (Sample(frame.source, frame.result, frame.mask, frame.raw) for frame in frames)
