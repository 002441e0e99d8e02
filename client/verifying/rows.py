"""A file's rows in a form that can be compared. Only their digests are in memory."""

import json
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any
from uuid import uuid4

from promptmill.client.verifying.claims import CannotCheck
from promptmill.core.validation import shown
from promptmill.files.jsonl import parse_json
from promptmill.files.reader import read_records
from promptmill.files.records import BadLine, InputError, Reading, column_key
from promptmill.files.writer import FileFormat, write_rows
from promptmill.pipeline.memory import scratch_table
from promptmill.pipeline.rows import Cells, identity

TOLERANCE = 0.001  # of a fitted number. A solver's last digits vary with the machine and its threads.
UNREADABLE = "\x00unreadable"  # the one cell of a bad line
_OF_ONE_REQUEST = {
    "request_id",
    "created",
    "created_at",
    "completed_at",
    "system_fingerprint",
    "cached_tokens",
    "model",
}
_CONTEXT_CHARS = 12
_NAMED_COLUMNS = 4


@dataclass(frozen=True)
class Form:
    """How a dataset's rows are read and compared."""

    file_format: FileFormat
    fitted: Collection[str] = ()  # keys of the columns whose numbers come from a fit
    has_replies: bool = False  # as OpenAI's output lines

    def read(self, path: Path) -> Iterator[Cells]:
        reading = Reading(self.file_format, own_output=self.file_format in ("csv", "tsv"))
        if self.file_format in ("jsonl", "json"):
            reading.encoding, reading.wants_all = "utf-8", True
        reading.header_row = 1 if self.file_format == "xlsx" else None
        try:
            for record in read_records(path, path.name, reading):
                yield {UNREADABLE: record.message} if isinstance(record, BadLine) else self._plain(record.fields)
        except InputError as error:
            yield {UNREADABLE: f"{error.message.partition('; leave out')[0]}, so no later row is read"}

    def as_if_written(self, rows: Iterable[Cells]) -> Iterator[Cells]:
        """A row without cells stays, though a table would lose it. Raises CannotCheck."""
        with tempfile.NamedTemporaryFile(prefix="promptmill-") as file:
            try:
                write_rows(file, self.file_format, (row | {"\u2400": "row"} for row in rows), ["\u2400"])
            except InputError:  # as when a row was left out for its length
                cause = f"A sample needs the rows that were left out too, and {self.file_format} cannot hold them."
                raise CannotCheck(f"{cause} `verify.all` does without.") from None
            file.flush()
            for row in self.read(Path(file.name)):
                yield {name: cell for name, cell in row.items() if name != "\u2400"}

    def digest(self, row: Cells) -> str:
        """Without the fitted numbers. A row that cannot be read is like no other."""
        if UNREADABLE in row:
            return uuid4().hex
        return identity({name: "fitted" if self._fit(name, cell) is not None else cell for name, cell in row.items()})

    def contrast(self, found: Cells, expected: Cells) -> str | None:
        """None if they agree."""
        if UNREADABLE in found:
            return f"cannot be read: {found[UNREADABLE]}"
        names = [name for name in expected | found if not self._agree(name, found.get(name), expected.get(name))]
        if not names:
            return None
        own, due = _around_difference(found.get(names[0]), expected.get(names[0]))
        others = ", ".join(f"`{name}`" for name in names[1:_NAMED_COLUMNS]) + ", and more" * (
            len(names) > _NAMED_COLUMNS
        )
        return f"`{names[0]}` is {own}, and should be {due}" + (f"; also {others}" if others else "")

    def _agree(self, name: str, found: Any, expected: Any) -> bool:
        own, due = self._fit(name, found), self._fit(name, expected)
        return identity(found) == identity(expected) if own is None or due is None else abs(own - due) <= TOLERANCE

    def _fit(self, name: str, cell: Any) -> float | None:
        if self.fitted and column_key(name) in self.fitted and not isinstance(cell, bool):
            with suppress(TypeError, ValueError, OverflowError):
                return float(cell)
        return None

    def _plain(self, row: Cells) -> Cells:
        """Without empty cells, since whether a column is there at all may depend on the other rows."""
        if self.file_format == "parquet":
            row = {name: _untyped(cell) for name, cell in row.items()}
        elif self.has_replies:
            row = _without_request(row)
        is_text = self.file_format in ("csv", "tsv", "xlsx")
        return {name: cell for name, cell in row.items() if cell is not None and not (is_text and cell == "")}


class Rows:
    def __init__(self, rows: Iterable[Cells]) -> None:
        self._store = scratch_table("CREATE TABLE rows (number INTEGER PRIMARY KEY, cells TEXT)")
        inserted = self._store.executemany("INSERT INTO rows VALUES (?, ?)", enumerate(map(json.dumps, rows)))
        self._count = max(0, inserted.rowcount)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, number: int) -> Cells:
        row: Cells = json.loads(self._store.execute("SELECT cells FROM rows WHERE number = ?", (number,)).fetchone()[0])
        return row

    def __iter__(self) -> Iterator[Cells]:
        with closing(self._store.execute("SELECT cells FROM rows ORDER BY number")) as found:
            yield from (json.loads(cells) for (cells,) in found)

    def close(self) -> None:
        self._store.close()


def _untyped(cell: Any) -> Any:
    """A Parquet column's type depends on all of its rows: 7 may come back as 7.0 or "7", and an object with nulls."""
    if isinstance(cell, str) and cell == cell.strip() and cell[:1] != '"' and cell != "null":
        with suppress(ValueError):
            cell = parse_json(cell)
    if isinstance(cell, dict):
        return {name: _untyped(member) for name, member in cell.items() if member is not None}
    if isinstance(cell, list):
        return list(map(_untyped, cell))
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def _without_request(value: Any) -> Any:
    """Without the ids and times that each request gets anew. A tool call's id comes from the seed."""
    if isinstance(value, list):
        return list(map(_without_request, value))
    if not isinstance(value, dict):
        return value
    kept = (name for name in value if name not in _OF_ONE_REQUEST and (name != "id" or "function" in value))
    return {name: _without_request(value[name]) for name in kept}


def _around_difference(found: Any, expected: Any) -> tuple[str, str]:
    if found is None or expected is None:
        return "empty" if found is None else shown(found), "empty" if expected is None else shown(expected)
    while type(found) is type(expected) and isinstance(found, dict | list):
        keys = [*expected] if isinstance(found, dict) else range(len(expected))
        if len(found) != len(expected) or (isinstance(found, dict) and found.keys() != expected.keys()):
            break
        found, expected = next(
            (found[key], expected[key]) for key in keys if identity(found[key]) != identity(expected[key])
        )
    if isinstance(found, str) and isinstance(expected, str):
        pairs = enumerate(zip_longest(found, expected))
        start = next(at for at, (own, due) in pairs if own != due) - _CONTEXT_CHARS
        if start > _CONTEXT_CHARS:
            found, expected = f"...{found[start:]}", f"...{expected[start:]}"
    return shown(found), shown(expected)
