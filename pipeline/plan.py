"""A recipe's steps as one list of operations, and what a row needs to carry through them."""

import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import Any

from promptmill.core.encoder_requests import DEFAULT_ENCODER
from promptmill.files.records import InputError, column_key
from promptmill.files.writer import cell_text
from promptmill.pipeline.dry_run import Gates
from promptmill.pipeline.labels.trial import TrialReport
from promptmill.pipeline.memory import Blocks, Journal
from promptmill.pipeline.other_files import FileUse
from promptmill.pipeline.rows import BAD_ROW, EMPTY, READABLE_CHARS, Cells, Child, Large, Row, identity
from promptmill.pipeline.spec import OUTPUT, Recipe
from promptmill.pipeline.spot_check import cells_before, only_chosen, outlining, tracing
from promptmill.pipeline.steps.base import Context, Operation, RowOperation, Step, TableOperation
from promptmill.pipeline.templates.columns import RowError

_SHORT_CHARS = 200  # of a large cell, to show what a rejected row was about
_LARGE_CHARS = 8192


def _no_other_file(use: FileUse) -> Iterable[Any]:
    raise InputError(f"the file {use.file} is not at hand")


@dataclass(frozen=True)
class Environment:
    """What a recipe needs from whoever runs it."""

    input_rows: Callable[[int], Iterator[Row]]  # from the row of this number on
    has_input: bool
    has_decimal_commas: bool
    max_rows: int
    blocks: Blocks
    variant_of: Callable[[str], str] = str
    count_tokens: Callable[[str, str], int] = lambda model, text: len(text.split())
    remembered: Callable[[str, Callable[[], Any]], Any] = lambda key, compute: compute()
    read_file: Callable[[FileUse], Iterable[Any]] = _no_other_file
    context_tokens: Callable[[str], int] = lambda model: sys.maxsize


class Plan:
    def __init__(self, recipe: Recipe, environment: Environment, *, remembers: bool = True) -> None:
        """Without `remembers`, its operations start from nothing and store nothing."""
        self.recipe, self.environment, self._remembers = recipe, environment, remembers
        self.steps = [named.step for named in recipe.named_steps if named.name != OUTPUT]
        self.names = [*(named.name for named in recipe.named_steps if named.name != OUTPUT), OUTPUT]
        self.journals: dict[str, Journal] = {}
        self.operations: list[Operation] = []
        self.step_of: list[int] = []  # by operation, and for the end
        self.trials: dict[str, TrialReport] = {}  # by step
        self._checks: list[RowOperation] = []
        reads = [_columns_read(step) for step in self.steps]
        self._read_from = [_united(reads[index:]) for index in range(len(reads) + 1)]
        written = _columns_read(recipe.selection) if recipe.selection else None
        written = _united([written, [recipe.balance] if recipe.balance else [], self.generated_columns])
        self._wanted_from = [_keys(_united([read, written])) for read in self._read_from]
        self._read_by = list(map(_keys, reads))
        gates, running = Gates(recipe.dry_run_rows), len(recipe.running_steps)
        asking = next((index for index, step in enumerate(self.steps) if step.has_cells), len(self.steps))
        for index, step in enumerate(self.steps):
            own: list[Operation] = (
                step.operations(self._context(index, gates)) if index < running else [outlining(self._known(index))]
            )
            if index == asking:
                self._trace(own, index)
            self.operations += own
            self.step_of += [index] * len(own)
            if any(isinstance(operation, TableOperation) for operation in own):
                gates = Gates(recipe.dry_run_rows)
        self.step_of.append(len(self.steps))
        first = self.first_asking = self.step_of.index(asking)  # an operation, or the end
        if asking < len(self.steps):
            self.operations[first:first], self.step_of[first:first] = self._checks, [asking] * len(self._checks)
        tables = [index for index, operation in enumerate(self.operations) if isinstance(operation, TableOperation)]
        # A segment takes rows from the input or a table operation, through row operations, to a table or the end.
        self.segments = [range(a + 1, b) for a, b in zip([-1, *tables], [*tables, len(self.operations)], strict=True)]

    @property
    def generated_columns(self) -> list[str]:
        return [column for step in self.steps for column in step.generates()] if self.recipe.target else []

    def read_from(self, operation: int) -> list[str] | None:
        """By its step and the later ones. None is every column."""
        return self._read_from[self.step_of[operation]]

    def child(self, parent: Row, index: int, child: Child) -> Row:
        """Children share their parent's cells."""
        if index == 0 and _may_have_long_cells(parent):
            self._lighten(parent)
        sample = parent.sample if child.sample is None else child.sample
        cells, place, operation = parent.cells | child.cells, (*parent.place, index), parent.operation + 1
        if child.is_only:
            parent.cells, parent.sample, parent.place, parent.operation = cells, sample, place, operation
            return parent
        notes, parent.notes = parent.notes, []
        row = Row(cells, parent.origin, parent.round, sample, None, parent.flaws, parent.skipped, parent.private, notes)
        row.place, row.rank, row.operation, row.large = place, parent.rank, operation, parent.large
        if index == 0:
            row.counted_from, row.listed_from, row.chars = parent.counted_from, parent.listed_from, parent.chars
        else:
            row.counted_from = row.listed_from = operation
        return row

    def through(self, row: Row, stop: int, splits: str = "") -> Iterator[tuple[Row, str]]:
        """Runs operations that ask nothing, up to `stop`.

        `splits` has the row's number among its siblings, and the operation after the split, for each split.
        """
        while not row.rejection and row.operation < stop:
            operation, children, is_passed = self.operations[row.operation], 0, False
            assert not isinstance(operation, TableOperation)
            try:
                for item in operation(row):
                    is_passed = item is row
                    if isinstance(item, Child):
                        child, children = self.child(row, children, item), children + 1
                        yield from self.through(child, stop, f"{splits} {children}:{child.operation}")
            except RowError as error:
                is_passed = bool(row.rejected(BAD_ROW, str(error)))
            if children and not is_passed:
                return
            row.operation += not (row if is_passed else row.rejected(EMPTY)).rejection
        yield row, splits

    def _trace(self, operations: list[Operation], step: int) -> None:
        """At the last of the step's operations before any table, where each of a row's `samples` is a row."""
        *_, (at, asking) = enumerate(takewhile(lambda own: not isinstance(own, TableOperation), operations))
        assert not isinstance(asking, TableOperation)
        check = self.recipe.spot_check
        operations[at] = tracing(only_chosen(check, asking, self._known(step)) if check else asking)

    def _known(self, step: int) -> Callable[[Row], Cells]:
        output = self.recipe.selection
        return cells_before(self.steps[step:], output.written_columns if output else None)

    def _early_rows(self, step: int, columns: list[str]) -> Iterator[Row]:
        recipe, stop = self.recipe, min(self.step_of.index(step), self.first_asking, self.segments[0].stop)
        passed, ahead = self.steps[: self.step_of[stop]], self.steps[self.step_of[stop] : step]
        made_later = {column_key(str(use.column)) for one in ahead for use in one.writes()}
        has_other_rounds = recipe.target and any(one.draws(recipe.sampling_defaults) for one in passed)
        if not has_other_rounds and made_later.isdisjoint(map(column_key, columns)):
            plan = Plan(recipe, self.environment, remembers=False)
            yield from (row for first in self.environment.input_rows(0) for row, _ in plan.through(first, stop))

    def _lighten(self, row: Row) -> None:
        """Or every piece of a document would be stored with the whole of it."""
        step = self.step_of[row.operation]
        wanted, read_here = self._wanted_from[self.step_of[row.operation + 1]], self._read_by[step] or set()
        large, cells = {}, {}
        for name, cell in row.cells.items():
            known = row.large.get(name) if row.large else None
            text = known.beginning if known else cell_text(cell) if isinstance(cell, str | list | dict) else ""
            if wanted is None or column_key(name) in wanted:
                if known or len(text) > _LARGE_CHARS:
                    large[name] = known or Large(identity(cell), f"{text[:_SHORT_CHARS]}…")
                cells[name] = cell
            elif column_key(name) not in read_here or len(text) <= _SHORT_CHARS:  # or else the children replace it
                cells[name] = text if known else f"{text[:READABLE_CHARS]}…" if len(text) > READABLE_CHARS else cell
        row.cells, row.large = cells, large or None

    def _context(self, index: int, gates: Gates) -> Context:
        recipe, environment, wanted = self.recipe, self.environment, self._wanted_from[index + 1]
        return Context(
            seed=recipe.seed,
            model=recipe.model or "",
            encoder=recipe.encoder or DEFAULT_ENCODER,
            defaults=recipe.sampling_defaults,
            keeps_cut_off=recipe.keep_cut_off,
            has_decimal_commas=environment.has_decimal_commas,
            earlier_steps=self.steps[:index],
            read_later=self._read_from[index + 1],
            is_wanted=lambda column: wanted is None or column_key(column) in wanted,
            journal=partial(self.journal, self.names[index]),
            variant_of=environment.variant_of,
            count_tokens=environment.count_tokens,
            context_tokens=environment.context_tokens,
            remembered=environment.remembered,
            read_file=environment.read_file,
            limit=gates.limit,
            before_models=self._checks.append,
            note_trial=partial(self.trials.__setitem__, self.names[index]),
            early_rows=partial(self._early_rows, index),
        )

    def journal(self, step: str, purpose: str) -> Journal:
        name = f"{purpose} of {step}"
        self.journals[name] = Journal(self.environment.blocks(name) if self._remembers else None)
        return self.journals[name]


def _may_have_long_cells(row: Row) -> bool:
    for cell in row.cells.values():
        if len(cell) > _SHORT_CHARS if type(cell) is str else isinstance(cell, (list, dict)):
            return True
    return False


def _columns_read(step: Step) -> list[str] | None:
    columns = [use.column for use in step.reads()]
    return None if None in columns else list(map(str, columns))


def _united(lists: list[list[str] | None]) -> list[str] | None:
    return None if None in lists else sorted({column for columns in lists for column in columns or ()})


def _keys(columns: list[str] | None) -> set[str] | None:
    return None if columns is None else set(map(column_key, columns))
