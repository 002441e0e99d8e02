"""`embed`: a text's vector in a new column."""

from collections.abc import Generator, Iterator
from typing import Any

from pydantic import Field

from promptmill.core.fields import FilledText
from promptmill.pipeline.cells import Cell
from promptmill.pipeline.encoding import vector_of
from promptmill.pipeline.rows import Rejection, Row
from promptmill.pipeline.steps.base import Context, Name, Needed, Operation, Use
from promptmill.pipeline.steps.encoding import EncoderStep

DEFAULT_COLUMN = "embedding"


class Embed(EncoderStep):
    """Puts a text's vector in a new column. Of a long text it is the mean of its windows."""

    into: Name = Field(DEFAULT_COLUMN, description="The new column.")
    model: FilledText | None = Field(None, description="Defaults to the recipe's encoder.")

    def writes(self) -> Iterator[Use]:
        yield Use("into", self.into)

    def encoders(self, default_encoder: str) -> list[Needed]:
        return [Needed(self.model or default_encoder, "vectors", self.model and "model")]

    def operations(self, context: Context) -> list[Operation]:
        model, into = self.model or context.encoder, self.into

        def fill(row: Row, texts: list[str]) -> Generator[Cell, Any, Rejection | None]:
            found = yield from vector_of(row, model, texts[0])
            if isinstance(found, Rejection):
                return found
            row.cells[into] = found
            return None

        return self._filling(context, fill)
