"""A model's configuration, with errors that name the field."""

import json
import math
from collections.abc import Mapping
from typing import Any

from promptmill.models.errors import ModelError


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

    def size(self, name: str, default: int | None = None, least: int = 1) -> int:
        value = self._get(name, default)
        if type(value) is not int or value < least:
            raise self.error(name, f"must be a whole number, {least} or more")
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
        if type(value) not in (int, float) or not 0 <= value < math.inf:
            raise self.error(name, "must be a number, 0 or more")
        return float(value)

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
        value = self._get(name, supported[0]) if name in self.fields else supported[0]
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
