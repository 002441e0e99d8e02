"""The rows that have reached the end of a recipe or were rejected, numbered in the order in which they ended."""

from array import array
from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import Connection, Select, bindparam, delete, func, null, select

from promptmill.core.records import EndedRow
from promptmill.ledger import pages
from promptmill.ledger.columns import StoredBytes
from promptmill.ledger.database import Database
from promptmill.ledger.tables import recipe_rows

_PAGE_ROWS = 500
_ROW = recipe_rows.c
_OF_BATCH = _ROW.batch_id == bindparam("batch")
_IN_RANGE = (_OF_BATCH, _ROW.position >= bindparam("start"), _ROW.position < bindparam("stop"))
_SIZES = select(_ROW.position, StoredBytes(_ROW.line) + func.coalesce(StoredBytes(_ROW.vectors), 0)).where(*_IN_RANGE)
_BY_RANK = (_ROW.rank.nulls_first(), _ROW.position)
_AMONG = (_OF_BATCH, _ROW.position.in_(bindparam("positions", expanding=True)))


def put(connection: Connection, batch_id: str, start: int, rows: Sequence[EndedRow]) -> None:
    """After a retry, these take the place of the rows from before it."""
    if rows:
        span = {"batch": batch_id, "start": start, "stop": start + len(rows)}
        connection.execute(delete(recipe_rows).where(*_IN_RANGE), span)
        # Straight to the driver, since SQLAlchemy would spend longer on each row than a recipe without a model does.
        marks = ", ".join(["?" if connection.dialect.name == "sqlite" else "%s"] * (2 + len(EndedRow._fields)))
        statement = f"INSERT INTO recipe_rows (batch_id, position, {', '.join(EndedRow._fields)}) VALUES ({marks})"
        connection.exec_driver_sql(statement, [(batch_id, position, *row) for position, row in enumerate(rows, start)])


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
    """In input order, each with its line break."""
    found = _in_order(database, select(_ROW.line), [~_ROW.is_rejected], batch_id, stop, were_shuffled)
    return (f"{line}\n" for (line,) in found)


def _in_order(
    database: Database, columns: Select[Any], wanted: list[Any], batch_id: str, stop: int, were_shuffled: bool
) -> Iterator[Any]:
    query, sizes = columns.where(*wanted), _SIZES.where(*wanted)
    ranged, listed = query.where(*_IN_RANGE).order_by(_ROW.position), query.where(*_AMONG).order_by(*_BY_RANK)
    for positions in _pages((_shuffled_back if were_shuffled else _sizes)(database, sizes, batch_id, stop)):
        page = {"batch": batch_id, "start": positions[0], "stop": positions[-1] + 1, "positions": positions}
        with database.read() as connection:
            found = connection.execute(listed if were_shuffled else ranged, page).all()
        yield from found


def _sizes(database: Database, sizes: "Select[Any, int]", batch_id: str, stop: int) -> Iterator[Sequence[int]]:
    for start in range(0, stop, 10 * _PAGE_ROWS):
        span = {"batch": batch_id, "start": start, "stop": min(stop, start + 10 * _PAGE_ROWS)}
        with database.read() as connection:
            found = connection.execute(sizes.order_by(_ROW.position), span).all()
        yield from found


def _shuffled_back(database: Database, query: "Select[Any, int]", batch_id: str, stop: int) -> Iterator[Sequence[int]]:
    positions, sizes = array("q"), array("q")
    with database.read() as connection:
        ranked = query.order_by(*_BY_RANK)
        for position, size in connection.execute(ranked, {"batch": batch_id, "start": 0, "stop": stop}):
            positions.append(position)
            sizes.append(size)
    return zip(positions, sizes, strict=True)


def _pages(sizes: Iterator[Sequence[int]]) -> Iterator[list[int]]:
    page, page_bytes = list[int](), 0
    for position, size_bytes in sizes:
        if page and (len(page) == _PAGE_ROWS or page_bytes + size_bytes > pages.PAGE_BYTES):
            yield page
            page, page_bytes = [], 0
        page.append(position)
        page_bytes += size_bytes
    yield from [page] if page else []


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
