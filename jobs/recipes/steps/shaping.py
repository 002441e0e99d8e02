"""`chunk`, `explode` and `set`: steps that reshape rows without a model."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.metadata import version
from typing import Any, Self

from pydantic import Field, model_validator

from promptmill.jobs.core.validation import shown
from promptmill.jobs.datasets.columns import RowError, is_blank
from promptmill.jobs.datasets.templates import Template
from promptmill.jobs.formats.jsonl import parse_json
from promptmill.jobs.formats.records import column_key
from promptmill.jobs.recipes.formulas import Formula
from promptmill.jobs.recipes.rows import Rejection, Row, identity
from promptmill.jobs.recipes.steps.base import (
    Name,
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


class _Splitting(Step):
    column: Name
    into: Name

    def reads(self) -> Iterator[Use]:
        yield Use("column", self.column)

    def writes(self) -> Iterator[Use]:
        yield Use("into", self.into)

    def _parts(self, row: Row, values: Iterator[Any]) -> Iterator[Row]:
        return row.split((identity(row.id, self.into, index), {self.into: value}) for index, value in enumerate(values))


class Chunk(_Splitting):
    """Cuts a text at headings, paragraphs and sentences. One row for each piece."""

    tokens: int = Field(ge=8, le=1_000_000, description="Most tokens in a piece, as the recipe's model counts them.")
    overlap: int = Field(0, ge=0, description="Most tokens that a piece repeats from the one before.")

    @model_validator(mode="after")
    def _moves_forward(self) -> Self:
        if 2 * self.overlap > self.tokens:
            raise ValueError("`overlap` is above half of `tokens`")
        return self

    def stages(self, around: Surroundings) -> list[Stage]:
        method = [version("semantic-text-splitter"), around.variants[around.model], self.tokens, self.overlap]

        def take(row: Row, _: bool) -> Result:
            if is_blank(text := cell_of(row, self.column)):
                return Rejection("empty")
            if not isinstance(text, str):
                raise RowError(f"`{self.column}` must be text, not {shown(text)}")
            if len(text.encode()) < self.tokens:  # a token has a byte or more, apart from a leading space
                return self._parts(row, iter([text.strip()]))
            spans = around.remembered(identity(method, text), lambda: self._spans(text, around.count_tokens))
            return self._parts(row, (text[start:end] for start, end in spans))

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


class Explode(_Splitting):
    """One row for each item of a list."""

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
            return self._parts(row, iter(items))

        return [Stage(take)]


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
