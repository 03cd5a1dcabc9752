"""transformers' SAM 2: the default weights on three frames, and a tiny random model for state and loading."""

import json
import shutil

import cv2
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import Sam2VideoConfig, Sam2VideoModel

from longpaint import LongpaintError
from longpaint.media.masks import MaskFile
from longpaint.segmentation.settings import ObjectPrompt, SegmentSettings
from longpaint.segmentation.tracker import Sam2Tracker
from tests.helpers import encode_video, render_scene


@pytest.fixture(scope="module")
def tiny_sam(tmp_path_factory):
    backbone = {"hidden_size": 8, "embed_dim_per_stage": [8, 16, 32, 64], "blocks_per_stage": [1, 1, 1, 1]}
    config = Sam2VideoConfig(
        vision_config={
            "backbone_config": backbone | {"model_type": "sam2_hiera_det_model", "global_attention_blocks": []},
            "backbone_channel_list": [64, 32, 16, 8],
        },
        mask_decoder_config={"mlp_dim": 16},
        memory_attention_num_layers=1,
        memory_attention_feed_forward_hidden_size=16,
        memory_fuser_num_layers=1,
        memory_fuser_intermediate_dim=16,
        num_maskmem=3,
        max_object_pointers_in_encoder=5,
    )
    torch.manual_seed(0)
    model, directory = Sam2VideoModel(config), tmp_path_factory.mktemp("sam")
    model.mask_decoder.pred_obj_score_head.proj_out.bias.data.fill_(10)  # the object is never occluded
    model.save_pretrained(directory)
    return directory


def create_tracker(directory):
    return Sam2Tracker(SegmentSettings(model=str(directory), resolution=128), (64, 48))


@pytest.mark.filterwarnings("error::UserWarning")
def test_default_model_tracks_a_disk_in_both_directions(run_cli, tmp_path):
    frames, expected_masks = render_scene(3, (160, 96)) // 3, np.zeros((3, 96, 160), np.uint8)
    for index, mask in enumerate(expected_masks):
        cv2.circle(mask, (90 + 10 * index, 40), 20, 1, cv2.FILLED)
    frames[expected_masks > 0] = (250, 200, 30)
    video, out = encode_video(tmp_path / "in.mkv", frames), tmp_path / "masks"
    run_cli("segment", video, "--point", "100,40", "--frame", 1, "--margin", 0, "--resolution", 256, "-o", out)
    for mask, expected in zip(MaskFile(out, None, 3), expected_masks > 0, strict=True):
        assert (mask & expected).sum() / (mask | expected).sum() > 0.9


@pytest.mark.parametrize("reverse", [False, True])
def test_eviction_bounds_the_state_and_keeps_the_logits(reverse, tiny_sam):
    frames, indices = render_scene(9), range(9)[:: -1 if reverse else 1]

    def record_steps(tracker):
        logits, state_sizes = [], []

        def record_step(model, arguments, output):
            session = arguments[0]
            stores = [session.processed_frames, session.frames_tracked_per_obj[0]]
            state_sizes.append(sum(map(len, [*stores, *session.output_dict_per_obj[0].values()])))
            logits.append(output.pred_masks)

        tracker.model.register_forward_hook(record_step)
        images = ((index, tracker.resize_frame(frames[index])) for index in indices)
        list(tracker.track_objects(images, [ObjectPrompt(points=[(30, 20)], frame=indices[0])], reverse))
        return torch.cat(logits), state_sizes

    reference = create_tracker(tiny_sam)
    reference._evict_state = lambda session, index: None
    (logits, sizes), (expected_logits, reference_sizes) = map(record_steps, (create_tracker(tiny_sam), reference))
    assert logits.std() > 0
    assert torch.equal(logits, expected_logits)
    assert sizes[-3] == sizes[-1] < reference_sizes[-3] < reference_sizes[-1]


def test_objects_share_one_image_encoder_pass_under_autocast(tiny_sam):
    tracker, dtypes = create_tracker(tiny_sam), []
    tracker.uses_bfloat16 = True
    tracker.model.mask_decoder.conv_s0.register_forward_hook(lambda module, inputs, output: dtypes.append(output.dtype))
    images = enumerate(map(tracker.resize_frame, render_scene(2)))
    results = tracker.track_objects(images, [ObjectPrompt(points=[(9, 9)]), ObjectPrompt(box=(8, 8, 20, 20))], False)
    assert [masks.shape for _, masks in results] == [(2, 48, 64)] * 2
    assert dtypes == [torch.bfloat16] * 2


@pytest.mark.parametrize(
    ("defect", "expected"),
    [
        ("pickle", "has no model.safetensors"),
        ("truncated", "cannot load model"),
        ("missing weight", "do not match"),
        ("other architecture", "is not a SAM 2 video model"),
    ],
)
def test_an_unusable_model_is_refused(defect, expected, tiny_sam, tmp_path):
    directory = shutil.copytree(tiny_sam, tmp_path / "model")
    path, weights = directory / "model.safetensors", load_file(tiny_sam / "model.safetensors")
    if defect == "pickle":
        torch.save(weights, directory / "pytorch_model.bin")
        path.unlink()
    elif defect == "truncated":
        path.write_bytes(path.read_bytes()[:1000])
    elif defect == "missing weight":
        save_file(dict(list(weights.items())[1:]), path)
    else:
        (directory / "config.json").write_text(json.dumps({"model_type": "clip"}))
    with pytest.raises(LongpaintError, match=expected):
        create_tracker(directory)
