"""A LoRA step on Wan 1.3B with the paper's conditioning and pixel loss."""

import time
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from benchmarks.speed.baseline_wan import copy_transformer, decode_with_vae, encode_with_vae, select_vae
from benchmarks.speed.profiling import StageProfiler, compute_fractions
from benchmarks.speed.workload import Measurement, load_random_wan
from longpaint import TrainConfig
from longpaint.training.data import BatchDataset
from longpaint.training.fitting import fit_adapter

LOSS_TILES = 3
TILED_SETTINGS = {"loss.tiles": LOSS_TILES, "train.checkpointing": False}
STAGES = {
    "recomputation": "checkpoint.py:recompute_fn",
    "backward": ":backward",
    "encode": "wan/codec.py:encode",
    "decode": "wan/codec.py:decode",
    "transformer": "backbone.py:",
    "optimizer": "adam.py:",
}
LORA_TARGETS = ("to_q", "to_k", "to_v", "to_out.0", "ffn.net.0.proj", "ffn.net.2")


def add_lora(transformer):
    from peft import LoraConfig, get_peft_model

    return get_peft_model(transformer, LoraConfig(r=16, lora_alpha=16, target_modules=list(LORA_TARGETS)))


def compute_dual_loss(decoded, video, mask, weight):
    return ((decoded - video).square() * torch.where(mask, weight, 1 - weight)).mean()


def train_baseline(model, vae, config, on_step):
    transformer = add_lora(copy_transformer(model.backbone.transformer))
    trainable_parameters = [weight for weight in transformer.parameters() if weight.requires_grad]
    optimizer, batches = torch.optim.AdamW(trainable_parameters, 1e-4, fused=True), BatchDataset([], config.train)
    for step in range(config.train.steps):
        batch = batches[step]
        video, mask = batch["video"].to(model.device), batch["mask"].to(model.device)
        with torch.no_grad():
            masked_latents = encode_with_vae(vae, video * ~mask)
        sigma = torch.rand(1, device=model.device)
        x = masked_latents.lerp(torch.randn_like(masked_latents), sigma)
        text = model.get_text_features(batch["captions"]).to(model.device, model.dtype)
        velocity = transformer(x.to(model.dtype), 1000 * sigma, text).sample
        compute_dual_loss(decode_with_vae(vae, x - sigma * velocity), video, mask, 0.9).backward()
        torch.nn.utils.clip_grad_norm_(trainable_parameters, 1.0).item()
        optimizer.step()
        optimizer.zero_grad()
        on_step(step + 1, {})


def measure_steps(train):
    """Return the median seconds and the profile of all steps except the first."""
    end_times, profiles = [], []

    def record_step(step, losses):
        if not end_times:
            profiler.seconds.clear()
        end_times.append(time.perf_counter())
        profiles.append(profiler.seconds.copy())

    with StageProfiler(STAGES) as profiler:
        train(record_step)
    return float(np.median(np.diff(end_times))), compute_fractions(profiles[-1])


def measure_longpaint_steps(model, config):
    with TemporaryDirectory() as directory:
        return measure_steps(lambda on_step: fit_adapter(model, config, [], Path(directory), on_step))


def create_config(model, shape, changes):
    train = {"steps": 1 + shape.step_count, "frames": shape.frame_count, "size": shape.size}
    config = TrainConfig().updated({"train": train | {"conditioning": "masked-latent"}})
    return config.updated(changes).with_defaults(model.get_defaults())


@cache
def measure_baseline(workload):
    model, vae = load_random_wan(workload.device, workload.wan_size)[0], select_vae(workload.device, workload.wan_size)
    return measure_steps(
        lambda on_step: train_baseline(model, vae, create_config(model, workload.training, {}), on_step)
    )[0]


def measure_row(workload, changes):
    model, _ = load_random_wan(workload.device, workload.wan_size)
    seconds, profile = measure_longpaint_steps(model, create_config(model, workload.training, changes))
    details = {"job": f"one step on {workload.training}"} | ({"non_default_settings": changes} if changes else {})
    return Measurement(seconds, measure_baseline(workload), profile, details)
