"""A batch made from an OpenAI batch file, whose lines are whole requests."""

from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import islice

from promptmill.batches.export import ExportOptions, error_of
from promptmill.batches.kinds.base import BatchKind, ResultLines, line_error, refused_row
from promptmill.batches.kinds.openai.export import JobExport, export_of
from promptmill.batches.manifest import Manifest, manifest_of
from promptmill.batches.request import BatchRequest
from promptmill.batches.runner import Need
from promptmill.batches.writing import Overtaken, Write, grouped, rough_chars
from promptmill.core.limits import check_depth, check_limits, over_limit
from promptmill.core.model_types import Use
from promptmill.core.outcomes import RequestError
from promptmill.core.records import Batch, BatchJob, Json, LineError, NewJob
from promptmill.core.requests import JobRequest
from promptmill.core.seeds import seeded
from promptmill.core.validation import shown
from promptmill.files.jsonl import json_line_records
from promptmill.files.records import BadLine, InputError, Reading, Record
from promptmill.files.text import text_lines
from promptmill.ledger import files, transitions
from promptmill.ledger.database import Database
from promptmill.pipeline.checks import REASON_OF_FLAW
from promptmill.pipeline.labels.tally import Labelled, LabelTally
from promptmill.pipeline.survey import MAX_LISTED_LINES
from promptmill.queueing.backend import Backend
from promptmill.wire.batch_lines import (
    EMBEDDINGS,
    LineCheck,
    output_line,
    read_line,
    reply_fields,
    to_request,
)
from promptmill.wire.encoding import json_of_floats


class OpenAIKind(BatchKind):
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

    def new_jobs(self, backend: Backend) -> Generator[NewJob]:
        """For the lines that have none yet. The same batch always gives the same ones."""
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

    def runner(self, backend: Backend, write: Write) -> "_Runner":
        return _Runner(backend, write)

    def export(self, database: Database, options: ExportOptions) -> JobExport:
        return export_of(database, self.batch, options)

    def result_lines(self, database: Database) -> tuple[ResultLines, ResultLines]:
        export, batch = self.export(database, ExportOptions()), self.batch

        def lines(completed: bool) -> Iterator[Json]:
            jobs = (job for job in export.jobs(logprobs=completed) if (job.state == "completed") == completed)
            return (output_line(batch.endpoint, job) for job in jobs)

        output: ResultLines = islice(lines(True), batch.completed)
        if batch.endpoint == EMBEDDINGS:
            output = (json_of_floats(line).decode() for line in output)
        return output, lines(False) if batch.completed < batch.total else ()

    def manifest(self, database: Database, options: ExportOptions) -> Manifest:
        export, settings = self.export(database, options), self.batch.defaults or {}
        counts, rejected, errors = Counter[str](), Counter[str](), dict[str, Json]()
        labels = LabelTally.of_choices(choices, None) if (choices := settings.get("choices")) else None

        def counted_jobs() -> Iterator[BatchJob]:
            for job in export.jobs(logprobs=False):
                counts.update(
                    ["rows", "completed" if job.state == "completed" else "failed", *set(flaws := export.flaws(job))]
                )
                rejected.update([REASON_OF_FLAW[flaws[0]]] if flaws and export.drops_flaw() else ())
                if error := error_of(job):
                    first = {"code": error["code"], "rows": 0, "first": f"custom_id {shown(job.custom_id)}"}
                    errors.setdefault(error["code"], first | {"example": error["message"]})["rows"] += 1
                elif labels and job.request.get("choices") == choices:
                    for choice in job.choices:
                        labels.add(Labelled(choice.text, choice.label_mass))
                yield job

        manifest = manifest_of(database, self.batch, counted_jobs(), settings)
        manifest["counts"] |= dict(counts) | ({"accepted": counts["completed"] - rejected.total()} if rejected else {})
        manifest["rejected"], manifest["errors"] = dict(rejected), sorted(errors.values(), key=lambda one: -one["rows"])
        if labels:
            manifest["labels"] = manifest["labels_by_step"]["choices"] = labels.summary()
        return manifest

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


class _Runner:
    """Adds a job for each line, then waits for them all."""

    def __init__(self, backend: Backend, write: Write) -> None:
        self._backend, self._write = backend, write

    def advance(self, batch: Batch) -> Need:
        if not batch.rows_to_insert:
            return Need(is_met=batch.ended_rows == batch.total)
        with closing(OpenAIKind(batch).new_jobs(self._backend)) as jobs:
            for group in grouped(jobs, rough_chars):
                with self._write(batch) as (connection, standing):
                    # The total differs if the lease went to another coordinator and came back.
                    if standing.total != group[0].row_index or (standing.is_late and batch.status == "in_progress"):
                        raise Overtaken
                    transitions.add_rows(connection, batch.id, batch.model or "", group)
                if group[0].row_index == batch.total:
                    self._backend.dispatcher.dispatch()
        return Need(is_met=False, has_more=True)

    def close(self) -> None:
        pass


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
