"""Describe the public interface: config keys, command-line flags and Python names."""

import inspect
import re

import yaml

import longpaint
from tests.golden.support import run_cli

CONFIG_CLASSES = ("PaintConfig", "TrainConfig", "StudyConfig", "SweepConfig", "ScoreSettings")
VERBS = (
    "paint", "score", "train", "compare", "sweep", "benchmark", "report", "rate", "cache", "fetch", "export", "verify",
)  # fmt: skip
CALLABLES = (
    "paint", "score", "score_all", "train", "compare", "benchmark", "sweep", "dry_run", "export_tasks", "report",
    "rating_page", "export_adapter", "fetch_weights", "build_metric", "verify", "Footage.from_arrays",
    "PaintConfig.load", "PaintConfig.updated", "PaintConfig.to_yaml", "Solver.step", "Blend.weights",
    "WindowPlan.plan", "Join.advance", "Noise.latents", "Smoothing.refine", "Focus.keep", "Prefill.fill",
    "Timeline", "Timeline.fit", "Step",
)  # fmt: skip


def flatten_mapping(mapping, prefix=""):
    values = {}
    for key, value in mapping.items():
        values |= (
            flatten_mapping(value, f"{prefix}{key}.")
            if value and isinstance(value, dict)
            else {f"{prefix}{key}": value}
        )
    return values


def get_config_values(config):
    values = flatten_mapping(yaml.safe_load(config.to_yaml()))
    del values["version"]
    return values


def list_flags(verb):
    usage = run_cli(verb, "--help")
    option_lines = re.findall(r"^  (-\S.*?)(?:  |$)", usage, re.MULTILINE)
    return sorted({flag for line in option_lines for flag in re.findall(r"(?<!\S)--?[a-z][\w.-]*", line)})


def list_parameters(dotted_name):
    """The names of the positional parameters, in order, and of the keyword-only parameters."""
    function = longpaint
    for name in dotted_name.split("."):
        function = getattr(function, name)
    parameters = inspect.signature(function).parameters.values()
    return {
        "positional": [item.name for item in parameters if item.kind is item.POSITIONAL_OR_KEYWORD],
        "keyword": [item.name for item in parameters if item.kind is item.KEYWORD_ONLY],
    }


def get_config_class(path):
    if "sweep" in path:
        return longpaint.SweepConfig
    return longpaint.TrainConfig if "recipe" in path or "train" in path else longpaint.StudyConfig


def describe_interface(release_directory):
    config_files = {}
    for directory in ("benchmarks", "experiments", "sweeps", "longpaint"):
        for path in sorted((release_directory / directory).rglob("*.yaml")):
            name = path.relative_to(release_directory).as_posix()
            config_class = get_config_class(name)
            defaults, values = get_config_values(config_class()), get_config_values(config_class.load(path))
            changes = {key: value for key, value in values.items() if key not in defaults or defaults[key] != value}
            config_files[name] = {"text": path.read_text("utf-8"), "changes": changes}
    return {
        "names": sorted(longpaint.__all__),
        "parameters": {name: list_parameters(name) for name in CALLABLES},
        "flags": {verb: list_flags(verb) for verb in VERBS},
        "defaults": {name: get_config_values(getattr(longpaint, name)()) for name in CONFIG_CLASSES},
        "config files": config_files,
    }
