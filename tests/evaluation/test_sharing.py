"""Variants share a clip's prefill, and the scores of identical frames."""

import pytest

from longpaint.core import devices
from longpaint.evaluation import analyses
from longpaint.pipeline.painter import Painter
from longpaint.studies.verbs import create_runner
from tests.studies.support import create_study_config

# On 17 frames, windows of 13 start at latents 0 and 1 with an overlap of 4 or 12.
VARIANTS = {
    "first": {"sampler": {"window": 13, "overlap": 4}},
    "same frames": {"sampler": {"window": 13, "overlap": 12}},
    "other windows": {"sampler": {"window": 17, "overlap": 4}},
    "other prefill": {"sampler": {"window": 13, "overlap": 4}, "prefill": "none"},
}


def measure_variants(directory, cache_gb):
    changes = {"prefill": "flow", "sampler.steps": 1, "eval": {"clips": 1, "videos": 1}, "references": []}
    config = create_study_config(VARIANTS, **changes, cache={"dir": directory / "cache", "gb": cache_gb})
    job = create_runner("compare", config, directory / "run")
    return [job.study.measure_variant(variant, job.study.cases).rows[0] for variant in job.variants]


@pytest.mark.parametrize("host_types", [{"cpu"}, pytest.param(set(), marks=pytest.mark.slow)])
def test_shared_work_runs_once_and_changes_no_score(tmp_path, monkeypatch, computation_counts, host_types):
    lengths, analyze_footage = [], Painter.analyze_footage
    monkeypatch.setattr(
        Painter, "analyze_footage", lambda *args: lengths.append(args[1].length) or analyze_footage(*args)
    )
    monkeypatch.setattr(devices, "HOST_DEVICE_TYPES", host_types)
    shared = measure_variants(tmp_path / "shared", 1)
    assert (lengths.count(17), computation_counts["psnr"]) == (2, 3)
    assert shared[0]["seconds"] == shared[1]["seconds"] and (tmp_path / "shared/run" / shared[1]["video"]).exists()
    monkeypatch.setattr(analyses, "MAX_ENTRY_COUNT", 0)
    separate = measure_variants(tmp_path / "separate", 0)
    assert (lengths.count(17), computation_counts["psnr"]) == (2 + 4, 3 + 4)
    for row in (*shared, *separate):
        del row["seconds"], row["peak_gb"]
    assert shared == separate
