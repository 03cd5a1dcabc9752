"""Write a run's qualitative comparison: select its variants and cases, and find their frames."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from longpaint.analysis.records import Record, Results
from longpaint.analysis.summary import rank_records
from longpaint.core.errors import LongpaintError
from longpaint.core.progress import Progress, ignore_progress
from longpaint.data.layouts import remove_clip_suffix
from longpaint.media.output import check_replaceable, open_output
from longpaint.reports.figure_grid import Grid, draw_grid
from longpaint.reports.figure_panels import extract_panels
from longpaint.reports.formatting import format_settings
from longpaint.reports.labels import check_names
from longpaint.reports.rendering import PAGE_WIDTH_INCHES, apply_style, encode_figure

log = logging.getLogger(__name__)
MIN_WIDTH_INCHES, MAX_WIDTH_INCHES, DEFAULT_PANEL_INCHES = 2, 20, 0.95
DEFAULT_CLIP_COUNT, MAX_VARIANT_COUNT, MAX_ROW_COUNT = 3, 10, 24
CaseName = tuple[str, str]
"""A clip's name and a mask's name."""


def write_figure(
    run_directory: str | Path,
    out: str | Path,
    *,
    variants: Sequence[str] = (),
    names: Mapping[str, str] | None = None,
    clips: Sequence[str] = (),
    mask: str | None = None,
    frames: Sequence[int] = (),
    zoom: tuple[float, float] | None = None,
    slice_y: float | None = None,
    insets: bool = True,
    slices: bool = True,
    width: float = PAGE_WIDTH_INCHES,
    lossless: bool = False,
    overwrite: bool = False,
    progress: Progress = ignore_progress,
) -> Path:
    """Write a grid of frames, with columns for the input, each variant and the truth.

    Args:
        run_directory: The directory of a finished run.
        out: A .pdf or .png file.
        variants: The variants to show, in order. The default is the baseline and the best, five at the default width.
        names: The heading to print for a variant's name, `Input` or `Ground truth`.
        clips: The clips to show, with or without their file extension. The default is the first three with videos.
        mask: The name of the mask. The default is each clip's first with videos.
        frames: Frame indices. The default is a middle frame in which the hole is large.
        zoom: The center of the magnified region, as fractions of the frame's width and height. The default is where
            the variants' mean error is largest.
        slice_y: The pixel row of the temporal slice, as a fraction of the frame's height. The default is the row
            with the most hole pixels.
        insets: Whether to draw zoom insets.
        slices: Whether to draw temporal slices.
        width: The figure's width in inches.
        lossless: Paint the cases again at their scored size, instead of reading the run's compressed videos. This
            loads the clips, weights and plugins that the run's config.yaml names.
        overwrite: Replace an existing `out`.
        progress: Called with a stage's name, its finished units and its total units.

    Returns:
        `out`.
    """
    run_directory, out, names = Path(run_directory), Path(out), names or {}
    if (extension := out.suffix.lower()[1:]) not in ("pdf", "png"):
        raise LongpaintError(f"cannot write {out}; name the figure .pdf or .png")
    check_replaceable(out, None, overwrite)
    if not MIN_WIDTH_INCHES <= width <= MAX_WIDTH_INCHES:
        raise LongpaintError(f"width must be from {MIN_WIDTH_INCHES} to {MAX_WIDTH_INCHES} inches, not {width}")
    if zoom is not None and len(zoom) != 2:
        raise LongpaintError(f"zoom must be two numbers, X and Y, not {len(zoom)}")
    for option, fractions in (("zoom", zoom or ()), ("slice_y", [slice_y or 0])):
        if invalid := [fraction for fraction in fractions if not 0 <= fraction <= 1]:
            raise LongpaintError(f"{option} takes fractions of the frame from 0 to 1, not {invalid[0]}")
    results = Results.load(run_directory)
    check_names("names", names, ["Input", *(record.name for record in results.records), "Ground truth"])
    records = _select_records(results, variants, max(2, int(width / DEFAULT_PANEL_INCHES) - 2))
    cases = _select_cases(records, clips, mask)
    if len(records) > MAX_VARIANT_COUNT or len(cases) * len(frames) > MAX_ROW_COUNT or len(cases) > MAX_ROW_COUNT:
        raise LongpaintError(f"a figure has at most {MAX_VARIANT_COUNT} variants and {MAX_ROW_COUNT} frames; use fewer")
    rows = [(record, _index_rows(record)[case]) for record in records for case in cases]
    with TemporaryDirectory() as temp_directory:
        if lossless:
            from longpaint.studies.repainting import repaint_rows

            paths = repaint_rows(run_directory, results.verb, rows, Path(temp_directory), progress)
        else:
            paths = [_find_video(run_directory, record, row) for record, row in rows]
        panels = [
            extract_panels(_format_case(case, cases), paths[index :: len(cases)], frames, zoom, slice_y)
            for index, case in enumerate(cases)
        ]
    names = _describe_trials(records) | dict(names)
    headings = [names.get(name, name) for name in ("Input", *(record.name for record in records), "Ground truth")]
    with apply_style():
        content = encode_figure(draw_grid(Grid(headings, panels, insets, slices), width, extension == "pdf"), extension)
    with open_output(out, overwrite) as temp_path:
        temp_path.write_bytes(content)
    if not lossless:
        log.info("The frames come from the run's compressed videos. For publication, add --lossless.")
    return out


def _describe_trials(records: Sequence[Record]) -> dict[str, str]:
    """Return, by name, the settings in which each sweep trial differs from the other trials."""
    trials = [record for record in records if record.trial is not None]
    return {
        trial.name: format_settings(
            {key: value for key, value in trial.changes.items() if any(t.changes.get(key) != value for t in trials)}
            or trial.changes
        )
        or trial.name
        for trial in trials
    }


def _select_records(results: Results, names: Sequence[str], default_count: int) -> list[Record]:
    records = {record.name: record for record in results.records if record.complete and record.rows}
    if not records:
        raise LongpaintError("the run has no finished variant to show; give another run")
    check_names("variants", names, records)
    if not names:
        ranked_names = [record.name for record in rank_records(results.records, results.objective_info)]
        selected_names = list(dict.fromkeys([next(iter(records)), *ranked_names, *records]))[:default_count]
        names = [name for name in records if name in selected_names]
    return [records[name] for name in dict.fromkeys(names)]


def _index_rows(record: Record) -> dict[CaseName, dict[str, Any]]:
    """Of a case's seeds, keep the one with a video, or else the first."""
    rows: dict[CaseName, dict[str, Any]] = {}
    for row in record.rows:
        case = row["clip"], row["mask"]
        if case not in rows or (row["video"] and not rows[case]["video"]):
            rows[case] = row
    return rows


def _select_cases(records: Sequence[Record], clips: Sequence[str], mask: str | None) -> list[CaseName]:
    """Select one case for each clip, and prefer those for which every record has a video."""
    indexed_rows = list(map(_index_rows, records))
    cases = [case for case in indexed_rows[0] if all(case in rows for rows in indexed_rows)]
    if mask is not None:
        check_names("mask", [mask], dict.fromkeys(mask_name for _, mask_name in cases))
        cases = [case for case in cases if case[1] == mask]
    video_cases = [case for case in cases if all(rows[case]["video"] for rows in indexed_rows)]
    by_clip: dict[str, CaseName] = {}
    for case in (*video_cases, *cases):
        by_clip.setdefault(case[0], case)
    if not clips:
        kept_cases = [case for case in by_clip.values() if case in video_cases]
        return (kept_cases or list(by_clip.values()))[:DEFAULT_CLIP_COUNT]
    by_stem = {_remove_extension(clip): case for clip, case in by_clip.items()}
    check_names("clips", [clip for clip in clips if clip not in by_stem], by_clip)
    return list(dict.fromkeys(by_clip.get(clip) or by_stem[clip] for clip in clips))


def _remove_extension(clip: str) -> str:
    return remove_clip_suffix(Path(clip)).as_posix()


def _format_case(case: CaseName, cases: Sequence[CaseName]) -> str:
    has_several_masks = len({mask for _, mask in cases}) > 1
    return _remove_extension(case[0]) + f", {case[1]} mask" * has_several_masks


def _find_video(run_directory: Path, record: Record, row: dict[str, Any]) -> Path:
    if row["video"] and (path := run_directory / "videos" / Path(row["video"]).name).is_file():
        return path
    raise LongpaintError(
        f"{run_directory} has no video of '{record.name}' on {row['clip']} with the {row['mask']} mask; "
        "pass --lossless to paint it again, or raise eval.videos in a new run"
    )
