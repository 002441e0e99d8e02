"""A batch's status, and the changes to it that a user asks for. Call those inside `Database.write()`.

validating -> in_progress -> finalizing -> completed or expired; validating -> failed; cancelling -> cancelled.
Whatever takes long is only marked here, and done by the API's keeper.
"""

import re
from typing import Any

from sqlalchemy import Connection, Row, bindparam, func, insert, select, update

from promptmill.jobs.batches import selection
from promptmill.jobs.core.ids import new_id
from promptmill.jobs.datasets.spec import DatasetSpec
from promptmill.jobs.ledger import files, idempotency, transitions
from promptmill.jobs.ledger.columns import NOW
from promptmill.jobs.ledger.tables import batches

ENDED = ("completed", "failed", "expired", "cancelled")
UNFINISHED = ("validating", "in_progress", "finalizing", "cancelling")
DELETING = "deleting"  # never shown: the batch is hidden while its rows are removed

NO_DEADLINE = "none"
WINDOW_PATTERN = f"^(?:([1-9][0-9]{{0,5}})([smhd])|{NO_DEADLINE})$"
_UNIT_S = {"s": 1, "m": 60, "h": 3600, "d": 86400}

ROWS_PER_WRITE = 250  # every other writer waits meanwhile

CANCELLED = transitions.job_error("The batch was cancelled before this row finished.", "batch_cancelled")
EXPIRED = transitions.job_error("The completion window ended before this row finished.", "batch_expired")

Batch = Row[*tuple[Any, ...]]
_BY_ID = select(batches).where(batches.c.id == bindparam("batch_id"))
_ENDED_ROWS = batches.c.completed + batches.c.failed + batches.c.cancelled
_END_TIMES = ("finalizing_at", "completed_at", "expired_at", "cancelling_at", "cancelled_at")


def find(connection: Connection, batch_id: str) -> Batch | None:
    """Also one that is being deleted."""
    return connection.execute(_BY_ID, {"batch_id": batch_id}).first()


def change(connection: Connection, batch_id: str, **changes: Any) -> None:
    connection.execute(update(batches).where(batches.c.id == batch_id).values(changes))


def enter(connection: Connection, batch_id: str, status: str, **changes: Any) -> None:
    change(connection, batch_id, **{"status": status, f"{status}_at": NOW, **changes})


def ended_rows(batch: Batch) -> int:
    return int(batch.completed + batch.failed + batch.cancelled)


def rows_to_insert(batch: Batch) -> int:
    return max(0, int((batch.file_rows or 0) - batch.total))


def selects(batch: Batch) -> bool:
    """Whether it is a dataset whose answers are judged."""
    return batch.tally is not None


def target(batch: Batch) -> int | None:
    return None if batch.dataset is None else batch.dataset.get("target")


def attempts_allowed(batch: Batch) -> int:
    return DatasetSpec.model_construct(**batch.dataset).attempts_allowed


def met_target(batch: Batch) -> bool:
    return selection.tally_of(batch).accepted == target(batch)


def unfinished_rows(connection: Connection) -> int:
    left = func.coalesce(func.sum(batches.c.file_rows - _ENDED_ROWS), 0)
    return int(connection.execute(select(left).where(batches.c.status.in_(UNFINISHED))).scalar_one())


def create(connection: Connection, completion_window: str, **columns: Any) -> str:
    batch_id = new_id("batch_")
    now = connection.execute(select(NOW)).scalar_one()
    times = {"created_at": now, "completion_window": completion_window, "expires_at": _deadline(now, completion_window)}
    connection.execute(insert(batches).values(id=batch_id, status="validating", **times, **columns))
    return batch_id


def stop(connection: Connection, batch: Batch, status: str, **changes: Any) -> None:
    """No more rows are sent. A file's rows are all owed an outcome, but further attempts at a target are not."""
    if target(batch) and batch.file_rows is not None:
        changes["file_rows"] = batch.total
    enter(connection, batch.id, status, retry_after_seq=None, retry_through_seq=None, **changes)


def cancel(connection: Connection, batch: Batch) -> None:
    stop(connection, batch, "cancelling")
    cancel_some_rows(connection, batch.id)


def cancel_some_rows(connection: Connection, batch_id: str) -> int:
    """Running rows are ended by their workers, which keep the text so far."""
    transitions.cancel_running_rows(connection, batch_id)
    return transitions.end_rows(connection, batch_id, "cancelled", CANCELLED, running=False, limit=ROWS_PER_WRITE)


def has_rows_to_retry(batch: Batch) -> bool:
    was_stopped = batch.status != "completed" and (batch.file_rows is None or target(batch) is not None)
    return not met_target(batch) and bool(was_stopped or batch.failed or batch.cancelled)


def needs_input_to_retry(batch: Batch) -> bool:
    return batch.file_rows is None or target(batch) is not None


def retry(connection: Connection, batch: Batch) -> None:
    """Reopens an ended batch, with a new deadline. Its result files are written anew when it ends."""
    files.hide(connection, batch.output_file_id, batch.error_file_id)
    now = connection.execute(select(NOW)).scalar_one()
    reopened = dict.fromkeys((*_END_TIMES, "output_file_id", "error_file_id", "keeper_id"))
    change(connection, batch.id, **reopened, status="validating", expires_at=_deadline(now, batch.completion_window))
    if batch.file_rows is not None:
        enter(connection, batch.id, "in_progress")
        if selects(batch):
            selection.forget_verdicts(connection, batch.id)
        retry_some_rows(connection, batch.id, 0, batch.finish_seq)


def retry_some_rows(connection: Connection, batch_id: str, after_seq: int, through_seq: int) -> None:
    reached_seq = min(through_seq, after_seq + 4 * ROWS_PER_WRITE)
    transitions.retry_rows(connection, batch_id, after_seq, reached_seq)
    if reached_seq < through_seq:
        change(connection, batch_id, retry_after_seq=reached_seq, retry_through_seq=through_seq)
    else:
        change(connection, batch_id, retry_after_seq=None, retry_through_seq=None)


def delete(connection: Connection, batch: Batch) -> None:
    """With its rows and result files. The input file is the user's own, and stays."""
    change(connection, batch.id, status=DELETING, deleted=True)
    transitions.cancel_running_rows(connection, batch.id)
    files.hide(connection, batch.output_file_id, batch.error_file_id)
    idempotency.forget(connection, batch.id)


def _deadline(now: float, completion_window: str) -> float | None:
    match = re.match(WINDOW_PATTERN, completion_window)
    return now + int(match[1]) * _UNIT_S[match[2]] if match and match[1] else None
