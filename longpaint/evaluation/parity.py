"""Compare each stage of painting with diffusers' Wan pipelines, which get none of longpaint's intermediate results."""

import gc
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from longpaint.core.errors import NotFiniteError
from longpaint.core.hub import fetch_directory
from longpaint.evaluation.cases import Case
from longpaint.evaluation.settings import EvalSettings
from longpaint.media.pixels import to_mask, to_video
from longpaint.models.wan.conditioning import Vace
from longpaint.models.wan.model import WanModel
from longpaint.models.wan.weights import load_pretrained, load_transformers
from longpaint.pipeline.footage import Footage
from longpaint.pipeline.painter import open_painter
from longpaint.pipeline.resolution import resolve_config
from longpaint.pipeline.settings import PaintConfig
from longpaint.sampling.noise import draw_frame_noise
from longpaint.sampling.sampler import Sampler

FRAME_SIZE, FRAME_COUNT, STEP_COUNT = (128, 96), 9, 4
"""At Wan 2.2's shift of 12, the last of four steps is the low-noise expert's."""
PROMPT, NEGATIVE_PROMPT = "A cat walks  on the grass &amp; looks up.", "blurry, still"
PIPELINE_TEXT_TOKENS = 512
"""The default of `WanPipeline.__call__`. That of its `encode_prompt` is 226."""
BFLOAT16_TOLERANCE, FLOAT32_TOLERANCE = 0.1, 1e-4


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    detail: str


def check_parity(model: WanModel, case: Case) -> Iterator[Check]:
    """Yield checks of the text features, the VAE, the noise schedule and one window's sampling."""
    text = _encode_reference_text(model)
    yield compare_tensors("text", model.get_text_features([PROMPT, NEGATIVE_PROMPT]), torch.cat(text), model.dtype)
    footage = case.create_footage(EvalSettings().updated({"frames": FRAME_COUNT, "size": FRAME_SIZE}))
    yield from _check_codec(model, to_video(list(footage.frames())).to(model.device))
    settings = {"prompt": PROMPT, "negative_prompt": NEGATIVE_PROMPT, "adapter": "none", "sampler.steps": STEP_COUNT}
    config = PaintConfig().updated(settings | {"cuts": False, "prefill": "none"})
    config = resolve_config(config, model, model.get_default_conditioning())
    scheduler = _create_scheduler(config)
    sampler = Sampler.from_settings(config.sampler, model.geometry.time_stride)
    sigmas = torch.tensor(sampler.solver.sigmas(sampler.steps, sampler.shift, sampler.start))
    yield compare_tensors("schedule", sigmas, scheduler.sigmas, torch.float32)
    is_vace = isinstance(model.native_conditioning, Vace)
    if model.native_conditioning and not is_vace:  # diffusers has no pipeline for Fun
        return
    footage = footage if is_vace else footage.map_masks(np.ones_like)
    expected = _sample_reference(model, config, footage, text)
    gc.collect()  # the reference's transformers must be freed before ours load
    name = "WanVACEPipeline" if is_vace else "WanPipeline"
    try:
        with open_painter(config, model) as painter:
            [shot] = painter.sample_shots(painter.analyze_footage(footage))
    except NotFiniteError as error:
        yield Check(name, False, str(error))
    else:
        assert shot
        yield compare_tensors(name, shot.latents, expected, model.dtype)


def compare_tensors(name: str, actual: Tensor, expected: Tensor, dtype: torch.dtype) -> Check:
    """Check the largest error in float32. In bfloat16, check the relative L2 error, which padding does not dilute."""
    if actual.shape != expected.shape:
        return Check(name, False, f"shape {tuple(actual.shape)}, expected {tuple(expected.shape)}")
    expected = expected.float().cpu()
    errors = actual.float().cpu() - expected
    if dtype == torch.float32:
        kind, tolerance = "largest", FLOAT32_TOLERANCE
        error = float(errors.abs().max()) / max(1, float(expected.square().mean().sqrt()))
    else:
        kind, tolerance, error = "relative", BFLOAT16_TOLERANCE, float(errors.norm() / expected.norm())
    return Check(name, error <= tolerance, f"{kind} error {error:.1e}, limit {tolerance:.0e}")


def _encode_reference_text(model: WanModel) -> tuple[Tensor, Tensor]:
    from diffusers import WanPipeline

    tokenizer, encoder = model.load_text_encoder()
    pipeline = WanPipeline(tokenizer=tokenizer, text_encoder=encoder, vae=None, scheduler=None)
    return pipeline.encode_prompt(
        PROMPT, NEGATIVE_PROMPT, max_sequence_length=PIPELINE_TEXT_TOKENS, device=model.device
    )


def _check_codec(model: WanModel, video: Tensor) -> Iterator[Check]:
    """Each stream is split in two, so that the codec's state is checked too."""
    codec: Any = model.codec
    vae, stride = codec.vae, model.geometry.time_stride
    mean, std = (video.new_tensor(vae.config[key]).view(-1, 1, 1, 1) for key in ("latents_mean", "latents_std"))
    unscaled = vae.encode(video.to(vae.dtype)).latent_dist.mode()
    expected_latents = (unscaled - mean) / std
    first_latents, state = codec.encode(video[:, :, :-stride])
    latents = torch.cat([first_latents, codec.encode(video[:, :, -stride:], state)[0]], dim=2)
    yield compare_tensors("encoder", latents, expected_latents, vae.dtype)
    first_frame, state = codec.decode(expected_latents[:, :, :1])
    decoded = torch.cat([first_frame, codec.decode(expected_latents[:, :, 1:], state)[0]], dim=2).clamp(-1, 1)
    yield compare_tensors("decoder", decoded, vae.decode(unscaled).sample, vae.dtype)


def _create_scheduler(config: PaintConfig) -> Any:
    from diffusers import UniPCMultistepScheduler

    scheduler = UniPCMultistepScheduler(
        prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=config.sampler.shift
    )
    scheduler.set_timesteps(STEP_COUNT)
    return scheduler


def _load_reference_transformers(model: WanModel) -> dict[str, Any]:
    """Return pipeline arguments. The transformers are new copies, without longpaint's processors and hooks."""
    import diffusers

    checkpoint, names = model.checkpoint, ["transformer", "transformer_2"]
    if checkpoint.layout == "diffusers":
        index = fetch_directory(checkpoint.source, ["model_index.json"], show_progress=False) / "model_index.json"
        stored = json.loads(index.read_bytes()) if index.is_file() else {}
        options = {key: stored[key] for key in ("boundary_ratio", "expand_timesteps") if stored.get(key)}
        model_class = getattr(diffusers, checkpoint.architecture["_class_name"])
        transformers = [
            load_pretrained(model_class, checkpoint.source, name, torch_dtype=model.dtype)
            for name in names[: 1 + ("boundary_ratio" in options)]
        ]
    else:
        options, transformers = {"boundary_ratio": checkpoint.boundary}, load_transformers(checkpoint, model.dtype)
    for transformer in transformers:
        if model.config.offload:
            transformer.enable_group_offload(model.device, num_blocks_per_group=1)
        else:
            transformer.to(model.device)
    return options | dict(zip(names, transformers, strict=False))


def _sample_reference(model: WanModel, config: PaintConfig, footage: Footage, text: tuple[Tensor, Tensor]) -> Tensor:
    import diffusers

    is_vace, geometry = isinstance(model.native_conditioning, Vace), model.geometry
    codec: Any = model.codec
    pipeline = (diffusers.WanVACEPipeline if is_vace else diffusers.WanPipeline)(
        tokenizer=None,
        text_encoder=None,
        vae=codec.vae,
        scheduler=_create_scheduler(config),
        **_load_reference_transformers(model),
    )
    pipeline.set_progress_bar_config(disable=True)
    shape = (1, geometry.channels, *(side // geometry.space_stride for side in FRAME_SIZE[::-1]))
    noise = torch.stack([draw_frame_noise(0, frame, shape) for frame in range(0, FRAME_COUNT, geometry.time_stride)], 2)
    inputs = {}
    if is_vace:
        mask = to_mask(list(footage.masks()))
        video = to_video(list(footage.frames())).masked_fill(mask, 0) / 2 + 0.5
        inputs = {"video": video.transpose(1, 2), "mask": mask.expand_as(video).transpose(1, 2).float()}
    return pipeline(
        prompt_embeds=text[0],
        negative_prompt_embeds=text[1],
        width=FRAME_SIZE[0],
        height=FRAME_SIZE[1],
        num_frames=FRAME_COUNT,
        num_inference_steps=STEP_COUNT,
        guidance_scale=config.sampler.guidance,
        guidance_scale_2=config.sampler.low_noise_guidance,
        latents=noise,
        output_type="latent",
        **inputs,
    ).frames
