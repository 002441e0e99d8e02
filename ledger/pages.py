"""Reading many jobs in flat memory. With log-probabilities, one outcome can take megabytes."""

from collections.abc import Callable
from itertools import accumulate
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, func

from promptmill.ledger.columns import StoredBytes
from promptmill.ledger.reading import Record, read
from promptmill.ledger.tables import jobs

PAGE_BYTES = 4 * 2**20  # of JSON; as Python objects that is up to ten times as much

BRIEF_OUTCOME = func.coalesce(jobs.c.brief_outcome, jobs.c.outcome).label("outcome")


def without_logprobs(query: Select[Any]) -> Select[Any]:
    return query.with_only_columns(*(BRIEF_OUTCOME if c is jobs.c.outcome else c for c in query.selected_columns))


def read_page(
    connection: Connection, record: Callable[..., Record], query: Select[Any], **parameters: Any
) -> tuple[list[Record], bool]:
    """The first of the query's jobs that fit in PAGE_BYTES, but at least one, and whether any were left out."""
    size = sum(map(_bytes_of, jobs.c["request", "fields", "vectors"]), _bytes_of(query.selected_columns.outcome))
    with connection.execute(query.with_only_columns(size), parameters) as sizes:
        # SQLite reads a value to measure it, so this stops at the first job that does not fit.
        totals = enumerate(accumulate(sizes.scalars()))
        fitting = next((count for count, total in totals if count and total > PAGE_BYTES), None)
    return read(connection, record, query.limit(fitting) if fitting else query, **parameters), bool(fitting)


def _bytes_of(column: ColumnElement[Any]) -> ColumnElement[int]:
    return func.coalesce(StoredBytes(column), 0)
