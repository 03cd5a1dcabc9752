import json
import zlib

import numpy as np
import pytest
from PIL import Image

from longpaint import LongpaintError
from longpaint.core.config_files import read_yaml
from longpaint.data.clips import load_clips
from tests.helpers import encode_video, save_images

CODECS = {".vob": "mpeg2video", ".mxf": "mpeg2video", ".ogv": "libvpx"}


def write_files(directory, *names, masks=(), texts=None):
    """A name that ends in / is a directory of frames. Every clip has different content."""
    for name in (*names, *masks):
        (path := directory / name).parent.mkdir(parents=True, exist_ok=True)
        frames = np.random.default_rng(zlib.crc32(name.encode())).integers(0, 256, (3, 32, 32, 3), np.uint8)
        if name in masks:
            frames[:], frames[:, 8:24, 8:24] = 0, 255
        if name.endswith("/"):
            save_images(path, frames)
        elif path.suffix == ".png":
            Image.fromarray(frames[0]).save(path)
        else:
            encode_video(path, frames, CODECS.get(path.suffix, "libx264"), "yuv420p", 25)
    for name, text in (texts or {}).items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return directory


def read_captions(directory, **arguments):
    return {clip.name: clip.caption for clip in load_clips(directory, **arguments)}


def read_summary(directory):
    summaries = []
    load_clips(directory, report_summary=summaries.append)
    return summaries[0].replace(str(directory), "data").splitlines()


def test_broadcast_and_camera_extensions_are_clips(tmp_path):
    names = [f"a.{suffix}" for suffix in ("3gp", "flv", "h264", "m2ts", "mxf", "ogv", "ts", "vob")]
    write_files(tmp_path, *names, texts={"script.ts": "export const a = 1;"})
    assert [(clip.name, len(clip)) for clip in load_clips(tmp_path)] == [(name, 3) for name in names]


@pytest.mark.parametrize(
    ("clip", "mask", "derived"),
    [
        ("x.mp4", "x_mask.mp4", "x_masked.mp4"),
        ("x.mp4", "Mask-x.png", None),
        ("x.mp4", "masks/x.mp4", None),
        ("x/orig.mp4", "x/mask.mp4", "x/cropped.mp4"),
        ("x/beach.mp4", "x/mask.png", None),
        ("src_video-1.mp4", "src_mask-1.mp4", None),
        ("videos/x.mp4", "masks/x.mp4", "masked_videos/x.mp4"),
        ("x/frames/", "x/masks/", None),
        ("x/", "x/masks/", None),
        ("x/", "x_mask/", None),
        ("mask_data/x.mp4", "mask_data/x_mask.mp4", None),
        ("DAVIS/JPEGImages/480p/x/", "DAVIS/Annotations/480p/x/", None),
        ("davis/JPEGImages_432_240/x/", "davis/test_masks/x/", None),
    ],
)
def test_masks_are_paired_with_clips_and_are_not_clips(tmp_path, clip, mask, derived):
    write_files(tmp_path, clip, *filter(None, [derived]), masks=[mask])
    assert [(each.name, each.mask) for each in load_clips(tmp_path)] == [(clip.rstrip("/"), tmp_path / mask)]


def test_directory_of_mask_images_has_one_mask_per_clip(tmp_path):
    write_files(tmp_path, "videos/a.mp4", "videos/b.mp4", masks=["masks/a.png", "masks/b.png"])
    assert [clip.mask.name for clip in load_clips(tmp_path)] == ["a.png", "b.png"]
    assert not any("Skipped" in line for line in read_summary(tmp_path))


def test_footage_with_a_role_word_in_its_path_is_a_clip(tmp_path):
    names = ["1.mp4", "1_cropped.mp4", "man_in_mask.mp4", "masked_dancer.mp4", "mask/1.mp4", "no_mask/1.mp4"]
    assert list(read_captions(write_files(tmp_path, *names))) == names


def test_flat_footage_below_a_directory_with_a_mask_word_is_a_clip(tmp_path):
    assert list(read_captions(write_files(tmp_path, masks=["mask_study/title.mp4"]))) == ["mask_study/title.mp4"]


def test_masks_among_frames_are_refused(tmp_path):
    with pytest.raises(LongpaintError, match=r"mixes frames with masks such as 0_mask\.png"):
        load_clips(write_files(tmp_path, "x/", masks=["x/0_mask.png"]))


def test_propainter_layout_is_recognized(tmp_path):
    write_files(tmp_path, "JPEGImages_432_240/a/", "JPEGImages_432_240/b/", masks=["test_masks/b/"])
    (names_file := tmp_path / "test.json").write_text('{"b": 3}')
    [clip] = load_clips(tmp_path, names_file=str(names_file))
    assert (clip.name, clip.mask) == ("b", tmp_path / "test_masks/b")


def test_equal_stems_in_different_directories_stay_distinct(tmp_path):
    table = "video,prompt\na/x.mp4,first\nb/x.mp4,second\n"
    write_files(tmp_path, "a/x.mp4", "b/x.mp4", texts={"metadata.csv": table, "path.txt": "b\\x", "stem.txt": "x"})
    assert read_captions(tmp_path) == {"a/x.mp4": "first", "b/x.mp4": "second"}
    assert read_captions(tmp_path, names_file=str(tmp_path / "path.txt")) == {"b/x.mp4": "second"}
    with pytest.raises(LongpaintError, match=r"eval\.names.*x matches both .*a/x\.mp4 and .*b/x\.mp4"):
        load_clips(tmp_path, names_file=str(tmp_path / "stem.txt"))


def test_captioned_images_are_clips_of_one_frame(tmp_path):
    texts = {"sidecar/0.txt": "a cat", "sidecar/1.txt": "a dog", "table/metadata.csv": "file_name,text\n0.png,a cow"}
    labels = {f"labeled/{index}.txt": "0 0.5 0.5 0.1 0.1\n" for index in range(3)}
    write_files(tmp_path, "labeled/", "sidecar/", "table/0.png", texts=texts | labels)
    assert [(clip.name, len(clip), clip.caption) for clip in load_clips(tmp_path)] == [
        ("labeled", 3, ""),
        ("sidecar/0.png", 1, "a cat"),
        ("sidecar/1.png", 1, "a dog"),
        ("sidecar/2.png", 1, ""),
        ("table/0.png", 1, "a cow"),
    ]
    assert list(read_captions(tmp_path / "sidecar")) == ["0.png", "1.png", "2.png"]


def test_animated_images_are_clips(tmp_path):
    for index, name in enumerate(("a.png", "b.webp")):
        first, *others = (Image.new("RGB", (32, 32), (80 * index, 80 * frame, 0)) for frame in range(3))
        first.save(tmp_path / name, save_all=True, append_images=others, duration=100)
    assert [(clip.name, len(clip.read([0, 2])), len(clip)) for clip in load_clips(tmp_path)] == [
        ("a.png", 2, 3),
        ("b.webp", 2, 3),
    ]


def test_caption_precedence_is_sidecar_then_metadata_then_directory(tmp_path):
    texts = {f"{name}/description.txt": "directory" for name in "abc"} | {"a/X.TXT": "sidecar"}
    texts["metadata.csv"] = "video,prompt\na/x.mp4,table\nb/x.mp4,table"
    write_files(tmp_path, "a/x.mp4", "a/x.png", "b/x.mp4", "c/x.mp4", texts=texts)
    assert read_captions(tmp_path) == {"a/x.mp4": "sidecar", "b/x.mp4": "table", "c/x.mp4": "directory"}


def test_other_inputs_in_metadata_columns_are_not_clips(tmp_path):
    table = "video,prompt,vace_video,vace_video_mask\na.mp4,waves,b.mp4,c.mp4"
    write_files(tmp_path, "a.mp4", "b.mp4", masks=["c.mp4"], texts={"metadata.csv": table})
    assert [(clip.name, clip.mask.name) for clip in load_clips(tmp_path)] == [("a.mp4", "c.mp4")]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("metadata.csv", 'file_name,text\nv/a.mp4,"café, noir"\n'),
        ("metadata.csv", '\ufeffvideo,prompt\r\nv\\a.mp4,"café,\r\nnoir"\r\n,\r\n\r\n'),
        ("Metadata.CSV", "sep=;\rMy clips;\r File Name ;Caption;\r.\\V\\A.MP4;café, noir;\r"),
        ("metadata.csv", '"id"\t"video"\t"text"\n1\tC:\\Users\\me\\v\\a.mp4\tcafé, noir'),
        ("metadata.csv", 'video, prompt\na, "café, noir"'),
        ("metadata.jsonl", '\ufeff{"file_name": "v\\\\a.mp4", "text": "café, noir"}\r\n\r\n'),
        ("metadata.json", json.dumps([{"video": "v/a.mp4", "caption": ["café, noir", "other"]}])),
    ],
)
def test_metadata_variants_give_the_same_caption(tmp_path, name, text):
    assert read_captions(write_files(tmp_path, "v/a.mp4", texts={name: text})) == {"v/a.mp4": "café, noir"}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", "café".encode("cp1252"), "not UTF-8"),
        ("a.txt", "cafe".encode("utf-16-le"), "not UTF-8"),
        ("metadata.csv", "video,prompt\na.mp4,cafe".encode("utf-16"), "not UTF-8"),
        ("metadata.csv", "video,prompt\n\na.mp4,one, two", "line 3 .*more than the header's 2 columns"),
        ("metadata.csv", 'video,prompt\na.mp4,"one\nb.mp4,two', "not valid CSV at line 2"),
        ("metadata.jsonl", '\n{"video": "v\\a.mp4", "text": "one"}', "line 2 .*backslash"),
    ],
)
def test_ambiguous_text_is_refused_with_its_cause(tmp_path, name, text, message):
    with pytest.raises(LongpaintError, match=f"{name}.*{message}"):
        load_clips(write_files(tmp_path, "a.mp4", texts={name: text}))


def test_summary_lists_counts_and_skipped_files(tmp_path):
    texts = {
        "metadata.csv": "video,prompt\na.mp4,waves\na.mp4,other\nmissing.mp4,trees",
        "run/inputs.json": '{"version": 1, "verb": "train"}',
        **{f"{index}.wav": "" for index in range(500)},
    }
    write_files(tmp_path, "a.mp4", "b/", "c.mp4", "run/videos/1.mp4", masks=["a_mask.mp4", "z_mask.mp4"], texts=texts)
    (tmp_path / "copy.mp4").write_bytes((tmp_path / "c.mp4").read_bytes())
    assert read_summary(tmp_path) == [
        "Found 3 clips in data: 9 frames (3 per clip), 1 caption, 1 mask.",
        "  No caption: c.mp4, b",
        "  Masks: a_mask.mp4",
        "  Skipped run: a longpaint run directory",
        "  Skipped z_mask.mp4: a mask that no clip uses",
        f"  Skipped {', '.join(f'{index}.wav' for index in range(10))} and 490 more: "
        "not a known type of video, image or caption file",
        "  Skipped copy.mp4: a byte-identical copy of another clip",
        "  Ignored 1 metadata row (an earlier row has another caption for that clip): metadata.csv line 3 (a.mp4)",
        "  Ignored 1 metadata row (no such clip): metadata.csv line 4 (missing.mp4)",
    ]


def test_error_for_a_directory_without_clips_lists_skipped_files(tmp_path):
    with pytest.raises(LongpaintError, match=r"contains no videos.*Skipped a\.zip: an archive"):
        load_clips(write_files(tmp_path, texts={"a.zip": ""}))


def test_run_starts_with_the_summary(tmp_path, run_cli, clip_directory):
    (config := tmp_path / "config.yaml").write_text("eval: {masks: [small], clips: 1}")
    output = run_cli(
        "benchmark", config, "--data", clip_directory, "--export", tmp_path / "task", "--out", tmp_path / "r"
    )
    assert output.err.splitlines()[:2] == [
        f"Found 4 clips in {clip_directory}: 52 frames (13 per clip), 4 captions, 0 masks.",
        "Clips used: 1 for scoring.",
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("path", ["clips\\train", "'clips\\train'", '"clips\\train"', '"clips\\\\train"'])
def test_yaml_from_windows_gives_the_same_values(tmp_path, encoding, path):
    (tmp_path / "clips/train").mkdir(parents=True)
    (config := tmp_path / "a.yaml").write_bytes(f'data: {path}\r\nprompt: "café\\tnoir"\r\n'.encode(encoding))
    assert read_yaml(config) == {"data": "clips/train", "prompt": "café\tnoir"}


@pytest.mark.parametrize(
    ("content", "message"),
    [("prompt: café noir".encode("cp1252"), "save it as UTF-8$"), (b'data: "C:\\Users\\me"', "line 1.*single quotes")],
)
def test_ambiguous_yaml_is_refused_with_its_cause(tmp_path, content, message):
    (config := tmp_path / "a.yaml").write_bytes(content)
    with pytest.raises(LongpaintError, match=message):
        read_yaml(config)
