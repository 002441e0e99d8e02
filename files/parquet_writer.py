"""Parquet files out."""

import json
from collections.abc import Callable, Iterator
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from promptmill.files.records import INPUT_ROW

_Chunks = Callable[[], Iterator[list[dict[str, Any]]]]


def write_parquet(stream: IO[bytes], columns: list[str], chunks: _Chunks, source: IO[bytes] | None) -> None:
    """Reads the rows first for their types; a column of mixed types is written as text.

    The columns of `source`, the Parquet file that the rows were made from, are copied from it as they are.
    """
    original = _Original(source) if source else None
    kept = {field.name: field for field in original.schema} if original else {}
    types = _types([name for name in columns if name not in kept], chunks)
    stored = {name: pa.string() if kind is None or kind == pa.null() else kind for name, kind in types.items()}
    schema = pa.schema([kept[name] if name in kept else pa.field(name, stored[name]) for name in columns])
    with pq.ParquetWriter(stream, schema) as writer:
        for chunk in chunks():
            values = {
                name: [_text(row.get(name)) if kind is None else row.get(name) for row in chunk]
                for name, kind in types.items()
            }
            if original:
                copied = original.rows([row[INPUT_ROW] for row in chunk])
                values |= dict(zip(copied.column_names, copied.columns, strict=True))
            writer.write_table(pa.table(values, schema=schema))


class _Original:
    """Reads forwards, and from the start again when a target has gone round the input."""

    _batch: Any
    _first: int  # the number of the batch's first row

    def __init__(self, stream: IO[bytes]) -> None:
        self._file = pq.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
        self.schema = self._file.schema_arrow
        self._rewind()

    def rows(self, numbers: list[int]) -> Any:
        """Those with these numbers, from 1."""
        parts, wanted = [], list[int]()
        for number in numbers:
            while not self._first <= number < self._first + len(self._batch):
                if wanted:
                    parts.append(self._batch.take(wanted))
                    wanted = []
                if number < self._first:
                    self._rewind()
                self._first, self._batch = self._first + len(self._batch), next(self._batches)
            wanted.append(number - self._first)
        return pa.Table.from_batches([*parts, self._batch.take(wanted)])

    def _rewind(self) -> None:
        self._batches = self._file.iter_batches(64, use_threads=False)
        self._first, self._batch = 1, ()


def _types(columns: list[str], chunks: _Chunks) -> dict[str, Any]:
    types: dict[str, Any] = dict.fromkeys(columns, pa.null())
    for chunk in chunks():
        for name in columns:
            types[name] = _widened(types[name], [row.get(name) for row in chunk])
    # A later float widens a column of integers, which a float cannot hold exactly above 2**53.
    floats = [name for name, kind in types.items() if "double" in str(kind)]
    for chunk in chunks() if floats else ():
        for name in floats:
            try:
                pa.array([row.get(name) for row in chunk], types[name])
            except (pa.ArrowException, OverflowError):
                types[name] = None
    return types


def _widened(kind: Any, values: list[Any]) -> Any:
    """A type that holds `kind` and the values too, or None."""
    if kind is None or {bool} < {type(value) for value in values if value is not None}:
        return None
    try:
        schemas = [pa.schema({"x": kind}), pa.schema({"x": pa.array(values).type})]
        kind = pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except (pa.ArrowException, OverflowError):
        return None
    return None if "struct<>" in str(kind) else kind  # Parquet has no empty object


def _text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False)
