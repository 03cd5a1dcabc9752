from pathlib import Path

import pytest

from longpaint import LongpaintError
from longpaint.analysis.merging import merge_runs
from longpaint.analysis.records import Record, Results
from longpaint.metrics.names import MetricInfo
from tests.analysis.simulation import create_rows


def create_results(scores, config=None, seconds=1, **fields):
    rows = [row | {"seconds": seconds} for row in create_rows(scores)]
    return Results("compare", "fill_score", [Record("base", {}, config or {"seed": 0}, rows)], {}, [], **fields)


def merge_two(first, second):
    return merge_runs({Path("a"): first, Path("b"): second})[0]


def test_repeated_variant_counts_each_case_once():
    quoted = [{"method": "theirs", "source": "paper", "PSNR": "30"}]
    second = create_results([20, 21, 22], {"seed": 0, "trainer": {}}, seconds=2, quoted=quoted)
    merged = merge_two(create_results([20, 21], quoted=quoted), second)
    [record] = merged.records
    assert [(row["fill_score"], row["seconds"]) for row in record.rows] == [(20, 1), (21, 1), (22, 2)]
    assert (record.name, merged.quoted) == ("a: base", quoted)


def test_reference_method_is_merged_despite_different_model_settings():
    first, second = (create_results([20, 21], {"method": "telea", "sampler.steps": steps}) for steps in (2, 4))
    assert len(merge_two(first, second).records) == 1


@pytest.mark.parametrize(("scores", "config"), [([20, 25], {"seed": 0}), ([20, 21], {"seed": 1})])
def test_variants_with_different_scores_or_settings_stay_separate(scores, config):
    merged = merge_two(create_results([20, 21]), create_results(scores, config))
    assert [record.name for record in merged.records] == ["a: base", "b: base"]


def test_plugin_metrics_with_opposite_directions_are_refused():
    first, second = (create_results([20], plugin_metrics=[MetricInfo("x", "X", sign, "x")]) for sign in (1, -1))
    with pytest.raises(LongpaintError, match="higher_is_better"):
        merge_two(first, second)
