"""A real SLURM cluster of one node on loopback, with its files in one directory."""

import os
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager

import pytest

from tests.helpers import find_program

CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={controller_port}
SlurmdPort={node_port}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={directory}/munge.socket
StateSaveLocation={directory}/state
SlurmdSpoolDir={directory}/spool
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait=10
NodeName=node NodeHostname={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=low Nodes=node Default=YES PriorityTier=1
PartitionName=high Nodes=node PriorityTier=2
"""


def run_command(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def wait_until(is_ready, timeout=300):
    deadline = time.monotonic() + timeout
    while not is_ready():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def find_free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def start_cluster(directory):
    """The `high` partition preempts jobs of the default partition."""
    munged, slurmctld, slurmd = (find_program(name, "usr/sbin") for name in ("munged", "slurmctld", "slurmd"))
    host = socket.gethostname().partition(".")[0]
    if os.geteuid() or not socket.gethostbyname(host).startswith("127."):
        pytest.skip("slurmd needs root, and listens on the host name's address, which must be a loopback one")
    (directory / "munge.key").write_bytes(os.urandom(32))
    (directory / "munge.key").chmod(0o600)
    ports = dict(zip(("controller_port", "node_port"), find_free_ports(2), strict=True))
    (directory / "slurm.conf").write_text(CONFIG.format(host=host, directory=directory, **ports))
    with ExitStack() as stack:
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("SLURM_CONF", str(directory / "slurm.conf"))
        log_file = stack.enter_context((directory / "daemons.log").open("w"))

        def start_daemon(*command):
            process = stack.enter_context(subprocess.Popen(command, stdout=log_file, stderr=log_file))
            stack.callback(process.terminate)

        files = (f"--{name}-file={directory}/munge.{name}" for name in ("key", "pid", "seed"))
        start_daemon(munged, "--foreground", "--force", f"--socket={directory}/munge.socket", *files)
        wait_until((directory / "munge.socket").exists, 30)
        start_daemon(slurmctld, "-D")
        start_daemon(slurmd, "-D", "-N", "node")
        wait_until(lambda: run_command("sinfo", "--noheader", "--format=%t") == "idle", 60)
        try:
            yield
        finally:
            run_command("scancel", "--me")
            wait_until(lambda: not run_command("squeue", "--noheader"), 60)
