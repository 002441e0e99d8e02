"""The slow work on one batch. Every part commits its progress, so any keeper can go on where another stopped."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import chain

from promptmill.batches import lifecycle
from promptmill.batches.kinds.base import line_error
from promptmill.batches.kinds.registry import kind_of
from promptmill.batches.selection import Need, Selection
from promptmill.batches.setbacks import MOST_FAULTS, Setbacks
from promptmill.batches.stencil import ResultLines
from promptmill.batches.writing import Overtaken, grouped, rough_chars
from promptmill.core.limits import backlog_is_full, over_limit
from promptmill.core.records import BATCH_EXPIRED, BATCH_FAILED, ENDED_STATUSES, Batch, BatchStanding
from promptmill.ledger import batches, files, leases, transitions
from promptmill.ledger.columns import to_json
from promptmill.ledger.database import BETWEEN_WRITES_S, ROWS_PER_WRITE, Connection
from promptmill.queueing.backend import Backend

QUICK_WRITE_S = 0.05
MOST_ROWS_TO_END = 8000  # in one write

log = logging.getLogger(__name__)


class Tending:
    def __init__(self, backend: Backend, keeper_id: str, batch_id: str, closed: threading.Event) -> None:
        self._backend, self._database = backend, backend.database
        self._keeper_id, self._batch_id, self._closed = keeper_id, batch_id, closed
        self._selection: Selection | None = None
        self._seen: tuple[int, float | None] | None = None  # how far the batch had got when it was last tended
        self._setbacks = Setbacks(self._database, batch_id)
        self._rows_to_end = ROWS_PER_WRITE

    def is_due(self, batch: BatchStanding) -> bool:
        if self._setbacks.next_try_at:
            return time.monotonic() >= self._setbacks.next_try_at
        if batch.status != "in_progress" or batch.is_late or batch.retry_through_seq or batch.rows_to_insert:
            return True
        if batch.tally:
            is_waiting = self._selection is not None and self._selection.is_waiting
            return is_waiting or self._seen != (batch.finish_seq, batch.in_progress_at)
        return batch.ended_rows == batch.total

    def run(self) -> None:
        """Returns when the batch has ended, or is only waiting for workers."""
        try:
            self._tend_while_due()
        except BaseException as error:  # a panic in a Rust library is no Exception
            self._setbacks.meet(error)
        else:
            self._setbacks.faults, self._setbacks.next_try_at = 0, 0

    def _tend_while_due(self) -> None:
        while not self._closed.is_set():
            with self._database.read() as connection:
                batch = batches.find(connection, self._batch_id)
            with suppress(Overtaken):
                if batch is None or batch.keeper_id != self._keeper_id or not self._tend(batch):
                    self._seen = (batch.finish_seq, batch.in_progress_at) if batch else None
                    if batch and batch.trouble:
                        with self._database.write() as connection:
                            batches.change(connection, batch.id, trouble=None)
                    return

    def _tend(self, batch: Batch) -> bool:
        """Whether there may be more to do at once."""
        if batch.status == "validating":
            self._validate(batch)
        elif batch.status == "in_progress":
            return self._advance(batch)
        elif batch.status in ("finalizing", "cancelling"):
            return self._close(batch)
        elif batch.status not in ENDED_STATUSES:
            with self._write(batch) as (connection, _):
                batches.remove_some(connection, batch.id, 4 * ROWS_PER_WRITE)
        return batch.status not in ENDED_STATUSES

    @contextmanager
    def _write(self, batch: Batch) -> Iterator[tuple[Connection, BatchStanding]]:
        with self._database.write() as connection:
            standing = batches.standing(connection, batch.id)
            is_ours = standing and standing.keeper_id == self._keeper_id and not self._closed.is_set()
            if not (standing and is_ours and standing.status == batch.status):
                raise Overtaken
            if batch.trouble:
                batches.change(connection, batch.id, trouble=None)
            yield connection, standing
        time.sleep(BETWEEN_WRITES_S)

    def _validate(self, batch: Batch) -> None:
        found = kind_of(batch).check_input(self._backend)
        if found.get("file_rows", 0) > (limit := self._backend.settings.max_rows):
            message = over_limit("The batch has too many rows", limit, "max_rows")
            found = {"errors": [line_error("too_many_tasks", message)]}
        with self._write(batch) as (connection, _):
            if batch.model is None and "model" in found and _has_several_models(connection, self._backend):
                waiting = batches.count_unfinished_rows(connection, found["model"])
                if waiting >= self._backend.settings.max_backlog_rows:
                    found = {"errors": [line_error("backlog_full", backlog_is_full(waiting, self._backend.settings))]}
            lifecycle.enter(connection, batch.id, "failed" if "errors" in found else "in_progress", **found)
        if "errors" in found:
            log.info("%s failed with %s", batch.id, found["errors"][0]["code"])
            self._backend.batches_changed()
        else:
            log.info("%s started with %d rows", batch.id, found["file_rows"])

    def _advance(self, batch: Batch) -> bool:
        if batch.retry_through_seq is not None:
            with self._write(batch) as (connection, _):
                lifecycle.retry_some_rows(connection, batch.id, batch.retry_after_seq or 0, batch.retry_through_seq)
            return True
        if batch.rows_to_insert and not batch.is_late:
            self._insert_rows(batch)
            return True
        need = Need(batch.total, is_met=False) if batch.rows_to_insert else self._select(batch)
        if not (need.is_met or need.error or batch.is_late or need.rows > batch.total):
            return need.has_more
        with self._write(batch) as (connection, standing):
            batch.total = standing.total  # the selection may have added rows
            if need.error:
                lifecycle.stop(connection, batch, "cancelling", errors=[need.error])
            elif need.is_met or batch.is_late:
                lifecycle.stop(connection, batch, "finalizing", expired_at=None if need.is_met else batch.now)
            else:
                batches.change(connection, batch.id, file_rows=need.rows)
        return True

    def _select(self, batch: Batch) -> Need:
        self._selection = self._selection or kind_of(batch).selection(self._backend, self._write)
        return self._selection.advance(batch)

    def _insert_rows(self, batch: Batch) -> None:
        assert batch.model is not None
        with closing(kind_of(batch).new_rows(self._backend)) as rows:
            for group in grouped(rows, rough_chars):
                with self._write(batch) as (connection, standing):
                    # The total differs if the lease went to another keeper and came back.
                    if standing.total != group[0].row_index or (standing.is_late and batch.status == "in_progress"):
                        raise Overtaken
                    transitions.add_rows(connection, batch.id, batch.model, group)
                if group[0].row_index == batch.total:
                    self._backend.dispatcher.dispatch()

    def _close(self, batch: Batch) -> bool:
        """Gives every row an outcome, then writes the result files."""
        if batch.ended_rows < batch.total:
            return self._end_some_rows(batch)
        if not batch.is_given_up:
            if batch.rows_to_insert:
                self._insert_rows(batch)
                return True
            self._select(batch)
        with self._database.read() as connection:
            judged = batches.find(connection, batch.id)
        if judged is None or judged.status != batch.status:
            raise Overtaken
        self._finish(judged)
        return False

    def _end_some_rows(self, batch: Batch) -> bool:
        """Rows differ a thousandfold in size, so the time of one write decides how many the next one takes."""
        with self._write(batch) as (connection, _):
            began = time.monotonic()
            ended = _end_rows(connection, batch, self._rows_to_end)
            wanted = self._rows_to_end * 2 if time.monotonic() - began < QUICK_WRITE_S else self._rows_to_end // 2
        self._rows_to_end = min(max(wanted, ROWS_PER_WRITE), MOST_ROWS_TO_END)
        return ended > 0

    def _finish(self, batch: Batch) -> None:
        status = lifecycle.final_status(batch)
        file_ids: dict[str, str | None] = {}
        try:
            # A batch that is given up has one more try at its files, as they may not be what kept failing.
            if self._setbacks.faults <= MOST_FAULTS:
                for role, lines in zip(("output", "error"), kind_of(batch).result_lines(self._database), strict=True):
                    file_ids[f"{role}_file_id"] = self._store(f"{batch.id}_{role}.jsonl", lines)
            with self._write(batch) as (connection, _):
                for file_id in filter(None, file_ids.values()):
                    files.publish(connection, file_id, batch.output_expires_s)
                lifecycle.enter(connection, batch.id, status, keeper_id=None, **file_ids)
        except Exception:
            with self._database.write() as connection:
                files.hide(connection, *file_ids.values())
            raise
        log.info("%s %s: %d of %d rows completed", batch.id, status, batch.completed, batch.total)
        self._backend.batches_changed()

    def _store(self, filename: str, rows: ResultLines) -> str | None:
        """The JSON is ASCII, because some clients also split lines at U+2028."""
        lines = ((row if isinstance(row, str) else f"{to_json(row)}\n").encode() for row in rows)
        first = next(lines, None)
        return None if first is None else files.store(self._database, chain([first], lines), filename, "batch_output")


def _has_several_models(connection: Connection, backend: Backend) -> bool:
    return any(served.name != backend.settings.model for served in leases.served_models(connection))


def _end_rows(connection: Connection, batch: Batch, limit: int) -> int:
    if batch.status == "cancelling":
        return lifecycle.cancel_some_rows(connection, batch.id, limit)
    if batch.is_given_up:
        return transitions.end_rows(connection, batch.id, "cancelled", BATCH_FAILED, running=True, limit=limit)
    if batch.expired_at:
        return transitions.end_rows(connection, batch.id, "failed", BATCH_EXPIRED, running=True, limit=limit)
    # The target is met, so the rest are not needed.
    return transitions.end_rows(connection, batch.id, "cancelled", None, running=True, limit=limit)
