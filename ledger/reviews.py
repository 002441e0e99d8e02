"""Reviews, the rows that they offer, and a person's answers. Only `remove` deletes any: retention never does."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from sqlalchemy import Connection, delete, func, insert, select, update

from promptmill.core.records import Json
from promptmill.ledger.columns import NOW
from promptmill.ledger.reading import Span, read, read_first, selecting, within
from promptmill.ledger.tables import review_rows, reviews

IMPORTED = 0  # the `answered_revision` of an answer from a file

_ROW = review_rows.c


@dataclass(slots=True)
class Review:
    id: str
    name: str
    input_file_id: str
    dataset: Json
    created_at: float
    revision: int  # raised by each answer and each new label
    studied_revision: int | None  # of `figures` and `warnings`
    table_rows: int | None  # None until its file has been read
    is_used_up: bool  # every text of the table has been offered
    figures: Any
    warnings: list[str] | None
    problem: str | None
    vectors_batch_id: str | None  # that is embedding some of its rows
    batch_id: str | None  # the latest that labels all of them


@dataclass(slots=True)
class ReviewRow:
    key: str
    drawn: Literal["chosen", "random"]
    label: str | None = None
    answered_revision: int | None = None  # None while it waits. With one and no label, it was skipped.
    suggestions: list[Any] | None = None
    text: str | None = None  # None for an answer from a file, until its row has been found
    cells: Json | None = None


class Answered(NamedTuple):
    key: str
    drawn: str
    label: str | None
    answered_revision: int | None


class Counts(NamedTuple):
    waiting: int
    answers: int
    skipped: int


def add(connection: Connection, **columns: Any) -> None:
    connection.execute(insert(reviews).values(created_at=NOW, **columns))


def find(connection: Connection, review_id: str) -> Review | None:
    return read_first(connection, Review, selecting(Review, reviews).where(reviews.c.id == review_id))


def listed(connection: Connection, span: Span) -> list[Review]:
    return read(connection, Review, within(connection, selecting(Review, reviews), reviews, span))


def change(connection: Connection, review_id: str, **changes: Any) -> None:
    connection.execute(update(reviews).where(reviews.c.id == review_id).values(changes))


def remove(connection: Connection, review_id: str) -> None:
    connection.execute(delete(review_rows).where(_ROW.review_id == review_id))
    connection.execute(delete(reviews).where(reviews.c.id == review_id))


def add_rows(connection: Connection, review_id: str, rows: Sequence[ReviewRow]) -> None:
    """They are offered in this order, after the earlier ones."""
    if rows:
        new = [{"review_id": review_id} | {name: getattr(row, name) for name in row.__slots__} for row in rows]
        connection.execute(insert(review_rows), new)


def change_rows(connection: Connection, review_id: str, changes_by_key: Mapping[str, Json]) -> None:
    for key, changes in changes_by_key.items():
        connection.execute(update(review_rows).where(_ROW.review_id == review_id, _ROW.key == key).values(changes))


def find_row(connection: Connection, review_id: str, key: str) -> ReviewRow | None:
    return read_first(connection, ReviewRow, _rows_of(review_id).where(_ROW.key == key))


def waiting_rows(connection: Connection, review_id: str, limit: int) -> list[ReviewRow]:
    waiting = _rows_of(review_id).where(_ROW.answered_revision.is_(None))
    return read(connection, ReviewRow, waiting.order_by(_ROW.number).limit(limit))


def latest_rows(connection: Connection, review_id: str, limit: int) -> list[ReviewRow]:
    """That were answered or skipped here, the last first."""
    answered = _rows_of(review_id).where(_ROW.answered_revision > IMPORTED)
    return read(connection, ReviewRow, answered.order_by(_ROW.answered_revision.desc()).limit(limit))


def answered_rows(connection: Connection, review_id: str) -> list[ReviewRow]:
    return read(connection, ReviewRow, _rows_of(review_id).where(_ROW.label.is_not(None)).order_by(_ROW.number))


def offered(connection: Connection, review_id: str) -> list[Answered]:
    """Every row, without its contents."""
    query = select(*_ROW[Answered._fields]).where(_ROW.review_id == review_id).order_by(_ROW.number)
    return read(connection, Answered, query)


def keys_without_text(connection: Connection, review_id: str) -> set[str]:
    return set(connection.scalars(select(_ROW.key).where(_ROW.review_id == review_id, _ROW.text.is_(None))))


def count_rows(connection: Connection, review_id: str) -> Counts:
    counted = select(func.count(), func.count(_ROW.answered_revision), func.count(_ROW.label))
    rows, ended, answers = connection.execute(counted.where(_ROW.review_id == review_id)).one()
    return Counts(rows - ended, answers, ended - answers)


def _rows_of(review_id: str) -> Any:
    return selecting(ReviewRow, review_rows).where(_ROW.review_id == review_id)
