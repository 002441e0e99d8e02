"""A batch's status, and the changes to it that a user asks for. Call those inside `Database.write()`.

Whatever takes long is only marked here, and done by a coordinator.
"""

from typing import Any

from promptmill.batches.kinds.recipe.kind import RecipeKind
from promptmill.batches.kinds.registry import kind_of
from promptmill.batches.request import BatchRequest, deadline
from promptmill.core.ids import new_id
from promptmill.core.providers import STOPPING_CODES
from promptmill.core.records import (
    BATCH_CANCELLED,
    DELETING,
    ENDED_STATUSES,
    UNFINISHED_STATUSES,
    Batch,
    Json,
    LineError,
    Tally,
)
from promptmill.ledger import batches, files, idempotency, transitions
from promptmill.ledger.database import ROWS_PER_WRITE, Connection, now

# Each status, and those from which a batch may enter it. A new batch is validating.
ENTERED_FROM: dict[str, tuple[str, ...]] = {
    "in_progress": ("validating",),
    "failed": ("validating", "finalizing", "cancelling"),
    "finalizing": ("in_progress",),
    "completed": ("finalizing", "cancelling"),
    "expired": ("finalizing",),
    "cancelling": ("validating", "in_progress"),
    "cancelled": ("cancelling",),
    "validating": ENDED_STATUSES,  # a retry
    DELETING: (*UNFINISHED_STATUSES, *ENDED_STATUSES),
}
_END_TIMES = ("finalizing_at", "completed_at", "failed_at", "expired_at", "cancelling_at", "cancelled_at")


class IllegalMove(Exception):
    pass


def enter(connection: Connection, batch_id: str, status: str, **changes: Any) -> None:
    """The only way to change a status."""
    if not batches.set_status_if(connection, batch_id, status, ENTERED_FROM[status], **changes):
        raise IllegalMove(f"{batch_id} cannot enter {status}")


def create(connection: Connection, request: BatchRequest, **columns: Any) -> str:
    """`columns` come from the batch's kind."""
    batch_id, created_at = new_id("batch_"), now(connection)
    columns |= request.model_dump(include={"input_file_id", "metadata", "completion_window"})
    columns["output_expires_s"] = request.output_expires_after and request.output_expires_after.seconds
    expires_at = deadline(created_at, request.completion_window)
    batches.add(connection, id=batch_id, created_at=created_at, expires_at=expires_at, **columns)
    return batch_id


def stop(connection: Connection, batch: Batch, status: str, **changes: Any) -> None:
    """No more rows are sent."""
    if not kind_of(batch).owes_every_row and batch.file_rows is not None:
        changes["file_rows"] = batch.total
    enter(connection, batch.id, status, retry_after_seq=None, retry_through_seq=None, **changes)


def cancel(connection: Connection, batch: Batch) -> None:
    """One that is already ending or has ended is left as it is."""
    if batch.status in ENTERED_FROM["cancelling"]:
        stop(connection, batch, "cancelling")
        cancel_some_rows(connection, batch.id, ROWS_PER_WRITE)


def cancel_some_rows(connection: Connection, batch_id: str, limit: int) -> int:
    """Running rows are ended by their workers, which keep the text so far."""
    transitions.cancel_running_rows(connection, batch_id)
    return transitions.end_rows(connection, batch_id, "cancelled", BATCH_CANCELLED, running=False, limit=limit)


def give_up(connection: Connection, batch_id: str, error: LineError) -> None:
    """The batch ends with the rows that it has, and without any more of the work that kept failing."""
    batch = batches.find(connection, batch_id)
    if batch is None or batch.is_given_up:
        return
    if batch.status == "validating":
        enter(connection, batch_id, "failed", errors=[error])
    elif batch.status == "in_progress":
        stop(connection, batch, "finalizing", errors=[error])
    elif batch.status in UNFINISHED_STATUSES:
        batches.change(connection, batch_id, errors=[*(batch.errors or ()), error])


def final_status(batch: Batch) -> str:
    """Once every row has ended. A cancel that came too late to stop any that counts has cancelled nothing."""
    if batch.is_given_up:
        return "cancelled" if batch.status == "cancelling" else "failed"
    if any(error["code"] in STOPPING_CODES for error in batch.errors or ()) and not kind_of(batch).has_enough_rows:
        return "failed"
    if batch.status == "cancelling":
        is_whole = kind_of(batch).has_enough_rows or not (batch.cancelled or needs_input_to_retry(batch))
        return "completed" if is_whole else "cancelled"
    return "expired" if batch.expired_at else "completed"


def can_retry(batch: Batch) -> bool:
    """Whether it has ended, and a retry would run a row or complete it."""
    if batch.status == "failed":
        return batch.in_progress_at is not None  # or else its file was refused
    if batch.status != "completed":
        return batch.status in ENTERED_FROM["validating"]
    kind = kind_of(batch)
    return bool(kind.request_counts()[2]) and not kind.has_enough_rows


def needs_input_to_retry(batch: Batch) -> bool:
    return not kind_of(batch).has_every_job


def retry(connection: Connection, batch: Batch) -> None:
    """Reopens an ended batch, with a new deadline. Its result files are written anew when it ends."""
    files.hide(connection, batch.output_file_id, batch.error_file_id)
    reopened = dict.fromkeys((*_END_TIMES, "output_file_id", "error_file_id", "errors", "trouble", "coordinator_id"))
    enter(connection, batch.id, "validating", **reopened, expires_at=deadline(batch.now, batch.completion_window))
    if batch.file_rows is not None:
        enter(connection, batch.id, "in_progress", tally=_started_again(batch))
        retry_some_rows(connection, batch.id, 0, batch.finish_seq)


def _started_again(batch: Batch) -> Tally | None:
    """A recipe then starts from its first row, and finds the answers that it has."""
    return batch.tally and Tally(batch.tally.retries + 1)


def change_dataset(connection: Connection, batch: Batch, dataset: Json) -> None:
    """For fields that change no job. An ended batch ends again, with its rows and its result files written anew."""
    batches.change(connection, batch.id, **RecipeKind(batch).with_dataset(dataset), tally=_started_again(batch))
    if batch.status in ENTERED_FROM["validating"] and batch.file_rows is not None:
        files.hide(connection, batch.output_file_id, batch.error_file_id)
        enter(connection, batch.id, "validating", output_file_id=None, error_file_id=None, coordinator_id=None)
        enter(connection, batch.id, "in_progress", in_progress_at=batch.in_progress_at)
        enter(connection, batch.id, "cancelling" if batch.status == "cancelled" else "finalizing")


def retry_some_rows(connection: Connection, batch_id: str, after_seq: int, through_seq: int) -> None:
    reached_seq = min(through_seq, after_seq + 4 * ROWS_PER_WRITE)
    transitions.retry_rows(connection, batch_id, after_seq, reached_seq)
    left = (reached_seq, through_seq) if reached_seq < through_seq else (None, None)
    batches.change(connection, batch_id, retry_after_seq=left[0], retry_through_seq=left[1])


def delete(connection: Connection, batch: Batch) -> None:
    """With its rows and result files. The input file is the user's own, and stays."""
    enter(connection, batch.id, DELETING, deleted=True)
    transitions.cancel_running_rows(connection, batch.id)
    files.hide(connection, batch.output_file_id, batch.error_file_id)
    idempotency.forget(connection, batch.id)
