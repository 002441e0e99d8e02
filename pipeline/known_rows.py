"""The rows that later ones must not repeat, each with enough to name it."""

import os
import tempfile
import weakref
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from promptmill.files.writer import cell_text
from promptmill.pipeline.repeats import Look, Repeats
from promptmill.pipeline.rows import Rejection

if TYPE_CHECKING:
    from promptmill.pipeline.vector_search import Codes, Query

SAME_MEANING = "same_meaning"
_QUOTED_CHARS = 200


@dataclass(slots=True)
class Newcomer:
    """A value, as one `KnownRows` sees it."""

    value: Any
    query: "Query | None" = None
    look: Look | None = None


class KnownRows:
    def __init__(self, near: float | None, meaning: float | None) -> None:
        self._repeats = Repeats(near)
        # The rows' places and beginnings, end to end, in a file so that they take no memory.
        self._names, self._edges = tempfile.TemporaryFile(), array("Q", [0])  # noqa: SIM115
        weakref.finalize(self, self._names.close)
        self._vectors = None
        if meaning:
            from promptmill.pipeline.vector_search import VectorSearch

            self._vectors = VectorSearch(meaning)

    def newcomers(self, values: Sequence[Any], codes: "Codes", *, are_compared: bool) -> list[Newcomer]:
        """With their vectors. Those that `are_compared` are searched for together, which is far quicker."""
        assert self._vectors is not None
        queries = self._vectors.queries(codes)
        if are_compared:
            self._vectors.search(queries)
        return list(map(Newcomer, values, queries))

    def repetition(self, newcomer: Newcomer) -> Rejection | None:
        look = newcomer.look = self._repeats.look(newcomer.value)
        if look.reason:
            return Rejection(look.reason, note=self._naming(look.number, ""))
        if self._vectors and newcomer.query and (match := self._vectors.nearest(newcomer.query)):
            return Rejection(SAME_MEANING, note=self._naming(match.number, f" (cosine {match.cosine:.3f})"))
        return None

    def add(self, newcomer: Newcomer, place: str) -> None:
        self._repeats.add(newcomer.look or self._repeats.look(newcomer.value))
        if self._vectors and newcomer.query:
            self._vectors.add(newcomer.query)
        text = "" if newcomer.value is None else cell_text(newcomer.value)
        quoted = f"{text[:_QUOTED_CHARS]}…" if len(text) > _QUOTED_CHARS else text
        self._edges.append(self._edges[-1] + self._names.write(f"{place}\0{quoted}".encode("utf-8", "replace")))

    def _naming(self, number: int, likeness: str) -> str:
        self._names.flush()
        start, end = self._edges[number : number + 2]
        place, _, text = os.pread(self._names.fileno(), end - start, start).decode().partition("\0")
        return f"Repeats {place}{likeness}: {text}"
