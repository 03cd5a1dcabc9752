"""Run the GPU tests and benchmarks offline, and write one JSON file to send to the maintainers."""

import argparse
import configparser
import getpass
import json
import os
import platform
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from importlib.metadata import distributions
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

ROOT = Path(__file__).resolve().parents[1]
FORMAT_VERSION = 1
RESULT_FILE = "speed.json"
LOG_TAIL_CHARACTERS = 6000
INTERRUPT_TIMEOUT_SECONDS = 4
"""After SIGINT, pytest needs a moment to print the failures so far."""
OFFLINE_VARIABLES = {"HF_HUB_OFFLINE": "1", "WANDB_ERROR_REPORTING": "false", "DIFFSYNTH_SKIP_DOWNLOAD": "true"}
ENVIRONMENT_SCRIPT = """
import json, sys, torch
from longpaint.evaluation.environment import get_environment
gpus = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
gpus = [{"name": gpu.name, "gb": round(gpu.total_memory / 1e9)} for gpu in gpus]
with open(sys.argv[1], "w") as file:
    json.dump(get_environment() | {"cuda": torch.version.cuda, "gpus": gpus}, file)
"""


def list_parts(is_tiny):
    """Return each part's share of the time, and its Python arguments. It writes JSON to `{result}`."""
    size = "--tiny" if is_tiny else "--gpu"
    speed = ["-m", "benchmarks.speed", size, "--only", "times", "--out", "{directory}"]
    tests = ["-m", "gpu", "tests/gpu", "tests/models/test_true_size.py"]
    return {
        "14b": (75, ["-m", "benchmarks.speed.large", *["--tiny"] * is_tiny, "--json", "{result}", "--frames"]),
        "painting": (135, [*speed, "exact", "inpaint", "outpaint"]),
        "other-rows": (65, [*speed, "train", "train-tiles", "score", "tempco"]),
        "utilization": (
            100,
            ["-m", "benchmarks.speed.utilization", "train", "compare", "paint", size, "--json", "{result}"],
        ),
        "sweep": (90, [*speed, "sweep-plain", "sweep-careful"]),
        "tests": (125, ["-m", "pytest", "-v", "--tb=short", "-p", "no:cacheprovider", "--color=no", *tests]),
    }


def create_environment(directory):
    """Return the parts' environment variables. longpaint reads its own version, so a bare source tree gets metadata."""
    if not any(distributions(name="longpaint")):
        (setup := configparser.ConfigParser()).read(ROOT / "setup.cfg", "utf-8")
        version = setup["metadata"]["version"]
        (metadata_directory := directory / f"longpaint-{version}.dist-info").mkdir()
        (metadata_directory / "METADATA").write_text(f"Metadata-Version: 2.1\nName: longpaint\nVersion: {version}\n")
    paths = os.pathsep.join(filter(None, [str(ROOT), str(directory), os.environ.get("PYTHONPATH")]))
    variables = {"PYTHONPATH": paths, "PYTHONUNBUFFERED": "1", "LONGPAINT_CACHE": str(directory / "cache")}
    return os.environ | OFFLINE_VARIABLES | variables


def run_process(command, environment, log_path, timeout_seconds):
    """Return the exit status, or None after a timeout. No descendant is left to occupy the GPU."""
    with log_path.open("wb") as log:
        process = subprocess.Popen(
            command, cwd=ROOT, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
        )
    try:
        return process.wait(max(0, timeout_seconds - INTERRUPT_TIMEOUT_SECONDS))
    except subprocess.TimeoutExpired:
        process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            process.wait(INTERRUPT_TIMEOUT_SECONDS)
        return None
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def run_part(arguments, environment, timeout_seconds):
    """Return the part's status, and the results that it saved even if it did not finish."""
    with TemporaryDirectory() as directory:
        result_path, log_path, start_time = Path(directory, RESULT_FILE), Path(directory, "log"), time.monotonic()
        paths = {"{result}": str(result_path), "{directory}": directory}
        command = [sys.executable, *(paths.get(argument, argument) for argument in arguments)]
        # With TMPDIR, the files of a killed process are deleted too.
        exit_status = run_process(command, environment | {"TMPDIR": directory}, log_path, timeout_seconds)
        log = log_path.read_text(errors="replace")
        part = {
            "status": {0: "passed", None: "timeout"}.get(exit_status, "failed"),
            "seconds": round(time.monotonic() - start_time),
            "results": dict(re.findall(r"^(\S+::.+?) (PASSED|FAILED|ERROR|SKIPPED)\b", log, re.MULTILINE)),
        }
        with suppress(FileNotFoundError, json.JSONDecodeError):
            part["results"] = json.loads(result_path.read_text())
    if exit_status != 0:
        part["log"] = anonymize_text(log)[-LOG_TAIL_CHARACTERS:].splitlines()
    return part


def anonymize_text(text):
    """Reduce absolute paths to their last component, and remove the names of the user and the host."""
    # Known directories go first, because they may contain spaces.
    for directory in sorted({str(ROOT), sys.prefix, gettempdir(), str(Path.home())} - {"/"}, key=len, reverse=True):
        text = re.sub(rf"{re.escape(directory)}(?![\w.-])", "/DIRECTORY", text)
    text = re.sub(r"(?<![\w/])(?:\.\.)?/(?:[^\s/'\":,()]+/)+", "", text)
    for name in filter(None, (platform.node(), platform.node().partition(".")[0], getpass.getuser())):
        text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(name)}(?![A-Za-z0-9])", "NAME", text)
    return text


def write_report(parts, environment, deadline, report, output_path):
    """Run `parts` in order, and rewrite the file after each. Time that one does not use goes to the later ones."""
    for index, (name, (share, arguments)) in enumerate(parts.items()):
        remaining_shares = sum(other_share for other_share, _ in list(parts.values())[index:])
        part = run_part(arguments, environment, (deadline - time.monotonic()) * share / remaining_shares)
        report["parts"][name] = part
        output_path.write_text(json.dumps(report, indent=1) + "\n")
        print(f"{name}: {part['status']} after {part['seconds']} s", flush=True)


def main(arguments=None):
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_report", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"Any of {', '.join(list_parts(False))}.")
    parser.add_argument("--seconds", type=float, default=580, help="The time limit, which the parts share.")
    parser.add_argument("--out", type=Path, default=Path("runs/bench/gpu-report.json"), help="The file to write.")
    parser.add_argument("--tiny", action="store_true", help="Tiny models on the CPU, to check that every part runs.")
    options = parser.parse_args(arguments)
    parts, deadline = list_parts(options.tiny), time.monotonic() + options.seconds
    if unknown := [name for name in options.parts if name not in parts]:
        parser.error(f"there is no part {unknown[0]}")
    with TemporaryDirectory() as directory:
        environment = create_environment(Path(directory))
        host = run_part(["-c", ENVIRONMENT_SCRIPT, "{result}"], environment, options.seconds)
        if host["status"] != "passed":
            parser.error("longpaint cannot be imported: " + " ".join(host["log"][-1:]))
        if not (host["results"]["gpus"] or options.tiny):
            parser.error("torch finds no GPU; to check the report on a CPU, add --tiny")
        options.out.parent.mkdir(parents=True, exist_ok=True)
        report = {"version": FORMAT_VERSION, "is_tiny": options.tiny, "environment": host["results"], "parts": {}}
        write_report({name: parts[name] for name in options.parts or parts}, environment, deadline, report, options.out)
    print(f"Wrote {options.out}")
    return int(any(part["status"] != "passed" for part in report["parts"].values()))


if __name__ == "__main__":
    sys.exit(main())
