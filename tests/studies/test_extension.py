"""Raising the clip or seed count of a finished study computes only what is new."""

import pytest

from longpaint import LongpaintError, compare, sweep
from tests.studies.support import create_study_config, create_sweep_config, read_rows, read_scores

SEEDS = {"seed": [0, 1]}
pytestmark = pytest.mark.usefixtures("skip_reports")


@pytest.mark.parametrize(
    ("verb", "changes", "painting_count"),
    [
        (compare, {"eval.clips": 3}, 2),
        (sweep, {"eval.clips": 3}, 2),
        pytest.param(compare, {"eval.training_seeds": 2}, 4, marks=pytest.mark.slow),
    ],
)
def test_an_extended_run_equals_a_new_one(tmp_path, computation_counts, verb, changes, painting_count):
    config = create_study_config(grid=SEEDS) if verb is compare else create_sweep_config(space=SEEDS, trials=2)
    config = config.updated({"adapter": "train" if "eval.training_seeds" in changes else "default", "eval.frames": 9})
    verb(config, tmp_path / "run")
    computation_counts.clear()
    extended = verb(config.updated(changes), tmp_path / "run")
    assert computation_counts["painting"] == painting_count
    assert len(read_rows(extended)) == 4 + painting_count
    assert read_scores(extended) == read_scores(verb(config.updated(changes), tmp_path / "new"))
    with pytest.raises(LongpaintError, match="was run with eval"):
        verb(config, tmp_path / "run")


@pytest.mark.slow
def test_more_scored_clips_may_not_change_the_training_clips(tmp_path, clip_directory):
    config = create_study_config({"base": {}}, adapter="train", data=clip_directory, eval={"clips": 1, "frames": 5})
    compare(config, tmp_path)
    with pytest.raises(LongpaintError, match="would change the training clips"):
        compare(config.updated({"eval.clips": 2}), tmp_path)


@pytest.mark.slow
def test_a_clip_that_the_search_saw_never_confirms(tmp_path, clip_directory):
    config = create_sweep_config(adapter="default", data=clip_directory, space=SEEDS, confirm=None, eval={"clips": 1})
    searched_clips = {row["clip"] for row in read_rows(sweep(config, tmp_path))}
    rows = read_rows(sweep(config.updated({"eval.clips": 3}), tmp_path))
    assert searched_clips.isdisjoint(row["clip"] for row in rows if row["split"] == "main")
    assert searched_clips.isdisjoint(row["clip"] for row in rows if row["split"] == "confirm")
