"""The rows that have reached the end of a recipe or were rejected, numbered in the order in which they ended."""

from array import array
from collections.abc import Iterator, Sequence
from itertools import count, repeat
from operator import itemgetter
from typing import Any

from sqlalchemy import Connection, Select, bindparam, delete, func, null, select

from promptmill.core.records import EndedRow, Json
from promptmill.ledger import pages
from promptmill.ledger.columns import StoredBytes
from promptmill.ledger.database import Database
from promptmill.ledger.tables import recipe_rows

_PAGE_ROWS, _LISTED_ROWS = 2000, 500
_ROW = recipe_rows.c
_OF_BATCH = _ROW.batch_id == bindparam("batch")
_IN_RANGE = (_OF_BATCH, _ROW.position >= bindparam("start"), _ROW.position < bindparam("stop"))
_SIZE = StoredBytes(_ROW.line) + func.coalesce(StoredBytes(_ROW.vectors), 0)
_BY_RANK = (_ROW.rank.nulls_first(), _ROW.position)
_AMONG = (_OF_BATCH, _ROW.position.in_(bindparam("positions", expanding=True)))


def put(connection: Connection, batch_id: str, start: int, rows: Sequence[EndedRow]) -> None:
    """After a retry, these take the place of the rows from before it."""
    if rows:
        span = {"batch": batch_id, "start": start, "stop": start + len(rows)}
        connection.execute(delete(recipe_rows).where(*_IN_RANGE), span)
        # Straight to the driver, since SQLAlchemy would spend longer on each row than a recipe without a model does.
        # SQLite's is slow to take a None, and most columns hold nothing else.
        every = zip(EndedRow._fields, zip(*rows, strict=True), strict=True)
        filled = {name: cells for name, cells in every if cells.count(None) < len(rows)}
        marks = ", ".join(["?" if connection.dialect.name == "sqlite" else "%s"] * (2 + len(filled)))
        statement = f"INSERT INTO recipe_rows (batch_id, position, {', '.join(filled)}) VALUES ({marks})"
        connection.exec_driver_sql(statement, list(zip(repeat(batch_id), count(start), *filled.values())))


def in_order(
    database: Database,
    batch_id: str,
    stop: int,
    *,
    were_shuffled: bool = False,
    only_amiss: bool = False,
    unread: tuple[str, ...] = ("conversation", "unwritten"),
) -> Iterator[EndedRow]:
    """In input order, with None for the `unread` columns.

    Those that are amiss are rejected, or have an error or a flaw.
    """
    columns = (null() if name in unread else _ROW[name] for name in EndedRow._fields)
    wanted = [_ROW.reason.is_not(None) | _ROW.flaw.is_not(None)] * only_amiss
    return map(EndedRow._make, _in_order(database, select(*columns), wanted, batch_id, stop, were_shuffled))


def written_lines(database: Database, batch_id: str, stop: int, *, were_shuffled: bool) -> Iterator[str]:
    """In input order."""
    found = _in_order(database, select(_ROW.line), [~_ROW.is_rejected], batch_id, stop, were_shuffled)
    return map(itemgetter(0), found)


def _in_order(
    database: Database, columns: Select[Any], wanted: list[Any], batch_id: str, stop: int, were_shuffled: bool
) -> Iterator[Any]:
    if were_shuffled:
        query = columns.where(*wanted, *_AMONG).order_by(*_BY_RANK)
        parts = _shuffled_back(database, select(_ROW.position, _SIZE).where(*_IN_RANGE, *wanted), batch_id, stop)
    else:
        query = columns.where(*wanted, *_IN_RANGE).order_by(_ROW.position)
        total = select(func.sum(_SIZE)).where(*_IN_RANGE, *wanted)
        parts = _spans(database, total, batch_id, range(stop), _PAGE_ROWS)
    for part in parts:
        with database.read() as connection:
            found = connection.execute(query, part).all()
        yield from found


def _spans(database: Database, total: Select[Any], batch_id: str, positions: range, rows: int) -> Iterator[Json]:
    """Of so many rows each, or of fewer where those would not fit in a page."""
    for start in positions[::rows]:
        own = range(start, min(start + rows, positions.stop))
        with database.read() as connection:
            size_bytes = connection.scalar(total, span := {"batch": batch_id, "start": start, "stop": own.stop}) or 0
        if size_bytes > pages.PAGE_BYTES and len(own) > 1:
            yield from _spans(database, total, batch_id, own, int(len(own) * pages.PAGE_BYTES / size_bytes) or 1)
        elif size_bytes:
            yield span


def _shuffled_back(database: Database, query: "Select[Any, int]", batch_id: str, stop: int) -> Iterator[Json]:
    positions, sizes = array("q"), array("q")
    with database.read() as connection:
        ranked = query.order_by(*_BY_RANK)
        for position, size in connection.execute(ranked, {"batch": batch_id, "start": 0, "stop": stop}):
            positions.append(position)
            sizes.append(size)
    page, page_bytes = list[int](), 0
    for position, size_bytes in zip(positions, sizes, strict=True):
        if page and (len(page) == _LISTED_ROWS or page_bytes + size_bytes > pages.PAGE_BYTES):
            yield {"batch": batch_id, "positions": page}
            page, page_bytes = [], 0
        page.append(position)
        page_bytes += size_bytes
    yield from [{"batch": batch_id, "positions": page}] if page else []


def page(
    connection: Connection, batch_id: str, positions: range, step: int | None, *, rejected: bool, limit: int
) -> list[tuple[int, EndedRow]]:
    """The rows that a step kept or rejected. Without a step, those that were written or that any step rejected."""
    if step is None:
        wanted = [_ROW.is_rejected == rejected]
    else:
        wanted = [_ROW.stop_step == step] if rejected else [_ROW.first_step <= step, _ROW.stop_step > step]
    query = select(_ROW.position, *_ROW[EndedRow._fields]).where(*_IN_RANGE, *wanted).order_by(_ROW.position)
    span = {"batch": batch_id, "start": positions.start, "stop": positions.stop}
    return [(position, EndedRow(*columns)) for position, *columns in connection.execute(query.limit(limit), span)]


def remove_some(connection: Connection, batch_id: str, most_rows: int) -> bool:
    """Whether there were any."""
    of_batch = _ROW.batch_id == batch_id
    some = select(_ROW.position).where(of_batch).limit(most_rows).correlate(None)
    return bool(connection.execute(delete(recipe_rows).where(of_batch, _ROW.position.in_(some))).rowcount)
