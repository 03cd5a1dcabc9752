import numpy as np
import pytest
import torch

from longpaint import Footage, PaintConfig, open_painter
from longpaint.core.progress import ignore_progress
from longpaint.data.masks import build_mask_generator
from longpaint.data.scenes import Scene
from longpaint.media.interpolation import interpolate_hole
from longpaint.models.geometry import LatentGeometry
from longpaint.models.loading import open_model
from longpaint.models.lora.adapter import Adapter, AdapterRecord
from longpaint.models.settings import ModelConfig
from longpaint.pipeline.canvas import Canvas
from longpaint.pipeline.stages import analyze
from longpaint.pipeline.stages.composite import PaintedFrame
from longpaint.pipeline.tiles import Tiling
from tests.helpers import compute_psnr, create_box_masks, paint_arrays, render_scene

GEOMETRY = LatentGeometry(time_stride=4, space_stride=8, channels=16, patch_size=2)
SMALL_SAMPLER = {"sampler.steps": 2, "sampler.window": 9, "sampler.overlap": 4}


def find_shots(frames, masks):
    footage = Footage.from_arrays(frames, masks)
    canvas = Canvas.from_size(footage.size, (224, 128), GEOMETRY.token_size)
    return list(
        analyze.find_shots(analyze.AnalyzedFootage(footage, canvas, [], None), GEOMETRY, True, None, ignore_progress)
    )


@pytest.mark.parametrize(
    ("length", "size"), [(1, (64, 48)), (2, (1, 1)), (4, (33, 17)), (23, (50, 71)), (7, (641, 359))]
)
def test_any_shape_preserves_frame_count_and_known_pixels(length, size):
    frames = np.random.default_rng(0).integers(0, 256, (length, size[1], size[0], 3), np.uint8)
    masks = create_box_masks(frames)
    result = paint_arrays(frames, masks, SMALL_SAMPLER)
    assert result.shape == frames.shape
    assert np.array_equal(result[~masks], frames[~masks])
    assert not np.array_equal(result[masks], frames[masks])


@pytest.mark.parametrize("conditioning", ["default", "none", "in-place", "masked-latent", "wan", "vace"])
def test_pixels_under_the_mask_cannot_change_the_result(conditioning, tmp_path, tiny_wan, tiny_vace):
    settings = {**SMALL_SAMPLER, "size": "48x32", "sampler.windows": "adaptive"}
    if conditioning in ("wan", "vace"):
        settings["model"] = tiny_wan if conditioning == "wan" else tiny_vace
    elif conditioning in ("default", "none"):
        settings["adapter"] = conditioning
    else:
        settings["adapter"] = tmp_path / "adapter"
        Adapter(AdapterRecord(conditioning, 0, open_model(ModelConfig()).identity), {}).save(settings["adapter"])
    frames, rng = render_scene(14, (101, 67)), np.random.default_rng(1)
    masks = np.stack(
        list(map(build_mask_generator("train.masks", "moving").create_sequence((101, 67), rng), range(14)))
    )
    tampered = np.where(masks[..., None], 255 * (np.arange(14) > 6)[:, None, None, None], frames).astype(np.uint8)
    assert np.array_equal(paint_arrays(frames, masks, settings), paint_arrays(tampered, masks, settings))


def test_pretrained_model_beats_gray_fill_without_edge_matching():
    gains = []
    for index in range(4):
        frames = render_scene(17, (224, 128), f"held out {index}")
        masks = create_box_masks(frames)
        gains.append(
            compute_psnr(paint_arrays(frames, masks, {"edges": "paste"})[masks], frames[masks])
            - compute_psnr(frames[masks], 127.5)
        )
    assert np.mean(gains) > 3


@pytest.mark.parametrize("solver", ["euler", "heun", "rk4"])
def test_known_latents_are_preserved_without_an_adapter(solver):
    frames = render_scene(9, (128, 64))
    masks = np.zeros((64, 128), bool)
    masks[:, -16:] = True
    decoded = paint_arrays(frames, masks, {"adapter": "none", "sampler.solver": solver}, "decoded")
    codec = open_model(ModelConfig()).codec
    expected = codec.decode(codec.encode(torch.from_numpy(frames).permute(3, 0, 1, 2)[None] / 127.5 - 1)[0])[0]
    np.testing.assert_allclose(decoded[:, :, :80], expected[0].permute(1, 2, 3, 0).clamp(-1, 1)[:, :, :80], atol=1e-4)


def test_noise_depends_on_the_seed_and_not_the_window():
    frames = render_scene(9)
    first, wider, reseeded = (
        paint_arrays(frames, create_box_masks(frames), s) for s in ({}, {"sampler.window": 41}, {"seed": 1})
    )
    assert np.array_equal(first, wider)
    assert not np.array_equal(first, reseeded)


@pytest.mark.parametrize("frame", range(6))
def test_a_hole_of_one_frame_is_painted(frame):
    frames = np.full((6, 48, 64, 3), (200, 40, 40), np.uint8)
    masks = create_box_masks(frames) & (np.arange(6) == frame)[:, None, None]
    result = paint_arrays(np.where(masks[..., None], np.uint8(0), frames), masks)
    assert compute_psnr(result[masks], frames[masks]) > compute_psnr(frames[masks], 127.5) + 6


def test_added_frames_resemble_the_nearest_known_one():
    frames = np.stack([np.full((80, 128, 3), (40 + 3 * index, 90, 200), np.uint8) for index in range(21)])
    with open_painter() as painter:
        footage = Footage.from_arrays(frames, np.zeros((80, 128), bool)).extended(6, 6)
        result = [frame.result for frame in painter.paint(footage)]
    for end in (0, -1):
        assert np.abs(result[end].mean((0, 1)) - frames[end, 0, 0]).max() < 15  # the ends are 60 apart


def test_cuts_are_found_but_flashes_and_fast_pans_are_not():
    a, b = render_scene(10, name="a"), render_scene(11, name="b")
    assert [shot.frames for shot in find_shots(np.concatenate([a, b]), create_box_masks(a)[0])] == [
        range(10),
        range(10, 21),
    ]
    flashed = a.copy()
    flashed[5] = 255
    pan = np.stack([np.roll(a[0], 9 * index, axis=1) for index in range(12)])
    assert [len(find_shots(frames, create_box_masks(a)[0])) for frames in (flashed, pan)] == [1, 1]


def test_shots_are_painted_independently():
    a, b, c = (render_scene(10, name=name) for name in "abc")
    first_result, second_result = (
        paint_arrays(np.concatenate([first, b]), create_box_masks(a)[0], SMALL_SAMPLER) for first in (a, c)
    )
    assert np.array_equal(first_result[10:], second_result[10:])
    joined = [
        paint_arrays(np.concatenate([first, b]), create_box_masks(a)[0], {**SMALL_SAMPLER, "cuts": False})
        for first in (a, c)
    ]
    assert not np.array_equal(joined[0][10:], joined[1][10:])


def test_activity_increases_with_motion_detail_and_mask_change():
    static_frames = np.repeat(render_scene(1), 9, axis=0)
    masks = create_box_masks(static_frames)
    rolled = [
        np.stack([np.roll(item, 3 * index, axis=1) for index, item in enumerate(stack)])
        for stack in (static_frames, masks)
    ]

    def compute_mean_activity(frames, masks):
        return np.mean(find_shots(frames, masks)[0].activity)

    assert (
        0
        == compute_mean_activity(static_frames * 0, masks)
        < compute_mean_activity(static_frames, masks)
        < compute_mean_activity(rolled[0], masks) - 0.1
    )
    assert compute_mean_activity(static_frames, rolled[1]) > compute_mean_activity(static_frames, masks) + 0.1


def test_edge_matching_removes_the_color_discontinuity():
    """The decoded image is the truth plus a color cast that varies across the frame."""
    truth, mask = np.full((96, 160, 3), (90, 120, 150), np.uint8), np.zeros((96, 160), bool)
    mask[:, 100:] = True
    color_cast = np.linspace(0.1, 0.3, 96, dtype=np.float32)[:, None, None]
    canvas = Canvas.from_size((160, 96), (160, 96), GEOMETRY.token_size)
    [frame] = canvas.read_frames(Footage.from_arrays(truth[None], mask))
    decoded = truth / np.float32(127.5) - 1 + color_cast
    matched, pasted = (PaintedFrame(frame, canvas, decoded, mask | True, match).result for match in (True, False))
    assert np.abs(matched[:, 100] - truth[:, 100].astype(int)).max() <= 1
    assert (pasted[:, 100] - truth[:, 100]).min() > 12


def test_flat_color_is_outpainted_without_a_discontinuity():
    frames, mask = np.full((5, 128, 224, 3), (30, 90, 220), np.uint8), np.zeros((128, 224), bool)
    mask[:, 156:] = True
    result = paint_arrays(frames, mask)
    assert np.abs(result[:, :, 156].mean((0, 1)) - (30, 90, 220)).max() < 2


def test_hole_interpolation_preserves_known_values_and_approximates_a_ramp():
    values = np.broadcast_to(np.linspace(0, 1, 50, dtype=np.float32)[:, None], (31, 50, 3)).copy()
    known = np.ones((31, 50), bool)
    known[5:25, 15:35] = False
    filled = interpolate_hole(values, known)
    np.testing.assert_allclose(filled[known], values[known], atol=1e-6)
    assert np.abs(filled - values).max() < 0.15
    assert not interpolate_hole(values, known & False).any()


def test_zero_latent_padding_encodes_only_the_known_box(tiny_wan, monkeypatch):
    model, recorded_latents = open_model(ModelConfig(model=tiny_wan)), []
    monkeypatch.setattr(
        model.backbone,
        "compute_branch_velocities",
        lambda x, sigma, inputs, *_: (recorded_latents.append(inputs.masked_latents) or x, 0),
    )
    frames, mask = render_scene(5), np.ones((48, 64), bool)
    mask[8:40, 16:48] = False
    paint_arrays(frames, mask, {"padding": "zero-latents", "sampler.steps": 1}, model=model)
    inside = model.codec.encode(torch.from_numpy(frames[:, 8:40, 16:48]).permute(3, 0, 1, 2)[None] / 127.5 - 1)[0]
    torch.testing.assert_close(recorded_latents[0], torch.nn.functional.pad(inside, (2, 2, 1, 1)))


@pytest.mark.parametrize("size", [(224, 128), (240, 128), (448, 256), (16, 4000), (1920, 1088)])
def test_tiles_cover_the_canvas_and_blend_exactly(size):
    tiling, latents = Tiling.from_size(size, (224, 128), GEOMETRY), torch.randn(1, 2, 1, size[1] // 8, size[0] // 8)
    assert max(tile.width * tile.height for tile in tiling.tiles) * 64 <= 1.25 * 224 * 128
    torch.testing.assert_close(tiling.blend_tiles(lambda tile: tile.crop_tensor(latents)), latents)


def test_tiled_paint_beats_gray_fill():
    frames = render_scene(5, (448, 256), "tiles")
    masks = create_box_masks(frames)
    result = paint_arrays(frames, masks, {"size": "448x256", "tile": "288x160"})
    assert compute_psnr(result[masks], frames[masks]) > compute_psnr(frames[masks], 127.5) + 2


def test_device_tensor_sizes_are_independent_of_video_length(monkeypatch):
    model, shapes = open_model(ModelConfig()), {}

    def record_input_sizes(owner, name):
        call = getattr(owner, name)
        monkeypatch.setattr(
            owner, name, lambda x, *arguments: shapes[length].add((name, x.numel())) or call(x, *arguments)
        )

    (
        record_input_sizes(model.codec, "encode"),
        record_input_sizes(model.codec, "decode"),
        record_input_sizes(model.backbone, "compute_branch_velocities"),
    )
    for length in (45, 130):
        shapes[length] = set()
        clip, mask = Scene("long", length, (224, 128)), create_box_masks(render_scene(1, (224, 128)))[0]
        footage = Footage(lambda clip=clip: clip, lambda n=length, mask=mask: [mask] * n, clip.size, length)
        with open_painter(PaintConfig(prefill="none").updated({"sampler.steps": 1}), model) as painter:
            assert sum(1 for _ in painter.paint(footage)) == length
    for name in ("encode", "decode", "compute_branch_velocities"):
        assert len({max(size for key, size in sizes if key == name) for sizes in shapes.values()}) == 1


def test_offloading_does_not_change_the_result(tiny_vace):
    frames = render_scene(5, (32, 32))
    results = [
        paint_arrays(frames, create_box_masks(frames), {**SMALL_SAMPLER, "model": tiny_vace, "offload": offload})
        for offload in (False, True)
    ]
    assert np.array_equal(*results)
