"""A full pass over an input before any work: its rows, its columns and its bad lines."""

import hashlib
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from promptmill.core.outcomes import RequestError
from promptmill.core.records import Batch
from promptmill.core.requests import JobRequest
from promptmill.core.validation import printable, shown
from promptmill.files.records import BadLine, InputError, Reading, Record, check_column_count, column_key
from promptmill.pipeline.dataset import InputSpec
from promptmill.pipeline.inputs import Entry, entries, reading_for
from promptmill.pipeline.prompts import NOT_A_LINE_BREAK, Prompt
from promptmill.pipeline.spec import Recipe

MAX_LISTED_LINES = 1000
NO_ROWS = BadLine(None, "the file has no rows", "empty_file")
_BYTES_AROUND_A_MESSAGE = 16
_ENDS_IN_AN_ANSWER = (
    "Some conversations end in an assistant turn (the first on line {line}), so the answer is a second one after it. "
    "`dataset.replace_final_message` answers in its place, and `dataset.continue_final_message` goes on writing it."
)


@dataclass
class InputSummary:
    """What a full pass over the file found. A batch keeps it as its `input_summary`."""

    filename: str
    sha256: str
    format: str | None = None
    columns: list[str] = field(default_factory=list)
    rows: int = 0  # valid ones
    invalid_rows: int = 0
    invalid_lines: list[str] = field(default_factory=list)  # the first of them, with their causes
    has_decimal_commas: bool = False
    notices: list[str] = field(default_factory=list)

    # The rest is about requests: those of a leading step, or the lines of an OpenAI file.
    requests: int = 0  # in one pass over the rows
    longest_prompt_bytes: int = 0
    has_constraints: bool = False
    has_logprobs: bool = False
    has_tools: bool = False

    @classmethod
    def of(cls, batch: Batch) -> "InputSummary":
        """It is empty until the batch's file has passed its check."""
        return cls(**batch.input_summary) if batch.input_summary else cls("", "")

    def count(self, request: JobRequest, answers: int) -> None:
        self.requests += answers
        self.longest_prompt_bytes = max(self.longest_prompt_bytes, prompt_bytes(request))
        self.has_constraints |= bool(request.constraint)
        self.has_logprobs |= request.logprobs is not None
        self.has_tools |= bool(request.tools)


@dataclass
class InputReport:
    summary: InputSummary
    errors: list[BadLine] = field(default_factory=list)  # any of these stops the batch
    unlisted_lines: "array[int]" = field(default_factory=lambda: array("L"))  # bad ones beyond MAX_LISTED_LINES

    @property
    def state(self) -> dict[str, Any]:
        return asdict(self.summary)

    def add_bad_line(self, fault: BadLine) -> None:
        self.summary.invalid_rows += 1
        if len(self.errors) < MAX_LISTED_LINES:
            self.errors.append(fault._replace(message=printable(fault.message)))
        else:
            self.unlisted_lines.append(fault.line or 0)

    def refuse(self, fault: BadLine) -> None:
        """It is the cause of any bad lines too."""
        self.errors, self.unlisted_lines = [fault], array("L")

    def forgive(self, spec: InputSpec) -> None:
        """With `skip_invalid`, bad lines are put on record instead, as long as a good one is left."""
        if spec.skip_invalid and self.summary.rows and all(error.line for error in self.errors):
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


def check_input(recipe: Recipe, path: Path | None, filename: str) -> InputReport:
    """Raises RequestError where the recipe does not fit the file's columns, or needs a file."""
    if path is None and recipe.needs_input:
        message = "The recipe needs an input, as its first step is not `sample`."
        raise RequestError(message, param="recipe.steps[0]", code="missing_required_parameter")
    report = survey_file(recipe, path, filename) if path else InputReport(InputSummary("", ""))
    if path is None or report.summary.columns:
        recipe.check_columns(report.summary.columns)
    report.summary.notices += recipe.notices()
    report.forgive(recipe.input or InputSpec())
    return report


def survey_file(recipe: Recipe, path: Path, filename: str) -> InputReport:
    reading = reading_for(recipe)
    report = InputReport(InputSummary(printable(filename), file_sha256(path)))
    return survey(entries(recipe, path, filename, reading), reading, report)


def survey(found: Iterable[Entry], reading: Reading, report: InputReport) -> InputReport:
    summary, columns, prompts = report.summary, dict[str, None](), _PromptNotices()
    try:
        for record, fault, asked in found:
            if record and not columns.keys() >= record.fields.keys():
                columns.update(dict.fromkeys(record.fields))
                check_column_count(len(columns))
            if fault:
                report.add_bad_line(fault)
            elif record:
                summary.rows += 1
                if asked:
                    summary.count(asked.request, asked.answers)
                    prompts.add(record, asked.prompt, asked.request)
    except InputError as error:
        report.errors.append(BadLine.of(error))
        return report
    summary.format, summary.columns = reading.input_format, list(map(printable, columns))
    summary.has_decimal_commas = reading.separator == ";"
    summary.notices += [*prompts.notices(summary), *reading.notices]
    if not summary.rows and not report.errors:
        report.errors.append(NO_ROWS)
    return report


class _PromptNotices:
    def __init__(self) -> None:
        self._by_topic: dict[str, str] = {}  # each about its first line
        self._own_settings: dict[str, Any] = {}  # each with its first value
        self._rows_with: Counter[str] = Counter()

    def add(self, record: Record, prompt: Prompt, request: JobRequest) -> None:
        self._rows_with.update(record.fields.keys())
        self._own_settings |= {name: own for name, own in prompt.own_settings.items() if name not in self._own_settings}
        for name in prompt.blank_columns:
            notice = f"Some rows have nothing in `{name}`, which the template uses; the first is on line {record.line}."
            self._by_topic.setdefault(f"blank {name}", notice)
        if prompt.is_alpaca:
            self._by_topic["alpaca"] = (
                "The prompt is `instruction`, followed by `input` or `context` where a row has one."
            )
        if request.messages and request.messages[-1].role == "assistant" and not request.continue_final_message:
            self._by_topic.setdefault("final", _ENDS_IN_AN_ANSWER.format(line=record.line))
        if any("\\n" in stop or "\\t" in stop for stop in request.stop_strings):
            self._by_topic["stop"] = f"`{'' if 'stop' in prompt.own_settings else 'dataset.'}stop` {NOT_A_LINE_BREAK}"

    def notices(self, summary: InputSummary) -> Iterator[str]:
        own, rows_with = self._own_settings, self._rows_with
        if rows_with["prompt"] + rows_with["messages"] >= summary.rows:
            # The rows are requests. A key that most of them lack was put there as a setting, and is no column of data.
            own = {name: own[name] for name in own if not 0 < rows_with[name] < summary.rows / 2}
        if own:
            names = ", ".join(f"{name} (such as {shown(value)})" for name, value in own.items())
            yield f"Rows set their own {names}; `dataset.ignore_row_settings` turns that off."
        if rows_with and "model" in map(column_key, summary.columns):
            yield "The column `model` is kept as data; every row runs on the same model."
        yield from self._by_topic.values()
