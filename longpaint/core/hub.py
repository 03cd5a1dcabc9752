"""Fetch files from a directory or the Hugging Face hub. A cached file needs no network."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from pathlib import Path

from longpaint.core.errors import LongpaintError, get_first_line


def fetch_file(source: str, file: str) -> Path | None:
    """Return the local path of `file` in a directory or hub repository, or None if it does not exist."""
    if Path(source).is_dir():
        return Path(source, file) if Path(source, file).is_file() else None
    from huggingface_hub import errors, hf_hub_download

    with suppress(errors.LocalEntryNotFoundError, errors.HFValidationError):
        return Path(hf_hub_download(source, file, local_files_only=True))
    try:
        return Path(hf_hub_download(source, file))
    except errors.RemoteEntryNotFoundError:
        return None
    except (OSError, ValueError) as error:
        raise _create_fetch_error(source, error) from None


def fetch_directory(source: str, patterns: Sequence[str], show_progress: bool = True) -> Path:
    """Return a local directory that has all files of `source` that match the glob `patterns`.

    For a hub repository this is a snapshot, named after its commit. Once one is cached, newer commits are ignored.
    """
    if Path(source).is_dir():
        return Path(source)
    from huggingface_hub import errors, snapshot_download
    from huggingface_hub.utils import disable_progress_bars  # type: ignore[attr-defined]

    commit = None
    try:
        with suppress(errors.LocalEntryNotFoundError):
            commit = Path(snapshot_download(source, allow_patterns=[], local_files_only=True)).name
        with nullcontext() if show_progress else disable_progress_bars():
            return Path(snapshot_download(source, revision=commit, allow_patterns=list(patterns)))
    except (OSError, ValueError) as error:
        raise _create_fetch_error(source, error) from None


def _create_fetch_error(source: str, error: Exception) -> LongpaintError:
    return LongpaintError(
        f"cannot fetch {source} from Hugging Face ({get_first_line(error)[:160]}); check the name and the network, "
        f"or run 'hf download {source}' where there is one"
    )
