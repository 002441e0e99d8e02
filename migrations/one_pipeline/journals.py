"""What a recipe's operations remember of its ended rows. 0.2.0 learnt that anew by running them all again."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from promptmill.migrations.one_pipeline.storage import ENDED_ROW, Batch, Json, Storage, cells_of
from promptmill.pipeline.checks import with_calls
from promptmill.pipeline.ending import generated_value, substance
from promptmill.pipeline.spec import OUTPUT, Recipe
from promptmill.pipeline.steps.distinct import AN_EARLIER_ROW, Distinct
from promptmill.pipeline.steps.generate import Generate
from promptmill.pipeline.templates.columns import ABSENT, find_cell


class Boundary(NamedTuple):
    """Later input rows run again. So does the last row's ancestor, which must not seem to repeat itself."""

    input_row: int  # of the last row that has ended in order
    last_split: int  # the step that made that row of its parent


def write_journals(storage: Storage, batch: Batch, recipe: Recipe, rows: int, boundary: Boundary | None = None) -> None:
    def write(journal: str, step: int, value_of: Callable[[Json], Any]) -> None:
        values = map(value_of, _passed(storage, rows, step, boundary))
        storage.remember(batch.retries, journal, (value for value in values if value is not ABSENT))

    for index, (name, _, step) in enumerate(recipe.named_steps):
        if isinstance(step, Distinct):
            write(f"values of {name}", index, partial(_kept_value, step.column))
        elif isinstance(step, Generate) and step.near_duplicates:
            write(f"answers of {name}", index, partial(_answer, step))
    if recipe.target and (generated := [name for named in recipe.named_steps for name in named.step.generates()]):
        write(f"rows of {OUTPUT}", len(recipe.named_steps) - 1, lambda cells: generated_value(cells, generated))


def _passed(storage: Storage, rows: int, step: int, boundary: Boundary | None) -> Iterator[Json]:
    """The cells of the rows that left the step."""
    ancestors: list[Json] = []  # the latest that could be the last row's
    for row in storage.rows("recipe_rows", "position", ENDED_ROW, rows):
        if not row.first_step <= step < row.stop_step or (boundary and row.input_row > boundary.input_row):
            continue
        if boundary and row.input_row == boundary.input_row and step < boundary.last_split:
            yield from ancestors
            ancestors = [cells_of(row)]
        else:
            yield cells_of(row)


def _kept_value(column: str, cells: Json) -> Any:
    """With what names its row, and no vector."""
    return ABSENT if (cell := find_cell(cells, column)) is ABSENT else [cell, AN_EARLIER_ROW, None]


def _answer(step: Generate, cells: Json) -> Any:
    answer, calls = cells.get(step.into), cells.get(step.column("tool_calls"))
    if calls:
        return with_calls(answer or "", calls)
    return ABSENT if answer is None else substance(answer) if step.as_text else answer
