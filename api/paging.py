"""OpenAI's list envelope, and pages that start after an id."""

import re
from collections.abc import Callable
from typing import Any, Generic, Literal, TypeVar

from pydantic import Field
from sqlalchemy import ColumnElement, Connection, Row, Table, select
from typing_extensions import TypedDict

from promptmill.api.errors import ApiError
from promptmill.api.routing import Query
from promptmill.jobs.core.validation import shown

Item = TypeVar("Item")
_ID = re.compile("[a-z]+[-_][0-9a-f]{26}")


class Page(TypedDict, Generic[Item]):
    object: Literal["list"]
    data: list[Item]
    first_id: str | None
    last_id: str | None
    has_more: bool


class Deleted(TypedDict):
    id: str
    object: str
    deleted: bool


class Paging(Query):
    after: str | None = Field(None, description="The id of the last item on the page before.")
    limit: int = Field(20, ge=1, le=100)
    order: Literal["asc", "desc"] = Field("desc", description="By time of creation.")


def page(
    connection: Connection, table: Table, which: ColumnElement[bool], paging: Paging, view: Callable[[Row[Any]], Item]
) -> Page[Item]:
    number, ascending = table.c.number, paging.order == "asc"
    query = select(table).where(which).order_by(number if ascending else number.desc())
    if paging.after:
        query = query.where(_beyond(connection, table, paging.after, ascending))
    found = connection.execute(query.limit(paging.limit + 1)).all()
    listed = found[: paging.limit]
    return {
        "object": "list",
        "data": [view(row) for row in listed],
        "first_id": listed[0].id if listed else None,
        "last_id": listed[-1].id if listed else None,
        "has_more": len(found) > len(listed),
    }


def _beyond(connection: Connection, table: Table, after: str, ascending: bool) -> ColumnElement[bool]:
    number: int | None = connection.scalar(select(table.c.number).where(table.c.id == after))
    if number is not None:
        return table.c.number > number if ascending else table.c.number < number
    # A loop that deletes what it lists asks for the page after a deleted object. Ids sort by time too.
    if not _ID.fullmatch(after):
        raise ApiError(
            400, f"`after` must be an id from this list, not {shown(after)}.", param="after", code="invalid_value"
        )
    return table.c.id > after if ascending else table.c.id < after
