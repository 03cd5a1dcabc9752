"""Exclude cases that a variant reproduces almost exactly, such as a black clip, from the metrics in decibels.

PSNR diverges as the error approaches zero. Such a case would dominate a mean through differences that are invisible.
It is excluded for all variants, so that their means stay paired.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any

from longpaint.analysis.intervals import Row
from longpaint.analysis.records import Record
from longpaint.metrics.names import METRICS

SATURATION_DB = 50
"""An RMS error of 0.8 on a scale of 255."""
THRESHOLDS = {
    **dict.fromkeys(("hole_psnr", "raw_hole_psnr", "grey_hole_psnr", "fill_score"), SATURATION_DB),
    "psnr": 100,  # an empty hole has no hole metrics
}
DECIBEL_METRICS = {"fill_score", *(name for name in METRICS if name.endswith("psnr"))} - {"known_psnr"}
"""Compositing makes `known_psnr` exact on every case."""


def find_saturated_cases(row_sets: Iterable[Sequence[Row]]) -> set[str]:
    """`row_sets` has each variant's rows. At least one case always remains."""
    saturated_cases, all_cases = set[str](), set[str]()
    for rows in row_sets:
        cases = {row["case"] for row in rows}
        exact_cases = {row["case"] for name, limit in THRESHOLDS.items() for row in rows if row.get(name, 0) >= limit}
        all_cases |= cases
        if exact_cases != cases:  # a variant that is exact everywhere has no outliers
            saturated_cases |= exact_cases
    return set() if saturated_cases == all_cases else saturated_cases


def drop_decibel_scores(
    rows: Iterable[dict[str, Any]], cases: Collection[str], names: Collection[str] = DECIBEL_METRICS
) -> list[dict[str, Any]]:
    return [
        {name: value for name, value in row.items() if name not in names} if row["case"] in cases else row
        for row in rows
    ]


def exclude_saturated_cases(records: Sequence[Record]) -> list[Record]:
    """Return the records, in order, without their decibel scores on saturated cases. The inputs are not modified."""
    cases = find_saturated_cases(record.rows for record in records)
    records = _drop_mixed_psnr(records)
    return [replace(record, rows=drop_decibel_scores(record.rows, cases)) if cases else record for record in records]


def _drop_mixed_psnr(records: Sequence[Record]) -> Sequence[Record]:
    """Drop a case's frame PSNR if only some rows exclude its blank frames. Rows of earlier releases include them."""
    rows = [row for record in records for row in record.rows if "psnr" in row]
    cases = {row["case"] for row in rows if "blank_frames" in row}
    if not (cases := cases & {row["case"] for row in rows if "blank_frames" not in row}):
        return records
    return [replace(record, rows=drop_decibel_scores(record.rows, cases, ("psnr", "raw_psnr"))) for record in records]


def list_saturation_notes(*record_sets: Sequence[Record]) -> list[str]:
    """Name the cases that are excluded from each set of records."""
    labels: dict[str, None] = {}
    for records in record_sets:
        cases = find_saturated_cases(record.rows for record in records)
        rows = (row for record in records for row in record.rows if row["case"] in cases)
        labels |= dict.fromkeys(f"{row['clip']} ({row['mask']} mask)" for row in rows)
    note = (
        f"These cases are left out of every variant's PSNR and fill score, because some variant fills them almost "
        f"exactly ({SATURATION_DB} dB or more in the hole), which would dominate a mean: {', '.join(labels)}. "
        "Their scores are in results.csv."
    )
    return [note] if labels else []
