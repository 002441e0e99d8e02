"""A model's configuration, with errors that name the field."""

import json
import math
from typing import Any

from promptmill.models.errors import ModelError


class Config:
    """A field that is null counts as absent."""

    def __init__(self, fields: dict[str, Any], origin: str) -> None:
        self.fields = {name: value for name, value in fields.items() if value is not None}
        self.origin = origin

    def size(self, name: str, default: int | None = None) -> int:
        value = self._get(name, default)
        if type(value) is not int or value < 1:
            raise self.error(name, "must be a positive whole number")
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

    def error(self, name: str, problem: str) -> ModelError:
        return ModelError(f"{self.origin} has `{name}` = {json.dumps(self.fields.get(name))}, which {problem}.")

    def _get(self, name: str, default: Any) -> Any:
        if name not in self.fields and default is None:
            raise ModelError(f"{self.origin} lacks `{name}`.")
        return self.fields.get(name, default)
