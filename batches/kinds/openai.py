"""A batch made from an OpenAI batch file, whose lines are whole requests."""

from collections.abc import Generator, Iterator
from contextlib import closing
from functools import cached_property
from itertools import islice

from promptmill.batches.export import Export, error_of
from promptmill.batches.kinds.base import BatchKind, line_error, refused_row
from promptmill.batches.request import BatchRequest
from promptmill.batches.stencil import ResultLines
from promptmill.core.limits import check_depth, check_limits, over_limit
from promptmill.core.model_types import Use
from promptmill.core.outcomes import RequestError, VectorsOutcome
from promptmill.core.records import Batch, BatchJob, Json, LineError, NewJob
from promptmill.core.requests import JobRequest
from promptmill.core.seeds import seeded
from promptmill.core.validation import shown
from promptmill.files.jsonl import json_line_records
from promptmill.files.records import BadLine, InputError, Reading, Record
from promptmill.files.text import text_lines
from promptmill.ledger import files
from promptmill.ledger.database import Database
from promptmill.pipeline.planning import MAX_LISTED_LINES, InputSummary
from promptmill.queueing.backend import Backend
from promptmill.wire.batch_lines import (
    DECISIONS,
    EMBEDDINGS,
    LineCheck,
    output_line,
    read_line,
    reply_fields,
    to_request,
)
from promptmill.wire.decisions import decision
from promptmill.wire.embeddings import as_floats, embedding_error
from promptmill.wire.encoding import json_of_floats


class OpenAIKind(BatchKind):
    field = "input_file_id"

    @staticmethod
    def new_columns(request: BatchRequest, backend: Backend) -> Json:
        if request.endpoint is None:
            raise RequestError("`endpoint` is required.", param="endpoint", code="missing_required_parameter")
        if defaults := request.defaults:
            if request.endpoint == EMBEDDINGS and defaults.model_dump(exclude_unset=True, exclude_none=True):
                raise RequestError("`defaults` holds sampling fields, which embeddings have none of.", param="defaults")
            check_limits(defaults, backend.settings)
            if request.model:
                backend.check_thinking(request.model, defaults, "defaults.thinking")
            if defaults.seed is not None:
                message = "Give `seed` beside `defaults`, so that each row gets its own."
                raise RequestError(message, param="defaults.seed")
        return {
            "endpoint": request.endpoint,
            "model": request.model and backend.model_for(request.model, _use_of(request.endpoint)),
            "seed": request.seed,
            "defaults": defaults and defaults.model_dump(exclude_unset=True, exclude_none=True),
        }

    def check_input(self, backend: Backend) -> Json:
        errors: list[LineError] = []
        rows = 0
        with closing(LineCheck(self.batch.endpoint, one_model=not self.batch.model)) as check:
            try:
                for rows, record in enumerate(self._records(backend), 1):
                    errors += _faults(record, check, backend)
                    if len(errors) == MAX_LISTED_LINES or rows > backend.settings.max_rows:
                        break
            except InputError as error:
                errors.append(line_error("invalid_request", f"Cannot read the file: {error}."))
        if not rows and not errors:
            errors.append(line_error("empty_file", "The file has no requests."))
        if errors:
            return {"errors": errors}
        try:
            model = backend.model_for(self.batch.model or check.model, _use_of(self.batch.endpoint))
        except RequestError as error:
            return {"errors": [line_error(error.code, error.message, param=error.param)]}
        return {"file_rows": rows, "model": model}

    def new_rows(self, backend: Backend) -> Generator[NewJob]:
        batch = self.batch
        records = (record for record in self._records(backend) if isinstance(record, Record))
        for index, record in enumerate(records, batch.total):
            line = read_line(record.fields, batch.endpoint)
            try:
                check_depth(line.body, backend.settings)
                request = to_request(line, batch.defaults or {})
                check_limits(request, backend.settings)
            except RequestError as error:
                yield refused_row(index, line.custom_id, None, error)
                continue
            if request.model is not None:
                request.model = batch.model
            if isinstance(request, JobRequest):
                request = seeded(request, batch.seed, index)
            yield NewJob(index, request, line.custom_id, reply_fields(line))

    def export(self, database: Database) -> "_Export":
        return _EXPORTS.get(self.batch.endpoint, _Export)(database, self.batch)

    def result_lines(self, database: Database) -> tuple[ResultLines, ResultLines]:
        export, batch = self.export(database), self.batch

        def lines(completed: bool) -> ResultLines:
            return export.result_file(
                lambda row: [output_line(batch.endpoint, row)] if (row.state == "completed") == completed else [],
                logprobs=completed,
            )

        # After a cancel, most rows come after the last completed one.
        output: ResultLines = islice(lines(True), batch.completed)
        if batch.endpoint == EMBEDDINGS:
            output = (f"{json_of_floats(line).decode()}\n" for line in output)
        return output, lines(False) if batch.completed < batch.total else ()

    def _records(self, backend: Backend) -> Iterator[Record | BadLine]:
        with files.spooled(backend.database, self.batch.input_file_id) as path, path.open("rb") as stream:
            # Another encoding is read only if it has a byte order mark, so that nothing is guessed.
            lines = text_lines(stream, Reading(encoding="utf-8"))
            yield from json_line_records(
                self._new_lines(lines, backend.settings.max_body_size), Reading(wants_all=True)
            )

    def _new_lines(self, lines: Iterator[str], limit: int) -> Iterator[str]:
        """Those that are rows already become blank."""
        seen = 0
        for number, line in enumerate(lines, 1):
            if len(line) > limit and self.batch.file_rows is None:
                raise InputError(over_limit(f"line {number} is too long", limit, "max_body_size").rstrip("."))
            seen += bool(line.strip())
            yield line if seen > self.batch.total else ""


class _Export(Export):
    def __init__(self, database: Database, batch: Batch) -> None:
        super().__init__(database, batch, InputSummary("", "", columns=["custom_id"]), batch.defaults or {})

    @cached_property
    def _added(self) -> list[str]:
        self.summary.has_tools = any(row.request.get("tools") for row in self.rows(logprobs=False))
        return self.summary.added_fields()

    def dataset_rows(self, *, flat: bool, schema_columns: bool = False) -> Iterator[Json]:
        if flat or schema_columns:
            return super().dataset_rows(flat=flat, schema_columns=schema_columns)
        return (output_line(self.batch.endpoint, row) for row in self.rows())

    def own_fields(self, row: BatchJob) -> Json:
        return {"custom_id": row.custom_id}

    def place(self, row: BatchJob) -> str:
        return f"custom_id {shown(row.custom_id)}"


class _DecisionExport(_Export):
    """A line or a conversation for each question."""

    def conversations(self) -> Iterator[Json]:
        for row in self.rows(logprobs=False):
            if not self.rejection(row):
                requests = JobRequest.model_validate(row.request).for_each_question()
                for request, choice in zip(requests, row.choices, strict=True):
                    asked = request.model_dump(exclude_unset=True).get("messages")
                    turns = asked or [{"role": "user", "content": request.prompt}]
                    yield {"messages": [*turns, {"role": "assistant", "content": choice.text}]}

    def _lines(self, row: BatchJob, flat: bool) -> Iterator[Json]:
        answers = decision(row, row.fields or {})["answers"] if row.state == "completed" else None
        for number, line in enumerate(super()._lines(row, flat)):
            yield {**line, "question": number, **answers[number]} if answers else line


class _EmbeddingExport(_Export):
    """A line for each text."""

    @cached_property
    def _added(self) -> list[str]:
        return ["index", "embedding", "prompt_tokens", "truncated", "error"]

    def conversations(self) -> Iterator[Json]:
        raise RequestError("A batch of embeddings holds no conversations.", param="rows", code="invalid_value")

    def _lines(self, row: BatchJob, flat: bool) -> Iterator[Json]:
        blank = self.own_fields(row) | dict.fromkeys(self._added)
        if error := error_of(row):
            error = embedding_error(error)
            yield blank | {"error": f"{error['code']}: {error['message']}" if flat else error}
            return
        outcome = row.result_as(VectorsOutcome)
        truncated = set(outcome.too_long)
        for index, tokens in enumerate(outcome.tokens):
            vector = as_floats(outcome.vector(index))
            yield blank | {
                "index": index,
                "embedding": vector,
                "prompt_tokens": tokens,
                "truncated": index in truncated,
            }


_EXPORTS: dict[str, type[_Export]] = {DECISIONS: _DecisionExport, EMBEDDINGS: _EmbeddingExport}


def _use_of(endpoint: str) -> Use:
    return "vectors" if endpoint == EMBEDDINGS else "text"


def _faults(record: Record | BadLine, check: LineCheck, backend: Backend) -> list[LineError]:
    if isinstance(record, BadLine):
        return [line_error(record.code, record.message, record.line)]
    try:
        earlier_model = check.model
        check.admit(read_line(record.fields, check.endpoint), record.line)
        if check.model != earlier_model:
            backend.known_model(check.model)
    except RequestError as error:
        return [line_error(error.code, error.message, record.line, error.param)]
    return []
