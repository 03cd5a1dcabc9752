"""Select the rows and columns of the LaTeX results table, so that it fits a paper's page or column."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate

from longpaint.analysis.records import Results
from longpaint.core.dotted_keys import get_nested_value
from longpaint.core.errors import LongpaintError
from longpaint.metrics.names import MetricInfo
from longpaint.reports.formats import escape_latex
from longpaint.reports.formatting import Summary, VariantSummary, format_difference, format_key, get_metrics
from longpaint.reports.labels import check_names
from longpaint.reports.latex_tables import TableLayout, create_narrowest_layout, fit_layout
from longpaint.reports.rendering import COLUMN_WIDTH_INCHES, PAGE_WIDTH_INCHES
from longpaint.reports.tables import (
    EMPTY_CELL,
    MAIN_METRICS,
    Cell,
    Table,
    create_score_column,
    create_setting_cell,
    format_headings,
    list_scored_variants,
    select_metrics,
    sort_by_objective,
)

DIFFERENCE_SUFFIX = ".difference"
COST_PRIORITY = 4
"""How many of `MAIN_METRICS` take precedence over the cost when columns are left out."""
MAX_ROW_COUNT, MAX_BODY_HEIGHT_POINTS, MAX_DIGITS = 40, 480, 10


@dataclass(frozen=True)
class TableOptions:
    """The content of tables/results.tex and tables/results-column.tex.

    Attributes:
        columns: In order: metric names, `METRIC.difference` for the paired difference from the baseline, and
            setting keys. The default is the searched settings and the main metrics, as many as fit.
        variants: The variants to show, in order. The default is all, or the baseline and the best that fit a page.
        names: The row name to print for a variant's name.
        digits: Decimal digits for all metrics, or by metric name.
    """

    columns: Sequence[str] = ()
    variants: Sequence[str] = ()
    names: Mapping[str, str] = field(default_factory=dict)
    digits: int | Mapping[str, int] | None = None


def select_baseline(results: Results, name: str | None) -> Results:
    """Move the record called `name` to the front, which makes it the baseline."""
    if name is None:
        return results
    check_names("baseline", [name], [record.name for record in results.records if record.complete])
    return replace(results, records=sorted(results.records, key=lambda record: record.name != name))


def render_latex_tables(tables: Sequence[Table], summary: Summary, options: TableOptions | None) -> dict[str, str]:
    """Return the LaTeX of each table by name, and the one-column form of the results as `results-column`."""
    options, variants, texts = options or TableOptions(), list_scored_variants(summary), {}
    _check_options(options, variants, summary)
    if options.variants:
        variants = [next(v for v in variants if v["name"] == name) for name in dict.fromkeys(options.variants)]
    for table in tables:
        if table.name == "results":
            builder = _ScoreTableBuilder(table, variants, summary, options)
            texts["results"] = builder.render_table(PAGE_WIDTH_INCHES, keeps_columns=bool(options.columns))
            texts["results-column"] = builder.render_table(COLUMN_WIDTH_INCHES)
        elif table.name == "confirmation":
            confirmed = [variant for variant in summary["confirmation"] if variant["means"]]
            builder = _ScoreTableBuilder(table, confirmed, summary, TableOptions(digits=options.digits))
            texts[table.name] = builder.render_table(PAGE_WIDTH_INCHES)
        else:
            texts[table.name] = _render_all_columns(table)
    return texts


def _render_all_columns(table: Table) -> str:
    shown = replace(table, rows=table.rows[:MAX_ROW_COUNT])
    layout = fit_layout(shown, PAGE_WIDTH_INCHES) or create_narrowest_layout(shown)
    row_count = _count_fitting_rows(layout)
    layout = replace(layout, table=replace(table, rows=table.rows[:row_count]))
    return layout.render_tabular(len(table.rows) - row_count)


def _count_fitting_rows(layout: TableLayout) -> int:
    return sum(height <= MAX_BODY_HEIGHT_POINTS for height in accumulate(layout.list_row_heights()))


def _check_options(options: TableOptions, variants: Sequence[VariantSummary], summary: Summary) -> None:
    variant_names = [variant["name"] for variant in variants]
    check_names("variants", options.variants, variant_names)
    check_names("names", options.names, variant_names)
    metric_names = list(dict.fromkeys(name for variant in variants for name in variant["means"]))
    differences = dict.fromkeys(name + DIFFERENCE_SUFFIX for variant in variants for name in variant["differences"])
    keys = dict.fromkeys(key for variant in variants for key in (*variant["config"], *variant["changes"]))
    check_names("columns", options.columns, [*metric_names, *differences, *keys])
    digits = options.digits if isinstance(options.digits, Mapping) else dict.fromkeys(metric_names, options.digits or 0)
    check_names("digits", digits, metric_names)
    for count in digits.values():
        if not isinstance(count, int) or not 0 <= count <= MAX_DIGITS:
            raise LongpaintError(f"digits must be integers from 0 to {MAX_DIGITS}, not {count}")


@dataclass(frozen=True)
class _ScoreTableBuilder:
    table: Table
    """Provides the name and the caption."""
    variants: Sequence[VariantSummary]
    summary: Summary
    options: TableOptions

    def render_table(self, width_inches: float, keeps_columns: bool = False) -> str:
        """Leave out the columns and rows that do not fit, and name the columns in a comment."""
        all_columns = list(dict.fromkeys(self.options.columns)) or self._list_default_columns()
        columns, variants = list(all_columns), self._select_variants(MAX_ROW_COUNT)
        while not (layout := fit_layout(self._build_table(variants, columns), width_inches, keeps_columns)):
            if keeps_columns:
                raise LongpaintError(f"columns: the table is wider than {width_inches} in; use fewer columns or digits")
            if len(columns) == 1:
                layout = create_narrowest_layout(self._build_table(variants, columns))
                break
            columns.pop()
        while not self.options.variants and _count_fitting_rows(layout) < len(variants):
            variants = self._select_variants(len(variants) - 1)
            layout = replace(layout, table=self._build_table(variants, columns))
        comments = [self.table.caption, "The best score of a column is bold, and the second best is underlined."]
        if omitted_columns := all_columns[len(columns) :]:
            comments.append(f"Columns that do not fit {width_inches} in: {', '.join(omitted_columns)}.")
        header = "".join(f"% {escape_latex(comment)}\n" for comment in comments)
        return header + layout.render_tabular(len(self.variants) - len(variants))

    def _list_default_columns(self) -> list[str]:
        """Return the columns in order of priority. A setting with one value in all rows is left out."""
        cost_name = self.summary["pareto"] or "nfe"
        names = [*MAIN_METRICS[:COST_PRIORITY], cost_name, *MAIN_METRICS[COST_PRIORITY:], "nfe", "seconds"]
        objective, *others = (metric.name for metric in select_metrics(self.variants, self.summary, names))
        keys = [
            key
            for key in self.summary["searched"]
            if len({repr(get_nested_value(variant["config"], key)) for variant in self.variants}) > 1
        ]
        has_difference = any(objective in variant["differences"] for variant in self.variants)
        return [objective, *keys, *[objective + DIFFERENCE_SUFFIX] * has_difference, *others]

    def _select_variants(self, count: int) -> Sequence[VariantSummary]:
        if self.options.variants:
            return self.variants
        ranked_names = [variant["name"] for variant in sort_by_objective(self.variants, self.summary)]
        names = sorted(ranked_names, key=lambda name: name != self.summary["baseline"])[:count]
        return [variant for variant in self.variants if variant["name"] in names]

    def _build_table(self, variants: Sequence[VariantSummary], columns: Sequence[str]) -> Table:
        if not self.options.columns:  # settings come first, and costs last
            costs = [name for name, metric in get_metrics(self.summary).items() if metric.group == "cost"]
            is_cost = {column: column in costs and column != self.summary["objective"] for column in columns}
            columns = sorted(columns, key=lambda column: (column not in self.summary["searched"], is_cost[column]))
        headings, cells = zip(*(self._build_column(variants, column) for column in columns), strict=True)
        names = [Cell(self._get_row_name(variant)) for variant in variants]
        return replace(
            self.table, columns=["Variant", *headings], rows=list(map(list, zip(names, *cells, strict=True)))
        )

    def _build_column(self, variants: Sequence[VariantSummary], column: str) -> tuple[str, list[Cell]]:
        if (name := column.removesuffix(DIFFERENCE_SUFFIX)) not in get_metrics(self.summary):
            return format_key(column), [create_setting_cell(variant, column) for variant in variants]
        metric = self._get_metric(name)
        if name == column:
            return format_headings([metric])[0], [
                replace(c, difference="") for c in create_score_column(variants, metric)
            ]
        return f"Δ {metric.label}", [
            Cell(text, variant["differences"][name]["mean"])
            if (text := format_difference(variant, metric))
            else EMPTY_CELL
            for variant in variants
        ]

    def _get_row_name(self, variant: VariantSummary) -> str:
        is_baseline_trial = variant["trial"] is not None and variant["name"] == self.summary["baseline"]
        return self.options.names.get(variant["name"], "baseline" if is_baseline_trial else variant["name"])

    def _get_metric(self, name: str) -> MetricInfo:
        metric, digits = get_metrics(self.summary)[name], self.options.digits
        digits = digits.get(name) if isinstance(digits, Mapping) else digits
        return metric if digits is None else replace(metric, decimals=digits)
