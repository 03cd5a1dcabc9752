"""Models of other strides than Wan's, defined outside the package, paint, train and sweep."""

import ast
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.torch import load_file

import longpaint
from longpaint import TrainConfig
from tests.helpers import ROOT, decode_video, encode_video, paint_arrays, save_images
from tests.plugins.support import read_scores, to_flags, write_study

GEOMETRIES = pytest.mark.parametrize("strides", [(2, 4, 1), (1, 2, 3), (3, 6, 2)], ids=str)
TINY_MODEL = "examples/tiny_model.py:TinyModel"


def create_model_setting(name, strides):
    return {"name": name, **dict(zip(("time_stride", "space_stride", "patch_size"), strides, strict=True))}


@pytest.fixture
def oracle(strides):
    shutil.copy(Path(__file__).with_name("oracle_model.py"), ".")
    return {"model": create_model_setting("oracle_model.OracleModel", strides), "edges": "paste", "cuts": False}


def create_oracle_video(length=20, width=96, height=72):
    """Return random frames, so that any shift in space or time is an error, and masks that hide only odd columns."""
    pixels = np.random.default_rng(0).integers(0, 256, (length, height, width, 3), np.uint8)
    masks = np.zeros((length, height, width), bool)
    for index in range(length):
        masks[index, 40:60, 45 + 2 * (index // 4) : 70 : 2] = True
    return pixels.repeat(2, axis=2)[:, :, :width], masks


@GEOMETRIES
@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ((1, 96, 72), {}),
        ((20, 96, 72), {"sampler.window": 7, "sampler.overlap": 2}),
        ((20, 96, 72), {"sampler": {"window": 7, "windows": "adaptive", "join": "state", "smoothing": "iterative"}}),
        ((20, 96, 72), {"sampler": {"window": 7, "noise": "freenoise", "join": "independent", "solver": "heun"}}),
        ((8, 96, 72), {"tile": "48x48"}),
        ((8, 96, 72), {"fast": True}),
        ((6, 91, 67), {}),
    ],
    ids=["one frame", "windows", "adaptive", "freenoise", "tiles", "fast", "odd size"],
)
def test_an_oracle_model_reproduces_the_frames(oracle, shape, settings):
    frames, masks = create_oracle_video(*shape)
    assert np.array_equal(paint_arrays(frames * ~masks[..., None], masks, oracle | settings), frames)


@GEOMETRIES
def test_zero_latent_padding_keeps_the_known_box_aligned(oracle):
    frames, masks = create_oracle_video(6)
    masks[:] = True
    masks[:, 12:60, 24:84] = False
    raw = paint_arrays(frames, masks, oracle | {"padding": "zero-latents"}, part="raw")
    assert np.array_equal(raw[~masks], frames[~masks])
    assert set(np.unique(raw[masks])) <= {127, 128}


@GEOMETRIES
def test_the_paint_command_reproduces_the_frames(oracle, run_cli):
    frames, masks = create_oracle_video(8)
    encode_video("masked.mkv", frames * ~masks[..., None])
    save_images(Path("masks"), masks)
    flags = to_flags(oracle | {"prefill": "none", "sampler.window": 4})
    run_cli("paint", "masked.mkv", "--mask", "masks", "-o", "out.mkv", *flags)
    assert np.array_equal(decode_video("out.mkv"), frames)


@pytest.mark.parametrize(
    ("strides", "settings"),
    [
        ((2, 4, 1), {"train.conditioning": "concat"}),
        ((2, 4, 1), {"train.conditioning": "in-place", "loss.space": "latent"}),
        ((2, 4, 1), {"train.conditioning": "masked-latent", "loss.tiles": 2}),
        ((2, 4, 1), {"train.conditioning": "residual"}),
        ((1, 2, 3), {"train.conditioning": "concat", "loss.space": "latent"}),
        ((1, 2, 3), {"train.conditioning": "residual", "loss.tiles": 3}),
        ((3, 6, 2), {"train.conditioning": "concat", "loss.tiles": 2}),
        ((3, 6, 2), {"train.conditioning": "examples/conditioning.py:SoftMaskConcat", "loss.space": "latent"}),
    ],
    ids=str,
)
def test_training_changes_every_adapter_weight_and_the_adapter_paints(strides, settings, run_cli):
    model = {"model": create_model_setting(TINY_MODEL, strides)}
    training = {"train": {"steps": 3, "batch": 1, "size": "36x36", "validation_clips": 0}, "wandb.mode": "disabled"}
    longpaint.train(TrainConfig().updated(model | training | settings), "run")
    assert all(weight.any() for weight in load_file("run/adapter.safetensors").values())
    run_cli(
        "paint", "in.mkv", "--pad", "4,0,0,0", "--extend", "1,2", "-o", "out.mkv", "--adapter", "run", *to_flags(model)
    )
    assert decode_video("out.mkv").shape == (16, 32, 52, 3)


def test_a_trained_adapter_beats_the_untrained_model(run_cli):
    variants = {"untrained": {"train.steps": 0}, "trained": {"train.steps": 30, "train.batch": 4}}
    run_cli("compare", write_study({"model": TINY_MODEL, "adapter": "train", "variants": variants}), "--out", "run")
    assert read_scores()["trained"] > read_scores()["untrained"] + 0.3


@pytest.mark.parametrize(("time_stride", "trial_count"), [(1, 4), (2, 2), (3, 3)])
def test_a_sweep_merges_windows_that_round_to_the_same_latents(time_stride, trial_count, run_cli):
    model = create_model_setting(TINY_MODEL, (time_stride, 4, 1))
    search = {"search": "grid", "confirm": 0, "space": {"sampler.window": [4, 5, 8, 9]}, "variants": {"base": {}}}
    settings = {"model": model, "adapter": "none", "sampler.overlap": 0, "sampler.window": 13}
    run_cli("sweep", write_study(settings | search), "--out", "run")
    assert len(read_scores()) == 1 + trial_count


def test_only_model_specific_modules_import_a_model_geometry():
    importers = set()
    for path in (ROOT / "longpaint").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            names = [alias.name for alias in node.names] if isinstance(node, ast.ImportFrom) else []
            if any(name.endswith(("GEOMETRY", "_STRIDE", "LATENT_CHANNELS")) for name in names):
                importers.add(path.relative_to(ROOT / "longpaint").as_posix())
    codec_pretraining = {"training/losses.py", "training/pretraining.py"}
    assert {path for path in importers if not path.startswith(("models/", "training/shapes/"))} <= codec_pretraining
