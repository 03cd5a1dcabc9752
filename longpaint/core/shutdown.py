"""Fast process exit for the `longpaint` command and its workers."""

import atexit
import os
import sys
from typing import NoReturn


def exit_without_teardown(status: int) -> NoReturn:
    """Like `sys.exit(status)`, but skips module teardown, which takes over a second with torch and diffusers loaded.

    Non-daemon threads are joined, `atexit` handlers run, and stdout and stderr are flushed. `gc.freeze` is as fast,
    but makes nanobind report triton's frozen objects as leaks on stderr.

    Args:
        status: The process's exit status.
    """

    def run_handlers_and_exit() -> None:
        atexit.unregister(run_handlers_and_exit)
        atexit._run_exitfuncs()
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
        os._exit(status)

    # The interpreter joins threads and then calls the most recently registered handler first.
    atexit.register(run_handlers_and_exit)
    sys.exit(status)
