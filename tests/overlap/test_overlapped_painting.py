"""On an accelerator, `paint` and studies overlap host work with sampling, and give the results of a serial run."""

import threading
from types import SimpleNamespace

import numpy as np
import pytest

from longpaint import LongpaintError, PaintConfig, paint
from longpaint.evaluation import evaluator
from longpaint.evaluation.model_runners import ModelRunner
from longpaint.pipeline import overlap
from longpaint.studies.verbs import create_runner
from tests.helpers import decode_video, encode_video, render_scene, save_images
from tests.pipeline.test_decoding import mid_gop_video  # noqa: F401
from tests.studies.support import create_study_config

CONFIG = PaintConfig().updated({"sampler.steps": 1})
SHOT_LENGTH, TIMEOUT_SECONDS = 6, 60


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """Three shots, of which the second has no hole."""
    directory = tmp_path_factory.mktemp("inputs")
    frames = np.concatenate([render_scene(SHOT_LENGTH, name=name) for name in "abc"])
    masks = np.zeros(frames.shape[:3], np.uint8)
    masks[:SHOT_LENGTH, 8:24, 8:24] = masks[-SHOT_LENGTH:, 20:36, 30:50] = 255
    return {"video": encode_video(directory / "in.mkv", frames), "mask": save_images(directory / "masks", masks)}


@pytest.fixture(scope="module")
def serial_frames(inputs, tmp_path_factory):
    return decode_video(paint(out=tmp_path_factory.mktemp("serial") / "out.mkv", config=CONFIG, **inputs))


def test_analysis_and_writing_overlap_sampling(inputs, serial_frames, use_accelerator, tmp_path, monkeypatch):
    """Each wait would time out if the stages ran one after another."""
    use_accelerator()
    first_shot_sampled, last_shot_started = threading.Event(), threading.Event()
    start_analysis, composite_chunks = overlap.Painter.start_analysis, overlap.Painter.composite_chunks

    def delay_shots(painter, footage):
        def iterate_shots():
            yield next(shots)
            assert first_shot_sampled.wait(TIMEOUT_SECONDS)
            yield from shots

        analysis, shots = start_analysis(painter, footage)
        return analysis, iterate_shots()

    def delay_frames(*arguments):
        assert last_shot_started.wait(TIMEOUT_SECONDS)
        return composite_chunks(*arguments)

    def record_progress(stage, done, total):
        if stage == "sampling":
            (last_shot_started if first_shot_sampled.is_set() else first_shot_sampled).set()

    monkeypatch.setattr(overlap.Painter, "start_analysis", delay_shots)
    monkeypatch.setattr(overlap.Painter, "composite_chunks", delay_frames)
    out = paint(out=tmp_path / "out.mkv", config=CONFIG, progress=record_progress, **inputs)
    assert np.array_equal(decode_video(out), serial_frames)


@pytest.mark.parametrize(
    ("failure", "error"),
    [(("analyzing", 17), LongpaintError), (("encoding", 14), KeyboardInterrupt), (("writing", 2), LongpaintError)],
)
def test_failure_in_any_thread_leaves_no_output_and_resumes(
    inputs, serial_frames, use_accelerator, tmp_path, monkeypatch, failure, error
):
    use_accelerator()
    monkeypatch.setattr(overlap, "MAX_QUEUED_BYTES", 0)

    def raise_error(stage, done, total):
        if (stage, done) == failure:
            raise error("injected")

    with pytest.raises(error, match="injected"):
        paint(out=tmp_path / "out.mkv", config=CONFIG, progress=raise_error, **inputs)
    assert not (tmp_path / "out.mkv").exists()
    assert failure[0] == "analyzing" or list(tmp_path.glob(".out.mkv.resume/*.safetensors"))
    assert np.array_equal(decode_video(paint(out=tmp_path / "out.mkv", config=CONFIG, **inputs)), serial_frames)
    assert [path.name for path in tmp_path.iterdir()] == ["out.mkv"]


@pytest.mark.slow
def test_wrong_packet_count_is_corrected_before_sampling(mid_gop_video, use_accelerator, tmp_path):  # noqa: F811
    use_accelerator()
    totals = set()

    def record_total(stage, done, total):
        totals.update([total] * (stage != "sampling"))

    config = CONFIG.updated({"prefill": "none"})
    assert (
        len(decode_video(paint(mid_gop_video, tmp_path / "out.mkv", config, box="8,8,8,8", progress=record_total)))
        == 16
    )
    assert totals == {16}


def create_config(cache_directory):
    changes = {"eval": {"frames": 5, "seeds": 2, "videos": 1, "metrics": ["psnr", "fill", "warp"]}, "sampler.steps": 1}
    return create_study_config({"base": {}}, references=[], **changes, **{"cache.dir": cache_directory})


def measure_rows(directory, stop=None):
    job = create_runner("compare", create_config(directory / "cache"), directory / "run")
    return job.study.measure_variant(job.variants[0], job.study.cases, stop).rows


@pytest.mark.parametrize("max_pixels", [10**9, pytest.param(0, marks=pytest.mark.slow)])
def test_overlapped_cases_give_the_serial_rows(use_accelerator, tmp_path, monkeypatch, max_pixels):
    expected = measure_rows(tmp_path / "serial")
    use_accelerator()
    monkeypatch.setattr(evaluator, "MAX_OVERLAPPED_PIXELS", max_pixels)
    threads, composite_chunks = set(), ModelRunner.composite_chunks
    monkeypatch.setattr(
        ModelRunner,
        "composite_chunks",
        lambda *args: threads.add(threading.current_thread()) or composite_chunks(*args),
    )
    actual = measure_rows(tmp_path / "overlapped")
    assert (threads == {threading.main_thread()}) == (not max_pixels)
    assert all(row.pop("seconds") > 0 and row.pop("peak_gb") > 0 for row in (*actual, *expected))
    assert actual == expected and "warp_error" in actual[0]
    videos = [decode_video(tmp_path / name / "run" / actual[0]["video"]) for name in ("serial", "overlapped")]
    assert np.array_equal(*videos)


@pytest.mark.slow
def test_stopped_variant_samples_no_further_case(use_accelerator, tmp_path, monkeypatch):
    use_accelerator()
    cases, decode_case = [], ModelRunner.decode_case
    monkeypatch.setattr(ModelRunner, "decode_case", lambda *args: cases.append(args[1]) or decode_case(*args))
    assert len(measure_rows(tmp_path, lambda rows: "pruned")) == len(cases) == 2


def test_seconds_sums_the_stages_of_one_case(use_accelerator, tmp_path, monkeypatch):
    """Each thread has its own clock, which advances only in the analysis, the decoding, the compositing or scoring."""
    use_accelerator()
    clock = threading.local()
    fake_time = SimpleNamespace(perf_counter=lambda: getattr(clock, "seconds", 0))

    def add_duration(owner, name, seconds):
        function = getattr(owner, name)

        def call_function(*arguments):
            clock.seconds = fake_time.perf_counter() + seconds
            return function(*arguments)

        monkeypatch.setattr(owner, name, call_function)

    for module in ("analyses", "overlap", "resources"):
        monkeypatch.setattr(f"longpaint.evaluation.{module}.time", fake_time)
    add_duration(overlap.Painter, "analyze_footage", 1)
    add_duration(overlap.Painter, "decode_shots", 10)
    add_duration(ModelRunner, "composite_chunks", 100)
    add_duration(evaluator, "score_samples", 1000)
    assert [row["seconds"] for row in measure_rows(tmp_path)] == [111] * 4
