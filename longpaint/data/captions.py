"""Read text files, and the metadata tables of Hugging Face and DiffSynth data sets."""

import csv
import io
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from longpaint.core.errors import LongpaintError

METADATA_FILES = ("metadata.csv", "metadata.tsv", "metadata.jsonl", "metadata.json")
FILE_COLUMNS = (
    *("file_name", "video", "video_file_name", "video_path", "media_path", "file_path", "path", "filename", "file"),
    *("image", "image_file_name", "image_path"),
)
CAPTION_COLUMNS = ("text", "prompt", "caption", "captions", "description")
"""In both lists, the first column that has a value is used."""
MAX_TITLE_LINE_COUNT = 20
Records = Iterator[tuple[str, dict[str, Any]]]
"""Each record's location in its file, and its values by column."""


@dataclass(frozen=True)
class MetadataRow:
    table: Path
    location: str
    """Such as "line 3"."""
    file_name: str
    caption: str
    other_values: dict[str, str]


def read_text(path: Path) -> str:
    """Read UTF-8, with or without a byte order mark and with any line endings."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:
        raise LongpaintError(
            f"{path} is not UTF-8 text, but probably UTF-16 or Windows-1252; save it as UTF-8 (in Excel, 'CSV UTF-8')"
        )
    return text


def read_caption(path: Path | None) -> str:
    """Return the text with whitespace collapsed, or an empty string if `path` is None."""
    return _format_value(read_text(path)) if path else ""


def read_metadata(path: Path) -> list[MetadataRow]:
    """Return the rows that name a file. A table without a file column and a caption column has none."""
    rows = []
    for location, record in (_read_csv if path.suffix.lower() in (".csv", ".tsv") else _read_json)(path):
        values = {_normalize_column(column): value for column, value in record.items()}
        file_column = next((column for column in FILE_COLUMNS if _format_value(values.get(column))), None)
        if file_column and _has_required_columns(values):
            file_name = values.pop(file_column)
            texts = {column: _format_value(value) for column, value in values.items()}
            caption = next(filter(None, map(texts.get, CAPTION_COLUMNS)), "")
            rows.append(MetadataRow(path, location, str(file_name).strip(), caption, texts))
    return rows


def _format_value(value: object) -> str:
    if isinstance(value, list):  # alternative captions
        return _format_value(value[0]) if value else ""
    return "" if value is None else " ".join(str(value).split())


def _normalize_column(column: str) -> str:
    return "_".join(column.casefold().split())


def _has_required_columns(columns: Iterable[str]) -> bool:
    names = set(columns)
    return not (names.isdisjoint(FILE_COLUMNS) or names.isdisjoint(CAPTION_COLUMNS))


def _read_csv(path: Path) -> Records:
    """The header is the first line with the required columns, since spreadsheets may put a title or `sep=;` above."""
    lines = io.StringIO(read_text(path)).readlines()
    for header_index, line in enumerate(lines[:MAX_TITLE_LINE_COUNT]):
        for delimiter in ",;\t|":
            header = [_normalize_column(cell.strip(' "\n')) for cell in line.split(delimiter)]
            if _has_required_columns(header):
                return _read_csv_records(path, lines, header_index, delimiter)
    return iter(())


def _read_csv_records(path: Path, lines: list[str], header_index: int, delimiter: str) -> Records:
    # Without `strict`, an unclosed quote would merge all following rows into one caption.
    reader = csv.reader(lines[header_index:], delimiter=delimiter, skipinitialspace=True, strict=True)
    line_number = header_index + 1
    try:
        header = next(reader)
        column_count = max(index for index, column in enumerate(header, 1) if column.strip())
        line_number += 1
        for cells in reader:
            if any(map(str.strip, cells[column_count:])):
                raise csv.Error(f"it has more than the header's {column_count} columns")
            yield f"line {line_number}", dict(zip(header, [*cells, *[""] * len(header)], strict=False))
            line_number = header_index + reader.line_num + 1
    except csv.Error as error:
        raise LongpaintError(
            f"{path} is not valid CSV at line {line_number} ({error}); enclose each caption that contains "
            f"{delimiter!r} or a quote in double quotes, and double the quotes inside it"
        ) from None


def _read_json(path: Path) -> Records:
    text, is_json_lines = read_text(path), path.suffix.lower() == ".jsonl"
    for index, document in enumerate(text.split("\n") if is_json_lines else [text]):
        try:
            value = json.loads(document) if document.strip() else None
        except json.JSONDecodeError as error:
            hint = "write each backslash in a path as /" if "escape" in error.msg else "correct that line"
            raise LongpaintError(
                f"{path} is not valid JSON at line {index + error.lineno} ({error.msg}); {hint}"
            ) from None
        for number, record in enumerate(value if isinstance(value, list) else [value], 1):
            if isinstance(record, dict):
                yield f"line {index + 1}" if is_json_lines else f"entry {number}", record
