"""The sizes of the jobs, a row's result, and the random-weight Wan that the rows share."""

from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from longpaint import Footage
from longpaint.data.masks import build_mask_generator
from longpaint.data.scenes import Scene
from longpaint.models.loading import open_model
from longpaint.models.settings import ModelConfig
from tests import random_wan

PROMPTS = {"prompt": Scene.caption, "negative_prompt": "blurry, still, low quality"}


@dataclass(frozen=True)
class Shape:
    frame_count: int
    size: tuple[int, int]
    step_count: int = 0

    def __str__(self):
        return "{} frames of {}x{}".format(self.frame_count, *self.size)


@dataclass(frozen=True)
class Workload:
    device: str
    wan_size: str
    painting: Shape
    window: int
    overlap: int
    training: Shape
    scoring: Shape
    tempco: Shape
    sweep: Shape
    """Of a scored clip. `step_count` is an adapter's."""
    regret_size: tuple[int, int]
    tempco_architecture: str = "tempco-220m"
    trial_count: int = 40
    clip_count: int = 6
    seed_count: int = 5
    startup_run_count: int = 2
    extrapolates_plain_sweep: bool = True
    data: str | None = None
    train_data: str | None = None


CPU = Workload(
    device="cpu",
    wan_size="1.3B",
    painting=Shape(17, (416, 240), 1),
    window=9,
    overlap=4,
    training=Shape(9, (128, 80), 1),
    scoring=Shape(4, (432, 240)),
    tempco=Shape(65, (432, 240)),
    sweep=Shape(37, (144, 96), 90),
    regret_size=(96, 64),
)
GPU = replace(
    CPU,
    device="cuda",
    painting=Shape(137, (832, 480), 4),
    window=81,
    overlap=28,
    training=Shape(17, (416, 240), 5),
    scoring=Shape(24, (832, 480)),
    tempco=Shape(65, (1280, 720)),
)
TINY = Workload(
    device="cpu",
    wan_size="tiny",
    painting=Shape(13, (64, 48), 2),
    window=9,
    overlap=8,
    training=Shape(5, (32, 32), 1),
    scoring=Shape(1, (48, 32)),
    tempco=Shape(9, (32, 32)),
    sweep=Shape(13, (48, 32), 1),
    regret_size=(48, 32),
    tempco_architecture="tempco-nano",
    trial_count=3,
    clip_count=2,
    seed_count=1,
    startup_run_count=1,
)
"""Only shows that every row runs."""


@dataclass(frozen=True)
class Measurement:
    ours_seconds: float
    baseline_seconds: float
    profile: dict[str, float]
    """Each stage's fraction of `ours_seconds`."""
    details: dict[str, object] = field(default_factory=dict)


def create_footage(shape, mask="medium"):
    hole = build_mask_generator("train.masks", mask).create_sequence(shape.size, np.random.default_rng(0))
    if mask == "medium":  # centered, because a hole at an edge has less context to compute
        hole = replace(hole, position=np.full((1, 2), 0.5))
    frames, masks = Scene("speed", shape.frame_count, shape.size), map(hole, range(shape.frame_count))
    return Footage.from_arrays(np.stack(list(frames)), np.stack(list(masks)))


@cache
def load_random_wan(device, size):
    """Return the loaded model in its default dtypes, and an unmodified diffusers VAE with the same weights."""
    import diffusers

    with TemporaryDirectory() as name:
        directory = Path(name)
        source = random_wan.save_t2v(directory) if size == "tiny" else random_wan.save_full_size(directory, size)
        model = open_model(ModelConfig(model=str(source), device=device))
        if size != "tiny":
            model.load_transformer = lambda: random_wan.create_full_size_transformer(size, model.dtype, model.device)
        model.prepare_text(["", *PROMPTS.values()])
        model.hash_parts("codec", "transformer", "text")
        assert model.codec
        model.backbone.prepare_for_painting().close()  # moves the blocks to the device
        vae = diffusers.AutoencoderKLWan.from_pretrained(directory, subfolder="vae", torch_dtype=model.vae_dtype)
    return model, vae.requires_grad_(False).to(device)
