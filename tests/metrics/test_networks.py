"""Metrics with a network, against that network's own library."""

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from longpaint import LongpaintError, Sample, ScoreSettings, build_metric
from longpaint.analysis.frechet import compute_set_scores, list_bias_notes
from longpaint.metrics import i3d
from longpaint.metrics.names import METRICS
from longpaint.metrics.scoring import score_samples
from longpaint.metrics.weights import locate_weights, read_tensors
from tests.helpers import encode_video, render_scene

CPU = torch.device("cpu")
TRUTH, OTHER = (render_scene(3, (112, 56), name) for name in ("networks", "other"))
MASK = np.zeros((56, 112), bool)
MASK[14:42, 14:42] = True
RESULT = np.where(MASK[..., None], OTHER, TRUTH)


def compute_group(group, weights, results=RESULT, masks=(MASK,) * 3, raws=OTHER, truths=TRUTH, prompt="a cat"):
    samples = map(Sample, truths, results, masks, raws)
    return score_samples(samples, ScoreSettings(metrics=[group], weights=weights), [group], CPU, prompt)[group]


def to_images(frames):
    return torch.from_numpy(frames).permute(0, 3, 1, 2) / 127.5 - 1


def test_tlpips_is_the_lpips_of_consecutive_frames():
    network = build_metric("lpips", ScoreSettings(), CPU).network
    expected = float(network(to_images(RESULT[:-1]), to_images(RESULT[1:])).mean())
    assert compute_group("tlpips", {}) == {"tlpips": pytest.approx(expected, abs=1e-6)}
    assert compute_group("tlpips", {}, RESULT[:1]) == {}


def test_background_lpips_replaces_the_hole_with_the_truth(weights):
    network = build_metric("lpips_alex", ScoreSettings(weights=weights), CPU).network
    expected = float(network(to_images(np.where(MASK[..., None], TRUTH, OTHER)[:2]), to_images(TRUTH[:2])).mean())
    assert compute_group("background_lpips", weights, masks=[MASK, MASK, np.ones_like(MASK)]) == {
        "background_lpips": pytest.approx(0, abs=1e-9),
        "raw_background_lpips": pytest.approx(expected, rel=1e-4),
    }


def test_box_clip_scores_the_bounding_box_of_frames_with_a_hole(weights):
    masks = np.zeros((3, 56, 112), bool)
    masks[0, 5, 7] = masks[0, 30, 60] = masks[2, 20:23, 10:50] = True
    crops = [Image.fromarray(RESULT[0]).crop((7, 5, 61, 31)), Image.fromarray(RESULT[2]).crop((10, 20, 50, 23))]
    inputs = transformers.CLIPProcessor.from_pretrained(weights["clip"])(
        text="a cat", images=crops, return_tensors="pt"
    )
    output = transformers.CLIPModel.from_pretrained(weights["clip"])(**inputs)
    expected = 100 * (output.image_embeds @ output.text_embeds.T).mean().item()
    assert compute_group("box_clip", weights, masks=masks) == {"box_clip_score": pytest.approx(expected, abs=1e-3)}


def test_dino_scores_agree_with_transformers(weights):
    processor = transformers.ViTImageProcessor(image_mean=[0.485, 0.456, 0.406], image_std=[0.229, 0.224, 0.225])
    inputs = processor(list(RESULT), do_resize=False, return_tensors="pt")
    tokens = transformers.Dinov2Model.from_pretrained(weights["dino"])(**inputs).last_hidden_state.detach()
    patches = tokens[:, 1:].unflatten(1, (4, 8))
    hole = patches[:, 1:3, 1:3].sum((1, 2))
    assert compute_group("dino", weights) == pytest.approx(
        {
            "dino_consistency": float(torch.cosine_similarity(tokens[1:, 0], tokens[:-1, 0]).mean()),
            "dino_coherence": float(torch.cosine_similarity(hole, patches[:, :, :5].sum((1, 2)) - hole).mean()),
        },
        abs=1e-5,
    )
    assert list(compute_group("dino", weights, masks=[np.ones_like(MASK)] * 3)) == ["dino_consistency"]


def test_another_architecture_is_refused_as_dino(weights):
    with pytest.raises(LongpaintError, match="Dinov2Model"):
        compute_group("dino", {"dino": weights["clip"]})


@pytest.mark.slow
def test_real_dino_and_clip_detect_wrong_content():
    from skimage import data

    cat, coffee = (np.array(Image.fromarray(image).resize((336, 224))) for image in (data.chelsea(), data.coffee()))
    mask = np.zeros((224, 336), bool)
    mask[42:182, 84:238] = True
    wrong = np.where(mask[..., None], coffee, cat)
    right_scores, wrong_scores = (
        compute_group("dino", {}, frames, [mask] * 2, truths=[cat] * 2, raws=frames)
        | compute_group("box_clip", {}, frames, [mask] * 2, truths=[cat] * 2, raws=frames)
        for frames in ([cat, cat], [cat, wrong])
    )
    assert right_scores["dino_consistency"] == pytest.approx(1, abs=1e-5)
    assert all(wrong_scores[name] < 0.95 * right_scores[name] for name in right_scores)
    directory = locate_weights("clip", {})
    inputs = transformers.CLIPProcessor.from_pretrained(directory)(text="a cat", images=cat, return_tensors="pt")
    output = transformers.CLIPModel.from_pretrained(directory)(**inputs)
    actual = compute_group("clip", {}, [cat], [mask], [cat], [cat])["clip_score"]
    assert actual == pytest.approx(100 * (output.image_embeds @ output.text_embeds.T).item(), abs=1e-3)


def test_vfid_runs_batch_norm_in_training_mode_and_fvd_does_not(weights, tmp_path, monkeypatch):
    monkeypatch.setattr(i3d, "FVD_SIZE", (40, 40))
    tensors = read_tensors(locate_weights("vfid", weights))
    torch.save({name: value + ("running" in name) / 4 for name, value in tensors.items()}, tmp_path / "shifted.pt")
    shifted = {"vfid": str(tmp_path / "shifted.pt")}
    actual, fvd = compute_group("vfid", weights), compute_group("fvd", weights)
    assert compute_group("vfid", shifted) == actual and compute_group("fvd", shifted) != fvd
    assert np.shape(fvd["fvd_features"]) == (2, 5)
    monkeypatch.setattr(
        torch, "group_norm", lambda x, _, *affine: torch.batch_norm(x, *affine[:2], None, None, True, 0, 1e-3, False)
    )
    np.testing.assert_allclose(actual["vfid_features"], compute_group("vfid", weights)["vfid_features"], atol=1e-4)


def test_stored_vfid_features_are_reported_apart_from_new_ones():
    stored = [{"i3d": [[value], [value + 3]]} for value in (0, 1)]
    new = [{"vfid_features": [[value], [value + 2]], "fvd_features": [[value] * 2] * 2} for value in (0, 1)]
    assert compute_set_scores(stored + new, METRICS) == pytest.approx({"vfid": 4, "vfid_v1": 9, "fvd": 0})
    assert [note.partition(", which")[0] for note in list_bias_notes([new[:1], new])] == [
        "FVD had 2 videos for 2 features"
    ]


@pytest.mark.parametrize(
    ("flags", "hint"),
    [(["fvd"], "benchmark"), (["box_clip"], "--prompt"), (["background_lpips"], "--mask")],
)
def test_score_refuses_a_metric_that_lacks_its_input(run_refused, tmp_path, flags, hint):
    video = encode_video(tmp_path / "video.mkv", TRUTH)
    assert hint in run_refused("score", video, video, "--metrics", *flags)
