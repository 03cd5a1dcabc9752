"""Results of stages, stored under a hash of their inputs and shared by all runs and workers."""

import hashlib
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from longpaint.core.files import write_bytes
from longpaint.core.hashing import compute_hash
from longpaint.core.plugin_modules import check_deferred_imports
from longpaint.core.versions import list_stage_versions
from longpaint.evaluation.settings import CacheSettings

STAGES = ("text", "encoding", "training", "painting", "scoring")
CHECKSUM_BYTES, DISK_BLOCK_BYTES = 32, 4096
PARTIAL_WRITE_TIMEOUT_SECONDS = 3600


class StageCache:
    """Each entry is one atomically written file, so reading needs no lock, and any process may delete it."""

    def __init__(self, settings: CacheSettings, version: str = "") -> None:
        """`version` identifies the libraries and hardware. Entries of other versions are never read."""
        self.root = Path(settings.dir or os.environ.get("LONGPAINT_CACHE") or user_cache_path("longpaint")).expanduser()
        self.max_bytes, self.version = settings.gb * 1e9, version
        self._added_bytes = 0

    def has_entry(self, stage: str, key: str) -> bool:
        return self._get_path(stage, key).exists()

    def read(self, stage: str, key: str) -> bytes | None:
        try:
            entry = (path := self._get_path(stage, key)).read_bytes()
        except FileNotFoundError:
            return None
        with suppress(OSError):
            os.utime(path)
        content = entry[CHECKSUM_BYTES:]
        return content if hashlib.sha256(content).digest() == entry[:CHECKSUM_BYTES] else None

    def write(self, stage: str, key: str, content: bytes) -> None:
        check_deferred_imports()
        if len(content) + DISK_BLOCK_BYTES <= self.max_bytes:
            write_bytes(self._get_path(stage, key), hashlib.sha256(content).digest() + content)
            self._added_bytes += len(content) + DISK_BLOCK_BYTES
        if self._added_bytes > self.max_bytes / 50:
            self.evict_entries()

    @contextmanager
    def lock_entry(self, stage: str, key: str) -> Iterator[None]:
        """Make other workers wait for this result instead of computing it too."""
        path = self._get_path(stage, key).with_suffix(".lock")
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path):
            try:
                yield
            finally:
                with suppress(OSError):
                    path.unlink()

    def get_or_compute(self, stage: str, key: str, compute: Callable[[], bytes]) -> bytes:
        with self.lock_entry(stage, key):
            content = self.read(stage, key)
            if content is None:
                self.write(stage, key, content := compute())
        return content

    def get_usage(self) -> dict[str, tuple[int, int]]:
        """Return each stage's entry count and bytes."""
        sizes = {stage: [size for _, size, _ in self._list_entries(stage)] for stage in STAGES}
        return {stage: (len(values), sum(values)) for stage, values in sizes.items()}

    def evict_entries(self, max_bytes: float | None = None) -> None:
        """Delete the least recently used entries beyond `max_bytes`, and the partial writes of killed processes."""
        free_bytes, self._added_bytes = self.max_bytes if max_bytes is None else max_bytes, 0
        for _, size, path in sorted((entry for stage in STAGES for entry in self._list_entries(stage)), reverse=True):
            free_bytes -= size
            if free_bytes < 0:
                path.unlink(missing_ok=True)
        for directory in (path for stage in STAGES for path in (self.root / stage).glob(".partial-*")):
            with suppress(FileNotFoundError):
                if time.time() - directory.stat().st_mtime > PARTIAL_WRITE_TIMEOUT_SECONDS:
                    shutil.rmtree(directory)

    def _get_path(self, stage: str, key: str) -> Path:
        return self.root / stage / f"{compute_hash(self.version, key, list_stage_versions(stage))}.entry"

    def _list_entries(self, stage: str) -> Iterator[tuple[float, int, Path]]:
        for path in (self.root / stage).glob("*.entry"):
            with suppress(FileNotFoundError):
                yield (stat := path.stat()).st_mtime, max(DISK_BLOCK_BYTES, stat.st_size), path
