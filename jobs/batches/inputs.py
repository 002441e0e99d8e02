"""A batch's file: checked in full, then turned into rows. Neither step holds more than a few rows in memory."""

import sqlite3
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any

from sqlalchemy import select

from promptmill.api.errors import ApiError, over_limit
from promptmill.api.service import Service
from promptmill.api.views import LineError
from promptmill.jobs.batches.lifecycle import Batch
from promptmill.jobs.core.limits import check_depth, check_limits
from promptmill.jobs.core.outcomes import RequestError
from promptmill.jobs.core.requests import derive_seed
from promptmill.jobs.core.validation import printable, shown
from promptmill.jobs.datasets.planning import MAX_LISTED_LINES, check_input, plan_rows
from promptmill.jobs.datasets.spec import DatasetSpec
from promptmill.jobs.formats.jsonl import json_line_records
from promptmill.jobs.formats.records import BadLine, InputError, Reading, Record
from promptmill.jobs.formats.text import text_lines
from promptmill.jobs.ledger import files, tables
from promptmill.jobs.ledger.transitions import NewRow, job_error
from promptmill.jobs.openai.batch_lines import Line, read_line, reply_fields, to_request


def check_file(api: Service, batch: Batch) -> dict[str, Any]:
    """The batch's new columns: `errors`, or `file_rows` with whatever else the file settles."""
    found = _check_lines(api, batch) if batch.dataset is None else _check_dataset(api, batch)
    if found.get("file_rows", 0) > api.settings.max_rows:
        message = over_limit("The batch has too many rows", api.settings.max_rows, "max_rows")
        return {"errors": [line_error("too_many_tasks", message)]}
    return found


def new_rows(api: Service, batch: Batch) -> Generator[NewRow]:
    """The rows that the batch should have and does not have yet."""
    if batch.dataset is None:
        records = (record for record in _records(api, batch, skip=batch.total) if isinstance(record, Record))
        for index, record in enumerate(records, batch.total):
            yield _line_row(api, batch, index, read_line(record.fields, batch.endpoint))
        return
    spec = DatasetSpec.model_validate(batch.dataset)
    with files.spooled(api.database, batch.input_file_id) as path:
        for row in plan_rows(path, spec, batch.dataset_state, batch.total, batch.file_rows):
            try:
                check_limits(row.request, api.settings)
            except RequestError as error:
                yield _refused(row.position, row.custom_id, row.source, error)
            else:
                yield NewRow(row.position, row.request, row.custom_id, row.source)


def line_error(code: str, message: str, line: int | None = None, param: str | None = None) -> LineError:
    return {"code": code, "message": printable(message), "param": param, "line": line}


def _check_dataset(api: Service, batch: Batch) -> dict[str, Any]:
    with api.database.read() as connection:
        filename = connection.scalar(select(tables.files.c.filename).where(tables.files.c.id == batch.input_file_id))
    with files.spooled(api.database, batch.input_file_id) as path:
        report = check_input(path, filename or "", DatasetSpec.model_validate(batch.dataset))
    if report.errors:
        return {"errors": [line_error(error.code, error.message, error.line) for error in report.errors]}
    return {"file_rows": report.first_rows, "dataset_state": report.state}


def _check_lines(api: Service, batch: Batch) -> dict[str, Any]:
    errors: list[LineError] = []
    rows = 0
    with closing(_LineCheck(api, batch)) as check:
        try:
            for rows, record in enumerate(_records(api, batch), 1):
                if error := check(record):
                    errors.append(error)
                if len(errors) == MAX_LISTED_LINES or rows > api.settings.max_rows:
                    break
        except InputError as error:
            errors.append(line_error("invalid_request", f"Cannot read the file: {error}."))
    if not rows and not errors:
        errors.append(line_error("empty_file", "The file has no requests."))
    model = batch.model or check.model or api.settings.model
    return {"errors": errors} if errors else {"file_rows": rows, "model": model}


class _LineCheck:
    def __init__(self, api: Service, batch: Batch) -> None:
        self.model: str | None = None  # the first that a line names
        self._api, self._batch = api, batch
        self._ids = sqlite3.connect("")  # a temporary file, as a set of a million ids takes 100 MB
        self._ids.execute("CREATE TABLE used (id BLOB PRIMARY KEY, line INTEGER) WITHOUT ROWID")

    def close(self) -> None:
        self._ids.close()

    def __call__(self, record: Record | BadLine) -> LineError | None:
        if isinstance(record, BadLine):
            return line_error(record.code, record.message, record.line)
        try:
            line = read_line(record.fields, self._batch.endpoint)
            self._check_id(line.custom_id, record.line)
            self._check_model(line.body.get("model"))
        except (RequestError, ApiError) as error:
            return line_error(error.code or "invalid_request", error.message, record.line, error.param)
        return None

    def _check_id(self, custom_id: str, line: int) -> None:
        if not self._ids.execute("INSERT OR IGNORE INTO used VALUES (?, ?)", (custom_id.encode(), line)).rowcount:
            (earlier,) = self._ids.execute("SELECT line FROM used WHERE id = ?", (custom_id.encode(),)).fetchone()
            message = f"The custom_id {shown(custom_id)} is already used on line {earlier}."
            raise RequestError(message, param="custom_id", code="duplicate_custom_id")

    def _check_model(self, name: Any) -> None:
        if self._batch.model or not isinstance(name, str) or name == self.model:
            return
        if self.model is not None:
            message = f"A batch runs on one model. This line names {shown(name)}, earlier ones {shown(self.model)}."
            raise RequestError(message, param="body.model", code="model_mismatch")
        self.model = name
        self._api.known_model(name)


def _records(api: Service, batch: Batch, skip: int = 0) -> Iterator[Record | BadLine]:
    def lines() -> Iterator[str]:
        limit, seen = api.settings.max_body_size, 0
        # Another encoding is read only if it has a byte order mark, so that nothing is guessed.
        stream, reading = files.Reader(api.database, batch.input_file_id), Reading(encoding="utf-8")
        for number, line in enumerate(text_lines(stream, reading), 1):
            if len(line) > limit and batch.file_rows is None:
                raise InputError(over_limit(f"line {number} is too long", limit, "max_body_size").rstrip("."))
            seen += bool(line.strip())
            yield line if seen > skip else ""

    return json_line_records(lines())


def _line_row(api: Service, batch: Batch, index: int, line: Line) -> NewRow:
    try:
        check_depth(line.body, api.settings)
        request = to_request(line, batch.defaults or {})
        check_limits(request, api.settings)
    except RequestError as error:
        return _refused(index, line.custom_id, None, error)
    if request.seed is None and batch.seed is not None:
        request.seed = derive_seed(batch.seed, index)
    if request.model is not None:
        request.model = batch.model
    return NewRow(index, request, line.custom_id, reply_fields(line))


def _refused(index: int, custom_id: str, fields: dict[str, Any] | None, error: RequestError) -> NewRow:
    return NewRow(index, None, custom_id, fields, job_error(error.message, error.code, error.param))
