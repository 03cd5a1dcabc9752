"""A simulated accelerator, and a model on it whose calls take Wan 1.3B's FLOP count at 500 TFLOP/s.

As on a GPU, a call only queues its work, and reading a result on the host waits for the queue. The calls return cheap
stand-ins. Every other tensor operation runs on the host, also those that a GPU would run, such as PSNR.
"""

import math
import threading
import time
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib.util import find_spec
from unittest.mock import patch

import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.flop_counter import FlopCounterMode

from longpaint import LatentGeometry, LossTerm, VideoModel

FLOPS_PER_SECOND = 500e12
WIDTH, FEED_FORWARD_WIDTH, LAYER_COUNT, TEXT_TOKEN_COUNT = 1536, 8960, 30, 32
BACKWARD_FACTORS = {"transformer": 3, "decoder": 2}
"""Forward passes that a backward pass costs with activation checkpointing. Frozen weights need no gradients."""
POLL_SECONDS, MAX_IDLE_CPU_FRACTION = 0.01, 0.2
SSIM_FLOPS_PER_VALUE = 200
HOST_READS = {"cpu", "item", "tolist", "numpy", "__bool__", "__float__", "__int__"}


class SimulatedAccelerator:
    """A queue of work on a clock that skips ahead while the host only waits, so that minutes take seconds."""

    def __init__(self):
        self.free_time, self._queued_seconds, self._skipped_seconds = 0.0, 0.0, 0.0
        self._lock = threading.Lock()

    def read_clock(self):
        return time.perf_counter() + self._skipped_seconds

    def read_meter(self):
        """Return the clock, and the seconds of work that have finished."""
        with self._lock:
            now = self.read_clock()
            return now, self._queued_seconds - max(0, self.free_time - now)

    def queue_work(self, flops):
        with self._lock:
            self.free_time = max(self.free_time, self.read_clock()) + flops / FLOPS_PER_SECOND
            self._queued_seconds += flops / FLOPS_PER_SECOND

    def wait_until(self, end_time):
        while (remaining := end_time - self.read_clock()) > 0:
            cpu_seconds = time.process_time()
            time.sleep(min(remaining, POLL_SECONDS))
            if time.process_time() - cpu_seconds < MAX_IDLE_CPU_FRACTION * POLL_SECONDS:
                self._skipped_seconds += max(0, end_time - self.read_clock())

    def synchronize(self):
        self.wait_until(self.free_time)


class SimulatedEvent:
    def record(self):
        self.end_time = SimulatedWan.accelerator.free_time

    def synchronize(self):
        SimulatedWan.accelerator.wait_until(self.end_time)


class DeviceTensor(torch.Tensor):
    """A result of the model. Tensors computed from it are `DeviceTensor`s too, until they are copied to the host."""

    def __deepcopy__(self, memo):
        return self.clone()

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        is_async_copy = name == "to" and kwargs.get("non_blocking") and args[1:] == ("cpu",)
        if name in HOST_READS:
            SimulatedWan.accelerator.synchronize()
        result = super().__torch_function__(function, types, args, kwargs)
        return result.as_subclass(torch.Tensor) if name == "cpu" or is_async_copy else result


def queue_call(output, flops, backward_factor=0):
    SimulatedWan.accelerator.queue_work(flops)
    if output.requires_grad:
        output.register_hook(lambda _: SimulatedWan.accelerator.queue_work(backward_factor * flops))
    return output.as_subclass(DeviceTensor)


def count_transformer_flops(token_count):
    per_token = 6 * WIDTH + 2 * FEED_FORWARD_WIDTH + 2 * token_count + 2 * TEXT_TOKEN_COUNT
    return 2 * WIDTH * LAYER_COUNT * token_count * per_token


@cache
def count_codec_flops(height, width):
    """Count diffusers' Wan VAE on meta tensors. Returns the FLOPs of the first latent and of each later one."""
    from diffusers import AutoencoderKLWan

    counts = {"encode": [], "decode": []}
    with torch.device("meta"), torch.no_grad():
        vae = AutoencoderKLWan()
        for latent_count in (1, 2):
            inputs = {
                "encode": torch.empty(1, 3, 4 * latent_count - 3, height, width),
                "decode": torch.empty(1, 16, latent_count, height // 8, width // 8),
            }
            for name, x in inputs.items():
                with FlopCounterMode(display=False) as counter:
                    getattr(vae, name)(x)
                counts[name].append(counter.get_total_flops() - sum(counts[name]))
    return counts


class SimulatedCodec:
    """Subsamples and repeats pixels."""

    def encode(self, video, state=None):
        latents = video[:, [0, 1, 2] * 5 + [0], 0 if state is None else 3 :: 4, ::8, ::8]
        return queue_call(latents, self._count_flops("encode", latents, state)), True

    def decode(self, latents, state=None):
        frames = latents[:, :3].repeat_interleave(4, dim=2)[:, :, 3 * (state is None) :]
        if latents.requires_grad:  # only `SumLoss` reads these pixels
            video = frames.mean((3, 4), keepdim=True).expand(-1, -1, -1, *(8 * side for side in frames.shape[3:]))
        else:
            video = F.interpolate(frames.flatten(1, 2), scale_factor=8).unflatten(1, (3, -1))
        return queue_call(video, self._count_flops("decode", latents, state), BACKWARD_FACTORS["decoder"]), True

    def _count_flops(self, name, latents, state):
        first, later = count_codec_flops(8 * latents.shape[3], 8 * latents.shape[4])[name]
        return len(latents) * ((first if state is None else later) + (latents.shape[2] - 1) * later)


def simulate_ssim_map(a, b):
    return queue_call(torch.ones_like(a[:, 0]), SSIM_FLOPS_PER_VALUE * a.numel())


class SumLoss(LossTerm):
    """Replaces the pixel loss, whose elementwise work takes the host seconds and a GPU milliseconds."""

    def compute_loss(self, prediction, target, mask, sigma):
        return prediction.sum() / prediction.numel()


class SimulatedWan(VideoModel):
    accelerator = None
    """Set by `simulate_accelerator`."""
    geometry, reads_text = LatentGeometry(4, 8, 16, 2), True

    def load_codec(self):
        return SimulatedCodec()

    def load_transformer(self):
        return nn.ModuleDict({"patch_embedding": nn.Conv3d(16, 16, 1), "output": nn.Linear(16, 16)})

    def predict_velocity(self, transformer, latents, sigma, prompts):
        velocity = transformer["output"](transformer["patch_embedding"](latents).movedim(1, -1)).movedim(-1, 1)
        flops = len(latents) * count_transformer_flops(math.prod(latents.shape[2:]) // 4)
        return queue_call(velocity, flops, BACKWARD_FACTORS["transformer"])


@contextmanager
def simulate_accelerator():
    """Make longpaint treat the CPU as an accelerator, and yield the one that `SimulatedWan` then runs on."""
    patches = {"torch.cpu.Event": SimulatedEvent}
    if find_spec("longpaint.core.devices"):  # a baseline commit without it also computes SSIM on the host
        patches["longpaint.core.devices.HOST_DEVICE_TYPES"] = set()
        patches["longpaint.metrics.pixels._compute_ssim_map"] = simulate_ssim_map
    with patch.object(SimulatedWan, "accelerator", accelerator := SimulatedAccelerator()), ExitStack() as stack:
        for target, replacement in patches.items():
            stack.enter_context(patch(target, replacement))
        yield accelerator
