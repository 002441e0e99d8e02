"""All that differs between the two kinds of batch: where their jobs come from, and how their rows are written out."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from typing_extensions import TypedDict

from promptmill.batches.export import Export, ExportOptions
from promptmill.batches.manifest import Manifest
from promptmill.batches.request import BatchRequest
from promptmill.batches.runner import Runner
from promptmill.batches.writing import Write
from promptmill.core.outcomes import RequestError
from promptmill.core.records import Batch, BatchJob, Json, LineError, NewJob, job_error
from promptmill.core.validation import printable
from promptmill.ledger import files
from promptmill.ledger.database import Database
from promptmill.pipeline.funnel import RecipeProgress
from promptmill.queueing.backend import Backend

ResultLines = Iterable[Json | str]  # text is a row's JSON, in ASCII


class DatasetProgress(TypedDict):
    target: int | None
    max_attempts: int | None
    attempts: int
    accepted: int | None  # None if the dataset has no checks
    rejected: dict[str, int]


class BatchKind(ABC):
    """Wraps one reading of a batch, and is cheap to make."""

    owes_every_row = True  # when it stops, each row of its input that has no job yet still gets one, and an outcome
    has_enough_rows = False  # so a retry would add nothing

    def __init__(self, batch: Batch) -> None:
        self.batch = batch

    @staticmethod
    @abstractmethod
    def new_columns(request: BatchRequest, backend: Backend) -> Json:
        """Of a new batch. Raises RequestError."""

    @abstractmethod
    def check_input(self, backend: Backend) -> Json:
        """Reads the whole file in flat memory. Returns columns: `errors`, or `file_rows` and what else it settles."""

    @abstractmethod
    def runner(self, backend: Backend, write: Write) -> Runner: ...

    @abstractmethod
    def export(self, database: Database, options: ExportOptions) -> Export: ...

    @abstractmethod
    def result_lines(self, database: Database) -> tuple[ResultLines, ResultLines]:
        """Of the output file and of the error file."""

    @abstractmethod
    def manifest(self, database: Database, options: ExportOptions) -> Manifest:
        """It counts the rows that an export with those options has."""

    @property
    def has_every_job(self) -> bool:
        """Then a retry needs no input file."""
        return self.owes_every_row and self.batch.total == self.batch.file_rows

    def rows_left(self) -> float | None:
        """None while there is nothing to tell it from."""
        return (self.batch.file_rows or 0) - self.batch.ended_rows

    def request_counts(self) -> tuple[int, int, int]:
        """In all, completed and failed."""
        return self.batch.file_rows or 0, self.batch.completed, self.batch.failed + self.batch.cancelled

    def dataset_progress(self) -> DatasetProgress | None:
        return None

    def recipe_progress(self) -> RecipeProgress | None:
        return None

    def input_fields(self, job: BatchJob) -> Json | None:
        return None


@contextmanager
def input_on_disk(database: Database, batch: Batch) -> Iterator[tuple[Path | None, str]]:
    """A copy of its file, if it has one, and the name. Deleting a file only hides it while a batch needs it."""
    if not batch.input_file_id:
        yield None, ""
        return
    with database.read() as connection:
        file = files.find(connection, batch.input_file_id, even_hidden=True)
    with files.spooled(database, batch.input_file_id) as path:
        yield path, file.filename if file else ""


def line_error(code: str, message: str, line: int | None = None, param: str | None = None) -> LineError:
    return {"code": code, "message": printable(message), "param": param, "line": line}


def refused_row(index: int, custom_id: str, fields: Json | None, error: RequestError) -> NewJob:
    return NewJob(index, None, custom_id, fields, job_error(error.message, error.code, error.param))
