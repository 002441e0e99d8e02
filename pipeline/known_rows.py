"""The rows that later ones must not repeat, each with enough to name it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from promptmill.files.writer import cell_text
from promptmill.pipeline.memory import scratch_table
from promptmill.pipeline.repeats import Look, Repeats
from promptmill.pipeline.rows import Rejection

if TYPE_CHECKING:
    from promptmill.pipeline.vector_search import Codes, Query

SAME_MEANING = "same_meaning"
_NAMES = "CREATE TABLE names (number INTEGER PRIMARY KEY, place TEXT, text BLOB)"
_QUOTED_CHARS = 200
_NAMES_PER_WRITE = 1024


@dataclass(slots=True)
class Newcomer:
    """A value, as one `KnownRows` sees it."""

    value: Any
    query: "Query | None" = None
    look: Look | None = None


class KnownRows:
    def __init__(self, near: float | None, meaning: float | None) -> None:
        self._repeats, self._names, self._count = Repeats(near), scratch_table(_NAMES), 0
        self._unstored: list[tuple[int, str, bytes]] = []  # names, since one statement for each would be slow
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
        self._unstored.append((self._count, place, quoted.encode(errors="replace")))
        self._count += 1
        if len(self._unstored) == _NAMES_PER_WRITE:
            self._store_names()

    def _store_names(self) -> None:
        self._names.executemany("INSERT INTO names VALUES (?, ?, ?)", self._unstored)
        self._unstored.clear()

    def _naming(self, number: int, likeness: str) -> str:
        if self._unstored:
            self._store_names()
        place, text = self._names.execute("SELECT place, text FROM names WHERE number = ?", (number,)).fetchone()
        return f"Repeats {place}{likeness}: {text.decode()}"
