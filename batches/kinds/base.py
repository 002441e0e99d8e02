"""All that differs between batches: where their rows come from, which of them count, and how they are written out."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar

from promptmill.batches.export import Export
from promptmill.batches.manifest import Manifest, manifest_of
from promptmill.batches.request import BatchRequest
from promptmill.batches.selection import Progress, Selection
from promptmill.batches.stencil import ResultLines
from promptmill.batches.writing import Write
from promptmill.core.outcomes import RequestError
from promptmill.core.records import Batch, BatchJob, Json, LineError, NewJob, job_error
from promptmill.core.validation import printable
from promptmill.ledger import files
from promptmill.ledger.database import Database
from promptmill.pipeline.funnel import RecipeProgress
from promptmill.queueing.backend import Backend


class BatchKind(ABC):
    """Wraps one reading of a batch, and is cheap to make. By default every row of the input runs, and counts."""

    field: ClassVar[str]  # a request, and then its batch, is of this kind if this is set
    adds_rows_as_needed = False  # so the rows that were not added when it stops are owed no outcome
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
    def new_rows(self, backend: Backend) -> Generator[NewJob]:
        """The rows from `total` up to `file_rows`. The same batch always gives the same ones."""

    @abstractmethod
    def export(self, database: Database) -> Export: ...

    @abstractmethod
    def result_lines(self, database: Database) -> tuple[ResultLines, ResultLines]:
        """Of the output file and of the error file."""

    def selection(self, backend: Backend, write: Write) -> Selection:
        """A keeper holds on to it for as long as the batch is its own."""
        return Selection()

    def manifest(self, database: Database) -> Manifest:
        return manifest_of(self.export(database))

    def rows_left(self) -> float:
        return (self.batch.file_rows or 0) - self.batch.ended_rows

    def request_counts(self) -> tuple[int, int, int]:
        """In all, completed and failed."""
        return self.batch.file_rows or 0, self.batch.completed, self.batch.failed + self.batch.cancelled

    def progress(self) -> Progress | None:
        return None

    def recipe_progress(self) -> RecipeProgress | None:
        return None

    def input_fields(self, row: BatchJob) -> Json | None:
        return None

    @contextmanager
    def _input_on_disk(self, database: Database) -> Iterator[tuple[Path, str]]:
        """A copy of the file, and its name. Deleting a file only hides it while a batch needs it."""
        with database.read() as connection:
            file = files.find(connection, self.batch.input_file_id, even_hidden=True)
        with files.spooled(database, self.batch.input_file_id) as path:
            yield path, file.filename if file else ""


def line_error(code: str, message: str, line: int | None = None, param: str | None = None) -> LineError:
    return {"code": code, "message": printable(message), "param": param, "line": line}


def refused_row(index: int, custom_id: str, fields: Json | None, error: RequestError) -> NewJob:
    return NewJob(index, None, custom_id, fields, job_error(error.message, error.code, error.param))
