"""Resume a run with the `defaults_version` that it was started with."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from longpaint.core.config_files import read_yaml
from longpaint.core.errors import LongpaintError
from longpaint.core.settings import Settings
from longpaint.evaluation.variants import MEMORY_KEYS
from longpaint.studies.run_directory import CONFIG_FILE


def restore_defaults_version[T: Settings](verb: str, config: T, out: str | Path | None) -> T:
    """Return `config` with the version of the run that it resumes. A stored config without the key has version 1.

    A default run directory is named by resolved inputs, which depend on the version, so it is found by its settings.
    """
    for path in Path(out).glob(CONFIG_FILE) if out else Path("runs").glob(f"{verb}-*/{CONFIG_FILE}"):
        # Parsing the YAML of every run would slow each start.
        match = re.search(rb"^defaults_version: (\d+)", path.read_bytes(), re.MULTILINE)
        version = int(match[1]) if match else 1
        with suppress(LongpaintError):  # a damaged config matters only to its own run, and `open_run` reports it
            if out or (version == 1 and _has_same_settings(verb, config, type(config)().updated(read_yaml(path)))):
                config = config.updated({"defaults_version": version})
    return config.with_defaults({"negative_prompt": ""}) if config.get_value("defaults_version") == 1 else config


def _has_same_settings(verb: str, config: Settings, stored: Settings) -> bool:
    def select_values(settings: Settings) -> dict[str, Any]:
        return {key: value for key, value in settings.to_hashed_dict().items() if key not in MEMORY_KEYS}

    if verb == "train":  # it stores its config with the model's defaults filled in
        config = config.updated(
            {key: stored.get_value(key) for key, value in config.to_dict().items() if value is None}
        )
    data, stored_data = (Path(settings.get_value("data") or "").resolve() for settings in (config, stored))
    return select_values(config) == select_values(stored) and (data == stored_data or not stored_data.exists())
