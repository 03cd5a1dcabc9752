"""A faulty plugin gives exit status 2 and one line that names its file and line."""

import re
from typing import NamedTuple

import pytest

from longpaint.cli.main import main
from tests.plugins.support import write_file, write_study


class Kind(NamedTuple):
    example: str
    key: str
    method_name: str
    wrong_result: str


KINDS = {
    "LossTerm": Kind("my_idea.TemporalLoss", "loss.terms.mine", "compute_loss", "values[0]"),
    "VideoMetric": Kind("my_idea.TemporalError", "eval.metrics", "compute", "torch.ones(3)"),
    "MaskGenerator": Kind("my_idea.Stripes", "eval.masks", "generate_mask", "result[1:]"),
    "Conditioning": Kind("conditioning.SoftMaskConcat", "train.conditioning", "prepare_inputs", "values[0]"),
    "VideoModel": Kind("tiny_model.TinyModel", "model", "predict_velocity", "result[:, 1:]"),
    "Method": Kind("static_camera.MeanBackground", "method", "paint", "[frame[1:] for frame in result]"),
    "Prefill": Kind("static_camera.LastSeenPrefill", "prefill", "fill", "[frame for frame, _ in result]"),
    "Solver": Kind("samplers.TwoStageSolver", "sampler.solver", "step", "result[0]"),
    "Blend": Kind("samplers.KaiserBlend", "sampler.blend", "weights", "result[1:]"),
    "WindowPlan": Kind("samplers.DenseStartWindows", "sampler.windows", "plan", "[(0, 3)]"),
    "Join": Kind("samplers.NearestWindowJoin", "sampler.join", "advance", "[state.x for state in result]"),
    "Noise": Kind("samplers.CorrelatedNoise", "sampler.noise", "latents", "result[1:]"),
    "Smoothing": Kind("samplers.SplitSmoothing", "sampler.smoothing", "refine", "result[:, :, 1:]"),
    "Focus": Kind("samplers.RowFocus", "sampler.focus", "keep", "result[1:]"),
}  # fmt: skip
SOURCE_TEMPLATE = """
import longpaint, torch
from examples.{module} import {example}

class Mine({base}):
    def {method_name}(self, *values):
        result = super().{method_name}(*values)
        {statement}
"""


@pytest.fixture
def run_plugin(capsys):
    """Run a comparison with a subclass of a kind's example, and return the error line."""

    def run_comparison(kind_name, statement="return result", arguments=None, **replacements):
        kind = KINDS[kind_name]
        module, example = kind.example.split(".")
        fields = {"module": module, "example": example, "base": example, "method_name": kind.method_name}
        write_file("mine.py", SOURCE_TEMPLATE.format(statement=statement, **fields | replacements))
        choice = {"name": "mine.Mine", **(arguments or {})}
        settings = {kind.key: ["psnr", choice] if kind.key == "eval.metrics" else choice, "variants": {"mine": {}}}
        adapter = "train" if kind.key.startswith(("loss", "train")) else "none"
        status = main(["compare", write_study(settings | {"adapter": adapter}), "--out", "run"])
        lines = capsys.readouterr().err.splitlines()
        assert status == 2
        assert [line for line in lines if line.startswith(("longpaint:", "Traceback"))] == lines[-1:]
        return lines[-1]

    return run_comparison


@pytest.mark.parametrize("kind", KINDS)
class TestEveryKind:
    def test_a_syntax_error_is_located(self, kind, run_plugin):
        assert "mine.py:7: SyntaxError" in run_plugin(kind, "return (")

    def test_an_import_error_is_located(self, kind, run_plugin):
        assert "mine.py:2: ModuleNotFoundError" in run_plugin(kind, module="missing")

    def test_an_exception_is_located(self, kind, run_plugin):
        assert "mine.py:7: ZeroDivisionError" in run_plugin(kind, "1 / 0")

    def test_a_result_of_the_wrong_shape_names_the_class(self, kind, run_plugin):
        assert re.search(r"mine\.py:[45]\).* must ", run_plugin(kind, f"return {KINDS[kind].wrong_result}"))

    def test_a_missing_return_names_the_class(self, kind, run_plugin):
        assert re.search(r"mine\.py:[45]\).* must ", run_plugin(kind, "pass"))

    def test_a_wrong_base_class_names_the_right_one(self, kind, run_plugin):
        assert f"(mine.py:4) must be a subclass of longpaint.{kind}" in run_plugin(kind, base="object")

    def test_an_unknown_argument_is_named(self, kind, run_plugin):
        assert re.search(r"mine\.py:4.*misspelled", run_plugin(kind, arguments={"misspelled": 1}))


@pytest.mark.parametrize("kind", sorted(KINDS.keys() - {"Conditioning"}))  # all its methods have defaults
def test_a_missing_abstract_method_is_named(kind, run_plugin):
    line = run_plugin(kind, base=f"longpaint.{kind}", method_name="misspelled")
    assert "mine.py:4" in line
    assert {"VideoModel": "load_codec", "VideoMetric": "name"}.get(kind, KINDS[kind].method_name) in line
