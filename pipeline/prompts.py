"""One input row to the request that it stands for."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from promptmill.core.outcomes import RequestError
from promptmill.core.requests import CONSTRAINTS, PROMPT_SETTINGS, JobRequest, Question
from promptmill.core.validation import shown, validate
from promptmill.files.records import BadLine, Reading, Record, column_key
from promptmill.pipeline.conversations import ALPACA_COLUMNS, alpaca_messages, as_messages
from promptmill.pipeline.dataset import DEFAULT_MAX_TOKENS, DatasetSpec
from promptmill.pipeline.patterns import check_constraint
from promptmill.pipeline.row_settings import ADVICE, SETTING_COLUMNS, refuse_likely_data, row_settings
from promptmill.pipeline.templates.columns import Columns, RowError, is_blank, no_such_column
from promptmill.pipeline.templates.template import Template

_USUAL_COLUMNS = ("prompt", "messages")
_OTHER_COLUMNS = ("conversations", "conversation", "instruction")  # for a row that has neither of those
_MAX_ROW_SAMPLES = 128
_LABELLED_ROW_COLUMNS = ("system", "chat_template_kwargs", "truncate_prompt_tokens")  # the settings that it can have
_JINJA_CODE = re.compile(r"\{[{%][^{}]*\}")
_NOT_A_LINE_BREAK = (
    "has a backslash and a letter, which is not a line break or a tab. In bash or zsh, write a line break as $'\\n'; "
    "in a form or a cell, type the break itself."
)
_ENDS_IN_AN_ANSWER = (
    "Some conversations end in an assistant turn (the first on line {line}), so the answer is a second one after it. "
    "`dataset.replace_final_message` answers in its place, and `dataset.continue_final_message` goes on writing it."
)
_NO_PROMPT = "Pass `dataset.prompt_column` or `dataset.template`, or `dataset.input_format` text for a prompt a line."


class Prompt(NamedTuple):
    record: Record
    request: JobRequest  # its seed is the row's own, or None
    samples: int
    own_settings: dict[str, Any]


class PromptMaker:
    def __init__(self, spec: DatasetSpec) -> None:
        self._spec = spec
        self._template = Template(spec.template) if spec.template else None
        self._system = Template(spec.system) if spec.system else None
        self._defaults = {"max_tokens": max(DEFAULT_MAX_TOKENS, spec.min_tokens)} | spec.sampling()
        if labels := spec.label_list:
            self._defaults["questions"] = [Question(labels=labels)]
        self._notices: dict[str, str] = {}  # by topic, each about its first line
        own = [spec.prompt_column] if spec.prompt_column else []
        self._prompt_columns = self._template.columns if self._template else own or list(_USUAL_COLUMNS)
        self._data_keys = frozenset(
            map(column_key, self._prompt_columns + (self._system.columns if self._system else []))
        )

    def reading(self) -> Reading:
        names = self._prompt_columns
        reading = self._spec.reading(self._data_keys, names[0] if len(names) == 1 else "prompt")
        reading.wants_all = any(template and template.reads_whole_row for template in (self._template, self._system))
        reading.may_use = frozenset() if self._spec.ignore_row_settings else SETTING_COLUMNS
        reading.may_use |= {column_key(self._spec.gold)} if self._spec.gold else set()
        if not (self._template or self._spec.prompt_column):
            reading.may_use |= {*_OTHER_COLUMNS, *ALPACA_COLUMNS}
        return reading

    def missing_column(self, columns: list[str]) -> BadLine | None:
        """The fault of a file that lacks a column which the prompts need."""
        keys = set(map(column_key, columns))
        needed = {self._spec.prompt_column: "prompt_column"} if self._spec.prompt_column else {}
        for field, template in (("template", self._template), ("system", self._system)):
            needed |= {name: field for name in template.columns if name not in template.optional} if template else {}
        needed |= {self._spec.gold: "gold"} if self._spec.gold else {}
        for name, field in needed.items():
            if column_key(name) not in keys:
                return BadLine.of(no_such_column(name, columns, f"dataset.{field}"))
        if not (self._template or self._spec.prompt_column or keys & {*_USUAL_COLUMNS, *_OTHER_COLUMNS}):
            return BadLine(None, f"{no_such_column('prompt', columns)} {_NO_PROMPT}", "no_prompt", "dataset.template")
        return None

    def notices(self) -> list[str]:
        found = list(self._notices.values())
        if self._template and not self._template.reads_row:
            found.append(
                "The template uses no column, so every row gets the same prompt. A column is written {{ name }}."
            )
        for name, text in (("template", self._spec.template), ("system", self._spec.system)):
            if text and "\n" not in text and "\\n" in _JINJA_CODE.sub("", text):
                found.append(f"`dataset.{name}` {_NOT_A_LINE_BREAK}")
        return found

    def make(self, record: Record) -> Prompt:
        """Raises RowError, or InputError where the whole file is at fault."""
        own = (
            {}
            if self._spec.ignore_row_settings
            else row_settings(self._may_be_settings(record.fields), self._data_keys)
        )
        if not self._spec.force_row_settings:
            refuse_likely_data(own, record.line)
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
        if any("\\n" in stop or "\\t" in stop for stop in request.stop_strings):
            self._notices["stop"] = f"`{'stop' if 'stop' in own else 'dataset.stop'}` {_NOT_A_LINE_BREAK}"
        return Prompt(record, request, samples, own)

    def label_notices(self) -> Iterator[str]:
        spec = self._spec
        if spec.gold and (column_key(spec.gold) in self._data_keys or self.reading().wants_all):
            yield "The prompt shows the model the column of `dataset.gold`, so the accuracy will mean little."
        if spec.label_list and not spec.asks_for_reasoning:
            unused = (name for name in spec.sampling() if name not in (*PROMPT_SETTINGS, "system", "thinking"))
            yield from (f"`dataset.{name}` has no effect on labels, which are weighed." for name in unused)

    def _may_be_settings(self, fields: dict[str, Any]) -> dict[str, Any]:
        if "questions" not in self._defaults:
            return fields
        return {column: value for column, value in fields.items() if column_key(column) in _LABELLED_ROW_COLUMNS}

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
        opening = [] if has_system or is_blank(system) else [{"role": "system", "content": system}]
        return self._ended([*opening, *content], line)

    def _rendered(self, template: Template, row: Columns, line: int) -> str:
        text, blanks = template.render(row), template.blank_columns(row)
        if is_blank(text) or (blanks and blanks == template.columns):
            raise RowError(f"the template's cells are empty ({', '.join(template.columns)})", code="empty_prompt")
        for name in blanks:
            notice = f"Some rows have nothing in `{name}`, which the template uses; the first is on line {line}."
            self._notices.setdefault(f"blank {name}", notice)
        return text

    def _cell(self, row: Columns) -> str | list[Any]:
        present = [name for name in self._prompt_columns if name in row]
        if not (present or self._spec.prompt_column):
            present = [name for name in _OTHER_COLUMNS if name in row][:1]
        filled = [name for name in present if not is_blank(row[name]) and row[name] != []]
        if not present:
            raise no_such_column(self._prompt_columns[0], row)
        if not filled:
            raise RowError(f"`{present[0]}` is empty", code="empty_prompt", param=present[0])
        if len(filled) > 1:
            message = "has both `prompt` and `messages`; choose one with `dataset.prompt_column`"
            raise RowError(message, param="dataset.prompt_column")
        name, value = filled[0], row[filled[0]]
        if name == "instruction" and not self._spec.prompt_column:
            self._notices[name] = "The prompt is `instruction`, followed by `input` or `context` where a row has one."
            messages = alpaca_messages(row)
            return messages if len(messages) > 1 else str(messages[0]["content"])
        is_turns = isinstance(value, list) and all(isinstance(item, dict) for item in value)
        if column_key(name) == "messages" or is_turns or (name in _OTHER_COLUMNS and not self._spec.prompt_column):
            return as_messages(name, value)
        if isinstance(value, str) or (isinstance(value, list) and all(type(item) is int for item in value)):
            return value
        raise RowError(f"`{name}` must be a string, not {shown(value)}", param=name)

    def _ended(self, messages: list[Any], line: int) -> dict[str, Any]:
        """A conversation from a training set already ends in an answer."""
        while self._spec.replace_final_message and messages and messages[-1].get("role") == "assistant":
            messages = messages[:-1]
        if not messages:
            raise RowError("has nothing but assistant turns", code="empty_prompt")
        if messages[-1].get("role") == "assistant":
            if self._spec.continue_final_message:
                return {"messages": messages, "continue_final_message": True}
            self._notices.setdefault("final", _ENDS_IN_AN_ANSWER.format(line=line))
        return {"messages": messages}
