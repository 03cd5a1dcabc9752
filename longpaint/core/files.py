"""Atomic writes: a file or directory appears complete or not at all."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def open_atomic(path: Path, temp_directory: Path | None = None) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, which is renamed to `path` if the block succeeds."""
    (temp_directory or path.parent).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=temp_directory or path.parent) as directory:
        temp_path = Path(directory) / path.name
        yield temp_path
        if temp_path.is_dir() and path.is_dir():
            path.replace(Path(directory) / f"{path.name}.replaced")
        temp_path.replace(path)


def write_bytes(path: Path, content: bytes) -> None:
    with open_atomic(path) as temp_path:
        temp_path.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="replace"))
