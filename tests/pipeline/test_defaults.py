"""The negative prompt, guidance and the first sigma: their defaults, and what stored files keep."""

import shutil

import numpy as np
import pytest

from longpaint import Footage, PaintConfig, StudyConfig, TrainConfig, open_painter
from longpaint.core.config_files import format_yaml
from longpaint.models.conditioning.strategies import build_conditioning
from longpaint.models.loading import open_model
from longpaint.models.lora.adapter import Adapter, AdapterRecord
from longpaint.pipeline.resolution import get_conditioning, hash_paint_config, resolve_config
from longpaint.studies.stored_defaults import restore_defaults_version
from longpaint.training.resolution import resolve_training_config
from tests.golden.support import STORED_DIRECTORY
from tests.helpers import render_scene


@pytest.fixture(scope="module")
def wan(tiny_wan):
    return open_model(PaintConfig().updated({"model": tiny_wan}).base_model)


def resolve_settings(model, settings):
    return resolve_config(PaintConfig().updated(settings), model, build_conditioning("masked-latent"))


def sample_shot(model, settings):
    """Two Euler steps, at σ = 1 and σ = 0.5."""
    config = PaintConfig(prompt="a cat").updated({"sampler": {"solver": "euler", "steps": 2, "shift": 1}})
    with open_painter(config.updated(settings), model) as painter:
        footage = Footage.from_arrays(render_scene(1, (32, 32)), np.ones((32, 32), bool))
        return next(painter.sample_shots(painter.analyze_footage(footage)))


def test_negative_prompt_defaults_to_wans_and_may_be_empty(wan):
    default, empty = resolve_settings(wan, {}), resolve_settings(wan, {"negative_prompt": ""})
    assert (default.negative_prompt, empty.negative_prompt) == (wan.defaults["negative_prompt"], "")
    assert hash_paint_config(default, wan, "") != hash_paint_config(empty, wan, "")


def test_equal_prompts_take_one_pass(wan):
    equal, unguided = sample_shot(wan, {"negative_prompt": "a cat"}), sample_shot(wan, {"sampler.guidance": 1})
    assert (equal.forward_pass_count, sample_shot(wan, {"negative_prompt": ""}).forward_pass_count) == (2, 4)
    assert equal.latents.equal(unguided.latents)


def test_low_noise_guidance_applies_below_the_expert_boundary(wan, monkeypatch):
    settings = {"sampler": {"guidance": 4, "low_noise_guidance": 1}}
    assert sample_shot(wan, settings).forward_pass_count == 4
    expected = sample_shot(wan, {"sampler": {"guidance": 4, "guidance_until": 0.6}})
    monkeypatch.setattr(wan, "expert_boundary", 0.6)
    actual = sample_shot(wan, settings)
    assert (actual.forward_pass_count, actual.latents.equal(expected.latents)) == (3, True)


def test_explicit_guidance_replaces_the_low_noise_default(wan, monkeypatch):
    monkeypatch.setattr(wan, "defaults", wan.defaults | {"sampler.low_noise_guidance": 3})
    assert resolve_settings(wan, {}).sampler.low_noise_guidance == 3
    assert resolve_settings(wan, {"sampler.guidance": 1}).sampler.low_noise_guidance is None


def test_stored_adapter_keeps_its_first_sigma(wan, tmp_path):
    Adapter.load(STORED_DIRECTORY / "adapters/masked-latent.safetensors").save(tmp_path / "saved-again")
    Adapter(AdapterRecord("masked-latent", 0, wan.identity), {}).save(tmp_path / "new")
    adapters = (Adapter.load(tmp_path / name) for name in ("saved-again", "new"))
    assert [get_conditioning(wan, adapter).start_sigma for adapter in adapters] == [0.7, 0.92]


@pytest.mark.parametrize("verb", ["train", "compare"])
def test_stored_run_keeps_its_negative_prompt_and_first_sigma(verb, wan, tmp_path, monkeypatch):
    def resolve_resumed(config, out=None):
        config = resolve_config(restore_defaults_version(verb, config, out), wan, build_conditioning("masked-latent"))
        return config.get_value("negative_prompt") == "", config.get_value("sampler.start")

    monkeypatch.chdir(tmp_path)
    for name in ("clips", "other"):
        (tmp_path / name).mkdir()
    config_class = TrainConfig if verb == "train" else StudyConfig
    config = config_class().updated({"data": "clips", "train.conditioning": "masked-latent"})
    stored = config.updated({"defaults_version": 1, "negative_prompt": "", "data": tmp_path / "clips"})
    values = (resolve_training_config(stored, wan) if verb == "train" else stored).model_dump(mode="json")
    del values["defaults_version"]
    (directory := tmp_path / "runs" / f"{verb}-0123abcd").mkdir(parents=True)
    (directory / "config.yaml").write_text(format_yaml(values), "utf-8")
    for name, text in (("damaged", "a: ["), ("new", config.to_yaml())):
        (tmp_path / "runs" / f"{verb}-{name}").mkdir()
        (tmp_path / "runs" / f"{verb}-{name}" / "config.yaml").write_text(text, "utf-8")
    assert resolve_resumed(config, f"runs/{verb}-new") == (False, 0.92)
    assert resolve_resumed(config) == resolve_resumed(config, directory) == (True, 0.7)
    assert resolve_resumed(config, "new") == resolve_resumed(config.updated({"seed": 1})) == (False, 0.92)
    assert resolve_resumed(config.updated({"data": "other"})) == (False, 0.92)
    shutil.move("clips", "moved")
    assert resolve_resumed(config.updated({"data": "moved"})) == (True, 0.7)
