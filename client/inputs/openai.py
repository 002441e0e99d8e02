"""An OpenAI batch file as an input."""

import json
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from promptmill.client.errors import BadInput
from promptmill.client.inputs.rows import Input, InputRow
from promptmill.core.encoder_requests import DEFAULT_ENCODER
from promptmill.core.outcomes import RequestError
from promptmill.core.requests import JobRequest, Sampling
from promptmill.files.reader import read_records
from promptmill.files.records import BadLine, InputError, Reading, Record
from promptmill.pipeline.dataset import DatasetSpec
from promptmill.pipeline.patterns import check_constraint
from promptmill.pipeline.spec import Recipe
from promptmill.pipeline.survey import InputReport, InputSummary, file_sha256
from promptmill.wire.batch_lines import CHAT, EMBEDDINGS, LineCheck, read_line, to_request

_APPLICABLE = {*Sampling.model_fields, "input_format", "encoding", "skip_invalid", "limit"}


@dataclass
class OpenAIInput(Input):
    """`path` is a copy with only the lines to run, each on its own line number."""

    endpoint: str | None = None

    @property
    def leaves_thinking_open(self) -> bool:
        return self.endpoint == CHAT and super().leaves_thinking_open

    def batch_fields(self, model: str) -> dict[str, Any]:
        return {"endpoint": self.endpoint, "model": model, "seed": self.spec.seed, "defaults": self.spec.sampling()}

    def as_recipe(self) -> Recipe:
        raise BadInput("An OpenAI batch file is no recipe, since its lines are whole requests.")

    def most_trial_rows(self, distinct: int, answers: int) -> int:
        return distinct

    def job_name(self, row: InputRow, line: int) -> str:
        return str(row.fields["custom_id"])

    def rows(self) -> Iterator[InputRow]:
        defaults = self.spec.sampling()
        with self.path.open("rb") as lines:
            filled = ((number, text) for number, text in enumerate(lines, 1) if text.strip())
            for number, text in filled:
                request = to_request(read_line(fields := json.loads(text), self.endpoint), defaults)
                if not isinstance(request, JobRequest):
                    raise BadInput("A file of requests for embeddings has no dry run. Try it with `dataset.limit`.")
                yield InputRow(number, request.model_copy(update={"n": 1}), request.n, fields)


def check_openai_input(path: Path, filename: str, spec: DatasetSpec, folder: Path) -> tuple[Input, InputReport]:
    if unused := sorted(spec.model_fields_set - _APPLICABLE):
        raise BadInput(f"`dataset.{unused[0]}` does not apply to an OpenAI batch file, whose lines are whole requests.")
    report = InputReport(InputSummary(filename, file_sha256(path), "openai"))
    checked = OpenAIInput(folder / "batch.jsonl", spec, report.summary)
    reading = Reading(spec.input_format, spec.encoding, wants_all=True)
    try:
        _copy_valid_lines(read_records(path, filename, reading), checked, report)
    except InputError as error:
        report.errors.append(BadLine(None, str(error)))
    else:
        report.forgive(spec)
    report.summary.notices += reading.notices
    return checked, report


def _copy_valid_lines(records: Iterator[Record | BadLine], checked: OpenAIInput, report: InputReport) -> None:
    spec, summary = checked.spec, report.summary
    defaults, at_line = spec.sampling(), 1
    with checked.path.open("w", encoding="ascii") as copy, closing(LineCheck(None)) as check:
        for record in records:
            result = _admitted(record, check, defaults, summary) if isinstance(record, Record) else record
            if isinstance(result, BadLine):
                report.add_bad_line(result)
            else:
                copy.write("\n" * max(0, result.line - at_line) + json.dumps(result.fields) + "\n")
                at_line = max(at_line, result.line) + 1
            if summary.rows + (0 if spec.skip_invalid else summary.invalid_rows) == spec.limit:
                break
    checked.endpoint, checked.model = check.endpoint, check.model
    if check.endpoint == EMBEDDINGS:
        checked.model = check.model or DEFAULT_ENCODER


def _admitted(record: Record, check: LineCheck, defaults: dict[str, Any], summary: InputSummary) -> Record | BadLine:
    try:
        line = read_line(record.fields, check.endpoint)
        request = to_request(line, defaults)
        if isinstance(request, JobRequest):
            check_constraint(request)
        check.admit(line, record.line)
    except (RequestError, ValueError) as error:
        return BadLine(record.line, str(error))
    summary.rows += 1
    if isinstance(request, JobRequest):
        summary.count(request, request.n)
    return record
