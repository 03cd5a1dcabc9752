"""Measure how often `longpaint.paint` with wan-shapes draws the prompted object into a hole.

The videos do not come from the shapes world: they are plain, graded or noise-textured H.264 files of many sizes and
lengths. The holes are rectangles and ellipses of any size and position, still or moving.

    python benchmarks/shapes/accuracy.py --cases 54 --sheet sheet.png
"""

import argparse
import json
import tempfile
from fractions import Fraction
from itertools import cycle, product
from pathlib import Path

import cv2
import numpy as np

import longpaint
from longpaint.data.mask_shapes import reflect_position
from longpaint.data.shapes.detection import detect_objects
from longpaint.data.shapes.prompts import COLORS, SHAPES
from longpaint.media.playback import Playback
from longpaint.media.reading import open_video
from longpaint.media.writing import write_video

SIZES = [(96, 64), (320, 240), (256, 256), (432, 240), (180, 320), (64, 48), (640, 360)]
LENGTHS = [1, 9, 30, 49, 81, 150]
SHEET_FRAME_COUNT, SHEET_COLUMN_COUNT, THUMBNAIL_SIZE = 5, 3, (96, 64)


def create_background(rng, size):
    """Interpolate a random grid: 1 cell is plain, 2 are a gradient, and more are a soft texture."""
    cell_count = rng.choice([1, 2, 5, 9])
    grid = rng.uniform(15, 240) + rng.uniform(-20, 20, 3) + rng.normal(0, 10, (cell_count, cell_count, 1))
    return cv2.resize(grid, size, interpolation=cv2.INTER_CUBIC).clip(0, 255).astype(np.uint8)


def create_masks(rng, size, length):
    sides = min(size) * np.exp(rng.uniform(np.log(0.12), np.log(0.8))) * rng.uniform(0.8, 1.25, 2)
    position, speed, is_ellipse = rng.random(2), rng.uniform(-0.01, 0.01, 2) * (rng.random() < 0.3), rng.random() < 0.3
    for index in range(length):
        center = sides / 2 + reflect_position(position + speed * index) * (size - sides)
        x, y = (np.abs(np.arange(size[axis]) + 0.5 - center[axis]) / (sides[axis] / 2) for axis in (0, 1))
        yield (np.hypot if is_ellipse else np.maximum)(x, y[:, None]) < 1


def paint_case(rng, size, config, directory):
    """Return the painted frames and their masks."""
    length = int(rng.choice(LENGTHS))
    masks, playback = list(create_masks(rng, size, length)), Playback.from_fps(Fraction(24), length)
    write_video(directory / "in.mp4", [create_background(rng, size)] * length, playback)
    write_video(directory / "mask.mkv", (np.dstack([mask * np.uint8(255)] * 3) for mask in masks), playback)
    out = longpaint.paint(directory / "in.mp4", directory / "out.mkv", config, mask=directory / "mask.mkv")
    return list(open_video(out)), masks


def score_frame(frame, mask, color, shape):
    """Return whether the hole has exactly one object and it has this color, and the same for the shape."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    found = detect_objects(frame[top : top + height, left : left + width], max(8, 0.02 * mask.sum()))
    return [each.color for each in found] == [color], [each.shape for each in found] == [shape]


def create_strip(frames, masks):
    indices = np.linspace(0, len(frames) - 1, SHEET_FRAME_COUNT).astype(int)
    thumbnails = [cv2.resize(frames[index], THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA) for index in indices]
    outline = cv2.resize(masks[0].view(np.uint8), THUMBNAIL_SIZE, interpolation=cv2.INTER_NEAREST)
    cv2.drawContours(thumbnails[0], cv2.findContours(outline, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0], -1, (128,) * 3)
    return np.pad(np.hstack(thumbnails), ((0, 2), (0, 6), (0, 0)))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cases", type=int, default=54)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--settings", type=json.loads, default={}, help="changes to the paint settings, as JSON")
    parser.add_argument("--sheet", type=Path, help="write a contact sheet to this PNG file")
    options, scores, strips = parser.parse_args(), [], []
    for index, (shape, color), size in zip(range(options.cases), cycle(product(SHAPES, COLORS)), cycle(SIZES)):
        rng, prompt = np.random.default_rng([options.seed, index]), f"a {color} {shape}"
        config = longpaint.PaintConfig().updated(
            {"model": "runs/wan-shapes", "prompt": prompt, "seed": int(rng.integers(2**31))} | options.settings
        )
        with tempfile.TemporaryDirectory() as directory:
            frames, masks = paint_case(rng, size, config, Path(directory))
        scores.append(np.mean([score_frame(*pair, color, shape) for pair in zip(frames, masks, strict=True)], axis=0))
        strips.append(create_strip(frames, masks))
        print(f"{prompt}, {size}, {len(frames)} frames, hole {masks[0].mean():.1%}: {scores[-1].round(2)}")
    print("Right color in {:.1%} of frames, right shape in {:.1%} (mean of videos)".format(*np.mean(scores, axis=0)))
    if options.sheet:
        strips += [np.zeros_like(strips[0])] * (-len(strips) % SHEET_COLUMN_COUNT)
        sheet = np.hstack([np.vstack(column) for column in np.split(np.array(strips), SHEET_COLUMN_COUNT)])
        cv2.imwrite(options.sheet, sheet[..., ::-1])


if __name__ == "__main__":
    main()
