"""Idempotency keys. A key is stored in the transaction that creates its objects, so a repeat can never double them."""

from typing import NamedTuple

from sqlalchemy import Connection, Text, delete, insert, select, type_coerce

from promptmill.ledger.columns import NOW
from promptmill.ledger.tables import idempotency_keys as keys

JOB_KEYS_KEPT_S = 24 * 3600  # those of files and batches last as long as their object: a run may resume weeks later

OLD_JOB_KEYS = (keys.c.created_at < NOW - JOB_KEYS_KEPT_S) & type_coerce(keys.c.object_ids, Text).like('["job%')


class Key(NamedTuple):
    name: str
    request_hash: str


class KeyReused(Exception):
    """The key was first sent with a different request."""


def recall(connection: Connection, key: Key | None) -> list[str]:
    """The ids of what this key created, if anything."""
    if key is None or (earlier := connection.execute(select(keys).where(keys.c.key == key.name)).first()) is None:
        return []
    if earlier.request_hash != key.request_hash:
        raise KeyReused
    return list(earlier.object_ids)


def remember(connection: Connection, key: Key | None, object_ids: list[str]) -> None:
    if key is not None:
        connection.execute(delete(keys).where(keys.c.key == key.name))
        new = {"key": key.name, "request_hash": key.request_hash, "object_ids": object_ids}
        connection.execute(insert(keys).values(created_at=NOW, **new))


def forget(connection: Connection, object_id: str) -> None:
    connection.execute(delete(keys).where(keys.c.object_ids == [object_id]))
