"""Parquet files out."""

from collections.abc import Callable, Iterator
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from promptmill.files.arrow_columns import column_of, field_of, taken
from promptmill.files.records import INPUT_ROW
from promptmill.files.shapes import Shape

_Chunks = Callable[[], Iterator[list[dict[str, Any]]]]


def write_parquet(stream: IO[bytes], columns: list[str], chunks: _Chunks, source: IO[bytes] | None) -> None:
    """Reads the rows first for their types.

    The columns of `source`, the Parquet file that the rows were made from, are copied from it as they are.
    """
    original = _Original(source) if source else None
    kept = {field.name: field for field in original.schema} if original else {}
    shapes = {name: Shape() for name in columns if name not in kept}
    for chunk in chunks():
        for name, shape in shapes.items():
            shape.add(row.get(name) for row in chunk)
    schema = pa.schema([kept[name] if name in kept else field_of(name, shapes[name]) for name in columns])
    # A vector's numbers never repeat, and looking each up in a dictionary would take most of the time.
    vectors = {name for name, shape in shapes.items() if shape.vector_lengths}
    use_dictionary = [name for name in columns if name not in vectors] if vectors else True
    with pq.ParquetWriter(stream, schema, use_dictionary=use_dictionary) as writer:
        for chunk in chunks():
            values = {name: column_of([row.get(name) for row in chunk], schema.field(name).type) for name in shapes}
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
                    parts.append(self._taken(wanted))
                    wanted = []
                if number < self._first:
                    self._rewind()
                self._first, self._batch = self._first + len(self._batch), next(self._batches)
            wanted.append(number - self._first)
        return pa.Table.from_batches([*parts, self._taken(wanted)])

    def _taken(self, positions: list[int]) -> Any:
        return pa.record_batch([taken(column, positions) for column in self._batch.columns], self._batch.schema)

    def _rewind(self) -> None:
        # A group at a time, since Arrow cannot make one batch of two groups' nested dictionaries.
        groups = range(self._file.num_row_groups)
        self._batches = (batch for at in groups for batch in self._file.iter_batches(64, [at], use_threads=False))
        self._first, self._batch = 1, ()
