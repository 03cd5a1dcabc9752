"""Describe what was found in a data set. The length is bounded, whatever the number of files."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from longpaint.data.discovery import Discovery

MAX_LISTED_NAMES = 10


def join_names(names: Sequence[str], max_count: int = MAX_LISTED_NAMES) -> str:
    omitted_count = len(names) - max_count
    return ", ".join(names[:max_count]) + (f" and {omitted_count:,} more" if omitted_count > 0 else "")


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_summary(discovery: Discovery, frame_counts: Sequence[int]) -> str:
    """`frame_counts` has one entry for each of `discovery.sources`, or none if the clips were not decoded."""
    sources = list(discovery.sources.values())
    uncaptioned = [source.path for source in sources if not source.caption]
    masks = [source.mask for source in sources if source.mask]
    lines = [
        f"Found {format_count(len(sources), 'clip')} in {discovery.directory}: {_describe_lengths(frame_counts)}"
        f"{format_count(len(sources) - len(uncaptioned), 'caption')}, {format_count(len(masks), 'mask')}."
    ]
    listed_paths = {
        "Single images, each used as a clip": [s.path for s, n in zip(sources, frame_counts, strict=False) if n == 1],
        "No caption": uncaptioned if len(uncaptioned) < len(sources) else [],
        "Masks": list(dict.fromkeys(masks)),
    }
    lines += (f"{title}: {_join_paths(paths, discovery, 3)}" for title, paths in listed_paths.items() if paths)
    lines += list_skipped_paths(discovery)
    lines += (
        f"Ignored {format_count(len(rows), 'metadata row')} ({reason}): {join_names(rows, 3)}"
        for reason, rows in discovery.ignored_rows.items()
    )
    return "\n  ".join(lines)


def list_skipped_paths(discovery: Discovery) -> Iterator[str]:
    """Yield one line for each reason."""
    paths_by_reason = defaultdict[str, list[Path]](list)
    for path, reason in discovery.skipped.items():
        paths_by_reason[reason].append(path)
    for reason, paths in paths_by_reason.items():
        yield f"Skipped {_join_paths(paths, discovery, MAX_LISTED_NAMES)}: {reason}"


def _describe_lengths(frame_counts: Sequence[int]) -> str:
    if not frame_counts:
        return ""
    shortest, longest = min(frame_counts), max(frame_counts)
    lengths = f"{shortest:,}" if shortest == longest else f"{shortest:,} to {longest:,}"
    return f"{format_count(sum(frame_counts), 'frame')}{f' ({lengths} per clip)' * (len(frame_counts) > 1)}, "


def _join_paths(paths: Sequence[Path], discovery: Discovery, max_count: int) -> str:
    directory = discovery.directory
    names = [(path.relative_to(directory) if path.is_relative_to(directory) else path).as_posix() for path in paths]
    return join_names(names, max_count)
