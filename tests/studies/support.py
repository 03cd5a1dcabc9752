"""Configs of small studies, and readers of their run directories."""

import csv
import json

from longpaint import StudyConfig, SweepConfig

SMALL = {
    "train": {"steps": 2, "batch": 1, "frames": 5, "size": "32x32"},
    "sampler": {"steps": 2, "window": 9, "overlap": 4},
    "eval": {"clips": 2, "frames": 17, "size": "32x32", "masks": ["moving"], "metrics": ["psnr", "fill"], "videos": 0},
    "wandb.mode": "disabled",
    "best_config": False,
}
SEARCH = {
    "trials": 5,
    "confirm": 0,
    "space": {"loss.lambda": [0.1, 0.9], "sampler.window": [5, 9], "sampler.overlap": [0, 4, 8]},
}


def create_study_config(variants=None, **changes):
    return StudyConfig().updated(SMALL).updated({"variants": variants or {}, **changes})


def create_sweep_config(**changes):
    return SweepConfig().updated(SMALL | SEARCH).updated(changes)


def save_config(config, directory):
    (directory / "config.yaml").write_text(config.to_yaml(), encoding="utf-8")
    return directory / "config.yaml"


def read_summary(run_directory):
    return json.loads((run_directory / "summary.json").read_bytes())


def read_variants(run_directory):
    return {variant["name"]: variant for variant in read_summary(run_directory)["variants"]}


def read_rows(run_directory):
    with (run_directory / "results.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def read_scores(run_directory):
    return [(row["variant"], row["clip"], row["fill_score"]) for row in read_rows(run_directory)]
