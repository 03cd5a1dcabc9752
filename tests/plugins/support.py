"""Small studies that name plugins, and readers of their results."""

import csv
import json
from pathlib import Path
from textwrap import dedent

SMALL = {
    "train.steps": 2,
    "train.batch": 1,
    "train.frames": 5,
    "train.size": "32x32",
    "sampler.window": 9,
    "sampler.overlap": 4,
    "eval.clips": 1,
    "eval.frames": 17,
    "eval.size": "32x32",
    "eval.videos": 0,
    "best_config": False,
    "wandb.mode": "disabled",
}
CHEAP_SCORING = {"eval.masks": ["moving"], "eval.metrics": ["psnr"], "objective": "hole_psnr"}
IDEA, SAMPLERS = "examples/my_idea.py", "examples/samplers.py"


def write_file(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(dedent(text).lstrip("\n"), encoding="utf-8")


def write_study(settings, path="study.yaml"):
    write_file(path, json.dumps(SMALL | CHEAP_SCORING | settings))
    return path


def to_flags(settings):
    return [f"--{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in settings.items()]


def read_rows(run_directory="run"):
    with Path(run_directory, "results.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def read_scores(metric="hole_psnr", run_directory="run"):
    """Return each variant's score, in a study of one case."""
    return {row["variant"]: float(row[metric]) for row in read_rows(run_directory)}
