"""Which of the database's errors will pass. The drivers' own classes mix those with mistakes in a statement."""

import sqlite3

from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import InterfaceError, OperationalError

_SQLITE_CODES = (
    *(sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL),
    *(sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_NOMEM),
    *(sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY),
)
_POSTGRES_STATES = (
    *("08", "57"),  # the connection, or an operator, ended the statement
    *("53", "58"),  # disk, memory or connections are short, or the disk fails
    *("40", "55P03", "25P03"),  # a conflict, a lock's timeout, a writer that was silent for too long
    "25006",  # read-only, as during a failover
)


class Outage(OperationalError):
    def __init__(self, cause: BaseException) -> None:
        super().__init__(None, None, cause)


def raise_if_outage(context: ExceptionContext) -> None:
    """For SQLAlchemy's `handle_error` event. A failed ping is left alone, so that the pool reconnects."""
    error = context.original_exception
    if state := getattr(error, "sqlstate", None):
        will_pass = state.startswith(_POSTGRES_STATES)
    elif isinstance(error, sqlite3.Error):
        will_pass = is_sqlite_outage(error)
    else:  # no server has answered
        will_pass = isinstance(context.sqlalchemy_exception, OperationalError | InterfaceError)
    if will_pass and not context.is_pre_ping:
        raise Outage(error)


def is_sqlite_outage(error: BaseException) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in _SQLITE_CODES  # the low byte is the primary code
