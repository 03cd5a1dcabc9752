"""The registry that turns a setting into an object, for every kind of plugin. A kind is a base class."""

import inspect
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from longpaint.core.dotted_keys import split_choice
from longpaint.core.errors import LongpaintError, get_first_line, is_out_of_memory, suggest_name
from longpaint.core.hashing import compute_hash
from longpaint.core.plugin_modules import get_plugin_files, load_module, pin_modules
from longpaint.core.settings import PluginChoice

ENTRY_POINT_GROUP = "longpaint.plugins"
_built_in_classes: defaultdict[str, list[type]] = defaultdict(list)


def register[T: type](name: str) -> Callable[[T], T]:
    """Give a built-in class its short name. Different kinds may share a name."""

    def add_class(cls: T) -> T:
        _built_in_classes[name].append(cls)
        return cls

    return add_class


def get_built_in_classes(base: type) -> dict[str, Any]:
    return {name: cls for name, classes in _built_in_classes.items() for cls in classes if issubclass(cls, base)}


def is_built_in(cls: type) -> bool:
    return cls.__module__.partition(".")[0] == "longpaint"


def is_plugin_name(base: type, name: str) -> bool:
    """Whether `name` is a short name or has the form of an import path."""
    return name in get_built_in_classes(base) or _parse_import_path(name) is not None


def resolve_plugin(base: type, key: str, choice: PluginChoice) -> Any:
    """Return the subclass of `base` that the setting `key` names."""
    name, built_in_classes = split_choice(choice)[0], get_built_in_classes(base)
    if name in built_in_classes:
        return built_in_classes[name]
    if not (import_path := _parse_import_path(name)):
        raise LongpaintError(f"{key}: there is no '{name}'; {suggest_name(name, built_in_classes)}")
    source, attribute = import_path
    with plugin_scope(key):
        try:
            module = load_module(source).module
        except (ImportError, OSError) as error:
            raise _locate_error(error, key) or LongpaintError(f"{key}: cannot import {name}: {error}") from error
    cls = getattr(module, attribute, None)
    if cls is None:
        names = [other for other, value in vars(module).items() if inspect.isclass(value) and issubclass(value, base)]
        raise LongpaintError(f"{key}: {module.__file__} has no '{attribute}'; {suggest_name(attribute, names)}")
    if not (inspect.isclass(cls) and issubclass(cls, base)):
        raise LongpaintError(f"{key}: {describe_plugin(cls)} must be a subclass of longpaint.{base.__name__}")
    return cls


def build_plugin(base: type, key: str, choice: PluginChoice) -> Any:
    """Instantiate the class that the setting `key` names, with the setting's arguments."""
    cls = resolve_plugin(base, key, choice)
    with plugin_scope(key):
        try:
            return cls(**_parse_arguments(cls, split_choice(choice)[1]))
        except (TypeError, ValueError) as error:
            message = f"{key}: cannot create {describe_plugin(cls)}: {get_first_line(error)}"
            raise _locate_error(error, key) or LongpaintError(message) from error


def list_code_hashes(choices: Iterable[PluginChoice | None], include_imports: bool = True) -> list[str]:
    """Hash the code that was imported for each of these settings. Built-ins add no entry."""
    names = (split_choice(choice)[0] for choice in choices if choice)
    paths = filter(None, (_parse_import_path(name) for name in names if name not in _built_in_classes))
    hashes = (list(load_module(source).file_hashes.values()) for source, _ in paths)
    return [compute_hash(own, *imported) if imported and include_imports else own for own, *imported in hashes]


def describe_plugin(plugin: Any) -> str:
    """Name a class, a function or an instance's class for an error message, with its file and line if a user's."""
    plugin = plugin if inspect.isclass(plugin) or inspect.isroutine(plugin) else type(plugin)
    try:
        location = f" ({_format_location(inspect.getfile(plugin), inspect.getsourcelines(plugin)[1])})"
    except (OSError, TypeError):
        location = ""
    return plugin.__qualname__ + ("" if is_built_in(plugin) else location)


def check_result_shape(method: Callable[..., Any], result: Any, shape: Sequence[int]) -> Any:
    """Return the `result` of a plugin's `method`, which must be a tensor of this `shape`."""
    if getattr(result, "shape", None) != tuple(shape):
        actual = tuple(result.shape) if hasattr(result, "shape") else type(result).__name__
        raise LongpaintError(f"{describe_plugin(method)} must return a tensor of shape {tuple(shape)}, not {actual}")
    return result


@contextmanager
def plugin_scope(key: str = "") -> Iterator[None]:
    """Pin the plugins' code, and convert an exception raised in it to a `LongpaintError` with its file and line."""
    with pin_modules():
        try:
            yield
        except LongpaintError:
            raise
        except Exception as error:
            if not is_out_of_memory(error) and (located_error := _locate_error(error, key)):
                raise located_error from error
            raise


def _parse_arguments(cls: type, arguments: dict[str, Any]) -> dict[str, Any]:
    """Parse a string such as `no` or `010` if the parameter's annotation or default is a bool or a number."""
    parameters, values = inspect.signature(cls).parameters if arguments else {}, dict(arguments)
    if arguments and not parameters:
        raise TypeError(f"it takes no arguments, but got {', '.join(arguments)}")
    for name in arguments.keys() & parameters.keys():
        annotation, default = parameters[name].annotation, parameters[name].default
        expected_type = type(default) if annotation is inspect.Parameter.empty else annotation
        if isinstance(values[name], str) and expected_type in (bool, int, float):
            try:
                values[name] = TypeAdapter(expected_type).validate_python(values[name])
            except ValidationError:
                raise ValueError(f"{name} must be of type {expected_type.__name__}, not {values[name]!r}") from None
    return values


def _locate_error(error: Exception, key: str) -> LongpaintError | None:
    """Describe an exception by its innermost frame in a plugin's file, if it has one."""
    plugin_files = get_plugin_files()
    frames = ((frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__))
    locations = [(file, line) for file, line in frames if Path(file).resolve() in plugin_files]
    message = get_first_line(error)
    if isinstance(error, SyntaxError) and error.filename:
        locations, message = [(str(error.filename), error.lineno)], error.msg
    if not locations:
        return None
    return LongpaintError(f"{key}: {_format_location(*locations[-1])}: {type(error).__name__}: {message}".lstrip(": "))


def _format_location(file: str, line: int | None) -> str:
    path = Path(file)
    return f"{path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path}:{line}"


@cache
def _get_entry_points() -> dict[str, str]:
    return {entry.name: entry.value for entry in entry_points(group=ENTRY_POINT_GROUP)}


def _parse_import_path(name: str) -> tuple[str, str] | None:
    """Split 'module.Class', 'file.py:Class' or an entry point's name into the source and the class name."""
    name = name if "." in name or ":" in name else _get_entry_points().get(name, name)
    source, _, attribute = name.rpartition(":" if ":" in name else ".")
    is_module_name = "/" not in source and "\\" not in source and not source.startswith(".")
    return (source, attribute) if source and attribute.isidentifier() and (is_module_name or ":" in name) else None
