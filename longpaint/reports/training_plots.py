"""Draw a training run's loss and validation curves."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from longpaint.analysis.records import Results
from longpaint.metrics.names import MetricInfo
from longpaint.reports.formatting import Summary, VariantSummary, get_metrics
from longpaint.reports.rendering import COLORS, Plot, render_plot

SMOOTHED_POINT_COUNT = 40


def render_training_plots(summary: Summary, results: Results) -> Iterator[Plot]:
    if results.losses:
        yield render_plot("loss", "Training loss, with its local mean", _draw_loss, results.losses)
    scored = [variant for variant in summary["variants"] if variant["means"]] if results.verb == "train" else []
    for name in dict.fromkeys([results.objective, "hole_psnr"]):
        if variants := [variant for variant in scored if name in variant["means"]]:
            metric = get_metrics(summary)[name]
            caption = f"{metric.label} on the validation clips. The star marks the best step"
            yield render_plot(f"validation-{name}", caption, _draw_validation, variants, metric, summary["best"])


def _draw_loss(axes: Axes, losses: Sequence[Sequence[float]]) -> None:
    points = np.array(losses)
    groups = np.array_split(points, np.clip(len(points) // 5, 1, SMOOTHED_POINT_COUNT))
    axes.plot(*points.T, color=COLORS[0], alpha=0.3, linewidth=0.7)
    axes.plot(*np.array([group.mean(0) for group in groups]).T, ".-", color=COLORS[0], markersize=3)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    axes.set(xlabel="Step", ylabel="Loss")


def _draw_validation(axes: Axes, variants: Sequence[VariantSummary], metric: MetricInfo, best_name: str) -> None:
    points = {v["name"]: (int(v["name"].removeprefix("step ")), v["means"][metric.name]) for v in variants}
    axes.plot(*zip(*sorted(points.values()), strict=True), "o-", markersize=4)
    if best_name in points:
        axes.plot(*points[best_name], "*", markersize=12)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    axes.set(xlabel="Step", ylabel=metric.label)
