"""Files that the release stored still open, report and resume."""

from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import longpaint
from tests.golden import cases
from tests.golden.support import (
    FIXTURE_DIRECTORY,
    STORED_DIRECTORY,
    WEIGHT_TOLERANCE,
    assert_rows_match,
    assert_weights_match,
    compute_weight_error,
    copy_stored,
    find_frame_mismatch,
    load_arrays,
    read_json,
    read_rows,
    read_video,
    run_cli,
    summarize_weights,
)

EXPECTED = read_json(FIXTURE_DIRECTORY / "runs.json")
PAINTING_CASE = "wan-nano/solver-multistep"


def select_stored_columns(rows, stored_rows):
    """Later releases may add columns."""
    return [{column: row[column] for column in stored_rows[0]} for row in rows]


def read_adapter_files(run_directory):
    return {path.name: path.read_bytes() for path in Path(run_directory).glob("adapters/*.safetensors")}


def test_finished_sweep_reports():
    copy_stored("sweep-1")
    text = longpaint.report("sweep-1").with_suffix(".md").read_text("utf-8")
    assert "trial 1 (window = 9, focus = near). Fill score is 16.94" in text


def test_finished_sweep_continues_with_its_trials_and_adapter():
    copy_stored("sweep-1")
    stored_rows, adapter_files = read_rows("sweep-1"), read_adapter_files("sweep-1")
    longpaint.sweep(longpaint.SweepConfig.load("sweep-1/config.yaml", {"trials": 3}), "sweep-1")
    assert [variant["trial"] for variant in read_json("sweep-1/summary.json")["variants"]] == [0, 1, 2]
    assert select_stored_columns(read_rows("sweep-1"), stored_rows)[: len(stored_rows)] == stored_rows
    assert read_adapter_files("sweep-1") == adapter_files


def test_adapter_of_finished_sweep_changes_frames():
    [adapter_path] = STORED_DIRECTORY.glob("sweep-1/adapters/*")
    for name, adapter in (("with.mkv", adapter_path), ("without.mkv", "none")):
        config = longpaint.PaintConfig().updated({"adapter": adapter, "prefill": "none"})
        longpaint.paint(STORED_DIRECTORY / "clips" / "a.mkv", name, config, box=(8, 8, 24, 24))
    assert (read_video("with.mkv") != read_video("without.mkv")).any()


def test_adapter_exports():
    assert_weights_match(cases.export_stored_adapter(), load_arrays("runs", "export"))


def resume_training():
    run_cli("train", "interrupted-training/config.yaml", "--out", "interrupted-training")
    return summarize_weights(load_file("interrupted-training/adapter.safetensors"))


def test_interrupted_training_resumes_to_uninterrupted_weights():
    copy_stored("clips", "model", "interrupted-training")
    assert_weights_match(resume_training(), load_arrays("runs", "training"))
    assert Path("interrupted-training/report.html").is_file()


def test_interrupted_training_reads_its_checkpoint():
    """Training again from step 0 would also give the uninterrupted weights, but would not see this change."""
    copy_stored("clips", "model", "interrupted-training")
    checkpoint = torch.load("interrupted-training/last.ckpt", weights_only=True)
    assert checkpoint["global_step"] == 3
    for weight in checkpoint["state_dict"].values():
        weight.mul_(2)
    torch.save(checkpoint, "interrupted-training/last.ckpt")
    assert compute_weight_error(resume_training(), load_arrays("runs", "training")) > 50 * WEIGHT_TOLERANCE


def test_interrupted_sweep_resumes_to_uninterrupted_results():
    """Trial 0 is complete. Trial 1 is running, and its adapter has a checkpoint after step 3 of 5."""
    import optuna

    copy_stored("clips", "model", "interrupted-sweep")
    storage = optuna.storages.RDBStorage("sqlite:///interrupted-sweep/study.db")
    trials = optuna.load_study(study_name="sweep", storage=storage).trials
    storage.engine.dispose()
    assert [trial.state.name for trial in trials] == ["COMPLETE", "RUNNING"]
    stored_seconds = [row["seconds"] for row in trials[0].system_attrs["longpaint:record"]["rows"]]
    stored_adapter_files, events = read_adapter_files("interrupted-sweep"), []

    config = longpaint.SweepConfig.load("interrupted-sweep/config.yaml")
    run_directory = longpaint.sweep(config, "interrupted-sweep", lambda *event: events.append(event))

    rows, adapter_files = read_rows(run_directory), read_adapter_files(run_directory)
    assert_rows_match(rows, EXPECTED["sweep rows"])
    assert [float(row["seconds"]) for row in rows if row["variant"] == "trial 0"] == stored_seconds
    assert [done for stage, done, _ in events if stage == "training"] == [4, 5]
    assert len(adapter_files) == 2
    assert adapter_files.items() > stored_adapter_files.items()
    for name in adapter_files:
        weights = summarize_weights(load_file(run_directory / "adapters" / name))
        assert_weights_match(weights, load_arrays("runs", f"sweep/{name}"))
    assert (run_directory / "report.html").is_file()


def test_finished_comparison_with_plugin_recomputes_nothing():
    copy_stored("clips", "finished-comparison")
    Path("mine.py").write_text(cases.PLUGIN_SOURCE, "utf-8")
    stored_rows = read_rows("finished-comparison")
    Path("finished-comparison/results.csv").unlink()
    run_cli("compare", "finished-comparison/config.yaml", "--out", "finished-comparison")
    assert select_stored_columns(read_rows("finished-comparison"), stored_rows) == stored_rows


def test_stored_ratings_are_reported():
    copy_stored("finished-comparison")
    run_cli("report", "finished-comparison")
    assert Path("finished-comparison/tables/ratings.csv").read_text("utf-8") == EXPECTED["ratings table"]


def test_interrupted_paint_resumes_to_uninterrupted_frames():
    copy_stored("interrupted-paint")
    actual = cases.run_painting_case(PAINTING_CASE, "interrupted-paint/result.mkv")
    assert find_frame_mismatch(actual, load_arrays("painting", PAINTING_CASE)) is None
    assert [path.name for path in Path("interrupted-paint").iterdir()] == ["result.mkv"]


def test_interrupted_paint_reads_its_state():
    """Sampling again from the noise would also give the uninterrupted frames, but would not see this change."""
    copy_stored("interrupted-paint")
    [state_path] = Path("interrupted-paint/.result.mkv.resume").iterdir()
    with safe_open(state_path, "np") as file:
        metadata = file.metadata()
    assert metadata["done"] == "1"
    save_file({name: -value for name, value in load_file(state_path).items()}, state_path, metadata)
    actual = cases.run_painting_case(PAINTING_CASE, "interrupted-paint/result.mkv")
    assert find_frame_mismatch(actual, load_arrays("painting", PAINTING_CASE)) is not None


@pytest.mark.parametrize("verb", cases.DEFAULT_DIRECTORY_COMMANDS)
def test_default_run_directory_name_matches_release(verb):
    """If the hash changed, the same command would start a new run instead of resuming the stored one."""
    assert cases.get_default_directory_name(verb) == EXPECTED["directory names"][verb]
