"""/v1/reviews: a person answers the rows that a learner chooses."""

from typing import Self

from flask import Blueprint, Response
from pydantic import Field, model_validator

from promptmill.api.bodies import json_body
from promptmill.api.errors import ApiError, not_found
from promptmill.api.paging import Deleted, Page, Paging, page
from promptmill.api.past_runs import own_input
from promptmill.api.review_views import AnsweredRow, ListedReview, ReviewObject, answered_view, listed_view, review_view
from promptmill.api.routes.batches import check_backlog, visible_batch
from promptmill.api.routes.datasets import MEDIA_TYPES, review_file
from promptmill.api.routes.files import visible_file
from promptmill.api.routing import Query, route
from promptmill.api.service import service
from promptmill.api.submission import idempotency_key
from promptmill.api.views import BatchObject, batch_view
from promptmill.batches import lifecycle
from promptmill.batches.kinds.registry import kind_for
from promptmill.batches.reviews import changes
from promptmill.batches.reviews.request import MAX_NAME_CHARS, ReviewRequest, labels_of
from promptmill.core.fields import FilledText, Label, Strict
from promptmill.core.ids import new_id
from promptmill.files.writer import FileFormat
from promptmill.ledger import files, idempotency, reviews
from promptmill.ledger.database import Connection
from promptmill.ledger.reviews import Review

routes = Blueprint("reviews", __name__)


class RowAnswer(Strict):
    row_key: FilledText = Field(description="From the review's `next_rows`.")
    label: Label | None = Field(None, description="Without this and `skip`, the row's answer is taken back.")
    skip: bool = Field(False, description="Pass the row over.")
    replaces: Label | None = Field(None, description="The answer that the row has, if it is to be replaced.")

    @model_validator(mode="after")
    def _does_one_thing(self) -> Self:
        if self.label and self.skip:
            raise ValueError("give `label` or `skip`, not both")
        return self


class NewLabel(Strict):
    label: Label = Field(description="The new label.")


class AnswersQuery(Query):
    format: FileFormat = Field("csv", description="Of the file.")


class DeleteQuery(Query):
    answers: int = Field(0, ge=0, description="How many answers it has, to show that they are meant to go.")


@route(routes, "POST", "/v1/reviews", body=ReviewRequest, reply=ReviewObject, idempotent=True)
def create_review(body: ReviewRequest) -> ReviewObject:
    """Start a review of an uploaded table."""
    api, file_id, key = service(), own_input(body.input_file_id), idempotency_key(json_body())
    with api.database.read() as connection:
        file = visible_file(connection, file_id, "input_file_id")
        for known_id in body.dataset.known:
            visible_file(connection, known_id, "dataset.known")
    dataset = changes.admitted_dataset(body.dataset, file, api)
    imported = changes.imported_rows(api.database, body.dataset.known, labels_of(dataset))
    with api.database.write() as connection:
        if not (review_ids := idempotency.recall(connection, key)):
            review_ids, name = [new_id("review_")], body.name or file.filename[-MAX_NAME_CHARS:]
            visible_file(connection, file_id, "input_file_id")
            reviews.add(connection, id=review_ids[0], name=name, input_file_id=file_id, dataset=dataset)
            reviews.add_rows(connection, review_ids[0], imported)
            idempotency.remember(connection, key, review_ids)
    return get_review(review_ids[0])


@route(routes, "GET", "/v1/reviews", query=Paging, reply=Page[ListedReview])
def list_reviews(query: Paging) -> Page[ListedReview]:
    """List reviews."""
    with service().database.read() as connection:
        return page((listed_view(connection, review) for review in reviews.listed(connection, query.span)), query)


@route(routes, "GET", "/v1/reviews/<review_id>", reply=ReviewObject)
def get_review(review_id: str) -> ReviewObject:
    """Get a review, with its next rows and its learner's accuracy."""
    with service().database.read() as connection:
        view = review_view(connection, review := _review(connection, review_id))
    service().review_threads.attend(review)
    return view


@route(routes, "POST", "/v1/reviews/<review_id>/answers", body=RowAnswer, reply=ReviewObject)
def answer_row(review_id: str, body: RowAnswer) -> ReviewObject:
    """Answer or skip a row, or take its answer back."""
    try:
        with service().database.write() as connection:
            review = _review(connection, review_id)
            changes.answer(connection, review, body.row_key, body.label, is_skipped=body.skip, replaces=body.replaces)
    except changes.Conflict as error:
        raise ApiError(409, str(error), param="replaces", code="already_answered") from None
    return get_review(review_id)


@route(routes, "GET", "/v1/reviews/<review_id>/answers", query=AnswersQuery, reply=tuple(MEDIA_TYPES.values()))
def download_answers(review_id: str, query: AnswersQuery) -> Response:
    """Download the answers as a review file."""
    with service().database.read() as connection:
        _review(connection, review_id)
    return review_file(review_id, query.format, changes.file_rows(service().database, review_id))


@route(routes, "GET", "/v1/reviews/<review_id>/answers/<row_key>", reply=AnsweredRow)
def get_answer(review_id: str, row_key: str) -> AnsweredRow:
    """Get one row's answer."""
    with service().database.read() as connection:
        if (row := reviews.find_row(connection, _review(connection, review_id).id, row_key)) is None:
            raise not_found("row", row_key)
    return answered_view(row)


@route(routes, "POST", "/v1/reviews/<review_id>/labels", body=NewLabel, reply=ReviewObject)
def add_label(review_id: str, body: NewLabel) -> ReviewObject:
    """Add a label to a review."""
    with service().database.write() as connection:
        changes.add_label(connection, _review(connection, review_id), body.label)
    return get_review(review_id)


@route(routes, "POST", "/v1/reviews/<review_id>/batch", reply=BatchObject, idempotent=True)
def label_all_rows(review_id: str) -> BatchObject:
    """Start a batch that learns from the answers so far, and labels every row."""
    api, key = service(), idempotency_key(None)
    with api.database.read() as connection:
        review = _review(connection, review_id)
    with changes.labelling_request(api.database, review) as request:
        columns = kind_for(request).new_columns(request, api)
        with api.database.write() as connection:
            if batch_ids := idempotency.recall(connection, key):
                files.hide(connection, *(request.dataset.known if request.dataset else ()))
            else:
                check_backlog(connection, columns.get("model"))
                batch_ids = [lifecycle.create(connection, request, **columns)]
                reviews.change(connection, _review(connection, review_id).id, batch_id=batch_ids[0])
                idempotency.remember(connection, key, batch_ids)
            created = batch_view(connection, visible_batch(connection, batch_ids[0]))
    api.batches_changed()
    return created


@route(routes, "DELETE", "/v1/reviews/<review_id>", query=DeleteQuery, reply=Deleted)
def delete_review(review_id: str, query: DeleteQuery) -> Deleted:
    """Delete a review with its answers."""
    with service().database.write() as connection:
        review, answers = _review(connection, review_id), reviews.count_rows(connection, review_id).answers
        if answers and answers != query.answers:
            message = (
                f"The review holds a person's answers, {answers:,} in all, which cannot be brought back. "
                f"Download them, then pass `answers={answers}` to delete it."
            )
            raise ApiError(409, message, param="answers", code="review_has_answers")
        changes.drop_vectors_batch(connection, review)
        reviews.remove(connection, review_id)
        idempotency.forget(connection, review_id)
    service().batches_changed()
    return {"id": review_id, "object": "review", "deleted": True}


def _review(connection: Connection, review_id: str) -> Review:
    if (review := reviews.find(connection, review_id)) is None:
        raise not_found("review", review_id)
    return review
