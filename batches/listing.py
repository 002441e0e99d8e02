"""A page of a batch's ended rows: in some order, and only those that are asked for.

Rows are stored as JSON with every other script escaped, so no database can search them. They are read and tested here,
for a bounded time. A page may therefore be short, or empty, and still have more behind it.
"""

import re
import time
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from promptmill.core.records import BatchJob
from promptmill.ledger import rows
from promptmill.ledger.database import Connection, Database

LONGEST_LOOK_S = 0.5
_RANKED_ROWS_PER_READ = 200
_ACCENTS = re.compile("[\u0300-\u036f]")  # of Latin, Greek and Cyrillic, whose capitals are often written without

Test = Callable[[BatchJob], bool]


class Page(NamedTuple):
    rows: list[tuple[int, BatchJob]]  # each with its cursor
    reached: int | None  # the cursor to go on from
    has_more: bool
    is_full: bool = False  # by the size of its rows


@dataclass(frozen=True)
class Walk:
    """Goes through rows in the order in which they ended."""

    batch_id: str
    ascending: bool
    only: rows.Filter | None

    def page(self, database: Database, after: int | None, limit: int, tests: Sequence[Test]) -> Page:
        found: list[tuple[int, BatchJob]] = []
        deadline = time.monotonic() + LONGEST_LOOK_S
        while True:
            with database.read() as connection:
                read = self._read(connection, after, rows.PAGE_ROWS if tests else limit - len(found))
            found += [(cursor, row) for cursor, row in read.rows if all(test(row) for test in tests)]
            after = read.reached
            if len(found) > limit:
                return Page(found[:limit], found[limit - 1][0], True)
            if len(found) == limit or not read.has_more or (found and read.is_full) or time.monotonic() > deadline:
                return Page(found, after, read.has_more)

    def _read(self, connection: Connection, after: int | None, limit: int) -> Page:
        read, has_more = rows.page_in_finish_order(connection, self.batch_id, after, limit, self.ascending, self.only)
        numbered = [(row.finish_seq, row) for row in read]
        return Page(numbered, numbered[-1][0] if read else after, has_more, len(read) < limit)


class InputWalk(Walk):
    """A cursor is a row's place in the input, from 1."""

    def _read(self, connection: Connection, after: int | None, limit: int) -> Page:
        index = None if after is None else after - 1
        read, has_more, edge = rows.page_in_input_order(
            connection, self.batch_id, index, limit, self.ascending, self.only
        )
        numbered = [(row.row_index + 1, row) for row in read]
        if not has_more and edge is not None:
            return Page(numbered, edge + 1, True)
        return Page(numbered, numbered[-1][0] if read else after, has_more, len(read) < limit)


@dataclass(frozen=True)
class RankedWalk(Walk):
    """A cursor is a place in `ranking`, from 1."""

    ranking: Sequence[int]  # of row indexes

    def _read(self, connection: Connection, after: int | None, limit: int) -> Page:
        end = len(self.ranking) + 1
        behind = range(1, end if after is None else min(after, end))
        ahead = range((after or 0) + 1, end) if self.ascending else behind[::-1]
        cursors = {int(self.ranking[cursor - 1]): cursor for cursor in ahead[: min(limit, _RANKED_ROWS_PER_READ)]}
        if not cursors:
            return Page([], after, False)
        read, is_cut = rows.page_at(connection, self.batch_id, list(cursors), self.only)
        numbered = [(cursors[row.row_index], row) for row in read]
        reached = numbered[-1][0] if is_cut else ahead[len(cursors) - 1]
        return Page(numbered, reached, reached != ahead[-1], is_cut)


def containing(text: str, more_of: Callable[[BatchJob], Any]) -> Test:
    """Looks at what was asked and answered, and at the values in `more_of` a row."""
    wanted = _folded(text)
    return lambda row: wanted in _folded("\x00".join(_strings([more_of(row), *_said(row)])))


def _said(row: BatchJob) -> Iterator[Any]:
    yield row.request.get("prompt") if isinstance(row.request.get("prompt"), str) else None
    yield [row.request.get("texts"), row.request.get("pairs")]
    yield row.error and row.error["message"]
    for turn in (*(row.request.get("messages") or ()), *map(vars, row.choices)):
        yield [turn.get(name) for name in ("content", "text", "reasoning")]
        yield [call["function"] for call in turn.get("tool_calls") or ()]


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)
    elif value is not None:
        yield str(value)


def _folded(text: str) -> str:
    """The same in any letter case, with or without accents, and with any white space between words."""
    bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold()).replace("\u0131", "i")  # Turkish has two
    return " ".join(unicodedata.normalize("NFC", bare).split())
