"""`chunk`, `explode` and `set`: steps that reshape rows without a model."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePath
from typing import Any, Self

from pydantic import Field, model_validator

from promptmill.core.validation import shown
from promptmill.files.jsonl import parse_json
from promptmill.files.records import column_key
from promptmill.pipeline.chunking import pieces
from promptmill.pipeline.rows import Child, Row, identity
from promptmill.pipeline.steps.base import Context, Name, Operation, Run, Step, Use, are_skipped, skip, uses
from promptmill.pipeline.templates.columns import RowError, is_blank
from promptmill.pipeline.templates.formulas import Formula
from promptmill.pipeline.templates.template import Template

_LOOKS_FOR_GAPS = re.compile(r"\b(if|or|is|default)\b")


class _Splitting(Step):
    column: Name = Field(description="The column to take apart.")
    into: Name = Field(description="The new column, for each part.")

    def reads(self) -> Iterator[Use]:
        yield Use("column", self.column)

    def writes(self) -> Iterator[Use]:
        yield Use("into", self.into)


class Chunk(_Splitting):
    """Cuts a text at headings, paragraphs and sentences. One row for each piece, with INTO_heading and INTO_page."""

    tokens: int = Field(ge=8, le=1_000_000, description="Most tokens in a piece, as the recipe's model counts them.")
    overlap: int = Field(0, ge=0, description="Most tokens that a piece repeats from the one before.")

    @model_validator(mode="after")
    def _moves_forward(self) -> Self:
        if 2 * self.overlap > self.tokens:
            raise ValueError("`overlap` is above half of `tokens`")
        return self

    def writes(self) -> Iterator[Use]:
        return (Use("into", self.into + ending) for ending in ("", "_heading", "_page"))

    def counts_tokens(self, default_model: str) -> list[str]:
        return [default_model]

    def operations(self, context: Context) -> list[Operation]:
        method = [pieces.method(), context.variant_of(context.model), self.tokens, self.overlap]
        columns = [str(use.column) for use in self.writes()]

        def pieces_of(text: str, path: str | None) -> list[pieces.Piece]:
            return pieces.pieces_of(
                text, path, self.tokens, self.overlap, lambda piece: context.count_tokens(context.model, piece)
            )

        def run(row: Row) -> Run:
            if are_skipped(row, [self.column]):
                yield skip(row, columns)
            elif not is_blank(text := row.cell(self.column)):
                if not isinstance(text, str):
                    raise RowError(f"`{self.column}` must be text, not {shown(text)}")
                path = own if isinstance(own := row.cells.get("path"), str) else None
                key = identity(method, PurePath(path or "").suffixes, text)
                for piece in context.remembered(key, lambda: pieces_of(text, path)):
                    yield Child(dict(zip(columns, piece, strict=True)))

        return [run]


class Explode(_Splitting):
    """One row for each item of a list."""

    def operations(self, context: Context) -> list[Operation]:
        def run(row: Row) -> Run:
            items = items_in(self.column, row.cell(self.column))
            if are_skipped(row, [self.column]):
                yield skip(row, [self.into])
            else:
                for item in items:
                    yield Child({self.into: item})

        return [run]


def items_in(column: str, cell: Any) -> list[Any]:
    """Raises RowError."""
    if isinstance(cell, str):  # in a table, a list is JSON text
        with suppress(ValueError):
            cell = parse_json(cell)
    if not (isinstance(cell, list) or is_blank(cell)):
        raise RowError(f"`{column}` must be a list, not {shown(cell)}")
    return cell if isinstance(cell, list) else []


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

    def rows_made(self) -> int:
        return 1

    def operations(self, context: Context) -> list[Operation]:
        formulas = {n: Formula(source, decimal_comma=context.has_decimal_commas) for n, source in self.columns.items()}
        read_here = {column_key(name) for formula in formulas.values() for name in formula.template.columns}
        unread = {name for name in formulas if not context.is_wanted(name) and column_key(name) not in read_here}
        needed = {n: [] if _LOOKS_FOR_GAPS.search(self.columns[n]) else f.template.columns for n, f in formulas.items()}

        def run(row: Row) -> Run:
            for name, formula in formulas.items():
                if row.skipped and are_skipped(row, needed[name]):
                    skip(row, [name])
                elif not (row.large and name in unread):  # it might copy a whole document into each of its pieces
                    cell = row.cells[name] = formula.value(row.cells)
                    row.chars += len(cell) if isinstance(cell, str) else 0
            yield row

        return [run]
