"""How fast a batch is going and how long it has left."""

from typing_extensions import TypedDict

from promptmill.batches.kinds.registry import kind_of
from promptmill.core.records import Batch
from promptmill.ledger import leases, rows
from promptmill.ledger.database import Connection

WINDOW_ROWS = 500


class Pace(TypedDict):
    tokens_per_s: float | None
    seconds_left: float | None
    working_s: float  # for which some row was running, up to the last that ended


def pace_of(connection: Connection, batch: Batch) -> Pace:
    """A running batch's pace is that of its latest rows, so a night spent switched off does not count."""
    span_s = (batch.last_finished_at or 0) - batch.first_sent_at if batch.first_sent_at else 0
    working_s = max(0.0, span_s - batch.paused_s)
    pace: Pace = {"tokens_per_s": None, "seconds_left": None, "working_s": round(working_s, 3)}
    if batch.status != "in_progress":
        pace["tokens_per_s"] = round(batch.completion_tokens / working_s, 1) if batch.completed and working_s else None
    elif batch.completed and (rows_per_s := _rows_per_s(connection, batch)):
        pace["tokens_per_s"] = round(rows_per_s * batch.completion_tokens / batch.completed, 1)
        if (rows_left := kind_of(batch).rows_left()) is not None:
            pace["seconds_left"] = round(rows_left / rows_per_s, 1)
    return pace


def _rows_per_s(connection: Connection, batch: Batch) -> float | None:
    if not (workers := leases.live_workers(connection)):
        return None
    since = max(workers[0].started_at, batch.in_progress_at or 0)
    count, first_end, first_start = rows.latest_completed(connection, batch.id, since, WINDOW_ROWS)
    if count < min(WINDOW_ROWS, rows.count_running(connection, batch.id)):
        return None  # most of the work so far is in rows that have yet to end
    start = first_end if count == WINDOW_ROWS else first_start
    return count / (batch.now - start) if count and batch.now > start else None
