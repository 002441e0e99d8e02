"""Tokenizers that the API, which never opens a model, has asked the workers for, by the name of their queue."""

import json

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from promptmill.core.records import Json
from promptmill.ledger.tables import tokenizers

_INFO = ".info"  # after the name of a queue, the row that describes its tokenizer
_UNANSWERED = select(tokenizers.c.queue).where(tokenizers.c.queue == bindparam("name"), tokenizers.c.text.is_(None))


def find(connection: Connection, queue: str) -> str | None:
    """As the `tokenizers` library saves it."""
    text: str | None = connection.scalar(select(tokenizers.c.text).where(tokenizers.c.queue == queue))
    return text


def info(connection: Connection, queue: str) -> Json:
    """Its special tokens and chat template, under their names in tokenizer_config.json."""
    return dict(json.loads(find(connection, queue + _INFO) or "{}"))


def ask_for(connection: Connection, queue: str) -> None:
    if connection.scalar(select(tokenizers.c.queue).where(tokenizers.c.queue == queue)) is None:
        connection.execute(insert(tokenizers).values(queue=queue))


def is_asked_for(connection: Connection, queue: str) -> bool:
    return connection.scalar(_UNANSWERED, {"name": queue}) is not None


def hand_over(connection: Connection, queue: str, text: str, info: Json) -> None:
    connection.execute(update(tokenizers).where(tokenizers.c.queue == queue).values(text=text))
    connection.execute(delete(tokenizers).where(tokenizers.c.queue == queue + _INFO))  # two workers may answer
    connection.execute(insert(tokenizers).values(queue=queue + _INFO, text=json.dumps(info)))
