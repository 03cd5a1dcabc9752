"""File access and comparisons for the golden tests. It uses no internal module of longpaint."""

import csv
import gzip
import io
import json
import runpy
import shutil
import sys
import zlib
from contextlib import redirect_stdout
from pathlib import Path
from unittest import mock

import av
import numpy as np
import pytest
from PIL import Image

FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures"
"""Expected values."""
STORED_DIRECTORY = Path(__file__).parent / "stored"
"""Input clips, and files in the formats that users keep. They never change."""
PIXEL_SAMPLE_COUNT = 1536
PROJECTION_COUNT = 4
WEIGHT_TOLERANCE = 2e-3
"""About ten times the largest relative error between AVX2 and scalar kernels."""
UNREPEATABLE_COLUMNS = ("seconds", "peak_gb")
EXACT_COLUMNS = ("seed", "train_seed", "frames", "nfe", "parameters")


def create_rng(label):
    """RandomState is the only generator whose stream numpy guarantees across releases."""
    return np.random.RandomState(zlib.crc32(label.encode()))


def run_cli(*arguments):
    """Run `python -m longpaint` in this process, require exit status 0, and return stdout."""
    with mock.patch.object(sys, "argv", ["longpaint", *map(str, arguments)]), redirect_stdout(io.StringIO()) as output:
        try:
            runpy.run_module("longpaint", run_name="__main__")
        except SystemExit as system_exit:
            assert not system_exit.code, f"longpaint {arguments} exited with status {system_exit.code}"
    return output.getvalue()


def copy_stored(*names):
    """Copy stored directories into the working directory, since stored configs name them by relative path."""
    for name in names:
        shutil.copytree(STORED_DIRECTORY / name, name, dirs_exist_ok=True)
        for path in Path(name).glob("*.gz"):
            path.with_suffix("").write_bytes(gzip.decompress(path.read_bytes()))
            path.unlink()


def read_json(path):
    return json.loads(Path(path).read_bytes())


def read_rows(run_directory):
    with Path(run_directory, "results.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def read_video(path):
    with av.open(str(path)) as container:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])


def write_images(directory, images):
    Path(directory).mkdir(exist_ok=True)
    for index, image in enumerate(images):
        Image.fromarray(image).save(Path(directory, f"{index:03}.png"), compress_level=0)
    return directory


def load_arrays(fixture_name, case_name):
    """The arrays that `fixture_name`.npz holds under the prefix `case_name`."""
    with np.load(FIXTURE_DIRECTORY / f"{fixture_name}.npz") as archive:
        return {key.rpartition(":")[2]: archive[key] for key in archive if key.rpartition(":")[0] == case_name}


def summarize_frames(frames):
    """A fixed sample of values, and each frame's channel means, to which the other values contribute."""
    indices = create_rng("pixels").randint(frames.size, size=PIXEL_SAMPLE_COUNT)
    means = frames.mean(axis=(1, 2), dtype=np.float64).astype(np.float32)
    return {"shape": np.array(frames.shape), "samples": frames.ravel()[indices], "means": means}


def find_frame_mismatch(actual, expected, uses_optical_flow=False):
    """Describe how two frame summaries differ beyond rounding to 8 bits, or return None."""
    if not np.array_equal(actual["shape"], expected["shape"]):
        return f"shape is {actual['shape']}, expected {expected['shape']}"
    differences = np.abs(actual["samples"].astype(int) - expected["samples"])
    errors = (differences.max(), (differences > 0).mean(), np.abs(actual["means"] - expected["means"]).max())
    # OpenCV's optical flow can differ between builds.
    tolerances = (4, 0.03, 0.03) if uses_optical_flow else (1, 0.01, 0.01)
    names = ("largest sample error", "fraction of changed samples", "largest error of a frame mean")
    for name, error, tolerance in zip(names, errors, tolerances, strict=True):
        if error > tolerance:
            return f"{name} is {error:.4g}, tolerance {tolerance}"
    return None


def summarize_weights(tensors):
    """Each tensor's name, shape, dtype and random projections, which preserve distances in expectation."""
    layout, projections = [], []
    for name, tensor in sorted(tensors.items()):
        layout.append(f"{name} {tensor.shape} {tensor.dtype}")
        signs = create_rng(name).randint(2, size=(PROJECTION_COUNT, tensor.size), dtype=np.int8) * 2 - 1
        projections.append(signs @ tensor.astype(np.float64).ravel())
    return {"layout": np.array(layout, "S"), "projections": np.array(projections, np.float32)}


def compute_weight_error(actual, expected):
    """The relative L2 distance between two weight summaries."""
    return np.linalg.norm(actual["projections"] - expected["projections"]) / np.linalg.norm(expected["projections"])


def assert_weights_match(actual, expected):
    assert actual["layout"].tolist() == expected["layout"].tolist()
    worst_index = np.abs(actual["projections"] - expected["projections"]).max(axis=1).argmax()
    error = compute_weight_error(actual, expected)
    assert error < WEIGHT_TOLERANCE, f"relative error {error:.3g}, largest in {expected['layout'][worst_index]}"


def assert_scores_match(actual, expected, tolerance):
    """Compare a row or a mapping of scores, whose values may be CSV strings. `actual` may have more keys."""
    for name, value in expected.items():
        if name in UNREPEATABLE_COLUMNS:
            assert (actual[name] == "") == (value == ""), name
        elif name in EXACT_COLUMNS or not is_number(value):
            assert actual[name] == value, name
        elif name == "fill_score":  # a difference in dB, which can be near 0
            assert float(actual[name]) == pytest.approx(float(value), abs=5 * tolerance), name
        else:
            relative_tolerance = 1e-9 if name == "tflops" else tolerance
            assert float(actual[name]) == pytest.approx(float(value), rel=relative_tolerance), name


def assert_rows_match(actual_rows, expected_rows, tolerance=2e-3):
    """The default tolerance allows a few painted pixels to round the other way."""
    assert len(actual_rows) == len(expected_rows)
    for actual, expected in zip(actual_rows, expected_rows, strict=True):
        assert_scores_match(actual, expected, tolerance)


def is_number(value):
    try:
        float(value)
    except (TypeError, ValueError):
        return False
    return True
