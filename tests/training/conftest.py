import pytest


@pytest.fixture(autouse=True)
def _use_temp_working_directory(tmp_path_factory, monkeypatch):
    """Plugin files and Lightning's default outputs go here."""
    monkeypatch.chdir(tmp_path_factory.mktemp("working"))
