"""Detect that a file has changed since it was hashed."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from longpaint.core.errors import LongpaintError
from longpaint.core.hashing import hash_file
from longpaint.media.images import IMAGE_SUFFIXES, list_files


class FileSnapshot:
    """The hashes and `stat` values of a video file, an image, or a directory's images."""

    def __init__(self, path: Path) -> None:
        self.path, self.files = path, _list_media_files(path)
        self._stats = list(map(_read_stat, self.files))
        self.hashes = list(map(hash_file, self.files))

    @contextmanager
    def guard_read(self, frame_indices: Iterable[int] | None = None) -> Iterator[None]:
        """Raise if the files of these frames, by default all, changed before or during the block."""
        if frame_indices is None:
            indices: Sequence[int] = range(len(self.files))
            if _list_media_files(self.path) != self.files:
                raise _create_error(self.path)
        else:
            indices = [min(index, len(self.files) - 1) for index in frame_indices]
        for index in indices:
            # Changing a file's times, permissions or link count does not change its content.
            if (stat := _read_stat(self.files[index])) != self._stats[index]:
                if not stat or hash_file(self.files[index]) != self.hashes[index]:
                    raise _create_error(self.files[index])
                self._stats[index] = stat
        try:
            yield
        finally:  # also replaces a decoding error that the change caused
            for index in indices:
                if _read_stat(self.files[index]) != self._stats[index]:
                    raise _create_error(self.files[index])

    def guard_stream[T](self, frames: Iterable[T]) -> Iterator[T]:
        """Check around every frame, since a consumer may stop before the end."""
        with self.guard_read([0]):
            stream = iter(frames)
        index = 0
        while True:
            with self.guard_read([index]):
                frame = next(stream, None)
            if frame is None:
                return
            yield frame
            index += 1


def _list_media_files(path: Path) -> list[Path]:
    return list_files(path, IMAGE_SUFFIXES) if path.is_dir() else [path]


def _read_stat(path: Path) -> tuple[int, ...] | None:
    with suppress(FileNotFoundError, NotADirectoryError):
        stat = path.stat()
        return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino
    return None


def _create_error(path: Path) -> LongpaintError:
    return LongpaintError(f"{path} changed during the run; restore it and resume, or start a new run")
