"""Parquet files in. A few bytes can stand for gigabytes, so sizes are known before values are made."""

import base64
from collections import Counter
from collections.abc import Iterator
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from promptmill.files.arrow_values import LISTS, column_values
from promptmill.files.records import (
    MAX_ROW_CHARS,
    BadLine,
    InputError,
    OverLimit,
    Reading,
    Record,
    check_unpacked_size,
)
from promptmill.files.text import as_text

_BATCH_ROWS = 256
_BATCH_BYTES = 2**27
_SMALL_CHUNK_BYTES = 2**20
_VALUE_BYTES = 8  # what even a null takes once it is read


def parquet_records(stream: IO[bytes], reading: Reading) -> Iterator[Record | BadLine]:
    file_bytes, unpacked_bytes, number = stream.seek(0, 2), 0, 0
    try:
        for batch in _batches(stream, file_bytes):
            check_unpacked_size(unpacked_bytes := unpacked_bytes + _size(batch), file_bytes)
            for part in _parts(batch, number):
                names, is_text = _names(part.schema.names), _is_text(part)
                for values in zip(*map(_values, part.columns, part.schema), strict=True):
                    record = Record(number := number + 1, dict(zip(names, values, strict=True)))
                    if reading.wanted and all(value is None or value == "" for value in values):
                        continue  # a spreadsheet's empty row, which a data frame keeps
                    yield record if is_text else as_text(record, reading)
    except InputError:
        raise
    except MemoryError:
        raise OverLimit(f"after row {number:,}, a part of the file is too large to unpack in memory") from None
    except (pa.ArrowException, OSError, ValueError, LookupError, TypeError, OverflowError, RecursionError) as error:
        raise InputError(f"the file is not readable as Parquet: {error}") from None


def _names(names: list[str]) -> list[str]:
    if len(set(names)) < len(names):
        raise InputError(f"two columns are named {Counter(names).most_common(1)[0][0][:60]!r}; rename one")
    return names


def _is_text(batch: Any) -> bool:
    """A writer need not have checked that its strings are UTF-8."""
    try:
        batch.validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def _batches(stream: IO[bytes], file_bytes: int) -> Iterator[Any]:
    metadata = pq.read_metadata(stream)
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    sizes = [sum(_unpacked_bytes(metadata, group, index) for index in range(group.num_columns)) for group in groups]
    check_unpacked_size(sum(sizes), file_bytes)
    for number, (group, size) in enumerate(zip(groups, sizes, strict=True)):
        chunks = [group.column(index) for index in range(group.num_columns)]
        texts = [chunk for chunk in chunks if chunk.physical_type == "BYTE_ARRAY"]
        # These encodings let every row repeat one long value. A small dictionary is therefore left as one.
        repeating = sum(chunk.total_uncompressed_size for chunk in texts if "DELTA_BYTE_ARRAY" in chunk.encodings)
        compact = [
            chunk.path_in_schema
            for chunk in texts
            if chunk.has_dictionary_page and chunk.total_compressed_size <= _SMALL_CHUNK_BYTES
            if not any(name.startswith("DELTA") for name in chunk.encodings)
        ]
        rows = max(1, min(_BATCH_ROWS, _BATCH_BYTES // (1 + repeating + size // max(1, group.num_rows))))
        file = pq.ParquetFile(stream, metadata=metadata, read_dictionary=compact, buffer_size=2**20, pre_buffer=False)
        yield from file.iter_batches(rows, [number], use_threads=False)


def _unpacked_bytes(metadata: Any, group: Any, index: int) -> int:
    chunk, value_bytes = group.column(index), max(_VALUE_BYTES, metadata.schema.column(index).length)
    return int(max(chunk.total_uncompressed_size, chunk.num_values * value_bytes))


def _size(values: Any) -> int:
    """The bytes of a batch or an array, once its dictionaries are spelled out."""
    if isinstance(values, pa.RecordBatch):
        return sum(map(_size, values.columns))
    if isinstance(values, pa.ExtensionArray):
        return _size(values.storage)
    if isinstance(values, pa.StructArray):
        return sum(map(_size, values.flatten()))
    if isinstance(values, pa.ListArray | pa.LargeListArray):  # maps too
        return _size(values.values[values.offsets[0].as_py() : values.offsets[-1].as_py()])
    if isinstance(values, LISTS):
        return _size(values.flatten())
    if isinstance(values, pa.DictionaryArray) and ("string" in str(values.type) or "binary" in str(values.type)):
        return int(pc.sum(pc.binary_length(values.dictionary).take(values.indices)).as_py() or 0)
    return int(values.nbytes)


def _parts(batch: Any, rows_before: int) -> Iterator[Any]:
    if _size(batch) <= MAX_ROW_CHARS:
        yield batch
    elif half := len(batch) // 2:
        yield from _parts(batch[:half], rows_before)
        yield from _parts(batch[half:], rows_before + half)
    else:
        raise OverLimit(f"row {rows_before + 1:,} is larger than the limit of {MAX_ROW_CHARS:,} bytes")


def _values(column: Any, field: Any) -> list[Any]:
    values, kind = column_values(column, field), str(field.type)
    return list(map(_without_bytes, values)) if "binary" in kind or "extension" in kind else values


def _without_bytes(value: Any) -> Any:
    if isinstance(value, dict):
        value.update({key: _without_bytes(item) for key, item in value.items()})
    if isinstance(value, list):
        return list(map(_without_bytes, value))
    if not isinstance(value, bytes):
        return value
    try:
        return value.decode()
    except UnicodeDecodeError:
        return base64.b64encode(value).decode()
