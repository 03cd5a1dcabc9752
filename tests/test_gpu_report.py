import json
import os
import subprocess
import sys
import time

from benchmarks import gpu_report


def test_parts_continue_after_a_failure_and_keep_their_partial_results(tmp_path):
    save_result = "import sys, time; open(sys.argv[1], 'w').write('[1]'); "
    parts = {
        "fails": (1, ["-c", save_result + "raise OSError(sys.executable)", "{result}"]),
        "passes": (1, ["-c", "print('tests/a.py::test_b[c d] PASSED [100%]')"]),
    }
    gpu_report.write_report(parts, dict(os.environ), time.monotonic() + 120, {"parts": {}}, tmp_path / "report.json")
    failed, passed = json.loads(text := (tmp_path / "report.json").read_text())["parts"].values()
    assert (failed["status"], failed["results"]) == ("failed", [1]) and "OSError" in failed["log"][-1]
    assert (passed["status"], passed["results"]) == ("passed", {"tests/a.py::test_b[c d]": "PASSED"})
    assert sys.prefix not in text


def test_a_timeout_kills_a_part_that_ignores_sigint(monkeypatch):
    monkeypatch.setattr(gpu_report, "INTERRUPT_TIMEOUT_SECONDS", 0.2)
    script = "import signal, time; signal.signal(signal.SIGINT, signal.SIG_IGN); time.sleep(60)"
    part = gpu_report.run_part(["-c", script], dict(os.environ), 0.8)
    assert part["status"] == "timeout" and part["seconds"] < 30


def test_logs_lose_paths_and_names(monkeypatch):
    monkeypatch.setenv("HOME", "/home/Ada Lovelace")
    monkeypatch.setenv("LOGNAME", "ada")
    monkeypatch.setattr("platform.node", lambda: "node7.lab.example")
    text = 'File "/home/Ada Lovelace/code/a.py", tests/b.py, /x/c.mp4: node7 node7.lab.example pytest-of-ada adapter'
    assert gpu_report.anonymize_text(text) == 'File "a.py", tests/b.py, c.mp4: NAME NAME pytest-of-NAME adapter'


def test_a_source_tree_that_is_not_installed_has_a_version(monkeypatch, tmp_path):
    monkeypatch.setattr(gpu_report, "distributions", lambda name: [])
    monkeypatch.delenv("PYTHONPATH", raising=False)
    script = "from importlib.metadata import distributions as d; print([x.version for x in d(name='longpaint')][-1])"
    environment = gpu_report.create_environment(tmp_path)
    version = subprocess.check_output([sys.executable, "-S", "-c", script], env=environment, cwd=tmp_path, text=True)
    assert f"version = {version}" in (gpu_report.ROOT / "setup.cfg").read_text()
