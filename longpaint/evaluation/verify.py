"""Check, on a user's own weights, that longpaint computes what diffusers computes."""

from collections.abc import Iterator
from pathlib import Path

import torch

from longpaint.core.errors import NotFiniteError
from longpaint.data.splits import create_held_out_scenes
from longpaint.evaluation.cases import Case
from longpaint.evaluation.evaluator import evaluate_uncached
from longpaint.evaluation.parity import NEGATIVE_PROMPT, PROMPT, Check, check_parity
from longpaint.evaluation.settings import EvalSettings
from longpaint.metrics.pixels import MAX_PSNR
from longpaint.models.base import VideoModel
from longpaint.models.loading import open_model
from longpaint.models.wan.model import WanModel
from longpaint.pipeline.painter import open_painter
from longpaint.pipeline.resolution import resolve_config
from longpaint.pipeline.settings import PaintConfig

DEFAULT_PAINT_SETTINGS = EvalSettings().updated({"frames": 33, "size": "416x240", "lpips_every": 0})


def verify(config: PaintConfig, out: str | Path, paint: EvalSettings = DEFAULT_PAINT_SETTINGS) -> Iterator[Check]:
    """Compare a Wan model's text features, VAE, schedule and sampling with diffusers', and then paint a short clip.

    Args:
        config: The model and paint settings. Models other than Wan get only the paint.
        out: The output directory. The painted video is written to `out/videos`.
        paint: The frame count, size and metrics of the painted clip.

    Yields:
        A result for each check, with its `name`, whether it `passed`, and a one-line `detail`.
    """
    model = open_model(config.base_model)
    [clip] = create_held_out_scenes(1, paint.source.size)
    if isinstance(model, WanModel):
        prompts = resolve_config(config, model, model.get_default_conditioning()).text.list_prompts()
        model.prepare_text([PROMPT, NEGATIVE_PROMPT, clip.caption, *prompts])
        with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            checks = list(check_parity(model, Case(clip, "moving", 0)))
        yield from checks
    yield _check_painting(model, config, Case(clip, "interior", saves_video=True), paint, Path(out))


def _check_painting(model: VideoModel, config: PaintConfig, case: Case, settings: EvalSettings, out: Path) -> Check:
    """Fail on results that no working model gives. No limit on quality holds for every model and adapter."""
    # Two windows at least, and few enough steps to take minutes. A prefill could leave the model nothing to paint.
    steps = min(20, model.get_defaults()["sampler.steps"])
    config = config.with_defaults({"sampler.window": 21, "sampler.steps": steps, "prefill": "none"})
    try:
        with open_painter(config, model) as painter:
            [row] = evaluate_uncached(painter, [case], settings, out)
    except NotFiniteError as error:
        return Check("paint", False, str(error))
    faults = {
        "the model never ran; ": not row["nfe"],
        "the hole stayed gray; ": abs(row["hole_psnr"] - row["grey_hole_psnr"]) < 0.2 and row["sharpness"] < 0.5,
        "the hidden pixels reached the result; ": row["hole_psnr"] >= MAX_PSNR,
    }
    return Check(
        "paint",
        not any(faults.values()),
        "".join(message for message, is_present in faults.items() if is_present)
        + f"hole PSNR {row['hole_psnr']:.1f} dB (gray fill {row['grey_hole_psnr']:.1f}) in {row['seconds']:.0f} s; "
        f"see {out / row['video']}",
    )
