"""Create a run directory, or check that an existing one holds the same run."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from longpaint.core.config_files import read_yaml
from longpaint.core.errors import LongpaintError, check_version
from longpaint.core.files import write_text
from longpaint.core.hashing import compute_hash
from longpaint.core.plugin_modules import get_pinned_file_hashes
from longpaint.core.settings import Settings, Tag
from longpaint.core.versions import STAGE_VERSIONS, list_stage_versions
from longpaint.evaluation.variants import MEMORY_KEYS, get_memory_defaults

FORMAT_VERSION = 2
INPUTS_FILE, CONFIG_FILE = "inputs.json", "config.yaml"
CODE_INPUTS = ("strategy files", "plugin files")
IsResumableChange = Callable[[str, Any, Any], bool]
"""Called with a key, its stored value and its new value."""


@dataclass(frozen=True)
class RunDirectory:
    path: Path
    identity: str
    """A hash of the settings, inputs and code that the results depend on."""

    @contextmanager
    def acquire_lock(self, name: str, wait: bool = True) -> Iterator[bool]:
        """Yield whether this process holds the lock. A killed process's locks are released at once."""
        (self.path / ".locks").mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            lock = FileLock(self.path / ".locks" / name)
            with suppress(Timeout):
                stack.enter_context(lock.acquire(blocking=wait))
            yield lock.is_locked


def open_run(
    verb: str,
    config: Settings,
    out: str | Path | None,
    inputs: Mapping[str, Any],
    is_resumable_change: IsResumableChange = lambda key, stored_value, value: False,
) -> RunDirectory:
    """Start a run, or resume the one in `out` if it has the same settings and `inputs`, which are content hashes."""
    config, path, new_identity = _locate_run(verb, config, out, inputs)
    check_run_path(path)
    code = {"stage versions": STAGE_VERSIONS, "plugin file names": get_pinned_file_hashes()}
    with RunDirectory(path, "").acquire_lock("settings"):
        identity = new_identity
        if (path / INPUTS_FILE).exists():
            stored = json.loads((path / INPUTS_FILE).read_bytes())
            if _check_same_settings(path, stored, verb, config, is_resumable_change) & {"eval.clips", "eval.seeds"}:
                stored = _accept_new_cases(path, stored, inputs)
            _check_same_inputs(path, stored, verb, inputs, code)
            identity = stored.get("identity", identity)
        record = {"version": FORMAT_VERSION, "verb": verb, "identity": identity, **inputs, **code}
        write_text(path / INPUTS_FILE, json.dumps(record, indent=1))
        write_text(path / CONFIG_FILE, config.to_yaml())
    return RunDirectory(path, identity)


def check_run_path(path: Path) -> None:
    is_occupied = path.is_file() or any(not item.name.startswith(".") for item in path.glob("*"))
    if is_occupied and not (path / INPUTS_FILE).exists():
        raise LongpaintError(f"{path} exists and is not a run directory; choose a new one with --out")


def get_default_run_path(verb: str, identity: str) -> Path:
    return Path("runs", f"{verb}-{identity[:8]}")


def has_stored_split(verb: str, config: Settings, out: str | Path | None, inputs: Mapping[str, Any]) -> bool:
    """Return whether `open_run` would find a run with the clips in `inputs`."""
    inputs_path = _locate_run(verb, config, out, inputs)[1] / INPUTS_FILE
    stored = json.loads(inputs_path.read_bytes()) if inputs_path.is_file() else {}
    return all(stored.get(name) == inputs.get(name) for name in ("training clips", "scored clips"))


def _locate_run(
    verb: str, config: Settings, out: str | Path | None, inputs: Mapping[str, Any]
) -> tuple[Settings, Path, str]:
    """Return the config with absolute data paths, the run's directory, and a new run's identity."""
    fields = config.get_fields()
    paths = {key: value for key, value in config.to_dict().items() if value and Tag.DATA_PATH in fields[key].metadata}
    config = config.updated({key: Path(value).resolve() for key, value in paths.items()})
    values, versions = config.to_hashed_dict(), list_stage_versions(*STAGE_VERSIONS)
    # Without --out, a run is found also if it was started with other memory settings.
    identities = [
        compute_hash(values | memory_values, inputs, *versions)
        for memory_values in ({}, *(get_memory_defaults(checkpointing) for checkpointing in (True, False, None)))
    ]
    default_paths = [get_default_run_path(verb, identity) for identity in identities]
    path = Path(out or next(filter(Path.exists, default_paths), default_paths[0]))
    return config, path, identities[0]


def _refuse_resume(cause: str) -> LongpaintError:
    return LongpaintError(f"{cause}; use another --out, or delete that directory")


def _check_same_settings(
    path: Path, stored: dict[str, Any], verb: str, config: Settings, is_resumable_change: IsResumableChange
) -> set[str]:
    """Return the keys whose changes `is_resumable_change` allowed."""
    changed_keys = set()
    check_version(path, stored.get("version"), FORMAT_VERSION)
    if stored["verb"] != verb:
        raise _refuse_resume(f"{path} holds a {stored['verb']} run")
    if (path / CONFIG_FILE).exists():
        stored_config = type(config)().updated(read_yaml(path / CONFIG_FILE))
        stored_values, values = stored_config.to_dict(), config.to_dict()
        for key in stored_config.to_hashed_dict() | config.to_hashed_dict():
            is_changed = stored_values[key] != values[key] and key not in MEMORY_KEYS
            if is_changed and not is_resumable_change(key, stored_values[key], values[key]):
                raise _refuse_resume(f"{path} was run with {key} = {stored_values[key]}, not {values[key]}")
            if is_changed:
                changed_keys.add(key)
    return changed_keys


def _accept_new_cases(path: Path, stored: dict[str, Any], inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Return `stored` without the hashes that depend on the cases. Each row names its case, so none is mistaken."""
    if stored["training clips"] != inputs["training clips"]:
        raise LongpaintError(
            f"eval.clips: more scored clips would change the training clips of {path}; start a run with another "
            "--out, and keep the scored clips in eval.data or val/ so that it can be extended"
        )
    return {name: value for name, value in stored.items() if name not in ("scored clips", "other tools' results")}


def _check_same_inputs(
    path: Path, stored: dict[str, Any], verb: str, inputs: Mapping[str, Any], code: dict[str, Any]
) -> None:
    """A comparison recomputes the variants whose code changed. A search or a training depends on all its past steps."""
    files, versions = code["plugin file names"], stored.get("stage versions", {})
    changes = [name for file_hash, name in files.items() if file_hash not in stored.get("plugin file names", files)]
    changes += [
        f"longpaint's {stage} stage" for stage in STAGE_VERSIONS if versions.get(stage, 1) != STAGE_VERSIONS[stage]
    ]
    can_recompute = verb in ("compare", "benchmark")
    if changes and not can_recompute:
        raise _refuse_resume(f"{changes[0]} has changed since {path} was run")
    for name, value in inputs.items():
        # Version 1 did not record the modules that plugins import.
        if stored.get(name, value) != value and not (can_recompute and name in CODE_INPUTS):
            example = f", and so has {changes[0]}" if changes else ""
            raise _refuse_resume(f"the {name} have changed since {path} was run{example}")
