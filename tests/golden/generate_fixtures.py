"""Record the golden tests' expected values by running a release of longpaint.

From the repository root:

    git clone . ../release && git -C ../release checkout c9de74f
    PYTHONPATH=../release:. python -P -m tests.golden.generate_fixtures ../release [SECTION ...]

Each section rewrites its file in fixtures/. The `stored` section writes only the directories that stored/ lacks,
because those stand for files that users already have. Run it after adding a case, never to make a failing test pass.
"""

import argparse
import gzip
import json
import os
import shutil
import tempfile
import time
from contextlib import chdir, contextmanager, suppress
from pathlib import Path
from unittest import mock

import av
import numpy as np
import torch
from safetensors.numpy import load_file, save_file

import longpaint
from tests.golden import cases, interface, random_models
from tests.golden.support import (
    FIXTURE_DIRECTORY,
    STORED_DIRECTORY,
    copy_stored,
    read_json,
    read_rows,
    summarize_weights,
)

STORED_SWEEP_SETTINGS = {
    "model": "model",
    "train": {"steps": 5, "rank": 1, "batch": 1, "frames": 5, "size": "32x32", "lr": 0.03, "save_every": 3},
    "search": "grid",
    "space": {"loss.lambda": [0.1, 0.9]},
    "confirm": 0,
}
STORED_TRAINING_SETTINGS = {"train.rank": 1, "train.save_every": 3}


class InterruptError(Exception):
    """Raised by a progress callback to stop a run."""


def create_interrupt(stage_name, done_count, occurrence=1):
    """A progress callback that raises the `occurrence`th time that `stage_name` reports `done_count`."""
    matches = []

    def report_progress(stage, done, total):
        if (stage, done) == (stage_name, done_count):
            matches.append(done)
            if len(matches) == occurrence:
                raise InterruptError

    return report_progress


@contextmanager
def enter_temporary_directory():
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        os.environ["LONGPAINT_CACHE"] = str(Path(directory, "cache"))
        yield


def run_isolated(function, *arguments):
    with enter_temporary_directory():
        return function(*arguments)


def allow_lpips_weights():
    """The lpips package's own files have a legacy format that recent torch refuses under `weights_only`."""
    import lpips

    load = torch.load

    def load_checkpoint(path, *arguments, **options):
        if isinstance(path, str) and Path(path).is_relative_to(Path(lpips.__file__).parent):
            options["weights_only"] = False
        return load(path, *arguments, **options)

    return mock.patch.object(torch, "load", load_checkpoint)


def save_json(name, value):
    (FIXTURE_DIRECTORY / f"{name}.json").write_text(json.dumps(value, indent=0, ensure_ascii=False) + "\n", "utf-8")


def save_arrays(name, arrays_by_case):
    arrays = {f"{case}:{key}": value for case, arrays in arrays_by_case.items() for key, value in arrays.items()}
    np.savez_compressed(FIXTURE_DIRECTORY / f"{name}.npz", **arrays)


def write_video(path, frames):
    """H.264 in RGB is small, and decodes to the same values everywhere because no color conversion applies."""
    Path(path).parent.mkdir(exist_ok=True)
    with av.open(path, "w", options={"fflags": "+bitexact"}) as container:
        stream = container.add_stream("libx264rgb", 24, {"crf": "26"})
        stream.cctx.height, stream.cctx.width, stream.cctx.pix_fmt = *frames[0].shape[:2], "rgb24"
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), "rgb24")))
        container.mux(stream.encode(None))


def create_pan(photograph, width=64, height=48):
    """A camera pan over one of scikit-image's public domain or CC0 photographs, with a moving square."""
    from skimage import data

    image = getattr(data, photograph)()[::3, ::3]
    frames = np.stack([image[20 + i // 3 :, 10 + i :][:height, :width] for i in range(cases.FRAME_COUNT)])
    for index, frame in enumerate(frames):
        frame[index : index + 9, 50 - 2 * index : 59 - 2 * index] = (40, 160, 90)
    return frames


def create_clips():
    for name, photograph in zip("abcd", ("astronaut", "coffee", "chelsea", "rocket"), strict=True):
        write_video(f"clips/{name}.mkv", create_pan(photograph))
        Path(f"clips/{name}.txt").write_text(f"a pan over {photograph}\n", "utf-8")


def create_videos():
    write_video("videos/wide.mkv", create_pan("coffee", 128, 64))
    write_video("videos/cut.mkv", [*create_pan("astronaut")[:11], *create_pan("rocket")[11:]])


def create_adapters():
    Path("adapters").mkdir()
    for name in cases.CONDITIONINGS:
        run_directory = cases.train_model("tiny-wan", {"train.conditioning": name, "train.rank": 1}, name)
        shutil.copy(run_directory / "adapter.safetensors", f"adapters/{name}.safetensors")


def create_model():
    """Pretrain a reduced wan-nano. The model and the checkpoints of its adapters are small enough to commit."""
    import diffusers

    source = cases.train_model("wan-nano", {"train.target": "codec", "train.steps": 0}, "codec") / "model"
    description = read_json(source / "longpaint.json")
    architecture = description["architecture"]
    architecture["codec"] = {"widths": [2]}
    architecture["transformer"] |= {"num_layers": 1, "num_attention_heads": 1, "attention_head_dim": 18}
    architecture["transformer"] |= {"ffn_dim": 16, "freq_dim": 8}
    (source / "longpaint.json").write_text(json.dumps(description | {"trained_on": []}), "utf-8")
    codec = load_file(source / "codec.safetensors")
    del codec["grain.pattern"]
    codec = {
        name: value[tuple(slice(2 if size == 96 else None) for size in value.shape)].copy()
        for name, value in codec.items()
    }
    save_file(codec, source / "codec.safetensors")
    transformer = random_models.randomize_parameters(diffusers.WanTransformer3DModel(**architecture["transformer"]))
    save_file({k: v.numpy() for k, v in transformer.state_dict().items()}, source / "transformer.safetensors")
    shutil.copytree(cases.train_model(str(source), {"train.target": "base", "data": None}) / "model", "model")


def create_interrupted_training():
    copy_stored("clips", "model")
    config = longpaint.TrainConfig().updated(cases.TRAINING_SETTINGS)
    config = config.updated(cases.get_model_settings("model") | STORED_TRAINING_SETTINGS)
    with suppress(InterruptError):
        longpaint.train(config, "interrupted-training", create_interrupt("training", 4))


def run_stored_sweep(output_directory, **options):
    copy_stored("clips", "model")
    config = longpaint.SweepConfig().updated(cases.STUDY_SETTINGS).updated(STORED_SWEEP_SETTINGS)
    return longpaint.sweep(config, output_directory, **options)


def create_interrupted_sweep():
    with suppress(InterruptError):
        run_stored_sweep("interrupted-sweep", progress=create_interrupt("training", 4, occurrence=2))


def create_interrupted_paint():
    """The state is saved at most once a second, so the callback waits during the first of the three steps."""
    interrupt = create_interrupt("sampling", 3)

    def report_progress(stage, done, total):
        time.sleep(1.1 * ((stage, done) == ("sampling", 1)))
        interrupt(stage, done, total)

    Path("interrupted-paint").mkdir()
    with suppress(InterruptError):
        cases.run_painting_case("wan-nano/solver-multistep", "interrupted-paint/result.mkv", progress=report_progress)


def create_finished_comparison():
    copy_stored("clips")
    Path("mine.py").write_text(cases.PLUGIN_SOURCE, "utf-8")
    variants = {"default": {}, "late": {"sampler.blend": "mine.Late"}}
    settings = {"variants": variants, "references": ["telea"], "eval.videos": 2, "eval.size": "32x32"}
    config = longpaint.StudyConfig().updated(cases.STUDY_SETTINGS).updated(settings)
    run_directory = longpaint.compare(config, "finished-comparison")
    longpaint.rating_page(run_directory, "rate.html")
    items = read_json(run_directory / "rating-key.json")["items"]
    for offset, rater in enumerate(("synthetic-1", "synthetic-2")):
        ratings = {
            code: {"quality": 1 + (index + offset) % 5, "consistency": 1 + (2 * index + offset) % 5}
            for index, code in enumerate(items)
        }
        answers = json.dumps({"version": 1, "rater": rater, "ratings": ratings})
        (run_directory / "ratings" / f"{rater}.json").write_text(answers, "utf-8")


def store_directory(name):
    """Copy a directory to stored/ without its rebuildable reports and without the working directory's path."""
    ignored = shutil.ignore_patterns(".locks", "report.*", "figures", "tables", "best.yaml", "summary.json")
    prefix = f"{Path.cwd()}/".encode()
    for path in shutil.copytree(name, STORED_DIRECTORY / name, ignore=ignored).rglob("*"):
        if path.suffix in (".yaml", ".json"):
            path.write_bytes(path.read_bytes().replace(prefix, b""))
        assert path.is_dir() or tempfile.gettempdir().encode() + b"/" not in path.read_bytes(), path
    for path in (STORED_DIRECTORY / name).glob("study.db"):  # mostly empty pages
        Path(f"{path}.gz").write_bytes(gzip.compress(path.read_bytes(), mtime=0))
        path.unlink()


def generate_stored():
    creators = {
        "clips": create_clips,
        "videos": create_videos,
        "adapters": create_adapters,
        "model": create_model,
        "interrupted-training": create_interrupted_training,
        "interrupted-sweep": create_interrupted_sweep,
        "interrupted-paint": create_interrupted_paint,
        "finished-comparison": create_finished_comparison,
    }
    for name, create in creators.items():
        if not (STORED_DIRECTORY / name).exists():
            with enter_temporary_directory():
                create()
                store_directory(name)


def generate_runs():
    """What the stored runs give when they are not interrupted, and their reports' tables."""
    with enter_temporary_directory():
        sweep_directory = run_stored_sweep("sweep")
        training_directory = cases.train_model("model", STORED_TRAINING_SETTINGS)
        adapter_paths = {f"sweep/{path.name}": path for path in sweep_directory.glob("adapters/*.safetensors")}
        adapter_paths["training"] = training_directory / "adapter.safetensors"
        weights = {name: summarize_weights(load_file(path)) for name, path in sorted(adapter_paths.items())}
        save_arrays("runs", weights | {"export": cases.export_stored_adapter()})
        expected = {
            "sweep rows": read_rows(sweep_directory),
            "directory names": {v: cases.get_default_directory_name(v) for v in cases.DEFAULT_DIRECTORY_COMMANDS},
        }
        copy_stored("finished-comparison")
        longpaint.report("finished-comparison")
        expected["ratings table"] = Path("finished-comparison/tables/ratings.csv").read_text("utf-8")
        save_json("runs", expected)


def generate_painting():
    save_arrays("painting", {name: run_isolated(cases.run_painting_case, name) for name in cases.PAINTING_CASES})


def generate_training():
    save_arrays("training", {name: run_isolated(cases.run_training_case, name) for name in cases.TRAINING_CASES})


def generate_metrics():
    with allow_lpips_weights():
        studies = {name: run_isolated(cases.run_study_case, name) for name in cases.STUDY_CASES}
        save_json("metrics", {"scores": run_isolated(cases.score_fixed_result), "studies": studies})


def generate_masks():
    masks = run_isolated(cases.export_masks)
    save_arrays("masks", {kind: {"bits": np.packbits(mask, axis=-1)} for kind, mask in masks.items()})


def generate_interface():
    save_json("interface", interface.describe_interface(Path(longpaint.__file__).parents[1]))


def main():
    sections = {
        "stored": generate_stored,
        "painting": generate_painting,
        "training": generate_training,
        "metrics": generate_metrics,
        "masks": generate_masks,
        "runs": generate_runs,
        "interface": generate_interface,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("release_directory", type=Path, help="The checkout that PYTHONPATH starts with.")
    parser.add_argument("sections", nargs="*", choices=list(sections), help="The default is all.")
    arguments = parser.parse_args()
    package_directory = Path(longpaint.__file__).resolve().parent
    if package_directory != arguments.release_directory.resolve() / "longpaint":
        parser.error(f"longpaint was imported from {package_directory}; put release_directory first in PYTHONPATH")
    for name in arguments.sections or sections:
        sections[name]()
        print(f"Generated {name}.", flush=True)


if __name__ == "__main__":
    main()
