import re
import shutil

import pytest
import torch

from longpaint import LongpaintError, compare
from longpaint.models.wan.backbone import WanBackbone
from tests.helpers import ROOT, encode_video, render_scene
from tests.studies.support import create_study_config, read_rows, read_summary, read_variants, save_config


def test_nfe_counts_forward_passes_under_an_evaluation_budget(tmp_path, tiny_wan):
    solvers = {name: {"sampler.solver": name} for name in ("euler", "midpoint", "rk4")} | {
        "guided": {"model": tiny_wan}
    }
    variants = read_summary(compare(create_study_config(solvers, sampler={"evaluations": 4}), tmp_path))["variants"]
    assert [variant["means"]["nfe"] for variant in variants] == [2 * 4, 2 * 4, 2 * 3, 2 * 4 * 2]


def test_out_of_memory_is_recorded_as_a_failure(tmp_path, monkeypatch):
    compute_velocities = WanBackbone.compute_branch_velocities

    def fail_on_long_windows(self, x, *args):
        if x.shape[2] > 3:
            raise torch.OutOfMemoryError
        return compute_velocities(self, x, *args)

    monkeypatch.setattr(WanBackbone, "compute_branch_velocities", fail_on_long_windows)
    run_directory = compare(create_study_config({"whole": {"sampler.window": 17}, "windows": None}), tmp_path)
    assert [variant["failure"] for variant in read_summary(run_directory)["variants"]] == ["out of memory", None]
    assert "out of memory" in (run_directory / "report.html").read_text()


def test_wandb_failure_does_not_stop_a_study(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("wandb.init", lambda **_: 1 / 0)
    assert len(read_rows(compare(create_study_config({"a": {}}, wandb={"mode": "offline"}), tmp_path))) == 2
    assert "W&B failed" in caplog.text


def test_changed_clips_and_non_run_directories_are_refused(tmp_path, clip_directory):
    data = shutil.copytree(clip_directory, tmp_path / "data")
    config = create_study_config({"a": {}}, data=data, eval={"clips": 4})
    compare(config, tmp_path / "run")
    encode_video(data / "a.mp4", render_scene(5, name="new"), "libx264", "yuv420p")
    with pytest.raises(LongpaintError, match="scored clips have changed"):
        compare(config, tmp_path / "run")
    with pytest.raises(LongpaintError, match=r"not a run (folder|directory)"):
        compare(config, data)


def test_documented_custom_strategies_run(tmp_path, monkeypatch, run_cli):
    section = (ROOT / "docs" / "samplers.md").read_text().partition("## Your own strategy")[2]
    code, config = (re.search(rf"```{language}\n(.*?)```", section, re.S)[1] for language in ("python", "yaml"))
    assert len((code + config).splitlines()) < 30
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(code)
    (tmp_path / "mine.yaml").write_text(config)
    flags = ["--eval.clips", 1, "--eval.frames", 37, "--eval.size", "32x32", "--eval.lpips_every", 0]
    flags += ["--eval.converged", 0, "--best_config", "false"]
    run_cli("compare", "mine.yaml", *flags, "--wandb.mode", "disabled", "--out", "run")
    assert len({variant["means"]["hole_psnr"] for variant in read_summary(tmp_path / "run")["variants"]}) == 4


def test_ablations_and_grids_omit_duplicate_variants(tmp_path):
    config = create_study_config(
        ablate={"sampler.window": [8, 13], "edges": ["paste"]}, grid={"seed": [0, 1], "edges": ["paste"]}
    )
    variants = read_variants(compare(config, tmp_path))
    assert list(variants) == ["base", "window = 13", "edges = paste", "seed = 1, edges = paste"]
    assert variants["seed = 1, edges = paste"]["verdict"] == "no detectable difference"
    assert "Too short for three windows in some variants" in " ".join(read_summary(tmp_path)["notes"])


def test_gray_fill_gets_the_verdict_worse(tmp_path):
    config = create_study_config({"model": {}}, references=["grey"], eval={"clips": 6, "size": "64x48", "frames": 9})
    assert read_variants(compare(config, tmp_path))["grey fill"]["verdict"] == "worse"


def test_seeds_differ_between_clips_and_match_between_variants(tmp_path):
    table = read_rows(compare(create_study_config({"a": {}, "b": {"sampler.steps": 1}}, eval={"seeds": 2}), tmp_path))
    a, b = ([row["seed"] for row in table if row["variant"] == name] for name in "ab")
    assert a == b
    assert len(set(a)) == 4


def test_solvers_are_measured_against_a_converged_solution(tmp_path):
    solvers = {
        "one": {"sampler.steps": 1},
        "many": {"sampler.steps": 8},
        "rk4": {"sampler": {"solver": "rk4", "steps": 4}},
    }
    variants = read_variants(compare(create_study_config(solvers, eval={"clips": 1, "frames": 9}), tmp_path))
    errors = [variant["means"]["solver_error"] for variant in variants.values()]
    assert 1 > errors[0] > 2 * errors[1] > errors[2] > 0


@pytest.mark.parametrize(("seeds", "note"), [(1, "do not include"), (2, "include the spread")])
def test_each_training_seed_trains_an_adapter(tmp_path, seeds, note):
    config = create_study_config(
        {"bare": {"adapter": "none"}, "trained": {"adapter": "train"}}, eval={"training_seeds": seeds}
    )
    assert len({row["hole_psnr"] for row in read_rows(compare(config, tmp_path))}) == 2 + 2 * seeds
    assert len(list(tmp_path.glob("adapters/*"))) == seeds
    assert note in " ".join(read_summary(tmp_path)["notes"])


def test_error_names_an_unreadable_clip(tmp_path, clip_directory, run_refused):
    data = shutil.copytree(clip_directory, tmp_path / "data")
    (data / "broken.mp4").write_bytes((data / "a.mp4").read_bytes()[:999])
    assert "broken.mp4" in run_refused("compare", "--data", data, "--out", tmp_path / "run")


def test_dry_run_lists_computations_and_writes_nothing(tmp_path, run_cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    compare(create_study_config({"old": {}}), tmp_path / ".old")
    new = {"old": {}, "new": {"adapter": "train"}, "wider": {"adapter": "train", "sampler.window": 13}}
    lines = run_cli("compare", save_config(create_study_config(new), tmp_path), "--dry-run").out.splitlines()
    assert [re.search(r"(\d) to train, (\d) to paint, (\d) cached", line).groups() for line in lines[:3]] == [
        ("0", "0", "2"),
        ("1", "2", "0"),
        ("0", "2", "0"),
    ]
    assert sorted(path.name for path in tmp_path.iterdir()) == [".old", "config.yaml"]
