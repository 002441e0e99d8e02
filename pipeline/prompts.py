"""A row to the request that it stands for."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from promptmill.core.fields import FilledText, Strict
from promptmill.core.requests import CONSTRAINTS
from promptmill.core.validation import shown
from promptmill.files.records import column_key
from promptmill.pipeline.conversations import ALPACA_COLUMNS, alpaca_messages, as_messages, as_tools
from promptmill.pipeline.dataset import TemplateText
from promptmill.pipeline.row_settings import ADVICE, SETTING_COLUMNS, row_settings
from promptmill.pipeline.rows import Cells
from promptmill.pipeline.templates.columns import Columns, RowError, is_blank, no_such_column
from promptmill.pipeline.templates.template import Template

USUAL_COLUMNS = ("prompt", "messages")
OTHER_COLUMNS = ("conversations", "conversation", "instruction")  # for a row that has neither of those
SOURCES = ("prompt", "messages", "conversation", "prompt_column", "find_prompt")
NOT_A_LINE_BREAK = (
    "has a backslash and a letter, which is not a line break or a tab. In bash or zsh, write a line break as $'\\n'; "
    "in a form or a cell, type the break itself."
)
_MAX_ROW_SAMPLES = 128
_SETTINGS_OF_A_DECISION = ("system", "chat_template_kwargs", "truncate_prompt_tokens")
_JINJA_CODE = re.compile(r"\{[{%][^{}]*\}")


class Turn(Strict):
    """Written {user: TEMPLATE}, or {role: user, content: TEMPLATE}."""

    system: TemplateText | None = None
    user: TemplateText | None = None
    assistant: TemplateText | None = None
    role: Literal["system", "user", "assistant"] | None = None
    content: TemplateText | None = None

    @model_validator(mode="after")
    def _is_one_turn(self) -> Self:
        given = {name for name, value in self if value}
        if given != {"role", "content"} and (len(given) != 1 or given & {"role", "content"}):
            raise ValueError("a message has one of `system`, `user` and `assistant`, or `role` and `content`")
        return self

    def role_and_source(self) -> tuple[str, str]:
        role: str = self.role or next(name for name, value in self if value)
        return role, self.content or getattr(self, role)


Turns = Annotated[list[Turn], Field(min_length=1, max_length=200)]


class PromptSpec(Strict):
    """What a step shows its model."""

    prompt: TemplateText | None = Field(None, description="The user's turn, with {{ column }} for a row's cells.")
    messages: Turns | None = Field(
        None, description="In place of `prompt`, turns such as `{user: TEMPLATE}` or `{role: user, content: TEMPLATE}`."
    )
    conversation: FilledText | None = Field(None, description="A column of conversations, in place of `prompt`.")
    prompt_column: FilledText | None = Field(None, description="A column of whole prompts, in place of `prompt`.")
    find_prompt: bool = Field(False, description="Take `prompt`, `messages` or another usual column as the prompt.")
    system: TemplateText | None = Field(None, description="A system prompt; a template too.")
    context: TemplateText | None = Field(
        None,
        description="Goes first in the user's turn. Steps with the same model, `system` and `context` compute it once.",
    )
    raw: bool = Field(False, description="Send the prompt as it is, without the chat template.")
    replace_final_message: bool = Field(False, description="Drop a last assistant turn, and answer anew.")
    continue_final_message: bool = Field(False, description="Go on writing a last assistant turn.")
    settings_from_columns: bool | Literal["force"] = Field(
        False, description="Columns such as `temperature` set their row's; with force, even where they look like data."
    )

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        roles = [turn.role_and_source()[0] for turn in self.messages or ()]
        given = [name for name in SOURCES if getattr(self, name)]
        contradictions = {
            "give either `prompt` or `messages`, or a column as `conversation`": (
                len(given) > 1 or (self.needs_prompt and not given)
            ),
            "`messages` needs a user's turn": roles and "user" not in roles,
            "give `system` or a system turn in `messages`, not both": self.system and "system" in roles,
            "`system` and turns need the chat template, which `raw` turns off": (
                self.raw and (self.system or self.messages or self.conversation)
            ),
            "`context` goes with `prompt` or `messages`": self.context and not (self.prompt or self.messages),
            "give `replace_final_message` or `continue_final_message`, not both": (
                self.replace_final_message and self.continue_final_message
            ),
        }
        for message, applies in contradictions.items():
            if applies:
                raise ValueError(message)
        return self

    @property
    def needs_prompt(self) -> bool:
        return True

    @property
    def has_prompt(self) -> bool:
        return any(getattr(self, name) for name in SOURCES)

    def templates(self) -> Iterator[tuple[str, str]]:
        """Each with its field."""
        yield from ((name, source) for name in ("system", "context", "prompt") if (source := getattr(self, name)))
        yield from ((f"messages[{index}]", turn.role_and_source()[1]) for index, turn in enumerate(self.messages or ()))

    @property
    def source_column(self) -> str | None:
        return self.conversation or self.prompt_column

    def optional_columns(self) -> list[str]:
        """Those that it reads if they are there."""
        found = [*USUAL_COLUMNS, *OTHER_COLUMNS, *ALPACA_COLUMNS] * self.find_prompt
        found += ["tools"] * bool(self.find_prompt or self.source_column)
        return list(dict.fromkeys(found + sorted(SETTING_COLUMNS) * bool(self.settings_from_columns)))

    def notices(self) -> Iterator[str]:
        asked = [Template(source) for name, source in self.templates() if name != "system"]
        if asked and not any(template.reads_row for template in asked):
            yield "The template uses no column, so every row gets the same prompt. A column is written {{ name }}."
        for name, text in (("template", self.prompt), ("system", self.system)):
            if text and "\n" not in text and "\\n" in _JINJA_CODE.sub("", text):
                yield f"`dataset.{name}` {NOT_A_LINE_BREAK}"


class Prompt(NamedTuple):
    shown: Cells  # the request's fields that the model reads
    settings: Cells  # its others
    own_settings: Cells  # those that the row's columns set
    samples: int | None  # from the row's `n`
    blank_columns: list[str]  # that a template reads
    is_alpaca: bool

    @property
    def request(self) -> Cells:
        return self.settings | self.shown


class Prompts:
    def __init__(self, spec: PromptSpec, settings: Cells, has_decimal_commas: bool = False) -> None:
        """`settings` are for the rows that set none."""

        def compiled(source: str) -> Template:
            return Template(source, decimal_comma=has_decimal_commas)

        self._spec, self._settings = spec, settings
        self._system, self._context = (compiled(source) if source else None for source in (spec.system, spec.context))
        turns = [turn.role_and_source() for turn in spec.messages or ()] or [("user", spec.prompt or "")]
        self._turns = [(role, compiled(source)) for role, source in turns if source]
        self._asked = [template for role, template in self._turns if role != "system"]
        self._asked += filter(None, [self._context])
        self.has_fallback = any(template.optional for template in self._asked)
        self.columns = sorted({name for template in self._asked for name in template.columns})
        self.columns += [spec.source_column] if spec.source_column else list(USUAL_COLUMNS) * spec.find_prompt
        systems = [template for role, template in self._turns if role == "system"] + [*filter(None, [self._system])]
        self.reads_whole_row = any(template.reads_whole_row for template in self._asked + systems)
        self.data_keys = frozenset(map(column_key, self.columns + [n for one in systems for n in one.columns]))

    def own_settings(self, cells: Cells) -> Cells:
        """Raises RowError."""
        if not self._spec.settings_from_columns:
            return {}
        if "questions" in self._settings:
            cells = {column: cell for column, cell in cells.items() if column_key(column) in _SETTINGS_OF_A_DECISION}
        own = row_settings(cells, self.data_keys)
        if "n" in own and (type(own["n"]) is not int or not 1 <= own["n"] <= _MAX_ROW_SAMPLES):
            raise RowError(f"`n` must be an integer from 1 to {_MAX_ROW_SAMPLES}, not {shown(own['n'])}. {ADVICE}")
        return own

    def make(self, cells: Cells) -> Prompt:
        """Raises RowError."""
        settings, own = self._settings, self.own_settings(cells)
        if own:
            if own.keys() & CONSTRAINTS:  # a row's own constraint replaces the step's
                settings = {name: value for name, value in settings.items() if name not in CONSTRAINTS}
            settings = settings | {name: value for name, value in own.items() if name not in ("n", "system")}
        blanks, is_alpaca = [name for template in self._asked for name in template.blank_columns(cells)], False
        if self._turns:
            content = self._rendered(cells, blanks)
        else:
            content, is_alpaca = self._from_column(row := Columns(cells))
        system = own.get("system") or (self._system.render(cells) if self._system else None)
        asked = self._with_system(content, system)
        has_turns = not self._turns and isinstance(content, list) and isinstance(content[0], dict)
        if has_turns and "questions" not in settings and (tools := as_tools(row.get("tools"))):
            asked["tools"] = tools
        return Prompt(asked, settings, own, own.get("n"), blanks, is_alpaca)

    def _rendered(self, cells: Cells, blanks: list[str]) -> str | list[Any]:
        turns = [{"role": role, "content": template.render(cells)} for role, template in self._turns]
        turns = [turn for turn in turns if turn["role"] != "system" or not is_blank(turn["content"])]
        first = next(turn for turn in turns if turn["role"] == "user")
        if self._context and not is_blank(context := self._context.render(cells)):
            first["content"] = f"{context}\n\n{first['content']}"
        if is_blank(first["content"]) or (blanks and sorted(set(blanks)) == self.columns):
            raise RowError(f"the template's cells are empty ({', '.join(self.columns)})", code="empty_prompt")
        return turns if self._spec.messages else first["content"]

    def _from_column(self, row: Columns) -> tuple[str | list[Any], bool]:
        """Also whether the row is in Alpaca's layout."""
        spec = self._spec
        present = [name for name in self.columns if name in row]
        if spec.find_prompt and not present:
            present = [name for name in OTHER_COLUMNS if name in row][:1]
        filled = [name for name in present if not is_blank(row[name]) and row[name] != []]
        if not present:
            raise no_such_column(self.columns[0], row)
        if not filled:
            raise RowError(f"`{present[0]}` is empty", code="empty_prompt", param=present[0])
        if len(filled) > 1:
            message = "has both `prompt` and `messages`; choose one with `dataset.prompt_column`"
            raise RowError(message, param="dataset.prompt_column")
        name, value = filled[0], row[filled[0]]
        if name == "instruction" and spec.find_prompt:
            messages = alpaca_messages(row)
            return messages if len(messages) > 1 else str(messages[0]["content"]), True
        is_turns = isinstance(value, list) and all(isinstance(item, dict) for item in value)
        is_named_so = column_key(name) == "messages" or (name in OTHER_COLUMNS and spec.find_prompt)
        if spec.conversation or is_turns or is_named_so:
            return as_messages(name, value), False
        if isinstance(value, str) or (isinstance(value, list) and all(type(item) is int for item in value)):
            return value, False
        raise RowError(f"`{name}` must be a string, not {shown(value)}", param=name)

    def _with_system(self, content: str | list[Any], system: Any) -> Cells:
        if isinstance(content, str) or type(content[0]) is int:
            if is_blank(system):  # a lone prompt also suits a model without a chat template
                return {"prompt": content, "as_user_turn": isinstance(content, str) and not self._spec.raw}
            if self._spec.raw:
                raise RowError(f"`system` needs the chat template, which `dataset.raw` turns off. {ADVICE}")
            content = [{"role": "user", "content": content}]
        has_system = content[0].get("role") == "system"
        messages = [*([] if has_system or is_blank(system) else [{"role": "system", "content": system}]), *content]
        # A conversation from a training set already ends in an answer.
        while self._spec.replace_final_message and messages and messages[-1].get("role") == "assistant":
            messages = messages[:-1]
        if not messages:
            raise RowError("has nothing but assistant turns", code="empty_prompt")
        if self._spec.continue_final_message and messages[-1].get("role") == "assistant":
            return {"messages": messages, "continue_final_message": True}
        return {"messages": messages}
