"""From the rows of a table to typed records."""

import re
from collections.abc import Callable, Iterator
from dataclasses import fields
from functools import cache
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import ColumnElement, Connection, Select, Table, select

from promptmill.core.outcomes import RequestError
from promptmill.core.validation import shown
from promptmill.ledger.columns import NOW

Record = TypeVar("Record")
_ID = re.compile("[a-z]+[-_][0-9a-f]{26}")


class Span(NamedTuple):
    """Part of a list, in the order of creation."""

    after_id: str | None
    limit: int
    ascending: bool


@cache
def selecting(record: Any, table: Table) -> Select[Any]:
    return select(*(NOW if field.name == "now" else table.c[field.name] for field in fields(record)))


def read(connection: Connection, record: Callable[..., Record], query: Select[Any], **parameters: Any) -> list[Record]:
    """`query` comes from `selecting`."""
    return [record(*row) for row in connection.execute(query, parameters)]


def read_first(
    connection: Connection, record: Callable[..., Record], query: Select[Any], **parameters: Any
) -> Record | None:
    return next(iter(read(connection, record, query, **parameters)), None)


def in_groups(keys: list[str]) -> Iterator[list[str]]:
    """Each short enough for one statement."""
    return (keys[start : start + 500] for start in range(0, len(keys), 500))


def within(connection: Connection, query: Select[Any], table: Table, span: Span) -> Select[Any]:
    query = query.order_by(table.c.number if span.ascending else table.c.number.desc()).limit(span.limit)
    return query.where(_beyond(connection, table, span.after_id, span.ascending)) if span.after_id else query


def _beyond(connection: Connection, table: Table, after: str, ascending: bool) -> ColumnElement[bool]:
    number: int | None = connection.scalar(select(table.c.number).where(table.c.id == after))
    if number is not None:
        return table.c.number > number if ascending else table.c.number < number
    # A loop that deletes what it lists asks for the page after a deleted object. Ids sort by time too.
    if not _ID.fullmatch(after):
        message = f"`after` must be an id from this list, not {shown(after)}."
        raise RequestError(message, param="after", code="invalid_value")
    return table.c.id > after if ascending else table.c.id < after
