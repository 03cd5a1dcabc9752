"""A plugin's arguments are dotted keys, and a plugin's metric is a result like any other."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.helpers import decode_video
from tests.plugins.support import IDEA, SAMPLERS, read_rows, read_scores, write_file, write_study
from tests.studies.wandb_log import read_offline_runs

LOSS_TERMS = {"adapter": "train", "loss.terms": {"temporal": {"name": f"{IDEA}:TemporalLoss", "weight": 5}}}
ARGUMENTS = {
    "loss.terms.temporal.weight": ([0.5, 50.0], LOSS_TERMS),
    "loss.terms.temporal.distance": ([2, 3], LOSS_TERMS),
    "train.masks.Stripes.width": ([0.1, 0.6], {"adapter": "train", "train.masks": [f"{IDEA}:Stripes"]}),
    "train.conditioning.radius": (
        [0, 1],
        {"adapter": "train", "train.conditioning": "examples/conditioning.py:SoftMaskConcat"},
    ),
    "model.width": ([8, 16], {"adapter": "none", "model": "examples/tiny_model.py:TinyModel"}),
    "method.radius": ([1, 9], {"method": "examples/static_camera.py:MeanBackground", "eval.masks": ["large"]}),
    "prefill.max_age": ([1, 2], {"prefill": "examples/static_camera.py:LastSeenPrefill"}),
    "sampler.solver.alpha": ([0.3, 0.9], {"sampler.solver": f"{SAMPLERS}:TwoStageSolver"}),
    "sampler.blend.beta": ([0.5, 2.0], {"sampler.blend": f"{SAMPLERS}:KaiserBlend", "sampler.overlap": 8}),
    "sampler.windows.step_count": ([0, 2], {"sampler.windows": f"{SAMPLERS}:DenseStartWindows"}),
    "sampler.noise.correlation": ([0.1, 0.9], {"sampler.noise": f"{SAMPLERS}:CorrelatedNoise"}),
    "sampler.smoothing.strength": ([0.1, 0.5], {"sampler.smoothing": f"{SAMPLERS}:SplitSmoothing"}),
    "sampler.focus.margin": (
        [0, 9],
        {"sampler.focus": f"{SAMPLERS}:RowFocus", "eval.size": "32x128", "eval.masks": ["small"]},
    ),
}
METRIC = {"eval.metrics": ["psnr", f"{IDEA}:TemporalError"]}


@pytest.mark.parametrize("key", ARGUMENTS)
def test_ablation_flag_and_range_agree_on_an_argument(key, run_cli):
    (low, high), settings = ARGUMENTS[key]
    path = write_study({"adapter": "default"} | settings)
    run_cli("compare", path, f"--{key}", low, "--ablate", json.dumps({key: [high]}), "--out", "run")
    low_score, high_score = read_scores().values()
    assert low_score != high_score

    search = {"space": {key: {"low": low, "high": high}}, "trials": 2, "confirm": 0}
    run_cli("sweep", write_study({"adapter": "default"} | settings | search), "--out", "sweep")
    assert set(read_scores(run_directory="sweep").values()) == {low_score, high_score}


def test_arguments_of_evaluation_masks_and_metrics_take_flags(run_cli):
    path = write_study(METRIC | {"eval.masks": [f"{IDEA}:Stripes"], "references": ["grey"]})
    for name, flags in {
        "base": [],
        "wide": ["--eval.masks.Stripes.width", 0.75],
        "squared": ["--eval.metrics.TemporalError.power", 2],
    }.items():
        run_cli("compare", path, *flags, "--out", name)
    base, wide, squared = (read_rows(name)[-1] for name in ("base", "wide", "squared"))
    assert float(wide["psnr"]) < float(base["psnr"]) - 2
    assert squared["psnr"] == base["psnr"]
    assert float(squared["temporal_error"]) > float(base["temporal_error"]) ** 2 > 0


@pytest.mark.parametrize(("higher_is_better", "select_best"), [(True, max), (False, min)])
def test_a_plugin_metric_is_the_objective_and_appears_in_every_output(higher_is_better, select_best, run_cli):
    write_file("mine.py", Path(IDEA).read_text().replace("better = False", f"better = {higher_is_better}"))
    search = {"space": {"sampler.steps": [1, 2, 3]}, "search": "grid", "confirm": 0, "adapter": "default"}
    settings = {"eval.metrics": ["psnr", "mine.TemporalError"], "objective": "temporal_error"}
    mode = {"wandb.mode": "disabled" if higher_is_better else "offline"}
    run_cli("sweep", write_study(search | settings | mode), "--out", "run")
    scores = read_scores("temporal_error")
    assert len(set(scores.values())) == 3
    assert json.loads(Path("run/summary.json").read_bytes())["best"] == select_best(scores, key=scores.get)

    Path("mine.py").unlink()  # a report needs only the records
    Path("run/report.html").unlink()
    run_cli("report", "run")
    for name in ("report.html", "summary.json", "tables/results.csv", "report.md"):
        assert "temporal_error" in Path("run", name).read_text("utf-8").replace("\\_", "_"), name
    if not higher_is_better:
        rows = [row for _, history in read_offline_runs(Path("run")).values() for row in history]
        logged = {value for row in rows for key, value in row.items() if key.endswith("temporal_error")}
        assert all(any(value == pytest.approx(score) for value in logged) for score in scores.values())


def test_the_score_command_takes_a_plugin_metric(run_cli):
    assert "temporal_error" in run_cli("score", "in.mkv", "in.mkv", "--metrics", f"{IDEA}:TemporalError").out


def test_best_yaml_paints_with_the_plugin_conditioning_of_its_adapter(run_cli):
    conditioning = {"name": "examples/conditioning.py:SoftMaskConcat", "radius": 1}
    settings = {"adapter": "train", "train.conditioning": conditioning, "variants": {"mine": {}}}
    settings |= {"best_config": True, "objective": "nfe", "sampler.steps": 1}  # so that default paint cannot win
    run_cli("compare", write_study(settings), "--out", "run")
    command = ("paint", "in.mkv", "--box", "8,8,16,16", "--config", "run/best.yaml", "-o")
    run_cli(*command, "first.mkv")
    source = Path("examples/conditioning.py")
    source.write_text(source.read_text().replace("holes, depth]", "holes, 100 * depth * (radius == 1)]"))
    run_cli(*command, "second.mkv")
    assert not np.array_equal(decode_video("first.mkv"), decode_video("second.mkv"))
