"""An encoder's cells. Each is one text, and a job carries many."""

from collections.abc import Generator
from typing import TYPE_CHECKING, Any, TypeAlias

from promptmill.core.outcomes import Encoding, VectorsOutcome
from promptmill.files.values import as_vector
from promptmill.pipeline.cells import Answer, Cell
from promptmill.pipeline.rows import Rejection, Row

if TYPE_CHECKING:
    import numpy as np

Vector: TypeAlias = "np.ndarray[Any, np.dtype[np.float32]]"

LONG_TEXT = "long_text"  # the remark on a row whose text was read in windows
EMPTY_TEXT = Rejection("empty_text", "The text is empty.")


def vector_cell(model: str, text: str) -> Cell:
    return Cell(model, {"kind": "vectors", "text": text})


def scores_cell(model: str, text: str, pair: str | None) -> Cell:
    return Cell(model, {"kind": "scores", "text": text, "pair": pair})


def vector_in(answer: Answer) -> "Vector | None":
    return as_vector(answer.outcome.vectors) if isinstance(answer.outcome, VectorsOutcome) else None


def failure_of(answer: Answer) -> Rejection:
    assert answer.error is not None
    return Rejection(answer.error["code"], answer.error["message"])


def encoded(row: Row, cell: Cell) -> Generator[Cell, Any, Encoding | Rejection]:
    """The outcome has this one text."""
    if not cell.request["text"].strip():
        return EMPTY_TEXT
    answer: Answer = yield cell
    if not isinstance(answer.outcome, Encoding):
        return failure_of(answer)
    if answer.outcome.too_long:
        row.note(LONG_TEXT)
    return answer.outcome


def vector_of(row: Row, model: str, text: str) -> Generator[Cell, Any, "Vector | Rejection"]:
    found = yield from encoded(row, vector_cell(model, text))
    if isinstance(found, Rejection):
        return found
    assert isinstance(found, VectorsOutcome)
    vector: Vector = as_vector(found.vectors)
    return vector
