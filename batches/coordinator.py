"""Moves batches through their statuses, from a thread in every API process.

A batch is leased to one coordinator, so that its slow work is not done twice. If that process dies, another takes over.
"""

import threading
import time
from collections.abc import Callable

from promptmill.batches import lifecycle
from promptmill.batches.work import BatchWork
from promptmill.core.ids import new_id
from promptmill.core.process.troubles import Stall, Trouble
from promptmill.core.records import DELETING, BatchStanding
from promptmill.ledger import batches, retention, space
from promptmill.ledger.database import UNAVAILABLE, describe
from promptmill.queueing.backend import Backend
from promptmill.queueing.token_log import BATCHES_TOPIC

LEASE_S = 4.0
BUSY_LOOK_S = 0.25
IDLE_LOOK_S = 1.0
TIDY_EVERY_S = 30.0
MOST_TASKS = 16


class Coordinator:
    def __init__(self, backend: Backend) -> None:
        self._backend, self._database = backend, backend.database
        self._id = new_id("coordinator_")
        self._retention_s = (backend.settings.retention_days or 0) * retention.DAY_S
        self._tasks: dict[str, threading.Thread] = {}
        self._works: dict[str, BatchWork] = {}
        self._tidy_at = 0.0
        self._trouble = Trouble("coordinator_failed", "Batches and files cannot be looked after")
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._keep, name="coordinator", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        for task in self._tasks.values():
            task.join()

    def stall_of(self, batch_id: str) -> Stall | None:
        return work.stall if (work := self._works.get(batch_id)) else None

    def tidy_soon(self) -> None:
        """Something has been deleted, and its space is wanted back."""
        self._tidy_at = min(self._tidy_at, time.monotonic() + IDLE_LOOK_S)

    def _keep(self) -> None:
        with self._backend.subscriptions.listen(BATCHES_TOPIC) as mailbox:
            while not self._closed.is_set():
                self._attempt(self._look)
                mailbox.take(BUSY_LOOK_S if self._works else IDLE_LOOK_S)

    def _look(self) -> None:
        self._tasks = {name: task for name, task in self._tasks.items() if task.is_alive()}
        if time.monotonic() >= self._tidy_at and "housekeeping" not in self._tasks:
            self._tidy_at = time.monotonic() + min(TIDY_EVERY_S, self._retention_s or TIDY_EVERY_S)
            self._start("housekeeping", self._tidy_up)
        mine = self._leased_batches()
        if any(str(batch.status) == DELETING for batch in mine):
            self.tidy_soon()
        self._works = {
            batch.id: self._works.get(batch.id) or BatchWork(self._backend, self._id, batch.id, self._closed)
            for batch in mine
        }
        for batch in mine:
            # A cancel does not wait for a place.
            has_place = len(self._tasks) < (2 * MOST_TASKS if batch.status == "cancelling" else MOST_TASKS)
            if has_place and self._works[batch.id].is_due(batch):
                self._start(batch.id, self._works[batch.id].run)

    def _leased_batches(self) -> list[BatchStanding]:
        with self._database.read() as connection:
            active = batches.active(connection)
        if any(map(self._needs_lease, active)):
            with self._database.write() as connection:
                batches.lease_to_coordinator(connection, self._id, LEASE_S)
                active = batches.active(connection)
        return [batch for batch in active if batch.coordinator_id == self._id]

    def _needs_lease(self, batch: BatchStanding) -> bool:
        left_s = (batch.coordinator_expires_at or 0) - batch.now
        return batch.coordinator_id is None or left_s < (LEASE_S / 2 if batch.coordinator_id == self._id else 0)

    def _tidy_up(self) -> None:
        if self._retention_s:
            with self._database.write() as connection:
                for batch in retention.old_batches(connection, self._retention_s):
                    lifecycle.delete(connection, batch)
            retention.delete_old_jobs_and_files(self._database, self._retention_s)
            retention.delete_old_cells(self._database, self._retention_s)
        retention.free_unwanted(self._database)
        space.empty_log(self._database)

    def _start(self, name: str, work: Callable[[], None]) -> None:
        """Each batch has a thread of its own, so a small one never waits for a large one's file."""
        if name not in self._tasks:
            self._tasks[name] = threading.Thread(target=self._attempt, args=(work,), name=name, daemon=True)
            self._tasks[name].start()

    def _attempt(self, work: Callable[[], None]) -> None:
        try:
            work()
        except UNAVAILABLE as error:
            self._trouble.note(describe(error))
        except Exception as error:
            self._trouble.note(type(error).__name__, error)
