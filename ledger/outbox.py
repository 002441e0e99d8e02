"""Which jobs go into the next messages, and which messages were lost."""

from collections.abc import Sequence

from sqlalchemy import Connection, and_, bindparam, exists, func, or_, select, text, update

from promptmill.core.records import PINNED, Variant
from promptmill.ledger import leases, transitions
from promptmill.ledger.columns import NOW
from promptmill.ledger.tables import batches, in_state, jobs, unindexed

LOST_AFTER_S = 2.0
RESEND_JOBS = 200

_PENDING = select(jobs.c.id).where(in_state("pending"))
_IS_PINNED_HERE = and_(
    batches.c.model == bindparam("name"),
    *(or_(batches.c[name].is_(None), batches.c[name] == bindparam(f"pinned_{name}")) for name in PINNED),
)
_SERVABLE = batches.c.status == "in_progress"
# A recipe has jobs for several variants, and binds each job to its queue.
_MAY_GO_HERE = (jobs.c.bound_queue == bindparam("to_queue")) | (jobs.c.bound_queue.is_(None) & _IS_PINNED_HERE)
# An ordered subquery, because Postgres answers a bare EXISTS by scanning the table for the first match.
_FIRST_PENDING = (
    _PENDING.where(jobs.c.batch_id == batches.c.id, _MAY_GO_HERE).order_by(jobs.c.row_index).limit(1).scalar_subquery()
)
_WAITING_BATCHES = (
    select(batches.c.id, batches.c.served_order, batches.c.recipe.is_(None).label("has_one_variant"))
    .where(_SERVABLE, batches.c.recipe.is_not(None) | _IS_PINNED_HERE, _FIRST_PENDING.is_not(None))
    .order_by(batches.c.served_order, batches.c.number)
)
_NEXT_ROWS = (
    _PENDING.where(jobs.c.batch_id == bindparam("batch_id"), batches.c.id == jobs.c.batch_id, _MAY_GO_HERE)
    .order_by(jobs.c.row_index)
    .limit(bindparam("rows"))
)
_RESCUED_ROWS = (
    select(jobs.c.id)
    .where(text("rescued"), jobs.c.finished_at.is_(None), unindexed(jobs.c.state) == "pending")
    .where(exists().where(batches.c.id == unindexed(jobs.c.batch_id), _SERVABLE, _MAY_GO_HERE))
    .order_by(jobs.c.number)
    .limit(bindparam("rows"))
)
_MARK_SERVED = (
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


def has_rows_for(connection: Connection, variant: Variant, queue: str) -> bool:
    return connection.execute(_WAITING_BATCHES, _wanted(variant, queue)).first() is not None


def send_slice(connection: Connection, variant: Variant, queue: str, rows: int) -> Sequence[str]:
    """Rescued rows first; otherwise the next rows of the batch that has waited longest."""
    job_ids = connection.scalars(_RESCUED_ROWS, {**_wanted(variant, queue), "rows": rows}).all()
    if not job_ids:
        waiting = connection.execute(_WAITING_BATCHES, _wanted(variant, queue)).all()
        if not waiting:
            return []
        batch = {"batch_id": waiting[0].id}
        pinned = {name: getattr(variant, name) for name in PINNED} if waiting[0].has_one_variant else {}
        connection.execute(_MARK_SERVED, {**batch, **pinned, "served_order": waiting[-1].served_order + 1})
        job_ids = connection.scalars(_NEXT_ROWS, {**batch, **_wanted(variant, queue), "rows": rows}).all()
    transitions.send(connection, job_ids, queue)
    return job_ids


def send_single_jobs(connection: Connection) -> list[tuple[str, str]]:
    """Those that are pending, each as a message of its own. Returns their ids and models."""
    unsent = [(job_id, model) for job_id, model in sorted(connection.execute(_UNSENT_JOBS))]
    for job_id, _ in unsent:
        transitions.send(connection, [job_id], None)
    return unsent


def troubles(connection: Connection) -> tuple[bool, ...]:
    """Whether a lease has run out, whether a message is slow to be claimed, and whether a single job is unsent."""
    return tuple(map(bool, connection.execute(_TROUBLES).one()))


def slow_queues(connection: Connection) -> list[tuple[str | None, str]]:
    """Each with its model. None is the model's interactive queue."""
    return [(queue, model) for queue, model in connection.execute(_SLOW_QUEUES)]


def lost_messages(connection: Connection, queue: str | None, model: str, length: int) -> list[str]:
    """A queue is first in, first out: if it holds N messages, any but the N newest should have been claimed."""
    taken = connection.execute(_MESSAGES_TAKEN, {"queue": queue, "name": model, "length": length})
    return [message_id for message_id, age_s in taken if age_s > LOST_AFTER_S]


def recall(connection: Connection, job_ids: Sequence[str]) -> None:
    transitions.recall(connection, jobs.c.id.in_(job_ids))


def recall_messages(connection: Connection, message_ids: Sequence[str]) -> int:
    return transitions.recall(connection, jobs.c.message_id.in_(message_ids[-RESEND_JOBS:]))


def _wanted(variant: Variant, queue: str) -> dict[str, str]:
    return {"to_queue": queue, "name": variant.model, **{f"pinned_{name}": getattr(variant, name) for name in PINNED}}
