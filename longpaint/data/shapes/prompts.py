"""The vocabulary of the shapes world, and conversion between prompts and objects."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from longpaint.core.errors import LongpaintError

PALETTE = {
    "red": (235, 35, 35),
    "green": (35, 205, 55),
    "blue": (40, 70, 240),
    "yellow": (240, 225, 35),
    "magenta": (230, 45, 225),
    "cyan": (35, 220, 230),
}
COLORS = tuple(PALETTE)
SHAPES = ("circle", "square", "triangle")
GENERIC_NOUNS = ("object", "shape")
IGNORED_WORDS = ("a", "an", "the", "one", "and", "moving")
MAX_OBJECT_COUNT = 3


class ObjectLabel(NamedTuple):
    """None means that the attribute is unspecified."""

    color: str | None
    shape: str | None


def format_prompt(labels: Iterable[ObjectLabel]) -> str:
    return " and ".join(" ".join(filter(None, ["a", color, shape or "shape"])) for color, shape in labels)


def parse_prompt(prompt: str) -> list[ObjectLabel]:
    """Return the objects that `prompt` names. An unknown word raises `LongpaintError`."""
    labels: list[ObjectLabel] = []
    is_label_open = False
    for word in re.findall(r"[^\s,.;!]+", prompt.lower()):
        if word in COLORS:
            labels.append(ObjectLabel(word, None))
        elif word in (*SHAPES, *GENERIC_NOUNS):
            color = labels.pop().color if is_label_open else None
            labels.append(ObjectLabel(color, word if word in SHAPES else None))
        elif word not in IGNORED_WORDS:
            raise LongpaintError(
                f"prompt: the shapes vocabulary has no word {word!r}; combine a color ({', '.join(COLORS)}) "
                f"with a shape ({', '.join(SHAPES)}), as in 'a red circle and a blue square'"
            )
        is_label_open = word in COLORS or (is_label_open and word == "moving")
    if len(labels) > MAX_OBJECT_COUNT:
        raise LongpaintError(f"prompt: {prompt!r} names {len(labels)} objects; name at most {MAX_OBJECT_COUNT}")
    return labels
