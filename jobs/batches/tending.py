"""The slow work on one batch. Every step commits its progress, so any keeper can go on where another stopped."""

import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager

from sqlalchemy import Connection, bindparam, delete, select

from promptmill.api.service import Service
from promptmill.jobs.batches import lifecycle, selection
from promptmill.jobs.batches.inputs import check_file, line_error, new_rows
from promptmill.jobs.batches.lifecycle import DELETING, ROWS_PER_WRITE, Batch
from promptmill.jobs.batches.results import store_results
from promptmill.jobs.datasets.spec import DatasetSpec
from promptmill.jobs.ledger import files, transitions
from promptmill.jobs.ledger.columns import NOW
from promptmill.jobs.ledger.database import LOCK_POLL_S, UNAVAILABLE
from promptmill.jobs.ledger.tables import batches, jobs
from promptmill.jobs.ledger.transitions import NewRow

CHARS_PER_WRITE = 2**20
# SQLite's other writers poll for the lock, and would never find it free between two writes of a tight loop.
PAUSE_S = 2 * LOCK_POLL_S

log = logging.getLogger(__name__)

_INSERTED = select(batches.c.total, batches.c.expires_at <= NOW).where(batches.c.id == bindparam("batch_id"))


class Overtaken(Exception):
    """A user, the deadline or another keeper changed the batch during a step."""


class Steps:
    def __init__(self, api: Service, keeper_id: str, batch_id: str) -> None:
        self._api, self._keeper_id, self._batch_id = api, keeper_id, batch_id

    def run(self) -> None:
        """Returns when the batch has ended, or is only waiting for workers."""
        while True:
            with self._api.database.read() as connection:
                batch, now = lifecycle.find(connection, self._batch_id), connection.execute(select(NOW)).scalar_one()
            try:
                if batch is None or batch.keeper_id != self._keeper_id or not self._step(batch, now):
                    return
            except Overtaken:
                continue

    def _step(self, batch: Batch, now: float) -> bool:
        """Whether there may be more to do at once."""
        if batch.status == "validating":
            self._validate(batch)
        elif batch.status == "in_progress":
            return self._advance(batch, is_late=batch.expires_at is not None and now >= batch.expires_at)
        elif batch.status in ("finalizing", "cancelling"):
            return self._close(batch)
        elif batch.status == DELETING:
            self._remove_some(batch)
        return batch.status not in lifecycle.ENDED

    @contextmanager
    def _write(self, batch: Batch) -> Iterator[Connection]:
        """A transaction in which the batch is still this keeper's, and in the status that the step saw."""
        with self._api.database.write() as connection:
            standing = select(batches.c.keeper_id, batches.c.status).where(batches.c.id == batch.id)
            if connection.execute(standing).first() != (self._keeper_id, batch.status):
                raise Overtaken
            yield connection

    def _validate(self, batch: Batch) -> None:
        try:
            found = check_file(self._api, batch)
        except (*UNAVAILABLE, OSError):
            raise
        except Exception as error:  # trying again would only repeat it
            log.exception("The file of %s could not be checked", batch.id)
            message = f"The service could not read this file ({type(error).__name__}); its log has the details."
            found = {"errors": [line_error("internal_error", message)]}
        with self._write(batch) as connection:
            lifecycle.enter(connection, batch.id, "failed" if "errors" in found else "in_progress", **found)
        if "errors" in found:
            log.info("%s failed with %s", batch.id, found["errors"][0]["code"])
            self._api.batches_changed()
        else:
            log.info("%s started with %d rows", batch.id, found["file_rows"])

    def _advance(self, batch: Batch, is_late: bool) -> bool:
        if batch.retry_through_seq is not None:
            with self._write(batch) as connection:
                lifecycle.retry_some_rows(connection, batch.id, batch.retry_after_seq, batch.retry_through_seq)
            time.sleep(PAUSE_S)
            return True
        if lifecycle.rows_to_insert(batch):
            step = selection.Step(batch.file_rows, done=False)
            if not is_late:
                self._insert_rows(batch)
                return True
        else:
            step = self._judge(batch)
        if not (step.done or is_late or step.rows_wanted > batch.total):
            return False
        with self._write(batch) as connection:
            if step.done or is_late:
                lifecycle.stop(connection, batch, "finalizing", expired_at=None if step.done else NOW)
            else:
                lifecycle.change(connection, batch.id, file_rows=step.rows_wanted)
        return True

    def _judge(self, batch: Batch) -> selection.Step:
        if lifecycle.selects(batch):
            return selection.advance(self._api.database, batch.id, DatasetSpec.model_validate(batch.dataset))
        return selection.Step(batch.total, done=lifecycle.ended_rows(batch) == batch.total)

    def _insert_rows(self, batch: Batch) -> None:
        with closing(new_rows(self._api, batch)) as rows:
            for group in _grouped(rows):
                with self._write(batch) as connection:
                    total, is_late = connection.execute(_INSERTED, {"batch_id": batch.id}).one()
                    # The total differs if the lease went to another keeper and came back.
                    if total != group[0].row_index or (is_late and batch.status == "in_progress"):
                        raise Overtaken
                    transitions.add_rows(connection, batch.id, batch.model, group)
                if group[0].row_index == batch.total:
                    self._api.dispatcher.dispatch()
                if len(group) == ROWS_PER_WRITE:
                    time.sleep(PAUSE_S)

    def _close(self, batch: Batch) -> bool:
        """Gives every row an outcome, then writes the result files."""
        if lifecycle.ended_rows(batch) < batch.total:
            with self._write(batch) as connection:
                ended = _end_some_rows(connection, batch)
            time.sleep(PAUSE_S)
            return ended > 0
        if lifecycle.rows_to_insert(batch):
            self._insert_rows(batch)
            return True
        if lifecycle.selects(batch) and batch.total:
            self._judge(batch)
            with self._api.database.read() as connection:
                batch = lifecycle.find(connection, batch.id) or batch
        self._finish(batch)
        return False

    def _finish(self, batch: Batch) -> None:
        if batch.status == DELETING:
            raise Overtaken
        status = "cancelled" if batch.status == "cancelling" else "expired" if batch.expired_at else "completed"
        file_ids = store_results(self._api.database, batch)
        try:
            with self._write(batch) as connection:
                for file_id in filter(None, file_ids.values()):
                    files.publish(connection, file_id, batch.output_expires_s)
                lifecycle.enter(connection, batch.id, status, keeper_id=None, **file_ids)
        except Overtaken:
            with self._api.database.write() as connection:
                files.hide(connection, *file_ids.values())
            raise
        log.info("%s %s: %d of %d rows completed", batch.id, status, batch.completed, batch.total)
        self._api.batches_changed()

    def _remove_some(self, batch: Batch) -> None:
        some = select(jobs.c.number).where(jobs.c.batch_id == batch.id).order_by(jobs.c.row_index).correlate(None)
        with self._write(batch) as connection:
            if not connection.execute(delete(jobs).where(jobs.c.number.in_(some.limit(4 * ROWS_PER_WRITE)))).rowcount:
                connection.execute(delete(batches).where(batches.c.id == batch.id))
        time.sleep(PAUSE_S)


def _end_some_rows(connection: Connection, batch: Batch) -> int:
    if batch.status == "cancelling":
        return lifecycle.cancel_some_rows(connection, batch.id)
    if batch.expired_at:
        return transitions.end_rows(
            connection, batch.id, "failed", lifecycle.EXPIRED, running=True, limit=ROWS_PER_WRITE
        )
    # The target is met, so the rest are not needed.
    return transitions.end_rows(connection, batch.id, "cancelled", None, running=True, limit=ROWS_PER_WRITE)


def _grouped(rows: Iterable[NewRow]) -> Iterator[list[NewRow]]:
    group: list[NewRow] = []
    chars = 0
    for row in rows:
        group.append(row)
        chars += _rough_chars(row)
        if len(group) == ROWS_PER_WRITE or chars >= CHARS_PER_WRITE:
            yield group
            group, chars = [], 0
    if group:
        yield group


def _rough_chars(row: NewRow) -> int:
    texts = [row.custom_id, *(row.fields or {}).values()]
    if row.request:
        texts += [row.request.prompt, *(message.content for message in row.request.messages or ())]
    return sum(len(text) for text in texts if isinstance(text, str | list))
