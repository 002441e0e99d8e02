"""The batches of a data folder's runs, each read where it lies, so that nothing is copied."""

import logging
import threading
from contextlib import suppress
from pathlib import Path

from promptmill.batches.run_folders import RunFolder, batch_of_run, left_out, run_folders, states_of
from promptmill.batches.setup import setup_of
from promptmill.core.data_folder import DATABASE_FILE, LOCK_FILE
from promptmill.ledger import jobs
from promptmill.ledger.read_only import UNREADABLE
from promptmill.migrations.folders import InUse

log = logging.getLogger(__name__)


class PastRun:
    """As it was when its files last changed. Without a batch that can be read, it has no ids."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder, self.database = folder, folder.open_database()
        self.batch_id = ""
        self.file_ids: tuple[str | None, ...] = ()
        self.problem: Exception | None = None
        try:
            folder.upgrade()
        except UNREADABLE as error:
            self.problem = error
        self._state = _state_of(folder)  # after a migration, which changes the files even if it fails
        with suppress(*UNREADABLE):
            if not self.problem and (batch := batch_of_run(self.database)):
                with self.database.read() as connection:
                    setup_of(connection, batch)  # a list needs this too, so one damaged run must not fail it later
                self.batch_id = batch.id
                self.file_ids = (batch.input_file_id or None, batch.output_file_id, batch.error_file_id)

    @property
    def is_stale(self) -> bool:
        return not self.folder.is_running if isinstance(self.problem, InUse) else self._state != _state_of(self.folder)

    def has_job(self, job_id: str) -> bool:
        with suppress(*UNREADABLE), self.database.read() as connection:
            return jobs.latest_attempt(connection, job_id) is not None
        return False


class PastRuns:
    def __init__(self, data_dir: Path | None) -> None:
        self._data_dir = data_dir
        self._known: dict[str, PastRun] = {}
        self._looking = threading.Lock()

    def all(self) -> list[PastRun]:
        """The latest first."""
        with self._looking:
            folders = run_folders(self._data_dir) if self._data_dir else []
            self._known = {folder.id: self._current(folder) for folder in folders}
            found = [run for run in self._known.values() if run.batch_id]
        return sorted(found, key=lambda run: run.batch_id, reverse=True)

    def holding(self, object_id: str) -> PastRun | None:
        """The id is a batch's, a file's or a row's."""
        if object_id.startswith("job_"):
            return next((run for run in self.all() if run.has_job(object_id)), None)
        return next((run for run in self.all() if object_id in (run.batch_id, *run.file_ids)), None)

    def _current(self, folder: RunFolder) -> PastRun:
        if (known := self._known.get(folder.id)) and not known.is_stale:
            return known
        if (run := PastRun(folder)).problem:
            log.warning("%s", left_out(folder, run.problem))
        return run


def _state_of(folder: RunFolder) -> list[tuple[int, ...]]:
    """It covers permissions, so that a folder which becomes writable is migrated."""
    files = states_of(folder.path, (DATABASE_FILE, f"{DATABASE_FILE}-wal")).values()
    modes = tuple(state.st_mode for state in states_of(folder.path, (".", DATABASE_FILE, LOCK_FILE)).values())
    return [modes, *((state.st_mtime_ns, state.st_size) for state in files if state.st_size)]
