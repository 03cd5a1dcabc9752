"""Command-line flags for the dotted keys of typed settings."""

import argparse
import os
from typing import Any, NoReturn

from longpaint.core.config_files import parse_yaml
from longpaint.core.errors import LongpaintError, suggest_name
from longpaint.core.ranges import Range
from longpaint.core.settings import Settings


class Parser(argparse.ArgumentParser):
    """Reports mistakes in one line."""

    def __init__(self, prog: str, description: str, **options: Any) -> None:
        super().__init__(prog, description=description, allow_abbrev=False, **options)
        self._settings_classes: list[type[Settings]] = []

    def error(self, message: str) -> NoReturn:
        raise LongpaintError(f"{message}; see '{self.prog} --help'")

    def parse_values(self, arguments: list[str]) -> dict[str, Any]:
        flags = [flag for action in self._actions for flag in action.option_strings]
        for argument in arguments[: [*arguments, "--"].index("--")]:
            flag = argument.partition("=")[0]
            if flag.startswith("--") and flag not in flags and " " not in flag:
                if not any(cls.find_field_key(flag[2:]) for cls in self._settings_classes):
                    raise LongpaintError(f"unknown option {flag}; {suggest_name(flag, flags)}")
                self.add_argument(flag, dest=flag[2:], type=_parse_plugin_argument)
                flags.append(flag)
        return vars(self.parse_intermixed_args(arguments))

    def add_settings(self, title: str, cls: type[Settings]) -> None:
        """Add a flag for each key. Flags that are not given are absent from the parsed values."""
        self._settings_classes.append(cls)
        group, defaults = self.add_argument_group(title), cls().to_dict()
        for key, field in cls.get_fields().items():
            default = "" if defaults[key] in (None, "", {}, []) else f" Default: {_format_value(defaults[key])}."
            limits = "".join(f" Range: {item}." for item in field.metadata if isinstance(item, Range))
            group.add_argument(
                f"--{key}",
                dest=key,
                type=str if field.annotation in (str, str | None) else _parse_structured_value,
                default=argparse.SUPPRESS,
                metavar="X",
                help=((field.description or "") + limits + default).replace("%", "%%"),
                **({"nargs": "?", "const": True} if field.annotation in (bool, bool | None) else {}),  # type: ignore[arg-type]
            )


class TrustCodeAction(argparse.Action):
    def __call__(self, *_: Any) -> None:
        os.environ["LONGPAINT_TRUST_CODE"] = "1"  # worker processes inherit it


def select_changes(values: dict[str, Any], cls: type[Settings]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if cls.find_field_key(key)}


def _format_value(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)


def _parse_structured_value(text: str) -> object:
    """Lists, mappings and null are YAML. Other values stay strings, which the setting's own type parses."""
    return parse_yaml(text, f"'{text}'") if text.startswith(("[", "{")) or text == "null" else text


def _parse_plugin_argument(text: str) -> object:
    """A plugin's argument has no declared type, so numbers and booleans are parsed too."""
    try:
        value = parse_yaml(text, f"'{text}'")
    except LongpaintError:
        value = text
    return value if isinstance(value, int | float) else _parse_structured_value(text)
