"""Score `paint` on clips from a static camera, against Telea and against painting without a prefill.

    python benchmarks/static_camera.py CLIPS [--kinds held,stabilized,original] [--masks interior,border]

Each clip in the directory CLIPS gives one clip of each kind:
held        Its middle frame, with sensor noise and three passing objects, which are cut from the other clips.
stabilized  Its frames, aligned to the middle one and cropped, so that its own objects pass. Fast pans are left out.
original    Its frames as they are. Use it for real static cameras, and to check moving ones.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

import longpaint
from longpaint.data.mask_shapes import Blob
from longpaint.data.masks import build_mask_generator
from longpaint.evaluation.methods import fill_telea
from longpaint.media.pixels import Array, crop_and_resize
from longpaint.media.reading import open_video
from longpaint.metrics.pixels import compute_psnr

SOURCE_SIZE, SIZE, FRAME_COUNT, MIN_FRAME_COUNT = (432, 240), (288, 160), 41, 17
OBJECT_COUNT, NOISE_STD = 3, 2
COLUMNS = ("No prefill", "static_camera: prefill", "paint")


def hold_frame(frames: Array, object_clips: list[Array], rng: np.random.Generator) -> Array:
    """Move deforming cutouts of `object_clips` over the middle frame, at 1.5 to 5 pixels a frame."""
    clip = np.stack([crop_and_resize(frames[len(frames) // 2], SIZE)] * FRAME_COUNT).astype(np.float32)
    for object_frames in object_clips:
        texture = crop_and_resize(object_frames[0], SIZE).astype(np.float32)
        outline = Blob(SIZE, rng.uniform([0.05, 0, -0.08], [0.16, 2 * np.pi, 0.08], (4, 3)), *np.array([[0.5], [0]]))
        angle, scale = rng.normal(rng.choice([0, np.pi]), 0.4), rng.uniform(0.6, 1.2)
        velocity = rng.uniform(1.5, 5) * np.array([np.cos(angle), np.sin(angle)])
        offset = (rng.uniform(0.15, 0.85, 2) - scale / 2) * SIZE
        for index, frame in enumerate(clip):
            transform = np.column_stack([scale * np.eye(2), offset + velocity * (index - FRAME_COUNT // 2)])
            layer = cv2.warpAffine(np.dstack([texture, outline(index)]), transform, SIZE)
            frame += layer[..., 3:] * (layer[..., :3] - frame)
    return np.rint(clip + rng.normal(0, NOISE_STD, clip.shape)).clip(0, 255).astype(np.uint8)


def stabilize_frames(frames: Array) -> Array:
    """Return the central crops of the consecutive frames that cover the middle frame's crop, aligned by homography."""
    middle, detector = len(frames) // 2, cv2.SIFT.create(600)
    reference_points, reference_features = detector.detectAndCompute(frames[middle], None)
    margin = np.subtract(SOURCE_SIZE, SIZE) / 2

    def align_frames(sequence: Array) -> Iterator[Array]:
        for frame in sequence:
            points, features = detector.detectAndCompute(frame, None)
            matches = cv2.BFMatcher(crossCheck=True).match(features, reference_features) if len(points) else []
            pairs = np.array([(points[m.queryIdx].pt, reference_points[m.trainIdx].pt - margin) for m in matches])
            homography = cv2.findHomography(pairs[:, 0], pairs[:, 1], cv2.RANSAC, 1)[0] if len(pairs) > 20 else None
            if homography is None or not cv2.warpPerspective(np.ones_like(frame), homography, SIZE).all():
                return
            yield cv2.warpPerspective(frame, homography, SIZE, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)

    return np.array([*list(align_frames(frames[middle - 1 :: -1]))[::-1], *align_frames(frames[middle:])])


def create_cases(
    directory: Path, kinds: list[str], mask_kinds: list[str]
) -> Iterator[tuple[str, str, str, Array, Array]]:
    """Yield the kind, the mask's kind, the clip's name, its frames (T, H, W, 3) and its masks (T, H, W)."""
    paths = sorted(directory.glob("*.mp4"))
    clips = [np.stack([crop_and_resize(f, SOURCE_SIZE) for f in islice(open_video(p), FRAME_COUNT)]) for p in paths]
    for kind in kinds:
        for index, (path, frames) in enumerate(zip(paths, clips, strict=True)):
            if kind == "held":
                others = [clips[(index + step + 1) % len(clips)] for step in range(OBJECT_COUNT)]
                clip = hold_frame(frames, others, np.random.default_rng(index))
            elif kind == "stabilized":
                clip = stabilize_frames(frames)
            else:
                clip = np.stack([crop_and_resize(frame, SIZE) for frame in frames])
            for mask_kind in mask_kinds if len(clip) >= MIN_FRAME_COUNT else ():
                rng = np.random.default_rng([index, *kind.encode()])
                get_mask = build_mask_generator("--masks", mask_kind).create_sequence(SIZE, rng)
                yield kind, mask_kind, path.stem, clip, np.stack([get_mask(i) for i in range(len(clip))])


def compute_hole_psnr(result: Array, truth: Array, masks: Array) -> float:
    return compute_psnr(float(np.square((result[masks].astype(np.float32) - truth[masks]) / 255).mean()))


def paint_variants(footage: longpaint.Footage, config: longpaint.PaintConfig) -> Iterator[Array]:
    """Yield a result for each of `COLUMNS`. The last two differ only in compositing, so they share their sampling."""
    with longpaint.open_painter(config.updated({"prefill": "none"})) as painter:
        yield np.stack([frame.result for frame in painter.paint(footage)])
    with longpaint.open_painter(config) as painter:
        frames = list(painter.paint(footage))
    yield np.stack([replace(frame, background=None).result for frame in frames])
    yield np.stack([frame.result for frame in frames])


def print_header(*columns: str) -> None:
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clips", type=Path, help="a directory of .mp4 files")
    parser.add_argument("--kinds", default="held,stabilized")
    parser.add_argument("--masks", default="interior,border")
    parser.add_argument("--config", help="a YAML file of paint settings, such as model or static_camera")
    arguments = parser.parse_args()
    config = longpaint.PaintConfig.load(arguments.config) if arguments.config else longpaint.PaintConfig()
    print("Telea's hole PSNR, and each variant's difference from it, in dB\n")
    print_header("Kind", "Mask", "Clip", "Telea", *COLUMNS)
    gains = defaultdict(list)
    cases = create_cases(arguments.clips, arguments.kinds.split(","), arguments.masks.split(","))
    for kind, mask_kind, name, clip, masks in cases:
        footage = longpaint.Footage.from_arrays(clip, masks)
        telea_psnr = compute_hole_psnr(np.stack(list(fill_telea(footage))), clip, masks)
        row = [compute_hole_psnr(result, clip, masks) - telea_psnr for result in paint_variants(footage, config)]
        gains[kind, mask_kind].append(row)
        print(f"| {kind} | {mask_kind} | {name} | {telea_psnr:.2f} |", *(f"{gain:+.2f} |" for gain in row), flush=True)
    print()
    print_header("Kind", "Mask", "Clips", *COLUMNS, *(f"{name}: worst against no prefill" for name in COLUMNS[1:]))
    for (kind, mask_kind), rows in gains.items():
        means, worst = np.mean(rows, axis=0), np.min([np.subtract(row[1:], row[0]) for row in rows], axis=0)
        print(f"| {kind} | {mask_kind} | {len(rows)} |", *(f"{value:+.2f} |" for value in (*means, *worst)))


if __name__ == "__main__":
    main()
