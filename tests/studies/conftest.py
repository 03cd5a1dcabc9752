import pytest


@pytest.fixture
def skip_reports(monkeypatch):
    """Drawing the report takes longer than a small study."""
    monkeypatch.setattr("longpaint.api.report", lambda run_directory: None)
