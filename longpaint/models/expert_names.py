"""Tell from a file's name which of Wan 2.2's two experts it belongs to. Their weights have equal names and shapes."""

import re

HIGH_NOISE, LOW_NOISE = EXPERTS = ("high_noise", "low_noise")
EXPERT_PATTERN = re.compile(r"(high|low)(?=[-_ ]?noise)|(?<![a-z])(high|low)(?![a-z])", re.IGNORECASE)


def find_expert(name: str) -> str | None:
    """Return the expert in a name such as `t2v_high_noise_14B` or `A14B-LOW`. An explicit "noise" has priority."""
    matches = EXPERT_PATTERN.findall(name)
    levels = {explicit.lower() for explicit, _ in matches if explicit} or {level.lower() for _, level in matches}
    return f"{levels.pop()}_noise" if len(levels) == 1 else None
