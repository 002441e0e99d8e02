"""What the steps that fill columns from an encoder share."""

from collections.abc import Callable, Generator, Iterator
from typing import Annotated, Any

from pydantic import Field

from promptmill.files.writer import cell_text
from promptmill.pipeline.cells import Cell
from promptmill.pipeline.dataset import TemplateText
from promptmill.pipeline.rows import BAD_ROW, Rejection, Row
from promptmill.pipeline.steps.base import Context, Operation, Run, Step, Use, are_skipped, skip, uses
from promptmill.pipeline.templates.columns import RowError
from promptmill.pipeline.templates.template import Template

# It is given the row and its texts, fills the step's columns, and returns why it could not.
Filler = Callable[[Row, list[str]], Generator[Cell, Any, Rejection | None]]


class EncoderStep(Step):
    text: Annotated[TemplateText, Field(description="A column, or a template such as {{ title }}: {{ body }}.")]
    keep_failed: bool = Field(False, description="A row whose text fails passes with an empty cell.")

    def texts(self) -> dict[str, str]:
        """By field."""
        return {"text": self.text}

    def reads(self) -> Iterator[Use]:
        for field, source in self.texts().items():
            yield from text_uses(field, source)

    def templates(self) -> Iterator[tuple[str, str]]:
        return ((field, source) for field, source in self.texts().items() if _is_template(source))

    def rows_made(self) -> int:
        return 1

    def _filling(self, context: Context, fill: Filler) -> list[Operation]:
        readers = [text_reader(source, context.template) for source in self.texts().values()]
        needed = [use.column for use in self.reads() if use.column and not use.is_optional]
        columns = [str(use.column) for use in self.writes()]

        def run(row: Row) -> Run:
            if are_skipped(row, needed):
                yield skip(row, columns)
                return
            try:
                failure = yield from fill(row, [read(row) for read in readers])
            except RowError as error:
                failure = Rejection(BAD_ROW, str(error))
            if failure and self.keep_failed:
                row.note(failure)
                skip(row, columns)
            else:
                row.rejection = failure
            yield row

        return [*context.limit(lambda row: not are_skipped(row, needed)), run]


def _is_template(source: str) -> bool:
    """Nobody means to encode the same words for every row, so without a placeholder it names a column."""
    return "{{" in source or "{%" in source


def text_uses(field: str, source: str) -> list[Use]:
    return list(uses(field, Template(source))) if _is_template(source) else [Use(field, source)]


def text_reader(source: str, template_of: Callable[[str], Template]) -> Callable[[Row], str]:
    if not _is_template(source):
        return lambda row: "" if (cell := row.cell(source)) is None else cell_text(cell)
    template = template_of(source)

    def render(row: Row) -> str:
        text, blank = template.render(row.cells), template.blank_columns(row.cells)
        if blank and blank == template.columns:  # only the template's own words are left
            return ""
        if blank:
            row.note("empty_cell")
        return text

    return render
