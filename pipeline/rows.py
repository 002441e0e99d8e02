"""A row on its way through a recipe. Its id, and so its seeds, come from content and never from position."""

import hashlib
import json
import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from promptmill.core.seeds import SPREADSHEET_SEEDS
from promptmill.pipeline.cells import Answer

Cells = dict[str, Any]
BAD_ROW = "bad_row"  # the reason when a template or a step cannot use a row's cells
NOT_TRIED = "not_tried"  # the reason for the rows that a dry run leaves out
_READABLE_CHARS = 2000


class Rejection(NamedTuple):
    reason: str
    detail: str | None = None  # only an error has one; a filter that drops a row is doing its job


class Origin(NamedTuple):
    """The input row that a row comes from."""

    position: int  # from 0; a bad row that is skipped has one too
    line: int


@dataclass(slots=True)
class Row:
    id: str
    cells: Cells
    origin: Origin | None = None
    stage: int = 0  # the next to take it, or the one that rejected it
    rejection: Rejection | None = None
    ends_round: bool = False  # no real row, but the mark that follows the last of the input

    # A row is counted when it ends. Of the rows made from one, the first answers for the parent too.
    first_stage: int = 0
    remarks: tuple[tuple[int, str | Rejection], ...] = ()  # with their stages; a rejection here was waived
    chars: int = 0  # of the input row

    unwritten: Cells | None = None  # what `output` left out, so that earlier steps can still be read

    attempt: int = 0
    is_waiting: bool = False  # for its cell
    answer: Answer | None = None

    def remark(self, remark: str | Rejection) -> None:
        self.remarks += ((self.stage, remark),)

    def split(self, parts: Iterable[tuple[str, Cells]]) -> Iterator["Row"]:
        """A row for each id and its further cells, made only when there is room for it."""
        for index, (row_id, cells) in enumerate(parts):
            row = Row(row_id, self.cells | cells, self.origin, self.stage + 1, first_stage=self.stage + 1)
            if index == 0:
                row.first_stage, row.remarks, row.chars = self.first_stage, self.remarks, self.chars
            yield row


def clipped(cells: Cells) -> Cells:
    """For reading on a screen. A long list or object becomes text."""

    def clip(cell: Any) -> Any:
        text = json.dumps(cell, ensure_ascii=False) if isinstance(cell, list | dict) else cell
        return f"{text[:_READABLE_CHARS]}…" if isinstance(text, str) and len(text) > _READABLE_CHARS else cell

    return {name: clip(cell) for name, cell in cells.items()}


def identity(*parts: Any) -> str:
    return hashlib.blake2b(json.dumps(parts, sort_keys=True).encode(), digest_size=16).hexdigest()


def seed_of(*parts: Any) -> int:
    return int(identity(*parts), 16) % SPREADSHEET_SEEDS


def scratch_table(definition: str) -> sqlite3.Connection:
    """In a temporary file, so that memory stays flat. A batch is tended by one thread after another."""
    scratch = sqlite3.connect("", check_same_thread=False)
    scratch.executescript(definition)
    return scratch
