"""The rows that enter a recipe."""

import heapq
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from promptmill.core.outcomes import RequestError
from promptmill.core.requests import CONSTRAINTS, JobRequest
from promptmill.core.validation import validate
from promptmill.files.reader import read_records
from promptmill.files.records import BadLine, OverLimit, Reading, Record, column_key
from promptmill.pipeline.dataset import InputSpec
from promptmill.pipeline.memory import Counts, Journal
from promptmill.pipeline.patterns import check_constraint
from promptmill.pipeline.prompts import Prompt, Prompts
from promptmill.pipeline.row_settings import ADVICE, refuse_likely_data
from promptmill.pipeline.rows import Origin, Row, identity
from promptmill.pipeline.spec import Recipe
from promptmill.pipeline.steps.asking import Asking
from promptmill.pipeline.templates.columns import Columns, RowError, is_blank
from promptmill.pipeline.templates.template import TooMuchWork

_MOST_COSTLY_ROWS = 100  # a check of many more would take long


class Asked(NamedTuple):
    """What a leading step asks about a row, apart from the seed."""

    prompt: Prompt
    request: JobRequest
    answers: int


Entry = tuple[Record | None, BadLine | None, Asked | None]  # it has no record if its line cannot be read


def reading_for(recipe: Recipe) -> Reading:
    names, optional = recipe.columns_read(), recipe.columns_read(optional=True) or []
    step, text_column = recipe.leading_step, names[0] if names else "text"
    if step:  # a line of plain text is its prompt, whatever else it reads
        columns = Prompts(step, {}).columns
        names, text_column = [*columns, *(names or ())], columns[0] if len(columns) == 1 else "prompt"
    reading = (recipe.input or InputSpec()).reading(frozenset(map(column_key, names or ())), text_column)
    reading.may_use = frozenset(map(column_key, optional))
    reading.wants_all = recipe.columns_read() is None or not (recipe.output or step)
    return reading


def entries(recipe: Recipe, path: Path, filename: str, reading: Reading, *, asks: bool = True) -> Iterator[Entry]:
    """Up to the limit. With `asks`, a row of which the leading step can make no request is a bad line too."""
    spec, step, counted = recipe.input or InputSpec(), recipe.leading_step if asks else None, 0
    prompts, costly_rows, limit = None, 0, spec.limit
    for record in read_records(path, filename, reading):
        fault, asked = record if isinstance(record, BadLine) else None, None
        if step and isinstance(record, Record):
            prompts = prompts or Prompts(step, step.settings(recipe.sampling_defaults), reading.separator == ";")
            try:
                asked = asked_of(step, prompts, record)
            except RowError as error:
                fault = BadLine.of(error, record.line)
                if (costly_rows := costly_rows + isinstance(error, TooMuchWork)) > _MOST_COSTLY_ROWS:
                    raise OverLimit(
                        f"the template takes too many operations on over {_MOST_COSTLY_ROWS} rows"
                    ) from None
        yield record if isinstance(record, Record) else None, fault, asked
        counted += not (fault and spec.skip_invalid)
        if counted == limit:
            return


def asked_of(step: Asking, prompts: Prompts, record: Record) -> Asked:
    """Raises RowError, or InputError where the whole file is at fault."""
    prompt = prompts.make(record.fields)
    if step.settings_from_columns != "force":
        refuse_likely_data(prompt.own_settings, record.line)
    try:
        request = validate(JobRequest, prompt.request)
        if prompt.own_settings.keys() & CONSTRAINTS or "tools" in prompt.shown:
            check_constraint(request)
    except RequestError as error:
        message = f"{error.message} {ADVICE}" if error.param in prompt.own_settings else error.message
        raise RowError(message, code=error.code, param=error.param) from None
    except ValueError as error:
        raise RowError(str(error)) from None
    return Asked(prompt, request, prompt.samples or getattr(step, "samples", 1))


def input_rows(recipe: Recipe, path: Path | None, filename: str, has_bad_lines: bool, start: int = 0) -> Iterator[Row]:
    """From the row with the number `start` on. Without a file, one empty row, from which `sample` makes the others."""
    if path is None:
        yield from [Row({})][start:]
        return

    def valid() -> Iterator[tuple[int, Record]]:
        found = enumerate(entries(recipe, path, filename, reading_for(recipe), asks=has_bad_lines))
        return ((position, record) for position, (record, fault, _) in found if record and not fault)

    drawn = _drawn(recipe, valid()) if recipe.draw else None
    taken = valid() if drawn is None else (entry for entry in valid() if entry[0] in drawn)
    for number, (position, (line, cells)) in islice(enumerate(taken), start, None):
        yield Row(cells, Origin(position, number, line), chars=len(str(cells)))


def _drawn(recipe: Recipe, records: Iterator[tuple[int, Record]]) -> set[int]:
    """Their positions. They are chosen by content, so a larger draw holds a smaller one, whose cells are cached."""
    copies, row = Counts(Journal()), Row({})

    def key(entry: tuple[int, Record]) -> tuple[bool, str]:
        content = identity(cells := entry[1].fields)
        content = identity(content, "copy", copy) if (copy := copies.earlier(row, content)) else content
        return bool(recipe.draw_first and is_blank(Columns(cells).get(recipe.draw_first))), identity(
            recipe.seed, content
        )

    return {position for position, _ in heapq.nsmallest(recipe.draw or 0, records, key=key)}
