import csv
import json
import os
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import expect, sync_playwright

from longpaint import LongpaintError, compare, rating_page, report, sweep
from longpaint.analysis.records import Results
from tests.helpers import encode_video, find_program, render_scene
from tests.studies.support import create_study_config, create_sweep_config, read_rows

SPECIAL_NAME = "=1+1 </script><b>[x](y) $\\frac$ 50% a_b | #1 & ~^ é λ 猫"


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    data = tmp_path_factory.mktemp("data")
    for name in ("@sum(a) <i>{x}_%", "b", "c"):
        # A fast pan, since compression would give neighboring frames of a slow scene the same read_canvases.
        encode_video(
            data / f"{name}.mkv",
            [np.roll(frame, 4 * index, 1) for index, frame in enumerate(render_scene(17, name=name))],
        )
    config = create_study_config(
        {"base": {}, SPECIAL_NAME: {"sampler.steps": 1}}, data=data, references="grey", eval={"clips": 3, "videos": 2}
    )
    return compare(config, tmp_path_factory.mktemp("finished"))


@pytest.fixture(scope="module")
def browser():
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=find_program("chromium"), args=offline, chromium_sandbox=os.geteuid() != 0
        )


@pytest.fixture
def page(browser):
    """A page that must log no error and make no network request."""
    page, errors = browser.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or errors.append(request.url))
    yield page
    page.close()
    assert not errors


def read_canvases(page, selector):
    return page.locator(selector).evaluate_all("all => all.map(canvas => canvas.toDataURL())")


def wait_until(page, condition):
    """Frames are drawn some milliseconds after a seek."""
    return any(condition() or page.wait_for_timeout(50) for _ in range(200))


def test_table_sorts_and_page_fits_a_narrow_viewport(finished_run, page):
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto((finished_run / "report.html").as_uri())
    assert page.locator("#results tbody th").all_text_contents() == ["base", SPECIAL_NAME, "grey fill"]
    for expected in (["0", "2", "4"], ["4", "2", "0"]):
        page.click("#results >> text=NFE")
        assert page.locator("#results td:nth-last-child(2)").all_text_contents() == expected
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert page.locator("b, i").count() == 0


def test_player_steps_wipes_and_stays_synchronized(finished_run, page):
    page.goto((finished_run / "report.html").as_uri())
    expect(page.locator("#position")).to_have_text("frame 0")
    assert "worst" in page.locator("#case option").first.text_content()
    assert wait_until(page, lambda: len(set(read_canvases(page, "#panels canvas"))) >= 4)
    first = read_canvases(page, "#panels canvas")
    page.click("#forward")
    expect(page.locator("#position")).to_have_text("frame 1")
    assert wait_until(
        page, lambda: all(a != b for a, b in zip(first, read_canvases(page, "#panels canvas"), strict=True))
    )
    page.select_option("#right", "grey fill")
    for split, panel in (("0", 4), ("1", 1)):
        page.fill("#split", split)
        assert wait_until(
            page, lambda panel=panel: read_canvases(page, "#wipe") == [read_canvases(page, "#panels canvas")[panel]]
        )
    page.click("#play")
    expect(page.locator("#position")).not_to_have_text("frame 1")
    page.click("#play")
    assert page.evaluate("new Set(videos.map(video => video.currentTime)).size") == 1


def test_names_are_escaped_in_markdown_and_csv(finished_run):
    tokens = MarkdownIt("commonmark").enable("table").parse((finished_run / "report.md").read_text(encoding="utf-8"))
    inline = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for children in inline for child in children} == {"text", "image"}
    assert SPECIAL_NAME in ["".join(child.content for child in children) for children in inline]
    with (finished_run / "tables/results.csv").open(encoding="utf-8") as file:
        table = list(csv.DictReader(file))
    assert table[1]["Variant"] == read_rows(finished_run)[3]["variant"] == f"'{SPECIAL_NAME}"
    assert float(table[2]["Fill score ↑ difference"]) < 0
    assert read_rows(finished_run)[0]["clip"].startswith("'@sum")


def test_latex_compiles(finished_run, tmp_path):
    command = [
        find_program("pdflatex"),
        "-halt-on-error",
        "-no-shell-escape",
        f"-output-directory={tmp_path}",
        "report.tex",
    ]
    process = subprocess.run(command, cwd=finished_run, capture_output=True, stdin=subprocess.DEVNULL, check=False)
    assert process.returncode == 0, process.stdout[-1500:]
    assert r"\toprule" in (finished_run / "tables/results.tex").read_text()


def test_report_is_rebuilt_from_records_and_a_copy_counts_once(finished_run, tmp_path, run_cli):
    copy = tmp_path / "copy"
    shutil.copytree(finished_run / "videos", copy / "videos")
    shutil.copy(finished_run / "records.json", copy)
    run_cli("report", copy)
    assert (copy / "report.md").read_bytes() == (finished_run / "report.md").read_bytes()
    run_cli("report", finished_run, copy, "--out", tmp_path / "both")
    with (tmp_path / "both/tables/results.csv").open(encoding="utf-8") as file:
        table = {row["Variant"]: row for row in csv.DictReader(file)}
    assert list(table) == [f"{finished_run.name}: {name}" for name in ("base", SPECIAL_NAME, "grey fill")]
    assert (tmp_path / "both/report.html").read_text("utf-8").count("data:video") == (
        (finished_run / "report.html").read_text("utf-8").count("data:video")
    )
    with pytest.raises(LongpaintError, match="holds other files"):
        report(finished_run, copy, out=copy)


@pytest.mark.slow
def test_report_of_500_trials_is_under_5_mb(tmp_path):
    results, rng = (
        Results.load(sweep(create_sweep_config(trials=1, eval={"videos": 2}), tmp_path)),
        np.random.default_rng(0),
    )
    [first] = results.records
    results.records = [
        replace(
            first,
            name=f"trial {number}",
            trial=number,
            config=first.config | {"loss.lambda": rng.random(), "sampler.window": (window := 5 + 4 * (number % 20))},
            rows=[row | {"fill_score": window / 9 + rng.normal()} for row in first.rows],
        )
        for number in range(500)
    ]
    results.save(tmp_path)
    assert report(tmp_path).stat().st_size < 5e6
    figure_names = {path.stem for path in tmp_path.glob("figures/*.pdf")}
    assert figure_names > {"history", "importance", "slice-loss-lambda", "window-overlap", "cost", "error-by-frame"}


@pytest.mark.slow
def test_blind_ratings_are_reported_once_per_rater(finished_run, tmp_path, browser):
    run_directory = shutil.copytree(finished_run, tmp_path / "run")
    page_path = rating_page(run_directory, tmp_path / "rate.html")
    assert "grey fill" not in page_path.read_text()
    key, orders = json.loads((run_directory / "rating-key.json").read_text())["items"], set()
    for rater in range(3):
        page = browser.new_page()
        page.goto(page_path.as_uri())
        orders.add(tuple(order := page.evaluate("pendingItems.map(item => item.id)")))
        for video_id in order:
            page.check(f"[name=quality][value='{1 if key[video_id]['variant'] == 'grey fill' else 3 + rater}']")
            page.check("[name=consistency][value='2']")
            page.click("text=Next")
        with page.expect_download() as download:
            page.click("#save")
        for copy in ("", " (1)"):
            download.value.save_as(run_directory / "ratings" / f"{rater}{copy}.json")
        page.close()
    assert len(orders) > 1
    text = report(run_directory).with_suffix(".md").read_text(encoding="utf-8")
    assert "| base | 4.00 ± 2.48 | 2.00 ± 0.00 |" in text
    assert "| grey fill | 1.00 ± 0.00 |" in text
    duplicate = shutil.copytree(run_directory, tmp_path / "duplicate")
    (run_directory / "ratings" / "0.json").unlink()
    (run_directory / "ratings" / "0 (1).json").unlink()
    report(run_directory, duplicate, out=tmp_path / "merged")
    [table] = tmp_path.glob("merged/tables/ratings*.csv")
    assert table.read_bytes() == (run_directory / "tables/ratings.csv").read_bytes()
    (run_directory / "ratings" / "other.json").write_text('{"version": 1, "rater": "x", "ratings": {"0": {}}}')
    with pytest.raises(LongpaintError, match=r"other\.json"):
        report(run_directory)
