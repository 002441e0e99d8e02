"""Looking into another service's SQLite database, which must stay exactly as it is."""

import sqlite3
from contextvars import ContextVar
from functools import cache
from pathlib import Path

from sqlalchemy import Engine, NullPool, create_engine
from sqlalchemy.exc import DBAPIError

from promptmill.core.errors import SetupError
from promptmill.ledger.database import LOCK_TIMEOUT_S, Connection, Database

Damaged = DBAPIError  # or gone
UNREADABLE = (Damaged, SetupError, ValueError)  # also from a later version, or with garbled JSON

_wanted = ContextVar[Path]("wanted")


class ReadOnlyDatabase(Database):
    """It keeps no connection, so the file's space is free once it is removed."""

    def read(self) -> Connection:
        _wanted.set(Path(self.url.database or ""))
        return self.engine.connect()

    def _open(self, sync_commits: bool) -> Engine:
        return _shared_engine()


@cache
def _shared_engine() -> Engine:
    """One for all files, or a list of runs would compile each statement anew for each of them."""
    return create_engine("sqlite://", creator=_connect, poolclass=NullPool, hide_parameters=True)


def _connect() -> sqlite3.Connection:
    uri = f"{_wanted.get().absolute().as_uri()}?mode=ro"
    return sqlite3.connect(uri, LOCK_TIMEOUT_S, isolation_level=None, uri=True)
