"""Two CPU processes under torchrun give the results of one process."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from longpaint import PaintConfig, TrainConfig, paint, train
from tests.helpers import decode_video, encode_video, render_scene, run_torchrun
from tests.studies.support import read_variants, save_config


@pytest.mark.parametrize(
    ("strategy", "target"),
    [
        ("ddp", "adapter"),
        *(pytest.param(*case, marks=pytest.mark.slow) for case in [("fsdp", "adapter"), ("ddp", "base")]),
    ],
)
def test_two_processes_train_like_one_with_accumulation(tmp_path, tiny_wan, strategy, target):
    settings = {"steps": 3, "frames": 5, "size": "32x32", "lr": 0.01, "save_every": 2, "validate_every": 2}
    config = TrainConfig().updated(
        {"model": tiny_wan, "train": settings, "sampler": {"steps": 1, "window": 5}, "wandb.mode": "disabled"}
    )
    file, tolerance = "adapter.safetensors", 1e-5
    if target == "base":
        config = config.updated({"model": "tempco-nano", "train": {"target": "base", "lr": 1e-3}})
        file, tolerance = "model/transformer.safetensors", 1e-3  # it is stored in float16
    run_torchrun("train", save_config(config, tmp_path), "--train.strategy", strategy, "--out", tmp_path / "two")
    train(config.updated({"train.accumulate": 2}), tmp_path / "one")
    two_processes, one_process = (load_file(tmp_path / name / file) for name in ("two", "one"))
    torch.testing.assert_close(two_processes, one_process, atol=tolerance, rtol=tolerance * (target == "base"))
    assert list(read_variants(tmp_path / "two")) == ["step 2", "step 3"]


@pytest.mark.parametrize("join", ["velocity", pytest.param("state", marks=pytest.mark.slow)])
def test_two_processes_paint_the_same_frames_as_one(tmp_path, join):
    video = encode_video(tmp_path / "in.mkv", np.concatenate([render_scene(30, name="a"), render_scene(9, name="b")]))
    config = PaintConfig().updated({"sampler": {"window": 13, "overlap": 12, "solver": "multistep", "join": join}})
    run_torchrun(
        "paint", video, "--box", "8,8,20,20", "--config", save_config(config, tmp_path), "-o", tmp_path / "two.mkv"
    )
    assert np.array_equal(
        decode_video(tmp_path / "two.mkv"), decode_video(paint(video, tmp_path / "one.mkv", config, box="8,8,20,20"))
    )
