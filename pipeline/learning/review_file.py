"""The table that a person fills in: the row's own columns, an empty `known`, `drawn` and `row_key`."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from promptmill.core.validation import printable, shown
from promptmill.files.reader import read_records
from promptmill.files.records import BadLine, InputError, Reading, column_key
from promptmill.pipeline.learning.choosing import Drawn
from promptmill.pipeline.rows import Cells
from promptmill.pipeline.templates.columns import Columns, RowError, is_blank

KNOWN, DRAWN, ROW_KEY = OWN_COLUMNS = ("known", "drawn", "row_key")
_KEY = re.compile(r"key-[0-9a-f]{16}")


class KnownAnswer(NamedTuple):
    key: str
    answer: str  # as it was typed
    is_random: bool
    place: str


def review_row(cells: Cells, key: str, drawn: Drawn, known: str | None = None) -> Cells:
    taken, own = {*OWN_COLUMNS, *map(column_key, cells)}, {}
    for name, cell in cells.items():
        if column_key(name) in OWN_COLUMNS:
            while column_key(name) in taken:
                name = f"input_{name}"
        own[name] = cell
    return own | {KNOWN: known, DRAWN: drawn, ROW_KEY: key}


def read_known(path: Path, filename: str) -> Iterator[KnownAnswer]:
    """The rows that have been filled in. Raises InputError, rather than pass over a line that may hold an answer."""
    name, has_columns = printable(filename), False
    reading = Reading(wanted=frozenset({KNOWN, ROW_KEY}), may_use=frozenset({DRAWN}))
    try:
        for record in read_records(path, filename, reading):
            if isinstance(record, BadLine):
                raise InputError(str(record))
            cells = Columns(record.fields)
            has_columns |= KNOWN in cells and ROW_KEY in cells
            if not is_blank(answer := cells.get(KNOWN)) and ROW_KEY in cells:
                if not _KEY.fullmatch(key := str(cells[ROW_KEY] or "").strip().lower()):
                    raise InputError(f"line {record.line} has an answer, but its `{ROW_KEY}` has become {shown(key)}")
                is_random = str(cells.get(DRAWN)).strip().lower() == "random"
                yield KnownAnswer(key, str(answer), is_random, f"{name}, line {record.line}")
        if not has_columns:
            raise InputError(f"it is not a review file, whose rows have the columns `{KNOWN}` and `{ROW_KEY}`")
    except (InputError, RowError) as error:
        cause = re.sub(r"[^.]*`dataset\.\w+`.*", " Save it as CSV in UTF-8", error.message)  # those are the input's
        raise InputError(f"{name}: {cause.strip().rstrip('.')}.", code="invalid_value") from None
