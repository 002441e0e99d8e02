"""A row on its way through a recipe."""

import hashlib
import json
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

from promptmill.core.seeds import SPREADSHEET_SEEDS
from promptmill.files.values import json_encoder
from promptmill.files.writer import cell_text
from promptmill.pipeline.templates.columns import ABSENT, find_cell, no_such_column
from promptmill.pipeline.vector_cells import to_base64

Cells = dict[str, Any]
Place = tuple[int, ...]  # the round, the row's number in it, then its number among its siblings at each split
FlawKind = Literal["cut_off", "closed_early", "chopped", "empty"]

BAD_ROW = "bad_row"  # the reason when a template or a step cannot use a row's cells
EMPTY = "empty"  # the reason when a step makes no row of one
MISSING_VALUE = "missing_value"  # the reason or the remark when a missing value leaves a condition open
NOT_TRIED = "not_tried"  # the reason for the rows that a dry run leaves out
TRIED = "tried"  # the remark on those that it lets through to a model
READABLE_CHARS = 2000

_encode = json_encoder(sort_keys=True, default=to_base64)


class Rejection(NamedTuple):
    reason: str
    detail: str | None = None  # only an error has one; a filter that drops a row is doing its job
    code: str | None = None  # of the error, if that is not the reason itself
    note: str | None = None  # what a filter has to say, such as which row this one repeats


class Flaw(NamedTuple):
    kind: FlawKind
    column: str  # the one that marks it
    is_allowed: bool  # it may be written without its mark


class Origin(NamedTuple):
    """The input row that a row comes from."""

    position: int  # from 0; a bad line that is skipped has one too
    number: int  # from 0, among the rows that enter the recipe
    line: int


class Large(NamedTuple):
    """Of a large cell that siblings share."""

    digest: str
    beginning: str


@dataclass(slots=True)
class Spent:
    """On the cells that one operation has asked for."""

    generated: int = 0
    reused: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0


@dataclass(slots=True)
class Row:
    cells: Cells
    origin: Origin | None = None
    round: int = 0  # how often a target has gone round the input
    sample: int = 0  # which of its input row's answers this is, over all rounds
    rejection: Rejection | None = None
    flaws: tuple[Flaw, ...] = ()
    skipped: frozenset[str] = frozenset()  # keys of the columns that a `when` left empty
    private: Cells = field(default_factory=dict)  # JSON for later operations; replace it, since siblings share it
    notes: list[tuple[int, Any]] = field(default_factory=list)  # for the funnel, each with its operation

    # The rest is the flow's.
    place: Place = ()
    rank: int | None = None  # its place in the input, once rows have been shuffled
    operation: int = 0  # the next to take it, or the one that rejected it
    # A row is counted when it ends. Of the rows made from one, the first answers for the parent too.
    counted_from: int = 0
    listed_from: int = 0  # the same, but a table does not start it anew
    large: dict[str, Large] | None = None
    chars: int = 0  # roughly what it holds that its siblings do not

    @property
    def slot(self) -> tuple[int, int]:
        """Which answer to which row it is."""
        return self.origin.number if self.origin else 0, self.sample

    def cell(self, column: str) -> Any:
        """Raises RowError."""
        if (cell := find_cell(self.cells, column)) is ABSENT:
            raise no_such_column(column, self.cells)
        return cell

    def note(self, note: Any) -> None:
        """A remark, a Rejection that was waived, the Spent of its cells, or something for the step's report."""
        self.notes.append((self.operation, note))

    def rejected(self, reason: str, detail: str | None = None) -> Self:
        self.rejection = Rejection(reason, detail)
        return self

    def content(self, columns: list[str] | None) -> str:
        """A digest of those of the columns that it has. None is all of them."""
        cells = self.cells | {name: large.digest for name, large in self.large.items()} if self.large else self.cells
        if columns is None:
            return identity(cells)
        found = [cell for name in columns if (cell := find_cell(cells, name)) is not ABSENT]
        return identity(found) if found else ""


@dataclass(slots=True)
class Child:
    """A new row with its parent's cells, and these too."""

    cells: Cells
    sample: int | None = None
    is_only: bool = False  # nothing follows it, so the parent can become it


def clipped(cells: Cells) -> Cells:
    """For reading on a screen. A long list or object becomes text."""

    def clip(cell: Any) -> Any:
        text = json.dumps(cell, ensure_ascii=False) if isinstance(cell, list | dict) else cell
        return f"{text[:READABLE_CHARS]}…" if isinstance(text, str) and len(text) > READABLE_CHARS else cell

    return {name: clip(cell) for name, cell in cells.items()}


def value_text(cell: Any) -> str:
    """What rows are grouped by: the same for 7 and " 7", and for every empty cell."""
    return "" if cell is None else cell_text(cell).strip()


def identity(*parts: Any) -> str:
    return hashlib.blake2b(_encode(parts).encode(), digest_size=16).hexdigest()


def group_key(cells: list[Any]) -> str:
    return identity(list(map(value_text, cells)))


def seed_of(*parts: Any) -> int:
    return int(identity(*parts), 16) % SPREADSHEET_SEEDS
