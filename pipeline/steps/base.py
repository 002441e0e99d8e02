"""What all steps share. A step holds its fields as the user wrote them, and runs as one or more operations.

An operation is a generator. It yields, in any order:

- a Cell, or a list of them, and is sent the Answer or Answers;
- a Wait, and goes on when the rows ahead have got that far;
- a Child, which goes on to the next operation ahead of whatever is yielded later;
- None, when it has worked for long and has nothing yet.

A row operation may end by yielding its own row instead of children, changed or `rejected`. A RowError rejects it too.
A table operation yields any rows: those of its table, or new ones. After a kill it runs again from its table.
"""

from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Protocol

from pydantic import Field

from promptmill.core.fields import FilledText, Strict
from promptmill.files.records import column_key
from promptmill.pipeline.cells import Cell
from promptmill.pipeline.labels.trial import TrialReport
from promptmill.pipeline.memory import Journal
from promptmill.pipeline.other_files import FileUse
from promptmill.pipeline.rows import Child, Row
from promptmill.pipeline.tables import Table
from promptmill.pipeline.templates.template import Template


class Wait(Enum):
    """Rows are answered in any order. Whatever depends on earlier rows comes after one of these."""

    OTHERS_MOVED = "the rows behind have had their turn, so that many can be worked on at once; it orders nothing"
    EARLIER_BEGUN = "each earlier row is past this same wait, or has left the operation"
    EARLIER_LEFT = "each earlier row has left the operation"
    EARLIER_ENDED = "each earlier row has been written, rejected or put in a table"


Run = Generator[Row | Child | Cell | list[Cell] | Wait | None, Any, None]
RowOperation = Callable[[Row], Run]


class TableOperation(NamedTuple):
    run: Callable[[Table], Run]


Operation = RowOperation | TableOperation


class Report(Protocol):
    """Sums up what a step notes on its rows, such as their labels. Its `state` is stored with the checkpoint."""

    def add(self, note: Any) -> None: ...
    def state(self) -> dict[str, Any]: ...
    def summary(self) -> Any: ...


@dataclass(frozen=True)
class Context:
    """What one step needs from the recipe and from the service."""

    seed: int
    model: str
    encoder: str
    defaults: dict[str, Any]
    keeps_cut_off: bool
    has_decimal_commas: bool  # as a file with semicolons has
    earlier_steps: list["Step"]
    read_later: list[str] | None  # the columns that later steps read; None if one takes the whole row
    is_wanted: Callable[[str], bool]  # whether a later step or the output reads the column
    journal: Callable[[str], Journal]  # by a name that is the step's own
    variant_of: Callable[[str], str]  # one name for all about a model's workers that decides an answer
    count_tokens: Callable[[str, str], int]  # of a model and a text; see `Step.counts_tokens`
    context_tokens: Callable[[str], int]  # of a model
    remembered: Callable[[str, Callable[[], Any]], Any]  # a slow function's value, kept with the cells under a key
    read_file: Callable[[FileUse], Iterable[Any]]  # one of `Step.other_files`
    limit: Callable[[Callable[[Row], bool]], list[RowOperation]]  # for a dry run: lets only a few such rows through
    before_models: Callable[[RowOperation], None]  # puts a check ahead of the recipe's first model; see `once`
    note_trial: Callable[[TrialReport], None]  # for the manifest
    early_rows: Callable[[list[str]], Iterator[Row]]  # as far as they get with no model, if that makes these columns

    def template(self, source: str) -> Template:
        return Template(source, decimal_comma=self.has_decimal_commas)


class Use(NamedTuple):
    field: str  # its path within the step
    column: str | None  # None is the whole row
    is_optional: bool = False


class Needed(NamedTuple):
    """An encoder that a step sends cells to."""

    model: str
    use: Literal["vectors", "scores"]
    field: str | None  # the step's own that names it, if one does


class Step(Strict):
    keeps_cells: ClassVar[bool] = True  # each row that it makes has the cells of a row that it took

    def reads(self) -> Iterator[Use]:
        return iter(())

    def writes(self) -> Iterator[Use]:
        return iter(())

    def columns_kept(self) -> list[str] | None:
        """Of those before it. None is all."""
        return None

    def templates(self) -> Iterator[tuple[str, str]]:
        """Those that become text for a model or a dataset, each with its field."""
        return iter(())

    def operations(self, context: Context) -> list[Operation]:
        raise NotImplementedError

    def asks(self, default_model: str) -> list[str]:
        """The language models that it sends cells to."""
        return []

    def encoders(self, default_encoder: str) -> list[Needed]:
        return []

    def other_files(self) -> Iterator[FileUse]:
        return iter(())

    @property
    def has_cells(self) -> bool:
        return bool(self.asks("") or self.encoders(""))

    def counts_tokens(self, default_model: str) -> list[str]:
        """The models whose tokenizers it needs."""
        return []

    def functions(self) -> Iterator[tuple[str, str]]:
        """The names of the user's functions that it calls, each with its field."""
        return iter(())

    def draws(self, defaults: dict[str, Any]) -> bool:
        """Whether another round could give other rows."""
        return False

    def generates(self) -> list[str]:
        """The columns that hold what a model wrote. Rows that are alike in all such count once towards a target."""
        return []

    def rows_made(self) -> int | None:
        """Of each row that it takes. None if that depends on the row."""
        return None

    def values_of(self, column: str) -> list[Any] | None:
        """All that a column of its own can hold, if they are known."""
        return None

    def report(self, state: dict[str, Any] | None) -> Report | None:
        """`state` is the report's own, from the checkpoint."""
        return None

    def fault_at_end(self, remarks: dict[str, int], written: Collection[str] | None) -> str | None:
        """Why the finished dataset will not do. `written` has the values of `split_by`, if that is its column."""
        return None


def once(work: Callable[[], Run]) -> RowOperation:
    """Holds every row until the work is done. It is done again after a kill, so no row accounts for its cells."""
    is_done = False

    def run(row: Row) -> Run:
        nonlocal is_done
        if not is_done:
            yield Wait.EARLIER_LEFT
        if not is_done:
            notes = list(row.notes)
            yield from work()
            row.notes, is_done = notes, True
        yield row

    return run


def uses(field: str, template: Template) -> Iterator[Use]:
    yield from (Use(field, name, name in template.optional) for name in template.columns)
    if template.reads_whole_row:
        yield Use(field, None)


def are_skipped(row: Row, columns: list[str]) -> bool:
    return bool(row.skipped and columns) and row.skipped.issuperset(map(column_key, columns))


def skip(row: Row, columns: list[str]) -> Row:
    """It passes with these columns empty, and so passes every later step that reads no other."""
    row.cells |= dict.fromkeys(columns)
    row.skipped |= frozenset(map(column_key, columns))
    return row


Name = Annotated[FilledText, Field(max_length=200)]
