"""The one way out: rows to a file of any output format, in flat memory."""

import csv
import io
import json
import pickle
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import IO, Any, Literal

from promptmill.files.own_csv import guarded
from promptmill.files.records import INPUT_ROW, require_extra
from promptmill.files.values import as_vector, has_vectors, is_vector, json_text, row_text, vector_text

FileFormat = Literal["jsonl", "json", "csv", "tsv", "xlsx", "parquet"]
Row = dict[str, Any]

_CHUNK_BYTES = 2**21
_LINE_BOUNDARY = re.compile("[\x85\u2028\u2029]")  # str.splitlines() would break a row at these


def cell_text(value: Any) -> str:
    return value if isinstance(value, str) else json_text(value)


def json_line(row: Row | str) -> bytes:
    """Text is a row as `json.dumps` has written it, which differs only in what it escapes."""
    text = row_text(row) if not isinstance(row, str) else json_text(json.loads(row)) if "\\u" in row else row
    if text.isascii():
        return f"{text}\n".encode()
    return _LINE_BOUNDARY.sub(lambda match: f"\\u{ord(match[0]):04x}", text).encode() + b"\n"


def write_rows(
    stream: IO[bytes],
    file_format: FileFormat,
    rows: Iterable[Row],
    columns: Iterable[str] = (),
    source: IO[bytes] | None = None,
) -> None:
    """A table has `columns` first, then any others that the rows turn out to have.

    A cell is a JSON value, or a vector: a one-dimensional NumPy array of float32.

    For Parquet, `source` is the Parquet file in which each row's INPUT_ROW has its own columns, with their types.
    """
    require_extra(file_format)
    if file_format == "jsonl":
        stream.writelines(map(json_line, rows))
    elif file_format == "json":
        stream.write(b"[")
        stream.writelines((b",\n" if index else b"\n") + json_line(row)[:-1] for index, row in enumerate(rows))
        stream.write(b"\n]\n")
    else:
        _write_table(stream, file_format, rows, dict.fromkeys(columns), source)


def _write_table(
    stream: IO[bytes], file_format: FileFormat, rows: Iterable[Row], names: dict[str, None], source: IO[bytes] | None
) -> None:
    with tempfile.TemporaryFile() as spool:
        is_ascii = True
        for row in rows:
            if file_format != "parquet":
                row = {name: _flat(value) for name, value in row.items()}
                is_ascii = is_ascii and all(value.isascii() for value in row.values() if isinstance(value, str))
            elif has_vectors(row):  # an array would take ten times as long to pickle
                row = {name: value.tobytes() if is_vector(value) else value for name, value in row.items()}
            names.update(dict.fromkeys(row))
            pickle.dump(row, spool, pickle.HIGHEST_PROTOCOL)
        names.pop(INPUT_ROW, None)
        spooled_bytes = spool.tell()

        def replay() -> Iterator[list[Row]]:
            spool.seek(0)
            while spool.tell() < spooled_bytes:
                chunk, end = [], min(spooled_bytes, spool.tell() + _CHUNK_BYTES)
                while spool.tell() < end:
                    chunk.append(_with_vectors(pickle.load(spool)))
                yield chunk

        if file_format == "parquet":
            from promptmill.files.parquet_writer import write_parquet

            write_parquet(stream, list(names), replay, source)
        elif file_format == "xlsx":
            from promptmill.files.xlsx import write_xlsx

            write_xlsx(stream, _cells(list(names), replay))
        else:
            # Without a byte order mark Excel takes UTF-8 for a legacy encoding.
            encoding = "utf-8" if is_ascii and "".join(names).isascii() else "utf-8-sig"
            text = io.TextIOWrapper(stream, encoding, newline="")
            writer = csv.writer(text, delimiter="\t" if file_format == "tsv" else ",", quoting=csv.QUOTE_NONNUMERIC)
            writer.writerows([guarded(value) for value in row] for row in _cells(list(names), replay))
            text.detach()


def _with_vectors(row: Row) -> Row:
    if bytes not in map(type, row.values()):
        return row
    return {name: as_vector(value) if type(value) is bytes else value for name, value in row.items()}


def _cells(names: list[str], chunks: Callable[[], Iterator[list[Row]]]) -> Iterator[list[Any]]:
    yield names
    for row in chain.from_iterable(chunks()):
        yield [row.get(name) for name in names]


def _flat(value: Any) -> Any:
    if is_vector(value):
        return vector_text(value)
    return json_text(value) if isinstance(value, dict | list | tuple) else value
