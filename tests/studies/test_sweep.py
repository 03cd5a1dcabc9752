import json
import shutil
import sqlite3
from contextlib import closing
from wsgiref.util import setup_testing_defaults

import numpy as np
import optuna
import optuna_dashboard
import pytest

from longpaint import LongpaintError, PaintConfig, SweepConfig, sweep
from longpaint.analysis.records import Record
from longpaint.data.clips import load_clips
from longpaint.evaluation.cases import Case
from longpaint.evaluation.variants import ModelPool
from longpaint.metrics.names import METRICS
from longpaint.models.lora.adapter import Adapter
from longpaint.studies.search.proposal import Proposer
from longpaint.studies.search.pruning import get_stop_reason
from tests.helpers import compute_psnr, decode_video, encode_video, paint_arrays, render_scene
from tests.studies.support import create_sweep_config, read_rows, read_scores, read_summary, read_variants, save_config
from tests.studies.wandb_log import read_offline_records, read_offline_runs

UNTRAINED = {"adapter": "default", "eval": {"clips": 1, "frames": 5}}


def create_config(*changes):
    config = create_sweep_config()
    for change in changes:
        config = config.updated(change)
    return config


@pytest.fixture(scope="module")
def finished_sweep(tmp_path_factory, clip_directory):
    eval_settings = {
        "clips": 1,
        "masks": "interior,border",
        "metrics": "psnr,ssim,fill,lpips",
        "lpips_every": 7,
        "videos": 1,
    }
    config = create_sweep_config(
        data=clip_directory, confirm=1, eval=eval_settings, variants={"bare": {"adapter": "none"}}
    )
    return sweep(config.updated({"wandb.mode": "offline"}), tmp_path_factory.mktemp("sweep"))


def test_run_directory_contents(finished_sweep):
    assert {"config.yaml", "results.csv", "summary.json", "report.html", "study.db", "wandb"} < {
        p.name for p in finished_sweep.iterdir()
    }
    table = read_rows(finished_sweep)
    assert len(table) == (6 + 2) * 2
    for column in ("seed", "psnr", "ssim", "lpips", "hole_psnr", "seam", "nfe", "seconds"):
        assert all(np.isfinite(float(row[column])) for row in table)
    trials = read_summary(finished_sweep)["variants"][1:]
    assert len({json.dumps(trial["changes"]) for trial in trials}) == 5
    assert len(list(finished_sweep.glob("adapters/*"))) == 2
    stored = optuna.load_study(study_name="sweep", storage=f"sqlite:///{finished_sweep / 'study.db'}")
    assert [trial.value for trial in stored.trials] == [trial["means"]["fill_score"] for trial in trials]
    assert read_summary(finished_sweep)["best"] == f"trial {stored.best_trial.number}"


def test_scored_clips_are_excluded_from_training(finished_sweep, clip_directory):
    scored = {row["clip"] for row in read_rows(finished_sweep)}
    others = sorted(clip.fingerprint for clip in load_clips(clip_directory) if clip.name not in scored)
    assert [Adapter.load(path).record.trained_on for path in finished_sweep.glob("adapters/*")] == [others, others]


def test_renamed_training_clips_of_a_given_adapter_are_not_scored(finished_sweep, clip_directory, tmp_path):
    for clip in load_clips(clip_directory):
        shutil.copy(clip.video.path, tmp_path / f"renamed {clip.name}")
    changes = {"adapter": next(finished_sweep.glob("adapters/*")), "data": tmp_path, "space": {"seed": [0]}}
    scored = {row["clip"] for row in read_rows(sweep(create_config(changes), tmp_path / ".run"))}
    assert scored == {f"renamed {row['clip']}" for row in read_rows(finished_sweep)}


def test_each_trial_is_an_offline_wandb_run(finished_sweep):
    runs = read_offline_runs(finished_sweep)
    for variant in read_summary(finished_sweep)["variants"]:
        run, [*curves, logged] = runs[variant["name"]]
        assert run.run_group == finished_sweep.name
        assert logged["hole_psnr"] == pytest.approx(variant["means"]["hole_psnr"])
        assert logged["video0._type"] == "video-file"
        assert (logged["clips._type"], logged["clips.nrows"]) == ("table-file", 2)
        assert [row["train/step"] for row in curves if "train/loss" in row] == [1, 2] * bool(variant["adapter"])
        assert {item.key: item.value_json for item in run.config.update}["sampler.window"] == str(
            variant["config"]["sampler.window"]
        )
    artifacts = [
        r.artifact for records in read_offline_records(finished_sweep) for r in records if r.artifact.type == "model"
    ]
    stored = {entry.local_path for artifact in artifacts for entry in artifact.manifest.contents}
    assert stored == set(map(str, finished_sweep.glob("adapters/*")))


def test_best_config_reproduces_the_measured_score(tmp_path, clip_directory):
    changes = {"data": clip_directory, "trials": 2, "objective": "hole_psnr", "best_config": True}
    sweep(create_sweep_config(eval={"clips": 1, "masks": "interior"}, **changes), tmp_path)
    with closing(sqlite3.connect(tmp_path / "study.db")) as connection:  # results.csv omits the extra candidates
        records = [json.loads(text) for (text,) in connection.execute("SELECT record FROM longpaint_records")]
    row = max((row for record in records for row in record["rows"]), key=lambda row: row["hole_psnr"])
    [clip] = [clip for clip in load_clips(clip_directory) if clip.name == row["clip"]]
    frames, masks = map(
        np.stack, zip(*Case(clip, "interior", 0).create_footage(create_config().shared.eval), strict=True)
    )
    result = paint_arrays(frames, masks, PaintConfig.load(tmp_path / "best.yaml", {"seed": row["seed"]}).to_dict())
    assert compute_psnr(result[masks], frames[masks]) == pytest.approx(float(row["hole_psnr"]), abs=1e-3)


def test_saved_config_reproduces_the_sweep_after_an_interruption(finished_sweep, tmp_path, monkeypatch):
    config = SweepConfig.load(finished_sweep / "config.yaml", {"wandb.mode": "disabled"})

    def interrupt_after_three_trials(stage, done, total):
        if (stage, done) == ("trials", 3):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sweep(config, tmp_path, interrupt_after_three_trials)
    assert read_scores(sweep(config, tmp_path)) == read_scores(finished_sweep)
    monkeypatch.delattr("longpaint.studies.study.Study.measure_variant")
    assert len(read_rows(sweep(config, tmp_path))) == 16
    with pytest.raises(LongpaintError, match=r"sampler\.steps = 2, not 3"):
        sweep(config.updated({"sampler.steps": 3}), tmp_path)


def test_invalid_and_equivalent_points_create_no_trial(tmp_path):
    space = {"sampler.window": [4, 5, 9], "sampler.overlap": [3, 4, 8]}
    trials = read_summary(sweep(create_config(UNTRAINED, {"space": space, "trials": 99}), tmp_path))["variants"]
    assert sorted((t["config"]["sampler.window"], t["config"]["sampler.overlap"]) for t in trials) == [
        (5, 4),
        (9, 4),
        (9, 8),
    ]


def test_ranges_and_strategies_with_arguments_are_searched(tmp_path):
    space = {
        "sampler.shift": {"low": "5e-1", "high": 8, "log": True},
        "sampler.steps": {"low": 1, "high": 3},
        "sampler.blend": ["ramp", {"name": "gaussian", "width": 0.1}],
    }
    trials = read_summary(sweep(create_config(UNTRAINED, {"space": space, "trials": 8}), tmp_path))["variants"]
    assert len({trial["config"]["sampler.shift"] for trial in trials}) == 8
    assert {type(trial["config"]["sampler.steps"]) for trial in trials} == {int}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"adapter": "default"}, "no adapter is trained"),
        ({"train.conditioning": "in-place", "loss.space": "latent"}, "in-place"),
        ({"train.steps": 0}, "train.steps is 0"),
        ({"space": {"sampler.windw": [9]}}, "did you mean 'sampler.window'"),
        ({"space": {"loss.lambda": [0.5, 2]}}, "must be from 0 to 1"),
        ({"space": {"sampler.solver": ["euler", "huen"]}}, "did you mean 'heun'"),
        ({"space": {"eval.masks": ["border"]}}, "cannot differ"),
        ({"space": {"sampler.window": 9}}, "list of choices"),
        ({"data": "nowhere"}, "not a (folder|directory)"),
        ({"storage": "postgresql://me:secret@localhost/db"}, "PGPASSWORD"),
        ({"objective": "lpips"}, "not measured"),
        ({"search": "grid", "space": {"seed": {"low": 0, "high": 9}}}, "list of choices"),
    ],
)
def test_invalid_sweep_is_refused_before_writing_files(tmp_path, changes, cause):
    with pytest.raises(LongpaintError, match=cause):
        sweep(create_config(changes), tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_train_paint_and_sweep_on_a_wan_directory_with_a_prompt(run_cli, tiny_wan, clip_directory, tmp_path):
    config = save_config(create_sweep_config(trials=2, eval={"clips": 1}), tmp_path)
    model_flags = ["--model", tiny_wan, "--prompt", "a cat", "--sampler.steps", 2]
    training_flags = ["--train.steps", 2, "--train.frames", 5, "--train.size", "32x32", "--data", clip_directory]
    run_cli("train", *model_flags, *training_flags, "--out", tmp_path / "train")
    [(_, logged)] = read_offline_runs(tmp_path / "train").values()
    assert {"train/loss", "val/hole_psnr", "val/video0._type"} < set().union(*logged)
    video = encode_video(tmp_path / "in.mkv", render_scene(7))
    for name, prompt in (("cat", "a cat"), ("dog", "a dog")):
        options = ["--prompt", prompt, "--adapter", tmp_path / "train", "--box", "8,8,32,32"]
        run_cli("paint", video, *model_flags, *options, "-o", tmp_path / f"{name}.mkv")
    assert not np.array_equal(decode_video(tmp_path / "cat.mkv"), decode_video(tmp_path / "dog.mkv"))
    assert (
        "The best trial is trial"
        in run_cli("sweep", config, *model_flags, *training_flags, "--out", tmp_path / "sweep").out
    )
    assert len(read_rows(tmp_path / "sweep")) == 2


def test_winner_is_confirmed_on_held_out_clips(finished_sweep):
    searched, confirmed = (
        {row["clip"] for row in read_rows(finished_sweep) if row["split"] == s} for s in ("main", "confirm")
    )
    assert (len(searched), len(confirmed), len(searched | confirmed)) == (1, 1, 2)
    base, winner = read_summary(finished_sweep)["confirmation"]
    assert (base["changes"], winner["changes"]) == (
        {},
        read_variants(finished_sweep)[read_summary(finished_sweep)["best"]]["changes"],
    )


def test_optuna_dashboard_opens_the_study(finished_sweep):
    application = optuna_dashboard.wsgi(f"sqlite:///{finished_sweep / 'study.db'}")
    request = {"PATH_INFO": "/api/studies/1"}
    setup_testing_defaults(request)
    page = b"".join(application(request, lambda *_: None))
    assert [trial["state"] for trial in json.loads(page)["trials"]] == ["Complete"] * 5


def test_grid_search_with_limits_and_pareto_front(tmp_path):
    space = {"sampler.steps": [1, 2, 4, 8], "edges": ["match", "paste"]}
    config = create_config(
        UNTRAINED, {"space": space, "search": "grid", "trials": None, "pareto": "nfe", "limits": {"nfe": 4}}
    )
    variants = read_variants(sweep(config, tmp_path))
    assert [bool(trial["stopped"]) for trial in variants.values()] == [False] * 6 + [True] * 2
    stored = optuna.load_study(study_name="sweep", storage=f"sqlite:///{tmp_path / 'study.db'}")
    assert {f"trial {trial.number}" for trial in stored.best_trials} == set(read_summary(tmp_path)["front"])
    assert "over the limit on nfe by 4" in (tmp_path / "report.html").read_text()


def test_tpe_supports_multiple_objectives(tmp_path):
    space = {"sampler.steps": {"low": 1, "high": 6}, "sampler.shift": {"low": 1, "high": 5}}
    run_directory = sweep(
        create_config(UNTRAINED, {"space": space, "trials": 9, "pareto": "nfe", "limits": {"nfe": 5}}), tmp_path
    )
    assert len({json.dumps(trial["changes"]) for trial in read_variants(run_directory).values()}) == 9


def test_worse_trials_are_pruned_between_clips(tmp_path):
    eval_settings = {"clips": 8, "frames": 9, "size": "64x48"}
    variants = read_variants(
        sweep(create_sweep_config(adapter="default", space={"method": ["model", "grey"]}, eval=eval_settings), tmp_path)
    )
    assert variants["trial 1"]["stopped"].startswith("pruned after")
    assert 3 <= sum(row["variant"] == "trial 1" for row in read_rows(tmp_path)) < 8
    assert read_summary(tmp_path)["best"] == "trial 0"


def test_hours_budget_persists_across_restarts(tmp_path):
    config = create_config(UNTRAINED, {"space": {"seed": {"low": 0, "high": 999}}, "trials": None, "hours": 1e-7})
    assert [len(read_variants(sweep(config, tmp_path))) for _ in range(2)] == [1, 1]
    assert len(read_variants(sweep(config.updated({"hours": 1, "trials": 3}), tmp_path))) == 3


def test_diverging_trial_is_recorded_and_the_sweep_continues(tmp_path):
    config = create_sweep_config(space={"train.lr": [1000, 1e-3]}, train={"steps": 30, "schedule": "constant"})
    failed, succeeded = read_variants(sweep(config, tmp_path)).values()
    assert "lower train.lr" in failed["failure"]
    assert succeeded["means"]


def test_halving_stops_the_worse_half_at_powers_of_two():
    def create_rows(value, clips):
        return [{"clip": clip, "case": clip, "fill_score": value + 10 * clip} for clip in range(clips)]

    competitors = [
        Record("", {}, {}, create_rows(value, clips)) for value, clips in ((1, 6), (2, 6), (3, 4), (-9, 1), (-9, 1))
    ]
    arguments = (competitors, create_sweep_config(halving=True, prune=False).tuning, METRICS["fill_score"], 6)
    stops = {v: [n for n in range(1, 7) if get_stop_reason(create_rows(v, n), *arguments)] for v in (0, 1.5, 2.5)}
    assert stops == {0: [2, 4], 1.5: [2, 4], 2.5: []}
    assert not get_stop_reason(create_rows(0, 2), *arguments, "another adapter")


def test_only_finalists_get_non_objective_metrics(tmp_path, computation_counts):
    config = create_sweep_config(trials=4, prune=False)
    finalists_run = sweep(config.updated({"finalists": 1}), tmp_path / "brief")
    assert (computation_counts["painting"], computation_counts["fill"], computation_counts["psnr"]) == (8, 8, 2)
    full, best = sweep(config, tmp_path / "full"), read_summary(finalists_run)["best"]
    assert read_scores(finalists_run) == read_scores(full)
    assert [row for row in read_rows(finalists_run) if row["psnr"]] == [
        row for row in read_rows(full) if row["variant"] == best
    ]


@pytest.mark.parametrize("kind", ["tpe", "grid"])
def test_point_is_deferred_while_its_adapter_is_training(kind):
    proposer = Proposer(create_sweep_config(search=kind), ModelPool())
    assert proposer.propose_point([])["loss.lambda"] == 0.1
    assert proposer.propose_point([], lambda variant: variant.config.training.loss.lambda_ != 0.1)["loss.lambda"] == 0.9
    assert proposer.propose_point([], lambda variant: False) == proposer.propose_point([])
