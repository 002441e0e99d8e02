"""Tokenizers that a keeper, which never opens a model, has asked the workers for, by the name of their queue."""

from sqlalchemy import Connection, insert, select, update

from promptmill.jobs.ledger.tables import tokenizers


def find(connection: Connection, queue: str) -> str | None:
    """As the `tokenizers` library saves it."""
    text: str | None = connection.scalar(select(tokenizers.c.text).where(tokenizers.c.queue == queue))
    return text


def ask_for(connection: Connection, queue: str) -> None:
    if connection.scalar(select(tokenizers.c.queue).where(tokenizers.c.queue == queue)) is None:
        connection.execute(insert(tokenizers).values(queue=queue))


def is_asked_for(connection: Connection, queue: str) -> bool:
    unanswered = select(tokenizers.c.queue).where(tokenizers.c.queue == queue, tokenizers.c.text.is_(None))
    return connection.scalar(unanswered) is not None


def hand_over(connection: Connection, queue: str, text: str) -> None:
    connection.execute(update(tokenizers).where(tokenizers.c.queue == queue).values(text=text))
