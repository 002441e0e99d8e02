"""A recipe's `output`, and the turns that it and the steps' `messages` are made of."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PrivateAttr, model_validator

from promptmill.core.fields import Strict
from promptmill.files.records import column_key
from promptmill.pipeline.dataset import TemplateText
from promptmill.pipeline.rows import Rejection, Row, clipped
from promptmill.pipeline.steps.base import (
    Name,
    OneOrMore,
    Result,
    Stage,
    Step,
    Surroundings,
    Use,
    uses,
)
from promptmill.pipeline.templates.columns import Columns, is_blank
from promptmill.pipeline.templates.template import Template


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

    def compiled(self) -> tuple[str, Template]:
        role: str = self.role or next(name for name, value in self if value)
        return role, Template(self.content or getattr(self, role))


Turns = Annotated[list[Turn], Field(min_length=1, max_length=200)]


def turn_uses(turns: list[Turn] | None) -> Iterator[Use]:
    for index, turn in enumerate(turns or ()):
        yield from uses(f"messages[{index}]", turn.compiled()[1])


def _is_answer(role: str, template: Template, column: str) -> bool:
    return role == "assistant" and column_key(column) in map(column_key, template.columns)


def _says_nothing(message: dict[str, Any]) -> bool:
    """A model that is tuned on such a turn learns to stay silent."""
    return message["role"] != "system" and is_blank(message["content"]) and "tool_calls" not in message


class Output(Step):
    """What is written of each row."""

    messages: Turns | None = Field(None, description="Builds a column `messages`, for fine-tuning.")
    columns: Annotated[list[Name], OneOrMore] = Field([], description="The columns to write, in this order.")
    _tools_by_column: dict[str, list[Any]] = PrivateAttr(default_factory=dict)

    @model_validator(mode="after")
    def _writes_something(self) -> Self:
        if not (self.messages or self.columns):
            raise ValueError("needs `columns` or `messages`")
        if len(set(self.names())) < len(self.names()):
            raise ValueError("names a column twice")
        return self

    def add_tools(self, column: str, tools: list[Any]) -> None:
        """An assistant's turn that holds this column gets the calls that came with it."""
        if any(_is_answer(*turn.compiled(), column) for turn in self.messages or ()):
            self._tools_by_column[column] = tools

    @property
    def has_tools(self) -> bool:
        return bool(self._tools_by_column)

    def names(self) -> list[str]:
        return ["messages"] * bool(self.messages) + ["tools"] * self.has_tools + self.columns

    def reads(self) -> Iterator[Use]:
        yield from turn_uses(self.messages)
        yield from (Use(f"columns[{index}]", name) for index, name in enumerate(self.columns))

    def stages(self, around: Surroundings) -> list[Stage]:
        turns = [turn.compiled() for turn in self.messages or ()]
        tools = {tool["function"]["name"]: tool for own in self._tools_by_column.values() for tool in own}

        def message(role: str, template: Template, columns: Columns) -> dict[str, Any]:
            answers = (name for name in self._tools_by_column if _is_answer(role, template, name))
            calls = [call for name in answers for call in columns.get(f"{name}_tool_calls") or ()]
            return {"role": role, "content": template.render_alone(columns)} | ({"tool_calls": calls} if calls else {})

        def take(row: Row, _: bool) -> Result:
            columns = Columns(row.cells)
            messages = [message(role, template, columns) for role, template in turns]
            if any(map(_says_nothing, messages)):
                return Rejection("empty_turn")
            written = ({"tools": [*tools.values()]} if tools else {}) | {
                name: columns.get(name) for name in self.columns
            }
            if not around.is_dry_run:  # which shows every column
                row.unwritten = clipped({name: cell for name, cell in row.cells.items() if name not in self.columns})
                row.cells = {}
            row.cells |= ({"messages": messages} if messages else {}) | written
            return None

        return [Stage(take)]
