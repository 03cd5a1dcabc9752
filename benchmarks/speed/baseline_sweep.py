"""The baseline sweep: a researcher's own Optuna loop over diffusers and peft, with the same data and objective."""

import random
from collections import defaultdict
from functools import cache, partial
from itertools import pairwise, product

import numpy as np
import optuna
import torch
from diffusers import WanTransformer3DModel
from safetensors.torch import load_file

from benchmarks.speed.painting import composite_frames
from benchmarks.speed.profiling import measure_time
from benchmarks.speed.scoring import load_lpips_network, score_frame_by_frame
from benchmarks.speed.training import add_lora, compute_dual_loss
from longpaint import Sample
from longpaint.media.pixels import to_mask, to_video
from longpaint.metrics.fill import FillScores
from longpaint.models.conditioning.strategies import Concat
from longpaint.models.loading import open_model
from longpaint.models.pretrained.model import TRANSFORMER_FILE
from longpaint.sampling.settings import count_window_latents
from longpaint.training.data import BatchDataset


def predict_velocity(transformer, x, sigma, inputs):
    hidden_states = torch.cat([x, inputs.masked_latents, inputs.mask], 1)
    return transformer(hidden_states, 1000 * sigma, x.new_zeros(len(x), 1, transformer.config.text_dim)).sample


def train_adapter(model, settings, clips, weight):
    transformer = WanTransformer3DModel(**model.architecture.transformer, in_channels=36, out_channels=16)
    base = load_file(model.directory / TRANSFORMER_FILE)
    base["patch_embedding.weight"] = torch.nn.functional.pad(base["patch_embedding.weight"], (0,) * 7 + (20,))
    transformer.load_state_dict(base)
    transformer = add_lora(transformer).to(model.device)
    transformer.patch_embedding.weight.requires_grad_(True)
    trainable_parameters = [weight for weight in transformer.parameters() if weight.requires_grad]
    optimizer, batches = torch.optim.AdamW(trainable_parameters, settings.lr, fused=True), BatchDataset(clips, settings)
    for step in range(settings.steps):
        batch = batches[step]
        video, mask = batch["video"].to(model.device), batch["mask"].to(model.device)
        truth, inputs = (
            model.codec.encode(video)[0],
            Concat().encode_inputs(model.codec, model.geometry, video, mask)[0],
        )
        sigma = torch.rand(len(video), 1, 1, 1, 1, device=model.device)
        x = truth.lerp(torch.randn_like(truth), sigma)
        estimate = x - sigma * predict_velocity(transformer, x, sigma.flatten(), inputs)
        compute_dual_loss(model.codec.decode(estimate)[0], video, mask, weight).backward()
        torch.nn.utils.clip_grad_norm_(trainable_parameters, 1.0)
        optimizer.step()
        optimizer.zero_grad()
    return transformer.merge_and_unload().eval()


@torch.no_grad()
def sample_latents(transformer, inputs, window, overlap, steps):
    x = torch.randn(inputs.masked_latents.shape, generator=torch.Generator().manual_seed(0)).to(inputs.masked_latents)
    window, overlap = (window, overlap) if window < (length := x.shape[2]) else (length, 0)
    taper = torch.hamming_window(window, periodic=False).view(-1, 1, 1).to(x)
    for sigma, next_sigma in pairwise(torch.linspace(1, 0, steps + 1).to(x)):
        weighted_sum, weight = torch.zeros_like(x), x.new_zeros(length, 1, 1)
        for start in range(0, length - overlap, window - overlap):
            span = slice(first := min(start, length - window), first + window)
            window_inputs = inputs.map(lambda tensor, span=span: tensor[:, :, span])
            weighted_sum[:, :, span] += taper * predict_velocity(transformer, x[:, :, span], sigma[None], window_inputs)
            weight[span] += taper
        x = x + (next_sigma - sigma) * weighted_sum / weight
    return x


def run_baseline_sweep(config, training_clips, cases, is_careful):
    """Try `config.tuning.trials` distinct settings.

    The careful loop reuses each λ's adapter and each clip's latents, and prunes over clips by successive halving.

    Returns:
        The best trial's settings, and for each kind of work, the seconds of every time that it ran.
    """
    model, durations = open_model(config.shared.paint.base_model), defaultdict(list)
    network, variant = load_lpips_network(model.device), config.shared.with_defaults(model.get_defaults())
    clips = [[np.stack(part) for part in zip(*case.create_footage(variant.eval), strict=True)] for case in cases]
    for clip in training_clips:
        clip.preload_frames()

    def run_timed(kind, function):
        seconds, result = measure_time(function)
        durations[kind].append(seconds)
        return result

    def get_adapter(weight):
        return run_timed("train", lambda: train_adapter(model, variant.training.train, training_clips, weight))

    def encode_clip(index):
        video, mask = to_video(clips[index][0]).to(model.device), to_mask(clips[index][1]).to(model.device)
        return run_timed("encode", lambda: Concat().encode_inputs(model.codec, model.geometry, video, mask)[0])

    if is_careful:
        get_adapter, encode_clip = cache(get_adapter), cache(encode_clip)

    def evaluate_clip(transformer, sampler, inputs, frames, masks):
        window_latents = count_window_latents(sampler.window, sampler.overlap, 4)
        latents = sample_latents(transformer, inputs, *window_latents, sampler.steps)
        result, fill = composite_frames(model.codec.decode(latents)[0], frames, masks), FillScores()
        for parts in zip(frames, result, masks, strict=True):
            fill.update(Sample(*parts))
        return fill.compute() | score_frame_by_frame(network, frames, result, variant.eval.scoring.lpips_every)

    def evaluate_trial(trial):
        point = {key: trial.suggest_categorical(key, choices) for key, choices in space.items()}
        if point not in untried_points:  # TPE repeats settings, so a new one follows, as in longpaint
            study.enqueue_trial(rng.choice(untried_points))
            raise optuna.TrialPruned
        untried_points.remove(point)
        transformer, sampler, scores = get_adapter(point["loss.lambda"]), variant.updated(point).paint.sampler, []
        for index, clip in enumerate(clips):
            evaluate = partial(evaluate_clip, transformer, sampler, encode_clip(index), *clip)
            scores.append(run_timed("evaluate" if index else "evaluate first", evaluate))
            trial.report(mean := np.mean([row[config.objective] for row in scores]), len(scores))
            if len(scores) < len(clips) and trial.should_prune():
                raise optuna.TrialPruned
        return mean

    space, rng = config.tuning.space, random.Random(0)
    untried_points = [dict(zip(space, values, strict=True)) for values in product(*space.values())]
    final_untried_count = len(untried_points) - config.tuning.trials
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    pruner = optuna.pruners.SuccessiveHalvingPruner(1, 3) if is_careful else optuna.pruners.NopPruner()
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0), pruner=pruner)
    while len(untried_points) > final_untried_count:
        study.optimize(evaluate_trial, 1)
    return study.best_params, durations
