"""What every reader takes and gives."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from importlib.util import find_spec
from typing import Any, Literal, NamedTuple

from promptmill.core.outcomes import RequestError
from promptmill.core.validation import printable

InputFormat = Literal["jsonl", "json", "csv", "tsv", "xlsx", "parquet", "text"]

MAX_ROW_CHARS = 2**24
MAX_COLUMNS = 10_000
MAX_PACKING_RATIO = 500
_ALWAYS_UNPACKED_BYTES = 2**28
INPUT_ROW = "\x00row"  # a key under which a row on its way out can carry its number in the input


class InputError(RequestError):
    """The file as a whole cannot be used."""


class OverLimit(InputError):
    def __init__(self, message: str) -> None:
        super().__init__(message, code="limit_exceeded")


class Record(NamedTuple):
    line: int  # where it starts, from 1; a row number in a workbook or a Parquet file
    fields: dict[str, Any]


class BadLine(NamedTuple):
    line: int | None
    message: str
    code: str = "invalid_request"
    param: str | None = None  # the field at fault, or the one that would settle it

    @classmethod
    def of(cls, error: RequestError, line: int | None = None) -> "BadLine":
        return cls(line, printable(error.message), error.code, error.param)

    def __str__(self) -> str:
        return self.message if self.line is None else f"line {self.line}: {self.message}"


@dataclass
class Reading:
    """One pass over a file: what the user said about it, and what the reader had to decide itself."""

    input_format: InputFormat | None = None
    encoding: str | None = None
    delimiter: str | None = None
    header_row: int | None = None
    no_header: bool = False
    sheet: str | None = None
    own_output: bool = False
    wanted: frozenset[str] = frozenset()  # keys of the columns that will be used; they tell a header from a title
    may_use: frozenset[str] = frozenset()  # keys of those that are used if they are there, such as settings
    wants_all: bool = False  # the whole row will be used
    text_column: str = "prompt"  # the name given to the lines of a plain text file
    separator: str | None = None  # the delimiter that a table was read with, given or found; set by its first row
    notices: list[str] = field(default_factory=list)
    topics: set[str] = field(default_factory=set)

    def notice(self, message: str, topic: str = "") -> None:
        """Only the first on a topic is kept."""
        if (topic := topic or message) not in self.topics:
            self.topics.add(topic)
            self.notices.append(message)

    def uses(self, name: str) -> bool:
        """A fault in any other field never blocks its row."""
        return self.wants_all or (key := column_key(name)) in self.wanted or key in self.may_use

    def count_wanted(self, names: Iterable[str]) -> int:
        return len(self.wanted & {column_key(name) for name in names if len(name) < 200})


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """`Max Tokens`, `max-tokens` and `max_tokens` are one column."""
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", name).casefold()).strip("_") or name


def check_column_count(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise OverLimit(f"the file has more than the limit of {MAX_COLUMNS:,} columns")


def check_unpacked_size(unpacked_bytes: int, packed_bytes: int) -> None:
    if unpacked_bytes > max(_ALWAYS_UNPACKED_BYTES, MAX_PACKING_RATIO * packed_bytes):
        limit = f"{_ALWAYS_UNPACKED_BYTES >> 20} MiB, or {MAX_PACKING_RATIO} times its size if that is more"
        raise OverLimit(f"the file unpacks to more than the limit of {limit}; if it is meant, save it as plain JSONL")


def unclear(message: str, field: str) -> InputError:
    """The file cannot be read until the user gives, or corrects, this field of the dataset."""
    return InputError(f"{message} `dataset.{field}`", code="unclear_input", param=f"dataset.{field}")


def require_extra(file_format: str) -> None:
    module = {"xlsx": "openpyxl", "parquet": "pyarrow"}.get(file_format)
    if module and find_spec(module) is None:
        raise InputError(
            f"{file_format} files need an extra: pip install 'promptmill[{file_format}]'", code="missing_extra"
        )
