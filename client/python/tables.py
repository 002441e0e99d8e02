"""A caller's rows, of whichever kind. Their cells never come back from the service, so they keep their types."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from itertools import repeat
from typing import Any

from promptmill.client.errors import BadInput
from promptmill.files.writer import json_line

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
        return [None if is_missing else cell for cell, is_missing in zip(series.tolist(), series.isna(), strict=True)]

    def rebuilt(self, positions: list[int], added: Columns, columns: list[str]) -> Any:
        import pandas as pd

        frame = self._rows.iloc[positions].copy()
        for name, values in added.items():
            # As an array, or pandas would align it with the index. Plain integers cannot be missing.
            frame[name] = pd.Series(values, dtype="Int64" if _are_integers_with_gaps(values) else None).array
        is_in_order = columns == list(dict.fromkeys([*self.columns, *added]))
        return frame if is_in_order else frame[[self._labels.get(name, name) for name in columns]]


class _Polars(Table):
    def _values(self, column: str) -> list[Any]:
        return list(self._rows[column].to_list())

    def rebuilt(self, positions: list[int], added: Columns, columns: list[str]) -> Any:
        import polars as pl

        def series(name: str, values: list[Any]) -> Any:
            rows = [{name: value} for value in _of_one_type(values)]
            return pl.DataFrame(rows, [name], infer_schema_length=None).to_series()

        own = self._rows.select(pl.all().gather(pl.Series(positions, dtype=pl.Int64))).to_dict()
        return pl.DataFrame([series(name, added[name]) if name in added else own[name] for name in columns])


class _Arrow(Table):
    def _values(self, column: str) -> list[Any]:
        return list(self._rows[column].to_pylist())

    def rebuilt(self, positions: list[int], added: Columns, columns: list[str]) -> Any:
        import pyarrow as pa

        table = self._rows.drop_columns([name for name in added if name in self._labels])
        if positions != list(range(len(self))):
            table = table.take(pa.array(positions, pa.int64()))
        for name, values in added.items():
            table = table.append_column(name, pa.array(_of_one_type(values)))
        return table.select(columns)


class _Dataset(Table):
    def _values(self, column: str) -> list[Any]:
        return list(self._rows.select_columns(column).with_format("arrow")[:][column].to_pylist())

    def rebuilt(self, positions: list[int], added: Columns, columns: list[str]) -> Any:
        import pyarrow as pa

        dataset = self._rows.remove_columns([name for name in added if name in self._labels]).select(positions)
        for name, values in added.items():
            dataset = dataset.add_column(name, pa.array(_of_one_type(values)))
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


def _of_one_type(values: list[Any]) -> list[Any]:
    """A typed column cannot hold both numbers and text, say. Such a one becomes JSON text, as it does in Parquet."""
    if _share_a_type(values):
        return values
    return [value if value is None or isinstance(value, str) else json_line(value).decode().strip() for value in values]


def _share_a_type(values: list[Any]) -> bool:
    values = [value for value in values if value is not None]
    kinds = set(map(type, values))
    if kinds == {list}:
        return _share_a_type([item for value in values for item in value])
    if kinds == {dict}:
        fields: Columns = {}
        for value in values:
            for name, item in value.items():
                fields.setdefault(name, []).append(item)
        return bool(fields) and all(map(_share_a_type, fields.values()))
    if int in kinds and kinds <= {int, float}:
        return all(abs(value) < (2**53 if float in kinds else 2**63) for value in values if type(value) is int)
    return len(kinds) <= 1
