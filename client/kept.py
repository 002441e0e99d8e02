"""What stays on this machine after a run: its folder, the cell cache and packed weights."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from promptmill.batches import lifecycle
from promptmill.batches.kinds.registry import kind_of
from promptmill.batches.run_folders import MustStay, RunFolder, batch_of_run, run_folders, states_of
from promptmill.client.connection import Object
from promptmill.client.errors import BadInput
from promptmill.client.following import rows_done
from promptmill.client.reporting import Reporter
from promptmill.core.data_folder import CELL_USERS_FILE, DATABASE_FILE, DATABASE_FILES, LOCK_FILE
from promptmill.core.process.locks import is_locked
from promptmill.core.records import ENDED_STATUSES, Batch
from promptmill.core.settings import Settings
from promptmill.core.validation import shown
from promptmill.files.documents.reader import cache_folder
from promptmill.ledger import batches, cells, files, jobs, retention, space
from promptmill.ledger.database import Database, describe
from promptmill.ledger.read_only import UNREADABLE, ReadOnlyDatabase
from promptmill.migrations.folders import upgrade_in_folder
from promptmill.models.packed_folder import PackedModel, packed_models

SHORTEST_ID_CHARS = 4
_COMMIT_CHARS = 12


class Kept(ABC):
    id: str
    used_at: float
    size_bytes: int

    @abstractmethod
    def reason_to_stay(self) -> str | None: ...

    @abstractmethod
    def remove(self) -> int:
        """Returns the bytes freed. Raises MustStay or OSError."""


class Run(Kept):
    def __init__(self, folder: RunFolder) -> None:
        self._folder, self.id = folder, folder.id
        # Reading makes the database's side files anew, so their times say nothing.
        written = [state.st_mtime for name, state in folder.files().items() if name not in DATABASE_FILES[1:]]
        self.used_at = max(written, default=0)
        self.facts: Object = dict.fromkeys(("input", "model", "prompt", "rows_done", "rows", "batch_id", "problem"))
        self.state, self.commit, self.has_known_answers = "empty", "", False
        try:
            folder.upgrade()
            database = folder.open_database()
            if batch := batch_of_run(database):
                self._read(database, batch)
        except UNREADABLE as error:
            self.state, self.facts["problem"] = "unreadable", describe(error)
        if folder.is_running:
            self.state = "running"
        self.size_bytes = sum(state.st_size for state in folder.files().values())

    def reason_to_stay(self) -> str | None:
        return self._folder.reason_to_stay()

    def remove(self) -> int:
        self._folder.remove()
        return self.size_bytes

    def _read(self, database: Database, batch: Batch) -> None:
        with database.read() as connection:
            file = files.find(connection, batch.input_file_id, even_hidden=True)
            request = jobs.first_request(connection, batch.id)
        kind = kind_of(batch)
        counts = dict(zip(("total", "completed"), kind.request_counts(), strict=False), failed=0)
        progress = {"request_counts": counts, "dataset": kind.dataset_progress(), "recipe": kind.recipe_progress()}
        done, total = rows_done(progress)
        self.facts |= {"input": file and file.filename, "model": batch.model, "prompt": _prompt(batch, request or {})}
        self.has_known_answers = any(map(_learns_from_files, (batch.recipe or {}).get("steps", ())))
        self.facts |= {"rows_done": done, "rows": total, "batch_id": batch.id}
        self.used_at, self.commit = max(batch.created_at, batch.last_finished_at or 0), batch.commit or ""
        if batch.status not in ENDED_STATUSES:
            self.state = "interrupted"
        elif batch.status == "completed" and (lifecycle.can_retry(batch) or done < total):
            self.state = "incomplete"
        else:
            self.state = batch.status


def _learns_from_files(step: Object) -> bool:
    return isinstance(learn := step.get("decide", {}).get("learn"), dict) and bool(learn.get("known"))


def _prompt(batch: Batch, first_request: Object) -> str | None:
    """The template if there is one, or else what the first row asks."""
    steps = (fields for step in (batch.recipe or {}).get("steps", ()) for fields in step.values())
    candidates: list[Any] = [
        (batch.dataset or {}).get("template"),
        *(fields.get("prompt") for fields in steps if isinstance(fields, dict)),
        first_request.get("prompt"),
        *(turn.get("content") for turn in reversed(first_request.get("messages") or ()) if turn["role"] == "user"),
    ]
    return next((text for text in candidates if text and isinstance(text, str)), None)


class Cells(Kept):
    """Those made before a given time."""

    id = "cells"

    def __init__(self, data_dir: Path, before: float) -> None:
        self._folder, self._before = data_dir.expanduser(), before
        self._database = ReadOnlyDatabase(self._folder / DATABASE_FILE)
        self.count, self.size_bytes, self.used_at = 0, 0, 0.0
        upgrade_in_folder(self._folder / DATABASE_FILE)
        if self._database.revision():
            with self._database.read() as connection:
                self.count, self.size_bytes, self.used_at = cells.measure(connection, before)

    def reason_to_stay(self) -> str | None:
        with self._database.read() as connection:
            active = [batches.find(connection, standing.id) for standing in batches.active(connection)]
        is_served = any(batch and batch.recipe for batch in active) and is_locked(self._folder / LOCK_FILE)
        return "a recipe is using them" if is_served or is_locked(self._folder / CELL_USERS_FILE) else None

    def remove(self) -> int:
        size_bytes = self._file_bytes()
        try:
            if reason := self.reason_to_stay():
                raise MustStay(reason)
            with closing(Database(self._folder / DATABASE_FILE, sync_commits=False)) as database:
                retention.delete_old_cells(database, time.time() - self._before)
                space.make_shrinkable(database)
        except UNREADABLE as error:
            raise MustStay(describe(error)) from None
        return max(0, size_bytes - self._file_bytes())

    def _file_bytes(self) -> int:
        return sum(state.st_size for state in states_of(self._folder, DATABASE_FILES).values())


class Weights(Kept):
    _IN_USE = "a worker is using them"

    def __init__(self, packed: PackedModel, model: str | None) -> None:
        self.id, self.model = f"{packed.identity[:_COMMIT_CHARS]}-{packed.precision}", model
        self._packed, self.size_bytes, self.used_at = packed, packed.size_bytes, packed.used_at

    def reason_to_stay(self) -> str | None:
        with ExitStack() as held:
            return None if self._packed.hold(held) else self._IN_USE

    def remove(self) -> int:
        with ExitStack() as held:
            if not self._packed.hold(held):
                raise MustStay(self._IN_USE)
            for path in self._packed.paths:
                path.unlink(missing_ok=True)
        return self.size_bytes


class Documents(Kept):
    """The texts of those converted before a given time."""

    id = "documents"

    def __init__(self, cache_dir: Path, before: float) -> None:
        folder = cache_folder(cache_dir)
        states = states_of(folder, tuple(path.name for path in folder.glob(f"{'[0-9a-f]' * 64}.json")))
        old = {folder / name: state for name, state in states.items() if state.st_mtime < before}
        self._paths, self.count = list(old), len(old)
        self.size_bytes = sum(state.st_size for state in old.values())
        self.used_at = max((state.st_mtime for state in old.values()), default=0)

    def reason_to_stay(self) -> str | None:
        return None

    def remove(self) -> int:
        for path in self._paths:
            path.unlink(missing_ok=True)
        return self.size_bytes


def find_kept(settings: Settings, reporter: Reporter, age_s: float = 0) -> list[Kept]:
    """What has not been used for `age_s`: runs, then cells, documents and weights, each with the latest first."""
    before = time.time() - age_s if age_s else float("inf")
    runs = [Run(folder) for folder in run_folders(settings.data_dir) if folder.files()]
    found: list[Kept] = [*sorted(runs, key=lambda run: -run.used_at)]
    try:
        found += [cached] if (cached := Cells(settings.data_dir, min(before, time.time()))).count else []
    except UNREADABLE as error:
        reporter.note(f"The cell cache is left out. {describe(error)}")
    found += [texts] if (texts := Documents(settings.cache_dir, before)).count else []
    found += sorted(_weights(settings.cache_dir, runs), key=lambda weights: -weights.used_at)
    return [kept for kept in found if kept.used_at < before]


def named(found: list[Kept], name: str) -> Kept:
    """By its id, or by enough of the beginning of it."""
    fitting = [kept for kept in found if kept.id.startswith(name.lower())] if len(name) >= SHORTEST_ID_CHARS else []
    if not fitting:
        raise BadInput(f"Nothing that is kept has the id {shown(name)}. `promptmill runs` lists the ids.")
    if len(fitting) > 1:
        raise BadInput(f"{shown(name)} could be {' or '.join(kept.id for kept in fitting)}.")
    return fitting[0]


def _weights(cache_dir: Path, runs: list[Run]) -> Iterator[Weights]:
    """Their files name only a commit, which a run or the hub's cache may know."""
    if not (packed := packed_models(cache_dir)):
        return
    import huggingface_hub as hub

    names = {run.commit: run.facts["model"] for run in runs}
    with suppress(hub.CacheNotFound, OSError, ValueError):
        names |= {kept.commit_hash: repo.repo_id for repo in hub.scan_cache_dir().repos for kept in repo.revisions}
    yield from (Weights(model, names.get(model.identity)) for model in packed)
