"""A file and a spec to the rows of a batch. The same file and spec always give the same rows, in the same order."""

import hashlib
import math
from array import array
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from promptmill.core.records import Batch
from promptmill.core.requests import JobRequest
from promptmill.core.seeds import SPREADSHEET_SEEDS, seeded
from promptmill.core.validation import printable, shown
from promptmill.files.reader import read_records
from promptmill.files.records import (
    BadLine,
    InputError,
    Reading,
    Record,
    check_column_count,
    column_key,
)
from promptmill.pipeline.dataset import DatasetSpec, InputSpec
from promptmill.pipeline.prompts import Prompt, PromptMaker
from promptmill.pipeline.templates.columns import RowError

ADDED_FIELDS = ("output", "finish_reason", "seed", "prompt_tokens", "completion_tokens", "error")
MAX_LISTED_LINES = 1000
NO_ROWS = BadLine(None, "the file has no rows", "empty_file")
_MAX_REMEMBERED_BYTES = 2**22
_BYTES_AROUND_A_MESSAGE = 16


class PlannedRow(NamedTuple):
    position: int
    request: JobRequest
    source: dict[str, Any]  # the input row's own fields
    custom_id: str


@dataclass
class InputSummary:
    """What a full pass over the file found. A batch keeps it as its `dataset_state`."""

    filename: str
    sha256: str
    format: str | None = None
    columns: list[str] = field(default_factory=list)
    rows: int = 0  # valid ones
    requests: int = 0  # in one pass over those rows
    longest_prompt_bytes: int = 0
    invalid_rows: int = 0
    invalid_lines: list[str] = field(default_factory=list)  # the first of them, with their causes
    has_constraints: bool = False
    has_logprobs: bool = False
    has_tools: bool = False
    label_columns: list[str] = field(default_factory=list)
    prefix: str = ""  # of the added fields, so that none replaces a column
    notices: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, batch: Batch) -> "InputSummary":
        """It is empty until the batch's file has passed its check."""
        return cls(**batch.dataset_state) if batch.dataset_state else cls("", "")

    def count(self, request: JobRequest, answers: int) -> None:
        self.rows += 1
        self.has_tools |= bool(request.tools)
        self.requests += answers
        self.longest_prompt_bytes = max(self.longest_prompt_bytes, prompt_bytes(request))

    def added_fields(self) -> list[str]:
        output, *others = ADDED_FIELDS
        return [
            output,
            *self.label_columns,
            *["tool_calls"] * self.has_tools,
            *others,
            *["closed_early"] * (self.has_constraints or self.has_tools),
            *["logprobs"] * self.has_logprobs,
        ]


@dataclass
class InputReport:
    summary: InputSummary
    errors: list[BadLine] = field(default_factory=list)  # any of these stops the batch
    unlisted_lines: "array[int]" = field(default_factory=lambda: array("L"))  # bad ones beyond MAX_LISTED_LINES
    first_rows: int = 0

    @property
    def state(self) -> dict[str, Any]:
        return asdict(self.summary)

    def add_bad_line(self, fault: BadLine) -> None:
        self.summary.invalid_rows += 1
        if len(self.errors) < MAX_LISTED_LINES:
            self.errors.append(fault._replace(message=printable(fault.message)))
        else:
            self.unlisted_lines.append(fault.line or 0)

    def forgive(self, spec: InputSpec) -> None:
        """With `skip_invalid`, bad lines are put on record instead, as long as a good one is left."""
        if spec.skip_invalid and self.summary.rows:
            self.summary.invalid_lines, self.errors = [str(error) for error in self.errors], []


def prompt_bytes(request: JobRequest) -> int:
    """No fewer than the prompt's tokens, apart from what the chat template puts before and after a conversation."""
    calls = [call for message in request.messages or () for call in message.tool_calls or ()]
    tool_bytes = sum(len(part.model_dump_json(indent=4).encode()) for part in (*calls, *(request.tools or ())))
    if request.messages:
        return tool_bytes + sum(len(turn.content.encode()) + _BYTES_AROUND_A_MESSAGE for turn in request.messages)
    return tool_bytes + len(request.prompt.encode() if isinstance(request.prompt, str) else request.prompt or ())


def file_sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def check_input(path: Path, filename: str, spec: DatasetSpec) -> InputReport:
    report = InputReport(InputSummary(printable(filename), file_sha256(path), label_columns=spec.label_columns))
    summary, maker = report.summary, PromptMaker(spec)
    reading = maker.reading()
    try:
        survey(read_prompts(path, filename, spec, maker, reading), report)
    except InputError as error:
        report.errors.append(BadLine.of(error))
        return report
    summary.format = reading.input_format
    add_notices(summary, maker, reading)
    if summary.columns and (missing := maker.missing_column(summary.columns)):
        report.errors, report.unlisted_lines = [missing], array("L")
    elif not summary.rows and not report.errors:
        report.errors = [NO_ROWS]
    else:
        report.forgive(spec)
    report.first_rows = rows_for(spec.target, spec.attempts_allowed) if spec.target else summary.requests
    return report


def rows_for(expected_attempts: float, allowed: int) -> int:
    """A few spare rows cost less than one more round, in which the workers are nearly idle."""
    return min(allowed, math.ceil(expected_attempts * 1.1) + 2)


def add_notices(summary: InputSummary, maker: PromptMaker, reading: Reading) -> None:
    """After a survey."""
    summary.notices += [*reading.notices, *maker.notices(), *maker.label_notices()]
    _choose_prefix(summary)


def _choose_prefix(summary: InputSummary) -> None:
    taken = set(map(column_key, summary.columns))
    while any(column_key(summary.prefix + name) in taken for name in summary.added_fields()):
        summary.prefix += "gen_"
    if summary.prefix:
        clash = next(name for name in summary.added_fields() if column_key(name) in taken)
        summary.notices.append(f"The input has a column `{clash}`, so the added fields begin with {summary.prefix}.")


def survey(items: Iterator[tuple[Record | None, Prompt | BadLine]], report: InputReport) -> None:
    summary = report.summary
    columns: dict[str, None] = {}
    own_settings: dict[str, Any] = {}  # each with its first value
    rows_with: Counter[str] = Counter()
    for record, item in items:
        columns.update(dict.fromkeys(record.fields if record else ()))
        check_column_count(len(columns))
        if isinstance(item, BadLine):
            report.add_bad_line(item)
            continue
        summary.count(item.request, item.samples)
        rows_with.update(list(record.fields) if record else ())
        summary.has_constraints |= bool(item.request.constraint)
        summary.has_logprobs |= item.request.logprobs is not None
        own_settings |= {name: value for name, value in item.own_settings.items() if name not in own_settings}
    summary.columns = [printable(column) for column in columns]
    if rows_with["prompt"] + rows_with["messages"] >= summary.rows:
        # The rows are requests. A key that most of them lack was put there as a setting, and is no column of data.
        own_settings = {name: own_settings[name] for name in own_settings if not 0 < rows_with[name] < summary.rows / 2}
    if own_settings:
        names = ", ".join(f"{name} (such as {shown(value)})" for name, value in own_settings.items())
        summary.notices.append(f"Rows set their own {names}; `dataset.ignore_row_settings` turns that off.")
    if "model" in map(column_key, columns):
        summary.notices.append("The column `model` is kept as data; every row runs on the same model.")


def read_prompts(
    path: Path, filename: str, spec: DatasetSpec, maker: PromptMaker, reading: Reading
) -> Iterator[tuple[Record | None, Prompt | BadLine]]:
    """Each row up to the limit, with its prompt or its fault."""
    counted = 0
    for record in read_records(path, filename, reading):
        item = record if isinstance(record, BadLine) else _prompt_or_fault(maker, record)
        yield (None if isinstance(record, BadLine) else record), item
        counted += isinstance(item, Prompt) or not spec.skip_invalid
        if counted == spec.limit:
            return


def _prompt_or_fault(maker: PromptMaker, record: Record) -> Prompt | BadLine:
    try:
        return maker.make(record)
    except RowError as error:
        return BadLine.of(error, record.line)


def valid_prompts(path: Path, filename: str, spec: DatasetSpec) -> Iterator[Prompt]:
    maker = PromptMaker(spec)
    items = read_prompts(path, filename, spec, maker, maker.reading())
    return (item for _, item in items if isinstance(item, Prompt))


def plan_rows(path: Path, spec: DatasetSpec, state: dict[str, Any], start: int, stop: int) -> Iterator[PlannedRow]:
    """Rows `start` to `stop`. Positions past the end of the file go round it again, with new seeds."""
    first_round = start // state["requests"]
    position = first_round * state["requests"]
    is_small = state["rows"] <= 1000 and path.stat().st_size <= _MAX_REMEMBERED_BYTES
    remembered = list(valid_prompts(path, state["filename"], spec)) if is_small else None
    for round_number in count(first_round):
        for prompt in remembered or valid_prompts(path, state["filename"], spec):
            for sample in range(max(0, start - position), min(prompt.samples, stop - position)):
                number = round_number * prompt.samples + sample
                request = seeded(prompt.request, spec.seed or 0, position + sample, number, SPREADSHEET_SEEDS)
                custom_id = f"line-{prompt.record.line}-{number + 1}"
                yield PlannedRow(position + sample, request, prompt.record.fields, custom_id)
            position += prompt.samples
            if position >= stop:
                return
