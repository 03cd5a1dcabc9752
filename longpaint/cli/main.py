"""The `longpaint` command."""

import argparse
import gc
import io
import logging
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import NoReturn

from longpaint.core.errors import LongpaintError, get_first_line, is_out_of_memory, suggest_name
from longpaint.core.progress import ignore_progress
from longpaint.core.shutdown import exit_without_teardown

VERBS = {
    "paint": ("run_paint", "Inpaint, outpaint or extend a video."),
    "segment": ("run_segment", "Track objects from a point or a box, and write their masks."),
    "score": ("run_score", "Score a result against its truth."),
    "train": ("run_job", "Train an adapter."),
    "compare": ("run_job", "Score named variants on shared clips, masks and noise."),
    "sweep": ("run_job", "Search settings with Optuna."),
    "benchmark": ("run_job", "Score methods on a suite of clips and masks."),
    "report": ("run_report", "Write the report of one run, or of several together."),
    "figure": ("run_figure", "Write a run's qualitative comparison as a PDF or PNG figure."),
    "rate": ("run_rate", "Write a blinded page on which people rate a run's videos."),
    "cache": ("run_cache", "List or clear the results that studies have cached."),
    "fetch": ("run_fetch", "Download the weights of metrics, for use without a network."),
    "export": ("run_export", "Write an adapter for diffusers, ComfyUI and DiffSynth."),
    "verify": ("run_verify", "Check a model against diffusers, and paint a short clip."),
}
PLUGIN_VERBS = ("paint", "score", "train", "compare", "sweep", "benchmark", "figure", "verify")
MEMORY_HINT = "--offload, or a smaller --size, --tile or --sampler.window"
FULL_COLLECTION_THRESHOLD = 200
QUIET_LIBRARIES = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_VERBOSITY": "error",
    "DIFFUSERS_VERBOSITY": "error",
    "TRANSFORMERS_VERBOSITY": "error",
    "OPENCV_LOG_LEVEL": "SILENT",
}


def run_and_exit() -> NoReturn:
    """The entry point of the `longpaint` script and of `python -m longpaint`."""
    # Unwinding flushes logs and removes partial output, which the default action would skip.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    # Full collections take a tenth of the time of importing torch and diffusers, and find nothing to free there.
    gc.set_threshold(*gc.get_threshold()[:2], FULL_COLLECTION_THRESHOLD)
    exit_without_teardown(main())


def main(argv: Sequence[str] | None = None) -> int:
    verb, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if verb in ("-h", "--help"):
        print("usage: longpaint VERB [--help] ...\n\nInpaint and outpaint videos of any length.\n")
        print("\n".join(f"  {name:<11}{purpose}" for name, (_, purpose) in VERBS.items()))
        return 0
    if verb == "--version":
        from importlib.metadata import version

        print(version("longpaint"))
        return 0
    try:
        return _run_verb(verb, arguments)
    except LongpaintError as error:
        message = " ".join(str(error).splitlines())
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else get_first_line(error)
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        hint = "a smaller --resolution" if verb == "segment" else MEMORY_HINT
        message = f"out of memory; try {hint}"
    except KeyboardInterrupt:
        print(
            "longpaint: interrupted" + "; the same command continues" * (verb not in ("segment", "figure")),
            file=sys.stderr,
        )
        return 130
    print(f"longpaint: {message}", file=sys.stderr)
    return 2


def _run_verb(verb: str, arguments: list[str]) -> int:
    if verb not in VERBS:
        raise LongpaintError(f"unknown verb '{verb}'; {suggest_name(verb, VERBS)}")
    for name, value in QUIET_LIBRARIES.items():
        os.environ.setdefault(name, value)
    logging.getLogger("torch.utils._pytree").setLevel(logging.ERROR)  # deprecation notices from importing torchao
    from longpaint.cli import verbs
    from longpaint.cli.flags import Parser, TrustCodeAction
    from longpaint.cli.progress import ProgressReporter

    log, handler, reporter = logging.getLogger("longpaint"), logging.StreamHandler(), ProgressReporter()
    is_secondary_rank = "TORCHELASTIC_RUN_ID" in os.environ and os.environ["RANK"] != "0"
    log.setLevel(logging.ERROR if is_secondary_rank else logging.INFO)
    log.addHandler(handler)
    function, purpose = VERBS[verb]
    parser = Parser(f"longpaint {verb}", purpose)
    if verb in PLUGIN_VERBS:
        parser.add_argument(
            "--trust-code",
            action=TrustCodeAction,
            nargs=0,
            default=argparse.SUPPRESS,
            help="Run plugin files that are outside the working directory.",
        )
    try:
        with redirect_stdout(io.StringIO() if is_secondary_rank else sys.stdout):
            return getattr(verbs, function)(parser, arguments, ignore_progress if is_secondary_rank else reporter)
    finally:
        reporter.close()
        log.removeHandler(handler)
