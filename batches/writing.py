"""How a coordinator writes: in short transactions, and only while the batch is its own."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import TypeVar

from promptmill.core.encoder_requests import EncoderRequest
from promptmill.core.records import Batch, BatchStanding, NewJob
from promptmill.ledger.database import ROWS_PER_WRITE, Connection

CHARS_PER_WRITE = 2**20

Item = TypeVar("Item")
# A transaction in which the batch is still this coordinator's, and in the status that was read. It may raise Overtaken.
Write = Callable[[Batch], AbstractContextManager[tuple[Connection, BatchStanding]]]


class Overtaken(Exception):
    """A user, the deadline or another coordinator changed the batch meanwhile."""


def grouped(rows: Iterable[Item], chars_of: Callable[[Item], int]) -> Iterator[list[Item]]:
    group: list[Item] = []
    chars = 0
    for row in rows:
        group.append(row)
        chars += chars_of(row)
        if len(group) == ROWS_PER_WRITE or chars >= CHARS_PER_WRITE:
            yield group
            group, chars = [], 0
    if group:
        yield group


def rough_chars(row: NewJob) -> int:
    texts = [row.custom_id, *(row.fields or {}).values()]
    if isinstance(row.request, EncoderRequest):
        texts += [*row.request.texts, *(getattr(row.request, "pairs", None) or ())]
    elif row.request:
        texts += [row.request.prompt, *(message.content for message in row.request.messages or ())]
    return sum(len(text) for text in texts if isinstance(text, str | list))
