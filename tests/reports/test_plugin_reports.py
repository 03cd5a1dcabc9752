"""Reports of runs that used plugins."""

import csv
import json
import shutil
from contextlib import chdir
from dataclasses import replace

import pytest

from longpaint import compare, report, sweep
from longpaint.analysis.records import Results
from longpaint.reports.formatting import format_headline, format_value
from tests.reports.latex_checks import parse_rows
from tests.studies.support import create_study_config, create_sweep_config, read_summary

PLUGIN_SOURCE = """
import numpy as np
from longpaint import VideoMetric

class AbsoluteError(VideoMetric):
    name, label, higher_is_better = "absolute_error", "Absolute error", False

    def __init__(self):
        super().__init__()
        self.errors = []

    def update(self, sample):
        self.errors.append(np.abs(sample.result.astype(float) - sample.truth)[sample.mask].mean())

    def compute(self):
        return np.mean(self.errors)
"""
EVAL_SETTINGS = {"metrics": ["psnr", "fill", "report_plugin.py:AbsoluteError"], "videos": 1}
HEADING = "Absolute error ↓"


@pytest.fixture(scope="module")
def project_directory(tmp_path_factory):
    """Has a sweep of a plugin argument, and a comparison whose objective is the plugin metric."""
    directory, blend = tmp_path_factory.mktemp("project"), {"name": "gaussian", "width": 0.5}
    (directory / "report_plugin.py").write_text(PLUGIN_SOURCE)
    space = {"sampler.blend.width": [0.05, 0.2, 2], "sampler.noise": ["freenoise"]}
    variants = {"ramp": {"sampler.blend": "ramp"}, "one step": {"sampler": {"steps": 1, "blend": blend}}}
    with chdir(directory):
        changes = {"adapter": "default", "sampler": {"blend": blend, "window": 13}, "trials": 3, "confirm": 2}
        sweep(create_sweep_config(space=space, eval=EVAL_SETTINGS, **changes), "sweep")
        compare(create_study_config(variants, objective="absolute_error", eval=EVAL_SETTINGS), "compare")
    return directory


def read_table(run_directory, name):
    with (run_directory / "tables" / f"{name}.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_plugin_metric_and_argument_appear_in_tables_plots_and_headline(project_directory):
    run_directory = project_directory / "sweep"
    table, summary = read_table(run_directory, "results"), read_summary(run_directory)
    expected = {variant["name"]: variant["means"]["absolute_error"] for variant in summary["variants"]}
    assert {row["Variant"]: float(row[HEADING]) for row in table} == expected
    assert len(set(expected.values())) == 3
    assert sorted(float(row["blend.width"]) for row in table) == [0.05, 0.2, 2]
    assert r"Absolute error $\downarrow$" in parse_rows((run_directory / "tables/results.tex").read_text())[0]
    assert f"Absolute error is {expected[summary['best']]:.4f}" in format_headline(summary)
    assert "(blend.width = " in format_headline(summary)
    figure_names = {path.stem for path in run_directory.glob("figures/*.svg")}
    assert figure_names > {"differences-absolute_error", "slice-sampler-blend-width"}
    assert list(read_table(run_directory, "settings")[0]) == ["Variant", "sampler.blend.width", "sampler.noise"]


def test_plugin_metric_is_the_objective_of_a_merged_report(project_directory, tmp_path):
    report(project_directory / "compare", project_directory / "sweep", out=tmp_path)
    table = read_table(tmp_path, "results")
    assert (len(table), list(table[0])[1]) == (5, HEADING)
    best = min(table, key=lambda row: float(row[HEADING]))["Variant"]
    assert (tmp_path / "report.md").read_text("utf-8").startswith(f"Absolute error is best for {best}")
    assert read_table(tmp_path, "settings")[1]["sampler.blend"] == "gaussian(width=0.5)"


def test_report_and_rate_run_no_code_from_the_run_directory(project_directory, tmp_path, monkeypatch, run_cli):
    run_directory, marker = shutil.copytree(project_directory / "compare", tmp_path / "run"), tmp_path / "imported"
    (run_directory / "received.py").write_text(f"open({str(marker)!r}, 'w').close()\n{PLUGIN_SOURCE}")
    results = Results.load(run_directory)
    plugins = {"sampler.blend": "received.AbsoluteError", "method": {"name": "received.py:AbsoluteError"}}
    results.records[1].config |= plugins
    results.save(run_directory)
    (run_directory / "config.yaml").write_text(json.dumps(plugins | {"eval.metrics": ["received.AbsoluteError"]}))
    monkeypatch.chdir(run_directory)
    monkeypatch.syspath_prepend(run_directory)
    run_cli("report", ".")
    run_cli("report", ".", project_directory / "sweep", "--out", tmp_path / "merged")
    run_cli("rate", ".", "--out", tmp_path / "rate.html")
    assert not marker.exists()


def test_any_key_gives_a_distinct_safe_figure_name(project_directory, tmp_path):
    results, arguments = Results.load(project_directory / "sweep"), ["a/b", "a:b", "a_b", "A B", "λ" + "x" * 300]
    results.searched = [f"loss.terms.{argument}" for argument in arguments] + ["model"]
    results.records = [
        replace(r, config=r.config | {"loss.terms": dict.fromkeys(arguments[r.trial :], 1), "model": {"name": "m.M"}})
        for r in results.records
    ]
    results.save(tmp_path)
    report(tmp_path)
    names = [path.stem for path in tmp_path.glob("figures/slice-*.svg")]
    assert len(names) == 6
    assert all(name.isascii() and name.replace("-", "").isalnum() for name in names)


def test_report_works_without_tflops(project_directory, tmp_path):
    results = Results.load(project_directory / "sweep")
    results.pareto = "tflops"
    for row in (row for record in results.records + results.confirmation for row in record.rows):
        del row["tflops"]
    results.save(tmp_path)
    assert "TFLOPs" not in report(tmp_path).with_suffix(".md").read_text("utf-8")


def test_nested_values_are_formatted_compactly():
    terms = {"edge": {"name": "/plugins/mine.py:Edge", "weight": 0.1, "sizes": [1, 2]}, "plain": {"name": "mine.Plain"}}
    assert format_value(terms) == "{edge=mine.py:Edge(weight=0.1, sizes=[1, 2]), plain=mine.Plain}"
