"""A result comes from exactly the code, weights and data that its run records."""

import shutil

import pytest
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from longpaint import LongpaintError, compare, sweep
from longpaint.core.versions import STAGE_VERSIONS
from longpaint.models.pretrained.model import SHIPPED_DIRECTORY
from tests.studies.support import create_study_config, create_sweep_config, read_rows, read_scores

PLUGIN = """
from longpaint import Blend
{top_level_import}

class Power(Blend):
    def weights(self, length, overlap):
        {deferred_import}
        return [(index + 1.0) ** exponents.EXPONENT for index in range(length)]
"""
VARIANTS = {"plain": {}, "mine": {"sampler.blend": "mine.Power"}}


@pytest.fixture
def write_exponent(tmp_path, monkeypatch):
    """Creates a plugin that imports a sibling module, and returns a function that edits the sibling."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(PLUGIN.format(top_level_import="import exponents", deferred_import=""))

    def write_sibling(exponent):
        (tmp_path / "exponents.py").write_text(f"EXPONENT = {exponent}")

    write_sibling(1)
    return write_sibling


def compute_uncached_scores(config, tmp_path):
    return read_scores(compare(config.updated({"cache.dir": tmp_path / "cold"}), tmp_path / "uncached"))


def create_progress_hook(action, stage="variants"):
    """Returns a progress callback that calls `action` once the study has hashed its inputs."""
    return lambda current_stage, done, total: (current_stage, done) == (stage, 0) and action()


def test_resuming_recomputes_only_the_variant_whose_imported_module_changed(
    tmp_path, write_exponent, computation_counts
):
    config = create_study_config(VARIANTS)
    before = read_rows(compare(config, "run"))
    write_exponent(4)
    computation_counts.clear()
    after = read_rows(compare(config, "run"))
    assert computation_counts["painting"] == 2
    assert after[:2] == before[:2]
    assert read_scores(tmp_path / "run") == compute_uncached_scores(config, tmp_path)
    assert after[2]["fill_score"] != before[2]["fill_score"]


def test_an_edit_during_a_run_does_not_reach_that_run_or_its_cache_keys(tmp_path, write_exponent):
    config = create_study_config(VARIANTS)
    expected = compute_uncached_scores(config, tmp_path)
    assert read_scores(compare(config, "first", create_progress_hook(lambda: write_exponent(4)))) == expected
    assert read_scores(compare(config, "edited")) != expected
    write_exponent(1)
    assert read_scores(compare(config, "reverted")) == expected


def test_editing_a_module_that_a_function_imports_later_stops_the_run(tmp_path, write_exponent):
    (tmp_path / "mine.py").write_text(PLUGIN.format(top_level_import="", deferred_import="import exponents"))
    with pytest.raises(LongpaintError, match=r"exponents\.py was edited"):
        compare(create_study_config(VARIANTS), "run", create_progress_hook(lambda: write_exponent(4)))


@pytest.mark.parametrize("file", ["transformer.safetensors", "codec.safetensors", "adapter.safetensors"])
def test_replacing_weights_during_a_run_stops_it(tmp_path, file):
    model = shutil.copytree(SHIPPED_DIRECTORY / "wan-nano", tmp_path / "model")

    def scale_weights():
        metadata = safe_open(model / file, "pt").metadata()
        save_file({name: value * 1.01 for name, value in load_file(model / file).items()}, model / file, metadata)

    with pytest.raises(LongpaintError, match="changed while this command ran"):
        compare(create_study_config({"a": {}}, model=model), tmp_path / "run", create_progress_hook(scale_weights))


@pytest.mark.parametrize(
    ("stage", "expected"),
    [("scoring", {"fill": 2}), ("painting", {"painting": 2, "fill": 2}), ("training", {"training": 1})],
)
def test_a_new_stage_version_recomputes_that_stage_and_its_dependents(
    tmp_path, monkeypatch, computation_counts, stage, expected
):
    config = create_study_config({"a": {}}, adapter="train", eval={"metrics": "fill"})
    compare(config, tmp_path)
    computation_counts.clear()
    compare(config, tmp_path)
    setup_counts = computation_counts.copy()
    computation_counts.clear()
    monkeypatch.setitem(STAGE_VERSIONS, stage, STAGE_VERSIONS[stage] + 1)
    compare(config, tmp_path)
    del computation_counts["loading"]
    assert computation_counts - setup_counts == expected


def test_a_sweep_refuses_changed_code_and_names_it(write_exponent, monkeypatch):
    config = create_sweep_config(adapter="default", space={"sampler.blend": ["ramp", "mine.Power"]}, trials=1)
    sweep(config, "run")
    write_exponent(4)
    with pytest.raises(LongpaintError, match=r"exponents\.py has changed since run was run"):
        sweep(config.updated({"trials": 2}), "run")
    write_exponent(1)
    monkeypatch.setitem(STAGE_VERSIONS, "painting", STAGE_VERSIONS["painting"] + 1)
    with pytest.raises(LongpaintError, match="longpaint's painting stage has changed"):
        sweep(config.updated({"trials": 2}), "run")


def test_changed_code_gives_another_run_identity(write_exponent, monkeypatch):
    """The identity names the default run directory, and the study in PostgreSQL."""
    config = create_sweep_config(adapter="default", space={"sampler.blend": ["mine.Power"]}, trials=1)
    directories = {sweep(config)}
    write_exponent(4)
    directories.add(sweep(config))
    monkeypatch.setitem(STAGE_VERSIONS, "scoring", STAGE_VERSIONS["scoring"] + 1)
    assert len(directories | {sweep(config)}) == 3
