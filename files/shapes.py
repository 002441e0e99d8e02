"""What a column's values have in common, which decides the type that a typed table can give them."""

from collections.abc import Iterable
from itertools import chain
from typing import Any

from promptmill.files.values import is_vector

_MAX_DEPTH = 16  # readers of Parquet limit a schema's depth


class Vector:
    """Stands among a shape's `kinds` for a one-dimensional NumPy array of float32."""


class Shape:
    def __init__(self, values: Iterable[Any] = (), depth: int = 0) -> None:
        self.kinds: set[type] = set()
        self.item: Shape | None = None  # of its lists
        self.members: dict[str, Shape] = {}  # of its objects
        self.vector_lengths: set[int] = set()
        self._depth, self._largest_integer, self._is_ragged = depth, 0, depth > _MAX_DEPTH
        self.add(values)

    @property
    def is_uniform(self) -> bool:
        """Whether one type holds every value. A struct would give each object the others' keys, in one order."""
        if self._is_ragged or (len(self.kinds) > 1 and self.kinds != {int, float}):
            return False
        if self._largest_integer >= (2**53 if float in self.kinds else 2**63):
            return False
        return all(part.is_uniform for part in (self.item, *self.members.values()) if part)

    def add(self, values: Iterable[Any]) -> None:
        by_type: dict[type, list[Any]] = {}
        for value in values:
            if value is not None:
                by_type.setdefault(type(value), []).append(value)
        for kind, group in by_type.items():
            if issubclass(kind, dict):
                self._add_objects(group)
            elif issubclass(kind, list | tuple):
                self._add_lists(group)
            elif is_vector(group[0]):
                self.kinds.add(Vector)
                self.vector_lengths.update(map(len, group))
            else:
                self.kinds.add(next((base for base in (bool, int, float, str) if issubclass(kind, base)), kind))
                if kind is int:
                    self._largest_integer = max(self._largest_integer, *map(abs, group))

    def _add_lists(self, lists: list[Any]) -> None:
        self.kinds.add(list)
        if not self._is_ragged:
            self.item = self.item or Shape(depth=self._depth + 1)
            self.item.add(chain.from_iterable(lists))

    def _add_objects(self, objects: list[Any]) -> None:
        self.kinds.add(dict)
        names = list(self.members or objects[0])
        # Parquet has no empty struct.
        self._is_ragged = self._is_ragged or not names or any(list(each) != names for each in objects)
        for name in () if self._is_ragged else names:
            self.members.setdefault(name, Shape(depth=self._depth + 1)).add(each[name] for each in objects)
