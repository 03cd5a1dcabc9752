"""Check, shorten and wrap the names that label a table's rows and a figure's columns."""

import re
from collections.abc import Callable, Collection, Iterable
from difflib import get_close_matches

from longpaint.core.errors import LongpaintError

MAX_LABEL_LENGTH, MAX_LISTED_CHOICES = 120, 12
BREAK_PATTERNS = ("(?<=, )", "(?<= )", "(?<=[._/:(-])", "")


def check_names(option: str, names: Iterable[str], choices: Collection[str]) -> None:
    """Refuse a name that is not in `choices`."""
    for name in names:
        if name not in choices:
            nearest = get_close_matches(name, choices, MAX_LISTED_CHOICES, cutoff=0)
            listed = ", ".join(f"'{choice}'" for choice in choices if choice in nearest)
            remainder = f" and {len(choices) - len(nearest)} more" if len(choices) > len(nearest) else ""
            raise LongpaintError(f"{option}: this run has no '{name}'; choose from {listed}{remainder}")


def shorten_text(text: str, max_length: int) -> str:
    """Shorten in the middle, since the names of an ablation's variants differ at the end."""
    text = "".join(filter(str.isprintable, " ".join(text.split())))
    head_length = 2 * max_length // 5
    return text if len(text) <= max_length else f"{text[:head_length]}…{text[head_length + 1 - max_length :]}"


def wrap_text(text: str, max_width: float, measure_text: Callable[[str], float]) -> list[str]:
    """Break after commas if that is enough, then at spaces, then after punctuation, and then anywhere."""

    def split_text(part: str, level: int) -> list[str]:
        if level == len(BREAK_PATTERNS) or measure_text(part.strip()) <= max_width:
            return [part]
        return [piece for item in re.split(BREAK_PATTERNS[level], part) for piece in split_text(item, level + 1)]

    lines = [""]
    for piece in split_text(shorten_text(text, MAX_LABEL_LENGTH), 0):
        if lines[-1] and measure_text((lines[-1] + piece).strip()) > max_width:
            lines.append("")
        lines[-1] += piece
    return [line.strip() for line in lines if line.strip()] or [""]
