"""The table of batches. Which status may follow which is for `batches.lifecycle` to say."""

from collections.abc import Collection
from importlib.metadata import version
from typing import Any

from sqlalchemy import Connection, bindparam, delete, func, insert, or_, select, update

from promptmill.core.records import DELETING, UNFINISHED_STATUSES, Batch, BatchStanding, Variant
from promptmill.ledger import recipe_blocks, recipe_rows
from promptmill.ledger.columns import NOW
from promptmill.ledger.reading import Span, read, read_first, selecting, within
from promptmill.ledger.tables import batches, jobs

_VERSION = version("promptmill")
_ENDED_ROWS = batches.c.completed + batches.c.failed + batches.c.cancelled
_IS_ACTIVE = batches.c.status.in_((*UNFINISHED_STATUSES, DELETING))
_THIS = batches.c.id == bindparam("batch_id")
# These run several times a second, and building a statement costs more than running it.
_FIND = selecting(Batch, batches).where(_THIS)
_STANDING = selecting(BatchStanding, batches).where(_THIS)
_ACTIVE = selecting(BatchStanding, batches).where(_IS_ACTIVE)
_AMONG = batches.c.id.in_(bindparam("batch_ids", expanding=True))
_ARITHMETIC = select(*batches.c["id", "kernels", "arithmetic_revisions"]).where(_AMONG)
_DRAINED = select(batches.c.id).where(_AMONG, batches.c.total == _ENDED_ROWS)


def find(connection: Connection, batch_id: str) -> Batch | None:
    """Also one that is being deleted."""
    return read_first(connection, Batch, _FIND, batch_id=batch_id)


def standing(connection: Connection, batch_id: str) -> BatchStanding | None:
    return read_first(connection, BatchStanding, _STANDING, batch_id=batch_id)


def active(connection: Connection) -> list[BatchStanding]:
    return read(connection, BatchStanding, _ACTIVE)


def models_in_use(connection: Connection) -> list[str]:
    """By the unfinished batches, the oldest first."""
    unfinished = select(batches.c.model, batches.c.recipe_state).where(_IS_ACTIVE)
    found = connection.execute(unfinished.order_by(batches.c.number))
    pins = (state["models"] if state else [{"model": model}] for model, state in found)
    return [pin["model"] for own in pins for pin in own if pin["model"]]


def listed(connection: Connection, span: Span) -> list[Batch]:
    visible = selecting(Batch, batches).where(~batches.c.deleted)
    return read(connection, Batch, within(connection, visible, batches, span))


def pinned_variants(connection: Connection, model: str) -> dict[str, Variant]:
    """Of the batches in progress, by their ids."""
    pinned = (batches.c.status == "in_progress", batches.c.model == model, batches.c.commit.is_not(None))
    found = connection.execute(select(batches.c.id, *batches.c[Variant._fields]).where(*pinned))
    return {batch_id: Variant(*variant) for batch_id, *variant in found}


def note_arithmetic(connection: Connection, batch_ids: Collection[str], kernel: str, revision: int) -> None:
    """Of what has computed some of their answers. A hosted model has no revision, and gives 0."""
    for batch_id, *before in connection.execute(_ARITHMETIC, {"batch_ids": list(batch_ids)}).all():
        kernels, revisions = sorted({*(before[0] or ()), kernel}), sorted({*(before[1] or ()), revision} - {0})
        if [kernels, revisions] != before:
            change(connection, batch_id, kernels=kernels, arithmetic_revisions=revisions)


def any_is_drained(connection: Connection, batch_ids: Collection[str]) -> bool:
    return connection.execute(_DRAINED, {"batch_ids": list(batch_ids)}).first() is not None


def count_unfinished_rows(connection: Connection, model: str | None = None) -> int:
    left = func.coalesce(func.sum(batches.c.file_rows - _ENDED_ROWS), 0)
    query = select(left).where(batches.c.status.in_(UNFINISHED_STATUSES))
    return int(connection.execute(query.where(batches.c.model == model) if model else query).scalar_one())


def add(connection: Connection, **columns: Any) -> None:
    connection.execute(insert(batches).values(status="validating", promptmill_version=_VERSION, **columns))


def change(connection: Connection, batch_id: str, **changes: Any) -> None:
    assert "status" not in changes
    connection.execute(update(batches).where(batches.c.id == batch_id).values(changes))


def set_status_if(connection: Connection, batch_id: str, status: str, earlier: Collection[str], **changes: Any) -> bool:
    """Also notes the time, if the status has a column for it."""
    time = {f"{status}_at": NOW} if f"{status}_at" in batches.c else {}
    guarded = update(batches).where(batches.c.id == batch_id, batches.c.status.in_(earlier))
    return bool(connection.execute(guarded.values({"status": status, **time, **changes})).rowcount)


def lease_to_coordinator(connection: Connection, coordinator_id: str, lease_s: float) -> None:
    """Renews its leases, and takes every batch that no other coordinator holds."""
    free = or_(
        batches.c.coordinator_id == coordinator_id,
        batches.c.coordinator_id.is_(None),
        batches.c.coordinator_expires_at < NOW,
    )
    lease = {"coordinator_id": coordinator_id, "coordinator_expires_at": NOW + lease_s}
    connection.execute(update(batches).where(_IS_ACTIVE, free).values(lease))


def remove_some(connection: Connection, batch_id: str, most_rows: int) -> None:
    """The batch itself goes after its last row."""
    if recipe_blocks.remove_some(connection, batch_id) or recipe_rows.remove_some(connection, batch_id, most_rows):
        return
    some = select(jobs.c.number).where(jobs.c.batch_id == batch_id).order_by(jobs.c.row_index).correlate(None)
    if not connection.execute(delete(jobs).where(jobs.c.number.in_(some.limit(most_rows)))).rowcount:
        connection.execute(delete(batches).where(batches.c.id == batch_id))
