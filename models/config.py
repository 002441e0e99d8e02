"""A model's configuration, with errors that name the field."""

import json
from collections.abc import Mapping
from typing import Any

from promptmill.models.errors import ModelError

# Sizes beyond these are mistakes, and would take all the memory before any tensor's shape could contradict them.
MOST_LAYERS = 2**12
MOST_WIDTH = 2**18
MOST_TOKENS = 2**31 - 2  # the kernels count in 32 bits


class Config:
    """A field that is null counts as absent, and does not take a value from `over`."""

    def __init__(self, fields: dict[str, Any], origin: str) -> None:
        self.fields = {name: value for name, value in fields.items() if value is not None}
        self.origin = origin
        self._as_written = fields

    def __contains__(self, name: str) -> bool:
        return name in self.fields

    def over(self, defaults: Mapping[str, Any]) -> "Config":
        return Config({**defaults, **self._as_written}, self.origin)

    def size(self, name: str, default: int | None = None, least: int = 1, most: int | None = None) -> int:
        value = self._get(name, default)
        if type(value) is not int or value < least:
            raise self.error(name, f"must be a whole number, {least} or more")
        if most is not None and value > most:
            raise self.error(name, f"is more than the limit of {most}")
        return value

    def divisor(self, name: str, of: int, default: int | None = None) -> int:
        value = self.size(name, default)
        if of % value:
            raise self.error(name, f"does not divide {of}")
        return value

    def positive(self, name: str, default: float | None = None) -> float:
        if not (value := self.number(name, default)):
            raise self.error(name, "must be more than 0")
        return value

    def number(self, name: str, default: float | None = None) -> float:
        value = self._get(name, default)
        if not _is_number(value):
            raise self.error(name, "must be a number, 0 or more, that fits a 32-bit float")
        return float(value)

    def positives(self, name: str, count: int) -> list[float]:
        values = self._get(name, None)
        if not isinstance(values, list) or len(values) != count or not all(_is_number(v) and v for v in values):
            raise self.error(name, f"must list {count} numbers, each more than 0")
        return values

    def indices(self, name: str, default: list[int]) -> list[int]:
        values = self._get(name, default)
        if not isinstance(values, list) or any(type(value) is not int for value in values):
            raise self.error(name, "must list whole numbers")
        return values

    def flag(self, name: str, default: bool) -> bool:
        value = self._get(name, default)
        if type(value) is not bool:
            raise self.error(name, "must be true or false")
        return value

    def section(self, name: str) -> "Config":
        value = self._get(name, {})
        if not isinstance(value, dict):
            raise self.error(name, "must be an object")
        return Config(value, f"`{name}` in {self.origin}")

    def one_of(self, name: str, *supported: Any) -> Any:
        """The first value is the default. Any other setting would change the arithmetic, so it is refused."""
        value = self.fields.get(name, supported[0])
        if value not in supported:
            raise self.error(name, f"is not supported (supported: {', '.join(map(json.dumps, supported))})")
        return value

    def per_layer(self, name: str, default: list[Any], *supported: Any) -> list[Any]:
        values = self._get(name, default)
        if not isinstance(values, list) or len(values) < len(default) or any(v not in supported for v in values):
            raise self.error(name, f"must list one of {json.dumps(supported)} for each of {len(default)} layers")
        return values

    def token_ids(self, name: str) -> list[int]:
        value = self._get(name, [])
        values = value if isinstance(value, list) else [value]
        if any(type(token_id) is not int for token_id in values):
            raise self.error(name, "must be a token id or a list of them")
        return values

    def error(self, name: str, problem: str) -> ModelError:
        value = json.dumps(self.fields.get(name), default=str)
        return ModelError(f"{self.origin} has `{name}` = {value}, which {problem}.")

    def _get(self, name: str, default: Any) -> Any:
        if name not in self.fields and default is None:
            raise ModelError(f"{self.origin} lacks `{name}`.")
        return self.fields.get(name, default)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < 2.0**127
