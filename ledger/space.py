"""Makes SQLite's files shrink when rows are deleted. On Postgres that is autovacuum's job."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy.exc import DBAPIError

from promptmill.ledger.database import LOCK_TIMEOUT_S, UNAVAILABLE, Connection, Database, describe

_FULL_AUTO_VACUUM = 1
_WAIT_FOR_READERS_MS = 50  # every writer waits meanwhile

log = logging.getLogger(__name__)


def make_shrinkable(database: Database) -> None:
    """From then on each commit gives up its free pages. It rewrites the file once, so call it before work begins."""
    if not database.is_sqlite:
        return
    try:
        with _without_writers(database) as connection:
            if connection.exec_driver_sql("PRAGMA auto_vacuum").scalar() != _FULL_AUTO_VACUUM:
                connection.exec_driver_sql(f"PRAGMA auto_vacuum = {_FULL_AUTO_VACUUM}")
                connection.exec_driver_sql("VACUUM")
        empty_log(database)
    except (*UNAVAILABLE, DBAPIError) as error:
        log.warning("Until a later start can rewrite %s, deleting will not shrink it: %s", database, describe(error))


def empty_log(database: Database) -> None:
    """The file shrinks only when the write-ahead log is copied into it, and the log keeps its own size until now."""
    wal = Path(f"{database.url.database}-wal")
    if not (database.is_sqlite and wal.exists() and wal.stat().st_size):
        return
    with _without_writers(database) as connection:
        connection.exec_driver_sql(f"PRAGMA busy_timeout = {_WAIT_FOR_READERS_MS}")
        try:
            connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").all()
        finally:
            connection.exec_driver_sql(f"PRAGMA busy_timeout = {LOCK_TIMEOUT_S * 1000}")


@contextmanager
def _without_writers(database: Database) -> Iterator[Connection]:
    """For statements that cannot run in a transaction. The writers' lock outlasts it."""
    with database.write() as connection:
        connection.exec_driver_sql("COMMIT")
        yield connection
