"""A checkpoint's tensor that is read only when it is needed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from promptmill.models.bfloat16 import as_floats


@dataclass(frozen=True)
class Weight:
    name: str  # part of the packed weights' cache key: one name must always mean the same values
    shape: tuple[int, ...]
    read: Callable[[], NDArray[Any]]  # in the stored dtype, and mapped where the file format allows
    format: str | None = None  # of a matrix that is stored quantised: its packed format under int8 and int4

    def floats(self) -> NDArray[np.float32]:
        return np.array(as_floats(self.read()), order="C")

    def derived(self, how: str, shape: tuple[int, ...], change: Callable[[NDArray[Any]], NDArray[Any]]) -> "Weight":
        """`change` gets the stored dtype, so it may only pick and move values, and of blocks only whole rows."""
        return Weight(f"{self.name}.{how}", shape, lambda: change(self.read()), self.format)

    def without_levels(self) -> "Weight":
        """For values that are computed from quantised ones, and so must not be rounded to 4 bits again."""
        return replace(self, format=self.format and "int8")

    def rows(self, first: int, count: int) -> "Weight":
        return self.derived(f"{first}+{count}", (count, *self.shape[1:]), lambda whole: whole[first : first + count])

    def transposed(self) -> "Weight":
        return self.derived("T", self.shape[::-1], np.transpose)
