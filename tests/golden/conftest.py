import pytest

pytest.register_assert_rewrite("tests.golden.support")


@pytest.fixture(autouse=True)
def isolate_working_directory(tmp_path, monkeypatch):
    """Cases use relative paths, and a cold cache makes them compute their results."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LONGPAINT_CACHE", str(tmp_path / "cache"))
