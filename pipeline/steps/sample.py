"""`sample`: rows or columns drawn from lists and ranges."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from promptmill.core.validation import shown
from promptmill.pipeline.dataset import Count
from promptmill.pipeline.memory import Counts
from promptmill.pipeline.rows import Child, Row, identity
from promptmill.pipeline.steps.base import Context, Name, Operation, Run, Step, Use, Wait

_FORMS = "must be a list of values, values with weights such as {cat: 3, dog: 1}, or a range such as {min: 1, max: 9}"
_LARGEST_NUMBER = 10**15


class _Column:
    def __init__(self, given: Any) -> None:
        """Raises ValueError."""
        self.values: Sequence[Any] | None = None  # None is a range of fractions
        self.weights: list[float] | None = None
        if isinstance(given, list):
            self.values = given
        elif not isinstance(given, dict):
            raise ValueError(_FORMS)
        elif given.keys() == {"min", "max"}:
            self._low, self._high = _number("`min`", given["min"]), _number("`max`", given["max"])
            if self._low > self._high:
                raise ValueError("has a `min` above its `max`")
            if isinstance(self._low, int) and isinstance(self._high, int):
                self.values = range(self._low, self._high + 1)
        elif isinstance(given.get("values"), list) and given.keys() <= {"values", "weights"}:
            self._weigh(given["values"], given.get("weights"))
        elif given.keys() & {"min", "max"} and len(given) <= 2:
            raise ValueError("needs both `min` and `max` to be a range")
        else:
            self._weigh(list(given), list(given.values()))
        if self.values is not None and not self.values:
            raise ValueError("has no values")

    def _weigh(self, values: list[Any], weights: Any) -> None:
        self.values = values
        if weights is not None:
            if not isinstance(weights, list) or len(weights) != len(values):
                raise ValueError("needs a list with one weight for each value")
            numbers = [_number("a weight", weight) for weight in weights]
            if values and (min(numbers) < 0 or not any(numbers)):
                raise ValueError("needs weights of 0 or more, and not all 0")
            self.weights = list(accumulate(numbers))

    def at(self, share: float) -> Any:
        """From 0 up to 1."""
        if self.values is None:
            return self._low + share * (self._high - self._low)
        if self.weights:
            return self.values[bisect_right(self.weights, share * self.weights[-1])]
        return self.values[int(share * len(self.values))]

    def each_once(self) -> Sequence[Any]:
        if self.values is None or self.weights:
            raise ValueError("`grid` takes lists and ranges of integers, without weights")
        return self.values if isinstance(self.values, range) else list({identity(v): v for v in self.values}.values())


def _number(what: str, value: Any) -> float:
    if type(value) not in (int, float) or abs(value) > _LARGEST_NUMBER:
        raise ValueError(f"{what} must be a number of at most 15 digits, not {shown(value)}")
    return value  # type: ignore[no-any-return]


def _product(lists: list[Sequence[Any]]) -> Iterator[list[Any]]:
    """`itertools.product` would first copy a range into memory, however long it is."""
    for number in range(math.prod(map(len, lists))):
        values = []
        for choices in reversed(lists):
            number, index = divmod(number, len(choices))
            values.append(choices[index])
        yield values[::-1]


def _is_column(given: Any) -> Any:
    _Column(given)
    return given


Values = Annotated[Any, AfterValidator(_is_column), Field(description=f"It {_FORMS}.")]


class Sample(Step):
    """Makes rows, or adds columns to each input row, from lists of values and from ranges."""

    columns: dict[Name, Values] = Field(
        min_length=1,
        description="Each is a list, `{cat: 3, dog: 1}`, `{values: [1, 2], weights: [3, 1]}` or `{min: 1, max: 9}`.",
    )
    rows: Count | None = Field(None, description="How many rows to make; with an input, for each of its rows.")
    grid: bool = Field(False, description="Make every combination once.")

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.grid and self.rows:
            raise ValueError("give `rows` or `grid`, not both")
        self.rows_made()
        return self

    def rows_made(self) -> int:
        if self.grid:
            return math.prod(len(_Column(given).each_once()) for given in self.columns.values())
        return self.rows or 1

    def writes(self) -> Iterator[Use]:
        return (Use(f"columns.{name}", name) for name in self.columns)

    def draws(self, defaults: dict[str, Any]) -> bool:
        return not self.grid

    def values_of(self, column: str) -> list[Any] | None:
        own = _Column(self.columns[column]) if column in self.columns else None
        if own is None or not isinstance(own.values, list):
            return None
        weights = [high - low for low, high in pairwise([0, *own.weights])] if own.weights else [1] * len(own.values)
        return [value for value, weight in zip(own.values, weights, strict=True) if weight]

    def operations(self, context: Context) -> list[Operation]:
        columns = {name: _Column(given) for name, given in self.columns.items()}
        copies, rows, seed = Counts(context.journal("rows")), self.rows, context.seed

        def combine(_: Row) -> Run:
            for values in _product([column.each_once() for column in columns.values()]):
                yield Child(dict(zip(columns, values, strict=True)))

        def draw(row: Row) -> Run:
            """By what later steps read of the row, so that neither its position nor another column matters."""
            yield Wait.EARLIER_BEGUN
            source = row.content(context.read_later)
            source = identity(source, "copy", copy) if (copy := copies.earlier(row, source)) else source
            source = identity(source, "round", row.round) if row.round else source
            for index in range(rows or 1):
                own, cells = identity(source, index) if rows else source, {}
                for name, column in columns.items():
                    cells[name] = column.at(int(identity(seed, own, name)[:13], 16) / 16**13)
                yield Child(cells, None, not rows)

        return [combine if self.grid else draw]
