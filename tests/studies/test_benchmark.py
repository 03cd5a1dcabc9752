import json
import re
import shutil

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage
from skimage.metrics import structural_similarity
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from longpaint import Footage, LongpaintError, StudyConfig, benchmark
from longpaint.cli.main import main
from longpaint.evaluation import methods
from longpaint.models.conditioning.inputs import ConditioningInputs
from longpaint.models.loading import open_model
from longpaint.models.settings import ModelConfig
from tests import random_networks
from tests.helpers import ROOT, compute_psnr, create_box_masks, encode_video, render_scene, save_images
from tests.studies.support import create_study_config, read_rows, read_summary, read_variants, save_config

NO_LOGGING_OR_VIDEOS = {"wandb.mode": "disabled", "eval.videos": 0}


def test_reference_methods_on_every_mask_kind(tmp_path):
    masks = "interior,border,moving,small,large,small-moving,large-moving,object,subtitles,sides-25,sides-66"
    eval_settings = {"clips": 1, "frames": 5, "size": "96x64", "masks": masks}
    variants = read_variants(
        benchmark(create_study_config({"model": {}}, references="grey,telea,flow,codec", eval=eval_settings), tmp_path)
    )
    hole = {name: variant["means"]["hole_psnr"] for name, variant in variants.items()}
    assert hole["codec ceiling"] > max(hole["model"], hole["Telea"])
    assert min(hole["model"], hole["Telea"], hole["flow propagation"]) > hole["grey fill"]
    assert hole["grey fill"] == pytest.approx(variants["model"]["means"]["grey_hole_psnr"], abs=0.2)
    assert read_summary(tmp_path)["best"] != "codec ceiling"
    assert list(variants["model"]["by_mask"]) == masks.split(",")


def test_flow_fill_recovers_a_pan_without_reading_the_hole():
    texture = render_scene(1, (260, 128), "pan")[0]
    frames = np.stack([texture[:, 4 * index : 4 * index + 192] for index in range(14)])
    masks = create_box_masks(frames)
    hidden = np.where(masks[..., None], np.uint8(255), frames)

    def fill_holes(method, inputs):
        return np.stack(list(method.paint(Footage.from_arrays(inputs, masks), "", 0)))

    flow, telea = fill_holes(methods.FlowPropagation(), hidden), fill_holes(methods.Telea(), hidden)
    assert np.array_equal(flow, fill_holes(methods.FlowPropagation(), frames))
    assert compute_psnr(flow[masks], frames[masks]) > compute_psnr(telea[masks], frames[masks]) + 6


def test_clips_that_differ_only_in_suffix_are_not_exported_to_one_directory(tmp_path, capsys):
    (tmp_path / "clips").mkdir()
    for name in ("a.mkv", "a.avi"):
        encode_video(tmp_path / "clips" / name, render_scene(5, name=name))
    path = save_config(create_study_config({"a": {}}, data=tmp_path / "clips"), tmp_path)
    assert main(["benchmark", str(path), "--export", str(tmp_path / "task")]) == 2
    assert "would share one task directory" in capsys.readouterr().err
    assert not (tmp_path / "task").exists()


def test_external_results_on_an_exported_task_are_scored(tmp_path, run_cli, clip_directory):
    config = create_study_config(data=clip_directory, references="telea")
    run_cli("benchmark", save_config(config, tmp_path), "--export", tmp_path / "task")
    for task in tmp_path.glob("task/moving/*"):
        assert (task / "prompt.txt").read_text() == f"clip {task.name}"
        pairs = zip(sorted(task.glob("input/*")), sorted(task.glob("mask/*")), strict=True)
        frames = [cv2.inpaint(np.array(Image.open(a)), cv2.imread(b, 0), 3, cv2.INPAINT_TELEA) for a, b in pairs]
        save_images(tmp_path / "external" / "moving" / task.name, frames)
    config = config.updated({"variants": {"external": {"method": str(tmp_path / "external")}}})
    variants = read_variants(benchmark(config, tmp_path / "run"))
    assert variants["Telea"]["differences"]["hole_psnr"]["mean"] == pytest.approx(0, abs=0.02)
    assert "seconds" not in variants["external"]["means"]
    next(tmp_path.glob("external/moving/*/0.png")).unlink()
    with pytest.raises(LongpaintError, match="12 frames of 32x32, but the task has 13"):
        benchmark(config, tmp_path / "short")


@pytest.mark.parametrize("layout", ["DAVIS 2016", "DAVIS 2017", "YouTube-VOS"])
def test_propainter_protocol_on_each_layout(tmp_path, layout):
    size = "480p" if layout == "DAVIS 2017" else ""
    mask = Image.fromarray(create_box_masks(render_scene(1, (213, 120)))[0].astype(np.uint8)).convert("P")
    mask.putpalette([0, 0, 0, 128, 0, 0])
    options = {"data": tmp_path / "data", "variants": {}, "references": "grey", "eval.metrics": "psnr,ssim65"}
    for name in ("bear", "unlisted"):
        frame_directory = save_images(
            tmp_path / "data/JPEGImages" / size / name, render_scene(3, (213, 120), name), "{:05d}.jpg"
        )
        save_images(tmp_path / "data/Annotations" / size / name, [mask] * (2 if layout == "YouTube-VOS" else 3))
    if layout == "YouTube-VOS":  # its own annotations skip frames, so the protocol supplies masks
        options["eval.mask_folder"] = save_images(tmp_path / "test_masks" / "bear", [mask] * 3).parent
    names = tmp_path / ("test.json" if layout == "YouTube-VOS" else "val.txt")
    names.write_text(json.dumps({"bear": 3}) if layout == "YouTube-VOS" else "bear\r\n")
    config = StudyConfig.load(ROOT / "benchmarks/davis.yaml", NO_LOGGING_OR_VIDEOS | options | {"eval.names": names})
    [row] = read_rows(benchmark(config, tmp_path / "run"))

    hole = ndimage.binary_dilation(np.array(mask.resize((432, 240), Image.NEAREST)), iterations=4)
    frames = [cv2.resize(cv2.imread(path), (432, 240)) for path in sorted(frame_directory.with_name("bear").iterdir())]
    pairs = [(frame.astype(float), np.where(hole[..., None], 128.0, frame)) for frame in frames]
    ssim = [structural_similarity(*pair, data_range=255, channel_axis=2, win_size=65) for pair in pairs]
    assert float(row["psnr"]) == pytest.approx(np.mean([compute_psnr(*pair) for pair in pairs]), abs=1e-4)
    assert float(row["ssim65"]) == pytest.approx(np.mean(ssim), abs=1e-5)
    assert "Quoted from their sources" in (tmp_path / "run/report.md").read_text()


def test_edits_use_per_clip_masks_and_prompts_without_ground_truth(tmp_path, tiny_wan, clip_directory):
    data = tmp_path / "data"
    data.mkdir()
    for name in ("cat", "dog"):
        shutil.copy(f"{clip_directory}/a.mp4", data / f"{name}.mp4")
        (data / f"{name}.edit.txt").write_text(f"a {name}")
    Image.fromarray(create_box_masks(render_scene(1))[0]).save(data / "cat.mask.png")
    random_networks.save_clip(tmp_path / "clip")
    options = {"model": tiny_wan, "data": data, "sampler.steps": 1, "references": [], "eval.lpips_every": 0}
    config = StudyConfig.load(
        ROOT / "benchmarks/edits.yaml", NO_LOGGING_OR_VIDEOS | options | {"eval.weights": {"clip": f"{tmp_path}/clip"}}
    )
    with pytest.raises(LongpaintError, match=r"dog\.mp4 has no mask"):
        benchmark(config, tmp_path / "run")
    encode_video(data / "dog.mask.mkv", np.stack([create_box_masks(render_scene(13))] * 3, axis=3) * np.uint8(255))
    cat, dog = read_rows(benchmark(config, tmp_path / "run"))
    assert cat["clip_score"] != dog["clip_score"]
    assert cat["flicker"] != dog["flicker"]
    assert (cat["hole_psnr"], cat["psnr"], cat["known_psnr"]) == ("", "", "100.0")


def test_vfid_note_reports_too_few_samples(tmp_path):
    eval_settings = {"metrics": "fill,vfid", "weights": {"vfid": str(random_networks.save_i3d(tmp_path / "i3d.pt"))}}
    variants = read_variants(
        benchmark(create_study_config(references="grey,codec", eval=eval_settings), tmp_path / "run")
    )
    assert variants["grey fill"]["means"]["vfid"] > variants["codec ceiling"]["means"]["vfid"] > 0
    assert "VFID had 2 videos" in " ".join(read_summary(tmp_path / "run")["notes"])


@pytest.mark.parametrize("family", ["nano", "wan"])
def test_flops_match_torch_flop_counter(tiny_wan, family):
    model = open_model(ModelConfig(model=tiny_wan if family == "wan" else "wan-nano"))
    backbone, x = model.backbone, torch.zeros(1, 16, 3, 8, 8)
    backbone.prepare_for_painting()
    arguments = (
        x,
        torch.ones(1),
        ConditioningInputs(x, x, x == 0, x[:, :0]),
        model.get_default_conditioning(),
        ["a cat"],
        torch.eye(4),
    )
    backbone.compute_branch_velocities(*arguments)
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        _, flops = backbone.compute_branch_velocities(*arguments)
    counts = {name: sum(ops.values()) for name, ops in counter.get_flop_counts().items()}
    block_flops = sum(count for name, count in counts.items() if re.search(r"\.blocks\.\d+$", name))
    uncounted_flops = 2 * 192**2 * 4  # the value of the only key, in 4 blocks
    if family == "wan":  # the channel that weights the merged padding, for 12 queries, 2 heads and 2 blocks
        uncounted_flops = 4 * 12 * (len(model.text_features["a cat"]) + 1) * 2 * 2
    assert flops == block_flops - uncounted_flops
