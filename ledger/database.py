"""Connections to SQLite or Postgres, with the same rule on both: one writer at a time."""

import re
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Engine, create_engine, event, inspect, make_url, select
from sqlalchemy import Connection as Connection  # outside the ledger it is only handed on
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlalchemy.exc import TimeoutError as WaitTimeout

from promptmill.core.errors import SetupError
from promptmill.core.process.load import slowdown
from promptmill.core.process.locks import LOCK_POLL_S, lock_file
from promptmill.ledger.columns import NOW
from promptmill.ledger.outages import Outage, raise_if_outage
from promptmill.ledger.tables import SCHEMA_REVISION

# The database is down, locked or full. Trying again later is safe.
UNAVAILABLE = (Outage, WaitTimeout)

OLDEST_SQLITE = (3, 35)  # the first with RETURNING
LOCK_TIMEOUT_S = 15
SLOW_WRITE_S = 5
ROWS_PER_WRITE = 250  # every other writer waits meanwhile
# SQLite's other writers poll for the lock, and would never find it free between two writes of a tight loop.
BETWEEN_WRITES_S = 2 * LOCK_POLL_S
# Postgres ends a writer that falls silent, so a frozen or cut-off process cannot keep the lock.
SILENT_WRITER_TIMEOUT_MS = 3000
_BEGIN_POSTGRES_WRITE = (
    "BEGIN; SET LOCAL idle_in_transaction_session_timeout = {:.0f};"
    f" SET LOCAL lock_timeout = '{LOCK_TIMEOUT_S}s'; SELECT pg_advisory_xact_lock({int.from_bytes(b'pmill')})"
)
# Without these, a connection to a machine that has vanished blocks for a quarter of an hour.
_POSTGRES_TIMEOUTS = {"connect_timeout": 5, "tcp_user_timeout": 10_000, "keepalives_idle": 5, "keepalives_interval": 2}
# A plan made while a table was small would go on scanning it once it has a million rows. A bitmap scan never clears
# the dead entries that a queue leaves in its indexes. With both off, some plans look costly enough to compile.
_POSTGRES_PLANNING = "SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off"
# At a stricter level, a writer's snapshot would be taken before it has the lock, and hide what was committed meanwhile.
_POSTGRES_ISOLATION = "SET default_transaction_isolation = 'read committed'"
_POOL: dict[str, Any] = {"pool_size": 8, "max_overflow": 8, "pool_timeout": LOCK_TIMEOUT_S, "pool_use_lifo": True}


class Database:
    def __init__(self, location: str | Path, *, sync_commits: bool = True) -> None:
        """Without `sync_commits` a power cut may undo SQLite's last commits; that suits work that can be redone."""
        self.url = _parse(location)
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        self.engine = self._open(sync_commits)
        self._writer = threading.Lock()  # so that only one thread of a process waits for the database's lock
        self._writing_since: float | None = None
        self._write_failure: str | None = None
        event.listen(self.engine, "handle_error", raise_if_outage)

    def __str__(self) -> str:
        return self.url.set(query={}).render_as_string(hide_password=True)

    @property
    def trouble(self) -> str | None:
        """Why this process cannot write. Reads often still work then, so this can be shown."""
        if (since := self._writing_since) and time.monotonic() - since > SLOW_WRITE_S:
            return "a process is holding its lock, or its disk is stuck"
        return self._write_failure

    def read(self) -> Connection:
        """Use with `with`. Each statement sees what is committed when it starts."""
        return self.engine.connect()

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """A transaction that excludes all other writers. Keep it short, and never nest it.

        What it reads cannot change under it, nothing deadlocks, and sequence numbers are committed in order.
        """
        if not self._writer.acquire(timeout=LOCK_TIMEOUT_S):
            raise WaitTimeout("the database is locked")
        self._writing_since = time.monotonic()
        begin = (
            "BEGIN IMMEDIATE" if self.is_sqlite else _BEGIN_POSTGRES_WRITE.format(SILENT_WRITER_TIMEOUT_MS * slowdown())
        )
        try:
            with ExitStack() as stack:
                if self.is_sqlite:
                    _lock_file(Path(f"{self.url.database}-lock"), stack)
                connection = stack.enter_context(self.engine.begin())
                connection.exec_driver_sql(begin)
                yield connection
            self._write_failure = None
        except UNAVAILABLE as error:
            self._write_failure = describe(error)
            raise
        finally:
            self._writing_since = None
            self._writer.release()

    def revision(self) -> str | None:
        """The schema's revision, or None for an empty database. Refuses one from a later version."""
        if self.is_sqlite and not Path(self.url.database or "").exists():
            return None
        try:
            with self.read() as connection:
                if not inspect(connection).has_table("alembic_version"):
                    return None
                found: str | None = connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
        except DBAPIError as error:
            raise SetupError(f"Cannot open the database {self}: {describe(error)}") from error
        if found is not None and not (len(found) == 4 and found.isdigit()):
            raise SetupError(f"The database {self} belongs to another program. Give Promptmill one of its own.")
        if found is not None and found > SCHEMA_REVISION:
            raise SetupError(
                f"The database {self} has schema {found}, from a newer Promptmill; this one knows {SCHEMA_REVISION}."
                " Upgrade Promptmill. The database was not changed."
            )
        return found

    def require_current_schema(self) -> None:
        if self.revision() != SCHEMA_REVISION:
            raise SetupError(f"The database {self} is not set up for this version. Run `promptmill migrate`.")

    def close(self) -> None:
        self.engine.dispose()

    def _open(self, sync_commits: bool) -> Engine:
        return _open_sqlite(self.url, sync_commits) if self.is_sqlite else _open_postgres(self.url)


def now(connection: Connection) -> float:
    return connection.execute(select(NOW)).scalar_one()


def sqlite_location(path: Path) -> str:
    return str(URL.create("sqlite", database=str(path.expanduser().resolve())))


def describe(error: Exception) -> str:
    """The driver's first line only: later ones can quote a row, and with it a prompt."""
    return str(getattr(error, "orig", None) or error).strip().partition("\n")[0]


def _lock_file(path: Path, held: ExitStack) -> None:
    """SQLite's own lock ends before the checkpoint that follows a commit, and until 3.51.3 a write during a
    checkpoint could corrupt the file. This one covers both, and its waiters do not back off to 100 ms."""
    try:
        file = held.enter_context(path.open("ab", buffering=0))
    except OSError as error:
        raise Outage(error) from error
    if not lock_file(file, LOCK_TIMEOUT_S):
        raise WaitTimeout("the database is locked")


def _parse(location: str | Path) -> URL:
    if isinstance(location, Path):
        return URL.create("sqlite", database=str(location))
    try:
        url = make_url(location)
    except (ArgumentError, ValueError):
        url = URL.create("unknown")
    if url.get_backend_name() in ("postgres", "postgresql"):
        if re.search(r"://[^:/]*:[^@]*@[^=]*@", location):  # errors would show the password's rest as the host
            raise SetupError("PROMPTMILL_DATABASE_URL has an @ in its password. Write it as %40.")
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() == "sqlite" and not url.host and url.database and url.database != ":memory:":
        with suppress(RuntimeError):  # an unknown ~name
            return url.set(drivername="sqlite", database=str(Path(url.database).expanduser()))
    raise SetupError("PROMPTMILL_DATABASE_URL must be postgresql://user:password@host/name or sqlite:///path/to/file.")


def _open_sqlite(url: URL, sync_commits: bool) -> Engine:
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        raise SetupError(
            f"Python has SQLite {sqlite3.sqlite_version}; Promptmill needs {OLDEST_SQLITE[0]}.{OLDEST_SQLITE[1]}."
            " Use a Python that brings its own, as uv's and conda's do, or set PROMPTMILL_DATABASE_URL to a Postgres."
        )
    arguments = {"timeout": LOCK_TIMEOUT_S, "isolation_level": None}
    engine = create_engine(url, hide_parameters=True, connect_args=arguments, **_POOL)

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, record: object) -> None:
        connection.execute("PRAGMA foreign_keys = ON")
        connection.execute(f"PRAGMA synchronous = {'FULL' if sync_commits else 'NORMAL'}")
        connection.execute(f"PRAGMA journal_size_limit = {64 * 2**20}")

    return engine


def _open_postgres(url: URL) -> Engine:
    # The driver opens no transaction of its own: `write` does, and commit and rollback end it.
    arguments = {name: value for name, value in _POSTGRES_TIMEOUTS.items() if name not in url.query}
    fixed = {"autocommit": True, "client_encoding": "utf8"}
    try:
        from promptmill.ledger.postgres_text import hold_all_text

        engine = create_engine(
            url, hide_parameters=True, pool_pre_ping=True, connect_args={**arguments, **fixed}, **_POOL
        )
    except ImportError as error:
        raise SetupError("Postgres needs its driver: install Promptmill with the `postgres` extra.") from error

    @event.listens_for(engine, "connect")
    def configure(connection: Any, record: object) -> None:
        connection.execute(f"{_POSTGRES_PLANNING}; {_POSTGRES_ISOLATION}")
        hold_all_text(connection)

    return engine
