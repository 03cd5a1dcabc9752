"""Human evaluation: a blinded page for raters, and a table of their ratings."""

import json
import secrets
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from longpaint.analysis.intervals import estimate_mean
from longpaint.analysis.records import Results
from longpaint.core.errors import LongpaintError, check_version
from longpaint.core.files import write_text
from longpaint.reports.pages import render_page
from longpaint.reports.tables import Cell, Table
from longpaint.reports.videos import embed_videos

FORMAT_VERSION = 1
QUESTIONS = {"quality": "Visual quality", "consistency": "Temporal consistency"}
KEY_FILE, RATINGS_DIRECTORY = "rating-key.json", "ratings"
MAX_PAGE_BYTES = 200_000_000
RatingKey = dict[str, dict[str, str]]
"""The variant, clip and case of each video, by its random ID."""


def rating_page(folder: str | Path, out: str | Path) -> Path:
    """Write one offline HTML file in which raters score a run's videos without seeing the variants' names.

    Args:
        folder: The directory of a finished run with `eval.videos` above 0. The key that identifies the videos is
            saved there. Put the raters' files in its `ratings` subdirectory, and `report` includes them.
        out: The HTML file to create. It must not exist.

    Returns:
        The path of the HTML file.
    """
    run_directory, out = Path(folder), Path(out)
    results = Results.load(run_directory)
    cases = embed_videos(results, {record.name: [run_directory] for record in results.records}, MAX_PAGE_BYTES)
    variant_count = max((len(case["videos"]) for case in cases), default=0)
    if not variant_count:
        raise LongpaintError(f"{run_directory} has no videos to rate; run it with eval.videos above 0")
    if out.exists():
        raise LongpaintError(f"{out} exists; choose another name")
    key, items = _read_key(run_directory), []
    for case in cases:
        for video in case["videos"] if len(case["videos"]) == variant_count else ():
            video_id = secrets.token_hex(8)
            key[video_id] = {"variant": video["name"], "clip": case["clip"], "case": case["title"]}
            items.append({"id": video_id, "source": video["source"]})
    write_text(run_directory / KEY_FILE, json.dumps({"version": FORMAT_VERSION, "items": key}, indent=1))
    (run_directory / RATINGS_DIRECTORY).mkdir(exist_ok=True)
    items.sort(key=lambda item: item["id"])
    write_text(out, render_page("rating", {"version": FORMAT_VERSION, "items": items}, questions=QUESTIONS))
    return out


def build_rating_tables(run_directories: Sequence[Path]) -> list[Table]:
    """Build a table for each rated run. Copies of a run, which share video IDs, get one table together."""
    groups: list[tuple[RatingKey, list[Path]]] = []
    for directory in run_directories:
        key, paths = _read_key(directory), sorted((directory / RATINGS_DIRECTORY).glob("[!.]*.json"))
        for other_key, other_paths in [group for group in groups if group[0].keys() & key.keys()]:
            groups.remove((other_key, other_paths))
            key, paths = other_key | key, other_paths + paths
        groups.append((key, paths))
    tables: list[Table] = []
    for key, paths in groups:
        files = sorted(filter(None, (list(_read_ratings(path, key)) for path in paths)), key=len)
        # A rater may save several times. The file with the most ratings includes the others.
        if rows := [row for ratings in {ratings[0]["rater"]: ratings for ratings in files}.values() for row in ratings]:
            tables.append(_build_table(f"ratings-{len(tables)}" if tables else "ratings", key, rows))
    return tables


def _read_key(run_directory: Path) -> RatingKey:
    if not (path := run_directory / KEY_FILE).exists():
        return {}
    stored = json.loads(path.read_bytes())
    check_version(path, stored.get("version"), FORMAT_VERSION)
    return stored["items"]


def _read_ratings(path: Path, key: RatingKey) -> Iterator[dict[str, Any]]:
    try:
        stored = json.loads(path.read_bytes())
        check_version(path, stored["version"], FORMAT_VERSION)
        for video_id, scores in stored["ratings"].items():
            if any(scores[question] not in range(1, 6) for question in QUESTIONS):
                raise ValueError
            yield {**key[video_id], "rater": str(stored["rater"]), **{name: scores[name] for name in QUESTIONS}}
    except (ValueError, KeyError, TypeError, AttributeError):
        raise LongpaintError(f"{path} is not a file from this run's rating page; remove it") from None


def _build_table(name: str, key: RatingKey, rows: Sequence[dict[str, Any]]) -> Table:
    def create_cell(variant: str, question: str) -> Cell:
        estimate = estimate_mean([row for row in rows if row["variant"] == variant], question, crossed_factor="rater")
        assert estimate
        margin = "" if estimate["margin"] is None else f" ± {estimate['margin']:.2f}"
        return Cell(f"{estimate['mean']:.2f}{margin}")

    rated_variants, rater_count = {row["variant"] for row in rows}, len({row["rater"] for row in rows})
    variants = dict.fromkeys(item["variant"] for item in key.values() if item["variant"] in rated_variants)
    cells = [[Cell(variant), *(create_cell(variant, question) for question in QUESTIONS)] for variant in variants]
    caption = f"Blind ratings from 1 to 5, with 95% intervals over clips and raters. Raters: {rater_count}."
    return Table(name, "Human ratings", caption, ["Variant", *QUESTIONS.values()], cells)
