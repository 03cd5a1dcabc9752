"""The docs' examples run, and their links resolve."""

import re
import shlex

import pytest

from longpaint import LongpaintError, SweepConfig
from longpaint.cli.flags import Parser
from longpaint.cli.main import main
from tests.helpers import ROOT, decode_video, encode_video, render_scene
from tests.plugins.support import CHEAP_SCORING, SMALL, read_scores, to_flags

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def read_code_blocks(page, language):
    return [code for kind, code in re.findall(r"```(\w*)\n(.*?)```", page.read_text("utf-8"), re.S) if kind == language]


def test_links_and_anchors_exist():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            file = page.parent / target if target else page
            assert file.exists(), (page, target)
            slugs = anchor and re.sub(r"[^\w#\n -]", "", file.read_text("utf-8").lower()).replace(" ", "-")
            assert not anchor or f"#-{anchor}\n" in slugs, (page, anchor)


def test_commands_parse_and_configs_load(monkeypatch, capsys, tmp_path):
    parse = Parser.parse_values

    def stop_after_parsing(parser, arguments):
        parse(parser, arguments)
        raise LongpaintError("parsed")

    monkeypatch.setattr(Parser, "parse_values", stop_after_parsing)
    for page in PAGES:
        for line in re.findall(r"^longpaint (.*)", "".join(read_code_blocks(page, "")), re.M):
            main(shlex.split(line, comments=True))
            assert capsys.readouterr().err == "longpaint: parsed\n", line
        for text in read_code_blocks(page, "yaml"):
            (tmp_path / "config.yaml").write_text(text.replace("base: ", f"base: {ROOT}/"), "utf-8")
            assert SweepConfig.load(tmp_path / "config.yaml") != SweepConfig()


def test_the_python_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    encode_video(tmp_path / "in.mp4", render_scene(5), "libx264", "yuv420p")
    exec("".join(read_code_blocks(ROOT / "docs" / "painting.md", "python")), names := {})
    assert (len(decode_video(tmp_path / "out.mkv")), len(names["result"])) == (5, 9)


@pytest.mark.parametrize(("page_name", "variant_count"), [("README.md", 3), ("docs/samplers.md", 4)])
def test_the_plugin_examples_give_distinct_variants(page_name, variant_count, tmp_path, monkeypatch, run_cli):
    monkeypatch.chdir(tmp_path)
    for file_name, language in (("mine.py", "python"), ("mine.yaml", "yaml")):
        (tmp_path / file_name).write_text("".join(read_code_blocks(ROOT / page_name, language)), "utf-8")
    run_cli(
        "compare",
        "mine.yaml",
        "--out",
        "run",
        *to_flags(SMALL | CHEAP_SCORING | {"sampler.window": 13, "sampler.overlap": 4, "eval.frames": 25}),
    )
    assert len(set(read_scores().values())) == variant_count


def test_the_readme_links_to_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
