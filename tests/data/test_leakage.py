"""The split, as the verbs apply it."""

import json

import pytest

from longpaint import LongpaintError, TrainConfig, compare, sweep, train
from longpaint.data import splits
from longpaint.data.groups import ClipGroups
from tests.data.support import write_clips
from tests.studies.support import SMALL, create_study_config, create_sweep_config, read_rows, read_summary

UNTRAINED = {"adapter": "default", "eval": {"clips": None, "frames": 5}}
VARIANTS = {"base": {}}
TRAINING = {"train": SMALL["train"], "sampler": SMALL["sampler"], "wandb.mode": "disabled"}


def read_scored_names(run_directory):
    return {row["clip"] for row in read_rows(run_directory)}


def use_format_1_split(patch):
    patch.setattr(splits, "get_subset", lambda name: None)
    patch.setattr(ClipGroups, "from_signatures", ClipGroups.from_fingerprints)


def test_adapter_record_excludes_copies_of_its_training_clips_from_later_studies(tmp_path):
    data = write_clips(tmp_path / "data", "train/a", "train/c2", "val/b", "test/c")
    run = train(TrainConfig().updated(TRAINING | {"data": data}), tmp_path / "training")
    assert read_scored_names(run) == {"val/b.mp4"}
    assert "duplicates of held-out clips: train/c2.mp4" in (run / "report.html").read_text(encoding="utf-8")
    config = create_study_config(
        VARIANTS, **UNTRAINED | {"adapter": run, "data": write_clips(tmp_path / "new", "a22", "c")}
    )
    assert read_scored_names(study := compare(config, tmp_path / "study")) == {"c.mp4"}
    assert "near-duplicates: a22.mp4" in (study / "report.html").read_text(encoding="utf-8")


def test_sweep_searches_on_val_and_confirms_on_test(tmp_path):
    data = write_clips(tmp_path / "data", "train/a", "val/b", "test/c", "test/d")
    config = create_sweep_config(**UNTRAINED, data=data, confirm=None, trials=2, space={"sampler.steps": [1, 2]})
    run = sweep(config, tmp_path / "run")
    assert "val/b.mp4" in read_scored_names(run)
    assert "scoring used 1 from val; confirmation used 2 from test" in json.dumps(read_summary(run))
    assert "train/a.mp4" not in (run / "records.json").read_text(encoding="utf-8")


@pytest.mark.parametrize("out", ["run", None])
def test_stored_study_resumes_with_its_split(tmp_path, monkeypatch, out):
    monkeypatch.chdir(tmp_path)
    config = create_study_config(VARIANTS, **UNTRAINED, data=write_clips(tmp_path / "data", "train/a", "test/b"))
    with monkeypatch.context() as patch:
        use_format_1_split(patch)
        run = compare(config, out)
    assert compare(config, out) == run
    assert read_scored_names(run) == {"train/a.mp4", "test/b.mp4"}
    assert read_scored_names(compare(config, "new")) == {"test/b.mp4"}


def test_stored_training_that_leaked_is_refused(tmp_path, monkeypatch):
    config = TrainConfig().updated(TRAINING | {"data": write_clips(tmp_path / "data", "train/a", "test/b")})
    with monkeypatch.context() as patch:
        use_format_1_split(patch)
        run = train(config, tmp_path / "run")
    with pytest.raises(LongpaintError, match=r"trained on test/b\.mp4"):
        train(config, run)
