"""Content hashes and derived seeds. Stored runs depend on these exact values."""

import hashlib
import json
from functools import lru_cache
from pathlib import Path

MIN_MEMOIZED_BYTES, MAX_HASHED_BYTES = 20_000_000, 1_000_000_000


def compute_hash(*values: object) -> str:
    """Hash JSON-serializable values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def hash_file(path: Path) -> str:
    """A large file is read only once while its size and times stay the same, so checking it again is cheap."""
    stat = path.stat()
    read_hash = _read_hash if stat.st_size > MIN_MEMOIZED_BYTES else _read_hash.__wrapped__
    return read_hash(path.resolve(), (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))


@lru_cache(maxsize=256)
def _read_hash(path: Path, file_state: object) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def hash_path(path: Path) -> str:
    """Hash a file, or the visible files below a directory.

    A file over `MAX_HASHED_BYTES` counts by size and modification time, since hashing it would slow every start.
    """
    files = [path] if path.is_file() else sorted(file for file in path.rglob("[!.]*") if file.is_file())
    stats = ((file, file.stat()) for file in files)
    return compute_hash(
        [
            hash_file(file) if stat.st_size <= MAX_HASHED_BYTES else (stat.st_size, stat.st_mtime_ns)
            for file, stat in stats
        ]
    )


def derive_seed(*values: object) -> int:
    """Derive a seed from `values` alone, so that no random state has to be passed or saved."""
    return int(compute_hash(*values), 16) >> 1
