"""The versions of the stages that compute results.

Increment a stage's version whenever a change alters its results. That invalidates its cache entries and those of the
stages after it, and keeps old and new results out of one table. `tests/golden` fails if an increment is missed.
"""

from collections.abc import Collection

STAGE_VERSIONS = {"data": 1, "text": 1, "encoding": 1, "training": 1, "painting": 1, "scoring": 1}
"""`data` covers decoded frames, generated scenes and masks; `painting` covers prefill, sampling and compositing."""
UPSTREAM_STAGES = {
    "encoding": ("data",),
    "training": ("data", "text", "encoding"),
    "painting": ("data", "text", "encoding"),
    "scoring": ("data", "text", "encoding", "painting"),
}
"""Painting depends on an adapter's weights, which are hashed, and not on how they were trained."""
DECODING_VERSION = 2
"""The version of the conversion from YUV to RGB. It applies to single clips, so results on other clips stay valid."""
METRIC_VERSIONS = {"vfid": 2}
"""The versions of single entries of `metrics`, so that results without them stay valid. The others have version 1."""


def list_stage_versions(*stages: str) -> list[str]:
    """Return the versions that these stages depend on, for a hash. Version 1 is left out, as stored hashes lack it."""
    names = {name for stage in stages for name in (stage, *UPSTREAM_STAGES.get(stage, ()))}
    return [f"{name} {version}" for name, version in STAGE_VERSIONS.items() if name in names and version > 1]


def list_metric_versions(groups: Collection[str]) -> list[str]:
    """Return the versions of these entries of `metrics`, for a hash. Version 1 is left out."""
    return [f"{group} {version}" for group, version in METRIC_VERSIONS.items() if group in groups]
