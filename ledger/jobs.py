"""Finding, counting and deleting jobs. Their states change in `transitions`."""

from collections.abc import Sequence

from sqlalchemy import Connection, bindparam, delete, func, select

from promptmill.core.records import Job, Json
from promptmill.ledger import idempotency
from promptmill.ledger.pages import read_page
from promptmill.ledger.reading import Span, read_first, selecting, within
from promptmill.ledger.tables import in_state, jobs

_IS_SINGLE = jobs.c.batch_id.is_(None)
_BY_ID = selecting(Job, jobs).where(jobs.c.id == bindparam("job_id"))
_ATTEMPT = select(jobs.c.attempt, jobs.c.finished_at).where(jobs.c.id == bindparam("job_id"))
_BACKLOG = select(func.count()).where(_IS_SINGLE, jobs.c.finished_at.is_(None))
_RUNNING = select(func.count() - func.count(jobs.c.batch_id), func.count(jobs.c.batch_id)).where(in_state("running"))
_HELD = select(*jobs.c["id", "attempt", "cancel_requested"]).where(
    in_state("running"), jobs.c.worker_id == bindparam("worker_id")
)


def find(connection: Connection, job_id: str) -> Job | None:
    return read_first(connection, Job, _BY_ID, job_id=job_id)


def reply_fields(connection: Connection, job_id: str) -> Json | None:
    """Outside batches, only a job that was made as a response has any."""
    fields: Json | None = connection.scalar(select(jobs.c.fields).where(jobs.c.id == job_id, _IS_SINGLE))
    return fields


def first_request(connection: Connection, batch_id: str) -> Json | None:
    first = select(jobs.c.request).where(jobs.c.batch_id == batch_id).order_by(jobs.c.row_index).limit(1)
    request: Json | None = connection.scalar(first)
    return request


def latest_attempt(connection: Connection, job_id: str) -> tuple[int, float | None] | None:
    """Its number and when it ended, or None if the job is gone."""
    found = connection.execute(_ATTEMPT, {"job_id": job_id}).first()
    return None if found is None else (found.attempt, found.finished_at)


def all_exist(connection: Connection, job_ids: Sequence[str]) -> bool:
    return connection.scalar(select(func.count()).where(jobs.c.id.in_(job_ids))) == len(job_ids)


def listed(connection: Connection, span: Span, states: Sequence[str]) -> tuple[list[Job], bool]:
    """The jobs outside batches; without `states`, in any. Also whether large ones have cut the page short."""
    query = selecting(Job, jobs).where(_IS_SINGLE, *[jobs.c.state.in_(states)] * bool(states))
    return read_page(connection, Job, within(connection, query, jobs, span))


def count_unfinished(connection: Connection, model: str | None = None) -> int:
    """Of the jobs outside batches. Counting one model's is slower, as the index lacks the model."""
    return connection.execute(_BACKLOG.where(jobs.c.model == model) if model else _BACKLOG).scalar_one()


def count_running(connection: Connection) -> tuple[int, int]:
    """Jobs outside batches, and rows."""
    singles, rows = connection.execute(_RUNNING).one()
    return singles, rows


def held_by(connection: Connection, worker_id: str) -> dict[tuple[str, int], bool]:
    """By job id and attempt: whether the job is still wanted."""
    held = connection.execute(_HELD, {"worker_id": worker_id})
    return {(job_id, attempt): not cancel_requested for job_id, attempt, cancel_requested in held}


def remove(connection: Connection, job_id: str) -> None:
    connection.execute(delete(jobs).where(jobs.c.id == job_id))
    idempotency.forget(connection, job_id)


def models_awaited(connection: Connection) -> list[str]:
    """By the jobs that are in a queue or running."""
    queries = (select(jobs.c.model).where(in_state(state)).distinct() for state in ("sent", "running"))
    return [model for query in queries for model in connection.scalars(query)]
