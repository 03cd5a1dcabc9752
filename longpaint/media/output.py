"""Protect an output path from concurrent writers, and existing files from being replaced."""

import os
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import takewhile
from pathlib import Path

from filelock import FileLock, Timeout

from longpaint.core.errors import LongpaintError
from longpaint.core.files import open_atomic

PNG_HEADER_SIZE = 33
"""Bytes in the signature and the IHDR chunk."""


@contextmanager
def lock_output(path: Path) -> Iterator[None]:
    """Refuse at once if another command is writing `path`. The lock file is deleted when the block ends."""
    resolved = path.resolve()
    lock_path = resolved.parent / f".{resolved.name}.lock"
    with ExitStack() as stack:
        for directory in reversed(list(takewhile(lambda parent: not parent.exists(), resolved.parents))):
            stack.callback(remove_if_empty, directory)
        try:
            resolved.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(lock_path).acquire(blocking=False))
        except Timeout:
            raise LongpaintError(f"another command is writing {path}; wait for it, or choose another output") from None
        except OSError as error:
            raise LongpaintError(f"cannot write {path}: {error.strerror or error}") from None
        try:
            yield
        finally:
            # Deleted while locked: filelock does not accept a lock on a deleted file. Windows deletes it on release.
            with suppress(OSError):
                lock_path.unlink()


def remove_if_empty(directory: Path) -> None:
    with suppress(OSError):
        directory.rmdir()


def check_not_input(path: Path, inputs: Iterable[Path]) -> None:
    for source in filter(Path.exists, inputs) if path.exists() else ():
        if path.samefile(source) or source.resolve().is_relative_to(path.resolve()):
            raise LongpaintError(f"writing {path} would replace the input {source}; choose another output")


def check_replaceable(path: Path, frame_names: Collection[str] | None, overwrite: bool) -> None:
    """Refuse to replace `path` without `overwrite`, or if that would delete an unrelated file.

    `frame_names` are the file names of a directory output, or None for a file output.
    """
    if not path.exists():
        return
    if path.is_dir() == (frame_names is None):
        raise LongpaintError(f"{path} exists as a {'directory' if path.is_dir() else 'file'}; choose another output")
    entries = sorted(path.iterdir()) if path.is_dir() else []
    for entry in entries:
        if not entry.is_file() or not (entry.name in (frame_names or ()) or _is_tagged_frame(entry)):
            raise LongpaintError(f"{entry} is not a frame of an earlier result; move it, or choose a new directory")
    if not overwrite and (entries or not path.is_dir()):
        raise LongpaintError(f"{path} exists; choose another output or pass --overwrite")


@contextmanager
def open_output(path: Path, overwrite: bool, temp_directory: Path | None = None) -> Iterator[Path]:
    """Like `open_atomic`, but applies `check_replaceable` to whatever is at `path` when the block ends."""
    with open_atomic(path, temp_directory) as temp_path:
        yield temp_path
        if not overwrite and temp_path.is_file():
            # Unlike a rename, a link fails if `path` exists. Some file systems have no hard links.
            with suppress(OSError):
                path.hardlink_to(temp_path)
                return
        check_replaceable(path, set(os.listdir(temp_path)) if temp_path.is_dir() else None, overwrite)  # noqa: PTH208


def tag_frame(png: bytes, file_name: str) -> bytes:
    """Insert a text chunk that identifies a PNG as a result's frame. A renamed or edited copy does not match it."""
    return png[:PNG_HEADER_SIZE] + _create_tag_chunk(file_name) + png[PNG_HEADER_SIZE:]


def _is_tagged_frame(path: Path) -> bool:
    chunk = _create_tag_chunk(path.name)
    with path.open("rb") as file:
        return file.read(PNG_HEADER_SIZE + len(chunk))[PNG_HEADER_SIZE:] == chunk


def _create_tag_chunk(file_name: str) -> bytes:
    content = b"tEXtSoftware\0longpaint frame " + file_name.encode("ascii", "backslashreplace")
    return (len(content) - 4).to_bytes(4) + content + zlib.crc32(content).to_bytes(4)
