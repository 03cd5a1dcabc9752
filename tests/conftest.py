import gc
import os

import hypothesis
import pytest

from longpaint.cli.main import main
from tests import random_wan, wan_layouts
from tests.computation_counts import computation_counts  # noqa: F401
from tests.helpers import encode_video, render_scene

os.environ["WANDB_ERROR_REPORTING"] = "false"
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def freeze_imported_objects():
    """Freeing a model runs the garbage collector, which would scan all that the test modules imported."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(scope="session", autouse=True)
def shared_cache(tmp_path_factory):
    os.environ["LONGPAINT_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["WANDB_DATA_DIR"] = os.environ["WANDB_CACHE_DIR"] = str(tmp_path_factory.mktemp("wandb"))


@pytest.fixture(autouse=True)
def fresh_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("LONGPAINT_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="module", autouse=True)
def skip_plot_encoding(request):
    """Laying out and encoding plots takes a third of a small study's time, and only tests/reports reads the files."""
    with pytest.MonkeyPatch.context() as patch:
        if request.path.parent.name != "reports":
            patch.setattr("longpaint.reports.rendering.ConstrainedLayoutEngine.execute", lambda *_: None)
            patch.setattr("longpaint.reports.rendering.encode_figure", lambda *_: b"")
        yield


@pytest.fixture(scope="session")
def tiny_wan(tmp_path_factory):
    return str(random_wan.save_t2v(tmp_path_factory.mktemp("wan")))


@pytest.fixture(scope="session")
def tiny_vace(tmp_path_factory):
    return str(random_wan.save_vace(tmp_path_factory.mktemp("vace")))


@pytest.fixture(scope="session")
def tiny_a14b(tmp_path_factory):
    """Has one head, as the loader of single files assumes below a width of 256."""
    directory = tmp_path_factory.mktemp("experts")
    return random_wan.save_a14b(directory, vae=wan_layouts.FULL_DEPTH_VAE, num_attention_heads=1)


@pytest.fixture(scope="session")
def tiny_ti2v(tmp_path_factory):
    return random_wan.save_ti2v(tmp_path_factory.mktemp("ti2v"))


@pytest.fixture(scope="session")
def clip_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("clips")
    for name in "abcd":
        encode_video(directory / f"{name}.mp4", render_scene(13, name=name), "libx264", "yuv420p")
        (directory / f"{name}.txt").write_text(f"clip {name}")
    return str(directory)


@pytest.fixture
def run_cli(capsys):
    """Runs a command that must succeed, and returns its output."""

    def run_command(*arguments):
        status = main(list(map(str, arguments)))
        output = capsys.readouterr()
        assert status == 0, output.err
        return output

    return run_command


@pytest.fixture
def run_refused(capsys):
    """Runs a command that must be refused in one line, and returns that line."""

    def run_command(*arguments):
        capsys.readouterr()
        status = main(list(map(str, arguments)))
        lines = capsys.readouterr().err.splitlines()
        assert (status, len(lines)) == (2, 1), lines
        return lines[0]

    return run_command
