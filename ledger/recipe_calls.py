"""The calls of a user's functions that a running recipe has asked its client for, and their results."""

from collections.abc import Mapping
from itertools import accumulate
from typing import Any

from sqlalchemy import Connection, bindparam, delete, insert, null, select, update

from promptmill.core.records import Json
from promptmill.ledger.columns import NOW, StoredBytes
from promptmill.ledger.database import ROWS_PER_WRITE
from promptmill.ledger.pages import PAGE_BYTES
from promptmill.ledger.reading import in_groups
from promptmill.ledger.tables import recipe_calls

_CALL = recipe_calls.c
_OF_BATCH = _CALL.batch_id == bindparam("batch")
_OPEN = select(_CALL.key).where(_OF_BATCH, _CALL.result.is_(None)).order_by(_CALL.number)
_AMONG = select(_CALL.key, _CALL.result).where(_OF_BATCH, _CALL.key.in_(bindparam("keys", expanding=True)))
_ANSWER = update(recipe_calls).where(_OF_BATCH, _CALL.key == bindparam("of"), _CALL.result.is_(None))


def add(connection: Connection, batch_id: str, requests: Mapping[str, Json]) -> None:
    """By their keys."""
    new = [{"batch_id": batch_id, "key": key, "request": request} for key, request in requests.items()]
    connection.execute(insert(recipe_calls).values(created_at=NOW), new)


def find(connection: Connection, batch_id: str, keys: list[str]) -> dict[str, Json | None]:
    """The results of those that there are. An open one has None."""
    found = (connection.execute(_AMONG, {"batch": batch_id, "keys": group}) for group in in_groups(keys))
    return {key: result for group in found for key, result in group}


def open_keys(connection: Connection, batch_id: str) -> set[str]:
    return set(connection.scalars(_OPEN, {"batch": batch_id}))


def open_since(connection: Connection, batch_id: str) -> float | None:
    since: float | None = connection.scalar(_OPEN.with_only_columns(_CALL.created_at).limit(1), {"batch": batch_id})
    return since


def first_open(connection: Connection, batch_id: str, limit: int) -> list[Json]:
    """Each request with its `id`. Fewer than `limit` if they are large."""
    sizes = connection.scalars(_OPEN.with_only_columns(StoredBytes(_CALL.request)).limit(limit), {"batch": batch_id})
    fitting = max(1, sum(total <= PAGE_BYTES for total in accumulate(sizes)))
    found = connection.execute(_OPEN.add_columns(_CALL.request).limit(fitting), {"batch": batch_id})
    return [{"id": key, **request} for key, request in found]


def answer(connection: Connection, batch_id: str, results: Mapping[str, Any]) -> None:
    """A call keeps its first result."""
    if results:
        given = [{"batch": batch_id, "of": key, "result": result} for key, result in results.items()]
        connection.execute(_ANSWER.values(request=null()), given)


def remove_some(connection: Connection, batch_id: str) -> bool:
    """Whether there were any."""
    some = select(_CALL.number).where(_CALL.batch_id == batch_id).limit(4 * ROWS_PER_WRITE).correlate(None)
    return bool(connection.execute(delete(recipe_calls).where(_CALL.number.in_(some))).rowcount)
