"""Wan as diffusers and DiffSynth-Studio run it, with the fastest of their documented options. Weights are shared."""

import logging
from contextlib import nullcontext
from functools import cache, partial

import torch
from accelerate import init_empty_weights

from benchmarks.speed.profiling import measure_time
from benchmarks.speed.workload import load_random_wan

PROBE_BLOCK_COUNT = 2
VAE_PROBE_SIZES = {"cpu": (240, 32), "cuda": (240, 416)}
"""Height and width. On a CPU, torch selects a convolution's kernel by the height, so that is the jobs' own."""


def encode_with_vae(vae, video):
    mean, std = _get_latent_statistics(vae)
    return (vae.encode(video.to(vae.device, vae.dtype)).latent_dist.mode() - mean) / std


def decode_with_vae(vae, latents):
    mean, std = _get_latent_statistics(vae)
    return vae.decode((latents * std + mean).to(vae.dtype)).sample.float()


def _get_latent_statistics(vae):
    return (
        torch.tensor(vae.config[key], device=vae.device).view(1, -1, 1, 1, 1) for key in ("latents_mean", "latents_std")
    )


@cache
@torch.no_grad()
def select_vae(device, wan_size):
    """Return diffusers' VAE in the faster of the default and channels-last memory formats."""
    vae, video = load_random_wan(device, wan_size)[1], torch.zeros(1, 3, 5, *VAE_PROBE_SIZES[device])

    def set_memory_format(is_channels_last):
        for layer in vae.modules():
            if isinstance(layer, torch.nn.Conv2d | torch.nn.Conv3d):
                channels_last = torch.channels_last if layer.weight.ndim == 4 else torch.channels_last_3d
                layer.to(memory_format=channels_last if is_channels_last else torch.contiguous_format)

    def measure_format(is_channels_last):
        set_memory_format(is_channels_last)
        return min(measure_time(lambda: decode_with_vae(vae, encode_with_vae(vae, video)))[0] for _ in range(2))

    set_memory_format(min((False, True), key=measure_format))
    return vae


def copy_transformer(transformer):
    """Return diffusers' transformer without longpaint's attention processors and layers."""
    with init_empty_weights():
        copy = type(transformer).from_config(transformer.config)
    copy.load_state_dict(transformer.state_dict(), assign=True)
    return copy.eval().requires_grad_(False).to(transformer.device)


def _open_diffusers(transformer, text, is_tuned):
    from diffusers import attention_backend

    transformer = copy_transformer(transformer)
    if is_tuned:
        transformer.fuse_qkv_projections()
        transformer.compile_repeated_blocks(dynamic=False)

    def predict_branches(latents, timestep):
        with attention_backend("_native_cudnn") if is_tuned and latents.is_cuda else nullcontext():
            return torch.cat([transformer(latents, timestep, context).sample for context in text.split(1)])

    return transformer, predict_branches


def _open_diffsynth(transformer, text, is_tuned):
    from diffsynth.models.wan_video_dit import WanModel
    from diffsynth.pipelines.wan_video import model_fn_wan_video
    from diffsynth.utils.state_dict_converters.wan_video_dit import WanVideoDiTFromDiffusers

    config = transformer.config
    with init_empty_weights():
        dit = WanModel(
            *(config.num_attention_heads * config.attention_head_dim, 16, config.ffn_dim, 16, config.text_dim),
            *(config.freq_dim, config.eps, (1, 2, 2), config.num_attention_heads, config.num_layers, False),
        )
    dit.load_state_dict(WanVideoDiTFromDiffusers(transformer.state_dict()), assign=True)
    dit.to(text.dtype)
    for block in dit.blocks if is_tuned else ():  # as its `compile_pipeline` does
        block.compile(dynamic=False)

    def predict_branches(latents, timestep):
        contexts = [text] if is_tuned else text.split(1)  # its `cfg_merge`
        predict = partial(model_fn_wan_video, dit, latents=latents, timestep=timestep.to(text))
        return torch.cat([predict(context=context) for context in contexts])

    return dit, predict_branches


IMPLEMENTATIONS = {
    "DiffSynth": partial(_open_diffsynth, is_tuned=False),
    "DiffSynth, compiled, cfg_merge": partial(_open_diffsynth, is_tuned=True),
    "diffusers": partial(_open_diffusers, is_tuned=False),
    "diffusers, compiled, fused": partial(_open_diffusers, is_tuned=True),
}


def select_transformer(transformer, text, latents):
    """Time each implementation's first blocks on one window's `latents`, after a first call that may compile.

    Returns:
        The fastest one's function from latents and a timestep to a velocity for each row of `text`, and each one's
        seconds, or None if it cannot run here.
    """
    functions, seconds = {}, dict.fromkeys(IMPLEMENTATIONS)
    for name, open_implementation in IMPLEMENTATIONS.items():
        try:
            network, predict_branches = open_implementation(transformer, text)
            blocks, network.blocks = network.blocks, network.blocks[:PROBE_BLOCK_COUNT]
            probe = partial(predict_branches, latents, torch.tensor([500.0], device=latents.device))
            seconds[name] = round(min(measure_time(probe)[0] for _ in range(2)), 4)
            network.blocks, functions[name] = blocks, predict_branches
        except Exception as error:
            logging.warning(f"The baseline '{name}' cannot run: {type(error).__name__}: {str(error)[:300]}")
    return functions[min(functions, key=seconds.get)], seconds
