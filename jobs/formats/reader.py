"""The one way in for users' files: tells the format and streams the records."""

import gzip
import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path, PurePath
from typing import IO

from promptmill.jobs.formats.delimited import delimited_records, find_layout, read_head
from promptmill.jobs.formats.jsonl import json_array_records, json_line_records, noting_a_lone_table
from promptmill.jobs.formats.records import BadLine, InputError, InputFormat, Reading, Record, require_extra
from promptmill.jobs.formats.text import (
    GZIP_ERRORS,
    GZIP_MAGIC,
    NOT_TEXT,
    has_undecoded_bytes,
    text_lines,
    text_pieces,
)

_MAX_UNPACKED_BYTES = 2**32
_BY_SUFFIX: dict[str, InputFormat] = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".xlsx": "xlsx",
    ".parquet": "parquet",
    ".txt": "text",
}
_OPTIONS_OF_TABLES = {"sheet": ("xlsx",), "delimiter": ("csv", "tsv"), "header_row": ("csv", "tsv", "xlsx")}
_OTHER_FILES = {
    "an old or password-protected Excel file; save it as a plain .xlsx or as CSV": rb"\xd0\xcf\x11\xe0",
    "compressed, but not with gzip; unpack it first": rb"\x28\xb5\x2f\xfd|\xfd7zXZ|BZh[1-9]1AY&|7z\xbc\xaf",
    "a rich text (RTF) file; save it as plain text": rb"\{\\rtf",
    "a binary file; the formats are JSONL, JSON, CSV, TSV, xlsx, Parquet, text and gzip": (
        rb"%PDF-|\x89PNG|\xff\xd8\xff|ARROW1"
    ),
}


def read_records(path: Path, filename: str, reading: Reading) -> Iterator[Record | BadLine]:
    """Sets `reading.input_format` if it was not given. Raises InputError where the whole file is at fault."""
    reading.input_format = reading.input_format or _detect_format(path, filename, reading)
    require_extra(reading.input_format)
    for name, formats in _OPTIONS_OF_TABLES.items():
        if getattr(reading, name) and reading.input_format not in formats:
            reading.notice(f"--{name.replace('_', '-')} has no effect, as the file is read as {reading.input_format}.")
    with ExitStack() as stack:
        stream = stack.enter_context(path.open("rb"))
        match reading.input_format:
            case "jsonl":
                yield from noting_a_lone_table(json_line_records(text_lines(stream, reading)), reading)
            case "json":
                yield from noting_a_lone_table(json_array_records(stream, reading), reading)
            case "csv" | "tsv":
                yield from delimited_records(text_lines(stream, reading), reading)
            case "text":
                yield from _text_records(text_lines(stream, reading), reading)
            case "xlsx":
                from promptmill.jobs.formats.xlsx import xlsx_records

                yield from xlsx_records(_unpacked(stream, stack), reading)
            case "parquet":
                from promptmill.jobs.formats.parquet import parquet_records

                yield from parquet_records(_unpacked(stream, stack))


def _text_records(lines: Iterator[str], reading: Reading) -> Iterator[Record | BadLine]:
    for number, line in enumerate(lines, 1):
        if has_undecoded_bytes(line):
            yield BadLine(number, NOT_TEXT)
        elif text := line.strip():
            yield Record(number, {reading.text_column: text})


def _is_gzip(stream: IO[bytes]) -> bool:
    magic = stream.read(len(GZIP_MAGIC))
    stream.seek(0)
    return magic == GZIP_MAGIC


def _unpacked(stream: IO[bytes], stack: ExitStack) -> IO[bytes]:
    """Workbooks and Parquet files are read out of order, which gzip cannot do."""
    if not _is_gzip(stream):
        return stream
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    try:
        with gzip.open(stream) as packed:
            while chunk := packed.read(2**20):
                copy.write(chunk)
                if copy.tell() > _MAX_UNPACKED_BYTES:
                    raise InputError(f"the file unpacks to more than the limit of {_MAX_UNPACKED_BYTES >> 30} GiB")
    except GZIP_ERRORS as error:
        raise InputError(f"the gzip data is damaged or cut short: {error}") from None
    return copy


def _detect_format(path: Path, filename: str, reading: Reading) -> InputFormat:
    """By content where that is certain, since files are often misnamed; else by name; else by a look at the lines."""
    named = _BY_SUFFIX.get(PurePath(filename.lower().removesuffix(".gz")).suffix)
    if binary := _binary_format(path):
        return binary
    with path.open("rb") as stream:
        pieces = (piece.strip().removeprefix("\ufeff") for piece in text_pieces(stream, reading, 4096))
        start = "\n".join(islice(filter(None, pieces), 2))
    if not start:
        return "text"
    if named in ("xlsx", "parquet"):
        raise InputError(f"the file is named like {named}, but is not; give its format with --input-format")
    if named in ("csv", "tsv"):
        return named
    if named in ("json", "jsonl") or re.match(r'\{\s*"|\[\s*\{' if named else r'\{\s*"|\[\s*[{"]', start):
        if named == "jsonl":
            return "json" if re.match(r'\[\s*\{|\{\n"', start) else "jsonl"
        return "json" if re.match(r"\[|\{\n", start) else "jsonl"
    return _table_or_text(path, reading, named_text=named == "text")


def _binary_format(path: Path) -> InputFormat | None:
    try:
        with path.open("rb") as stream:
            magic = gzip.GzipFile(fileobj=stream).read(8) if _is_gzip(stream) else stream.read(8)
    except GZIP_ERRORS as error:
        raise InputError(f"the gzip data is damaged or cut short: {error}") from None
    for kind, pattern in _OTHER_FILES.items():
        if re.match(pattern, magic):
            raise InputError(f"this is {kind}")
    return "xlsx" if magic.startswith(b"PK\x03\x04") else "parquet" if magic.startswith(b"PAR1\x15") else None


def _table_or_text(path: Path, reading: Reading, *, named_text: bool) -> InputFormat:
    if reading.delimiter or reading.header_row:
        return "csv"
    with path.open("rb") as stream:
        head = read_head(text_lines(stream, reading), reading)
    layout = find_layout(head, reading)
    # Excel's "Unicode text" is a table in a .txt file.
    has_columns = len(layout.header) > 1 and layout.agreement > 0.5
    is_first = [line.strip() for line in head[:1]] == [name.strip() for name in layout.header]
    if reading.count_wanted(layout.header) and (has_columns or (is_first and not named_text)):
        reading.notice("The input has a header and was read as a table; --input-format text reads a prompt a line.")
        return "csv"
    if not named_text:
        if has_columns and layout.agreement == 1 and all(re.fullmatch(r"\w[\w -]{0,30}", n) for n in layout.header):
            return "csv"  # whose missing column is then reported, together with --input-format
        reading.notice("The input was read as plain text, a prompt a line; --input-format sets another format.")
    elif is_first and reading.count_wanted(layout.header):
        reading.notice("Line 1 looks like a header, but was read as a prompt; --input-format csv reads a table.")
    return "text"
