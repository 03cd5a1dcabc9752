"""A change in results must come with a new stage version, or caches and resumed runs would mix old and new results.

Such a change fails the other golden tests until their fixtures are regenerated. That in turn fails this test, until
the stage's version in `longpaint.core.versions` is incremented and a line is added below. Existing lines never change.
"""

import hashlib
from pathlib import Path

import pytest

from longpaint.core.versions import STAGE_VERSIONS, UPSTREAM_STAGES

FIXTURE_STAGES = {
    "masks.npz": "data",
    "training.npz": "training",
    "painting.npz": "painting",
    "metrics.json": "scoring",
}
FIXTURE_HASHES = {
    # The versions of the fixture's stage and its upstream stages: the fixture's SHA-256 prefix.
    ("masks.npz", 1): "7caced2dc94b9c80",
    ("training.npz", 1, 1, 1, 1): "b49f9cddaef94ad6",
    ("painting.npz", 1, 1, 1, 1): "fdaa99b0bf7e5159",
    ("metrics.json", 1, 1, 1, 1, 1): "867536b7e15802c3",
}


@pytest.mark.parametrize(("fixture", "stage"), FIXTURE_STAGES.items())
def test_changed_results_have_a_new_stage_version(fixture, stage):
    versions = tuple(STAGE_VERSIONS[name] for name in (stage, *UPSTREAM_STAGES.get(stage, ())))
    content = (Path(__file__).parent / "fixtures" / fixture).read_bytes()
    assert hashlib.sha256(content).hexdigest()[:16] == FIXTURE_HASHES.get((fixture, *versions))
