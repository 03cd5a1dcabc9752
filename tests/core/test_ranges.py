"""Every numeric key has a stated range, and a value outside it is refused in one line."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from longpaint import LongpaintError, SweepConfig
from longpaint.core.ranges import Range
from longpaint.pipeline.settings import Region

TEMPLATES = {
    **dict.fromkeys(("size", "tile", "train.size", "eval.size"), lambda number: [32, number]),
    **dict.fromkeys(("box", "pad"), lambda number: [1, 1, 1, number]),
    **dict.fromkeys(("ids", "train.frames"), lambda number: [number]),
    "extend": lambda number: [0, number],
    "loras": lambda number: {"file": number},
    "limits": lambda number: {"seconds": number},
    "train.mix": lambda number: {"none": number},
}
NUMERIC_FIELDS = {
    key: (config_class, field)
    for config_class in (SweepConfig, Region)
    for key, field in config_class.get_fields().items()
    if re.search(r"\b(int|float)\b", str(field.annotation)) and key != "prompts"  # checked against the video's length
}


@pytest.mark.parametrize("key", NUMERIC_FIELDS)
@settings(max_examples=12)
@given(distance=st.integers(1, 10**30), data=st.data())
def test_values_outside_the_range_are_refused_in_one_line(key, distance, data):
    config_class, field = NUMERIC_FIELDS[key]
    [limits] = [item for item in field.metadata if isinstance(item, Range)]
    outside = data.draw(st.sampled_from([int(limits.low) - distance, int(limits.high) + distance]))
    to_value = TEMPLATES.get(key, lambda number: number)
    with pytest.raises(LongpaintError, match=f"^{key}: must be {re.escape(str(limits))}, not [^\n]+$"):
        config_class().updated({key: to_value(outside)})
    for invalid in (float("nan"), float("inf"), True, "many", 10**400):
        with pytest.raises(LongpaintError, match=f"^{key}[^\n]+$"):
            config_class().updated({key: to_value(invalid)})


def test_help_states_the_ranges(capsys, run_cli):
    with pytest.raises(SystemExit):
        run_cli("paint", "--help")
    assert "Solver steps. Range: from 1 to 1,000." in " ".join(capsys.readouterr().out.split())
