import re
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from longpaint import LongpaintError, PaintConfig, StudyConfig, SweepConfig, TrainConfig
from longpaint.cli.main import VERBS
from longpaint.cli.verbs import RUN_CONFIGS
from longpaint.evaluation.variants import ModelPool
from longpaint.models.loading import open_model
from longpaint.studies.search.proposal import Proposer
from longpaint.studies.variant_lists import list_named_variants
from longpaint.training.checks import check_trainable
from longpaint.training.resolution import resolve_training_config
from tests.helpers import ROOT

CONFIGS = sorted(
    path
    for directory in ("experiments", "sweeps", "benchmarks", "longpaint")
    for path in (ROOT / directory).rglob("*.yaml")
)


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: str(path.relative_to(ROOT)))
def test_every_shipped_config_is_valid(path, tiny_wan, monkeypatch):
    def open_local_model(config):
        substitute = "tempco-nano" if "tempco" in config.model else tiny_wan
        return open_model(config if config.model == "wan-nano" else config.updated({"model": substitute}))

    monkeypatch.setattr("longpaint.evaluation.variants.open_model", open_local_model)
    config, models = SweepConfig.load(path), ModelPool()
    if config.space:
        assert Proposer(config, models).covering_points
    elif config.variants or config.grid or config.ablate:
        variants = list_named_variants(StudyConfig.load(path), models)
        assert len({variant.key for variant in variants}) == len(variants) > 1
    else:
        assert config.train.target


def test_documented_commands_load_their_configs(monkeypatch):
    monkeypatch.chdir(ROOT)
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.yaml"), *CONFIGS]
    text = "\n".join(page.read_text("utf-8") for page in pages)
    commands = set(re.findall(r"longpaint (\w+) ((?:experiments|sweeps|benchmarks|examples)/\S+\.yaml)", text))
    assert ("train", "experiments/wan/setup.yaml") in commands
    for verb, path in commands:
        config = RUN_CONFIGS[verb].load(path)
        if verb != "train":
            assert config.space if verb == "sweep" else config.variants or config.ablate or config.grid, (verb, path)
    presets = set(re.findall(r"--config ([a-z-]+)[\s`]", text))
    assert presets == {path.stem for path in ROOT.glob("longpaint/presets/*.yaml")}
    assert all(PaintConfig.load(name) != PaintConfig() for name in presets)


@pytest.mark.parametrize("name", ["paper", "released", "wan/setup", "nano/setup"])
def test_study_setups_also_train(name, tiny_wan):
    config = TrainConfig.load(ROOT / f"experiments/{name}.yaml", {"model": tiny_wan})
    model = open_model(config.paint.base_model)
    check_trainable(model, resolve_training_config(config, model), None)
    assert config.train.conditioning != TrainConfig().train.conditioning


def test_training_refuses_variants_and_eval_changes():
    with pytest.raises(LongpaintError, match="unknown setting 'variants"):
        TrainConfig.load(ROOT / "experiments/wan/table-2.yaml")
    with pytest.raises(LongpaintError, match="unknown setting 'eval"):
        TrainConfig().updated({"eval.frames": 5})


def test_presets_load_by_name_unless_a_file_has_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.yaml").write_text("base: few-step")
    assert PaintConfig.load("mine.yaml").sampler.steps == PaintConfig.load("few-step").sampler.steps == 4
    (tmp_path / "few-step").write_text("sampler.steps: 6")
    assert PaintConfig.load("mine.yaml").sampler.steps == PaintConfig.load("few-step").sampler.steps == 6


def test_the_quick_sweep_is_the_built_in_one():
    assert SweepConfig.load(ROOT / "sweeps/quick.yaml") == SweepConfig.load(
        ROOT / "longpaint/studies/presets/sweep.yaml"
    )


def test_later_bases_and_then_the_file_itself_win(tmp_path):
    (tmp_path / "a.yaml").write_text("seed: 1\nprompt: a\nsampler: {steps: 1, window: 9}")
    (tmp_path / "b.yaml").write_text("prompt: b\nsampler.steps: 2")
    (tmp_path / "c.yaml").write_text("base: [a.yaml, b.yaml]\nsampler: {steps: 3}")
    config = PaintConfig.load(tmp_path / "c.yaml")
    assert (config.seed, config.prompt, config.sampler.steps, config.sampler.window) == (1, "b", 3, 9)


def test_bom_crlf_and_loose_numbers_are_read(tmp_path):
    path = tmp_path / "config.yaml"
    path.write_bytes(
        b"\xef\xbb\xbftrain:\r\n  lr: 1e-4\r\n  size: 416x240\r\nloss.lambda: .5\r\nprompt: 1984\r\nwandb:\r\n"
    )
    config = TrainConfig.load(path, {"train.steps": "7"})
    assert (config.train.lr, config.train.size, config.train.steps) == (1e-4, (416, 240), 7)
    assert (config.loss.lambda_, config.prompt) == (0.5, "1984")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("sampler: {windw: 9}", "did you mean 'sampler.window'"),
        ("lambda: 0.5", "did you mean 'loss.lambda'"),
        ("sampler: heun", "group of settings"),
        ("train: {frames: 0}", "train.frames"),
        ("train: {lr: .nan}", "finite"),
        ("a: [", "not valid YAML"),
        ("- a", "key: value"),
        ("version: 99", "upgrade"),
        ("base: config.yaml", "its own base"),
        ("base: missing.yaml", "missing.yaml"),
    ],
)
def test_invalid_configs_name_the_cause(tmp_path, text, cause):
    (tmp_path / "config.yaml").write_text(text)
    with pytest.raises(LongpaintError, match=cause):
        TrainConfig.load(tmp_path / "config.yaml")


@given(prompt=st.text(), frame=st.integers(0, 999))
def test_any_prompt_survives_a_saved_config(tmp_path_factory, prompt, frame):
    config, path = PaintConfig(prompt=prompt, prompts={frame: prompt}), tmp_path_factory.getbasetemp() / "prompt.yaml"
    path.write_text(config.to_yaml(), encoding="utf-8")
    assert PaintConfig.load(path) == config


def test_help_loads_no_torch():
    script = f"""
import contextlib, sys
from longpaint.cli.main import main
for arguments in [["--help"], *([verb, "--help"] for verb in {list(VERBS)})]:
    with contextlib.suppress(SystemExit):
        main(arguments)
assert "torch" not in sys.modules
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "--sampler.overlap" in output
    assert "--loss.lambda" in output
