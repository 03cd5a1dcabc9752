"""What a separate `longpaint` process writes to stderr, and what it completes before it exits."""

import os
import re
import subprocess
import sys

import pytest

from tests.helpers import encode_video, render_scene
from tests.studies.support import create_sweep_config, save_config

EXIT_SCRIPT = """
import atexit, threading
from longpaint.core.shutdown import exit_without_teardown
atexit.register(print, "first handler")
atexit.register(print, "second handler")
threading.Timer(0.1, print, ["thread"]).start()
exit_without_teardown(3)
"""


def run_python(*arguments):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300, check=False)


def test_exit_joins_threads_runs_each_handler_once_and_flushes_stdout():
    process = run_python("-c", EXIT_SCRIPT)
    assert (process.returncode, process.stdout, process.stderr) == (3, "thread\nsecond handler\nfirst handler\n", "")


@pytest.mark.parametrize(
    "verb", ["paint", pytest.param("score", marks=pytest.mark.slow), pytest.param("sweep", marks=pytest.mark.slow)]
)
def test_a_successful_command_prints_no_warning(verb, tmp_path):
    video = encode_video(tmp_path / "in.mkv", render_scene(5))
    config = save_config(create_sweep_config(trials=2, workers=2, **{"wandb.mode": "offline"}), tmp_path)
    arguments = {
        "paint": [video, "--aspect", "2", "-o", tmp_path / "out.mkv"],
        "score": [video, video],
        "sweep": [config, "--out", tmp_path / "run"],
    }
    process = run_python("-m", "longpaint", verb, *arguments[verb])
    assert process.returncode == 0, process.stderr
    assert not re.search("warn|leak|deprecat|error|failed|traceback", process.stderr, re.IGNORECASE), process.stderr
