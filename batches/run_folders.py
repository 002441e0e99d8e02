"""The folders in which `promptmill run` keeps a service's files, one for each run."""

import os
import re
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from promptmill.core.data_folder import (
    DATABASE_FILE,
    DATABASE_FILES,
    LOCK_FILE,
    LOG_FILE,
    REDIS_SOCKET,
    RUN_ID_CHARS,
    RUNS_FOLDER,
)
from promptmill.core.errors import SetupError
from promptmill.core.process.locks import OUTLAST_A_LOOK_S, is_locked, lock_file
from promptmill.core.records import Batch
from promptmill.ledger import batches
from promptmill.ledger.database import Database, describe
from promptmill.ledger.read_only import ReadOnlyDatabase
from promptmill.ledger.reading import Span
from promptmill.migrations.folders import upgrade_in_folder

# Nothing else is ever removed, as a user may keep an input or an output here. The lock goes last.
_OWN_FILES = (*DATABASE_FILES, LOG_FILE, REDIS_SOCKET, LOCK_FILE)
_RUN_ID = re.compile(f"[0-9a-f]{{{RUN_ID_CHARS}}}")


class MustStay(Exception):
    """Its text is the reason, as a clause."""


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.id = path, path.name

    def files(self) -> dict[str, os.stat_result]:
        return states_of(self.path, _OWN_FILES)

    def upgrade(self) -> bool:
        """Whether an earlier version made it. Raises SetupError if it cannot be migrated now."""
        return upgrade_in_folder(self.path / DATABASE_FILE)

    def open_database(self) -> ReadOnlyDatabase:
        """Call `upgrade` before reading from it."""
        return ReadOnlyDatabase(self.path / DATABASE_FILE)

    def set_metadata(self, batch_id: str, metadata: dict[str, str] | None) -> None:
        """Nothing in the run depends on it, so the run may be going on."""
        with closing(Database(self.path / DATABASE_FILE)) as database, database.write() as connection:
            batches.change(connection, batch_id, metadata=metadata)

    @property
    def is_running(self) -> bool:
        return is_locked(self.path / LOCK_FILE) or is_locked(self.path / LOG_FILE)

    def reason_to_stay(self) -> str | None:
        if self.is_running:
            return "it is running"
        return "its folder is a symbolic link" if self.path.is_symlink() else None

    def remove(self) -> None:
        """Raises MustStay or OSError."""
        if reason := self.reason_to_stay():
            raise MustStay(reason)
        with (self.path / LOCK_FILE).open("ab") as lock:
            if not lock_file(lock, OUTLAST_A_LOOK_S):
                raise MustStay("it is running")
            for name in _OWN_FILES:
                (self.path / name).unlink(missing_ok=True)
        with suppress(OSError):  # it holds something else
            self.path.rmdir()


def run_folders(data_dir: Path) -> list[RunFolder]:
    paths = (data_dir.expanduser() / RUNS_FOLDER).glob("*")
    return [RunFolder(path) for path in paths if _RUN_ID.fullmatch(path.name)]


def upgrade_runs(data_dir: Path) -> Iterator[str]:
    """Says which runs it has migrated, and which have to wait and why."""
    for folder in run_folders(data_dir):
        try:
            if folder.upgrade():
                yield f"Migrated the run {folder.id}."
        except SetupError as error:
            yield left_out(folder, error)


def left_out(folder: RunFolder, error: Exception) -> str:
    return f"The run {folder.id} is left out, and stays as it is. {describe(error)}"


def batch_of_run(database: ReadOnlyDatabase) -> Batch | None:
    """Any earlier one was a dead end. Raises one of UNREADABLE."""
    if database.revision() is None:
        return None
    with database.read() as connection:
        return next(iter(batches.listed(connection, Span(None, 1, ascending=False))), None)


def states_of(folder: Path, names: tuple[str, ...]) -> dict[str, os.stat_result]:
    """Of those that are there. A symbolic link stands for itself."""
    found = {}
    for name in names:
        with suppress(OSError):
            found[name] = (folder / name).lstat()
    return found
