"""Migrating the database in a data folder or a run's folder, which an earlier version may still be using."""

import fcntl
import os
from contextlib import ExitStack, closing
from pathlib import Path

from promptmill.core.data_folder import CELL_USERS_FILE, LOCK_FILE
from promptmill.core.errors import SetupError
from promptmill.core.process.locks import OUTLAST_A_LOOK_S, is_locked, lock_file
from promptmill.ledger.database import Database
from promptmill.ledger.read_only import ReadOnlyDatabase
from promptmill.ledger.tables import SCHEMA_REVISION
from promptmill.migrations.upgrade import upgrade


class InUse(SetupError):
    pass


def upgrade_in_folder(path: Path, wait_s: float = OUTLAST_A_LOOK_S) -> bool:
    """Whether the database at `path` was an earlier version's. Raises SetupError if it has to stay so for now."""
    if not _is_outdated(path):
        return False
    folder = path.parent
    try:
        with ExitStack() as held:
            # Migrating processes queue for the folder itself, so whoever else holds its lock file is not one of them.
            descriptor = os.open(folder, os.O_RDONLY)
            held.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            if not _is_outdated(path):
                return False
            lock = held.enter_context((folder / LOCK_FILE).open("ab"))
            if not lock_file(lock, wait_s) or is_locked(folder / CELL_USERS_FILE):
                raise InUse(f"An earlier Promptmill is using {folder}. This one can use it once that has ended.")
            return upgrade(held.enter_context(closing(Database(path))))
    except OSError as error:
        raise SetupError(f"Cannot migrate {folder}, which an earlier Promptmill made: {error.strerror}.") from error


def _is_outdated(path: Path) -> bool:
    return ReadOnlyDatabase(path).revision() not in (None, SCHEMA_REVISION)
