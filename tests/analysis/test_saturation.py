"""Cases at or near the PSNR cap must not dominate means, rankings or pruning."""

import numpy as np
import pytest

from longpaint.analysis.records import Record, Results
from longpaint.analysis.summary import summarize_results
from longpaint.metrics.names import METRICS
from longpaint.studies.search.pruning import get_stop_reason
from longpaint.studies.settings import SearchSettings
from tests.analysis.simulation import create_rows

ORDINARY_SCORES = np.array([20.0, 24, 22, 26])


def summarize_rows(objective, **row_sets):
    records = [Record(name, {}, {}, rows) for name, rows in row_sets.items()]
    return summarize_results(Results("compare", objective, records, {}, []))


@pytest.mark.parametrize("metric", ["fill_score", "hole_psnr"])
@pytest.mark.parametrize("flat_scores", [(100, 100), (100, 60), (100, 35), (70, 45)])
def test_saturated_case_is_excluded_for_all_variants(metric, flat_scores):
    worse = create_rows([*ORDINARY_SCORES, flat_scores[0]], metric)
    better = create_rows([*ORDINARY_SCORES + np.array([0.9, 1.1, 1, 1]), flat_scores[1]], metric)
    summary = summarize_rows(metric, worse=worse, better=better)
    assert [variant["means"][metric] for variant in summary["variants"]] == pytest.approx([23, 24])
    assert (summary["best"], summary["variants"][1]["verdict"]) == ("better", "better")
    assert summary["variants"][1]["by_mask"]["box"][metric] == pytest.approx(24)
    assert "clip 4 (box mask)" in summary["notes"][0]
    assert worse[-1][metric] == flat_scores[0]


def test_other_metrics_keep_the_saturated_case():
    rows = [row | {"known_psnr": 100, "ssim": row["fill_score"] / 100} for row in create_rows([20, 100])]
    [variant] = summarize_rows("fill_score", only=rows)["variants"]
    assert variant["means"] == pytest.approx({"fill_score": 20, "known_psnr": 100, "ssim": 0.6})


def test_variant_that_is_exact_everywhere_excludes_nothing():
    summary = summarize_rows("fill_score", model=create_rows(ORDINARY_SCORES), oracle=create_rows([100] * 4))
    assert [variant["means"]["fill_score"] for variant in summary["variants"]] == [23, 100]
    assert summary["notes"] == []


def test_pruning_ignores_saturated_cases():
    finished = [Record("", {}, {}, create_rows([100, *ORDINARY_SCORES, 20]))] * 2

    def stop_trial(scores, **settings):
        return get_stop_reason(create_rows(scores), finished, SearchSettings(**settings), METRICS["fill_score"], 6)

    assert stop_trial([60, 21], halving=True) is None
    assert stop_trial([100, 19], halving=True).endswith("in the worse half")
    assert stop_trial([60, 19, 23.1, 20.9]).startswith("pruned after 4 clips")
