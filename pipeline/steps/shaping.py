"""`chunk`, `explode` and `set`: steps that reshape rows without a model."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePath
from typing import Any, Self

from pydantic import Field, model_validator

from promptmill.core.validation import shown
from promptmill.files.jsonl import parse_json
from promptmill.files.records import column_key
from promptmill.pipeline.chunking import pieces
from promptmill.pipeline.rows import Rejection, Row, identity
from promptmill.pipeline.steps.base import (
    Name,
    Result,
    Stage,
    Step,
    Surroundings,
    Use,
    cell_of,
    uses,
)
from promptmill.pipeline.templates.columns import RowError, is_blank
from promptmill.pipeline.templates.formulas import Formula
from promptmill.pipeline.templates.template import Template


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
        method = [pieces.method(), around.variants[around.model], self.tokens, self.overlap]

        def take(row: Row, _: bool) -> Result:
            if is_blank(text := cell_of(row, self.column)):
                return Rejection("empty")
            if not isinstance(text, str):
                raise RowError(f"`{self.column}` must be text, not {shown(text)}")
            path = own if isinstance(own := row.cells.get("path"), str) else None
            found = around.remembered(
                identity(method, PurePath(path or "").suffixes, text),
                lambda: pieces.pieces_of(text, path, self.tokens, self.overlap, around.count_tokens),
            )
            return self._parts(row, (pieces.Piece(*piece).text for piece in found))

        return [Stage(take)]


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
                row.cells[name] = formula.value(row.cells)

        return [Stage(take)]
