"""The qualitative figure shows the right pixels under readable labels."""

import shutil
from fractions import Fraction

import numpy as np
import pytest
from PIL import Image

from longpaint import LongpaintError, compare, sweep
from longpaint.analysis.records import Results
from longpaint.media.playback import Playback
from longpaint.media.writing import write_video
from longpaint.reports import figure
from longpaint.reports.figure import write_figure
from longpaint.reports.figure_panels import extract_panels
from tests.golden.support import STORED_DIRECTORY
from tests.helpers import decode_video, encode_video, render_scene
from tests.reports.label_checks import assert_labels_readable
from tests.reports.latex_checks import compile_paper
from tests.reports.synthetic_results import create_results
from tests.studies.support import create_study_config, create_sweep_config, read_rows

HOLE, ARTIFACT = np.s_[10:30, 40:70], np.s_[12:20, 58:66]


def write_flickering_video(path, height=40, width=80):
    """The hole exists in frames 4 to 8. Its fill alternates between two levels, and has one bright artifact."""
    frames = np.full((9, 3, height, width, 3), 20, np.uint8)
    for index, (masked, result, _) in list(enumerate(frames))[4:]:
        masked[HOLE], result[HOLE] = 128, 30 + 10 * (index % 2)
        result[ARTIFACT] = 255
    write_video(path, map(np.hstack, frames), Playback.from_fps(Fraction(24), 9))
    return path


def create_run(directory, variant_count, **size):
    write_flickering_video(directory / "videos" / "video.mkv", **size)
    results = create_results(variant_count, metric_names=["fill_score"])
    for row in (row for record in results.records for row in record.rows if row["mask"] == "interior"):
        row |= {"video": "videos/video.mkv", "clip": f"a_directory/with_a_long_name/{row['clip']}"}
    results.save(directory)
    return results


@pytest.fixture
def drawn_grids(monkeypatch):
    grids, draw_grid = [], figure.draw_grid
    monkeypatch.setattr(figure, "draw_grid", lambda grid, *rest: grids.append(grid) or draw_grid(grid, *rest))
    return grids


def test_defaults_find_the_hole_the_artifact_and_the_flicker(tmp_path):
    panels = extract_panels("clip", [write_flickering_video(tmp_path / "video.mkv")], (), None, None)
    [row] = panels.frames
    assert row.index == 6
    assert (row.zoom.crop_image(row.images[1]) == 255).all()
    assert not row.inset.crop_image(row.images[0] == 128).any()
    assert 10 <= panels.slice_y < 30
    columns = [[20] * 4 + [128] * 5, [20] * 4 + [30, 40, 30, 40, 30], [20] * 9]
    assert [image[:, 45, 0].tolist() for image in panels.slices] == columns


def test_flags_select_variants_clips_frames_and_regions(tmp_path, run_cli, drawn_grids):
    first, _, third = (record.name for record in create_run(tmp_path, 3).records)
    flags = ["--variant", third, "--variant", first, "--rename", third, "Ours", "--frames", "8,0", "--width", "3.25"]
    flags += ["--clip", "a_directory/with_a_long_name/clip 2", "--zoom", "0,1", "--slice-y", "1"]
    run_cli("figure", tmp_path, "-o", tmp_path / "figure.png", *flags)
    [grid] = drawn_grids
    [case] = grid.cases
    assert grid.headings == ["Input", "Ours", first, "Ground truth"]
    assert (case.label[-6:], case.slice_y) == ("clip 2", 39)
    assert [(row.index, row.zoom.x, row.zoom.y) for row in case.frames] == [(8, 0, 32), (0, 0, 32)]
    with Image.open(tmp_path / "figure.png") as image:
        assert image.width == 975


def test_figures_of_2_and_60_variants_are_readable_and_fit_a_paper(tmp_path, drawn_grids):
    create_run(tmp_path / "2", 2, height=120)
    records = create_run(tmp_path / "60", 60).records
    with assert_labels_readable():
        write_figure(tmp_path / "2", tmp_path / "tall.pdf", frames=[0, 4, 8])
        write_figure(tmp_path / "60", tmp_path / "page.pdf")
        write_figure(tmp_path / "60", tmp_path / "column.pdf", width=3.25)
    best = max(records, key=lambda record: sum(row["fill_score"] for row in record.rows))
    assert len(drawn_grids[1].headings) == 7
    assert drawn_grids[2].headings == ["Input", records[0].name, best.name, "Ground truth"]
    environments = {"tall": "figure*", "page": "figure*", "column": "figure"}
    floats = [(environment, rf"\includegraphics{{{name}.pdf}}") for name, environment in environments.items()]
    assert compile_paper(tmp_path, floats, r"\usepackage{graphicx}") == []
    content = (tmp_path / "page.pdf").read_bytes()
    assert [name in content for name in (b"/FontFile2", b"/Type3", b"/DCTDecode")] == [True, False, False]


def test_a_moved_run_of_format_1_is_drawn_and_nothing_is_overwritten(tmp_path, run_cli, run_refused):
    run_directory, path = (
        shutil.copytree(STORED_DIRECTORY / "finished-comparison", tmp_path / "run"),
        tmp_path / "a.pdf",
    )
    path.write_text("mine")
    assert "--overwrite" in run_refused("figure", run_directory, "-o", path)
    assert path.read_text() == "mine"
    run_cli("figure", run_directory, "-o", path, "--overwrite")
    assert path.read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["-o", "figure.jpg"], ".pdf or .png"),
        (["--frames", "9"], "choose from 0 to 8"),
        (["--frames", "first"], "--frames takes int"),
        (["--zoom", "120,80"], "fractions"),
        (["--zoom", "0.5"], "two numbers"),
        (["--width", "nan"], "width must be"),
        (["--variant", "other"], "variants: this run has no 'other'"),
        (["--clip", "other"], "clips: this run has no 'other'"),
        (["--mask", "border"], "pass --lossless"),
        (["--lossless"], "config.yaml"),
        (["--frames", "0,1,2,3,4,5,6,7,8"], "at most"),
    ],
)
def test_bad_options_are_refused(tmp_path, monkeypatch, run_refused, flags, expected):
    monkeypatch.chdir(tmp_path)
    create_run(tmp_path / "run", 2)
    assert expected in run_refused("figure", "run", "-o", "figure.pdf", *flags)
    assert not list(tmp_path.glob("figure*"))


def compute_hole_psnr(masked, result, truth):
    hole = (masked == 128).all(-1) & ((masked != truth) | (masked != result)).any(-1)
    return 10 * np.log10(255**2 / np.mean((result[hole].astype(float) - truth[hole]) ** 2))


def test_lossless_frames_are_the_scored_ones_without_kept_videos(tmp_path, drawn_grids, caplog):
    (tmp_path / "clips").mkdir()
    encode_video(clip_path := tmp_path / "clips" / "a.mkv", render_scene(5))
    settings = {"data": clip_path.parent, "clips": 1, "frames": 5, "size": None, "masks": ["interior"]}
    compare(create_study_config({"base": {}}, eval=settings), tmp_path / "run")
    run_directory = shutil.move(tmp_path / "run", tmp_path / "moved")
    files = {path: path.read_bytes() for path in run_directory.rglob("*") if path.is_file()}
    write_figure(run_directory, tmp_path / "figure.pdf", frames=range(5), lossless=True)
    masked, result, truth = np.swapaxes([row.images for row in drawn_grids[0].cases[0].frames], 0, 1)
    np.testing.assert_array_equal(truth, decode_video(clip_path))
    hole_psnr = np.mean(list(map(compute_hole_psnr, masked, result, truth)))
    assert hole_psnr == pytest.approx(float(read_rows(run_directory)[0]["hole_psnr"]), abs=0.01)
    assert files == {path: path.read_bytes() for path in run_directory.rglob("*") if path.is_file()}
    assert "recorded" not in caplog.text
    results = Results.load(run_directory)
    results.records[0].rows[0]["fill_score"] += 5
    results.save(run_directory)
    write_figure(run_directory, tmp_path / "warned.png", lossless=True)
    assert "does not show the scored frames" in caplog.text
    encode_video(clip_path, render_scene(5, name="other"))
    with pytest.raises(LongpaintError, match=r"a\.mkv or its decoding has changed"):
        write_figure(run_directory, tmp_path / "refused.pdf", lossless=True)


@pytest.mark.slow
def test_lossless_frames_of_a_sweep_use_its_adapters_with_an_empty_cache(tmp_path, monkeypatch, caplog, drawn_grids):
    run_directory = sweep(
        create_sweep_config(trials=2, search="grid", space={"train.lr": [0.001, 0.1]}), tmp_path / "run"
    )
    monkeypatch.setenv("LONGPAINT_CACHE", str(tmp_path / "empty"))
    monkeypatch.setattr("longpaint.studies.repainting.SCORE_TOLERANCE", 1e-5)
    write_figure(run_directory, tmp_path / "figure.pdf", lossless=True)
    assert sorted(drawn_grids[0].headings[1:3]) == ["train.lr = 0.001", "train.lr = 0.1"]
    _, first, second, _ = drawn_grids[0].cases[0].frames[0].images
    assert (first != second).any()
    assert "recorded" not in caplog.text
    assert not list(tmp_path.glob("empty/training/*"))
