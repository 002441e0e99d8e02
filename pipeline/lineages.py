"""A row's lineage is its place when it meets the first model, such as 0.17.2. No answer has a part in it."""

import base64
import zlib
from collections.abc import Iterator
from itertools import zip_longest

from promptmill.pipeline.rows import Row

LINEAGE = "lineage"  # a row's private cell. A row that was made of several has none.
_MOST_PACKED_BYTES = 2**28


def lineage_of(row: Row) -> str:
    """A shuffled row goes by its rank, since `balance` passes over rows as the answers come."""
    return ".".join(map(str, row.place if row.rank is None else (row.round, row.rank, *row.place[2:])))


def round_of(lineage: str) -> int:
    return int(lineage.partition(".")[0])


def with_siblings(lineage: str) -> str:
    return lineage.rpartition(".")[0] if lineage.count(".") > 1 else lineage


class Packer:
    """A file's lineages as short text. Each is stored as its difference from the last, which mostly repeats."""

    def __init__(self) -> None:
        self._compressor, self._packed, self._last = zlib.compressobj(), bytearray(), list[int]()

    def add(self, lineage: str) -> None:
        numbers = list(map(int, lineage.split(".")))
        steps = (str(now - last) for now, last in zip_longest(numbers, self._last[: len(numbers)], fillvalue=0))
        self._packed += self._compressor.compress(f"{'.'.join(steps)} ".encode())
        self._last = numbers

    def finish(self) -> str:
        return base64.b64encode(self._packed + self._compressor.flush()).decode()


def unpacked(packed: str) -> Iterator[str]:
    """Raises ValueError."""
    decompressor, last = zlib.decompressobj(), list[int]()
    try:
        text = decompressor.decompress(base64.b64decode(packed, validate=True), _MOST_PACKED_BYTES)
    except zlib.error as error:
        raise ValueError(str(error)) from None
    if not decompressor.eof:
        raise ValueError("it is cut short, or too long")
    for entry in text.split():
        steps = list(map(int, entry.split(b".")))
        last = [step + before for step, before in zip_longest(steps, last[: len(steps)], fillvalue=0)]
        yield ".".join(map(str, last))
