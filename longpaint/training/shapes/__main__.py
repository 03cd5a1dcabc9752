"""Pretrain wan-shapes: fit the encoder, train the decoder, then train the transformer with its default adapter."""

import argparse
import logging
import re
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from longpaint.data.shapes.world import WORKING_SIZE
from longpaint.models.conditioning.strategies import Concat
from longpaint.models.lora.adapter import EXTRA_INPUT_SUFFIX, Adapter, AdapterRecord
from longpaint.models.pretrained.architectures import ARCHITECTURES
from longpaint.models.pretrained.model import NativeModel, create_untrained_transformer, save_native_model
from longpaint.models.pretrained.shapes_text import encode_shape_prompts
from longpaint.models.settings import ModelConfig
from longpaint.models.wan.backbone import TRAINING_TIMESTEPS
from longpaint.models.wavelet.codec import WaveletCodec
from longpaint.models.wavelet.geometry import GEOMETRY
from longpaint.sampling.schedules import shift_sigma
from longpaint.training.shapes.examples import render_examples
from longpaint.training.shapes.optimization import BatchedMuon, get_time, minimize_losses

log = logging.getLogger("longpaint.training.shapes")
ARCHITECTURE = ARCHITECTURES["wan-shapes"]
BUCKETS = {
    ((96, 64), 1): 0.02,
    ((96, 64), 3): 0.12,
    ((96, 64), 5): 0.24,
    ((96, 64), 7): 0.12,
    ((96, 64), 9): 0.12,
    ((96, 64), 13): 0.06,
    ((112, 64), 7): 0.08,
    ((80, 80), 7): 0.08,
    ((64, 96), 7): 0.05,
    ((64, 112), 5): 0.04,
    ((64, 64), 7): 0.04,
    ((128, 48), 5): 0.03,
}
"""The probability of each frame size and latent count."""
DECODER_TIME_FRACTION, DECODER_NOISE_STD = 0.09, 0.08
SIGMA_SHIFT = 4.0
UNCONDITIONED_PROBABILITY = 0.45
"""How often an example other than an insertion is shown without its masked video, which trains the base model."""
PEAK_LR = 3e-3
EXTRA_WEIGHT_NAME = "patch_embedding" + EXTRA_INPUT_SUFFIX


def train_codec(rng: np.random.Generator, options: argparse.Namespace) -> WaveletCodec:
    codec = WaveletCodec(**ARCHITECTURE.codec).to(options.device)
    videos = [render_examples(rng, options.batch, WORKING_SIZE, 3, options.device).video for _ in range(64)]
    codec.fit_basis(videos)
    with torch.no_grad():
        latents = torch.cat([codec.encode(video)[0] for video in videos])
        # Edges are in the components of low variance. Full whitening gives them an equal weight in the flow loss.
        std = latents.square().mean((0, 2, 3, 4)).sqrt()
        codec.scale *= std
    video, latents = torch.cat(videos)[:, :, GEOMETRY.time_stride - 1 :], latents / std.view(-1, 1, 1, 1)

    def compute_loss() -> Tensor:
        indices = torch.randint(len(video), (max(1, options.batch // 4),), device=options.device)
        batch = latents[indices]
        noise = DECODER_NOISE_STD * torch.rand_like(batch[:, :1, :1, :1, :1]) * torch.randn_like(batch)
        return F.smooth_l1_loss(codec.decode(batch + noise)[0], video[indices], beta=0.1)

    optimizer = BatchedMuon(dict(codec.named_parameters()), lambda name: bool(re.match(r"(nei|ref).*weight", name)))
    end_time = get_time(options.device) + DECODER_TIME_FRACTION * options.seconds
    step_count = minimize_losses(optimizer, [compute_loss], [1], PEAK_LR, end_time, options.graphs)
    log.info(f"Trained the decoder for {step_count} steps")
    return codec


@torch.no_grad()
def encode_examples(
    rng: np.random.Generator, codec: WaveletCodec, size: tuple[int, int], latent_count: int, options: argparse.Namespace
) -> list[Tensor]:
    """Return one bucket's latents, conditioning channels, text features and insertion flags."""
    chunk_size, chunks = 4 * options.batch * 5 // latent_count, []
    for _ in range(1 + int(options.clips * BUCKETS[size, latent_count]) // chunk_size):
        examples = render_examples(rng, chunk_size, size, latent_count, options.device)
        inputs, _ = Concat().encode_inputs(codec, GEOMETRY, examples.video, examples.mask)
        channels = torch.cat([inputs.masked_latents, inputs.mask], dim=1)
        text = encode_shape_prompts(examples.prompts).to(options.device)
        chunks.append((codec.encode(examples.video)[0], channels, text, examples.is_insertion))
    return [torch.cat(parts) for parts in zip(*chunks, strict=True)]


def compute_flow_loss(transformer: Any, bucket: list[Tensor], batch_size: int) -> Tensor:
    device = bucket[0].device
    indices = torch.randint(len(bucket[0]), (batch_size,), device=device)
    latents, channels, text, is_insertion = (tensor[indices] for tensor in bucket)
    is_conditioned = is_insertion | (torch.rand(batch_size, device=device) >= UNCONDITIONED_PROBABILITY)
    strata = (torch.arange(batch_size, device=device) + torch.rand(batch_size, device=device)) / batch_size
    sigma, noise = shift_sigma(strata, SIGMA_SHIFT), torch.randn_like(latents)
    x = torch.cat([latents.lerp(noise, sigma.view(-1, 1, 1, 1, 1)), channels * is_conditioned.view(-1, 1, 1, 1, 1)], 1)
    with torch.autocast(device.type, torch.bfloat16, device.type == "cuda", cache_enabled=False):
        velocity = transformer(x, sigma * TRAINING_TIMESTEPS, text).sample
    return F.mse_loss(velocity.float(), noise - latents)


def save_model(directory: Path, codec: WaveletCodec, transformer: Any) -> None:
    """Split the input layer's extra channels off as the default adapter."""
    codec, transformer = (deepcopy(module).cpu() for module in (codec, transformer))
    layer = transformer.patch_embedding
    layer.weight.data, extra_weight = layer.weight.data.tensor_split([GEOMETRY.channels], dim=1)
    adapter = Adapter(AdapterRecord("concat", 0, ""), {EXTRA_WEIGHT_NAME: extra_weight})
    save_native_model(directory, ARCHITECTURE, codec, transformer, [], adapter)


def load_initial_networks(rng: np.random.Generator, options: argparse.Namespace) -> tuple[WaveletCodec, Any]:
    """Return a trained codec, and a transformer whose input layer includes `concat`'s extra channels."""
    if options.init:
        model = NativeModel(options.init)
        model.configure(ModelConfig(device="cpu"))
        codec, transformer = model.load_codec(), model.load_transformer()
        extra_weight = Adapter.load(options.init).weights[EXTRA_WEIGHT_NAME]
    else:
        codec, transformer = train_codec(rng, options), create_untrained_transformer(ARCHITECTURE, options.seed)
        width, _, *kernel_size = transformer.patch_embedding.weight.shape
        extra_weight = torch.zeros(width, Concat().count_extra_channels(GEOMETRY), *kernel_size)
    layer = transformer.patch_embedding
    layer.weight = torch.nn.Parameter(torch.cat([layer.weight.detach(), extra_weight], dim=1))
    return codec.to(options.device), transformer.to(options.device)


def train_model(options: argparse.Namespace) -> None:
    end_time, rng = get_time(options.device) + options.seconds, np.random.default_rng(options.seed)
    codec, transformer = load_initial_networks(rng, options)
    loss_functions = [
        partial(
            compute_flow_loss,
            transformer,
            encode_examples(rng, codec, size, latent_count, options),
            max(1, 5 * options.batch // max(latent_count, 3)),
        )
        for size, latent_count in BUCKETS
    ]
    parameters, save = dict(transformer.named_parameters()), partial(save_model, options.directory, codec, transformer)
    optimizer = BatchedMuon(parameters, lambda name: name.startswith("blocks.") and parameters[name].ndim == 2)
    probabilities = [*BUCKETS.values()]
    step_count = minimize_losses(optimizer, loss_functions, probabilities, PEAK_LR, end_time, options.graphs, save)
    save()
    log.info(f"Trained the transformer for {step_count} steps, and saved {options.directory}")


def main() -> None:
    parser = argparse.ArgumentParser("python -m longpaint.training.shapes", description=__doc__)
    parser.add_argument("directory", type=Path, help="the model directory to create; it is updated during training")
    parser.add_argument("--init", type=Path, help="a model directory to train further; change --seed too")
    parser.add_argument("--seconds", type=float, default=170, help="wall time on a GPU, or CPU time")
    parser.add_argument("--batch", type=int, default=128, help="clips of 5 latents in a batch")
    parser.add_argument("--clips", type=int, default=160_000, help="clips to render and keep on the device")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", type=torch.device, default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--no-graphs", action="store_true", help="do not use CUDA graphs")
    options = parser.parse_args()
    if options.directory.exists():
        parser.error(f"{options.directory} exists; choose another directory")
    options.graphs = options.device.type == "cuda" and not options.no_graphs
    logging.basicConfig(format="%(relativeCreated)7.0f ms  %(message)s")
    log.setLevel(logging.INFO)
    torch.manual_seed(options.seed)
    torch.backends.cuda.enable_cudnn_sdp(False)  # it would compile a kernel for each bucket
    train_model(options)


if __name__ == "__main__":
    main()
