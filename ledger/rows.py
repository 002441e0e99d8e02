"""The ended rows of a batch. Each query stays quick however many rows the batch has."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

from sqlalchemy import Connection, Select, bindparam, case, func, null, select, update

from promptmill.core.records import SURPLUS, BatchJob, JobError
from promptmill.ledger.database import Database
from promptmill.ledger.pages import read_page, without_logprobs
from promptmill.ledger.reading import in_groups, read, selecting
from promptmill.ledger.tables import in_state, jobs, unindexed

PAGE_ROWS = 500
WINDOW_ROWS = 10_000  # the most that one query passes over where no index serves it
Column = Literal["state", "error_code", "verdict"]  # each has an index of its own
Filter = tuple[Column, str]

_OF_BATCH = jobs.c.batch_id == bindparam("batch_id")
_ENDED = selecting(BatchJob, jobs).where(_OF_BATCH, jobs.c.finish_seq.is_not(None))
_IN_SLOTS = (jobs.c.slot.is_not(None), jobs.c.slot.in_(bindparam("slots", expanding=True)))
_AMONG = selecting(BatchJob, jobs).where(_OF_BATCH, *_IN_SLOTS)
_IN_RANGE = (_OF_BATCH, jobs.c.row_index >= bindparam("start"), jobs.c.row_index < bindparam("stop"))
_IN_ORDER = selecting(BatchJob, jobs).where(*_IN_RANGE).order_by(jobs.c.row_index)
_BRIEFLY_IN_ORDER = without_logprobs(_IN_ORDER)
_LATEST = (
    select(jobs.c.finished_at, jobs.c.started_at)
    .where(_OF_BATCH, in_state("completed"), jobs.c.finish_seq.is_not(None))
    .order_by(jobs.c.finish_seq.desc())
    .limit(bindparam("limit"))
    .subquery()
)
_LATEST_SINCE = select(func.count(), func.min(_LATEST.c.finished_at), func.min(_LATEST.c.started_at))


def in_input_order(
    database: Database, batch_id: str, stop: int, *, logprobs: bool, unfinished: bool = False
) -> Iterator[BatchJob]:
    """Holds no connection between pages. Without `logprobs`, outcomes may lack theirs."""
    query, start = _IN_ORDER if logprobs else _BRIEFLY_IN_ORDER, 0
    while start < stop:
        page_stop = min(stop, start + PAGE_ROWS)
        with database.read() as connection:
            page, is_cut = read_page(connection, BatchJob, query, batch_id=batch_id, start=start, stop=page_stop)
        start = page[-1].row_index + 1 if page and is_cut else page_stop
        yield from (row for row in page if unfinished or row.finished_at is not None)


def in_slots(connection: Connection, batch_id: str, slots: list[str]) -> list[BatchJob]:
    """Also those that have not ended."""
    groups = in_groups(slots)
    return [row for group in groups for row in read(connection, BatchJob, _AMONG, batch_id=batch_id, slots=group)]


def in_last_slots(connection: Connection, batch_id: str, above: str, below: str | None, limit: int) -> list[BatchJob]:
    """The highest first. Also those that have not ended."""
    between = [jobs.c.slot.is_not(None), jobs.c.slot > above, *([jobs.c.slot < below] if below else [])]
    query = selecting(BatchJob, jobs).where(_OF_BATCH, *between).order_by(jobs.c.slot.desc()).limit(limit)
    return read(connection, BatchJob, query, batch_id=batch_id)


def in_finish_order(connection: Connection, batch_id: str, after_seq: int, limit: int) -> list[BatchJob]:
    """For counting: they lack their vectors, and may lack their log-probabilities."""
    query = without_logprobs(_after(after_seq, limit, True, None))
    columns = (null() if column is jobs.c.vectors else column for column in query.selected_columns)
    return read(connection, BatchJob, query.with_only_columns(*columns), batch_id=batch_id)


def page_in_finish_order(
    connection: Connection, batch_id: str, after_seq: int | None, limit: int, ascending: bool, only: Filter | None
) -> tuple[list[BatchJob], bool]:
    """Whole rows, fewer than `limit` if they are large, and whether there are more."""
    page, is_cut = read_page(connection, BatchJob, _after(after_seq, limit + 1, ascending, only), batch_id=batch_id)
    return page[:limit], is_cut or len(page) > limit


def page_in_input_order(
    connection: Connection, batch_id: str, after_index: int | None, limit: int, ascending: bool, only: Filter | None
) -> tuple[list[BatchJob], bool, int | None]:
    """The same, among the next WINDOW_ROWS. Also the index of the last of those, unless the batch ends before it."""
    index = jobs.c.row_index
    beyond = [] if after_index is None else [index > after_index if ascending else index < after_index]
    order = index if ascending else index.desc()
    window = select(index).where(_OF_BATCH, *beyond).order_by(order).offset(WINDOW_ROWS - 1).limit(1)
    edge = connection.scalar(window, {"batch_id": batch_id})
    within = [] if edge is None else [index <= edge if ascending else index >= edge]
    query = _by_row(only).where(*beyond, *within).order_by(order).limit(limit + 1)
    page, is_cut = read_page(connection, BatchJob, query, batch_id=batch_id)
    return page[:limit], is_cut or len(page) > limit, edge


def page_at(
    connection: Connection, batch_id: str, indexes: list[int], only: Filter | None
) -> tuple[list[BatchJob], bool]:
    """In the order of `indexes`, and whether the last were left out for their size."""
    place = case({index: place for place, index in enumerate(indexes)}, value=jobs.c.row_index)
    query = _by_row(only).where(jobs.c.row_index.in_(indexes)).order_by(place)
    return read_page(connection, BatchJob, query, batch_id=batch_id)


def _by_row(only: Filter | None) -> Select[Any]:
    """Ended rows, by conditions that leave the database no index but that of `row_index`."""
    query = selecting(BatchJob, jobs).where(_OF_BATCH, jobs.c.finished_at.is_not(None))
    return query.where(unindexed(jobs.c[only[0]]) == only[1]) if only else query


def _after(after_seq: int | None, limit: int, ascending: bool, only: Filter | None) -> Select[Any]:
    """`finish_seq` is given out in the order of commits, so a row can never turn up behind a cursor."""
    seq = jobs.c.finish_seq
    query = _ENDED.order_by(seq if ascending else seq.desc()).limit(limit)
    if only:
        column, value = jobs.c[only[0]], only[1]
        query = query.where(in_state(value) if column is jobs.c.state else column.is_not(None) & (column == value))
    if after_seq is not None:
        query = query.where(seq > after_seq if ascending else seq < after_seq)
    return query


def count_running(connection: Connection, batch_id: str) -> int:
    running = select(func.count()).where(in_state("running"), unindexed(jobs.c.batch_id) == batch_id)
    return connection.execute(running).scalar_one()


def waiting_since(connection: Connection, batch_id: str) -> float | None:
    """When the earliest of the rows that no worker has taken was added."""
    sent = select(func.min(jobs.c.created_at)).where(in_state("sent"), unindexed(jobs.c.batch_id) == batch_id)
    pending = select(jobs.c.created_at).where(in_state("pending"), jobs.c.batch_id == batch_id)
    times = (connection.scalar(sent), connection.scalar(pending.order_by(jobs.c.row_index).limit(1)))
    return min(filter(None, times), default=None)


def latest_completed(connection: Connection, batch_id: str, since: float, limit: int) -> tuple[int, float, float]:
    """How many of them ran, with the first end and the first start among them."""
    query = _LATEST_SINCE.where(_LATEST.c.finished_at > since, _LATEST.c.started_at.is_not(None))
    count, first_end, first_start = connection.execute(query, {"batch_id": batch_id, "limit": limit}).one()
    return count, first_end, first_start


def first_error_of(connection: Connection, batch_id: str, codes: Sequence[str]) -> JobError | None:
    """With any of these codes."""
    queries = (select(jobs.c.error).where(_OF_BATCH, jobs.c.error_code == code).limit(1) for code in codes)
    return next(filter(None, (connection.scalar(query, {"batch_id": batch_id}) for query in queries)), None)


def errors_by_code(connection: Connection, batch_id: str) -> Iterator[tuple[JobError, int]]:
    """The first error of each code and how many rows have that code, of those that are not surplus."""
    counts_at_all = unindexed(jobs.c.verdict).is_distinct_from(SURPLUS)
    failed = (jobs.c.batch_id == batch_id, jobs.c.error_code.is_not(None), counts_at_all)
    counts = connection.execute(select(jobs.c.error_code, func.count()).where(*failed).group_by(jobs.c.error_code))
    for code, count in counts.all():
        first = select(jobs.c.error).where(*failed, jobs.c.error_code == code).order_by(jobs.c.finish_seq).limit(1)
        if error := connection.scalar(first):
            yield error, count


def store_verdicts(connection: Connection, batch_id: str, verdicts: dict[str, str]) -> None:
    """`verdicts` is by slot."""
    judging = update(jobs).where(jobs.c.batch_id == batch_id, *_IN_SLOTS)
    for verdict in set(verdicts.values()):
        for slots in in_groups([slot for slot, its in verdicts.items() if its == verdict]):
            connection.execute(judging.values(verdict=verdict), {"slots": slots})


def mark_surplus(connection: Connection, batch_id: str) -> None:
    """Those that have no verdict by now."""
    connection.execute(
        update(jobs).where(jobs.c.batch_id == batch_id, jobs.c.verdict.is_(None)).values(verdict=SURPLUS)
    )


def clear_verdicts(connection: Connection, batch_id: str) -> None:
    connection.execute(
        update(jobs).where(jobs.c.batch_id == batch_id, jobs.c.verdict.is_not(None)).values(verdict=None)
    )
