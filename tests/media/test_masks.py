import cv2
import numpy as np
import pytest
from PIL import Image

from longpaint import LongpaintError
from longpaint.media.masks import MaskFile, dilate_mask
from tests.helpers import encode_video, render_scene, save_images

SIZE = (64, 48)
HOLE = np.hypot(*(np.mgrid[:48, :64] - np.array([20, 30])[:, None, None])) < 12
DAVIS_PALETTE = [0, 0, 0, 128, 0, 0, 0, 128, 0]
PURPLE, YELLOW, RED, WHITE = [68, 1, 84], [253, 231, 36], [255, 0, 0], [255, 255, 255]


def create_two_color_image(inside, outside):
    return Image.fromarray(np.where(HOLE[..., None], inside, outside).astype(np.uint8).squeeze())


def create_palette_image(ids, colors):
    image = Image.fromarray(ids.astype(np.uint8))
    image.putpalette(colors)
    return image


def read_masks(path, frames=1, size=SIZE, ids=()):
    return np.stack(list(MaskFile(path, size, frames, ids)))


IMAGES = {
    "0-255.png": create_two_color_image([255], [0]),
    "0-1.png": create_two_color_image([1], [0]),
    "1-bit.png": Image.fromarray(HOLE),
    "16-bit.png": Image.fromarray(HOLE.astype(np.uint16) * 65535),
    "16-bit 0-1.png": Image.fromarray(HOLE.astype(np.uint16)),
    "float.tif": Image.fromarray(HOLE.astype(np.float32)),
    "limited range.png": create_two_color_image([235], [16]),
    "blue.BMP": create_two_color_image([0, 0, 255], [0, 0, 0]),
    "opaque.png": create_two_color_image([255, 255, 255, 255], [0, 0, 0, 255]),
    "black strokes.png": create_two_color_image([0, 0, 0, 255], [0, 0, 0, 0]),
    "alpha only.png": create_two_color_image([255, 255, 255, 255], [255, 255, 255, 0]),
    "davis.png": create_palette_image(HOLE, DAVIS_PALETTE),
    "white first.png": create_palette_image(~HOLE, [255, 255, 255, 0, 0, 0]),
    "compressed.jpg": create_two_color_image([255], [0]),
    "viridis.png": create_two_color_image(YELLOW, PURPLE),
    "viridis palette.png": create_palette_image(HOLE, PURPLE + YELLOW),
    "jet.png": create_two_color_image([128, 0, 0], [0, 0, 128]),
    "red on white.png": create_two_color_image(RED, WHITE),
    "blue on white.png": create_two_color_image([0, 0, 255], WHITE),
    "white on green.png": create_two_color_image(WHITE, [0, 177, 64]),
    "white on dark gray.png": create_two_color_image([255], [40]),
    "white on gray.png": create_two_color_image([255], [128]),
    "translucent white.png": create_two_color_image([*WHITE, 128], [0, 0, 0, 255]),
    "translucent background.png": create_two_color_image([*WHITE, 255], [*WHITE, 100]),
    "one frame.gif": create_two_color_image([255], [0]),
}


@pytest.mark.parametrize("name", IMAGES)
def test_all_mask_encodings_decode_to_the_same_mask(tmp_path, name):
    IMAGES[name].save(tmp_path / name)
    assert np.array_equal(read_masks(tmp_path / name, frames=3), [HOLE] * 3)


@pytest.mark.parametrize("alpha", [254, 200, 0])
@pytest.mark.parametrize("name", ["0-255.png", "viridis.png", "red on white.png"])
def test_one_transparent_pixel_does_not_select_the_alpha_channel(tmp_path, name, alpha):
    rgba = np.array(IMAGES[name].convert("RGBA"))
    rgba[0, 0, 3] = alpha
    Image.fromarray(rgba).save(tmp_path / "m.png")
    assert np.array_equal(read_masks(tmp_path / "m.png")[0], HOLE)


@pytest.mark.parametrize("mask", [HOLE, ~HOLE])
def test_cutout_of_a_photo_uses_the_alpha_channel(tmp_path, mask):
    Image.fromarray(np.dstack([render_scene(1)[0], mask * np.uint8(255)])).save(tmp_path / "m.png")
    assert np.array_equal(read_masks(tmp_path / "m.png")[0], mask)


def test_colormap_zero_is_the_background_at_any_area(tmp_path):
    create_two_color_image(PURPLE, YELLOW).save(tmp_path / "m.png")
    assert np.array_equal(read_masks(tmp_path / "m.png")[0], ~HOLE)


@pytest.mark.parametrize(("inside", "outside"), [(YELLOW, PURPLE), (RED, WHITE)])
def test_compressed_color_mask_may_start_with_an_empty_frame(tmp_path, inside, outside):
    frames = [np.asarray(create_two_color_image(color, outside)) for color in (outside, inside, outside)]
    masks = read_masks(encode_video(tmp_path / "m.mp4", frames, "libx264", "yuv420p"), 3)
    assert not masks[[0, 2]].any()
    assert (masks[1] != HOLE).sum() < 0.05 * HOLE.sum()


def test_ambiguous_masks_are_refused_with_the_cause(tmp_path):
    halves = np.where(np.arange(64)[:, None] < 32, RED, [0, 0, 255]).astype(np.uint8)[None].repeat(48, 0)
    plot = np.array(IMAGES["viridis.png"])
    plot[:6] = plot[-6:] = plot[:, :8] = plot[:, -8:] = WHITE
    letterboxed = np.array(IMAGES["opaque.png"])
    letterboxed[:5, :, 3] = 0
    for image, cause in [
        (halves, r"\(255, 0, 0\)"),
        (plot, r"\(68, 1, 84\)"),
        (letterboxed, "10% of it is transparent"),
    ]:
        Image.fromarray(image).save(tmp_path / "m.png")
        with pytest.raises(LongpaintError, match=f"ambiguous.*{cause}"):
            read_masks(tmp_path / "m.png")


def test_soft_edges_are_thresholded_at_half_intensity(tmp_path):
    Image.fromarray(cv2.GaussianBlur(HOLE * np.uint8(255), (0, 0), 2)).save(tmp_path / "soft.png")
    assert (read_masks(tmp_path / "soft.png") != HOLE).sum() < 0.05 * HOLE.sum()


@pytest.mark.parametrize(
    ("name", "codec", "pix_fmt"),
    [("m.mp4", "libx264", "yuv420p"), ("m.mov", "png", "rgba"), ("m.webm", "libvpx-vp9", "yuva420p")],
)
def test_mask_video_is_matched_by_frame_index(tmp_path, name, codec, pix_fmt):
    masks = np.stack([np.roll(HOLE, 4 * index, 1) & (index != 2) for index in range(5)])
    frames = np.stack([masks * np.uint8(255)] * 3, axis=-1)
    if pix_fmt != "yuv420p":
        frames = np.concatenate([np.full_like(frames, 255), frames[..., :1]], axis=-1)
    assert np.array_equal(read_masks(encode_video(tmp_path / name, frames, codec, pix_fmt, fps=7), frames=5), masks)


def test_noise_in_an_empty_frame_is_not_masked(tmp_path):
    noise = np.random.default_rng(0).integers(0, 4, HOLE.shape, np.uint8)
    assert np.array_equal(
        read_masks(save_images(tmp_path / "m", [noise, IMAGES["0-255.png"]]), 2), [HOLE & False, HOLE]
    )


@pytest.mark.parametrize("kind", ["palette", "labels"])
def test_ids_select_objects(tmp_path, kind):
    ids = HOLE.astype(np.uint8)
    ids[:5] = 2
    (create_palette_image(ids, DAVIS_PALETTE) if kind == "palette" else Image.fromarray(ids)).save(tmp_path / "m.png")
    assert np.array_equal(read_masks(tmp_path / "m.png")[0], ids > 0)
    assert np.array_equal(read_masks(tmp_path / "m.png", ids=[2])[0], ids == 2)
    with pytest.raises(LongpaintError, match="no object 3"):
        read_masks(tmp_path / "m.png", ids=[3])


def test_resizing_preserves_every_masked_pixel(tmp_path):
    single_pixel = np.zeros((480, 854), bool)
    single_pixel[100, 300] = True
    Image.fromarray(single_pixel).save(tmp_path / "m.png")
    assert read_masks(tmp_path / "m.png", size=(432, 240))[0, 50, 151]
    IMAGES["0-255.png"].save(tmp_path / "m.png")
    assert np.array_equal(read_masks(tmp_path / "m.png", size=(128, 96))[0], HOLE.repeat(2, 0).repeat(2, 1))


def test_shape_mismatch_error_names_both_shapes(tmp_path):
    directory = save_images(tmp_path / "m", [HOLE] * 3)
    with pytest.raises(LongpaintError, match=r"64x48.*64x64"):
        read_masks(directory, 3, (64, 64))
    with pytest.raises(LongpaintError, match=r"3 frames.*has 4"):
        read_masks(directory, 4)


def test_dilation_uses_euclidean_distance():
    dot = np.zeros((21, 21), bool)
    dot[10, 10] = True
    assert np.array_equal(dilate_mask(dot, 5), np.hypot(*(np.mgrid[:21, :21] - 10)) <= 5)
    assert not dilate_mask(dot & False, 5).any()
