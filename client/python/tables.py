"""A caller's rows, of whichever kind. Their cells never come back from the service, so they keep their types."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice, repeat
from typing import Any

from promptmill.client.errors import BadInput
from promptmill.files.jsonl import json_or_text
from promptmill.files.shapes import Shape, Vector
from promptmill.files.values import is_narrow_float, short_decimals
from promptmill.files.writer import cell_text

Cells = dict[str, Any]
Columns = dict[str, list[Any]]


class Table(ABC):
    def __init__(self, rows: Any, labels: Iterable[Any]) -> None:
        self._rows = rows
        self._labels = {str(label): label for label in labels}
        self.columns = list(self._labels)

    def __len__(self) -> int:
        return len(self._rows)

    def records(self, columns: list[str]) -> Iterator[Cells]:
        values = zip(*map(self._values, columns), strict=True) if columns else repeat((), len(self))
        return (dict(zip(columns, row, strict=True)) for row in values)

    @abstractmethod
    def _values(self, column: str) -> list[Any]: ...

    def vectors(self, column: str) -> Iterable[Any]:
        """An array for a vector of float32, None for an empty cell, and anything else for the rest. Converts none."""
        return self._values(column)

    @abstractmethod
    def rebuilt(self, positions: list[int], added: Columns, columns: list[str]) -> Any:
        """The rows at these positions, with `columns`, each of which is either their own or in `added`."""


class _Dicts(Table):
    def __init__(self, rows: Iterable[Any]) -> None:
        rows = list(rows)
        for position, row in enumerate(rows):
            if not isinstance(row, Mapping):
                raise BadInput(f"Each row must be a dict, but rows[{position}] is of type {type(row).__name__}.")
        super().__init__(rows, (label for row in rows for label in row))

    def records(self, columns: list[str]) -> Iterator[Cells]:
        wanted = set(columns)
        return ({str(label): cell for label, cell in row.items() if str(label) in wanted} for row in self._rows)

    def _values(self, column: str) -> list[Any]:
        return [row.get(self._labels[column]) for row in self._rows]

    def rebuilt(self, positions: list[int], added: Columns, columns: list[str]) -> Any:
        labels = [self._labels.get(name, name) for name in columns]
        rows = ({**self._rows[at], **{name: added[name][row] for name in added}} for row, at in enumerate(positions))
        return [{label: row[label] for label in labels if label in row} for row in rows]


class _Pandas(Table):
    def _values(self, column: str) -> list[Any]:
        series = self._rows[self._labels[column]]
        if series.ndim > 1:
            raise BadInput(f"The frame has several columns named `{column}`.")
        if hasattr(series.dtype, "pyarrow_dtype"):
            import pyarrow as pa

            return _arrow_values(pa.table({column: pa.array(series)}))
        if is_narrow_float((numbers := series.to_numpy()).dtype):
            return list(short_decimals(numbers))
        return [None if is_missing else cell for cell, is_missing in zip(series.tolist(), series.isna(), strict=True)]

    def vectors(self, column: str) -> Iterable[Any]:
        series = self._rows[self._labels[column]]
        is_in_arrow = series.ndim == 1 and hasattr(series.dtype, "pyarrow_dtype")
        return _arrow_vectors(series.array.__arrow_array__()) if is_in_arrow else self._values(column)

    def rebuilt(self, positions: list[int], added: Columns, columns: list[str]) -> Any:
        import pandas as pd

        frame = self._taken(positions)
        for name, values in added.items():
            # As an array, or pandas would align it with the index. Plain integers cannot be missing.
            frame[name] = pd.Series(values, dtype="Int64" if _are_integers_with_gaps(values) else None).array
        is_in_order = columns == list(dict.fromkeys([*self.columns, *added]))
        return frame if is_in_order else frame[[self._labels.get(name, name) for name in columns]]

    def _taken(self, positions: list[int]) -> Any:
        """Columns that Arrow holds are set aside, since pandas cannot take rows of all its types."""
        import pandas as pd

        in_arrow = [index for index, dtype in enumerate(self._rows.dtypes) if isinstance(dtype, pd.ArrowDtype)]
        frame = self._rows.copy(deep=False)
        for index in in_arrow:
            frame.isetitem(index, False)
        frame = frame.iloc[positions].copy()
        for index in in_arrow:
            from promptmill.files.arrow_columns import taken

            column = self._rows.iloc[:, index].array.__arrow_array__()
            frame.isetitem(index, pd.arrays.ArrowExtensionArray(taken(column, positions)))
        return frame


class _Polars(Table):
    def _values(self, column: str) -> list[Any]:
        series = self._rows[column]
        return _polars_values(series.to_list(), series.dtype)

    def vectors(self, column: str) -> Iterable[Any]:
        series = self._rows[column]
        if str(getattr(series.dtype, "inner", None)) != "Float32":
            return (is_filled or None for is_filled in series.is_not_null())
        return (cell if cell is None else cell.to_numpy() for cell in series)

    def rebuilt(self, positions: list[int], added: Columns, columns: list[str]) -> Any:
        import polars as pl

        def series(name: str, values: list[Any]) -> Any:
            shape = Shape(values)
            if shape.kinds == {Vector}:
                length, *others = shape.vector_lengths
                lists = pl.Series(name, [each if each is None else pl.Series(each) for each in values])
                return lists if others else lists.cast(pl.Array(pl.Float32, length))
            # Polars has no type for JSON, so values that share no type become its text.
            rows = [{name: value if shape.is_uniform or value is None else cell_text(value)} for value in values]
            return pl.DataFrame(rows, [name], infer_schema_length=None).to_series()

        own = self._rows.select(pl.all().gather(pl.Series(positions, dtype=pl.Int64))).to_dict()
        return pl.DataFrame([series(name, added[name]) if name in added else own[name] for name in columns])


class _Arrow(Table):
    def _values(self, column: str) -> list[Any]:
        return _arrow_values(self._rows.select([column]))

    def vectors(self, column: str) -> Iterable[Any]:
        return _arrow_vectors(self._rows[column])

    def rebuilt(self, positions: list[int], added: Columns, columns: list[str]) -> Any:
        import pyarrow as pa

        from promptmill.files.arrow_columns import taken

        is_whole = positions == list(range(len(self)))

        def own(name: str) -> tuple[Any, Any]:
            return self._rows.field(name), self._rows[name] if is_whole else taken(self._rows[name], positions)

        pairs = [_arrow_column(name, added[name]) if name in added else own(name) for name in columns]
        schema = pa.schema([field for field, _ in pairs], self._rows.schema.metadata)
        return pa.table([column for _, column in pairs], schema=schema)


class _Dataset(Table):
    def _values(self, column: str) -> list[Any]:
        return _arrow_values(self._in_arrow(column))

    def vectors(self, column: str) -> Iterable[Any]:
        return _arrow_vectors(self._in_arrow(column)[column])

    def _in_arrow(self, column: str) -> Any:
        return self._rows.select_columns(column).with_format("arrow")[:]

    def rebuilt(self, positions: list[int], added: Columns, columns: list[str]) -> Any:
        dataset = self._rows.remove_columns([name for name in added if name in self._labels]).select(positions)
        for name, values in added.items():
            dataset = dataset.add_column(name, _arrow_column(name, values)[1])
        return dataset.select_columns(columns)


_KINDS: list[tuple[str, str, str, type[Table]]] = [
    ("pandas", "DataFrame", "columns", _Pandas),
    ("polars", "DataFrame", "columns", _Polars),
    ("pyarrow", "Table", "column_names", _Arrow),
    ("datasets", "Dataset", "column_names", _Dataset),
]


def as_table(rows: Any) -> Table:
    for library, name, labels, kind in _KINDS:
        if isinstance(rows, getattr(sys.modules.get(library), name, ())):  # one that was never imported made nothing
            return kind(rows, getattr(rows, labels))
    if isinstance(rows, list | tuple | Iterator):
        return _Dicts(rows)
    kinds = "a list of dicts, a pandas or Polars DataFrame, an Arrow table, a datasets.Dataset or a path"
    raise BadInput(f"The rows must be {kinds}, not {type(rows).__name__}.")


def _are_integers_with_gaps(values: list[Any]) -> bool:
    return set(map(type, values)) == {int, type(None)} and all(abs(value or 0) < 2**63 for value in values)


def _arrow_values(table: Any) -> list[Any]:
    """Of its only column."""
    from promptmill.files.arrow_values import column_values

    return column_values(table.column(0), table.field(0))


def _arrow_vectors(column: Any) -> list[Any]:
    if getattr(column.type, "value_type", None) != "float32":
        return [is_filled or None for is_filled in column.is_valid().to_pylist()]
    return list(column.to_numpy())


def _arrow_column(name: str, values: list[Any]) -> tuple[Any, Any]:
    from promptmill.files.arrow_columns import column_of, field_of

    field = field_of(name, Shape(values))
    return field, column_of(values, field.type)


def _polars_values(values: list[Any], dtype: Any) -> list[Any]:
    """As from Arrow, which Polars does not need: short decimals, and objects without their null members."""
    import numpy as np

    if str(dtype) in ("Float16", "Float32"):
        return list(short_decimals(np.array(values, str(dtype).lower())))
    if hasattr(dtype, "ext_name") and dtype.ext_name() == "arrow.json":
        return list(map(json_or_text, values))
    present = [value for value in values if value is not None]
    if hasattr(dtype, "inner"):
        items = iter(_polars_values([item for value in present for item in value], dtype.inner))
        return [value and list(islice(items, len(value))) for value in values]
    if fields := getattr(dtype, "fields", None):
        members = {each.name: iter(_polars_values([row[each.name] for row in present], each.dtype)) for each in fields}
        return [
            value and {name: item for name, items in members.items() if (item := next(items)) is not None}
            for value in values
        ]
    return values
