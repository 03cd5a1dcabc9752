"""The errors that a user can act on."""

from collections.abc import Iterable
from difflib import get_close_matches


class LongpaintError(Exception):
    """Bad input or settings. The message is one line that names the cause and the fix."""


class FrameCountError(LongpaintError):
    """A video has another number of frames than expected."""


class NotFiniteError(LongpaintError):
    """Training or sampling diverged."""


def suggest_name(word: str, choices: Iterable[str]) -> str:
    """A hint for a mistyped name: the closest choice, or else a list of the choices."""
    choices = list(choices)
    same_ending = [choice for choice in choices if choice.endswith("." + word.lstrip("-").rpartition(".")[2])]
    if nearest := get_close_matches(word, same_ending, n=1, cutoff=0) or get_close_matches(word, choices, n=1):
        return f"did you mean '{nearest[0]}'?"
    return f"choose from {', '.join(choices)}" if len(choices) <= 12 else "--help lists them all"


def get_first_line(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0]


def is_out_of_memory(error: BaseException) -> bool:
    """torch reports a failed allocation on the host as a plain RuntimeError."""
    named = type(error).__name__ == "OutOfMemoryError"
    return named or isinstance(error, MemoryError) or "can't allocate memory" in str(error)


def check_version(what: object, found: object, latest_version: int) -> None:
    """Refuse a stored format that this release does not know."""
    if not isinstance(found, int) or not 1 <= found <= latest_version:
        raise LongpaintError(
            f"{what} has format version {found}, and this longpaint reads up to {latest_version}; upgrade longpaint"
        )
