"""Reading a recipe's batch: the rows that each step kept or rejected, and a comparison's report."""

import json
from collections.abc import Iterator
from typing import Any

from typing_extensions import TypedDict

from promptmill.core.outcomes import RequestError
from promptmill.core.records import Batch, EndedRow, Json
from promptmill.core.validation import shown
from promptmill.ledger import recipe_rows
from promptmill.ledger.database import Database
from promptmill.pipeline.comparison import COLUMNS, Comparison
from promptmill.pipeline.judging import JUDGED_COLUMNS
from promptmill.pipeline.rows import clipped
from promptmill.pipeline.scores import Scores, scores_of
from promptmill.pipeline.spec import OUTPUT, stored_recipe
from promptmill.pipeline.templates.template import ACCEPTED_EARLIER
from promptmill.pipeline.translation import given_fields

_REMARKS = {
    "cut_off": "reached `dataset.max_tokens`, and may have been cut off",
    "closed_early": "had to be closed early to fit `dataset.max_tokens`",
    "chopped": "ran up to a `maxLength` of the schema",
    "missing_value": "lacked a value",
    "truncated": "had a truncated prompt",
    "low_mass": "got a label that the model would hardly have written; ask for the labels by name, and nothing else",
    "no_confidence": "got a label without a confidence, as the provider gave no log-probabilities",
    "empty_cell": "had an empty cell in the prompt",
    "empty_answer": "got an empty answer",
}


class Refusal(TypedDict):
    step: str
    reason: str
    detail: str | None


class StepRow(TypedDict):
    cursor: int
    input_row: int | None  # from 0
    cells: Json
    rejection: Refusal | None  # of a kept row, by a later step


class StepRows(TypedDict):
    object: str
    data: list[StepRow]
    has_more: bool


class ComparedSide(TypedDict):
    name: str
    model: str
    settings: Json  # those in which the sides differ
    failed_rows: int


class ComparisonReport(Scores):
    status: str
    input_rows: int  # from which `rows` were drawn
    sides: list[ComparedSide]
    notices: list[str]


def step_rows(
    database: Database, batch: Batch, step: str | None, rejected: bool, after: int | None, limit: int
) -> StepRows:
    """Without a step, the dataset's rows or all the rejected ones. Raises RequestError."""
    named = stored_recipe(batch.recipe).named_steps
    names = [one.name for one in named]
    if step is not None and step not in names:
        message = f"The recipe has no step {shown(step)}. It has {', '.join(names)}."
        raise RequestError(message, param="step", code="invalid_value")
    number = None if step is None else names.index(step)
    columns = None
    if number is not None:
        made = (str(use.column) for one in named[: number + 1] for use in one.step.writes())
        columns = [*(batch.input_summary or {}).get("columns", ()), *made]
    positions = range(0 if after is None else after + 1, batch.tally.judged if batch.tally else 0)
    with database.read() as connection:
        found = recipe_rows.page(connection, batch.id, positions, number, rejected=rejected, limit=limit + 1)
    data = [_step_row(position, row, columns, [*names, OUTPUT]) for position, row in found[:limit]]
    return {"object": "list", "data": data, "has_more": len(found) > limit}


def _step_row(position: int, row: EndedRow, columns: list[str] | None, steps: list[str]) -> StepRow:
    cells = json.loads(row.line)
    if columns is not None:
        cells |= json.loads(row.unwritten or "{}")
        cells = {name: cells[name] for name in columns if name in cells}
    rejection = (
        Refusal(step=steps[row.stop_step], reason=row.reason or "", detail=row.detail) if row.is_rejected else None
    )
    return {"cursor": position, "input_row": row.input_row, "cells": clipped(cells), "rejection": rejection}


def comparison_report(database: Database, batch: Batch) -> ComparisonReport:
    """Of the rows that both sides have answered so far."""
    state, source = batch.recipe_state or {}, batch.input_summary or {}
    comparison = Comparison.model_validate(state["compare"], context=ACCEPTED_EARLIER)
    stop = batch.tally.judged if batch.tally else 0
    written = (row for row in recipe_rows.in_order(database, batch.id, stop) if not row.is_rejected)
    found = scores_of(comparison, ((row.input_row, json.loads(row.line)) for row in written))
    steps = state.get("steps") or [{"failed": {}}] * len(comparison.sides)
    sides: list[ComparedSide] = [
        {
            "name": name.upper(),
            "model": spec.model or (batch.recipe or {})["model"],
            "settings": {field: given_fields(spec).get(field) for field in comparison.differences if field != "model"},
            "failed_rows": sum(step["failed"].values()),
        }
        for (name, spec), step in zip(comparison.sides.items(), steps, strict=False)
    ]
    notices = [*_prompt_notices(comparison), *_notices(state, found)]
    return {**found, "status": batch.status, "input_rows": source.get("rows", 0), "sides": sides, "notices": notices}


def _prompt_notices(comparison: Comparison) -> list[str]:
    try:
        return list(dict.fromkeys(comparison.notices()))
    except ValueError:  # a template that was accepted then, and is not today
        return []


def _notices(state: dict[str, Any], found: Scores) -> Iterator[str]:
    for side, step in zip("AB", state.get("steps", ()), strict=False):
        for remark, rows in step["remarks"].items():
            yield f"On side {side}, {_rows(rows)} {_REMARKS[remark]}."
    of_judge = state.get("steps", [])[len(COLUMNS) :]
    for remark in ("truncated", "low_mass"):
        if rows := max((step["remarks"].get(remark, 0) for step in of_judge), default=0):
            yield f"With the judge, {_rows(rows)} {_REMARKS[remark].partition(';')[0]}."
    for error in state.get("errors", ()):
        (place, _, step), counted = error["first"].rpartition(","), ", which count as wrong" * bool(found["scores"])
        what = (
            "The judge failed on some rows" if step.endswith(JUDGED_COLUMNS) else f"There are failed answers{counted}"
        )
        yield f"{what}. The first with {error['code']} is at {place or step}: {error['example']}"
    if rows := found["unmatched_rows"]:
        yield f"Left out of the accuracy: {_rows(rows)} whose known answer is none of the labels."


def _rows(count: int) -> str:
    return f"{count:,} row{'s' * (count != 1)}"
