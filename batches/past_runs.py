"""The batches of a data folder's runs, each read where it lies, so that nothing is copied or changed."""

import threading
from contextlib import suppress
from pathlib import Path

from promptmill.batches.run_folders import RunFolder, batch_of_run, run_folders, states_of
from promptmill.batches.setup import setup_of
from promptmill.core.data_folder import DATABASE_FILE
from promptmill.ledger import jobs
from promptmill.ledger.read_only import UNREADABLE


class PastRun:
    """As it was when its files last changed. Without a batch that can be read, it has no ids."""

    def __init__(self, folder: RunFolder, version: object) -> None:
        self.folder, self.version, self.database = folder, version, folder.open_database()
        self.batch_id = ""
        self.file_ids: tuple[str | None, ...] = ()
        with suppress(*UNREADABLE):
            if batch := batch_of_run(self.database):
                with self.database.read() as connection:
                    setup_of(connection, batch)  # a list needs this too, so one damaged run must not fail it later
                self.batch_id = batch.id
                self.file_ids = (batch.input_file_id or None, batch.output_file_id, batch.error_file_id)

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
        states = states_of(folder.path, (DATABASE_FILE, f"{DATABASE_FILE}-wal")).values()
        version = [(state.st_mtime_ns, state.st_size) for state in states if state.st_size]
        known = self._known.get(folder.id)
        return known if known and known.version == version else PastRun(folder, version)
