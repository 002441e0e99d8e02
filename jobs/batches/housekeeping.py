"""Frees what is deleted, expired or abandoned, and applies the retention setting. Any process may do it at any time."""

import time

from sqlalchemy import Column, ColumnElement, delete, exists, func, or_, select, update

from promptmill.api.service import Service
from promptmill.jobs.batches import lifecycle
from promptmill.jobs.batches.tending import PAUSE_S
from promptmill.jobs.core.settings import Settings
from promptmill.jobs.ledger import files, idempotency, tables
from promptmill.jobs.ledger.columns import NOW
from promptmill.jobs.ledger.database import Database
from promptmill.jobs.ledger.tables import batches, idempotency_keys, jobs

DAY_S = 86400
INTERVAL_S = 30.0
ABANDONED_AFTER_S = DAY_S  # a file whose writer died

_FILE = tables.files.c
_BEING_READ = exists().where(batches.c.input_file_id == _FILE.id, batches.c.status.in_(lifecycle.UNFINISHED))
_UNWANTED_FILES = select(_FILE.id).where(
    or_(_FILE.deleted, _FILE.expires_at < NOW, ~_FILE.complete & (_FILE.created_at < NOW - ABANDONED_AFTER_S)),
    ~_BEING_READ,
)
_ENDED_AT = func.coalesce(*batches.c["completed_at", "failed_at", "cancelled_at", "expired_at"])


def housekeeping_interval_s(settings: Settings) -> float:
    return min(INTERVAL_S, settings.retention_days * DAY_S) if settings.retention_days else INTERVAL_S


def tidy_up(api: Service) -> None:
    database = api.database
    if api.settings.retention_days:
        cutoff = NOW - api.settings.retention_days * DAY_S
        _delete_all(database, jobs.c.number, jobs.c.batch_id.is_(None) & (jobs.c.finished_at < cutoff))
        _delete_old_batches(database, cutoff)
        _hide_old_files(database, cutoff)
    _delete_all(database, idempotency_keys.c.key, idempotency.OLD_JOB_KEYS)
    with database.read() as connection:
        unwanted = connection.scalars(_UNWANTED_FILES).all()
    for file_id in unwanted:
        files.purge(database, file_id)


def _delete_all(database: Database, key: Column[object], which: ColumnElement[bool]) -> None:
    while True:
        with database.read() as connection:
            found = connection.scalars(select(key).where(which).limit(lifecycle.ROWS_PER_WRITE)).all()
        if not found:
            return
        with database.write() as connection:
            connection.execute(delete(key.table).where(key.in_(found), which))
        time.sleep(PAUSE_S)


def _delete_old_batches(database: Database, cutoff: ColumnElement[float]) -> None:
    old = select(batches).where(batches.c.status.in_(lifecycle.ENDED), cutoff > _ENDED_AT)
    with database.read() as connection:
        batch_ids = connection.scalars(old.with_only_columns(batches.c.id)).all()
    for batch_id in batch_ids:
        with database.write() as connection:
            if batch := connection.execute(old.where(batches.c.id == batch_id)).first():  # unless just retried
                lifecycle.delete(connection, batch)


def _hide_old_files(database: Database, cutoff: ColumnElement[float]) -> None:
    """A file that belongs to a batch lasts as long as that batch."""
    in_use = [
        _FILE.id.not_in(select(column).where(column.is_not(None), ~batches.c.deleted))
        for column in batches.c["input_file_id", "output_file_id", "error_file_id"]
    ]
    old = (files.VISIBLE, _FILE.created_at < cutoff, *in_use)
    with database.read() as connection:
        if connection.execute(select(_FILE.id).where(*old).limit(1)).first() is None:
            return
    with database.write() as connection:
        connection.execute(update(tables.files).where(*old).values(deleted=True))
