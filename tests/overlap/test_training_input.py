"""Prefetching, deferred reads, shared latents and deferred decoding change no trained weight."""

import logging
import math
from contextlib import closing

import numpy as np
import pytest
import torch
from lightning.pytorch.loggers.logger import DummyLogger

from longpaint import InpaintingModule, LongpaintError
from longpaint.core.errors import NotFiniteError
from longpaint.data.clips import load_clips
from longpaint.data.groups import list_signatures
from longpaint.data.screening import hold_out_unscreened
from longpaint.data.splits import hold_out_clips
from longpaint.evaluation.cache import StageCache
from longpaint.evaluation.settings import CacheSettings
from longpaint.media.reading import VideoFile
from longpaint.training import data
from longpaint.training.fitting import CHECKPOINT_FILE, fit_adapter, fit_module
from longpaint.training.resolution import open_training_model, resolve_training_config
from tests.data.support import write_clips
from tests.training.support import create_config


@pytest.fixture(scope="module")
def model():
    return open_training_model(create_config())


@pytest.fixture
def fit_clips(model, clip_directory, tmp_path_factory):
    """Returns a function that trains an adapter, and returns its weights and its reported losses."""

    def fit(changes=None, directory=None, clips=None, **arguments):
        config, losses = resolve_training_config(create_config(**changes or {}), model), {}
        directory, clips = directory or tmp_path_factory.mktemp("run"), clips or load_clips(clip_directory)
        return fit_adapter(model, config, clips, directory, losses.__setitem__, **arguments), losses

    return fit


def assert_same_training(actual, expected):
    torch.testing.assert_close(actual[0].weights, expected[0].weights, atol=0, rtol=0)
    assert actual[1] == expected[1]


def test_accelerator_trains_and_resumes_to_the_serial_result(fit_clips, use_accelerator, tmp_path):
    changes = {"train": {"accumulate": 2, "masks": "moving"}, "loss.tiles": 2}
    expected = fit_clips(changes)
    use_accelerator()
    _, first_losses = fit_clips(changes, tmp_path, stop_step=1)
    adapter, later_losses = fit_clips(changes, tmp_path)
    assert (list(first_losses), list(later_losses)) == ([1], [2, 3])
    assert_same_training((adapter, first_losses | later_losses), expected)


def test_losses_are_read_and_logged_during_the_next_step(model, use_accelerator, tmp_path):
    class RecordingLogger(DummyLogger):
        def log_metrics(self, metrics, step=None):
            logged.append((metrics["train/step"], len(started_steps), metrics["train/loss"]))

    class RecordingModule(InpaintingModule):
        def compute_losses(self, batch):
            started_steps.append(self.global_step)
            return super().compute_losses(batch)

    use_accelerator()
    config, logged, started_steps, losses = resolve_training_config(create_config(), model), [], [], {}
    with closing(RecordingModule(config, model)) as module:
        data_module = data.ClipDataModule(config, ([], []))
        fit_module(module, data_module, model.device, tmp_path, losses.__setitem__, loggers=[RecordingLogger()])
    assert logged == [(step, min(step + 1, 3), losses[step]["loss"]) for step in (1, 2, 3)]


@pytest.mark.parametrize(("save_every", "failing_step"), [(1, 2), (100, 1), (100, 3)])
def test_non_finite_loss_stops_before_its_weights_are_saved(
    fit_clips, use_accelerator, tmp_path, monkeypatch, save_every, failing_step
):
    def compute_losses(module, batch):
        scale = math.nan if module.global_step + 1 == failing_step else 1
        return {"loss": scale * sum(weight.sum() for weight in module.trained_parameters.values())}

    use_accelerator()
    monkeypatch.setattr(InpaintingModule, "compute_losses", compute_losses)
    with pytest.raises(NotFiniteError, match=f"loss became nan at step {failing_step}"):
        fit_clips({"train.save_every": save_every}, tmp_path)
    steps = [torch.load(path, weights_only=True)["global_step"] for path in tmp_path.glob(CHECKPOINT_FILE)]
    assert steps == [1] * (save_every == 1)


def test_adapters_share_latents_only_for_equal_inputs(fit_clips, model, tmp_path, monkeypatch):
    calls, encode, cache = [], model.codec.encode, StageCache(CacheSettings(dir=str(tmp_path)))
    monkeypatch.setattr(model.codec, "encode", lambda *arguments: calls.append(1) or encode(*arguments))
    fit_clips({"train.steps": 2}, cache=cache)
    for change, expected_count in [
        ({"loss.lambda": 0.5, "train.rank": 2}, 0),
        ({"train.masks": "sides-25"}, 4),
        ({"train.conditioning": "residual"}, 4),
    ]:
        calls.clear()
        actual = fit_clips(change | {"train.steps": 2}, cache=cache)
        assert len(calls) == expected_count
        if not expected_count:
            assert_same_training(actual, fit_clips(change | {"train.steps": 2}))


@pytest.fixture(scope="module")
def large_directory(tmp_path_factory):
    return write_clips(tmp_path_factory.mktemp("large"), *"abcdefghijkl")


def list_names(split):
    return [[clip.name for clip in side] for side in (split.training, split.scored)]


def test_large_data_set_decodes_only_the_clips_that_it_uses(large_directory, fit_clips, monkeypatch):
    config = create_config(data=large_directory, train={"validation_clips": 1})
    scanned_split = data.split_training_clips(config, None)
    expected = fit_clips(clips=scanned_split.training)
    decoded, read_thumbnails = set(), VideoFile.read_thumbnails
    monkeypatch.setattr(VideoFile, "read_thumbnails", lambda *args: decoded.add(args[0].path) or read_thumbnails(*args))
    monkeypatch.setattr(data, "MAX_SCANNED_CLIP_COUNT", 11)
    split = data.split_training_clips(config, None)
    assert (list_names(split), len(decoded)) == (list_names(scanned_split), 4)
    assert_same_training(actual := fit_clips(clips=split.training), expected)
    assert len(decoded) <= 4 + 3
    record = actual[0].record
    assert record.trained_on == expected[0].record.trained_on
    assert 0 < len(record.signatures) <= 3 and set(record.signatures) < set(list_signatures(scanned_split.training))


def test_unreadable_clips_and_duplicates_of_held_out_clips_are_never_sampled(tmp_path, caplog):
    write_clips(tmp_path, "val/a", "test/b", "aa", "bb", "c", "d")
    (tmp_path / "broken.mp4").write_bytes(b"not a video")
    split, rng = hold_out_unscreened(load_clips(tmp_path, max_scanned_count=0), 2, set()), np.random.default_rng(0)
    caplog.clear()
    with caplog.at_level(logging.WARNING):
        assert {split.training.sample_clip(rng).name for _ in range(50)} == {"c.mp4", "d.mp4"}
    assert [clip.name for clip in split.scored] == ["val/a.mp4"]
    assert len(caplog.records) == 3 and "aa.mp4: it is a near-duplicate of the held-out clip val/a.mp4" in caplog.text


def test_screening_refuses_changed_clips_and_a_data_set_without_usable_ones(tmp_path):
    write_clips(tmp_path, "val/a", "aa")
    first, second = (hold_out_unscreened(load_clips(tmp_path, max_scanned_count=0), 1, set()) for _ in range(2))
    with pytest.raises(LongpaintError, match="every training clip"):
        first.training.sample_clip(np.random.default_rng(0))
    (tmp_path / "aa.mp4").write_bytes(b"changed")
    with pytest.raises(LongpaintError, match="changed during the run"):
        second.training.sample_clip(np.random.default_rng(0))


@pytest.mark.slow
def test_resumed_run_keeps_the_split_of_a_full_scan(tmp_path, monkeypatch):
    config = create_config(data=write_clips(tmp_path, "val/a", "aa", "b"), train={"validation_clips": 1})
    stored = list_names(hold_out_clips(load_clips(tmp_path), 1, set()))
    monkeypatch.setattr(data, "MAX_SCANNED_CLIP_COUNT", 0)
    new, resumed = (
        list_names(data.split_training_clips(config, None, lambda split: list_names(split) == stored, is_resumed))
        for is_resumed in (False, True)
    )
    assert (new[0], resumed[0]) == (["aa.mp4", "b.mp4"], ["b.mp4"])


def test_clips_are_preloaded_on_first_use_within_the_limit(model, clip_directory):
    clips, settings = load_clips(clip_directory), resolve_training_config(create_config(), model).train
    for initial_count in (0, 2):  # a study's next adapter counts the clips that are already preloaded
        dataset = data.BatchDataset(clips, settings, preload_bytes=2.5 * 13 * 64 * 48 * 3)
        for index in range(12):
            assert sum(clip.is_preloaded for clip in clips) <= initial_count + index
            dataset[index]
        assert sum(clip.is_preloaded for clip in clips) == 2
