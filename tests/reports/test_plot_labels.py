"""No plot of a report has clipped or overlapping labels, or a font that publishers refuse."""

import pytest

from longpaint import report
from longpaint.analysis.summary import summarize_results
from longpaint.reports.plots import render_plots
from longpaint.reports.rendering import render_plot
from tests.reports.label_checks import assert_labels_readable
from tests.reports.latex_checks import list_layout_warnings
from tests.reports.synthetic_results import create_results


def test_plots_of_60_variants_are_readable_and_embed_truetype_fonts():
    results = create_results(60, metric_names=["fill_score", "seconds"])
    with assert_labels_readable():
        plots = render_plots(summarize_results(results), results)
    assert {"differences", "cost", "length-seconds", "error-by-frame"} <= {plot.name for plot in plots}
    assert {(b"/FontFile2" in plot.files["pdf"], b"/Type3" in plot.files["pdf"]) for plot in plots} == {(True, False)}


@pytest.mark.slow
@pytest.mark.parametrize("is_sweep", [False, True])
@pytest.mark.parametrize("variant_count", [2, 60])
def test_a_whole_report_is_readable_and_compiles(variant_count, is_sweep, tmp_path):
    create_results(variant_count, is_sweep).save(tmp_path)
    with assert_labels_readable():
        report(tmp_path)
    assert list_layout_warnings(tmp_path, "report.tex") == []


def test_the_check_finds_clipped_and_overlapping_labels():
    def draw_labels(axes):
        axes.set_axis_off()
        for x, text in ((0.5, "first"), (0.52, "second"), (0.98, "third")):
            axes.figure.text(x, 0.5, text)

    with (
        pytest.raises(AssertionError, match=r"'third' is clipped\s+'first' overlaps 'second'"),
        assert_labels_readable(),
    ):
        render_plot("labels", "", draw_labels)
