"""Train a step and paint with Wan at its true sizes, on random weights."""

import numpy as np
import pytest
import torch

from longpaint import PaintConfig, TrainConfig, train
from longpaint.models.loading import open_model
from longpaint.models.lora.adapter import Adapter
from longpaint.models.wan.model import WanModel
from tests import random_wan
from tests.helpers import create_box_masks, paint_arrays, render_scene

PARAMETER_COUNTS = {"1.3B": 1_418_996_800, "14B": 14_288_491_584}
needs_gpu = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")]


@pytest.fixture
def save_full_size_model(tmp_path, monkeypatch):
    """Saves a model directory with the full-size VAE."""

    def save_model(size):
        def load_transformer(model):
            transformer = random_wan.create_full_size_transformer(size, model.dtype, model.device)
            assert sum(weight.numel() for weight in transformer.parameters()) == PARAMETER_COUNTS[size]
            return transformer.cpu() if model.config.offload else transformer

        monkeypatch.setattr(WanModel, "load_transformer", load_transformer)
        return random_wan.save_full_size(tmp_path / "model", size)

    return save_model


def train_and_paint(settings, out, frame_count, size, painted_frame_count):
    step = {"steps": 1, "frames": frame_count, "size": size, "validation_clips": 0, "schedule": "constant"}
    directory = train(TrainConfig().updated({**settings, "train": step, "wandb.mode": "disabled"}), out)
    weights = Adapter.load(directory).weights
    assert all(weight.isfinite().all() and weight.any() for weight in weights.values())
    video = render_scene(painted_frame_count, size)
    masks = create_box_masks(video)
    result = paint_arrays(
        video, masks, {**settings, "adapter": directory, "sampler.steps": 1, "sampler.window": frame_count}
    )
    assert np.array_equal(result[~masks], video[~masks])
    assert result[masks].std() > 0


@pytest.mark.slow
def test_1_3b_trains_and_paints_on_the_cpu(save_full_size_model, tmp_path):
    train_and_paint(
        {"model": save_full_size_model("1.3B"), "device": "cpu", "prompt": "a cat"}, tmp_path / "run", 5, (64, 48), 9
    )


@pytest.mark.parametrize(
    ("frame_count", "size"),
    [pytest.param(5, (64, 48), marks=pytest.mark.slow), pytest.param(65, (1280, 720), marks=needs_gpu)],
)
def test_tempco_220m_trains_and_paints(tmp_path, frame_count, size):
    step = {"steps": 1, "batch": 1, "frames": 5, "size": "64x48", "validation_clips": 0, "schedule": "constant"}
    config = TrainConfig().updated({"train": step, "wandb.mode": "disabled", "loss.space": "latent"})
    start = train(config.updated({"train": {"target": "codec", "architecture": "tempco-220m"}}), tmp_path / "codec")
    base = {"model": start / "model", "train": {"target": "base", "frames": frame_count, "size": size, "lr": 1e-3}}
    model, video = train(config.updated(base), tmp_path / "base") / "model", render_scene(frame_count + 4, size)
    masks = create_box_masks(video)
    before, after = (paint_arrays(video, masks, {"model": directory}) for directory in (start / "model", model))
    assert np.array_equal(after[~masks], video[~masks])
    assert not np.array_equal(before, after)


@pytest.fixture
def limit_gpu_memory():
    """Limits this process's GPU memory to `gigabytes`, minus the size of the CUDA context."""

    def set_limit(gigabytes):
        fraction = (gigabytes - 2) * 2**30 / torch.cuda.get_device_properties(0).total_memory
        torch.cuda.set_per_process_memory_fraction(min(1.0, fraction))
        torch.cuda.reset_peak_memory_stats()

    yield set_limit
    print(f"peak {torch.cuda.max_memory_allocated() / 1e9:.1f} GB on {torch.cuda.get_device_name()}")
    torch.cuda.set_per_process_memory_fraction(1.0)


@pytest.mark.parametrize(
    ("size", "gigabytes"), [pytest.param("1.3B", 24, marks=needs_gpu), pytest.param("14B", 80, marks=needs_gpu)]
)
def test_training_at_the_papers_size_fits_in_gpu_memory(
    save_full_size_model, limit_gpu_memory, tmp_path, size, gigabytes
):
    limit_gpu_memory(gigabytes)
    train_and_paint({"model": save_full_size_model(size), "prompt": "a cat"}, tmp_path / "run", 81, (416, 240), 161)


@pytest.mark.parametrize("size", [pytest.param("14B", marks=needs_gpu)])
def test_offloading_paints_14b_in_16_gb(save_full_size_model, limit_gpu_memory, size):
    settings, video = (
        {"model": save_full_size_model(size), "offload": True, "sampler.steps": 1},
        render_scene(81, (416, 240)),
    )
    model = open_model(PaintConfig().updated(settings).base_model)
    assert model.backbone
    torch.cuda.empty_cache()
    limit_gpu_memory(16)
    assert paint_arrays(video, create_box_masks(video), settings, model=model).shape == video.shape
