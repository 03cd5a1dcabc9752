"""Draw the forest plot of a run's effects."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from longpaint.analysis.effects import Effect
from longpaint.metrics.names import MetricInfo
from longpaint.reports.effect_text import format_level, format_name, sort_settings
from longpaint.reports.formatting import Summary, get_metrics
from longpaint.reports.labels import shorten_text
from longpaint.reports.rendering import COLORS, PAGE_WIDTH_INCHES, Plot, render_plot
from longpaint.reports.tables import DIRECTION_ARROWS

MAX_PANEL_COUNT, MAX_ROW_COUNT, MAX_LABEL_LENGTH, ROW_HEIGHT_INCHES = 4, 44, 26, 0.175
BETTER_COLOR, WORSE_COLOR, UNDETECTED_COLOR = COLORS[0], COLORS[1], COLORS[-1]
PlotRow = tuple[str, dict[str, Effect]]
"""A label, and the effects by metric. A setting's heading has none."""


def render_forest_plot(summary: Summary) -> Plot | None:
    """Plot the objective, and the headline metrics with the most detected effects."""
    rows, omitted_count = _select_rows(summary)
    if not rows:
        return None
    objective, *others = summary["effects"]["metrics"]
    counts = {name: sum(name in row and row[name]["is_detected"] for _, row in rows) for name in others}
    selected = sorted(others, key=lambda name: -counts[name])[: MAX_PANEL_COUNT - 1]
    metrics = [get_metrics(summary)[name] for name in (objective, *(name for name in others if name in selected))]
    caption = (
        "The effect of each value, with its 95% interval. Blue is detectably better, orange is detectably worse, and "
        "an open gray marker is not detected."
    )
    if any(effect["train_fraction"] for _, row in rows for effect in row.values()):
        caption += " A square marks partly trained adapters."
    if omitted_count:
        caption += f" The {omitted_count} other values are in tables/effects.csv."
    height = 0.6 + ROW_HEIGHT_INCHES * max(3, len(rows))
    return render_plot("effects", caption, _draw_forest, rows, metrics, width=PAGE_WIDTH_INCHES, height=height)


def _select_rows(summary: Summary) -> tuple[list[PlotRow], int]:
    """Return the rows and the number of omitted values. Each setting keeps those with the largest effects."""
    settings = [setting for setting in sort_settings(summary) if setting["effects"]]
    groups = [[e for e in setting["effects"] if e["metric"] == summary["objective"]] for setting in settings]
    limit = max(map(len, groups), default=0)
    while limit > 1 and sum(1 + min(limit, len(group)) for group in groups) > MAX_ROW_COUNT:
        limit -= 1
    rows: list[PlotRow] = []
    for setting, group in list(zip(settings, groups, strict=True))[: MAX_ROW_COUNT // 2]:
        rows.append((f"{format_name(setting['baseline'])}, from {format_level(setting['baseline'])}", {}))
        largest = sorted(group, key=lambda effect: -abs(effect["effect"]))[:limit]
        for level in (effect["level"] for effect in group if effect in largest):
            label = format_level(level)
            rows.append((f"to {label}", {e["metric"]: e for e in setting["effects"] if e["level"] == level}))
    return rows, sum(map(len, groups)) - sum(bool(effects) for _, effects in rows)


def _draw_forest(placeholder: Axes, rows: Sequence[PlotRow], metrics: Sequence[MetricInfo]) -> None:
    figure = placeholder.figure
    placeholder.remove()
    panels = figure.subplots(1, len(metrics), squeeze=False)[0]
    for axes, metric in zip(panels, metrics, strict=True):
        for index, (_, effects) in enumerate(rows):
            if metric.name in effects:
                _draw_effect(axes, index, effects[metric.name], metric)
            elif index and not effects:
                axes.axhline(index - 0.5, color="0.88", linewidth=0.6)
        axes.axvline(0, color="gray", linewidth=0.8, zorder=0)
        axes.xaxis.set_major_locator(MaxNLocator(3, min_n_ticks=2))
        axes.xaxis.set_major_formatter("{x:.3g}")
        axes.tick_params(axis="x", labelsize=7.5)
        axes.margins(x=0.1)
        axes.set(yticks=[], ylim=(len(rows) - 0.4, -0.5))
        axes.set_title(shorten_text(metric.label, 16) + DIRECTION_ARROWS[metric.direction], fontsize=8.5)
        axes.spines["left"].set_visible(False)
    panels[0].set_yticks(range(len(rows)), [shorten_text(label, MAX_LABEL_LENGTH) for label, _ in rows], fontsize=8)
    panels[0].tick_params(axis="y", length=0)
    for label, (_, effects) in zip(panels[0].get_yticklabels(), rows, strict=True):
        label.set_fontweight("normal" if effects else "bold")


def _draw_effect(axes: Axes, index: int, effect: Effect, metric: MetricInfo) -> None:
    size, margin, color = effect["effect"], effect["margin"] or 0, UNDETECTED_COLOR
    if effect["is_detected"] and metric.direction:
        color = BETTER_COLOR if size * metric.direction > 0 else WORSE_COLOR
    axes.plot([size - margin, size + margin], [index, index], color=color, linewidth=1.3)
    marker, fill = "s" if effect["train_fraction"] else "o", color if effect["is_detected"] else "white"
    axes.plot(size, index, marker, color=color, markerfacecolor=fill, markersize=4.5)
