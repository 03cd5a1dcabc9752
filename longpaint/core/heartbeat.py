"""Exit when another rank dies or freezes. A collective's timeout cannot tell such a rank from a busy one."""

import atexit
import os
import sys
import threading
from contextlib import suppress
from datetime import timedelta

from torch import distributed

TIMEOUT_SECONDS = 90.0
STARTUP_TIMEOUT_SECONDS = 1800.0
"""For a rank's first heartbeat, which it sends only when it reaches its first collective."""
HEARTBEATS_PER_TIMEOUT = 10
FINISHED = -1


class HeartbeatMonitor:
    """Each rank increments a counter in torchrun's store, and exits with status 1 if a peer's counter stops."""

    def __init__(self, rank: int, world_size: int) -> None:
        self._rank, self._interval = rank, TIMEOUT_SECONDS / HEARTBEATS_PER_TIMEOUT
        self._peer_counts = {peer: 0 for peer in range(world_size) if peer != rank}
        self._stop_event = threading.Event()
        self._store_thread = threading.Thread(target=self._exchange_heartbeats, daemon=True)

    def start(self) -> None:
        self._store_thread.start()
        # A separate thread, because store calls block if the store's host is unresponsive.
        threading.Thread(target=self._check_peers, daemon=True).start()
        atexit.register(self._stop_threads)

    def _stop_threads(self) -> None:
        self._stop_event.set()
        self._store_thread.join(self._interval)

    def _exchange_heartbeats(self) -> None:
        prefix = f"longpaint/heartbeat/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}"
        address, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
        with suppress(distributed.DistError):  # without the store the counters stop, which `_check_peers` reports
            timeout = timedelta(seconds=STARTUP_TIMEOUT_SECONDS)
            store = distributed.TCPStore(address, port, timeout=timeout)  # type: ignore[attr-defined]
            while not self._stop_event.is_set():
                store.add(f"{prefix}/{self._rank}", 1)
                self._peer_counts = {peer: store.add(f"{prefix}/{peer}", 0) for peer in self._peer_counts}
                self._stop_event.wait(self._interval)
            if not hasattr(sys, "last_exc"):  # an uncaught exception counts as a dead rank
                store.set(f"{prefix}/{self._rank}", str(FINISHED))
                store.check([f"{prefix}/{self._rank}"])  # `set` does not wait for the store's reply

    def _check_peers(self) -> None:
        # Counting intervals instead of reading a clock tolerates the suspension of the entire job.
        previous_counts, missed_counts = self._peer_counts, dict.fromkeys(self._peer_counts, 0)
        while not self._stop_event.wait(self._interval):
            counts = self._peer_counts
            if counts.get(0) == FINISHED:  # the store may exit with rank 0
                return
            for peer, count in counts.items():
                missed_counts[peer] = missed_counts[peer] + 1 if FINISHED != count == previous_counts[peer] else 0
                timeout = TIMEOUT_SECONDS if count else STARTUP_TIMEOUT_SECONDS
                if missed_counts[peer] * self._interval >= timeout:
                    message = f"rank {peer} sent no heartbeat for {timeout:g} s; check its log and rerun the command"
                    print(f"longpaint: {message}", file=sys.stderr, flush=True)
                    os._exit(1)  # the main thread may be blocked in a collective
            previous_counts = counts
