"""The rows that have reached the end of a recipe or were rejected, numbered in the order in which they ended."""

from array import array
from collections.abc import Iterator, Sequence

from sqlalchemy import Connection, bindparam, delete, insert, null, select

from promptmill.core.records import EndedRow
from promptmill.ledger import pages
from promptmill.ledger.columns import StoredBytes
from promptmill.ledger.database import Database
from promptmill.ledger.tables import recipe_rows

_PAGE_ROWS = 500
_ROW = recipe_rows.c
_OF_BATCH = _ROW.batch_id == bindparam("batch")
_IN_RANGE = (_OF_BATCH, _ROW.position >= bindparam("start"), _ROW.position < bindparam("stop"))
_SIZES = select(_ROW.position, StoredBytes(_ROW.line)).where(*_IN_RANGE)
_AMONG = (_OF_BATCH, _ROW.position.in_(bindparam("positions", expanding=True)))


def put(connection: Connection, batch_id: str, start: int, rows: Sequence[EndedRow]) -> None:
    """After a retry, these take the place of the rows from before it."""
    if rows:
        span = {"batch": batch_id, "start": start, "stop": start + len(rows)}
        connection.execute(delete(recipe_rows).where(*_IN_RANGE), span)
        new = [
            {"batch_id": batch_id, "position": position, **row._asdict()} for position, row in enumerate(rows, start)
        ]
        connection.execute(insert(recipe_rows), new)


def in_order(
    database: Database,
    batch_id: str,
    stop: int,
    *,
    were_shuffled: bool = False,
    unread: tuple[str, ...] = ("conversation",),
) -> Iterator[EndedRow]:
    """In input order, with None for their unwritten cells and for the `unread` columns."""
    unread += ("unwritten",)
    query = select(_ROW.position, *(null() if name in unread else _ROW[name] for name in EndedRow._fields))
    query = query.where(*_AMONG)
    for positions in _pages(
        _shuffled_back(database, batch_id, stop) if were_shuffled else _sizes(database, batch_id, stop)
    ):
        with database.read() as connection:
            found = connection.execute(query, {"batch": batch_id, "positions": positions}).all()
        by_position = {position: EndedRow(*columns) for position, *columns in found}
        yield from (by_position[position] for position in positions if position in by_position)


def _sizes(database: Database, batch_id: str, stop: int) -> Iterator[tuple[int, int]]:
    for start in range(0, stop, 10 * _PAGE_ROWS):
        span = {"batch": batch_id, "start": start, "stop": min(stop, start + 10 * _PAGE_ROWS)}
        with database.read() as connection:
            found = connection.execute(_SIZES.order_by(_ROW.position), span).all()
        yield from ((position, size_bytes) for position, size_bytes in found)


def _shuffled_back(database: Database, batch_id: str, stop: int) -> Iterator[tuple[int, int]]:
    positions, sizes = array("q"), array("q")
    with database.read() as connection:
        ranked = _SIZES.order_by(_ROW.rank.nulls_first(), _ROW.position).execution_options(yield_per=_PAGE_ROWS)
        for position, size in connection.execute(ranked, {"batch": batch_id, "start": 0, "stop": stop}):
            positions.append(position)
            sizes.append(size)
    return zip(positions, sizes, strict=True)


def _pages(sizes: Iterator[tuple[int, int]]) -> Iterator[list[int]]:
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
