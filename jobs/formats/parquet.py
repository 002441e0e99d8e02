"""Parquet files, in and out."""

import base64
import json
import math
from collections.abc import Callable, Iterator
from datetime import date, time
from itertools import islice
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from promptmill.jobs.formats.records import InputError, Record

_CHUNK_ROWS = 4096
_Rows = Callable[[], Iterator[dict[str, Any]]]


def parquet_records(stream: IO[bytes]) -> Iterator[Record]:
    try:
        file = pq.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
        rows = (row for batch in file.iter_batches(_CHUNK_ROWS, use_threads=False) for row in batch.to_pylist())
        for number, row in enumerate(rows, 1):
            yield Record(number, _as_json(row))
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"the file is not readable as Parquet: {error}") from None


def _as_json(value: Any) -> Any:
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, dict):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return base64.b64encode(value).decode()
    return value.isoformat() if isinstance(value, date | time) else str(value)


def write_parquet(stream: IO[bytes], columns: list[str], rows: _Rows) -> None:
    """Reads the rows twice, first for their types. A column of mixed types is written as text."""
    types: dict[str, Any] = dict.fromkeys(columns, pa.null())
    for chunk in _chunks(rows):
        for name in columns:
            types[name] = _widened(types[name], [row.get(name) for row in chunk])
    schema = pa.schema(
        {name: pa.string() if kind is None or kind == pa.null() else kind for name, kind in types.items()}
    )
    with pq.ParquetWriter(stream, schema) as writer:
        for chunk in _chunks(rows):
            values = {
                name: [_text(row.get(name)) if types[name] is None else row.get(name) for row in chunk]
                for name in columns
            }
            writer.write_table(pa.table(values, schema=schema))


def _chunks(rows: _Rows) -> Iterator[list[dict[str, Any]]]:
    iterator = rows()
    return iter(lambda: list(islice(iterator, _CHUNK_ROWS)), [])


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
