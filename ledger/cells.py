"""The cell cache: answers by a hash of what decides them. It outlives the batches that made them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, func, select
from sqlalchemy.dialects import postgresql, sqlite

from promptmill.ledger.columns import NOW, StoredBytes
from promptmill.ledger.reading import in_groups
from promptmill.ledger.tables import cells


class StoredCell(NamedTuple):
    key: str
    lowest_limit: int  # with highest_limit, the values of `max_tokens` for which this is the answer
    highest_limit: int
    value: Any
    data: bytes | None = None  # a vector


_BYTES_BESIDE_A_CELL = 64  # its numbers, and its entries in two indexes
_IS_WANTED = cells.c.key.in_(bindparam("keys", expanding=True))
_AMONG = select(*cells.c["key", "lowest_limit", "highest_limit", "value"]).where(_IS_WANTED)
_WITH_DATA = select(*cells.c["key", "value", "data"]).where(_IS_WANTED)


def find(connection: Connection, wanted: Sequence[tuple[str, int]]) -> dict[tuple[str, int], Any]:
    """Each is wanted by its key and its `max_tokens`."""
    by_key = defaultdict(list)
    for keys in in_groups([key for key, _ in wanted]):
        for key, *others in connection.execute(_AMONG, {"keys": keys}):
            by_key[key].append(others)
    return {(key, limit): value for key, limit in wanted for low, high, value in by_key[key] if low <= limit <= high}


def find_with_data(connection: Connection, keys: list[str]) -> list[Any]:
    """The key, the value and the data of each, among cells that no `max_tokens` decides."""
    return [row for group in in_groups(keys) for row in connection.execute(_WITH_DATA, {"keys": group}).all()]


def add(connection: Connection, new: Sequence[StoredCell]) -> None:
    """A cell that is there already has the same value."""
    dialect = sqlite if connection.dialect.name == "sqlite" else postgresql
    adding = dialect.insert(cells).values(created_at=NOW).on_conflict_do_nothing()
    connection.execute(adding, [cell._asdict() for cell in new])


def measure(connection: Connection, before: float) -> tuple[int, int, float]:
    """Of those made before then: how many there are, about how many bytes they take, and when the latest was made."""
    size = 2 * StoredBytes(cells.c.key) + StoredBytes(cells.c.value) + _BYTES_BESIDE_A_CELL
    size += func.coalesce(StoredBytes(cells.c.data), 0)
    totals = select(func.count(), func.sum(size), func.max(cells.c.created_at)).where(cells.c.created_at < before)
    count, size_bytes, latest = connection.execute(totals).one()
    return count, size_bytes or 0, latest or 0
