"""Benchmarks whose input shows an object, and whose truth is a separate video without it."""

import numpy as np
import pytest
from PIL import Image

from longpaint import LongpaintError, StudyConfig, benchmark
from tests.helpers import ROOT, compute_psnr, decode_video, encode_video, render_scene
from tests.studies.support import read_summary, read_variants, save_config

TRUTH = render_scene(5, (48, 32), "removal")
MASK = np.zeros((32, 48), bool)
MASK[8:20, 16:32] = True
SOURCE = np.where(MASK[..., None], np.uint8(255), TRUTH)
SOURCE[:, 20:26, 16:32] //= 2  # the object's shadow


@pytest.fixture
def config(tmp_path):
    for directory, name, video in (("input", "a.mkv", SOURCE), ("truth", "a.avi", TRUTH), ("tool/own", "a.mkv", TRUTH)):
        (tmp_path / directory).mkdir(parents=True)
        encode_video(tmp_path / directory / name, video)
    Image.fromarray(MASK).save(tmp_path / "input" / "a.mask.png")
    settings = {"truth": tmp_path / "truth", "size": None, "metrics": "psnr,fill", "videos": 1}
    changes = {"variants": {"tool": {"method": str(tmp_path / "tool")}}, "references": ["grey"], "eval": settings}
    config = StudyConfig.load(ROOT / "benchmarks/removal.yaml", changes)
    return config.updated({"data": tmp_path / "input", "wandb.mode": "disabled", "best_config": False})


def test_results_are_scored_against_the_truth_and_not_the_input(config, tmp_path):
    variants = read_variants(benchmark(config.updated({"references": ["grey", "codec"]}), tmp_path / "run"))
    tool, grey, codec = (variants[name]["means"] for name in ("tool", "grey fill", "codec ceiling"))
    assert tool["psnr"] == tool["known_psnr"] == 100
    assert grey["hole_psnr"] == pytest.approx(compute_psnr(TRUTH[:, MASK], 127.5), abs=0.2)
    assert grey["known_psnr"] == pytest.approx(compute_psnr(TRUTH[:, ~MASK], SOURCE[:, ~MASK]), abs=1e-3)
    assert codec["hole_psnr"] > grey["hole_psnr"] + 3 and read_summary(tmp_path / "run")["best"] == "tool"
    shadows = [decode_video(path)[:, 21:25, 17:31].mean() for path in (tmp_path / "run/videos").glob("*.mp4")]
    assert min(shadows) == pytest.approx(SOURCE[:, 21:25, 17:31].mean(), abs=5)  # in the panel of the input
    encode_video(tmp_path / "truth" / "a.avi", SOURCE)
    assert read_variants(benchmark(config, tmp_path / "second"))["grey fill"]["means"]["known_psnr"] == 100


def test_the_exported_input_shows_the_object(config, tmp_path, run_cli):
    run_cli("benchmark", save_config(config, tmp_path), "--export", tmp_path / "task")
    assert np.array_equal(Image.open(min((tmp_path / "task/own/a/input").iterdir())), SOURCE[0])


def test_a_missing_or_mismatched_truth_is_refused(config, tmp_path):
    encode_video(tmp_path / "truth" / "a.avi", TRUTH[:4])
    for directory, cause in (("absent", "not a directory"), ("tool", "no video for a.mkv"), ("truth", "4 frames")):
        with pytest.raises(LongpaintError, match=cause):
            benchmark(config.updated({"eval.truth": tmp_path / directory}), tmp_path / "run")
