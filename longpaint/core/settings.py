"""Typed settings with one set of dotted keys for flags, YAML and search spaces. Imports no torch."""

import reprlib
from collections import Counter
from collections.abc import Iterator, Mapping
from enum import Enum, auto
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainSerializer,
    ValidationError,
    model_serializer,
    model_validator,
)
from pydantic.fields import FieldInfo

from longpaint.core.config_files import find_config, format_yaml, read_yaml
from longpaint.core.dotted_keys import get_nested_value, merge_changes, set_nested_value
from longpaint.core.errors import LongpaintError, suggest_name

MAX_BASE_PATHS = 10_000
"""Bounds the exponential work of files that each name several bases."""
RELATIVE_KEYS_KEY = "relative_to_file"
"""In a file, lists the keys whose paths are relative to that file instead of the working directory."""


class Tag(Enum):
    """`Annotated` metadata for a field of `Settings`."""

    INLINE = auto()
    """A section whose keys take no prefix, so that configs compose without changing the user's keys."""
    SUBKEYS = auto()
    """Dotted keys continue into the value, as `sampler.blend.width` does."""
    UNHASHED = auto()
    """Cannot affect a result, so it may change when a run resumes."""
    DATA_PATH = auto()
    """A path whose content is hashed instead, so that data may move."""
    UNHASHED_DEFAULT = auto()
    """Left out of hashes at its default, so that runs stored before the key existed keep their hashes."""


def _to_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _split_text(separator: str) -> BeforeValidator:
    return BeforeValidator(
        lambda value: [part.strip() for part in value.split(separator)] if isinstance(value, str) else value
    )


CommaSeparated = _split_text(",")
OneOrMore = BeforeValidator(lambda value: [value] if isinstance(value, int | float | dict) else value)
Size = Annotated[tuple[int, int], _split_text("x"), PlainSerializer(lambda size: f"{size[0]}x{size[1]}")]
"""Width and height, written as 416x240."""
PluginChoice = str | dict[str, Any]
"""A short name, 'module.Class' or 'file.py:Class'; or a mapping of `name` and constructor arguments."""
Plugin = Annotated[PluginChoice, Tag.SUBKEYS]
OptionalPlugin = Annotated[PluginChoice | None, Tag.SUBKEYS]
PluginList = Annotated[list[PluginChoice], CommaSeparated, OneOrMore, Tag.SUBKEYS]


class Settings(BaseModel):
    """An immutable config section. Each dotted key is also an attribute path: `config.sampler.window`."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        validate_by_name=True,
        serialize_by_alias=True,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @classmethod
    def load(cls, path: str | Path, changes: Mapping[str, Any] | None = None) -> Self:
        """Read settings from a YAML file.

        Args:
            path: The file, or a preset's name. Its `base` key may name other files or presets to start from.
            changes: Nested or dotted keys that override the file's.

        Returns:
            The validated settings.
        """
        return cls().updated(merge_changes(cls._read_file(find_config(path)), cls.flatten_keys(changes or {})))

    def updated(self, changes: Mapping[str, Any]) -> Self:
        """Copy these settings with some keys changed.

        Args:
            changes: Nested or dotted keys, such as `{"sampler.solver": "heun", "loss": {"lambda": 0.5}}`.

        Returns:
            The validated copy.
        """
        changes, fields = self.flatten_keys(changes), self.get_fields()
        result = self._validate_values(self.to_dict() | {key: changes[key] for key in changes if key in fields})
        if subkeys := sorted(changes.keys() - fields.keys()):
            values = result.to_dict()
            for key in subkeys:
                set_nested_value(values, key, changes[key])
            result = self._validate_values(values)
        return result

    def with_defaults(self, defaults: Mapping[str, Any]) -> Self:
        """Copy these settings, giving each unset key, and each plugin without a `name`, its value in `defaults`."""
        values, changes = self.to_dict(), {}
        for key in defaults.keys() & values.keys():
            if values[key] is None:
                changes[key] = defaults[key]
            elif isinstance(values[key], dict) and "name" not in values[key]:
                changes[f"{key}.name"] = defaults[key]
        return self.updated(changes)

    def get_value(self, key: str) -> Any:
        """Return the JSON value of a dotted key, or None for a plugin argument that is not set."""
        return get_nested_value(self.to_dict(), key)

    def to_dict(self) -> dict[str, Any]:
        """Return every dotted key with its JSON value."""
        return self.flatten_keys(self.model_dump(mode="json"))

    def to_hashed_dict(self) -> dict[str, Any]:
        """Return the part of `to_dict` that goes into hashes."""
        fields, values = self.get_fields(), self.to_dict()
        for section in (getattr(self, name) for name in self._get_inline_sections()):  # a section may override this
            values = {key: values[key] for key in values if key not in section.get_fields()} | section.to_hashed_dict()
        return {
            key: value
            for key, value in values.items()
            if not (Tag.UNHASHED in (tags := fields[key].metadata) or Tag.DATA_PATH in tags)
            and not (Tag.UNHASHED_DEFAULT in tags and value == fields[key].default)
        }

    def to_yaml(self) -> str:
        """Return the text of a file that `load` reads."""
        return format_yaml(self.model_dump(mode="json"))

    @classmethod
    @cache
    def get_fields(cls, prefix: str = "") -> Mapping[str, FieldInfo]:
        """Return every dotted key with its field."""
        fields: dict[str, FieldInfo] = {}
        for name, field in cls.model_fields.items():
            key = prefix + (field.alias or name)
            if isinstance(field.default, Settings):
                fields |= field.default.get_fields(prefix if Tag.INLINE in field.metadata else f"{key}.")
            else:
                fields[key] = field
        return fields

    @classmethod
    def find_field_key(cls, key: str) -> str | None:
        """Return `key` if it names a field, the plugin's key if it names a plugin argument, and otherwise None."""
        fields = cls.get_fields()
        parents = (other for other in fields if key.startswith(f"{other}.") and Tag.SUBKEYS in fields[other].metadata)
        return key if key in fields else next(parents, None)

    @classmethod
    def flatten_keys(cls, values: Mapping[str, Any], source: object = None) -> dict[str, Any]:
        """Convert nested keys to dotted ones. An unknown key is an error, and so is a repeated key in a `source`."""

        def iterate_items(section: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
            for name, value in section.items():
                key = f"{prefix}{name}"
                if key in fields:
                    yield key, value
                elif not (member := next((other for other in fields if other.startswith(f"{key}.")), None)):
                    if not cls.find_field_key(key):
                        raise LongpaintError(f"unknown setting '{key}'; {suggest_name(key, fields)}")
                    yield key, value
                elif isinstance(value, Mapping):
                    yield from iterate_items(value, f"{key}.")
                elif value is not None:
                    raise LongpaintError(f"'{key}' is a group of settings; set a key such as {member}")

        fields = cls.get_fields()
        items = list(iterate_items(values, ""))
        for key, count in Counter(key for key, _ in items).most_common(1) if source else ():
            if count > 1:
                raise LongpaintError(f"{source} sets {key} twice; remove one")
        return dict(items)

    @classmethod
    def _read_file(cls, path: Path, parents: tuple[Path, ...] = ()) -> dict[str, Any]:
        """Return a file's keys, merged over those of the files that it names as `base`."""
        if path.resolve() in parents:
            raise LongpaintError(f"{path} is its own base; remove the cycle")
        values = read_yaml(path)
        for key in values.keys() & set(map(str, _to_list(values.pop(RELATIVE_KEYS_KEY, None)))):
            values[key] = str(path.parent.resolve() / str(values[key]))
        bases = list(dict.fromkeys(map(str, reversed(_to_list(values.pop("base", None))))))[::-1]
        if (len(bases) + 1) ** (len(parents) + 1) > MAX_BASE_PATHS:
            raise LongpaintError(f"{path} has too many bases or levels of bases; merge some of the files")
        inherited = [cls._read_file(find_config(base, path.parent), (*parents, path.resolve())) for base in bases]
        return merge_changes(*inherited, cls.flatten_keys(values, path))

    @classmethod
    def _validate_values(cls, values: Mapping[str, Any]) -> Self:
        nested: dict[str, Any] = {}
        for key, value in values.items():
            *groups, name = key.split(".")
            section = nested
            for group in groups:
                section = section.setdefault(group, {})
            section[name] = str(value) if isinstance(value, Path) else value
        try:
            return cls.model_validate(nested)
        except ValidationError as error:
            problem = error.errors()[0]
            key = ".".join(cls._remove_inline_names(list(map(str, problem["loc"]))))
            if problem["type"] == "value_error":
                raise LongpaintError(f"{key}: {problem['ctx']['error']}".removeprefix(": ")) from None
            raise LongpaintError(f"{key}: {problem['msg'].lower()}, not {reprlib.repr(problem['input'])}") from None

    @classmethod
    def _remove_inline_names(cls, path: list[str]) -> list[str]:
        """Convert a path of field names to the parts of a dotted key."""
        field = cls.model_fields.get(path[0]) if path else None
        if not field or not isinstance(field.default, Settings):
            return path
        return path[:1] * (Tag.INLINE not in field.metadata) + field.default._remove_inline_names(path[1:])

    @classmethod
    @cache
    def _get_inline_sections(cls) -> dict[str, dict[str, Any]]:
        """Return each inline section's default values, by field name."""
        fields = cls.model_fields.items()
        return {name: field.default.model_dump(mode="json") for name, field in fields if Tag.INLINE in field.metadata}

    @model_validator(mode="before")
    @classmethod
    def _nest_inline_keys(cls, values: Any) -> Any:
        for name, defaults in cls._get_inline_sections().items() if isinstance(values, dict) else ():
            if section := {key: value for key, value in values.items() if key in defaults}:
                values = {key: value for key, value in values.items() if key not in section}
                values[name] = defaults | section
        return values

    @model_serializer(mode="wrap")
    def _lift_inline_keys(self, serialize: Any) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for name, value in serialize(self).items():
            values |= value if name in self._get_inline_sections() else {name: value}
        return values

    if not TYPE_CHECKING:  # mypy would accept any attribute

        def __getattr__(self, name: str) -> Any:
            for section, defaults in self._get_inline_sections().items():
                if name in defaults:
                    return getattr(getattr(self, section), name)
            return super().__getattr__(name)
