"""A spot check makes only some of a dataset's rows. The others go as far as their seeds, which count equal prompts."""

from collections.abc import Callable
from itertools import accumulate
from typing import Literal

from pydantic import Field

from promptmill.core.fields import Strict
from promptmill.files.records import column_key
from promptmill.pipeline.cells import Cell
from promptmill.pipeline.conversations import conversation_of
from promptmill.pipeline.dataset import Count
from promptmill.pipeline.lineages import LINEAGE, lineage_of
from promptmill.pipeline.rows import NOT_TRIED, Cells, Rejection, Row
from promptmill.pipeline.steps.base import RowOperation, Run, Step, Wait
from promptmill.pipeline.templates.columns import Columns

OUTLINED = "outlined"  # the reason of a row that was stopped, with the cells that it had. Its detail is its lineage.


class SpotCheck(Strict):
    lineages: list[str] | None = Field(None, description="Of the rows to make, or of their ancestors. Default: all.")
    rounds: Count = Field(1, description="How often to go round the input, whatever the target.")
    outline: Literal["cells", "messages"] | None = Field(None, description="What to keep of the other rows.")
    steps: Count | None = Field(None, description="Outline every row after this many steps.")


def tracing(operation: RowOperation) -> RowOperation:
    def run(row: Row) -> Run:
        row.private = row.private | {LINEAGE: lineage_of(row)}
        return operation(row)

    return run


def only_chosen(check: SpotCheck, operation: RowOperation, known_cells: Callable[[Row], Cells]) -> RowOperation:
    """`operation` is the first that asks for a row's own cell."""
    chosen = None if check.lineages is None else set(check.lineages)

    def pass_over(row: Row) -> Run:
        item = None
        for item in operation(row):
            if not isinstance(item, Wait):
                break
            yield item
        if check.outline:
            yield _outlined(row, known_cells(row) if check.outline == "cells" else _asked(item))
        else:
            yield row.rejected(NOT_TRIED)

    def run(row: Row) -> Run:
        ancestors = accumulate(row.private[LINEAGE].split("."), "{}.{}".format)
        return pass_over(row) if chosen is not None and chosen.isdisjoint(ancestors) else operation(row)

    return run


def outlining(known_cells: Callable[[Row], Cells]) -> RowOperation:
    def run(row: Row) -> Run:
        yield _outlined(row, known_cells(row))

    return run


def cells_before(later_steps: list[Step], written: list[str] | None) -> Callable[[Row], Cells]:
    """Those that are written, and that none of the steps makes. None is every column."""
    later = {column_key(str(use.column)) for step in later_steps for use in step.writes()}

    def known_cells(row: Row) -> Cells:
        cells = row.cells if written is None else {name: Columns(row.cells).get(name) for name in written}
        return {name: cell for name, cell in cells.items() if column_key(name) not in later}

    return known_cells


def _outlined(row: Row, cells: Cells) -> Row:
    row.cells, row.large, row.rejection = cells, None, Rejection(OUTLINED, note=row.private.get(LINEAGE))
    return row


def _asked(item: object) -> Cells:
    """The turns of its conversation that come before the answer. Only a worker can spell out token ids."""
    if not isinstance(item, Cell) or isinstance(item.request.get("prompt"), list):
        return {}
    return {"messages": conversation_of(item.request, None, "", None)["messages"][:-1]}
