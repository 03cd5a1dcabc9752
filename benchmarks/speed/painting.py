"""End-to-end painting with Wan 1.3B: Euler steps with guidance, and known latents pasted in."""

from functools import cache
from itertools import pairwise

import numpy as np
import torch
from torch.nn import functional as F

from benchmarks.speed.baseline_wan import decode_with_vae, encode_with_vae, select_transformer, select_vae
from benchmarks.speed.profiling import profile_call
from benchmarks.speed.workload import PROMPTS, Measurement, Shape, create_footage, load_random_wan
from longpaint import Blend, PaintConfig, open_painter
from longpaint.media.pixels import quantize_image, to_mask, to_video
from longpaint.models.wan.geometry import GEOMETRY
from longpaint.sampling.noise import draw_frame_noise
from longpaint.sampling.schedules import create_sigma_schedule
from longpaint.sampling.settings import count_window_latents

SHIFT, GUIDANCE = 5, 5
STAGES = {
    "transformer": "velocity_field.py:",
    "encode": "stages/encode.py:",
    "decode": "stages/decode.py:",
    "composite": "stages/composite.py:",
    "analyze": "stages/analyze.py:",
}
BASELINE_STAGES = {"transformer": ":predict_branches", "encode": ":encode_with_vae", "decode": ":decode_with_vae"}


class DiffSynthRamp(Blend):
    def weights(self, length, overlap):
        rising = ((torch.arange(length) + 0.5) / overlap).clamp(max=1)
        return torch.minimum(rising, rising.flip(0))


def paint_with_longpaint(workload, clip, fast):
    sampler = {"window": workload.window, "overlap": workload.overlap, "shift": SHIFT, "guidance": GUIDANCE}
    sampler |= {"solver": "euler", "steps": workload.painting.step_count}
    # Without `fast`, the baseline's blend and compositing make the two results comparable.
    changes = {"fast": True} if fast else {"sampler.blend": f"{__name__}.DiffSynthRamp", "edges": "paste"}
    config = PaintConfig().updated({**PROMPTS, "sampler": sampler}).updated(changes)
    with open_painter(config, load_random_wan(workload.device, workload.wan_size)[0]) as painter:
        return np.stack([frame.result for frame in painter.paint(clip)])


def composite_frames(video, frames, masks):
    images = quantize_image(video[0].permute(1, 2, 3, 0).cpu().numpy(), frames.dtype)
    return np.where(masks[..., None], images, frames)


def paint_with_baseline(workload, predict_branches, dtype, vae, frames, masks):
    from diffsynth.pipelines.wan_video import TemporalTiler_BCTHW

    masked_latents = encode_with_vae(vae, to_video(frames) * ~to_mask(masks))
    holes = F.max_pool3d(GEOMETRY.pad_first_group(to_mask(masks)).to(masked_latents), (4, 8, 8)) > 0
    noise = [draw_frame_noise(0, 4 * index, masked_latents[:, :, 0].shape) for index in range(holes.shape[2])]
    x = torch.stack(noise, 2).to(vae.device)
    window, overlap = count_window_latents(workload.window, workload.overlap, 4)
    for sigma, next_sigma in pairwise(create_sigma_schedule(workload.painting.step_count, SHIFT)):
        arguments = {"latents": x, "timestep": x.new_tensor([1000 * sigma])}
        conditional, unconditional = TemporalTiler_BCTHW().run(
            predict_branches, window, window - overlap, x.device, dtype, arguments, ["latents"], batch_size=2
        )
        velocity = torch.where(holes, unconditional.lerp(conditional, GUIDANCE), (x - masked_latents) / sigma)
        x = x + (next_sigma - sigma) * velocity
    return composite_frames(decode_with_vae(vae, x), frames, masks)


@cache
@torch.no_grad()
def measure_baseline(workload):
    """Return the seconds, the frames and details. The work does not depend on the mask, so all rows share them."""
    model, _ = load_random_wan(workload.device, workload.wan_size)
    vae, clip = select_vae(workload.device, workload.wan_size), create_footage(workload.painting)
    text = model.get_text_features(list(PROMPTS.values())).to(model.device, model.dtype)
    (width, height), latent_count = workload.painting.size, (workload.window + 3) // 4
    latents = torch.randn(1, 16, latent_count, height // 8, width // 8).to(text)
    predict, probe_seconds = select_transformer(model.backbone.transformer, text, latents)

    def predict_branches(latents, timestep):
        return predict(latents.contiguous(), timestep)  # other strides would compile again

    seconds, frames, profile = profile_call(
        lambda: paint_with_baseline(
            workload, predict_branches, model.dtype, vae, clip.frames(), np.array(clip.masks())
        ),
        BASELINE_STAGES,
    )
    return seconds, frames, {"baseline_probe_s": probe_seconds, "baseline_profile": profile}


def measure_row(workload, mask, fast):
    baseline_seconds, expected, details = measure_baseline(workload)
    if workload.device == "cuda":  # the first call in a process selects the attention backend
        paint_with_longpaint(workload, create_footage(Shape(5, (416, 240)), mask), fast)
    clip = create_footage(workload.painting, mask)
    seconds, result, profile = profile_call(lambda: paint_with_longpaint(workload, clip, fast), STAGES)
    holes = np.array(clip.masks())
    details = {"job": f"{workload.painting}, with a hole of {holes.mean():.0%}", **details}
    if not fast:
        details["mean_error_of_255"] = round(np.abs(result[holes].astype(float) - expected[holes]).mean(), 3)
        details["hole_std_of_255"] = round(expected[holes].std(), 1)
    return Measurement(seconds, baseline_seconds, profile, details)
