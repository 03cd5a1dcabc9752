import shutil
import sys
from pathlib import Path

import pytest

from tests.helpers import ROOT, encode_video, render_scene


@pytest.fixture(autouse=True)
def project_directory(tmp_path, monkeypatch):
    """Run in a user's directory, which has a copy of the examples and a short video."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    encode_video(tmp_path / "in.mkv", render_scene(13, (48, 32)))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    previous_names = set(sys.modules)
    yield tmp_path
    for name in set(sys.modules) - previous_names:
        if Path(vars(sys.modules[name]).get("__file__") or "").is_relative_to(tmp_path):
            del sys.modules[name]
