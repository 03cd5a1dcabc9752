"""List the caveats that a report states with a study's results."""

from collections.abc import Iterator, Sequence

from longpaint.analysis.frechet import list_bias_notes
from longpaint.analysis.records import Record
from longpaint.data.clips import Clip
from longpaint.data.scenes import Scene
from longpaint.evaluation.settings import EvalSettings
from longpaint.models.base import VideoModel

WINDOW_KEYS = (
    "sampler.window",
    "sampler.overlap",
    "sampler.windows",
    "sampler.blend",
    "sampler.join",
    "sampler.smoothing",
)


def list_model_notes(models: Sequence[VideoModel], clips: Sequence[Clip]) -> Iterator[str]:
    if small_names := [model.name for model in models if model.is_small]:
        subject = (
            f"{small_names[0]} is a small model. Its" if len(small_names) == 1 else "These are small models. Their"
        )
        yield f"{subject} figures say nothing certain about real Wan or any other full-size model."
    for model in models:
        if names := [clip.name for clip in clips if clip.fingerprint in model.trained_on]:
            yield f"{model.name} was pretrained on {', '.join(names)}, so its scores there are optimistic."


def list_study_notes(
    settings: EvalSettings, models: Sequence[VideoModel], clips: Sequence[Clip], records: Sequence[Record]
) -> Iterator[str]:
    yield from list_model_notes(models, clips)
    if len(models) > 1:
        yield "The intervals do not include the variance of each model's pretraining."
    if isinstance(clips[0], Scene):
        yield "The clips are generated scenes. Training scenes are other samples of the same world."
    if any(record.adapter for record in records):
        seeds = settings.training_seeds
        yield (
            f"Each adapter was trained with {seeds} seeds, and the intervals include the spread between them."
            if seeds > 1
            else "Each adapter was trained with one seed, so the intervals do not include the variance of training."
        )
    model_records = [record for record in records if record.config["method"] == "model"]
    if any(record.config[key] != model_records[0].config[key] for record in model_records for key in WINDOW_KEYS):
        short_clips = dict.fromkeys(
            row["clip"] for record in model_records for row in record.rows if row["windows"] < 3
        )
        if short_clips:
            clip_names = ", ".join(short_clips)
            yield f"Too short for three windows in some variants, so they say little about windows: {clip_names}."
    metric_names = settings.scoring.list_names()
    if settings.scoring.lpips_every > 1 and any(
        name in metric_names for name in ("lpips", "lpips_alex", "background_lpips")
    ):
        yield f"LPIPS was measured on one frame in {settings.scoring.lpips_every}."
    yield from list_bias_notes([record.rows for record in records])
