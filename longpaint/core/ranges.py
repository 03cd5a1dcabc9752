"""The stated limits of numeric settings."""

from dataclasses import dataclass
from typing import Any

from pydantic_core import core_schema


@dataclass(frozen=True)
class Range:
    """`Annotated` metadata: the inclusive limits of a setting's number, or of each number in its list or mapping."""

    low: float
    high: float

    def __str__(self) -> str:
        low, high = (f"{limit:,}" if isinstance(limit, int) else f"{limit:g}" for limit in (self.low, self.high))
        return f"from {low} to {high}"

    def __get_pydantic_core_schema__(self, source: Any, create_schema: Any) -> Any:
        return core_schema.no_info_wrap_validator_function(self._validate_value, create_schema(source))

    def _validate_value(self, value: Any, parse: Any) -> Any:
        if any(isinstance(item, bool) for item in _list_items(value)):  # pydantic would read true as 1
            raise ValueError(f"must be a number {self}, not {value}")
        for number in _list_items(value := parse(value)):
            if number is not None and not self.low <= number <= self.high:
                raise ValueError(f"must be {self}, not {number}")
        return value


def _list_items(value: Any) -> list[Any]:
    return list(value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else [value])
