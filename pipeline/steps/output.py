"""A recipe's `output`."""

from collections.abc import Callable, Iterator
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, PrivateAttr, TypeAdapter, ValidationInfo, model_validator

from promptmill.core.fields import OneOrMore
from promptmill.files.records import column_key
from promptmill.pipeline.conversations import as_messages
from promptmill.pipeline.prompts import Turn, Turns
from promptmill.pipeline.rows import Cells, Row
from promptmill.pipeline.steps.base import Name, Step, Use, uses
from promptmill.pipeline.templates.columns import Columns, RowError, is_blank
from promptmill.pipeline.templates.template import Template

_TURNS, _NAME = TypeAdapter[list[Turn]](Turns), TypeAdapter[str](Name)


def _turns_or_column(value: Any, info: ValidationInfo) -> Any:
    """A union alone would report a mistake once for each of its members."""
    return (_NAME if isinstance(value, str) else _TURNS).validate_python(value, context=info.context)


def _is_answer(role: str, template: Template, column: str) -> bool:
    return role == "assistant" and column_key(column) in map(column_key, template.columns)


def _says_nothing(message: dict[str, Any]) -> bool:
    """A model that is tuned on such a turn learns to stay silent."""
    return message["role"] != "system" and is_blank(message.get("content")) and "tool_calls" not in message


class Output(Step):
    """What is written of each row."""

    messages: Annotated[Turns | Name, BeforeValidator(_turns_or_column)] | None = Field(
        None, description="A column `messages` for fine-tuning: its turns, or a column of conversations."
    )
    columns: Annotated[list[Name], OneOrMore] = Field([], description="The columns to write, in this order.")
    split_by: Name | None = Field(None, description="Write one file for each value of this column.")
    _calls_by_column: dict[str, tuple[str, list[Any]]] = PrivateAttr(default_factory=dict)

    @model_validator(mode="after")
    def _writes_something(self) -> Self:
        if not (self.messages or self.columns or self.split_by):
            raise ValueError("needs `columns`, `messages` or `split_by`")
        if len(set(self.names())) < len(self.names()):
            raise ValueError("names a column twice")
        return self

    def add_tools(self, column: str, calls_column: str, tools: list[Any]) -> None:
        """An assistant's turn that holds this column gets the calls that came with it."""
        if any(_is_answer(role, template, column) for role, template in self._turns()):
            self._calls_by_column[column] = calls_column, tools

    @property
    def has_tools(self) -> bool:
        return bool(self._calls_by_column)

    def names(self) -> list[str]:
        return ["messages"] * bool(self.messages) + ["tools"] * self.has_tools + self.written_columns

    @property
    def written_columns(self) -> list[str]:
        """`split_by` is among them, for whoever gets the rows as one table."""
        is_missing = self.split_by and column_key(self.split_by) not in map(column_key, self.columns)
        return [*self.columns, str(self.split_by)] if is_missing else self.columns

    def reads(self) -> Iterator[Use]:
        for index, (_, template) in enumerate(self._turns()):
            yield from uses(f"messages[{index}]", template)
        yield from (Use("messages", calls_column) for calls_column, _ in self._calls_by_column.values())
        yield from (Use(f"columns[{index}]", name) for index, name in enumerate(self.columns))
        yield from (Use(field, name) for field in ("messages", "split_by") if type(name := getattr(self, field)) is str)

    def templates(self) -> Iterator[tuple[str, str]]:
        return ((f"messages[{index}]", turn.role_and_source()[1]) for index, turn in enumerate(self._given_turns))

    def writer(self, has_decimal_commas: bool) -> Callable[[Cells], Cells | None]:
        """From a row's cells to those that are written, or to None if a turn is empty. It raises RowError."""
        turns, calls_by_column = self._turns(has_decimal_commas), self._calls_by_column
        columns = self.written_columns
        tools = {tool["function"]["name"]: tool for _, own in calls_by_column.values() for tool in own}

        def message(role: str, template: Template, cells: Cells) -> dict[str, Any]:
            columns = (calls for name, (calls, _) in calls_by_column.items() if _is_answer(role, template, name))
            calls = [call for column in columns for call in cells.get(column) or ()]
            return {"role": role, "content": template.render(cells)} | ({"tool_calls": calls} if calls else {})

        def written(cells: Cells) -> Cells | None:
            messages, row = [message(role, template, cells) for role, template in turns], Columns(cells)
            if isinstance(self.messages, str):
                if is_blank(conversation := Row(cells).cell(self.messages)) or conversation == []:
                    return None
                messages = as_messages(self.messages, conversation)
                if not all("role" in turn for turn in messages):
                    raise RowError(f"`{self.messages}` has a turn without a `role`")
            if any(map(_says_nothing, messages)):
                return None
            first = ({"messages": messages} if messages else {}) | ({"tools": [*tools.values()]} if tools else {})
            return first | {name: cells[name] if name in cells else row.get(name) for name in columns}

        return written

    @property
    def _given_turns(self) -> list[Turn]:
        return self.messages if isinstance(self.messages, list) else []

    def _turns(self, has_decimal_commas: bool = False) -> list[tuple[str, Template]]:
        sources = (turn.role_and_source() for turn in self._given_turns)
        return [(role, Template(source, decimal_comma=has_decimal_commas)) for role, source in sources]
