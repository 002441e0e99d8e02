"""Builds ledger states directly, for tests that need no worker."""

from collections import Counter

from sqlalchemy import insert, select, update

from promptmill.core.ids import new_id
from promptmill.core.outcomes import Choice, TextOutcome, Usage, stored_outcome
from promptmill.core.process.load import MOST_SLOWDOWN
from promptmill.core.records import ENDED_STATES, NewJob, Variant
from promptmill.core.requests import JobRequest
from promptmill.ledger import leases, transitions
from promptmill.ledger.tables import batches, jobs, workers
from promptmill.ledger.transitions import Ending
from promptmill.queueing.broker import bulk_queue

VARIANT = Variant("a-model", "abc", "int8", "a-tokenizer")
REQUEST = JobRequest(prompt="hello")
LONG_LEASE_S = 600  # nothing renews the lease of a worker that a test plays


def add_batch(database, rows, model=VARIANT.model):
    batch = {"id": new_id("batch_"), "status": "in_progress", "model": model, "endpoint": "/v1/completions"}
    with database.write() as connection:
        connection.execute(insert(batches).values(**batch, input_file_id="", completion_window="24h", created_at=0))
        transitions.add_rows(connection, batch["id"], model, [NewJob(index, REQUEST) for index in range(rows)])
    return batch["id"]


def add_job(database):
    with database.write() as connection:
        return transitions.add_job(connection, REQUEST, VARIANT.model)


def worker_row(worker_id, variant=VARIANT):
    facts = {"hostname": "here", "pid": 1, "cpus": [0], "kernel": "plain", "threads": 1, "notices": []}
    facts["arithmetic_revision"] = 2
    return {"id": worker_id, **variant._asdict(), **facts, "context_tokens": 64, "max_batch": 4, "encoder": None}


def hold_lease(connection, worker, lease_s=LONG_LEASE_S, **changes):
    leases.hold_lease(connection, worker, lease_s, **{"load": {}} | changes)


def claim(database, job_ids, worker_id="w1", **lease):
    """Sends the jobs if they are pending, and claims them."""
    with database.write() as connection:
        hold_lease(connection, worker_row(worker_id), **lease)
        transitions.send(connection, job_ids, bulk_queue(VARIANT))
        return transitions.claim(connection, job_ids, {"worker_id": worker_id})


def completion(job, text="done"):
    outcome = TextOutcome([Choice(text, [1, 2], "stop")], Usage(prompt_tokens=3, completion_tokens=2))
    return Ending(job.id, job.attempt, "completed", stored_outcome(outcome))


def write(database, change, *arguments, **options):
    with database.write() as connection:
        return change(connection, *arguments, **options)


def age(database, column, seconds):
    """Moves a time into the past, instead of waiting."""
    with database.write() as connection:
        connection.execute(update(column.table).values({column: column - seconds}))


def outlast_leases(database):
    age(database, workers.c.lease_expires_at, 2 * LONG_LEASE_S * MOST_SLOWDOWN)
    leases.reap(database)
    age(database, workers.c.missed_at, leases.GRACE_S * MOST_SLOWDOWN)
    leases.reap(database)


def read_job(database, job_id):
    with database.read() as connection:
        return connection.execute(select(jobs).where(jobs.c.id == job_id)).one()


def read_rows(database, batch_id):
    with database.read() as connection:
        return connection.execute(select(jobs).filter_by(batch_id=batch_id).order_by(jobs.c.row_index)).all()


def row_ids(database, batch_id):
    return [row.id for row in read_rows(database, batch_id)]


def assert_counts_add_up(database, batch_id):
    rows = read_rows(database, batch_id)
    with database.read() as connection:
        batch = connection.execute(select(batches).filter_by(id=batch_id)).one()
    states = Counter(row.state for row in rows)
    assert batch.total == len(rows)
    assert [getattr(batch, state) for state in ENDED_STATES] == [states[state] for state in ENDED_STATES]
    assert batch.completion_tokens == sum(row.outcome["usage"]["completion_tokens"] for row in rows if row.outcome)
    assert all((row.finish_seq is not None) == (row.state in ENDED_STATES) for row in rows)
