"""`chunk`, `explode` and `set`, and the recipe's `output`: steps that reshape rows without a model."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.metadata import version
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PrivateAttr, model_validator

from promptmill.jobs.core.fields import Strict
from promptmill.jobs.core.validation import shown
from promptmill.jobs.datasets.columns import Columns, RowError, is_blank
from promptmill.jobs.datasets.spec import TemplateText
from promptmill.jobs.datasets.templates import Template
from promptmill.jobs.formats.jsonl import parse_json
from promptmill.jobs.formats.records import column_key
from promptmill.jobs.recipes.formulas import Formula
from promptmill.jobs.recipes.rows import Rejection, Row, clipped, identity
from promptmill.jobs.recipes.steps.base import (
    Name,
    OneOrMore,
    Result,
    Stage,
    Step,
    Surroundings,
    Use,
    cell_of,
    uses,
)

_MOST_CHARS_PER_TOKEN = 64  # a longer text is too long, and need not be tokenized to see that
_SCRAP_SHARE = 0.25
_BREAK_TOKENS = 4  # room for the line breaks between two pieces


class Chunk(Step):
    """Cuts a text at headings, paragraphs and sentences. One row for each piece."""

    column: Name
    into: Name
    tokens: int = Field(ge=8, le=1_000_000, description="Most tokens in a piece, as the recipe's model counts them.")
    overlap: int = Field(0, ge=0, description="Most tokens that a piece repeats from the one before.")

    @model_validator(mode="after")
    def _moves_forward(self) -> Self:
        if 2 * self.overlap > self.tokens:
            raise ValueError("`overlap` is above half of `tokens`")
        return self

    def reads(self) -> Iterator[Use]:
        yield Use("column", self.column)

    def writes(self) -> Iterator[Use]:
        yield Use("into", self.into)

    def stages(self, around: Surroundings) -> list[Stage]:
        method = [version("semantic-text-splitter"), around.variants[around.model], self.tokens, self.overlap]

        def take(row: Row, _: bool) -> Result:
            if is_blank(text := cell_of(row, self.column)):
                return Rejection("empty")
            if not isinstance(text, str):
                raise RowError(f"`{self.column}` must be text, not {shown(text)}")
            if len(text.encode()) < self.tokens:  # a token has a byte or more, apart from a leading space
                return _parts(row, self.into, iter([text.strip()]))
            spans = around.remembered(identity(method, text), lambda: self._spans(text, around.count_tokens))
            return _parts(row, self.into, (text[start:end] for start, end in spans))

        return [Stage(take)]

    def _spans(self, text: str, count_tokens: Callable[[str], int]) -> list[tuple[int, int]]:
        from semantic_text_splitter import MarkdownSplitter

        def size(piece: str) -> int:
            return len(piece) if len(piece) > _MOST_CHARS_PER_TOKEN * self.tokens else count_tokens(piece)

        def cut(start: int, end: int, tokens: int, overlap: int = 0) -> list[tuple[int, int]]:
            # Given the tokenizer itself, the library would hold the GIL for a whole document.
            pieces = MarkdownSplitter.from_callback(size, tokens, overlap).chunk_indices(text[start:end])
            return [(start + offset, start + offset + len(piece)) for offset, piece in pieces]

        # The library makes a piece of a long section's heading alone. Such a scrap takes in what follows it.
        spans: list[tuple[int, int]] = []
        for start, end in cut(0, len(text), self.tokens, self.overlap):
            scrap = text[slice(*spans[-1])] if spans else ""
            ends_section = text[start] == "#" and not scrap.startswith("#")
            if scrap and not ends_section and (scrap_tokens := size(scrap)) < _SCRAP_SHARE * self.tokens:
                first, *others = cut(start, end, self.tokens - scrap_tokens - _BREAK_TOKENS)
                if size(text[spans[-1][0] : first[1]]) <= self.tokens:
                    spans[-1] = spans[-1][0], first[1]
                    start = others[0][0] if others else end
            if start < end:
                spans.append((start, end))
        return spans


class Explode(Step):
    """One row for each item of a list."""

    column: Name
    into: Name

    def reads(self) -> Iterator[Use]:
        yield Use("column", self.column)

    def writes(self) -> Iterator[Use]:
        yield Use("into", self.into)

    def stages(self, around: Surroundings) -> list[Stage]:
        def take(row: Row, _: bool) -> Result:
            items = cell_of(row, self.column)
            if isinstance(items, str):  # in a table, a list is JSON text
                with suppress(ValueError):
                    items = parse_json(items)
            if is_blank(items) or items == []:
                return Rejection("empty")
            if not isinstance(items, list):
                raise RowError(f"`{self.column}` must be a list, not {shown(items)}")
            return _parts(row, self.into, iter(items))

        return [Stage(take)]


def _parts(row: Row, into: str, values: Iterator[Any]) -> Iterator[Row]:
    return row.split((identity(row.id, into, index), {into: value}) for index, value in enumerate(values))


class Set(Step):
    """Written as a bare mapping from names to templates."""

    columns: dict[str, str]

    def reads(self) -> Iterator[Use]:
        own: set[str] = set()  # a column may use those above it
        for name, source in self.columns.items():
            yield from (use for use in uses(name, Template(source)) if column_key(use.column or "") not in own)
            own.add(column_key(name))

    def writes(self) -> Iterator[Use]:
        return (Use(name, name) for name in self.columns)

    def stages(self, around: Surroundings) -> list[Stage]:
        formulas = {name: Formula(source) for name, source in self.columns.items()}

        def take(row: Row, _: bool) -> None:
            for name, formula in formulas.items():
                row.cells[name] = formula.value(row)

        return [Stage(take)]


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
