"""`longpaint train` saves its best step, and loses no work when it is interrupted or extended."""

import json
import os
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from longpaint import LongpaintError, train
from longpaint.studies import train as train_module
from tests.helpers import ROOT
from tests.studies.support import read_summary, read_variants
from tests.training.support import create_config, load_weights

VALIDATED = {"validation_clips": 1, "validate_every": 2, "schedule": "constant"}


def assert_identical(actual, expected):
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)


def run_and_list_steps(config, run_directory):
    steps = []
    train(config, run_directory, lambda stage, done, total: steps.append(done))
    return steps


@pytest.fixture
def script_validation(monkeypatch):
    """Makes the following validations give these scores, or raise these exceptions."""
    evaluate = train_module.evaluate_uncached

    def set_outcomes(*outcomes):
        remaining = iter(outcomes)

        def evaluate_scripted(*arguments):
            if isinstance(outcome := next(remaining), Exception):
                raise outcome
            return [row | {"fill_score": outcome} for row in evaluate(*arguments)]

        monkeypatch.setattr(train_module, "evaluate_uncached", evaluate_scripted)

    return set_outcomes


def create_validated_config(steps):
    return create_config(train=VALIDATED | {"steps": steps}, sampler={"window": 5, "steps": 1})


@pytest.mark.parametrize(("failing_step", "remaining_steps"), [(4, [5]), (5, [])])
def test_best_step_is_saved_after_a_validation_ran_out_of_memory(script_validation, failing_step, remaining_steps):
    config, error = create_validated_config(5), torch.OutOfMemoryError("out of memory")
    script_validation(*((30, error, 10, 20) if failing_step == 4 else (30, 10, error, 20)))
    with pytest.raises(torch.OutOfMemoryError):
        train(config, "run")
    assert run_and_list_steps(config.updated({"offload": True, "train.checkpointing": True}), "run") == remaining_steps
    assert list(read_variants(Path("run"))) == ["step 2", "step 4", "step 5"]
    assert read_summary(Path("run"))["best"] == "step 2"
    best, last = (
        load_weights(train(create_config(train={"steps": steps, "schedule": "constant"}), f"{steps}"))
        for steps in (2, 5)
    )
    assert_identical(load_weights(Path("run")), best)
    torch.testing.assert_close(load_file("run/last.safetensors"), last)


def test_extended_run_equals_an_uninterrupted_longer_run(script_validation):
    script_validation(20, 30, 10)
    train(create_validated_config(3), "extended")
    assert run_and_list_steps(create_validated_config(4), "extended") == [4]
    assert run_and_list_steps(create_validated_config(4), "extended") == []
    script_validation(20, 10)
    train(create_validated_config(4), "uninterrupted")
    for name in ("adapter.safetensors", "last.safetensors"):
        assert_identical(load_file(f"extended/{name}"), load_file(f"uninterrupted/{name}"))
    assert read_summary(Path("extended"))["best"] == "step 2"


def test_finished_run_without_a_checkpoint_is_retrained_when_extended():
    config = create_config(train={"steps": 2, "schedule": "constant"})
    for name in ("last.ckpt", "outcome.json"):
        (train(config, "run") / name).unlink()
    assert run_and_list_steps(config.updated({"train.steps": 3}), "run") == [1, 2, 3]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"train.steps": 2}, r"train\.schedule decay"),
        ({"train.steps": 0}, r"train\.steps = 1, not 0"),
        ({"trainer": {"gradient_clip_val": 2}}, "gradient_clip_val"),
    ],
)
def test_change_that_would_alter_finished_steps_is_refused(change, message):
    config = create_config(train={"steps": 1})
    train(config, "run")
    with pytest.raises(LongpaintError, match=message):
        train(config.updated(change), "run")


def test_sigterm_saves_a_checkpoint_and_exits_with_143():
    config = create_config(train={"steps": 4})

    def terminate_at_step_2(stage, done, total):
        if done == 2:
            signal.raise_signal(signal.SIGTERM)

    previous_handler = signal.signal(signal.SIGTERM, handler := lambda *_: sys.exit("exited without a checkpoint"))
    try:
        with pytest.raises(SystemExit, match="143"):
            train(config, "run", terminate_at_step_2)
        assert signal.getsignal(signal.SIGTERM) is handler
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    assert run_and_list_steps(config, "run") == [3, 4]
    assert_identical(load_weights(Path("run")), load_weights(train(config, "uninterrupted")))


class FailingWandbHandler(BaseHTTPRequestHandler):
    """Creates a run, and then fails every upload."""

    def do_POST(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        bucket = {"id": "1", "name": "run", "project": {"id": "1", "name": "p", "entity": {"id": "1", "name": "e"}}}
        body = json.dumps({"data": {"viewer": {"id": "1", "entity": "e"}, "upsertBucket": {"bucket": bucket}}}).encode()
        self.send_response(200 if self.path == "/graphql" else 503)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.mark.slow
def test_wandb_outage_does_not_block_finish():
    script = """
from pathlib import Path
from longpaint.studies import tracking
from longpaint.training.settings import WandbSettings
tracking.DEFAULT_FINISH_TIMEOUT = 1
with tracking.open_tracked_run(WandbSettings(mode="online"), Path(), "run", "train", {}) as run:
    assert run.run
    run.log_values({"loss": 1})
"""
    with ThreadingHTTPServer(("127.0.0.1", 0), FailingWandbHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = {name: value for name, value in os.environ.items() if name != "WANDB_SERVICE"} | {
            "WANDB_BASE_URL": f"http://127.0.0.1:{server.server_port}",
            "WANDB_API_KEY": "0" * 40,
            "WANDB_ERROR_REPORTING": "false",
            "HOME": str(Path.cwd()),
            "NO_PROXY": "127.0.0.1",
            "PYTHONPATH": str(ROOT),
        }
        try:
            command = [sys.executable, "-c", script]
            process = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=90, check=False)
        finally:
            server.shutdown()
    assert process.returncode == 0, process.stderr
    assert "W&B failed" in process.stderr
