"""Dotted keys that continue into a setting's value, such as `loss.terms.edge.weight` or `train.masks.Stripes.width`."""

import re
from collections.abc import Mapping
from typing import Any

from longpaint.core.errors import LongpaintError, suggest_name


def split_choice(choice: Any) -> tuple[str, dict[str, Any]]:
    """Split a plugin setting into its name and its constructor arguments."""
    arguments = dict(choice) if isinstance(choice, Mapping) else {"name": choice}
    return str(arguments.pop("name", "")), arguments


def get_short_name(choice: Any) -> str:
    """Return a plugin's name without its module or file."""
    return re.split(r"[.:]", split_choice(choice)[0])[-1]


def merge_changes(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Merge dotted keys in order. Replacing a plugin also discards the arguments that earlier layers gave it."""
    merged: dict[str, Any] = {}
    for layer in layers:
        prefixes = tuple(f"{key}." for key in layer)
        merged = {key: value for key, value in merged.items() if not key.startswith(prefixes)} | dict(layer)
    return merged


def get_nested_value(values: Mapping[str, Any], key: str) -> Any:
    """Return the value of `key` in a flat config, or None if it is not set."""
    field_key, path = _split_key(values, key)
    node = values.get(field_key)
    for name in path:
        if isinstance(node, list):
            index = _find_entry(node, name)
            node = None if index is None else node[index]
        else:
            node = _to_mapping(node).get(name)
    return node


def set_nested_value(values: dict[str, Any], key: str, value: Any) -> None:
    def replace_value(node: Any, path: list[str]) -> Any:
        if not path:
            return value
        if not isinstance(node, list):
            return _to_mapping(node) | {path[0]: replace_value(_to_mapping(node).get(path[0]), path[1:])}
        if (index := _find_entry(node, path[0])) is None:
            raise LongpaintError(
                f"{key}: {field_key} has no entry '{path[0]}'; {suggest_name(path[0], map(get_short_name, node))}"
            )
        return [*node[:index], replace_value(node[index], path[1:]), *node[index + 1 :]]

    field_key, path = _split_key(values, key)
    values[field_key] = replace_value(values[field_key], path)


def _split_key(values: Mapping[str, Any], key: str) -> tuple[str, list[str]]:
    parents = (other for other in values if key.startswith(f"{other}."))
    field_key = key if key in values else next(parents, key)
    return field_key, key.removeprefix(field_key).split(".")[1:]


def _to_mapping(node: Any) -> dict[str, Any]:
    return node if isinstance(node, dict) else {} if node is None else {"name": node}


def _find_entry(entries: list[Any], name: str) -> int | None:
    """Return the index of the list entry with this short name or position."""
    return next((index for index, entry in enumerate(entries) if name in (str(index), get_short_name(entry))), None)
