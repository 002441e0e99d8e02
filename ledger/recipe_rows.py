"""The rows that have reached the end of a recipe or were rejected, numbered in the order in which they are written."""

import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, delete, insert, select

from promptmill.core.records import Json
from promptmill.ledger.database import Database
from promptmill.ledger.tables import recipe_rows

_PAGE_ROWS = 500
_IN_RANGE = (
    recipe_rows.c.batch_id == bindparam("batch"),
    recipe_rows.c.position >= bindparam("start"),
    recipe_rows.c.position < bindparam("stop"),
)
_PAGE = (
    select(recipe_rows.c.input_row, recipe_rows.c.line)
    .where(*_IN_RANGE, recipe_rows.c.is_rejected == bindparam("rejected"))
    .order_by(recipe_rows.c.position)
)


class EndedRow(NamedTuple):
    is_rejected: bool
    input_row: int | None
    line: str  # JSON, made before the transaction
    first_step: int  # it counts among the rows that left each step from this one
    stop_step: int  # up to this one, which rejected it or is past the last
    unwritten: str | None  # JSON


class StoredRow(NamedTuple):
    position: int
    is_rejected: bool
    input_row: int | None
    line: Json
    unwritten: Json


def put(connection: Connection, batch_id: str, start: int, rows: Sequence[EndedRow]) -> None:
    """After a retry, these take the place of the rows from before it."""
    connection.execute(
        delete(recipe_rows).where(*_IN_RANGE), {"batch": batch_id, "start": start, "stop": start + len(rows)}
    )
    new = [{"batch_id": batch_id, "position": position, **row._asdict()} for position, row in enumerate(rows, start)]
    connection.execute(insert(recipe_rows), new)


def in_order(database: Database, batch_id: str, stop: int, *, rejected: bool) -> Iterator[tuple[int | None, Json]]:
    """Each with its input row. Holds no connection between pages."""
    for start in range(0, stop, _PAGE_ROWS):
        page = {"batch": batch_id, "start": start, "stop": min(stop, start + _PAGE_ROWS), "rejected": rejected}
        with database.read() as connection:
            lines = connection.execute(_PAGE, page).all()
        yield from ((input_row, json.loads(line)) for input_row, line in lines)


def page(
    connection: Connection, batch_id: str, positions: range, step: int | None, *, rejected: bool, limit: int
) -> list[StoredRow]:
    """The rows that a step kept or rejected. Without a step, those that were written or that any step rejected."""
    row = recipe_rows.c
    if step is None:
        wanted = [row.is_rejected == rejected]
    else:
        wanted = [row.stop_step == step] if rejected else [row.first_step <= step, row.stop_step > step]
    query = select(*row[StoredRow._fields]).where(*_IN_RANGE, *wanted).order_by(row.position).limit(limit)
    found = connection.execute(query, {"batch": batch_id, "start": positions.start, "stop": positions.stop})
    return [
        StoredRow(position, is_rejected, input_row, json.loads(line), json.loads(unwritten or "{}"))
        for position, is_rejected, input_row, line, unwritten in found
    ]


def remove_some(connection: Connection, batch_id: str, most_rows: int) -> bool:
    """Whether there were any."""
    of_batch = recipe_rows.c.batch_id == batch_id
    some = select(recipe_rows.c.position).where(of_batch).limit(most_rows).correlate(None)
    return bool(connection.execute(delete(recipe_rows).where(of_batch, recipe_rows.c.position.in_(some))).rowcount)
