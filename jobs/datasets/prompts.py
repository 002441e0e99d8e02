"""One input row to the request that it stands for."""

from typing import Any, NamedTuple

from promptmill.jobs.core.outcomes import RequestError
from promptmill.jobs.core.requests import CONSTRAINTS, JobRequest
from promptmill.jobs.core.validation import shown, validate
from promptmill.jobs.datasets.columns import Columns, RowError, is_blank, no_such_column
from promptmill.jobs.datasets.patterns import check_constraint
from promptmill.jobs.datasets.row_settings import ADVICE, row_settings
from promptmill.jobs.datasets.spec import DEFAULT_MAX_TOKENS, DatasetSpec
from promptmill.jobs.datasets.templates import Template
from promptmill.jobs.formats.jsonl import parse_json
from promptmill.jobs.formats.records import BadLine, Reading, Record, column_key

_USUAL_COLUMNS = ("prompt", "messages")
_MAX_ROW_SAMPLES = 128
_NO_PROMPT = "Pass `dataset.prompt_column` or `dataset.template`, or `dataset.input_format` text for a prompt a line."


class Prompt(NamedTuple):
    record: Record
    request: JobRequest  # its seed is the row's own, or None
    samples: int
    own_settings: tuple[str, ...]


class PromptMaker:
    def __init__(self, spec: DatasetSpec) -> None:
        self._spec = spec
        self._template = Template(spec.template) if spec.template else None
        self._system = Template(spec.system) if spec.system else None
        self._defaults = {"max_tokens": max(DEFAULT_MAX_TOKENS, spec.min_tokens)} | spec.sampling()
        self._first_blank_lines: dict[str, int] = {}
        own = [spec.prompt_column] if spec.prompt_column else []
        self._prompt_columns = self._template.columns if self._template else own or list(_USUAL_COLUMNS)
        self._data_keys = frozenset(
            map(column_key, self._prompt_columns + (self._system.columns if self._system else []))
        )

    def reading(self) -> Reading:
        spec, names = self._spec, self._prompt_columns
        text_column = names[0] if len(names) == 1 else "prompt"
        return Reading(
            spec.input_format, spec.encoding, spec.delimiter, spec.header_row, spec.sheet, self._data_keys, text_column
        )

    def missing_column(self, columns: list[str]) -> BadLine | None:
        """The fault of a file that lacks a column which the prompts need."""
        keys = set(map(column_key, columns))
        needed = {self._spec.prompt_column: "prompt_column"} if self._spec.prompt_column else {}
        for field, template in (("template", self._template), ("system", self._system)):
            needed |= {name: field for name in template.columns if name not in template.optional} if template else {}
        for name, field in needed.items():
            if column_key(name) not in keys:
                return BadLine.of(no_such_column(name, columns, f"dataset.{field}"))
        if not (self._template or self._spec.prompt_column or keys.intersection(_USUAL_COLUMNS)):
            return BadLine(None, f"{no_such_column('prompt', columns)} {_NO_PROMPT}", "no_prompt", "dataset.template")
        return None

    def notices(self) -> list[str]:
        if self._template and not self._template.reads_row:
            return ["The template uses no column, so every row gets the same prompt. A column is written {{ name }}."]
        return [
            f"Some rows have nothing in `{name}`, which the template uses; the first is on line {line}."
            for name, line in self._first_blank_lines.items()
        ]

    def make(self, record: Record) -> Prompt:
        """Raises RowError."""
        own = {} if self._spec.ignore_row_settings else row_settings(record.fields, self._data_keys)
        fields = self._defaults | own
        if own.keys() & CONSTRAINTS:  # a row's own constraint replaces the run's
            fields = {name: value for name, value in fields.items() if name in own or name not in CONSTRAINTS}
        samples = fields.pop("n") if "n" in own else self._spec.samples
        if "n" in own and (type(samples) is not int or not 1 <= samples <= _MAX_ROW_SAMPLES):
            raise RowError(f"`n` must be an integer from 1 to {_MAX_ROW_SAMPLES}, not {shown(samples)}. {ADVICE}")
        fields |= self._input(Columns(record.fields), record.line, fields.pop("system", None))
        try:
            request = validate(JobRequest, fields)
            if own.keys() & CONSTRAINTS:
                check_constraint(request)
        except RequestError as error:
            message = f"{error.message} {ADVICE}" if error.param in own else error.message
            raise RowError(message, code=error.code, param=error.param) from None
        except ValueError as error:
            raise RowError(str(error)) from None
        return Prompt(record, request, samples, tuple(own))

    def _input(self, row: Columns, line: int, system: Any) -> dict[str, Any]:
        content = self._rendered(self._template, row, line) if self._template else self._cell(row)
        if system is None and self._system:
            system = self._system.render(row)
        if isinstance(content, str) or all(type(item) is int for item in content):
            if is_blank(system):
                return {"prompt": content, "as_user_turn": isinstance(content, str) and not self._spec.raw}
            if self._spec.raw:
                raise RowError(f"`system` needs the chat template, which `dataset.raw` turns off. {ADVICE}")
            content = [{"role": "user", "content": content}]
        has_system = isinstance(content[0], dict) and content[0].get("role") == "system"
        return {
            "messages": content if has_system or is_blank(system) else [{"role": "system", "content": system}, *content]
        }

    def _rendered(self, template: Template, row: Columns, line: int) -> str:
        text, blanks = template.render(row), template.blank_columns(row)
        if is_blank(text) or (blanks and blanks == template.columns):
            raise RowError(f"the template's cells are empty ({', '.join(template.columns)})", code="empty_prompt")
        for name in blanks:
            self._first_blank_lines.setdefault(name, line)
        return text

    def _cell(self, row: Columns) -> str | list[Any]:
        present = [name for name in self._prompt_columns if name in row]
        filled = [name for name in present if not is_blank(row[name]) and row[name] != []]
        if not present:
            raise no_such_column(self._prompt_columns[0], row)
        if not filled:
            raise RowError(f"`{present[0]}` is empty", code="empty_prompt", param=present[0])
        if len(filled) > 1:
            raise RowError("has both `prompt` and `messages`; choose one with `dataset.prompt_column`")
        name, value = filled[0], row[filled[0]]
        if column_key(name) == "messages":
            return _messages(value)
        if isinstance(value, list) and all(isinstance(item, dict) for item in value):
            return _messages(value)
        if isinstance(value, str) or (isinstance(value, list) and all(type(item) is int for item in value)):
            return value
        raise RowError(f"`{name}` must be a string, not {shown(value)}")


def _messages(value: Any) -> list[Any]:
    try:
        messages = parse_json(value) if isinstance(value, str) else value  # in a table they are JSON text
    except ValueError as error:
        raise RowError(f"`messages` must be an array of messages, and its text is {error}") from None
    if not (isinstance(messages, list) and messages and all(isinstance(message, dict) for message in messages)):
        raise RowError(f'`messages` must be an array of {{"role", "content"}} objects, not {shown(value)}')
    return [{key: item for key, item in message.items() if item is not None} for message in messages]
