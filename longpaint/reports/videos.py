"""Select the videos that a page embeds."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from longpaint.analysis.records import Results
from longpaint.analysis.summary import find_worst_case, rank_records, select_reported_records

MAX_EMBEDDED_BYTES = 14_000_000


def encode_data_uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{b64encode(content).decode()}"


def embed_videos(
    results: Results, run_directories: Mapping[str, Sequence[Path]], max_bytes: float = MAX_EMBEDDED_BYTES
) -> list[dict[str, Any]]:
    """Return each case's videos up to `max_bytes`, starting with the best variant's worst case.

    `run_directories` maps a record's name to the runs that hold its videos.
    """
    records, objective, cases = results.records, results.objective_info, dict[str, dict[str, Any]]()
    worst_case = find_worst_case(records, objective)
    best_names = [record.name for record in rank_records(records, objective)[:1]]
    video_rows = [(r.name, row) for r in select_reported_records(records, objective) for row in r.rows if row["video"]]
    for name, row in sorted(video_rows, key=lambda pair: pair[1]["case"] != worst_case):
        paths = (directory / "videos" / Path(row["video"]).name for directory in run_directories[name])
        path = next(filter(Path.is_file, paths), None)
        if path and (max_bytes := max_bytes - path.stat().st_size) >= 0:
            title = f"{row['clip']}, {row['mask']} mask" + " (the winner's worst)" * (row["case"] == worst_case)
            case = cases.setdefault(row["case"], {"title": title, "clip": row["clip"], "fps": row["fps"], "videos": []})
            source = encode_data_uri("video/mp4", path.read_bytes())
            case["videos"].append({"name": name, "best": name in best_names, "source": source})
    return list(cases.values())
