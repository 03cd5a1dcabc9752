"""Import a plugin's module, and identify its code: its own file, and the user's modules that it imports."""

import ast
import importlib
import importlib.util
import os
import site
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib.machinery import PathFinder
from itertools import filterfalse
from pathlib import Path
from types import ModuleType
from typing import Any

import psutil

from longpaint.core.errors import LongpaintError
from longpaint.core.hashing import hash_file

TRUST_VARIABLE = "LONGPAINT_TRUST_CODE"
SITE_DIRECTORIES = [Path(path).resolve() for path in (*site.getsitepackages(), site.getusersitepackages())]


@dataclass(frozen=True)
class PluginModule:
    module: ModuleType
    file_hashes: dict[Path, str]
    """At import time. The first entry is the module's own file."""
    deferred_files: dict[str, Path] = field(default_factory=dict)
    """Those that functions import only when called, by module name."""

    def is_current(self) -> bool:
        return all(path.is_file() and hash_file(path) == file_hash for path, file_hash in self.file_hashes.items())


_plugin_modules: dict[tuple[str, Path], PluginModule] = {}
_importers: dict[ModuleType, PluginModule] = {}
"""For each of the user's modules, the plugin module that first imported it."""
_pinned_keys: list[set[tuple[str, Path]]] = []
_appended_paths: list[str] = []
"""The entries that plugins added to `sys.path`, newest first."""


@contextmanager
def pin_modules() -> Iterator[None]:
    """Import each plugin module at most once in this block, so that an edit cannot change a running job."""
    _pinned_keys.append(_pinned_keys[-1] if _pinned_keys else set())
    try:
        yield
    finally:
        _pinned_keys.pop()


def get_plugin_files() -> set[Path]:
    return {path for plugin in _plugin_modules.values() for path in plugin.file_hashes}


def get_pinned_file_hashes() -> dict[str, str]:
    """Return the name of each file of the current job's plugins, by its hash."""
    return {file_hash: path.name for plugin in _list_pinned_modules() for path, file_hash in plugin.file_hashes.items()}


def check_deferred_imports() -> None:
    """Refuse to store a result that may come from an edit which was made after the code was hashed."""
    for plugin in _list_pinned_modules():
        for path in plugin.deferred_files.values():
            if not path.is_file() or hash_file(path) != plugin.file_hashes[path]:
                raise LongpaintError(f"{path} was edited while this command ran; run the command again")


def _list_pinned_modules() -> list[PluginModule]:
    return [_plugin_modules[key] for keys in _pinned_keys[-1:] for key in sorted(keys)]


def load_module(source: str) -> PluginModule:
    """Import 'path/file.py', or a module in the working directory or installed. An edited one is imported again."""
    key, pinned_keys = (source, Path.cwd()), _pinned_keys[-1] if _pinned_keys else set()
    if key not in pinned_keys and not (key in _plugin_modules and _plugin_modules[key].is_current()):
        _plugin_modules.pop(key, None)
        _import_module(key)
    pinned_keys.add(key)
    return _plugin_modules[key]


def _import_module(key: tuple[str, Path]) -> None:
    source, root = key
    file = Path(source if source.endswith(".py") else f"{source}.py").resolve()
    is_script = source.endswith(".py") or ("." not in source and file.is_file())
    if is_script and not (
        file.is_relative_to(root.resolve()) or _is_installed(file) or os.environ.get(TRUST_VARIABLE) == "1"
    ):
        raise LongpaintError(
            f"{file} is outside the working directory, so its code is not run; if you trust it, pass --trust-code "
            f"or set {TRUST_VARIABLE}=1"
        )
    with _prepend_path(file.parent if is_script else root):
        if is_script:
            name = f"longpaint_plugin_{file.stem}" if _is_library(file.stem) else file.stem
        else:
            name, file = source, _find_file(source) or Path()
            if not file.is_file():
                raise ModuleNotFoundError(f"no module '{source}' is in the working directory or installed")
        files = {name: file}
        _add_imported_files(name, files)
        _evict_shadowed_plugins(files)
        file_hashes = {path: hash_file(path) for path in files.values()}
        for module_name in [other for other, path in files.items() if _is_stale(other, path, file_hashes)]:
            del sys.modules[module_name]
        # Registered before it runs, so that an error during the import is located in these files too.
        _plugin_modules[key] = PluginModule(ModuleType(name), dict.fromkeys(file_hashes, "not imported"))
        module = _execute_file(name, file) if is_script and name not in sys.modules else importlib.import_module(name)
    deferred_files = {module_name: path for module_name, path in files.items() if module_name not in sys.modules}
    for path in filterfalse(_is_installed, deferred_files.values()):
        with suppress(OSError):  # an earlier call may have left bytecode that misses an edit
            Path(importlib.util.cache_from_source(path)).unlink()
    _plugin_modules[key] = plugin = PluginModule(module, file_hashes, deferred_files)
    for module_name in files.keys() & sys.modules.keys():
        _importers.setdefault(sys.modules[module_name], plugin)


def _evict_shadowed_plugins(files: dict[str, Path]) -> None:
    """Forget each plugin whose functions would import one of `files` instead of its own module of that name."""
    for key, plugin in list(_plugin_modules.items()):
        for name, path in plugin.deferred_files.items():
            if files.get(name, path) != path:
                if _pinned_keys and key in _pinned_keys[-1]:
                    raise LongpaintError(f"plugins import both {path} and {files[name]} as '{name}'; rename one")
                _plugin_modules.pop(key, None)


def _execute_file(name: str, file: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec and spec.loader
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


@contextmanager
def _prepend_path(directory: Path) -> Iterator[None]:
    """Search `directory` first during the import, and last afterwards, for imports inside functions."""
    # Bytecode is matched to its source by size and whole seconds, which can miss an edit.
    previous, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    sys.path.insert(0, str(directory))
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.dont_write_bytecode = previous
        sys.path.remove(str(directory))
        if str(directory) not in sys.path or str(directory) in _appended_paths:
            _appended_paths[:] = dict.fromkeys([str(directory), *filter(sys.path.__contains__, _appended_paths)])
            sys.path[:] = [*(path for path in sys.path if path not in _appended_paths), *_appended_paths]


def _is_installed(path: Path) -> bool:
    return any(map(path.is_relative_to, SITE_DIRECTORIES))


def _is_library(package: str) -> bool:
    """Whether this top-level name belongs to Python, longpaint or an installed package that is already imported."""
    file = getattr(sys.modules.get(package), "__file__", None)
    return package in (*sys.stdlib_module_names, "longpaint") or bool(file and _is_installed(Path(file).resolve()))


def _is_stale(name: str, path: Path, file_hashes: dict[Path, str]) -> bool:
    module = sys.modules.get(name)
    if module is None or name == "__main__" or name.startswith("longpaint.") or _is_installed(path):
        return False
    if Path(module.__file__ or "").resolve() != path:
        return True
    if module in _importers:
        return not _importers[module].is_current()
    return max(file.stat().st_mtime for file in file_hashes) >= psutil.Process().create_time()


def _find_file(name: str) -> Path | None:
    """Locate a module's source without running any code."""
    if name == "__main__":
        return Path(getattr(sys.modules[name], "__file__", "")).resolve()
    package, *parts = name.split(".")
    # The other finders serve editable installs.
    finders: list[Any] = [PathFinder, *sys.meta_path]
    specs = (finder.find_spec(package, None) for finder in finders)
    spec = next(filter(None, specs), None)
    if not spec or not parts:
        return Path(spec.origin).resolve() if spec and spec.has_location and spec.origin else None
    paths = (Path(location, *parts) for location in spec.submodule_search_locations or ())
    files = (file for path in paths for file in (path / "__init__.py", path.with_suffix(".py")))
    return next((file.resolve() for file in files if file.is_file()), None)


def _add_imported_files(name: str, files: dict[str, Path]) -> None:
    """Add the modules that `name` imports anywhere in its source, recursively. Other installed packages are skipped."""
    package = name if files[name].stem == "__init__" else name.rpartition(".")[0]
    imported_names = [package]
    for node in ast.walk(ast.parse(files[name].read_bytes(), files[name])) if files[name].suffix == ".py" else ():
        if isinstance(node, ast.Import):
            imported_names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            parent = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            imported_names += [parent, *(f"{parent}.{alias.name}" for alias in node.names)]
    for imported in imported_names:
        top_level = imported.partition(".")[0]
        is_own_package = top_level == package.partition(".")[0] != "longpaint"
        if not imported or imported in files or (_is_library(top_level) and not is_own_package):
            continue
        if (file := _find_file(imported)) and (is_own_package or not _is_installed(file)):
            files[imported] = file
            _add_imported_files(imported, files)
