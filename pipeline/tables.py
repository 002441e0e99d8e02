"""Rows that wait for a table step. A large cell that siblings share is stored once."""

import json
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

from promptmill.files.values import json_encoder
from promptmill.pipeline.memory import Blocks
from promptmill.pipeline.rows import Flaw, Large, Origin, Rejection, Row
from promptmill.pipeline.vector_cells import from_base64, to_base64, vectors_among

_LARGE_CELLS_AT_HAND = 4

_encode = json_encoder(default=to_base64)


class Codec:
    """A row as one line of JSON, without its notes and its place."""

    def __init__(self, blocks: Blocks, store: Callable[[str, str], object]) -> None:
        self._store, self._stored = store, set[str]()
        self._large_cell = lru_cache(_LARGE_CELLS_AT_HAND)(lambda digest: json.loads(next(iter(blocks(digest)))))

    def encode(self, row: Row) -> str:
        cells = row.cells
        if row.large:
            for name, (digest, _) in row.large.items():
                if digest not in self._stored:
                    self._stored.add(digest)
                    self._store(digest, json.dumps(cells[name]))
            cells = cells | dict.fromkeys(row.large)
        own = [row.origin, row.round, row.sample, row.rejection, row.flaws, sorted(row.skipped), row.private]
        vectors = [[*vectors_among(cells)], [*vectors_among(row.private)]]
        return _encode([cells, *own, row.rank, row.operation, row.listed_from, row.large, vectors])

    def decode(self, text: str) -> Row:
        cells, origin, round_, sample, rejection, flaws, skipped, private, *others, large, vectors = json.loads(text)
        for holder, names in zip((cells, private), vectors, strict=True):
            for name in names:
                holder[name] = from_base64(holder[name])
        row = Row(cells, origin and Origin(*origin), round_, sample, rejection and Rejection(*rejection))
        row.flaws, row.skipped, row.private = tuple(Flaw(*flaw) for flaw in flaws), frozenset(skipped), private
        row.rank, row.operation, row.listed_from = others
        row.chars = len(text)
        if large:
            row.large = {name: Large(*about) for name, about in large.items()}
            row.cells |= {name: self._large_cell(digest) for name, (digest, _) in row.large.items()}
        return row


class Table:
    """It can be read any number of times, in flat memory. Each reading gives new Row objects."""

    def __init__(self, blocks: Callable[[], Iterable[str]], codec: Codec) -> None:
        self._blocks, self._codec = blocks, codec

    def __iter__(self) -> Iterator[Row]:
        return map(self._codec.decode, self._lines())

    def _lines(self) -> Iterator[str]:
        return (line for block in self._blocks() for line in block.split("\n"))
