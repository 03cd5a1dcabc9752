"""A plugin is found by module, file or entry point, imports its siblings, and runs in worker processes."""

from pathlib import Path

import pytest

import longpaint
from longpaint.core import plugins
from tests.plugins.support import IDEA, SAMPLERS, read_rows, read_scores, write_file, write_study

METRIC_TEMPLATE = """
from longpaint import VideoMetric
{module_import}

class Constant(VideoMetric):
    name, higher_is_better = "{name}", True

    def update(self, sample):
        pass

    def compute(self):
        {function_import}
        return VALUE
"""


def write_metric(path, module_import="", function_import="", name="constant"):
    write_file(path, METRIC_TEMPLATE.format(module_import=module_import, function_import=function_import, name=name))


def compute_scores(*names):
    return longpaint.score("in.mkv", "in.mkv", metrics=list(names))


@pytest.mark.parametrize("position", ["module_import", "function_import"])
@pytest.mark.parametrize(
    ("name", "path", "statement"),
    [
        ("mine.Constant", "mine.py", "from sibling import VALUE"),
        ("ideas/mine.py:Constant", "ideas/mine.py", "from sibling import VALUE"),
        ("ideas.mine.Constant", "ideas/mine.py", "from .sibling import VALUE"),
        ("ideas.mine.Constant", "ideas/mine.py", "from ideas.sibling import VALUE"),
    ],
)
def test_editing_an_imported_sibling_invalidates_cached_scores(name, path, statement, position, run_cli):
    write_metric(path, **{position: statement})
    if "." in statement:
        write_file("ideas/__init__.py", "")
    study = write_study({"eval.metrics": ["psnr", name], "eval.frames": 2, "variants": {"gray": {"method": "grey"}}})
    for value in (1, 2):
        write_file(Path(path).with_name("sibling.py"), f"VALUE = {value}")
        run_cli("compare", study, "--out", f"run{value}")
        assert read_scores("constant", f"run{value}") == {"gray": value}


@pytest.mark.parametrize("position", ["module_import", "function_import"])
def test_two_directories_with_equal_file_names_stay_separate(position):
    for directory, value in (("first", 1), ("second", 2)):
        write_metric(f"{directory}/mine.py", name=directory, **{position: "from sibling import VALUE"})
        write_file(f"{directory}/sibling.py", f"VALUE = {value}")
    assert compute_scores("first/mine.py:Constant") == {"first": 1}
    assert compute_scores("second/mine.py:Constant") == {"second": 2}
    assert compute_scores("first/mine.py:Constant") == {"first": 1}
    if position == "module_import":
        assert compute_scores("first/mine.py:Constant", "second/mine.py:Constant") == {"first": 1, "second": 2}
    else:
        with pytest.raises(longpaint.LongpaintError, match="as 'sibling'; rename one"):
            compute_scores("first/mine.py:Constant", "second/mine.py:Constant")


def test_an_entry_point_gives_a_plugin_a_short_name(monkeypatch, request):
    write_metric("site/lab_metrics.py", "VALUE = 7")
    write_file("site/lab-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: lab\nVersion: 1.0\n")
    write_file("site/lab-1.0.dist-info/entry_points.txt", "[longpaint.plugins]\nseven = lab_metrics:Constant\n")
    monkeypatch.syspath_prepend(Path("site").resolve())
    plugins._get_entry_points.cache_clear()
    request.addfinalizer(plugins._get_entry_points.cache_clear)
    assert compute_scores("seven") == {"constant": 7}


@pytest.mark.slow
def test_plugins_and_their_siblings_run_in_worker_processes(run_cli):
    write_metric("ideas/mine.py", function_import="from sibling import get_process_id; VALUE = get_process_id()")
    write_file(
        "ideas/sibling.py",
        """
        import os
        import time
        from pathlib import Path

        def get_process_id():
            Path(f"{os.getpid()}.pid").touch()
            deadline = time.monotonic() + 240
            while len(list(Path().glob("*.pid"))) < 2 and time.monotonic() < deadline:  # wait for the other worker
                time.sleep(0.05)
            return os.getpid()
        """,
    )
    settings = {
        "eval.metrics": ["psnr", "ideas/mine.py:Constant"],
        "eval.masks": [f"{IDEA}:Stripes"],
        "model": "examples/tiny_model.py:TinyModel",
        "sampler.blend": f"{SAMPLERS}:KaiserBlend",
        "ablate": {"sampler.blend.beta": [1]},
    }
    run_cli("compare", write_study(settings), "--workers", 2, "--out", "run")
    process_ids = {float(row["constant"]) for row in read_rows()}
    assert len(process_ids) == 2
