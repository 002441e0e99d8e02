"""Moves batches through their statuses, from a thread in every API process.

A batch is leased to one keeper, so that its slow work is not done twice. If that process dies, another takes over.
"""

import logging
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from sqlalchemy import or_, select, update

from promptmill.api.service import Service
from promptmill.jobs.batches import lifecycle
from promptmill.jobs.batches.housekeeping import housekeeping_interval_s, tidy_up
from promptmill.jobs.batches.lifecycle import Batch
from promptmill.jobs.batches.tending import Steps
from promptmill.jobs.core.ids import new_id
from promptmill.jobs.ledger.columns import NOW
from promptmill.jobs.ledger.database import UNAVAILABLE, describe
from promptmill.jobs.ledger.tables import batches
from promptmill.jobs.queue.token_log import BATCHES_TOPIC

LEASE_S = 4.0
BUSY_LOOK_S = 0.25
IDLE_LOOK_S = 1.0
AFTER_OUTAGE_S = 1.0
AFTER_FAULT_S = 30.0
MOST_TASKS = 16
# A thread that holds the database's write lock needs the GIL back after each row. At Python's default of 5 ms, one
# that parses a large file beside it would stretch that write past the workers' leases.
SWITCH_INTERVAL_S = 0.0005

log = logging.getLogger(__name__)

_ACTIVE = batches.c.status.in_((*lifecycle.UNFINISHED, lifecycle.DELETING))
_STANDINGS = select(
    *batches.c["id", "status", "keeper_id", "file_rows", "total", "completed", "failed", "cancelled"],
    *batches.c["finish_seq", "retry_through_seq", "in_progress_at"],
    batches.c.tally.is_not(None).label("selects"),
    (batches.c.expires_at <= NOW).label("is_late"),
    (batches.c.keeper_expires_at - NOW).label("lease_left_s"),
).where(_ACTIVE)


class Keeper:
    def __init__(self, api: Service) -> None:
        self._api = api
        self._id = new_id("keeper_")
        self._tasks: dict[str, threading.Thread] = {}
        self._judged: dict[str, tuple[Any, ...]] = {}  # how far each dataset had got when it was last judged
        self._tidy_at = 0.0

    def start(self) -> None:
        sys.setswitchinterval(SWITCH_INTERVAL_S)
        threading.Thread(target=self._keep_for_ever, name="keeper", daemon=True).start()

    def _keep_for_ever(self) -> None:
        with self._api.feed.subscriptions.listen(BATCHES_TOPIC) as mailbox:
            while True:
                has_batches = False
                try:
                    has_batches = self._look()
                except UNAVAILABLE:
                    pass  # the routes and the workers report an outage
                except Exception:
                    log.exception("Could not look at the batches")
                mailbox.take(BUSY_LOOK_S if has_batches else IDLE_LOOK_S)

    def _look(self) -> bool:
        self._tasks = {name: task for name, task in self._tasks.items() if task.is_alive()}
        if time.monotonic() >= self._tidy_at:
            self._tidy_at = time.monotonic() + housekeeping_interval_s(self._api.settings)
            self._start("housekeeping", partial(tidy_up, self._api))
        mine = self._leased_batches()
        for batch_id in self._judged.keys() - {batch.id for batch in mine}:
            self._judged.pop(batch_id, None)
        for batch in mine:
            if self._is_due(batch):
                self._start(batch.id, partial(self._tend, batch))
        return bool(mine)

    def _leased_batches(self) -> list[Batch]:
        with self._api.database.read() as connection:
            active = connection.execute(_STANDINGS).all()
        if any(map(self._needs_lease, active)):
            mine_or_free = or_(
                batches.c.keeper_id == self._id, batches.c.keeper_id.is_(None), batches.c.keeper_expires_at < NOW
            )
            lease = {"keeper_id": self._id, "keeper_expires_at": NOW + LEASE_S}
            with self._api.database.write() as connection:
                connection.execute(update(batches).where(_ACTIVE, mine_or_free).values(lease))
                active = connection.execute(_STANDINGS).all()
        return [batch for batch in active if batch.keeper_id == self._id]

    def _needs_lease(self, batch: Batch) -> bool:
        return batch.keeper_id is None or batch.lease_left_s < (LEASE_S / 2 if batch.keeper_id == self._id else 0)

    def _is_due(self, batch: Batch) -> bool:
        if batch.status != "in_progress" or batch.is_late or batch.retry_through_seq or lifecycle.rows_to_insert(batch):
            return True
        if batch.selects:
            return self._judged.get(batch.id) != _progress(batch)
        return bool(lifecycle.ended_rows(batch) == batch.total)

    def _tend(self, batch: Batch) -> None:
        Steps(self._api, self._id, batch.id).run()
        self._judged[batch.id] = _progress(batch)

    def _start(self, name: str, work: Callable[[], None]) -> None:
        """Each batch has a thread of its own, so a small one never waits for a large one's file."""
        if name not in self._tasks and len(self._tasks) < MOST_TASKS:
            self._tasks[name] = threading.Thread(target=_attempt, args=(name, work), name=name, daemon=True)
            self._tasks[name].start()


def _progress(batch: Batch) -> tuple[Any, ...]:
    return batch.finish_seq, batch.in_progress_at


def _attempt(name: str, work: Callable[[], None]) -> None:
    """After a failure the thread lingers, which puts off the next attempt."""
    try:
        work()
    except (*UNAVAILABLE, OSError) as error:
        log.warning("Work on %s waits for the database or the disk: %s", name, describe(error))
        time.sleep(AFTER_OUTAGE_S)
    except Exception:
        log.exception("Work on %s failed, and will be tried again", name)
        time.sleep(AFTER_FAULT_S)
