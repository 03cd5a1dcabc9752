"""Extra worker processes on this machine.

submitit's local executor is not used: its jobs outlive a killed command, need a time limit, and report no exit status.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from longpaint.core.errors import LongpaintError
from longpaint.studies.study import Study


@contextmanager
def start_workers(study: Study) -> Iterator[None]:
    """Run `workers - 1` more processes during the block. They exit if this one is killed."""
    config = study.config
    device = config.shared.paint.base_model.device
    gpu_count = torch.cuda.device_count() * (device != "cpu")
    if gpu_count and config.workers > 1 and (config.workers > gpu_count or ":" in device):
        raise LongpaintError(f"workers: each needs its own GPU, and {gpu_count} are visible; leave device as auto")
    thread_count = torch.get_num_threads()
    threads_per_worker = max(1, thread_count // config.workers)
    gpus = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpu_count)))).split(",")
    job = (
        json.dumps({"verb": study.verb, "config": config.to_dict(), "out": str(study.directory.path)}).encode() + b"\n"
    )
    workers = []
    with ExitStack() as stack:
        for index in range(1, config.workers):
            variables = {"OMP_NUM_THREADS": str(threads_per_worker), "CUDA_VISIBLE_DEVICES": gpus[index % len(gpus)]}
            command = [sys.executable, "-P", "-m", "longpaint.studies.worker_main"]
            worker = stack.enter_context(
                subprocess.Popen(command, 0, stdin=subprocess.PIPE, env=os.environ | variables)
            )
            assert worker.stdin
            worker.stdin.write(job)
            workers.append(worker)
        torch.set_num_threads(threads_per_worker)
        stack.callback(torch.set_num_threads, thread_count)
        yield
    study.worker_statuses += [worker.returncode for worker in workers]
