"""Region similarity J (intersection over union) of `longpaint segment` on DAVIS, from one box and without a margin.

Usage: python benchmarks/segmentation.py DAVIS_DIRECTORY [--resolution N] [--out DIRECTORY]

All annotated objects of a sequence count as one, as in DAVIS 2016. The prompt is their bounding box on the first frame.
"""

import argparse
import json
import time
from pathlib import Path

import cv2
import numpy as np

import longpaint
from longpaint.media.masks import MaskFile, dilate_mask
from longpaint.media.reading import open_video
from longpaint.segmentation.settings import SegmentSettings


def compute_iou(predicted: np.ndarray, expected: np.ndarray) -> float:
    union = (predicted | expected).sum()
    return (predicted & expected).sum() / union if union else 1.0


def measure_sequence(frame_directory: Path, annotation_directory: Path, out: Path, resolution: int) -> dict:
    video = open_video(frame_directory)
    annotations = list(MaskFile(annotation_directory, video.size, len(video)))
    box = cv2.boundingRect(annotations[0].view(np.uint8))
    start_time, start_cpu_time = time.perf_counter(), time.process_time()
    longpaint.segment(frame_directory, out, {"box": box}, margin=0, resolution=resolution, overwrite=True)
    seconds, cpu_seconds = time.perf_counter() - start_time, time.process_time() - start_cpu_time
    # The DAVIS protocol scores neither the first frame nor the last.
    pairs = list(zip(MaskFile(out, video.size, len(video)), annotations, strict=True))[1:-1]
    pixel_count = sum(expected.sum() for _, expected in pairs)

    def compute_recall(margin: int) -> float:
        return sum((dilate_mask(predicted, margin) & expected).sum() for predicted, expected in pairs) / pixel_count

    return {
        "sequence": frame_directory.name,
        "box": box,
        "j": round(np.mean([compute_iou(*pair) for pair in pairs]), 4),
        "recall": round(compute_recall(0), 4),
        "recall_with_margin": round(compute_recall(SegmentSettings().get_margin(video.size)), 4),
        "seconds_per_frame": round(seconds / len(video), 2),
        "cpu_seconds_per_frame": round(cpu_seconds / len(video), 2),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="The directory that contains JPEGImages and Annotations.")
    parser.add_argument("--resolution", type=int, default=SegmentSettings().resolution)
    parser.add_argument("--out", type=Path, default=Path("runs/bench/segmentation"), help="Where the masks go.")
    arguments = parser.parse_args()
    subdirectory = "480p" if (arguments.data / "JPEGImages" / "480p").is_dir() else ""
    frame_root, annotation_root = (arguments.data / name / subdirectory for name in ("JPEGImages", "Annotations"))
    scores = []
    for name in sorted(path.name for path in annotation_root.iterdir() if path.is_dir()):
        row = measure_sequence(frame_root / name, annotation_root / name, arguments.out / name, arguments.resolution)
        scores.append(row["j"])
        print(json.dumps(row), flush=True)
    print(f"Mean J: {np.mean(scores):.3f}")
