"""A batch's ended rows as the rows of a dataset."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import IO

from promptmill.core.outcomes import RequestError
from promptmill.core.records import Batch, BatchJob, JobError, Json, job_error
from promptmill.files.records import column_key
from promptmill.ledger.database import Database
from promptmill.pipeline.translation import free_name

ROW_CANCELLED = job_error("The row was cancelled.", "cancelled")


@dataclass(frozen=True)
class ExportOptions:
    chat: bool = False  # the dataset is written as conversations, which have no column to mark a flaw
    drop_cut_off: bool = False
    keep_cut_off: bool = False
    flat: bool = False  # an error is one line of text
    schema_columns: bool = False
    base64_vectors: bool = False
    input_rows: str | None = None  # a column for each row's position in the input
    split: str | None = None  # only the rows with this value of the recipe's `split_by`


class Export(ABC):
    def __init__(self, database: Database, batch: Batch, options: ExportOptions) -> None:
        """Raises RequestError for options that do not apply."""
        self.database, self.batch, self.options = database, batch, options
        if options.split is not None and not ((batch.recipe or {}).get("output") or {}).get("split_by"):
            raise RequestError("`split` needs a recipe with `output.split_by`.", param="split", code="invalid_value")

    @cached_property
    @abstractmethod
    def columns(self) -> list[str]: ...

    @abstractmethod
    def dataset_rows(self) -> Iterator[Json]: ...

    def dataset_lines(self) -> Iterator[Json | str]:
        """The same rows. One that is stored as it is written may come as its JSON, in ASCII."""
        return self.dataset_rows()

    @abstractmethod
    def rejected_rows(self) -> Iterator[Json]: ...

    @abstractmethod
    def conversations(self) -> Iterator[Json]:
        """The usable rows, in the form that chat fine-tuning takes."""

    def lineages(self) -> dict[str, str]:
        """For the manifest. It is empty unless every row has one."""
        return {}

    def typed_input(self, stack: ExitStack) -> IO[bytes] | None:
        """The Parquet input whose columns the rows have, if it is still there. From here on, each row names its own."""
        return None

    def drops_flaw(self, is_allowed: bool = False) -> bool:
        """Whether a row with a flawed answer moves to the rejected ones."""
        options = self.options
        return options.drop_cut_off or (
            options.chat and not (is_allowed or options.keep_cut_off or self.batch.keeps_cut_off)
        )

    def _with_schema_columns(self, lines: Iterator[Json], answer_column: str, schema: Json | None) -> Iterator[Json]:
        """Adds a column for each field of a JSON answer, if that is asked for."""
        if not self.options.schema_columns:
            yield from lines
            return
        properties, columns = dict.fromkeys((schema or {}).get("properties", ())), set(map(column_key, self.columns))
        for line in lines:
            answer, taken = properties | _as_object(line.get(answer_column)), columns | set(map(column_key, line))
            yield line | {free_name(name, taken): value for name, value in answer.items()}


def error_of(job: BatchJob) -> JobError | None:
    return None if job.state == "completed" else job.error or ROW_CANCELLED


def error_text(error: JobError | None) -> str | None:
    return error and f"{error['code']}: {error['message']}"


def _as_object(answer: object) -> Json:
    try:
        value = json.loads(answer) if isinstance(answer, str) else answer
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}
