"""The one way in for users' files: tells the format and streams the records."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path, PurePath
from typing import IO, get_args

from promptmill.files.delimited import delimited_records, find_layout, read_head
from promptmill.files.json_array import json_array_records
from promptmill.files.jsonl import json_line_records, noting_a_lone_table
from promptmill.files.own_csv import own_records
from promptmill.files.records import (
    BadLine,
    InputError,
    InputFormat,
    OverLimit,
    Reading,
    Record,
    require_extra,
    unclear,
)
from promptmill.files.text import GZIP_MAGIC, has_undecoded_bytes, not_text, text_lines, text_pieces, unpacked

_MAX_UNPACKED_BYTES = 2**32
_BY_SUFFIX: dict[str, InputFormat] = {f".{name}": name for name in get_args(InputFormat) if name != "text"}
_BY_SUFFIX |= {".ndjson": "jsonl", ".tab": "tsv", ".txt": "text"}
_OPTIONS_OF_TABLES: dict[str, tuple[str, ...]] = {
    "sheet": ("xlsx",),
    "delimiter": ("csv", "tsv"),
    **dict.fromkeys(("header_row", "no_header"), ("csv", "tsv", "xlsx")),
}
_OTHER_FILES = {
    "an old or password-protected Excel file; save it as a plain .xlsx or as CSV": rb"\xd0\xcf\x11\xe0",
    "compressed, but not with gzip; unpack it first": rb"\x28\xb5\x2f\xfd|\xfd7zXZ|BZh[1-9]1AY&|7z\xbc\xaf",
    "a rich text (RTF) file; save it as plain text": rb"\{\\rtf",
    "a PDF document; name it .pdf, or over HTTP get its text from /v1/documents": rb"%PDF-",
    "a binary file; the formats are JSONL, JSON, CSV, TSV, xlsx, Parquet, text and gzip": (
        rb"\x89PNG|\xff\xd8\xff|ARROW1"
    ),
}


def read_records(path: Path, filename: str, reading: Reading) -> Iterator[Record | BadLine]:
    """Sets `reading.input_format` if it was not given. Raises InputError where the whole file is at fault."""
    _refuse_a_gzip_bomb(path)
    if reading.own_output and not (reading.header_row or reading.no_header):
        with path.open("rb") as stream:
            yield from own_records(stream, reading)
        return
    reading.input_format = reading.input_format or _detect_format(path, filename, reading)
    require_extra(reading.input_format)
    for name, formats in _OPTIONS_OF_TABLES.items():
        if getattr(reading, name) and reading.input_format not in formats:
            reading.notice(f"`dataset.{name}` has no effect, as the file is read as {reading.input_format}.")
    with ExitStack() as stack:
        stream = stack.enter_context(path.open("rb"))
        match reading.input_format:
            case "jsonl":
                yield from noting_a_lone_table(json_line_records(text_lines(stream, reading), reading), reading)
            case "json":
                yield from json_array_records(stream, reading)
            case "csv" | "tsv":
                yield from delimited_records(text_lines(stream, reading), reading)
            case "text":
                yield from _text_records(text_lines(stream, reading), reading)
            case "xlsx":
                from promptmill.files.xlsx import xlsx_records

                yield from xlsx_records(seekable(path, stack), reading)
            case "parquet":
                from promptmill.files.parquet_reader import parquet_records

                yield from parquet_records(seekable(path, stack), reading)


def _refuse_a_gzip_bomb(path: Path) -> None:
    """Reading its rows would meet the same limit, but only after minutes."""
    with path.open("rb") as stream, unpacked(stream) as source:
        unpacked_bytes = 0
        while stream.tell() <= 2**17 + unpacked_bytes // 100 and (chunk := source.read(2**18)):  # suspiciously small
            unpacked_bytes += len(chunk)


def _text_records(lines: Iterator[str], reading: Reading) -> Iterator[Record | BadLine]:
    for number, line in enumerate(lines, 1):
        if has_undecoded_bytes(line):
            yield not_text(number)
        elif text := line.strip():
            yield Record(number, {reading.text_column: text})


def seekable(path: Path, stack: ExitStack) -> IO[bytes]:
    """Workbooks and Parquet files are read out of order, which gzip cannot do."""
    stream = stack.enter_context(path.open("rb"))
    if not stream.peek(2).startswith(GZIP_MAGIC):
        return stream
    with unpacked(stream) as source:
        copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        while chunk := source.read(2**20):
            copy.write(chunk)
            if copy.tell() > _MAX_UNPACKED_BYTES:
                raise OverLimit(f"the file unpacks to more than the limit of {_MAX_UNPACKED_BYTES >> 30} GiB")
        return copy


def _detect_format(path: Path, filename: str, reading: Reading) -> InputFormat:
    """By content where that is certain, since files are often misnamed; else by name; else by a look at the lines."""
    named = _BY_SUFFIX.get(PurePath(filename.lower().removesuffix(".gz")).suffix)
    with path.open("rb") as stream, unpacked(stream) as source:
        magic = source.read(8)
    for kind, pattern in _OTHER_FILES.items():
        if re.match(pattern, magic):
            raise InputError(f"this is {kind}", code="unsupported_file")
    if magic.startswith((b"PK\x03\x04", b"PAR1\x15")):
        return "xlsx" if magic.startswith(b"PK") else "parquet"
    if magic and named in ("xlsx", "parquet"):  # before any try to read it as text, which would blame its encoding
        cause = f"the file is named like {named}, but is damaged or of another format; give that with"
        raise unclear(cause, "input_format")
    with path.open("rb") as stream:
        pieces = (piece.strip().removeprefix("\ufeff") for piece in text_pieces(stream, reading, 4096))
        start = "\n".join(islice(filter(None, pieces), 2))
    if not start:
        return "text"
    if named in ("csv", "tsv"):
        return named
    if named in ("json", "jsonl") or re.match(r'\{\s*"|\[\s*\{' if named else r'\{\s*"|\[\s*[{"]', start):
        if named == "jsonl":
            return "json" if re.match(r'\[\s*\{|\{\n"', start) else "jsonl"
        return "json" if re.match(r"\[|\{\n", start) else "jsonl"
    return _table_or_text(path, reading, named_text=named == "text")


def _table_or_text(path: Path, reading: Reading, *, named_text: bool) -> InputFormat:
    if reading.delimiter or reading.header_row or reading.no_header:
        return "csv"
    with path.open("rb") as stream:
        head = read_head(text_lines(stream, reading), reading)
    layout = find_layout(head, reading)
    # Excel's "Unicode text" is a table in a .txt file.
    has_columns = len(layout.header) > 1 and layout.agreement > 0.5
    is_first = [line.strip() for line in head[:1]] == [name.strip() for name in layout.header]
    if reading.count_wanted(layout.header) and (has_columns or (is_first and not named_text)):
        reading.notice(
            "The input has a header and was read as a table; `dataset.input_format` text reads a prompt a line."
        )
        return "csv"
    if not named_text:
        if has_columns and layout.agreement == 1 and all(re.fullmatch(r"\w[\w -]{0,30}", n) for n in layout.header):
            return "csv"  # whose missing column is then reported, together with the way to set a format
        reading.notice("The input was read as plain text, a prompt a line; `dataset.input_format` sets another format.")
    elif is_first and reading.count_wanted(layout.header):
        reading.notice(
            "Line 1 looks like a header, but was read as a prompt; `dataset.input_format` csv reads a table."
        )
    return "text"
