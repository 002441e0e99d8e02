"""The ended rows of a batch. Each query stays quick however many rows the batch has."""

from collections.abc import Iterator
from typing import Literal

from sqlalchemy import Connection, bindparam, func, select, update

from promptmill.jobs.core.records import SURPLUS, JobError, Row
from promptmill.jobs.ledger.database import Database
from promptmill.jobs.ledger.reading import in_groups, read, selecting
from promptmill.jobs.ledger.tables import in_state, jobs

PAGE_ROWS = 500
Column = Literal["state", "error_code", "verdict"]  # each has an index of its own
Filter = tuple[Column, str]

_OF_BATCH = jobs.c.batch_id == bindparam("batch_id")
_ENDED = selecting(Row, jobs).where(_OF_BATCH, jobs.c.finish_seq.is_not(None))
_AMONG = selecting(Row, jobs).where(jobs.c.id.in_(bindparam("job_ids", expanding=True)))
_IN_RANGE = (_OF_BATCH, jobs.c.row_index >= bindparam("start"), jobs.c.row_index < bindparam("stop"))
_IN_ORDER = selecting(Row, jobs).where(*_IN_RANGE).order_by(jobs.c.row_index)
_END_TIMES = _IN_ORDER.with_only_columns(jobs.c.finished_at)
_LATEST = (
    select(jobs.c.finished_at, jobs.c.started_at)
    .where(_OF_BATCH, in_state("completed"), jobs.c.finish_seq.is_not(None))
    .order_by(jobs.c.finish_seq.desc())
    .limit(bindparam("limit"))
    .subquery()
)
_LATEST_SINCE = select(func.count(), func.min(_LATEST.c.finished_at), func.min(_LATEST.c.started_at))


def in_input_order(database: Database, batch_id: str, start: int, stop: int) -> Iterator[Row]:
    """Holds no connection between pages."""
    for first in range(start, stop, PAGE_ROWS):
        with database.read() as connection:
            page = read(connection, Row, _IN_ORDER, batch_id=batch_id, start=first, stop=min(stop, first + PAGE_ROWS))
        yield from (row for row in page if row.finished_at is not None)


def with_ids(connection: Connection, job_ids: list[str]) -> list[Row]:
    """Also those that have not ended."""
    return [row for group in in_groups(job_ids) for row in read(connection, Row, _AMONG, job_ids=group)]


def first_unfinished(connection: Connection, batch_id: str, start: int) -> int:
    """Where the unbroken run of ended rows from `start` stops, at most a page further on."""
    ends = connection.scalars(_END_TIMES, {"batch_id": batch_id, "start": start, "stop": start + PAGE_ROWS}).all()
    return start + [*ends, None].index(None)


def in_finish_order(
    connection: Connection,
    batch_id: str,
    after_seq: int | None,
    limit: int,
    ascending: bool = True,
    only: Filter | None = None,
) -> list[Row]:
    """`finish_seq` is given out in the order of commits, so a row can never turn up behind a cursor."""
    seq = jobs.c.finish_seq
    query = _ENDED.order_by(seq if ascending else seq.desc()).limit(limit)
    if only:
        column, value = jobs.c[only[0]], only[1]
        query = query.where(in_state(value) if column is jobs.c.state else column.is_not(None) & (column == value))
    if after_seq is not None:
        query = query.where(seq > after_seq if ascending else seq < after_seq)
    return read(connection, Row, query, batch_id=batch_id)


def latest_completed(connection: Connection, batch_id: str, since: float, limit: int) -> tuple[int, float, float]:
    """How many there are, with the first end and the first start among them."""
    query = _LATEST_SINCE.where(_LATEST.c.finished_at > since)
    count, first_end, first_start = connection.execute(query, {"batch_id": batch_id, "limit": limit}).one()
    return count, first_end, first_start


def errors_by_code(connection: Connection, batch_id: str) -> Iterator[tuple[JobError, int]]:
    """The first error of each code and how many rows have that code, the commonest first."""
    failed = (jobs.c.batch_id == batch_id, jobs.c.error_code.is_not(None))
    counts = connection.execute(select(jobs.c.error_code, func.count()).where(*failed).group_by(jobs.c.error_code))
    for code, count in sorted(counts, key=lambda found: -found[1]):
        first = select(jobs.c.error).where(*failed, jobs.c.error_code == code).order_by(jobs.c.finish_seq).limit(1)
        if error := connection.scalar(first):
            yield error, count


def store_verdicts(connection: Connection, verdicts: dict[str, str]) -> None:
    changes = [{"job_id": job_id, "verdict": verdict} for job_id, verdict in verdicts.items()]
    connection.execute(update(jobs).where(jobs.c.id == bindparam("job_id")), changes)


def mark_surplus(connection: Connection, batch_id: str, start: int) -> None:
    later = update(jobs).where(jobs.c.batch_id == batch_id, jobs.c.row_index >= start)
    connection.execute(later.values(verdict=SURPLUS))
