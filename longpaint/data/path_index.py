"""Find the clip that a path in a metadata table or a list of names refers to."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath

from longpaint.core.errors import LongpaintError
from longpaint.data.layouts import get_stem


def normalize_name(name: str) -> str:
    """Windows ignores case, and macOS stores accented letters decomposed."""
    return unicodedata.normalize("NFC", name).casefold()


def split_path(path: str | Path) -> tuple[str, ...]:
    """Return the normalized components. Both / and a backslash separate them."""
    return tuple(normalize_name(os.path.normpath(str(path).replace("\\", "/"))).replace("\\", "/").split("/"))


class PathIndex:
    """Maps every trailing part of a path, with and without its extension, to that path."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._paths = defaultdict[tuple[str, ...], list[Path]](list)
        for path in paths:
            *parents, name = split_path(path.absolute())
            for ending in {name, normalize_name(get_stem(path))}:
                for start in range(len(parents) + 1):
                    self._paths[(*parents[start:], ending)].append(path)

    def find_paths(self, reference: str, directory: Path, source: str) -> list[Path]:
        """Return the paths that `reference` names, relative to `directory` if possible.

        Several match only if they are in one directory. `source` is the location of `reference`, for the error.
        """
        reference = reference.replace("\\", "/")
        windows_path = PureWindowsPath(reference)
        # An absolute path may be from another computer, so any trailing part of it may be relative to `directory`.
        endings = ["/".join(windows_path.parts[start:]) for start in range(1, len(windows_path.parts))]
        for name in (reference, *(endings if windows_path.anchor else ())):
            if matches := self._paths.get(split_path(directory.absolute() / name)):
                return [path for path in matches if windows_path.name in (path.name, get_stem(path))] or matches
        matches = [path for path in self._paths.get(split_path(reference), ()) if path.is_relative_to(directory)]
        if other := next((path for path in matches if path.parent != matches[0].parent), None):
            raise LongpaintError(
                f"{source}: {reference} matches both {matches[0]} and {other}; write its path relative to {directory}"
            )
        return matches
