import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from longpaint import LongpaintError, PaintConfig, SweepConfig, TrainConfig
from longpaint.pipeline.stages.prefill import build_prefill


@pytest.fixture
def load_text(tmp_path):
    def load_config(text, config_class=TrainConfig):
        (tmp_path / "config.yaml").write_text(text, encoding="utf-8")
        return config_class.load(tmp_path / "config.yaml")

    return load_config


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("seed: 1\nseed: 2", 'line 2: found duplicate key "seed"'),
        ("train:\n  lr: 1\n  lr: 2", "line 3: found duplicate"),
        ("sampler: {steps: 1}\nsampler.steps: 2", r"sets sampler\.steps twice"),
        ("train.steps: 1:30", "train.steps: .* not '1:30'"),
        ("seed: !!python/object/apply:os.getpid []", "not valid YAML"),
        ("prompt: &a [*a]", "aliases expanded"),
        ("prompt: " + "[" * 5000, "levels|not valid YAML"),
        ("#" * 1_000_001, "larger than 1,000,000 bytes"),
    ],
    ids=lambda value: value[:30],
)
def test_ambiguous_or_oversized_files_are_refused(load_text, text, cause):
    with pytest.raises(LongpaintError, match=cause):
        load_text(text)


def test_scalars_mean_what_they_look_like(load_text):
    config = load_text("seed: 010\nprompt: 010\nnegative_prompt: no\ncuts: no\ndata: 2027-01-07\nprompts: {5: 1:30}")
    assert (config.seed, config.prompt, config.negative_prompt, config.cuts) == (10, "010", "no", False)
    assert (config.data, config.prompts) == ("2027-01-07", {5: "1:30"})
    prefill = build_prefill(load_text("prefill: {name: flow, sparse: no, reach: 010}").prefill)
    assert (prefill.sparse, prefill.reach) == (False, 10)


def test_aliases_work_and_exponential_ones_are_refused_quickly(load_text):
    config = load_text("variants:\n  a: &a {seed: 1}\n  b: {<<: *a, cuts: false}", SweepConfig)
    assert config.variants["b"] == {"seed": 1, "cuts": False}
    levels = "".join(f"  l{n + 1}: &l{n + 1} [{', '.join([f'*l{n}'] * 9)}]\n" for n in range(12))
    start_time = time.process_time()
    with pytest.raises(LongpaintError, match="over 100,000 values"):
        load_text(f"grid:\n  l0: &l0 [x]\n{levels}", SweepConfig)
    assert time.process_time() - start_time < 10


@given(prompt=st.text("0123456789eEox.:_+-", max_size=6) | st.sampled_from(["no", "on", "y", "null", "~", "=", "<<"]))
def test_saved_strings_that_look_like_other_types_stay_strings(tmp_path_factory, prompt):
    config, path = PaintConfig(prompt=prompt), tmp_path_factory.getbasetemp() / "saved.yaml"
    path.write_text(config.to_yaml(), encoding="utf-8")
    assert PaintConfig.load(path) == config


@pytest.mark.parametrize(
    "suffix", ["?Password=hunter2", "?pass%77ord=hunter2", "?a=1&SSLPASSWORD=hunter2", "?pwd=hunter2"]
)
def test_a_password_in_the_storage_url_is_refused_and_not_printed(suffix):
    with pytest.raises(LongpaintError, match="PGPASSWORD") as error:
        SweepConfig().updated({"storage": f"postgresql://me@host/db{suffix}"})
    assert "hunter2" not in str(error.value)
    assert SweepConfig().updated({"storage": "postgresql://me@host/passwords?passfile=/p"}).storage


def test_replacing_a_plugin_discards_the_base_files_arguments(load_text, tmp_path):
    (tmp_path / "base.yaml").write_text("sampler.blend: gaussian\nsampler.blend.width: 0.1")
    assert load_text("base: base.yaml").sampler.blend == {"name": "gaussian", "width": 0.1}
    assert load_text("base: base.yaml\nsampler.blend: ramp").sampler.blend == "ramp"


def test_plugin_files_outside_the_working_directory_need_trust(tmp_path, monkeypatch, run_cli, run_refused):
    marker, plugin = tmp_path / "imported", tmp_path / "received.py"
    plugin.write_text(f"open({str(marker)!r}, 'w').close()\nfrom longpaint.sampling.blends import Ramp")
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("LONGPAINT_TRUST_CODE", "")
    for path in (plugin, "../received.py"):
        (tmp_path / "config.yaml").write_text(f"sampler.blend: {path}:Ramp\nvariants: {{a: }}")
        command = ["compare", tmp_path / "config.yaml", "--eval.clips", 1, "--eval.frames", 1, "--export", "tasks"]
        assert "--trust-code" in run_refused(*command)
    assert not marker.exists()
    run_cli(*command, "--trust-code")
    assert marker.exists()
