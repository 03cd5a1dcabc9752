import numpy as np
import pytest
from PIL import Image

from longpaint import LongpaintError, PaintConfig, Sampler, paint
from longpaint.pipeline import checkpoint
from longpaint.sampling.solvers import Heun
from tests.helpers import create_box_masks, decode_video, encode_video, kill_when, render_scene, save_images

FRAMES = render_scene(10, (67, 45))
MASKS = create_box_masks(FRAMES)


@pytest.fixture
def video(tmp_path):
    return encode_video(tmp_path / "in put.mkv", FRAMES)


@pytest.fixture
def mask(tmp_path):
    Image.fromarray(MASKS[0]).save(tmp_path / "mask.png")
    return tmp_path / "mask.png"


def find_changed_pixels(path):
    return (decode_video(path) != FRAMES).any(axis=(0, 3))


def test_inpainting_changes_only_masked_pixels(run_cli, video, mask, tmp_path):
    run_cli("paint", video, "--mask", mask, "-o", tmp_path / "out.mkv")
    assert np.array_equal(find_changed_pixels(tmp_path / "out.mkv"), MASKS[0])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in put.mkv", "mask.png", "out.mkv"]


def test_16_bit_input_preserves_known_pixels(tmp_path):
    frames = FRAMES.astype(np.uint16) * 256 + 77
    out = paint(encode_video(tmp_path / "in.mkv", frames, pix_fmt="gbrp16le"), tmp_path / "out.mkv", box=(8, 8, 8, 8))
    result = decode_video(out, "rgb48le")
    assert np.array_equal(result[:, 16:], frames[:, 16:])
    assert np.abs(result.astype(int) - frames)[:, 8:16, 8:16].mean() < 0.2 * 65535


@pytest.mark.parametrize(
    ("flags", "shape", "source_slice"),
    [
        (["--pad", "1,2,3,4"], (10, 51, 71), np.s_[:, 2:47, 1:68]),
        (["--aspect", "1:1"], (10, 67, 67), np.s_[:, 11:56]),
        (["--extend", "3,6"], (19, 45, 67), np.s_[3:13]),
    ],
)
def test_outpainting_in_space_and_time(run_cli, video, tmp_path, flags, shape, source_slice):
    run_cli("paint", video, *flags, "-o", tmp_path / "out.mkv")
    result = decode_video(tmp_path / "out.mkv")
    assert result.shape[:3] == shape
    assert np.array_equal(result[source_slice], FRAMES)
    assert result[0, 0, 0].any() and result[-1, -1, -1].any()


def test_grow_feather_and_invert(video, tmp_path):
    region = np.zeros((45, 67), bool)
    region[20:30, 20:30] = True
    assert np.array_equal(
        find_changed_pixels(paint(video, tmp_path / "a.mkv", box="20,20,10,10", invert=True)), ~region
    )
    assert np.flatnonzero(
        find_changed_pixels(paint(video, tmp_path / "b.mkv", box="20,20,10,10", grow=4))[25]
    ).tolist() == [*range(16, 34)]
    hard, soft = (
        decode_video(tmp_path / "b.mkv"),
        decode_video(paint(video, tmp_path / "c.mkv", box="20,20,10,10", feather=4)),
    )
    assert np.array_equal(soft[:, region], hard[:, region])
    np.testing.assert_allclose(soft[:, 25, 16], 0.25 * hard[:, 25, 16] + 0.75 * FRAMES[:, 25, 16], atol=0.51)


def test_empty_mask_copies_the_input_with_a_warning(run_cli, video, tmp_path):
    Image.new("L", (67, 45)).save(tmp_path / "empty.png")
    assert "mask is empty" in run_cli("paint", video, "--mask", tmp_path / "empty.png", "-o", tmp_path / "out.mkv").err
    assert np.array_equal(decode_video(tmp_path / "out.mkv"), FRAMES)


def test_unused_prompt_causes_a_warning(run_cli, video, mask, tmp_path):
    assert (
        "reads no text" in run_cli("paint", video, "--mask", mask, "--prompt", "{a: cat}", "-o", tmp_path / "o.mp4").err
    )


def test_strategy_objects_match_the_equivalent_config(video, mask, tmp_path):
    named = paint(
        video,
        tmp_path / "a.mkv",
        PaintConfig().updated({"sampler": {"solver": "heun", "steps": 2, "window": 9, "shift": 2}}),
        mask=mask,
    )
    objects = paint(
        video, tmp_path / "b.mkv", mask=mask, sampler=Sampler(steps=2, window=3, overlap=1, shift=2, solver=Heun())
    )
    assert np.array_equal(decode_video(named), decode_video(objects))


def test_overwrite_is_required_and_never_replaces_an_input(run_cli, run_refused, video, mask, tmp_path):
    out, frames = tmp_path / "out.mp4", save_images(tmp_path / "frames", FRAMES)
    out.write_text("a finished result")
    assert "--overwrite" in run_refused("paint", video, "--mask", mask, "-o", out)
    assert out.read_text() == "a finished result"
    assert "input" in run_refused("paint", video, "--mask", mask, "-o", video, "--overwrite")
    assert "input" in run_refused("paint", frames, "--mask", mask, "-o", frames, "--overwrite")
    assert "input" in run_refused("paint", video, "--mask", mask, "-o", tmp_path, "--overwrite")
    run_cli("paint", video, "--mask", mask, "-o", out, "--overwrite")
    run_cli("paint", save_images(tmp_path / "source", FRAMES), "--mask", mask, "-o", frames, "--overwrite")
    assert len(decode_video(out)) == len(list(frames.iterdir())) == 10


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "nothing to paint"),
        (["--mask", "missing.png"], "missing.png does not exist"),
        (["--box", "60,0,20,20"], "not inside the 67x45"),
        (["--pad", "1,2"], "pad"),
        (["--aspect", "wide"], "16:9"),
        (["--pad", "8192,0,0,0"], "limit"),
        (["--extend", "0,999999999"], "from 0 to 200,000"),
        (["--aspect", "2", "--model", "wan-nanoo"], "no 'wan-nanoo'"),
        (["--aspect", "2", "--adapter", "missing"], "missing is not a file"),
        (["--aspect", "2", "--sampler.overlap", "99"], "sampler.overlap"),
        (["--aspect", "2", "--sampler.steps", "0"], "sampler.steps"),
        (["--aspect", "2", "--sampler.solver", "huen"], "'heun'"),
        (["--aspect", "2", "--steps", "3"], "'--sampler.steps'"),
        (["--aspect", "2", "--device", "cuda:99"], "device"),
        (["--aspect", "2", "--prompts", "{50: late}", "--model", "WAN"], "frame 50"),
    ],
)
def test_invalid_input_gives_a_one_line_error_and_no_output(run_refused, video, tmp_path, tiny_wan, flags, cause):
    flags = [tiny_wan if flag == "WAN" else flag for flag in flags]
    assert cause in run_refused("paint", video, *flags, "-o", tmp_path / "out.mp4")
    assert list(tmp_path.iterdir()) == [video]


@pytest.mark.slow
def test_a_killed_paint_resumes_to_the_same_result(run_cli, tmp_path):
    video = encode_video(tmp_path / "in.mkv", render_scene(60))
    command = ["paint", video, "--box", "8,8,40,30", "--sampler.solver", "unipc", "--sampler.steps", "80", "-o"]
    kill_when([*command, tmp_path / "out.mkv"], lambda: any(tmp_path.glob(".out.mkv.resume/*.safetensors")))
    assert not (tmp_path / "out.mkv").exists()
    assert "Resuming" in run_cli(*command, tmp_path / "out.mkv").err
    run_cli(*command, tmp_path / "uninterrupted.mkv")
    assert np.array_equal(decode_video(tmp_path / "out.mkv"), decode_video(tmp_path / "uninterrupted.mkv"))
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize("change", [{}, {"seed": 1}, {"box": "8,8,21,21"}])
def test_checkpoint_is_reused_only_for_unchanged_inputs(video, tmp_path, monkeypatch, change):
    monkeypatch.setattr(checkpoint, "MIN_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(checkpoint, "MAX_TIME_FRACTION", 1e9)
    evaluation_counts = []

    def raise_interrupt(stage, done, total):
        if stage == "sampling" and done == 3:
            raise KeyboardInterrupt

    config = PaintConfig().updated({"sampler.steps": 4})
    with pytest.raises(KeyboardInterrupt):
        paint(video, tmp_path / "out.mkv", config, box="8,8,20,20", progress=raise_interrupt)
    options = {"config": config.updated({"seed": change.get("seed", 0)}), "box": change.get("box", "8,8,20,20")}
    paint(
        video,
        tmp_path / "out.mkv",
        **options,
        progress=lambda stage, done, _: stage == "sampling" and evaluation_counts.append(done),
    )
    assert evaluation_counts[0] == (1 if change else 3)
    assert np.array_equal(
        decode_video(tmp_path / "out.mkv"), decode_video(paint(video, tmp_path / "uninterrupted.mkv", **options))
    )


def test_shot_exceeding_host_memory_is_refused(video, tmp_path, monkeypatch):
    monkeypatch.setattr("longpaint.pipeline.stages.denoise.LATENT_COPY_COUNT", 10**12)
    with pytest.raises(LongpaintError, match="GB of memory"):
        paint(video, tmp_path / "out.mkv", box="8,8,8,8")
    assert list(tmp_path.iterdir()) == [video]
