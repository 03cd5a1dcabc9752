"""Read and write the YAML of config files."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from longpaint.core.errors import LongpaintError, check_version

FORMAT_VERSION = 1
PRESET_DIRECTORY = Path(__file__).parents[1] / "presets"
MAX_FILE_BYTES, MAX_NODE_COUNT, MAX_DEPTH = 1_000_000, 100_000, 50
STRING_TAG, TIMESTAMP_TAG = "tag:yaml.org,2002:str", "tag:yaml.org,2002:timestamp"
WINDOWS_SEPARATORS = str.maketrans(
    {"\\": "/"} | {control: f"/{letter}" for control, letter in zip("\0\a\b\t\n\v\f\r\x1b", "0abtnvfre", strict=True)}
)
"""Maps backslashes to slashes, also where double quotes made one the start of an escape sequence."""


def find_config(name: str | Path, directory: Path = Path()) -> Path:
    """Return the file `name` in `directory`, or if there is none, the packaged preset of that name."""
    presets = {path.stem: path for path in PRESET_DIRECTORY.glob("*.yaml")}
    path = directory / name
    return path if path.is_file() else presets.get(str(name), path)


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise LongpaintError(f"cannot read config {path}: {error.strerror}") from None
    if len(content) > MAX_FILE_BYTES:
        raise LongpaintError(f"{path} is larger than {MAX_FILE_BYTES:,} bytes; give a config file")
    values = parse_yaml(content, str(path))
    if not isinstance(values, dict | None):
        raise LongpaintError(f"{path} must hold 'key: value' lines")
    values = {key: _convert_windows_paths(value, path.parent) for key, value in (values or {}).items()}
    check_version(path, values.pop("version", FORMAT_VERSION), FORMAT_VERSION)
    return values


def _convert_windows_paths(value: Any, directory: Path) -> Any:
    """Replace backslashes in each string that only then names a file, in the working directory or in `directory`."""
    if isinstance(value, dict):
        return {key: _convert_windows_paths(item, directory) for key, item in value.items()}
    if isinstance(value, list):
        return [_convert_windows_paths(item, directory) for item in value]
    if not isinstance(value, str) or (converted := value.translate(WINDOWS_SEPARATORS)) == value:
        return value
    with suppress(OSError):  # a long prompt is not a valid file name
        exists = [Path(name).exists() or (directory / name).exists() for name in (value, converted)]
        if exists == [False, True] and converted.strip("/"):
            return converted
    return value


def parse_yaml(text: str | bytes, source: str) -> Any:
    """Parse YAML 1.2 within the size limits. Duplicate keys are an error."""
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError
    from ruamel.yaml.reader import ReaderError

    parser = YAML(typ="safe", pure=True)
    parser.max_depth = MAX_DEPTH
    try:
        if (root := parser.compose(text)) is None:
            return None
        is_saved = root.id == "mapping" and any(key.value == "version" for key, _ in root.value[:1])
        for count, node in enumerate(_expand_nodes(root, MAX_DEPTH)):
            if count > MAX_NODE_COUNT:
                raise RecursionError
            if node.id == "scalar" and node.tag != STRING_TAG and _is_string(node, is_saved):
                node.tag = STRING_TAG
        return parser.constructor.construct_document(root)
    except RecursionError:
        raise LongpaintError(
            f"{source} has over {MAX_NODE_COUNT:,} values or {MAX_DEPTH} levels with its aliases expanded; simplify it"
        ) from None
    except ReaderError as error:
        raise LongpaintError(
            f"{source} is not UTF-8 text, or has a control character (at offset {error.position}); save it as UTF-8"
        ) from None
    except (YAMLError, ValueError, TypeError, KeyError) as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None) or str(error)
        location = f" at line {mark.line + 1}" if mark else ""
        if "escape" in problem:
            problem += "; write a path with / or in single quotes, since a backslash in double quotes is an escape"
        # A duplicate key's message would repeat both values.
        raise LongpaintError(f"{source} is not valid YAML{location}: {problem.partition(' with value')[0]}") from None


def format_yaml(values: Mapping[str, Any]) -> str:
    """Write YAML 1.1, which most other tools read."""
    import yaml

    # An unescaped U+0085 would be read back as a space.
    return yaml.safe_dump(
        {"version": FORMAT_VERSION, **values},
        sort_keys=False,
        allow_unicode=not re.search(r"\\x85|\\u202[89]", repr(values)),
    )


def _expand_nodes(node: Any, max_depth: int) -> Iterator[Any]:
    """Yield every node once for each path to it."""
    if not max_depth:
        raise RecursionError
    yield node
    for item in () if node.id == "scalar" else node.value:
        for child in item if node.id == "mapping" else [item]:
            yield from _expand_nodes(child, max_depth - 1)


def _is_string(node: Any, is_saved: bool) -> bool:
    """Dates and zero-padded numbers stay strings, as `010` may be a name. A numeric setting parses it as 10."""
    if node.tag == TIMESTAMP_TAG or re.fullmatch(r"0\d+|=", node.value):
        return True
    if not is_saved:
        return False
    import yaml

    # `format_yaml` leaves strings such as 1e3 unquoted, which YAML 1.2 would read as numbers.
    return yaml.resolver.Resolver().resolve(yaml.ScalarNode, node.value, (True, False)) == STRING_TAG
