"""Two ranks on the loopback address. They run without torchrun, which would itself end the surviving rank."""

import os
import signal
import socket
import subprocess
import sys

import pytest
from torch.distributed import TCPStore

RANK_SCRIPT = """
import sys, time
from longpaint.core import distributed, heartbeat
heartbeat.TIMEOUT_SECONDS, heartbeat.STARTUP_TIMEOUT_SECONDS = 3, float(sys.argv[1])
distributed.init_process_group()
print("ready", flush=True)
"""


@pytest.fixture
def start_ranks():
    listener = socket.create_server(("127.0.0.1", 0))
    port, processes = listener.getsockname()[1], []
    store = TCPStore("127.0.0.1", port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach())
    environment = os.environ | {
        "TORCHELASTIC_RUN_ID": "test",
        "TORCHELASTIC_USE_AGENT_STORE": "True",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(store.port),
        "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
        "WORLD_SIZE": "2",
    }

    def start_processes(*scripts, startup_timeout=120):
        for rank, script in enumerate(scripts):
            command = [sys.executable, "-c", RANK_SCRIPT + script, str(startup_timeout)]
            ranks = dict.fromkeys(("RANK", "LOCAL_RANK"), str(rank))
            pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
            processes.append(subprocess.Popen(command, env=environment | ranks, text=True, **pipes))
        return processes

    yield start_processes
    for process in processes:
        process.kill()
        process.communicate()


@pytest.mark.slow
def test_ranks_outlast_the_timeout_while_a_peer_is_busy_or_has_finished(start_ranks):
    script = "print(distributed.broadcast_from_rank_zero(lambda: time.sleep(4.5) or 'written'))"
    for process in start_ranks(script + "; time.sleep(4.5)", script):
        stdout, stderr = process.communicate(timeout=120)
        assert (process.returncode, stdout) == (0, "ready\nwritten\n"), stderr


def test_a_rank_blocked_in_a_collective_exits_when_its_peer_freezes(start_ranks):
    frozen, waiting = start_ranks("time.sleep(1); print(flush=True); time.sleep(600)", "distributed.gather_objects(0)")
    assert [frozen.stdout.readline() for _ in range(2)] == ["ready\n", "\n"]
    frozen.send_signal(signal.SIGSTOP)
    assert "rank 0 sent no heartbeat for 3 s" in waiting.communicate(timeout=30)[1]
    assert waiting.returncode == 1


def test_a_busy_rank_exits_when_its_peer_crashes(start_ranks):
    busy, _ = start_ranks("time.sleep(600)", "time.sleep(1); raise ValueError")
    assert "rank 1 sent no heartbeat for 3 s" in busy.communicate(timeout=120)[1]
    assert busy.returncode == 1


def test_a_rank_exits_when_its_peer_never_starts(start_ranks):
    [waiting] = start_ranks("", startup_timeout=1)
    assert "rank 1 sent no heartbeat for 1 s" in waiting.communicate(timeout=120)[1]
    assert waiting.returncode == 1
