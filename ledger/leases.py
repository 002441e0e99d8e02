"""Workers' leases: who is alive, and what becomes of a dead worker's jobs."""

import logging
from collections import Counter
from typing import Any

from sqlalchemy import Connection, bindparam, delete, insert, select, true, update

from promptmill.core.process.load import slowdown
from promptmill.core.records import ServedModel, Variant, Worker
from promptmill.ledger import transitions
from promptmill.ledger.columns import NOW
from promptmill.ledger.database import Database
from promptmill.ledger.reading import read, selecting
from promptmill.ledger.tables import batches, jobs, models, workers

LEASE_S = 2.5  # this and the grace are multiplied by the machine's `slowdown`
# A database outage expires every lease at once. The living get this long to renew after writes work again.
GRACE_S = 0.9

log = logging.getLogger(__name__)

_LIVE = selecting(Worker, workers).where(workers.c.lease_expires_at + GRACE_S > NOW).order_by(workers.c.started_at)
_LIVE_VARIANTS = _LIVE.with_only_columns(*workers.c[Variant._fields])
EXPIRED = select(workers.c.id, (NOW - workers.c.missed_at).label("missed_s")).where(workers.c.lease_expires_at < NOW)
_RENEW = (
    update(workers)
    .where(workers.c.id == bindparam("worker_id"))
    .values(lease_expires_at=NOW + bindparam("lease_s"), missed_at=None)
)


def live_workers(connection: Connection) -> list[Worker]:
    return read(connection, Worker, _LIVE)


def served_models(connection: Connection) -> list[ServedModel]:
    """Every model that a worker has ever been started with."""
    return read(connection, ServedModel, selecting(ServedModel, models).order_by(models.c.created_at))


def expect_model(connection: Connection, name: str) -> None:
    """Requests can name it from now on. Its context is 0 until a worker has loaded it."""
    if connection.scalar(select(models.c.name).filter_by(name=name)) is None:
        connection.execute(insert(models).values(name=name, created_at=NOW, context_tokens=0))


def forget_expected_model(connection: Connection, name: str) -> None:
    connection.execute(delete(models).filter_by(name=name, context_tokens=0))


def forget_model(connection: Connection, name: str) -> None:
    connection.execute(delete(models).filter_by(name=name))


def live_variants(connection: Connection) -> Counter[Variant]:
    return Counter(Variant(*row) for row in connection.execute(_LIVE_VARIANTS))


def hold_lease(connection: Connection, worker: dict[str, Any], lease_s: float, **changes: Any) -> None:
    """Renew a worker's lease, or register it if it is new or was given up for dead."""
    lease_s *= slowdown()
    if connection.execute(_RENEW, {"worker_id": worker["id"], "lease_s": lease_s, **changes}).rowcount:
        return
    connection.execute(insert(workers).values(**worker, **changes, started_at=NOW, lease_expires_at=NOW + lease_s))
    described = {name: worker[name] for name in ("context_tokens", "encoder")}
    if not connection.execute(update(models).where(models.c.name == worker["model"]).values(described)).rowcount:
        connection.execute(insert(models).values(name=worker["model"], created_at=NOW, **described))


def retire(connection: Connection, worker_id: str, *, crashed: bool) -> list[str]:
    """Remove a worker and requeue its jobs. Returns their ids."""
    gone = delete(workers).where(workers.c.id == worker_id).returning(workers.c.lone_job_id)
    lone_job_id = connection.execute(gone).scalar()
    held = jobs.c.worker_id == worker_id
    job_ids = []
    if crashed:
        # A job that was only waiting to run alone cannot have been the cause.
        in_company = jobs.c.crashes < transitions.CRASHES_BEFORE_RUNNING_ALONE
        suspects = jobs.c.id == lone_job_id if lone_job_id else in_company
        job_ids += transitions.release(connection, held & suspects, blame=True)
    job_ids += transitions.release(connection, held)
    if job_ids:
        transitions.recall(connection, jobs.c.queue.is_not(None))  # or rows already in Redis would go first
        log.warning("Worker %s %s; took back %s", worker_id, "died" if crashed else "stopped", " ".join(job_ids))
    return job_ids


def retire_crashed_process(connection: Connection, hostname: str, pid: int) -> None:
    for worker_id in connection.scalars(select(workers.c.id).filter_by(hostname=hostname, pid=pid)).all():
        retire(connection, worker_id, crashed=True)


def end_all(connection: Connection) -> None:
    """For when every process that held a lease is dead, through no fault of a job, and their Redis has gone too."""
    for worker_id in connection.scalars(select(workers.c.id)).all():
        retire(connection, worker_id, crashed=False)
    transitions.recall(connection, true())
    connection.execute(update(batches).where(batches.c.coordinator_id.is_not(None)).values(coordinator_expires_at=0))


def reap(database: Database) -> None:
    """Retire the workers whose leases have run out."""
    with database.write() as connection:
        for worker in connection.execute(EXPIRED).all():
            if worker.missed_s is None:
                connection.execute(update(workers).where(workers.c.id == worker.id).values(missed_at=NOW))
            elif worker.missed_s >= GRACE_S * slowdown():
                retire(connection, worker.id, crashed=True)
