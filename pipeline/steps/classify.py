"""`classify`: a classifier's class, or a cross-encoder's score, in a new column."""

from collections.abc import Generator, Iterator
from typing import Any

from pydantic import Field

from promptmill.core.fields import FilledText
from promptmill.core.outcomes import ScoresOutcome
from promptmill.pipeline.cells import Cell
from promptmill.pipeline.dataset import TemplateText
from promptmill.pipeline.encoding import EMPTY_TEXT, encoded, scores_cell
from promptmill.pipeline.rows import Rejection, Row
from promptmill.pipeline.steps.base import Context, Name, Needed, Operation, Use
from promptmill.pipeline.steps.encoding import EncoderStep


class Classify(EncoderStep):
    """Puts the likeliest class in a new column, and its probability in INTO_confidence; or a model's one score."""

    pair: TemplateText | None = Field(None, description="A second text, such as the passage for a question.")
    into: Name = Field(description="The new column.")
    model: FilledText = Field(description="A classifier or a cross-encoder.")

    def texts(self) -> dict[str, str]:
        return {"text": self.text} | ({"pair": self.pair} if self.pair else {})

    def writes(self) -> Iterator[Use]:
        return (Use("into", self.into + ending) for ending in ("", "_confidence"))

    def encoders(self, default_encoder: str) -> list[Needed]:
        return [Needed(self.model, "scores", "model")]

    def operations(self, context: Context) -> list[Operation]:
        columns = [str(use.column) for use in self.writes()]

        def fill(row: Row, texts: list[str]) -> Generator[Cell, Any, Rejection | None]:
            if not all(map(str.strip, texts)):
                return EMPTY_TEXT
            found = yield from encoded(row, scores_cell(self.model, texts[0], texts[1] if self.pair else None))
            if isinstance(found, Rejection):
                return found
            assert isinstance(found, ScoresOutcome)
            best = max(scores := found.scores[0])
            cells = (found.labels[scores.index(best)], best) if len(scores) > 1 else (best, None)
            row.cells.update(zip(columns, cells, strict=True))
            return None

        return self._filling(context, fill)
