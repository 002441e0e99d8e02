"""The slow work on one batch. Every part commits its progress, so any coordinator can go on where another stopped."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain

from promptmill.batches import lifecycle
from promptmill.batches.failures import MOST_FAULTS, Failures
from promptmill.batches.kinds.base import ResultLines, line_error
from promptmill.batches.kinds.recipe.running import block_name
from promptmill.batches.kinds.registry import kind_of
from promptmill.batches.runner import Need, Runner
from promptmill.batches.writing import Overtaken
from promptmill.core.limits import backlog_is_full, over_limit
from promptmill.core.process.troubles import Stall
from promptmill.core.providers import STOPPING_CODES
from promptmill.core.records import BATCH_EXPIRED, BATCH_FAILED, ENDED_STATUSES, Batch, BatchStanding, LineError
from promptmill.files.values import row_text
from promptmill.ledger import batches, files, leases, recipe_blocks, rows, transitions
from promptmill.ledger.columns import to_json
from promptmill.ledger.database import BETWEEN_WRITES_S, ROWS_PER_WRITE, Connection
from promptmill.pipeline.memory import KEPT
from promptmill.queueing.backend import Backend

_LONG_TRY_S = 10  # a try that gets this far has got past its trouble

log = logging.getLogger(__name__)


class BatchWork:
    def __init__(self, backend: Backend, coordinator_id: str, batch_id: str, closed: threading.Event) -> None:
        self._backend, self._database = backend, backend.database
        self._coordinator_id, self._batch_id, self._closed = coordinator_id, batch_id, closed
        self._runner: Runner | None = None
        self._is_waiting = False
        self._seen: object = None  # how far the batch had got when it was last worked on
        self._failures = Failures(self._database, batch_id)

    @property
    def stall(self) -> Stall | None:
        """Of a try that has just failed, or of the next one while that is under way."""
        return self._failures.stall if time.monotonic() < self._failures.next_try_at + _LONG_TRY_S else None

    def is_due(self, batch: BatchStanding) -> bool:
        if self._failures.next_try_at:
            return time.monotonic() >= self._failures.next_try_at
        if batch.status != "in_progress" or batch.is_late or batch.retry_through_seq or batch.rows_to_insert:
            return True
        if batch.tally:
            return self._is_waiting or self._seen != _how_far(batch)
        return batch.ended_rows == batch.total or (batch.failed > 0 and self._seen != _how_far(batch))

    def run(self) -> None:
        """Returns when the batch has ended, or is only waiting for workers."""
        try:
            self._work_while_due()
        except BaseException as error:  # a panic in a Rust library is no Exception
            self._failures.meet(error)
        else:
            self._failures.forget()

    def _work_while_due(self) -> None:
        while not self._closed.is_set():
            with self._database.read() as connection:
                batch = batches.find(connection, self._batch_id)
            with suppress(Overtaken):
                if batch is None or batch.coordinator_id != self._coordinator_id or not self._work(batch):
                    self._seen = _how_far(batch) if batch else None
                    if batch and batch.trouble:
                        with self._database.write() as connection:
                            batches.change(connection, batch.id, trouble=None)
                    return

    def _work(self, batch: Batch) -> bool:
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
            is_ours = standing and standing.coordinator_id == self._coordinator_id and not self._closed.is_set()
            if not (standing and is_ours and standing.status == batch.status):
                raise Overtaken
            if batch.trouble:
                batches.change(connection, batch.id, trouble=None)
            yield connection, standing
        self._failures.stall = None
        time.sleep(BETWEEN_WRITES_S)

    def _validate(self, batch: Batch) -> None:
        found = kind_of(batch).check_input(self._backend)
        if found.get("file_rows", 0) > (limit := self._backend.settings.max_rows):
            message = over_limit("The batch has too many rows", limit, "max_rows")
            found = {"errors": [line_error("too_many_tasks", message)]}
        with self._write(batch) as (connection, standing):
            if standing.tally != batch.tally:  # its dataset was changed meanwhile
                raise Overtaken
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
        need = Need(is_met=False) if batch.is_late and batch.ended_rows < (batch.file_rows or 0) else self._run(batch)
        if batch.failed or need.is_met or need.error:  # the runner may have met a job that failed since
            need = need._replace(error=self._stopping_error(batch) or need.error)
        if not (need.is_met or need.error or batch.is_late):
            return need.has_more
        with self._write(batch) as (connection, standing):
            if standing.tally and batch.tally and standing.tally.retries != batch.tally.retries:
                raise Overtaken
            batch.total = standing.total  # the runner may have added jobs
            if need.error:
                lifecycle.stop(connection, batch, "cancelling", errors=[need.error])
            else:
                lifecycle.stop(connection, batch, "finalizing", expired_at=None if need.is_met else batch.now)
        return True

    def _stopping_error(self, batch: Batch) -> LineError | None:
        with self._database.read() as connection:
            error = rows.first_error_of(connection, batch.id, STOPPING_CODES)
        return error and line_error(error["code"], error["message"])

    def _run(self, batch: Batch) -> Need:
        self._runner = self._runner or kind_of(batch).runner(self._backend, self._write)
        need = self._runner.advance(batch)
        self._is_waiting = need.is_waiting
        return need

    def _close(self, batch: Batch) -> bool:
        """Gives every row an outcome, then writes the result files."""
        if batch.ended_rows < batch.total:
            with self._write(batch) as (connection, _):
                return _end_rows(connection, batch, 4 * ROWS_PER_WRITE) > 0
        if not batch.is_given_up and self._run(batch).has_more:
            return True
        if self._runner:
            self._runner.close()
        kept = block_name(batch.tally, KEPT)
        with self._write(batch) as (connection, _):
            had_blocks = recipe_blocks.remove_some(connection, batch.id, kept)
            settled = batches.find(connection, batch.id)
        while had_blocks:
            with self._write(batch) as (connection, _):
                had_blocks = recipe_blocks.remove_some(connection, batch.id, kept)
        assert settled is not None
        self._finish(settled)
        return False

    def _finish(self, batch: Batch) -> None:
        status = lifecycle.final_status(batch)
        file_ids: dict[str, str | None] = {}
        try:
            # A batch that is given up has one more try at its files, as they may not be what kept failing.
            if self._failures.faults <= MOST_FAULTS and batch.output_expires_s != 0:
                for role, lines in zip(("output", "error"), kind_of(batch).result_lines(self._database), strict=True):
                    file_ids[f"{role}_file_id"] = self._store(f"{batch.id}_{role}.jsonl", lines)
            with self._write(batch) as (connection, _):
                for file_id in filter(None, file_ids.values()):
                    files.publish(connection, file_id, batch.output_expires_s)
                lifecycle.enter(
                    connection, batch.id, status, coordinator_id=None, **file_ids, **_first_end(batch, status)
                )
        except Exception:
            with self._database.write() as connection:
                files.hide(connection, *file_ids.values())
            raise
        log.info("%s %s: %d of %d rows completed", batch.id, status, batch.completed, batch.total)
        self._backend.batches_changed()

    def _store(self, filename: str, results: ResultLines) -> str | None:
        """The JSON is ASCII, because some clients also split lines at U+2028."""
        lines = (f"{row if isinstance(row, str) else row_text(row, to_json)}\n".encode() for row in results)
        first = next(lines, None)
        return None if first is None else files.store(self._database, chain([first], lines), filename, "batch_output")


def _how_far(batch: BatchStanding) -> object:
    return batch.finish_seq, batch.in_progress_at, batch.tally


def _first_end(batch: Batch, status: str) -> dict[str, float]:
    """Writing its rows anew does not move the time at which it ended."""
    return {f"{status}_at": ended_at} if (ended_at := getattr(batch, f"{status}_at")) else {}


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
