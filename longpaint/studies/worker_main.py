"""An extra worker process. It reads its job from standard input, and exits when that closes."""

import json
import os
import signal
import sys
import threading

from longpaint.core.errors import LongpaintError
from longpaint.core.shutdown import exit_without_teardown


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    job = json.loads(sys.stdin.buffer.readline())
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    from longpaint.core.plugins import plugin_scope
    from longpaint.studies.verbs import restore_runner

    try:
        with plugin_scope():
            restore_runner(**job).run_extra_process()
    except LongpaintError as error:
        sys.exit(f"longpaint: a worker stopped: {error}")
    exit_without_teardown(0)  # the parent waits for this process


if __name__ == "__main__":
    main()
