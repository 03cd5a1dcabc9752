"""The cases that generate_fixtures.py records and the tests repeat. Each runs in an empty working directory."""

import tempfile
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image
from safetensors.numpy import load_file

import longpaint
from tests.golden import random_models
from tests.golden.support import (
    STORED_DIRECTORY,
    copy_stored,
    read_json,
    read_rows,
    read_video,
    run_cli,
    summarize_frames,
    summarize_weights,
    write_images,
)

SOLVERS = ("euler", "heun", "heun-paper", "midpoint", "rk4", "multistep", "unipc")
JOINS = ("state", "independent", "sequential")
"""Besides the default, velocity."""
CONDITIONINGS = ("concat", "in-place", "masked-latent", "residual")
MASK_KINDS = (
    "interior", "border", "moving", "small", "medium", "large", "small-moving", "large-moving", "object",
    "subtitles", "irregular", "irregular-moving", "sides-25", "sides-66",
)  # fmt: skip
FRAME_COUNT = 21
MODEL_SETTINGS = {
    "wan-nano": {},
    "tempco-nano": {},
    "tiny-wan": {"prompt": "a red kite"},
    "tiny-vace": {"prompt": "a red kite"},
}


@cache
def create_wan_directory(name):
    """The returned object deletes the directory when the process exits."""
    directory = tempfile.TemporaryDirectory()
    random_models.save_wan(directory.name, vace=name == "tiny-vace")
    return directory


def get_model_settings(name):
    model = create_wan_directory(name).name if name.startswith("tiny") else name
    return {"model": model, "device": "cpu"} | MODEL_SETTINGS.get(name, {})


def write_moving_mask():
    """A 64x48 mask whose edges do not align with latents or tokens."""
    masks = np.zeros((FRAME_COUNT, 48, 64), np.uint8)
    for index, mask in enumerate(masks):
        mask[7:38, 5 + index // 2 : 42 + index // 2] = 255
    return write_images("mask", masks)


# Training

TRAINING_SETTINGS = {
    "data": "clips",
    "train": {"steps": 5, "rank": 2, "batch": 2, "frames": 5, "size": "32x32", "lr": 0.01, "validation_clips": 0},
    "wandb.mode": "disabled",
}
LATENT_LOSS = {"loss.space": "latent"}
TRAINING_CASES = {
    **{f"wan-nano/{name}": {"train.conditioning": name} for name in CONDITIONINGS},
    "wan-nano/latent-loss": LATENT_LOSS,
    "wan-nano/loss-tiles": {"loss.tiles": 2, "train.size": "64x48"},
    "wan-nano/normalise-region": {"loss.normalise": "region", "loss.lambda": 0.6},
    "wan-nano/time-weight": {"loss.time_weight": 3},
    "wan-nano/accumulate": {"train.accumulate": 2, "train.batch": 1},
    "wan-nano/muon": {"train.optimiser": "muon"},
    "wan-nano/constant-schedule": {"train.schedule": "constant"},
    "wan-nano/augment": {"train.augment": True, "train.frames": [5, 9], "train.masks": ["object", "irregular"]},
    "wan-nano/resample": {"train.resample": True, "train.seed": 1, "train.shift": 1},
    "wan-nano/scenes": {"data": None},
    "wan-nano/clips-and-scenes": {"train.scenes": 0.5},
    "wan-nano/init": {"train.init": "default", "train.conditioning": "residual", "train.rank": 16},
    "wan-nano/validation": {"train.validation_clips": 1, "train.validate_every": 3, "sampler.window": 5},
    "wan-nano/base": {"train.target": "base", "train.mix": {"in-place": 0.3, "masked-latent": 0.2, "none": 0.2}}
    | LATENT_LOSS,
    "wan-nano/codec": {"train.target": "codec", "train.architecture": "wan-nano"},
    "tempco-nano/concat": {},
    "tempco-nano/base": {"train.target": "base", "train.architecture": "tempco-nano", "train.optimiser": "muon"}
    | LATENT_LOSS,
    "tempco-nano/codec": {"train.target": "codec", "train.architecture": "tempco-nano", "train.lr": 0.002},
    "tiny-wan/concat": {"train.batch": 1},
    "tiny-wan/masked-latent": {"train.conditioning": "masked-latent", "train.checkpointing": False} | LATENT_LOSS,
}


def train_model(model_name, settings, output_directory="run"):
    copy_stored("clips")
    config = longpaint.TrainConfig().updated(TRAINING_SETTINGS).updated(get_model_settings(model_name) | settings)
    return longpaint.train(config, output_directory)


def run_training_case(name):
    settings = TRAINING_CASES[name]
    run_directory = train_model(name.partition("/")[0], settings)
    target = settings.get("train.target", "adapter")
    if target == "adapter":
        # The fixtures hold the last step's weights. With validation, adapter.safetensors holds the best step's.
        last_path = run_directory / "last.safetensors"
        return summarize_weights(load_file(last_path if last_path.exists() else run_directory / "adapter.safetensors"))
    if target == "codec":
        weights = load_file(run_directory / "model" / "codec.safetensors")
        basis = weights["basis"]
        # The magnitudes of eigenvectors are well defined. Their signs depend on the LAPACK build.
        return summarize_weights(weights) | {"basis_row": basis[0], "scale": weights["scale"]}
    weights = load_file(run_directory / "model" / "transformer.safetensors")
    for path in run_directory.glob("model/adapter.safetensors"):
        weights |= load_file(path)
    return summarize_weights(weights)


# Painting


@dataclass(frozen=True)
class PaintingCase:
    settings: dict = field(default_factory=dict)
    region: dict | None = None
    """Keyword arguments of `paint`. The default is the moving mask."""
    video: str = "clips/a.mkv"
    conditioning: str | None = None
    """If set, an adapter with this conditioning is trained first."""

    @property
    def uses_optical_flow(self):
        return self.settings.get("prefill", "none") != "none"


def create_sampler_cases(model_name, key, values, **settings):
    shared_settings = {f"sampler.{name}": value for name, value in settings.items()}
    return {f"{model_name}/{key}-{v}": PaintingCase({f"sampler.{key}": v} | shared_settings) for v in values}


PAINTING_SETTINGS = {"prefill": "none", "seed": 3, "sampler": {"steps": 3, "window": 13, "overlap": 8}}
"""21 frames are 6 latents, in two windows of 4."""
WIDE_REGION = {"region": {"box": (3, 5, 27, 50)}, "video": "videos/wide.mkv"}
"""Leaves tokens that `focus: near` skips."""
MODEL_DEFAULTS = {"sampler": dict.fromkeys(("steps", "window", "overlap")), "prefill": None, "seed": 0}
PAINTING_CASES = {}
for _model_name in ("wan-nano", "tempco-nano", "tiny-wan"):
    PAINTING_CASES |= create_sampler_cases(_model_name, "solver", SOLVERS)
    # With one evaluation a step, the state join equals the velocity join.
    PAINTING_CASES |= create_sampler_cases(_model_name, "join", JOINS, solver="heun")
PAINTING_CASES |= {
    **create_sampler_cases("wan-nano", "blend", ("uniform", "cosine", "ramp", "gaussian")),
    **create_sampler_cases("wan-nano", "windows", ("fixed", "shifting", "adaptive"), window=9, overlap=4),
    **create_sampler_cases("wan-nano", "noise", ("freenoise",)),
    **create_sampler_cases("wan-nano", "smoothing", ("iterative",)),
    **{f"wan-nano/adapter-{name}": PaintingCase(conditioning=name) for name in CONDITIONINGS},
    "wan-nano/adapter-none": PaintingCase({"adapter": "none"}),
    "wan-nano/defaults": PaintingCase(MODEL_DEFAULTS),
    "wan-nano/evaluations": PaintingCase({"sampler": {"evaluations": 5, "solver": "heun", "shift": 2, "start": 0.9}}),
    "wan-nano/focus-near": PaintingCase({"sampler.focus": "near"}, **WIDE_REGION),
    "wan-nano/fast": PaintingCase({"fast": True, "prefill": "flow"}, **WIDE_REGION),
    "wan-nano/prefill-flow": PaintingCase({"prefill": "flow"}),
    "wan-nano/scene-cut": PaintingCase(video="videos/cut.mkv"),
    "wan-nano/scene-cut-ignored": PaintingCase({"cuts": False}, video="videos/cut.mkv"),
    "wan-nano/tiles": PaintingCase({"tile": "80x64"}, {"box": (20, 10, 90, 40)}, "videos/wide.mkv"),
    "wan-nano/downscaled": PaintingCase({"size": "64x32"}, **WIDE_REGION),
    "wan-nano/edges-paste": PaintingCase({"edges": "paste"}),
    "wan-nano/feather": PaintingCase(region={"box": (20, 14, 20, 16), "grow": 2, "feather": 6}),
    "wan-nano/invert": PaintingCase(region={"box": (20, 14, 20, 16), "invert": True}),
    "wan-nano/pad": PaintingCase(region={"pad": (16, 0, 11, 6)}),
    "wan-nano/pad-zero-latents": PaintingCase({"padding": "zero-latents"}, {"pad": (16, 0, 11, 6)}),
    "wan-nano/aspect": PaintingCase(region={"aspect": "2:1"}),
    "wan-nano/extend": PaintingCase(region={"extend": (2, 5)}),
    "tempco-nano/adapter-concat": PaintingCase(conditioning="concat"),
    "tempco-nano/defaults": PaintingCase(MODEL_DEFAULTS),
    "tempco-nano/focus-near": PaintingCase({"sampler.focus": "near"}, **WIDE_REGION),
    **{f"tiny-wan/adapter-{n}": PaintingCase({"adapter": f"adapters/{n}.safetensors"}) for n in CONDITIONINGS},
    "tiny-wan/guidance-off": PaintingCase({"sampler.guidance": 1}),
    "tiny-wan/guidance-until": PaintingCase({"sampler.guidance": 3, "sampler.guidance_until": 0.8}),
    "tiny-wan/negative-prompt": PaintingCase({"negative_prompt": "blur"}),
    "tiny-wan/prompts": PaintingCase({"prompts": {10: "at night"}}),
    "tiny-wan/focus-near": PaintingCase(
        {"sampler.focus": {"name": "near", "context": 2, "compensation": 0.75}}, **WIDE_REGION
    ),
    "tiny-wan/loras": PaintingCase({"loras": {"comfyui.safetensors": 0.8, "diffusers.safetensors": 0.5}}),
    "tiny-wan/loras-and-adapter": PaintingCase(
        {"loras": {"comfyui.safetensors": 0.8}, "adapter": "adapters/concat.safetensors"}
    ),
    "tiny-vace/default": PaintingCase(),
    "model/stored": PaintingCase(),
}


def run_painting_case(name, output_path="result.mkv", **options):
    case, model_name = PAINTING_CASES[name], name.partition("/")[0]
    copy_stored("clips", "videos", "adapters", "model")
    settings = get_model_settings(model_name) | case.settings
    if model_name.startswith("tiny"):
        settings = {"negative_prompt": ""} | settings  # the release's default
    if case.uses_optical_flow:
        settings["static_camera"] = "none"  # the release's behavior, which stored runs keep
    if case.conditioning == "masked-latent":
        settings["sampler.start"] = 0.7  # the release's default, which only stored adapters keep
    if "loras" in settings:
        random_models.save_loras()
    if case.conditioning:
        settings["adapter"] = train_model(model_name, {"train.conditioning": case.conditioning, "train.lr": 0.003})
    config = longpaint.PaintConfig().updated(PAINTING_SETTINGS).updated(settings)
    longpaint.paint(case.video, output_path, config, **(case.region or {"mask": write_moving_mask()}), **options)
    return summarize_frames(read_video(output_path))


# Masks and metrics


def export_masks():
    """The masks of `benchmark --export` on a generated scene, by kind. Subtitles change at frame 48."""
    masks = {}
    for kinds, frame_count in ((sorted(set(MASK_KINDS) - {"subtitles"}), 6), (["subtitles"], 50)):
        directory = Path(f"task-{frame_count}")
        flags = ["--eval.clips", 1, "--eval.size", "160x96", "--eval.frames", frame_count]
        run_cli("benchmark", "--export", directory, "--eval.masks", ",".join(kinds), *flags)
        for kind in kinds:
            paths = sorted((directory / kind / "scene-1" / "mask").iterdir())
            masks[kind] = np.stack([np.asarray(Image.open(path).convert("L")) > 127 for path in paths])
    return masks


def save_metric_networks():
    """VGG16 is not among them, so `lpips` uses the real weights."""
    return {
        "lpips_alex": random_models.save_alexnet("alexnet.safetensors"),
        "clip": random_models.save_clip_model("clip-model"),
        "vfid": random_models.save_i3d("i3d.pt"),
    }


def score_fixed_result():
    """Scores of a result that no model painted, so that only the metrics can change them."""
    truth = read_video(STORED_DIRECTORY / "videos" / "wide.mkv")[:9, :, :96]
    truth = np.concatenate([truth, truth[:, :-9:-1]], axis=1)  # ssim65 needs 65 rows
    masks = np.zeros(truth.shape[:3], bool)
    for index, mask in enumerate(masks):
        mask[15:50, 20 + index : 61 + index] = True
    fill = np.roll(truth, (2, 3), axis=(0, 2)) // 8 * 7 + np.arange(9, dtype=np.uint8)[:, None, None, None]
    result = np.where(masks[..., None], fill, truth)
    result[:, :6, :30] //= 2  # so that scores of the known region are not trivial
    paths = write_images("truth", truth), write_images("result", result), write_images("mask", masks * np.uint8(255))
    options = {"weights": save_metric_networks(), "prompt": "a red kite", "lpips_every": 4}
    return {
        "all": longpaint.score(*paths, metrics="psnr,ssim,ssim65,fill,lpips,lpips_alex,warp,clip", **options),
        "no mask": longpaint.score(*paths[:2], metrics="psnr,ssim"),
        "no truth": longpaint.score(*paths, metrics="psnr,fill,warp", has_truth=False),
    }


STUDY_SETTINGS = {
    "device": "cpu",
    "data": "clips",
    "sampler": {"steps": 2, "window": 9, "overlap": 4},
    "eval": {"clips": 2, "frames": 13, "masks": ["moving"], "metrics": ["psnr", "fill"], "videos": 0},
    "wandb.mode": "disabled",
}
STUDY_CASES = {
    "solvers": {
        "variants": {"euler": {}, "heun": {"sampler.solver": "heun"}},
        "eval.metrics": "psnr,ssim,fill,lpips,lpips_alex,warp,clip,vfid",
        "eval.lpips_every": 13,
        "eval.converged": 11,
    },
    "methods": {
        "variants": {
            "wan-nano": {},
            "tempco-nano": {"model": "tempco-nano"},
            "tiny-wan": {"model": "tiny-wan"},
            "tiny-vace": {"model": "tiny-vace"},
        },
        "references": ["grey", "telea", "flow", "codec"],
        "negative_prompt": "",  # the release's default
    },
}


def run_study_case(name):
    """The rows of results.csv, and each variant's statistics from summary.json."""
    copy_stored("clips")
    settings = dict(STUDY_CASES[name])
    if "eval.metrics" in settings:
        settings["eval.weights"] = save_metric_networks()
    settings["variants"] = {
        variant: changes | ({"model": get_model_settings(variant)["model"]} if "model" in changes else {})
        for variant, changes in settings["variants"].items()
    }
    run_directory = longpaint.benchmark(longpaint.StudyConfig().updated(STUDY_SETTINGS).updated(settings), "run")
    variants = read_json(run_directory / "summary.json")["variants"]
    return {"rows": read_rows(run_directory), "means": {variant["name"]: variant["means"] for variant in variants}}


# Stored runs

PLUGIN_SOURCE = """import torch

from longpaint import Blend


class Late(Blend):
    def weights(self, length, overlap):
        return torch.arange(1.0, length + 1)
"""
"""The hash of these bytes is among the inputs of the stored comparison."""
SMALL_STUDY_FLAGS = (
    "--eval.clips 1 --eval.frames 5 --eval.size 32x32 --eval.metrics psnr,fill --eval.videos 0 --wandb.mode disabled"
)
DEFAULT_DIRECTORY_COMMANDS = {
    "train": "--train.steps 1 --train.size 32x32 --train.validation_clips 0 --wandb.mode disabled --data clips",
    "compare": f"{SMALL_STUDY_FLAGS} --eval.converged 0 --data clips",
    "sweep": f"{SMALL_STUDY_FLAGS} --trials 1 --confirm 0 --train.steps 1 --train.size 32x32",
}


def get_default_directory_name(verb):
    """Run the verb's built-in config without --out."""
    copy_stored("clips")
    run_cli(verb, *DEFAULT_DIRECTORY_COMMANDS[verb].split())
    [directory] = Path("runs").glob(f"{verb}-*")
    return directory.name


def export_stored_adapter():
    run_cli("export", STORED_DIRECTORY / "adapters" / "masked-latent.safetensors", "-o", "lora.safetensors")
    return summarize_weights(load_file("lora.safetensors"))
