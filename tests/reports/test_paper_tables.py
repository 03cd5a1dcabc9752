"""The LaTeX results table fits a paper, marks the best scores and follows its options."""

import re
from dataclasses import replace

import numpy as np
import pytest

from longpaint.analysis.summary import summarize_results
from longpaint.reports.labels import wrap_text
from longpaint.reports.paper_tables import TableOptions, render_latex_tables
from longpaint.reports.tables import build_tables
from tests.reports.latex_checks import compile_paper, parse_rows
from tests.reports.synthetic_results import FEW_METRICS, create_results

AWKWARD_NAMES = ["W" * 300, "[a] *b $x$ 50% a_b <|> #1 & ~^ é λ 猫猫猫", "m" * 28, "my_package.solvers.Exponential" * 2]


def render_tables(results, **options):
    summary = summarize_results(results)
    return render_latex_tables(build_tables(summary), summary, TableOptions(**options))


def create_scored_results(scores):
    """`scores` maps a variant's name to its PSNR and LPIPS on every case."""
    results = replace(create_results(len(scores), metric_names=FEW_METRICS), objective="psnr")
    for record, (name, (psnr, lpips)) in zip(results.records, scores.items(), strict=True):
        record.name, record.rows = name, [row | {"psnr": psnr, "lpips": lpips} for row in record.rows]
    return results


def list_floats(directory, texts):
    for index, (name, text) in enumerate(texts):
        (directory / f"{index}.tex").write_text(text)
        yield "table" if name == "results-column" else "table*", rf"\input{{{index}.tex}}"


def test_tables_fit_the_page_and_the_column(tmp_path):
    runs = [create_results(2), create_results(2, True), create_results(60, metric_names=FEW_METRICS)]
    runs.append(create_results(60, True, FEW_METRICS))
    runs.append(create_scored_results({name: (1234.5 * index, -index) for index, name in enumerate(AWKWARD_NAMES)}))
    texts = [item for run in runs for item in render_tables(run).items() if item[0].startswith(("results", "by-mask"))]
    columns = ["sampler.solver", "psnr", "psnr.difference", "ssim", "lpips", "warp_error", "seam", "nfe", "seconds"]
    texts.append(("results", render_tables(runs[0], columns=columns, digits=3)["results"]))
    assert compile_paper(tmp_path, list_floats(tmp_path, texts)) == []


def test_a_wide_table_gives_a_layout_warning(tmp_path):
    texts = [("results-column", render_tables(create_results(2))["results"])]
    [warning] = compile_paper(tmp_path, list_floats(tmp_path, texts))
    assert warning.startswith(r"Overfull \hbox")


def test_best_and_second_best_follow_each_direction_and_tie_as_printed():
    scores = {"a": (20, 0.1), "b": (30.001, 0.4), "c": (30.002, 0.3), "d": (25, 0.2), "codec ceiling": (40, 0.01)}
    results = create_scored_results(scores)
    results.records[-1].config["method"] = "codec"
    assert parse_rows(render_tables(results, columns=["psnr", "lpips"])["results"]) == [
        ["Variant", r"PSNR $\uparrow$", r"LPIPS-VGG $\downarrow$"],
        ["a", "20.00", r"\textbf{0.1000}"],
        ["b", r"\textbf{30.00}", "0.4000"],
        ["c", r"\textbf{30.00}", "0.3000"],
        ["d", r"\underline{25.00}", r"\underline{0.2000}"],
        ["codec ceiling", "40.00", "0.0100"],
    ]


def test_a_long_table_keeps_the_baseline_and_the_best_and_states_what_it_omits():
    scores = {f"v{index}": (10 + index, 0.5) for index in range(60)}
    text = render_tables(create_scored_results(scores))["results-column"]
    _, *rows, last_row = parse_rows(text)
    assert [row[0] for row in rows] == ["v0", *(f"v{index}" for index in range(21, 60))]
    assert "and 20 more" in last_row[0]
    assert re.search(r"^% Columns that do not fit 3.25 in: .*seconds", text, re.M)


@pytest.fixture
def run_directory(tmp_path, monkeypatch):
    monkeypatch.setattr("longpaint.reports.report.render_plots", lambda *arguments: [])
    create_scored_results({"a": (20, 0.1), "steps = 2, b": (30, 0.4), "c": (26, 0.3)}).save(tmp_path)
    return tmp_path


def test_flags_select_columns_baseline_rows_names_and_digits(run_directory, run_cli):
    flags = ["--columns", "lpips,psnr.difference,sampler.window", "--baseline", "c", "--digits", "lpips=1,psnr=0"]
    flags += ["--variant", "steps = 2, b", "--variant", "a", "--rename", "steps = 2, b", "Ours & co"]
    run_cli("report", run_directory, *flags)
    for name in ("results", "results-column"):
        assert parse_rows((run_directory / "tables" / f"{name}.tex").read_text()) == [
            ["Variant", r"LPIPS-VGG $\downarrow$", r"$\Delta$ PSNR", "window"],
            [r"Ours \& co", "0.4", r"+4 $\pm$ 0", "17"],
            ["a", r"\textbf{0.1}", r"$-$6 $\pm$ 0", "9"],
        ]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--columns", "pnsr"], "'psnr'"),
        (["--baseline", "d"], "baseline: this run has no 'd'"),
        (["--variant", "d"], "variants: this run has no 'd'"),
        (["--rename", "d", "e"], "names: this run has no 'd'"),
        (["--digits", "psnr"], "--digits must be"),
        (["--digits", "99"], "from 0 to 10"),
        (["--digits", "10", "--columns", "psnr,ssim,lpips,seam,nfe,seconds,hole_psnr,fill_score"], "wider than"),
    ],
)
def test_bad_options_are_refused_before_any_output(run_directory, run_refused, flags, expected):
    assert expected in run_refused("report", run_directory, *flags)
    assert [path.name for path in run_directory.iterdir()] == ["records.json"]


def test_wrapped_text_fits_and_keeps_its_characters():
    rng = np.random.default_rng(0)
    for _ in range(200):
        text, width = "".join(rng.choice(list("abcdef,. _="), rng.integers(100))), rng.integers(1, 30)
        lines = wrap_text(text, width, len)
        assert max(map(len, lines)) <= width
        assert "".join(lines).replace(" ", "") == text.replace(" ", "")
