"""How fast a batch is going and how long it has left."""

from sqlalchemy import Connection, bindparam, func, select
from typing_extensions import TypedDict

from promptmill.jobs.batches import lifecycle
from promptmill.jobs.batches.lifecycle import Batch
from promptmill.jobs.batches.selection import tally_of
from promptmill.jobs.ledger.columns import NOW
from promptmill.jobs.ledger.tables import in_state, jobs, workers

WINDOW_ROWS = 500

_WORKING_SINCE = select(NOW, select(func.min(workers.c.started_at)).scalar_subquery())
_LATEST = (
    select(jobs.c.finished_at, jobs.c.started_at)
    .where(jobs.c.batch_id == bindparam("batch_id"), in_state("completed"), jobs.c.finish_seq.is_not(None))
    .order_by(jobs.c.finish_seq.desc())
    .limit(WINDOW_ROWS)
    .subquery()
)
_WINDOW = select(func.count(), func.min(_LATEST.c.finished_at), func.min(_LATEST.c.started_at)).where(
    _LATEST.c.finished_at > bindparam("since")
)


class Pace(TypedDict):
    tokens_per_s: float | None
    seconds_left: float | None


def pace_of(connection: Connection, batch: Batch) -> Pace:
    """A running batch's pace is that of its latest rows, so a night spent switched off does not count."""
    if batch.status != "in_progress":
        span_s = batch.last_finished_at - batch.first_sent_at if batch.completed and batch.first_sent_at else 0
        average = round(batch.completion_tokens / span_s, 1) if span_s > 0 else None
        return {"tokens_per_s": average, "seconds_left": None}
    if not batch.completed or not (rows_per_s := _rows_per_s(connection, batch)):
        return {"tokens_per_s": None, "seconds_left": None}
    return {
        "tokens_per_s": round(rows_per_s * batch.completion_tokens / batch.completed, 1),
        "seconds_left": round(_rows_left(batch) / rows_per_s, 1),
    }


def _rows_per_s(connection: Connection, batch: Batch) -> float | None:
    now, working_since = connection.execute(_WORKING_SINCE).one()
    if working_since is None:
        return None
    window = {"batch_id": batch.id, "since": max(working_since, batch.in_progress_at)}
    rows, first_end, first_start = connection.execute(_WINDOW, window).one()
    start = first_end if rows == WINDOW_ROWS else first_start
    return float(rows / (now - start)) if rows and now > start else None


def _rows_left(batch: Batch) -> float:
    ended = lifecycle.ended_rows(batch)
    if not (target := lifecycle.target(batch)):
        return float(batch.file_rows - ended)
    tally = tally_of(batch)
    attempts = target * (tally.judged + 1) / (tally.accepted + 1)
    return max(0.0, min(attempts, lifecycle.attempts_allowed(batch)) - ended)
