"""A table's rows by number, in a temporary file, and the vectors of those that a learner needs before it labels."""

import pickle
from collections.abc import Callable, Generator, Iterable
from typing import Any

import numpy as np

from promptmill.core.outcomes import RequestError, VectorsOutcome
from promptmill.pipeline.cells import Answer, Cell
from promptmill.pipeline.encoding import failure_of, vector_cell, vector_in
from promptmill.pipeline.learning.learner import Vectors, unit
from promptmill.pipeline.memory import scratch_table
from promptmill.pipeline.rows import Cells

_TEXTS_AT_ONCE, _CHARS_AT_ONCE = 4096, 2**24


class Texts:
    def __init__(self, encoder: str, text_of: Callable[[Cells], str]) -> None:
        self._encoder, self._text_of = encoder, text_of
        self._scratch = scratch_table("CREATE TABLE rows (number INTEGER PRIMARY KEY, cells BLOB)")
        self.keys: list[str] = []  # by row
        self.vectors: dict[str, Vectors] = {}  # by key
        self.too_long: set[str] = set()

    def close(self) -> None:
        """The vectors stay."""
        self._scratch.close()
        self.keys = []

    def add(self, key: str, cells: Cells) -> None:
        self._scratch.execute("INSERT INTO rows VALUES (?, ?)", (len(self.keys), pickle.dumps(cells)))
        self.keys.append(key)

    def cells(self, row: int) -> Cells:
        (stored,) = self._scratch.execute("SELECT cells FROM rows WHERE number = ?", (row,)).fetchone()
        cells: Cells = pickle.loads(stored)
        return cells

    def embed(self, rows: Iterable[int]) -> Generator[list[Cell], Any, None]:
        """Raises RequestError."""
        group, chars = dict[str, str](), 0
        for row in rows:
            if (key := self.keys[row]) not in self.vectors:
                group[key] = self._text_of(self.cells(row))
                chars += len(group[key])
            if len(group) == _TEXTS_AT_ONCE or chars >= _CHARS_AT_ONCE:
                yield from self.embed_texts(group)
                group, chars = {}, 0
        yield from self.embed_texts(group)

    def embed_texts(self, by_key: dict[str, str]) -> Generator[list[Cell], Any, None]:
        """A text that fails gets a vector of zeros, which teaches nothing. Raises RequestError if it is the first."""
        answers: list[Answer] = (yield [vector_cell(self._encoder, text) for text in by_key.values()]) if by_key else []
        for key, answer in zip(by_key, answers, strict=True):
            if (vector := vector_in(answer)) is not None:
                self.vectors[key] = unit(vector)
            elif self.vectors:
                self.vectors[key] = np.zeros_like(next(iter(self.vectors.values())))
            else:
                raise RequestError(f"The encoder failed: {failure_of(answer).detail}")
            if isinstance(answer.outcome, VectorsOutcome) and answer.outcome.too_long:
                self.too_long.add(key)

    def of_keys(self, keys: Iterable[str]) -> Vectors:
        return np.array([self.vectors[key] for key in keys])

    def of_rows(self, rows: list[int]) -> Vectors:
        return self.of_keys(self.keys[row] for row in rows)
