"""Frees what is deleted, expired, abandoned or old. Any process may do it at any time."""

import time

from sqlalchemy import Column, ColumnElement, Connection, Text, delete, exists, func, or_, select, type_coerce, update

from promptmill.core.records import ENDED_STATUSES, UNFINISHED_STATUSES, Batch
from promptmill.ledger import files, idempotency, tables
from promptmill.ledger.columns import NOW
from promptmill.ledger.database import BETWEEN_WRITES_S, ROWS_PER_WRITE, Database
from promptmill.ledger.reading import read, selecting
from promptmill.ledger.tables import batches, idempotency_keys, jobs

DAY_S = 86400
ABANDONED_AFTER_S = DAY_S  # a file whose writer died

_FILE = tables.files.c
_IS_NAMED = (batches.c.input_file_id == _FILE.id) | type_coerce(batches.c.recipe, Text).contains(_FILE.id)
_BEING_READ = exists().where(_IS_NAMED, batches.c.status.in_(UNFINISHED_STATUSES))
_UNDER_REVIEW = exists().where(tables.reviews.c.input_file_id == _FILE.id)
_UNWANTED_FILES = select(_FILE.id).where(
    or_(_FILE.deleted, _FILE.expires_at < NOW, ~_FILE.complete & (_FILE.created_at < NOW - ABANDONED_AFTER_S)),
    ~_BEING_READ,
    ~_UNDER_REVIEW,
)
_ENDED_AT = func.coalesce(*batches.c["completed_at", "failed_at", "cancelled_at", "expired_at"])


def free_unwanted(database: Database) -> None:
    _delete_all(database, idempotency_keys.c.key, idempotency.OLD_JOB_KEYS)
    with database.read() as connection:
        unwanted = connection.scalars(_UNWANTED_FILES).all()
    for file_id in unwanted:
        files.purge(database, file_id)


def old_batches(connection: Connection, age_s: float) -> list[Batch]:
    old = selecting(Batch, batches).where(batches.c.status.in_(ENDED_STATUSES), NOW - age_s > _ENDED_AT)
    return read(connection, Batch, old.limit(ROWS_PER_WRITE))


def delete_old_jobs_and_files(database: Database, age_s: float) -> None:
    """A file that belongs to a batch or a review lasts as long as that does."""
    _delete_all(database, jobs.c.number, jobs.c.batch_id.is_(None) & (jobs.c.finished_at < NOW - age_s))
    not_in_use = [
        _FILE.id.not_in(select(column).where(column.is_not(None), ~batches.c.deleted))
        for column in batches.c["input_file_id", "output_file_id", "error_file_id"]
    ]
    old = (files.VISIBLE, _FILE.created_at < NOW - age_s, ~_UNDER_REVIEW, *not_in_use)
    with database.read() as connection:
        if connection.execute(select(_FILE.id).where(*old).limit(1)).first() is None:
            return
    with database.write() as connection:
        connection.execute(update(tables.files).where(*old).values(deleted=True))


def delete_old_cells(database: Database, age_s: float) -> None:
    _delete_all(database, tables.cells.c.key, tables.cells.c.created_at < NOW - age_s)


def _delete_all(database: Database, key: Column[object], which: ColumnElement[bool]) -> None:
    while True:
        with database.read() as connection:
            found = connection.scalars(select(key).where(which).limit(ROWS_PER_WRITE)).all()
        if not found:
            return
        with database.write() as connection:
            connection.execute(delete(key.table).where(key.in_(found), which))
        time.sleep(BETWEEN_WRITES_S)
