"""Moves jobs from the ledger into Celery messages, a few at a time, and resends those that Redis lost.

There is no leader: every worker and API process may do this, and the database's write lock orders them.
"""

import logging
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, exists, func, or_, select, text, update

from promptmill.jobs.ledger import leases, transitions
from promptmill.jobs.ledger.columns import NOW
from promptmill.jobs.ledger.database import UNAVAILABLE, Database
from promptmill.jobs.ledger.tables import batches, in_state, jobs, unindexed
from promptmill.jobs.queue.broker import (
    REDIS_UNAVAILABLE,
    TASK_NAME,
    Variant,
    connect_redis,
    interactive_queue,
    make_celery,
)

FIRST_SLICE_ROWS = 8
RECOVER_S = 0.5
LOST_AFTER_S = 2.0
REDIS_PAUSE_S = 1.0  # after a failure, so that a frozen Redis does not hold up every submit
RESEND_JOBS = 200

log = logging.getLogger(__name__)

_PENDING = select(jobs.c.id).where(in_state("pending"))
_SERVABLE = (
    batches.c.status == "in_progress",
    batches.c.model == bindparam("name"),
    or_(
        batches.c.commit.is_(None),
        (batches.c.commit == bindparam("pinned_commit")) & (batches.c.precision == bindparam("pinned_precision")),
    ),
)
# An ordered subquery, because Postgres answers a bare EXISTS by scanning the table for the first match.
_FIRST_PENDING = _PENDING.where(jobs.c.batch_id == batches.c.id).order_by(jobs.c.row_index).limit(1).scalar_subquery()
_WAITING_BATCHES = (
    select(batches.c.id, batches.c.turn)
    .where(*_SERVABLE, _FIRST_PENDING.is_not(None))
    .order_by(batches.c.turn, batches.c.number)
)
_NEXT_ROWS = (
    _PENDING.where(jobs.c.batch_id == bindparam("batch_id")).order_by(jobs.c.row_index).limit(bindparam("rows"))
)
_RESCUED_ROWS = (
    select(jobs.c.id)
    .where(text("rescued"), jobs.c.finished_at.is_(None), unindexed(jobs.c.state) == "pending")
    .where(exists().where(batches.c.id == unindexed(jobs.c.batch_id), *_SERVABLE))
    .order_by(jobs.c.number)
    .limit(bindparam("rows"))
)
_TAKE_TURN = (
    update(batches)
    .where(batches.c.id == bindparam("batch_id"))
    .values(first_sent_at=func.coalesce(batches.c.first_sent_at, NOW))
)
_UNSENT_JOBS = (
    select(jobs.c.id, jobs.c.model)
    .where(in_state("pending"), jobs.c.batch_id.is_(None))
    .order_by(jobs.c.batch_id, jobs.c.row_index)  # only to select the index of pending rows
    .limit(RESEND_JOBS)
)
_SLOW_QUEUES = (
    select(jobs.c.queue, jobs.c.model).where(in_state("sent"), jobs.c.sent_at < NOW - LOST_AFTER_S).distinct()
)
_MESSAGES_TAKEN = (
    select(jobs.c.message_id, (NOW - func.max(jobs.c.sent_at)).label("age_s"))
    .where(in_state("sent"), jobs.c.queue.is_not_distinct_from(bindparam("queue")), jobs.c.model == bindparam("name"))
    .group_by(jobs.c.message_id)
    .order_by(func.max(jobs.c.sent_at).desc())
    .offset(bindparam("length"))
)
# One statement, because an idle service does little else.
_TROUBLES = select(
    leases.EXPIRED.exists(),
    _SLOW_QUEUES.exists(),
    _UNSENT_JOBS.with_only_columns(jobs.c.id).limit(1).scalar_subquery(),
)


class Message(NamedTuple):
    queue: str
    job_ids: Sequence[str]


class Dispatcher:
    """Thread-safe. No method raises because Redis is away."""

    def __init__(self, database: Database, redis_location: str | None, *, in_worker: bool = False) -> None:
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
                transitions.recall(connection, jobs.c.id.in_(job_ids))
        self._publish([Message(interactive_queue(model), [job_id]) for job_id in job_ids])

    def dispatch(self) -> None:
        """Start on new batch rows now, instead of at a worker's next look."""
        with self._database.read() as connection:
            live = leases.live_variants(connection)
        for variant, workers in live.items():
            self.fill(variant, workers, FIRST_SLICE_ROWS)

    def fill(self, variant: Variant, workers: int, slice_rows: int) -> bool:
        """Top the variant's bulk queue up to one slice more than it has workers. Returns whether rows were waiting."""
        wanted = {"name": variant.model, "pinned_commit": variant.commit, "pinned_precision": variant.precision}
        with self._filling:
            with self._database.read() as connection:
                if connection.execute(_WAITING_BATCHES, wanted).first() is None:
                    return False
            length = self._length(variant.bulk_queue)
            if length is None or length > workers:
                return True
            with self._database.write() as connection:
                slices = [_send_slice(connection, variant, wanted, slice_rows) for _ in range(workers + 1 - length)]
            self._publish([Message(variant.bulk_queue, job_ids) for job_ids in slices if job_ids])
            return True

    def recover(self) -> None:
        """Requeue the jobs of dead workers and of lost messages. Call it every RECOVER_S."""
        with self._database.read() as connection:
            has_expired, has_slow, has_unsent = connection.execute(_TROUBLES).one()
        if has_expired:
            leases.reap(self._database)
        recalled = self._recall_lost() if has_slow else 0
        if (has_expired or recalled or has_unsent) and self.redis_is_up():
            self._resend_single_jobs()

    def redis_is_up(self) -> bool:
        return self._length("promptmill.probe") is not None

    def _recall_lost(self) -> int:
        """A queue is first in, first out: if it holds N messages, any but the N newest should have been claimed."""
        with self._database.read() as connection:
            slow_queues = connection.execute(_SLOW_QUEUES).all()
        lost = []
        for queue, model in slow_queues:
            if (length := self._length(queue or interactive_queue(model))) is not None:
                with self._database.read() as connection:
                    taken = connection.execute(_MESSAGES_TAKEN, {"queue": queue, "name": model, "length": length})
                    lost += [message_id for message_id, age_s in taken if age_s > LOST_AFTER_S]
        if not lost:
            return 0
        with self._database.write() as connection:
            recalled = transitions.recall(connection, jobs.c.message_id.in_(lost[-RESEND_JOBS:]))
        log.info("Sending %d jobs again, as their messages were lost", recalled)
        return recalled

    def _resend_single_jobs(self) -> None:
        with self._database.write() as connection:
            unsent = sorted(connection.execute(_UNSENT_JOBS))
            for job in unsent:
                transitions.send(connection, [job.id], None)
        self._publish([Message(interactive_queue(job.model), [job.id]) for job in unsent])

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
        if time.monotonic() > self._paused_until + 30 * REDIS_PAUSE_S:
            log.warning("Redis is away, so jobs wait in the database: %s", error)
        self._paused_until = time.monotonic() + REDIS_PAUSE_S


def _send_slice(connection: Connection, variant: Variant, wanted: dict[str, str], rows: int) -> Sequence[str]:
    """Rescued rows first; otherwise the next rows of the batch that has waited longest for its turn."""
    job_ids = connection.scalars(_RESCUED_ROWS, {**wanted, "rows": rows}).all()
    if not job_ids:
        waiting = connection.execute(_WAITING_BATCHES, wanted).all()
        if not waiting:
            return []
        batch = {"batch_id": waiting[0].id}
        pinned = {"commit": variant.commit, "precision": variant.precision}
        connection.execute(_TAKE_TURN, {**batch, **pinned, "turn": waiting[-1].turn + 1})
        job_ids = connection.scalars(_NEXT_ROWS, {**batch, "rows": rows}).all()
    transitions.send(connection, job_ids, variant.bulk_queue)
    return job_ids
