"""Build a report from the saved records of one or several runs."""

import shlex
from pathlib import Path

from longpaint.analysis.merging import merge_runs
from longpaint.analysis.records import Results
from longpaint.analysis.summary import summarize_results
from longpaint.core.errors import LongpaintError
from longpaint.core.files import write_bytes, write_text
from longpaint.core.hashing import compute_hash
from longpaint.reports import formats
from longpaint.reports.effect_plots import render_forest_plot
from longpaint.reports.effect_text import describe_effects, describe_terms, render_effect_tables
from longpaint.reports.formatting import format_headline
from longpaint.reports.pages import render_page
from longpaint.reports.paper_tables import TableOptions, render_latex_tables, select_baseline
from longpaint.reports.plots import render_plots
from longpaint.reports.ratings import build_rating_tables
from longpaint.reports.rendering import Plot
from longpaint.reports.tables import build_tables
from longpaint.reports.training_plots import render_training_plots
from longpaint.reports.videos import embed_videos, encode_data_uri

MARKER_FILE = ".longpaint-report"


def report(
    folder: str | Path,
    *others: str | Path,
    out: str | Path | None = None,
    baseline: str | None = None,
    table: TableOptions | None = None,
) -> Path:
    """Write report.html, report.md, report.tex, tables/ and figures/ from saved records. No plugin is imported.

    Args:
        folder: The directory of a finished run. Its objective ranks the variants.
        *others: More run directories to merge with it. Variants are paired on the cases that they share, and a
            result that several runs contain counts once.
        out: An empty directory, or that of an earlier report. The default is `folder`, or a new directory in
            `runs` when merging.
        baseline: The name of the variant that the others are compared with. The default is the run's first.
        table: The columns, rows, row names and digits of the LaTeX results table.

    Returns:
        The path of report.html.
    """
    run_directories = list({Path(path).resolve(): Path(path) for path in (folder, *others)}.values())
    runs = {directory: Results.load(directory) for directory in run_directories}
    merged_directory = Path("runs", f"report-{compute_hash(list(map(str, run_directories)))[:8]}")
    output_directory = Path(out or (merged_directory if others else folder))
    if others or output_directory.resolve() != run_directories[0].resolve():
        is_occupied = output_directory.is_file() or any(output_directory.glob("*"))
        if is_occupied and not (output_directory / MARKER_FILE).exists():
            raise LongpaintError(f"{output_directory} holds other files; choose a new directory with --out")
        write_text(output_directory / MARKER_FILE, "")
    results, record_directories = merge_runs(runs)
    results = select_baseline(results, baseline)
    summary = summarize_results(results)
    tables = build_tables(summary)
    tables[1:1] = build_rating_tables(run_directories)
    for name, text in render_latex_tables(tables, summary, table).items():
        write_text(output_directory / "tables" / f"{name}.tex", text)
    for item in tables:
        write_text(output_directory / "tables" / f"{item.name}.csv", formats.render_csv_table(item))
    for name, text in render_effect_tables(summary).items():
        write_text(output_directory / "tables" / name, text)
    forest, headline, effects = render_forest_plot(summary), format_headline(summary), describe_effects(summary)
    lead_plots, plots = (
        [*filter(None, [forest]), *render_training_plots(summary, results)],
        render_plots(summary, results),
    )
    for plot in (*lead_plots, *plots):
        for extension, content in plot.files.items():
            write_bytes(output_directory / "figures" / f"{plot.name}.{extension}", content)
    terms = describe_terms(summary) if effects else ""
    opening, paragraphs = list(filter(None, [*effects, terms])), [headline, *summary["notes"]]
    latex_tables = [item for item in tables if item.name not in ("all-metrics", "settings")]
    latex = formats.render_latex_document(
        opening + paragraphs, latex_tables, [plot.name for plot in lead_plots + plots]
    )
    write_text(output_directory / "report.tex", latex)
    blocks = [*map(formats.escape_markdown, opening), *map(_format_markdown_image, lead_plots)]
    blocks += [*map(formats.escape_markdown, paragraphs), *map(formats.render_markdown_table, tables)]
    write_text(output_directory / "report.md", "\n\n".join([*blocks, *map(_format_markdown_image, plots)]) + "\n")
    page = render_page(
        "report",
        embed_videos(results, record_directories),
        summary=summary,
        title=", ".join(directory.resolve().name for directory in run_directories),
        effects=effects,
        terms=terms,
        headline=headline,
        tables=tables,
        lead_figures=list(map(_embed_plot, lead_plots)),
        figures=list(map(_embed_plot, plots)),
        commands=[_format_rerun_command(run.verb, directory) for directory, run in runs.items()],
    )
    write_text(output_directory / "report.html", page)
    return output_directory / "report.html"


def _format_markdown_image(plot: Plot) -> str:
    return f"![{formats.escape_markdown(plot.caption)}](figures/{plot.name}.svg)"


def _embed_plot(plot: Plot) -> tuple[str, str]:
    return plot.caption, encode_data_uri("image/svg+xml", plot.files["svg"])


def _format_rerun_command(verb: str, run_directory: Path) -> str:
    command = shlex.join(["longpaint", verb, str(run_directory.resolve() / "config.yaml"), "--out", "NEW"])
    return command.replace(f"{Path.cwd()}/", "", 1)
