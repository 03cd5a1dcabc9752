"""Results from two versions of the YUV decoding never share a table."""

import optuna
import pytest

from longpaint import LongpaintError, TrainConfig, compare, report, sweep, train
from longpaint.core import versions
from longpaint.media.reading import VideoFile
from tests.helpers import encode_video, render_scene
from tests.studies.support import SMALL, create_study_config, create_sweep_config, read_scores, read_variants


@pytest.fixture
def clips(tmp_path):
    (directory := tmp_path / "clips").mkdir()
    for name in "abcd":
        encode_video(directory / f"{name}.mkv", render_scene(5, name=name), pix_fmt="yuv420p")
    return directory


@pytest.fixture
def run_with_old_decoding(monkeypatch):
    def run_verb(verb, *arguments):
        read_frames = VideoFile.__iter__
        with monkeypatch.context() as patch:
            patch.setattr(versions, "DECODING_VERSION", 1)
            patch.setattr(VideoFile, "__iter__", lambda video: (frame // 2 for frame in read_frames(video)))
            return verb(*arguments)

    return run_verb


def test_a_resumed_sweep_equals_a_new_one(tmp_path, clips, run_with_old_decoding):
    space = {"sampler.steps": [1, 2, 3]}
    config = create_sweep_config(data=clips, space=space, search="grid", trials=2, prune=False)
    old_scores = read_scores(run_directory := run_with_old_decoding(sweep, config, tmp_path / "run"))
    config = config.updated({"trials": 3})
    expected = read_scores(sweep(config.updated({"cache.dir": tmp_path / "cold"}), tmp_path / "new"))
    assert read_scores(sweep(config, run_directory)) == expected
    assert not set(old_scores) & set(expected)
    storage = optuna.storages.RDBStorage(f"sqlite:///{run_directory}/study.db")
    values = [trial.value for trial in optuna.load_study(study_name="sweep", storage=storage).trials]
    storage.engine.dispose()
    assert values == pytest.approx([each["means"]["fill_score"] for each in read_variants(run_directory).values()])


def test_runs_are_merged_only_after_the_older_is_recomputed(tmp_path, clips, run_with_old_decoding):
    config = create_study_config(references="telea", data=clips)
    old_directory, new_directory = (
        run_with_old_decoding(compare, config, tmp_path / "old"),
        compare(config, tmp_path / "new"),
    )
    with pytest.raises(LongpaintError, match=r"decoded \w\.mkv differently"):
        report(old_directory, new_directory, out=tmp_path / "merged")
    assert read_scores(compare(config, old_directory)) == read_scores(new_directory)
    assert report(old_directory, new_directory, out=tmp_path / "merged").is_file()


def test_an_extended_training_run_ranks_only_its_new_validations(tmp_path, clips, run_with_old_decoding):
    changes = {"data": clips, "train.schedule": "constant", "train.validate_every": 2, "prefill": "none"}
    config = TrainConfig().updated({key: SMALL[key] for key in ("train", "sampler", "wandb.mode")}).updated(changes)
    run_directory = run_with_old_decoding(train, config, tmp_path / "run")
    assert list(read_variants(run_directory)) == ["step 2"]
    assert list(read_variants(train(config.updated({"train.steps": 4}), run_directory))) == ["step 4"]
