import shutil
from pathlib import Path

import pytest

from longpaint import LongpaintError
from longpaint.data.clips import load_clips
from longpaint.data.groups import list_signatures
from longpaint.data.scenes import Scene
from longpaint.data.settings import EvalDataSettings
from longpaint.data.splits import hold_out_clips, split_clips
from tests.data.support import write_clips


def split_directory(data, confirm_count=0, trains=True, trained_on=(), settings=None, **arguments):
    return split_clips(data, EvalDataSettings(**settings or {}), confirm_count, trains, set(trained_on), **arguments)


def get_scene_letters(split):
    sides = (split.training, split.scored, split.confirming)
    return ["".join(sorted(Path(clip.name).name[0] for clip in clips)) for clips in sides]


def test_trained_on_clips_are_never_held_out():
    clips = [Scene(name) for name in "abcdefgh"]
    split = hold_out_clips(clips, 4, {clip.fingerprint for clip in clips[:7]})
    assert (split.training, split.scored) == (clips[:7], clips[7:])


def test_distinct_clips_are_split_in_fingerprint_order(tmp_path):
    split = split_directory(data := write_clips(tmp_path, *"abcdefgh"), confirm_count=None)
    fingerprints = sorted(clip.fingerprint for clip in load_clips(data))
    actual = [sorted(clip.fingerprint for clip in side) for side in (split.confirming, split.scored, split.training)]
    assert actual == [fingerprints[:1], fingerprints[1:4], fingerprints[4:]]
    assert not split.notes


def test_near_duplicates_stay_on_one_side(tmp_path):
    data = write_clips(tmp_path, *(letter + suffix for letter in "abcdef" for suffix in ("", "2")))
    for split in (split_directory(data, confirm_count=None), hold_out_clips(load_clips(data), 3, set())):
        sides = get_scene_letters(split)
        assert sum(len(set(side)) for side in sides) == 6
        assert sum(map(len, sides)) == 12
        assert split.scored
        assert "a.mp4 = a2.mp4" in split.notes[0]


def test_data_of_one_group_is_refused(tmp_path):
    with pytest.raises(LongpaintError, match=r"too few clips.*near-duplicates"):
        split_directory(write_clips(tmp_path, "a", "a2"))


def test_training_excludes_near_duplicates_of_eval_data(tmp_path):
    data, eval_data = write_clips(tmp_path / "data", "a2", "b"), write_clips(tmp_path / "eval", "a", "c")
    split = split_directory(data, settings={"data": eval_data})
    assert get_scene_letters(split) == ["b", "ac", ""]
    assert "Excluded from training as duplicates of held-out clips: a2.mp4." in split.notes


def test_near_duplicates_of_an_adapters_training_clips_are_not_scored(tmp_path):
    data, eval_data = write_clips(tmp_path / "data", "a"), write_clips(tmp_path / "eval", "a2", "c")
    [clip] = load_clips(data)
    by_signature = split_directory(eval_data, trains=False, trained_on=list_signatures([clip]))
    by_fingerprint = split_directory(data, trains=False, trained_on=[clip.fingerprint], settings={"data": eval_data})
    for split in (by_signature, by_fingerprint):
        assert get_scene_letters(split) == ["", "c", ""]
        assert "near-duplicates: a2.mp4" in split.notes[-1]


@pytest.mark.parametrize("validation", ["val", "Valid", "x/VALIDATION/y"])
def test_subdirectories_define_the_split(tmp_path, validation):
    names = ("train/a", "b", "train/e2", f"{validation}/c", f"{validation}/d", f"{validation}/f2", "z/Test/e", "test/f")
    data = write_clips(tmp_path / "test", *names)
    shutil.copy(f"{data}/{validation}/c.mp4", f"{data}/train/c.mp4")
    assert get_scene_letters(split_directory(data, confirm_count=None)) == ["ab", "cd", "ef"]
    assert get_scene_letters(split_directory(data)) == ["ab", "cd", ""]
    assert get_scene_letters(split_directory(data, trains=False, scores_test=True)) == ["", "ef", ""]
    training, validation_letters, _ = get_scene_letters(hold_out_clips(load_clips(data), 1, set()))
    assert (training, validation_letters) in (("ab", "c"), ("ab", "d"))


def test_training_does_not_validate_on_the_test_subdirectory(tmp_path):
    data = write_clips(tmp_path, "train/a", "train/b", "train/c", "train/d", "test/e", "test/f")
    training, validation, _ = get_scene_letters(hold_out_clips(load_clips(data), 2, set()))
    assert (len(validation), sorted(training + validation)) == (1, list("abcd"))
    assert get_scene_letters(split_directory(data)) == ["abcd", "ef", ""]


def test_stored_run_keeps_its_split_unless_it_leaked(tmp_path):
    data = write_clips(tmp_path / "subsets", "train/a", "train/b", "test/c")
    split = split_directory(data, trains=False, is_stored=lambda split: len(split.scored) == 3)
    assert get_scene_letters(split) == ["", "abc", ""]
    with pytest.raises(LongpaintError, match=r"scored clip a2?\.mp4 is a near-duplicate of its training clip a2?\.mp4"):
        split_directory(write_clips(tmp_path / "copies", "a", "a2"), is_stored=lambda split: True)
