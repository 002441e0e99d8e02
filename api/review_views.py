"""A review as the API shows it."""

from typing import Any, Literal

from typing_extensions import TypedDict

from promptmill.batches.reviews.request import labels_of
from promptmill.core.records import Json
from promptmill.ledger import reviews
from promptmill.ledger.database import Connection
from promptmill.ledger.reviews import Review, ReviewRow
from promptmill.pipeline.learning.figures import Figures
from promptmill.pipeline.rows import clipped

NEXT_ROWS = 10
LATEST_ROWS = 6
_TEXT_CHARS, _EXCERPT_CHARS = 20_000, 300


class WaitingRow(TypedDict):
    row_key: str
    text: str
    is_cut: bool  # the text, for showing
    cells: Json
    drawn: Literal["chosen", "random"]
    suggestions: list[str]  # the likeliest first; none for a random row


class AnsweredRow(TypedDict):
    row_key: str
    text: str  # its beginning
    label: str | None  # None if it was skipped, or still waits


class DoubtedRow(AnsweredRow):
    likelier: str


class ListedReview(TypedDict):
    id: str
    object: Literal["review"]
    name: str
    created_at: int
    input_file_id: str
    dataset: Json
    labels: list[str]
    rows: int | None  # of the table, once it has been read
    answers: int
    skipped: int
    revision: int  # raised by each answer and each new label
    figures: Figures | None
    figures_revision: int | None
    batch_id: str | None  # the latest that labels all rows


class ReviewObject(ListedReview):
    status: Literal["choosing", "ready", "finished"]
    problem: str | None  # why no more rows are chosen; it tries again
    vectors_batch_id: str | None  # that it is waiting for
    warnings: list[str]
    next_rows: list[WaitingRow]
    latest_rows: list[AnsweredRow]
    doubted_rows: list[DoubtedRow]


def listed_view(connection: Connection, review: Review) -> ListedReview:
    counts = reviews.count_rows(connection, review.id)
    return {
        "id": review.id,
        "object": "review",
        "name": review.name,
        "created_at": int(review.created_at),
        "input_file_id": review.input_file_id,
        "dataset": review.dataset,
        "labels": labels_of(review.dataset),
        "rows": review.table_rows,
        "answers": counts.answers,
        "skipped": counts.skipped,
        "revision": review.revision,
        "figures": review.figures,
        "figures_revision": review.studied_revision,
        "batch_id": review.batch_id,
    }


def review_view(connection: Connection, review: Review) -> ReviewObject:
    waiting = reviews.waiting_rows(connection, review.id, NEXT_ROWS)
    doubts: list[Any] = review.figures["doubted"] if review.figures else []
    doubted = ((own, reviews.find_row(connection, review.id, own["key"])) for own in doubts[:LATEST_ROWS])
    return {
        **listed_view(connection, review),
        "status": "ready" if waiting else "finished" if review.is_used_up else "choosing",
        "problem": review.problem,
        "vectors_batch_id": review.vectors_batch_id,
        "warnings": review.warnings or [],
        "next_rows": list(map(_waiting, waiting)),
        "latest_rows": list(map(answered_view, reviews.latest_rows(connection, review.id, LATEST_ROWS))),
        "doubted_rows": [
            {**answered_view(row), "likelier": own["likelier"]}
            for own, row in doubted
            if row and row.label == own["known"]
        ],
    }


def _waiting(row: ReviewRow) -> WaitingRow:
    text = row.text or ""
    return {
        "row_key": row.key,
        "text": text[:_TEXT_CHARS],
        "is_cut": len(text) > _TEXT_CHARS,
        "cells": clipped({name: cell for name, cell in (row.cells or {}).items() if cell != text}),
        "drawn": row.drawn,
        "suggestions": row.suggestions or [],
    }


def answered_view(row: ReviewRow) -> AnsweredRow:
    return {"row_key": row.key, "text": (row.text or "")[:_EXCERPT_CHARS], "label": row.label}
