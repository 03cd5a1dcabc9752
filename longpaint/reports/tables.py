"""Build the report's tables, independent of the output format."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from longpaint.analysis.intervals import IDENTICAL_VERDICT
from longpaint.analysis.records import is_setting_used
from longpaint.core.dotted_keys import get_nested_value
from longpaint.metrics.names import MetricInfo
from longpaint.reports.formatting import (
    Summary,
    VariantSummary,
    format_baseline,
    format_count,
    format_difference,
    format_key,
    format_margin,
    format_score,
    format_settings,
    format_value,
    get_metrics,
    list_plugin_metrics,
)

MAIN_METRICS = (
    *("hole_psnr", "psnr", "ssim", "ssim65", "lpips", "lpips_alex", "raw_background_lpips", "tlpips"),
    *("vfid", "vfid_v1", "fvd", "clip_score", "box_clip_score", "dino_consistency", "dino_coherence"),
    *("warp_error", "solver_error", "seam"),
)
PER_MASK_METRICS = ("hole_psnr", "psnr", "ssim", "lpips", "lpips_alex")
DIRECTION_ARROWS = {1: " ↑", -1: " ↓", 0: ""}
MAX_EXPANDED_VARIANTS = 8


@dataclass(frozen=True)
class Cell:
    text: str
    value: float | None = None
    """The sort key of a numeric cell."""
    difference: str = ""
    """The paired difference from the baseline, with its margin."""
    rank: int = 0
    """1 for the best score of its column, 2 for the second best, and otherwise 0."""


EMPTY_CELL = Cell("–")


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    caption: str
    columns: list[str]
    rows: list[list[Cell]]
    highlighted: set[str] = field(default_factory=set)
    """The text in the first cell of each highlighted row."""
    is_collapsed: bool = False


def build_tables(summary: Summary) -> list[Table]:
    objective = get_metrics(summary)[summary["objective"]]
    variants = list_scored_variants(summary)
    caption = (
        f"Means over {format_count(len(summary['scored_clips']), 'held-out clip')}. Differences are paired "
        f"with {format_baseline(summary)}, and have a 95% interval over clips, corrected for the number of candidates."
    )
    if objective.name == "fill_score":
        caption += " The fill score is hole PSNR less penalties for wrong sharpness, motion and seams."
    if summary["pareto"]:
        caption += " The Pareto front is marked."
    is_self_comparison = any(variant["verdict"] == IDENTICAL_VERDICT for variant in summary["confirmation"])
    confirmed = [variant for variant in summary["confirmation"] if variant["means"] and not is_self_comparison]
    confirmation_caption = f"The search never saw these clips: {', '.join(summary['confirming_clips'])}."
    unfinished_rows = [
        [Cell(variant["name"]), Cell(format_settings(variant["changes"])), Cell(cause)]
        for variant in summary["variants"]
        if (cause := variant["failure"] or variant["stopped"])
    ]
    tables = [
        _build_scores_table("results", "Results", caption, variants, summary),
        _build_scores_table("confirmation", "The best trial on new clips", confirmation_caption, confirmed, summary),
        Table("unfinished", "Failed or stopped", "", ["Variant", "Settings", "Cause"], unfinished_rows),
        _build_quoted_table(summary["quoted"]),
        _build_per_mask_table(variants, summary),
        _build_all_metrics_table(variants, summary),
        _build_settings_table(variants),
    ]
    return [table for table in tables if table.rows and len(table.columns) > 1]


def list_scored_variants(summary: Summary) -> list[VariantSummary]:
    """A sweep's variants are sorted by the objective, and a comparison's keep their order."""
    variants = [variant for variant in summary["variants"] if variant["means"]]
    return sort_by_objective(variants, summary) if summary["searched"] else variants


def sort_by_objective(variants: Sequence[VariantSummary], summary: Summary) -> list[VariantSummary]:
    objective = get_metrics(summary)[summary["objective"]]
    return sorted(variants, key=lambda variant: -objective.direction * variant["means"].get(objective.name, 0))


def select_metrics(variants: Sequence[VariantSummary], summary: Summary, names: Iterable[str]) -> list[MetricInfo]:
    """Return the objective, and then those of the plugin metrics and `names` that some variant has."""
    metrics, objective = get_metrics(summary), summary["objective"]
    candidates = dict.fromkeys([objective, *(info.name for info in list_plugin_metrics(summary)), *names])
    return [metrics[name] for name in candidates if name == objective or any(name in v["means"] for v in variants)]


def format_headings(metrics: Sequence[MetricInfo]) -> list[str]:
    return [metric.label + DIRECTION_ARROWS[metric.direction] for metric in metrics]


def create_score_column(variants: Sequence[VariantSummary], metric: MetricInfo, mask: str | None = None) -> list[Cell]:
    """Rank the scores as they are printed, so equal texts tie. The codec ceiling is not a competitor."""
    cells = [_create_score_cell(variant, metric, mask) for variant in variants]
    scores = {
        index: metric.direction * round(cell.value, metric.decimals)
        for index, cell in enumerate(cells)
        if cell.value is not None and variants[index]["config"].get("method") != "codec"
    }
    leading_scores = sorted(set(scores.values()), reverse=True)[:-1][:2]  # the worst score is never marked
    for index, score in scores.items():
        if score in leading_scores:
            cells[index] = replace(cells[index], rank=1 + leading_scores.index(score))
    return cells


def _create_score_rows(
    variants: Sequence[VariantSummary], metrics: Sequence[MetricInfo], mask: str | None = None
) -> Iterable[tuple[VariantSummary, tuple[Cell, ...]]]:
    columns = [create_score_column(variants, metric, mask) for metric in metrics]
    return zip(variants, zip(*columns, strict=True), strict=True)


def _create_score_cell(variant: VariantSummary, metric: MetricInfo, mask: str | None) -> Cell:
    value = (variant["means"] if mask is None else variant["by_mask"].get(mask, {})).get(metric.name)
    if value is None:
        return EMPTY_CELL
    return Cell(format_score(value, metric), value, format_difference(variant, metric) if mask is None else "")


def create_setting_cell(variant: VariantSummary, key: str) -> Cell:
    config = variant["config"]
    value = get_nested_value(config, key)
    if not is_setting_used(config, key):
        return EMPTY_CELL
    if value is None and key not in config:
        return Cell("not set") if any(key.startswith(f"{plugin_key}.") for plugin_key in config) else EMPTY_CELL
    return Cell(format_value(value), value if type(value) in (int, float) else None)


def _build_scores_table(
    name: str, title: str, caption: str, variants: Sequence[VariantSummary], summary: Summary
) -> Table:
    keys = summary["searched"]
    objective, *others = select_metrics(
        variants, summary, [*MAIN_METRICS, summary["pareto"] or "nfe", "nfe", "seconds"]
    )
    rows = [
        [
            Cell(variant["name"]),
            cells[0],
            *(create_setting_cell(variant, key) for key in keys),
            Cell(variant["verdict"] or "baseline"),
            *cells[1:],
        ]
        for variant, cells in _create_score_rows(variants, [objective, *others])
    ]
    columns = ["Variant", *format_headings([objective]), *map(format_key, keys), "Verdict", *format_headings(others)]
    return Table(name, title, caption, columns, rows, set(summary["front"] if summary["pareto"] else [summary["best"]]))


def _build_quoted_table(rows: Sequence[dict[str, str]]) -> Table:
    score_columns = dict.fromkeys(key for row in rows for key in row if key not in ("method", "source"))
    columns = ["method", *score_columns, "source"]
    cells = [[Cell(row[column]) if column in row else EMPTY_CELL for column in columns] for row in rows]
    return Table("quoted", "Quoted figures", "Quoted from their sources, and not measured here.", columns, cells)


def _build_per_mask_table(variants: Sequence[VariantSummary], summary: Summary) -> Table:
    masks = list(dict.fromkeys(mask for variant in variants for mask in variant["by_mask"]))
    metrics = select_metrics(variants, summary, PER_MASK_METRICS)
    rows = [
        [Cell(variant["name"]), Cell(mask), *cells]
        for mask in (masks if len(masks) > 1 else [])
        for variant, cells in _create_score_rows(variants, metrics, mask)
    ]
    columns = ["Variant", "Mask", *format_headings(metrics)]
    return Table("by-mask", "By mask", "", columns, rows, is_collapsed=len(variants) > MAX_EXPANDED_VARIANTS)


def _build_all_metrics_table(variants: Sequence[VariantSummary], summary: Summary) -> Table:
    metrics = select_metrics(variants, summary, get_metrics(summary))
    rows = [
        [
            Cell(variant["name"]),
            Cell(format_margin(variant["margin"], metrics[0]).strip() or EMPTY_CELL.text),
            *cells,
        ]
        for variant, cells in _create_score_rows(variants, metrics)
    ]
    caption = (
        "Sharpness and motion are ratios to the ground truth's, so 1 is ideal. Raw scores are computed before "
        "compositing. The spread is the 95% interval of the objective's own mean, which pairing narrows."
    )
    columns = ["Variant", "Spread", *format_headings(metrics)]
    return Table("all-metrics", "All metrics", caption, columns, rows, is_collapsed=True)


def _build_settings_table(variants: Sequence[VariantSummary]) -> Table:
    """A changed plugin argument gets its own column, which replaces the plugin's if it explains all differences."""
    changed_keys, keys = dict.fromkeys(key for variant in variants for key in variant["changes"]), []
    for key in dict.fromkeys(key for variant in variants for key in variant["config"]):
        argument_keys = [other for other in changed_keys if other.startswith(f"{key}.")]
        values = {
            (repr([get_nested_value(config, other) for other in argument_keys]), repr(config[key]))
            for variant in variants
            if key in (config := variant["config"]) and is_setting_used(config, key)
        }
        if key in changed_keys or len(values) > len({arguments for arguments, _ in values}):
            keys.append(key)
        keys += argument_keys
    rows = [[Cell(variant["name"]), *(create_setting_cell(variant, key) for key in keys)] for variant in variants]
    is_collapsed = len(variants) > MAX_EXPANDED_VARIANTS
    return Table("settings", "Settings that differ", "", ["Variant", *keys], rows, is_collapsed=is_collapsed)
