"""Moves jobs from the ledger into Celery messages, a few at a time, and resends those that Redis lost.

There is no leader: every worker and API process may do this, and the database's write lock orders them.
"""

import logging
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from promptmill.core.process.troubles import Trouble
from promptmill.core.records import Variant
from promptmill.ledger import leases, outbox
from promptmill.ledger.database import UNAVAILABLE, Database
from promptmill.queueing.broker import (
    REDIS_UNAVAILABLE,
    TASK_NAME,
    bulk_queue,
    connect_redis,
    interactive_queue,
    make_celery,
)

FIRST_SLICE_ROWS = 8
RECOVER_S = 0.5
REDIS_PAUSE_S = 1.0  # after a failure, so that a frozen Redis does not hold up every submit

log = logging.getLogger(__name__)


class Message(NamedTuple):
    queue: str
    job_ids: Sequence[str]


class Dispatcher:
    """Thread-safe. No method raises because Redis is away."""

    def __init__(self, database: Database, redis_location: str | None, *, in_worker: bool = False) -> None:
        self.no_redis = Trouble("redis_unavailable", "Redis is away, so jobs wait in the database")
        self._database = database
        self._redis = connect_redis(redis_location) if redis_location else None
        self._celery = make_celery(redis_location, fail_fast=True)
        # Without Redis the queue is inside the one worker, and only that worker can fill it.
        self._has_queue = bool(redis_location) or in_worker
        self._paused_until = 0.0
        self._filling = threading.Lock()

    def announce(self, model: str, job_ids: Sequence[str]) -> None:
        """Publish jobs from `transitions.add_job`, once they are committed."""
        if not self._has_queue:  # the worker sends what it finds pending
            with suppress(*UNAVAILABLE), self._database.write() as connection:
                outbox.recall(connection, job_ids)
        self._publish([Message(interactive_queue(model), [job_id]) for job_id in job_ids])

    def dispatch(self) -> None:
        """Start on new batch rows now, instead of at a worker's next look."""
        with self._database.read() as connection:
            live = leases.live_variants(connection)
        for variant, workers in live.items():
            self.fill(variant, workers, FIRST_SLICE_ROWS)

    def fill(self, variant: Variant, workers: int, slice_rows: int) -> bool:
        """Top the variant's bulk queue up to one slice more than it has workers. Returns whether rows were waiting."""
        queue = bulk_queue(variant)
        with self._filling:
            with self._database.read() as connection:
                if not outbox.has_rows_for(connection, variant, queue):
                    return False
            length = self._length(queue)
            if length is None or length > workers:
                return True
            with self._database.write() as connection:
                slices = [outbox.send_slice(connection, variant, queue, slice_rows) for _ in range(length, workers + 1)]
            self._publish([Message(queue, job_ids) for job_ids in slices if job_ids])
            return True

    def recover(self) -> None:
        """Requeue the jobs of dead workers and of lost messages. Call it every RECOVER_S."""
        with self._database.read() as connection:
            has_expired, has_slow, has_unsent = outbox.troubles(connection)
        if has_expired:
            leases.reap(self._database)
        recalled = self._recall_lost() if has_slow else 0
        if (has_expired or recalled or has_unsent) and self.redis_is_up():
            self._resend_single_jobs()

    def redis_is_up(self) -> bool:
        return self._length("promptmill.probe") is not None

    def _recall_lost(self) -> int:
        with self._database.read() as connection:
            slow_queues = outbox.slow_queues(connection)
        lost = []
        for queue, model in slow_queues:
            if (length := self._length(queue or interactive_queue(model))) is not None:
                with self._database.read() as connection:
                    lost += outbox.lost_messages(connection, queue, model, length)
        if not lost:
            return 0
        with self._database.write() as connection:
            recalled = outbox.recall_messages(connection, lost)
        if recalled:
            log.info("Sending %d jobs again, as their messages were lost", recalled)
        return recalled

    def _resend_single_jobs(self) -> None:
        with self._database.write() as connection:
            unsent = outbox.send_single_jobs(connection)
        self._publish([Message(interactive_queue(model), [job_id]) for job_id, model in unsent])

    def _length(self, queue: str) -> int | None:
        """None when the queue cannot be reached."""
        if not self._has_queue or time.monotonic() < self._paused_until:
            return None
        try:
            if self._redis:
                return int(self._redis.llen(queue))
            with self._celery.pool.acquire(block=True) as connection:
                return int(connection.default_channel.queue_declare(queue).message_count)
        except REDIS_UNAVAILABLE as error:
            self._pause(error)
            return None

    def _publish(self, messages: Sequence[Message]) -> None:
        if not self._has_queue or time.monotonic() < self._paused_until:
            return
        try:
            for queue, job_ids in messages:
                self._celery.send_task(TASK_NAME, (list(job_ids),), queue=queue, argsrepr="(...)", ignore_result=True)
        except REDIS_UNAVAILABLE as error:
            self._pause(error)

    def _pause(self, error: Exception) -> None:
        self.no_redis.note(error)
        self._paused_until = time.monotonic() + REDIS_PAUSE_S
