"""What a person does to a review. No change replaces or removes an answer that its sender has not seen."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from promptmill.batches import lifecycle
from promptmill.batches.kinds.recipe.admission import with_encoder
from promptmill.batches.kinds.recipe.other_files import read_upload
from promptmill.batches.request import BatchRequest
from promptmill.batches.reviews.request import ReviewSpec, as_dataset, labels_of, spec_of
from promptmill.core.fields import MAX_LABELS
from promptmill.core.outcomes import RequestError
from promptmill.core.records import File, Json
from promptmill.core.validation import shown, validate
from promptmill.files.records import InputError
from promptmill.files.writer import json_line
from promptmill.ledger import batches, files, reviews
from promptmill.ledger.database import UNAVAILABLE, Connection, Database
from promptmill.ledger.reviews import IMPORTED, Review, ReviewRow
from promptmill.pipeline.labels.gold import Gold
from promptmill.pipeline.learning.review_file import read_known, review_row
from promptmill.pipeline.other_files import FileUse
from promptmill.pipeline.preview import preview
from promptmill.queueing.backend import Backend

MAX_IMPORTED_ANSWERS = 50_000


class Conflict(Exception):
    """The row has another answer than its sender thinks."""


def admitted_dataset(spec: ReviewSpec, file: File, backend: Backend) -> Json:
    """With its seed and its encoder. Raises RequestError, also for a fault in the file's first rows."""
    dataset = spec.model_dump(mode="json", exclude_defaults=True, exclude={"known"})
    request = validate(BatchRequest, {"input_file_id": file.id, "dataset": as_dataset(dataset)})
    assert request.recipe and request.dataset
    try:
        encoder = backend.model_for(with_encoder(request.recipe, backend).encoder, "vectors")
    except RequestError as error:
        raise RequestError(error.message, param="dataset.encoder", code=error.code) from None
    dataset |= {"encoder": encoder, "seed": request.dataset.seed}
    with files.spooled(backend.database, file.id) as path:
        found = preview(path, file.filename, spec_of(dataset), 1)
    if fault := found["error"] or next(iter(() if spec.skip_invalid else found["invalid_lines"]), None):
        raise RequestError(f"{file.filename}: {fault}", param=found["param"], code=found["code"] or "invalid_value")
    return dataset


def imported_rows(database: Database, file_ids: list[str], labels: list[str]) -> list[ReviewRow]:
    """A later answer corrects an earlier one. Raises RequestError, rather than leave one out."""
    matcher, rows = Gold("", labels), dict[str, ReviewRow]()
    try:
        for known in (own for file in file_ids for own in read_upload(database, FileUse((), file, read_known))):
            if (number := matcher.number_of(known.answer)) is None:
                raise InputError(f"{known.place} has the answer {shown(known.answer)}, which is none of the labels.")
            rows[known.key] = ReviewRow(known.key, "random" if known.is_random else "chosen", labels[number], IMPORTED)
            if len(rows) > MAX_IMPORTED_ANSWERS:
                raise InputError(f"A review begins with at most {MAX_IMPORTED_ANSWERS:,} answers.")
    except InputError as error:
        raise RequestError(error.message, param="dataset.known", code="invalid_value") from None
    return list(rows.values())


def answer(
    connection: Connection, review: Review, key: str, label: str | None, *, is_skipped: bool, replaces: str | None
) -> None:
    """With neither a label nor a skip, the row waits again. Repeating a call changes nothing."""
    if (row := reviews.find_row(connection, review.id, key)) is None:
        raise RequestError(f"The review has not offered the row {shown(key)}.", param="row_key", code="invalid_value")
    if label is not None and label not in labels_of(review.dataset):
        raise RequestError(f"{shown(label)} is none of the review's labels.", param="label", code="invalid_value")
    if row.label is not None and row.label not in (label, replaces):
        raise Conflict(f"That row has been answered {shown(row.label)} meanwhile, and that answer was kept.")
    is_ended = label is not None or is_skipped
    if row.text is None and not is_ended:
        message = "That answer came from a file, and no row with its text has been found."
        raise RequestError(message, param="row_key", code="invalid_value")
    if (row.label, row.answered_revision is not None) != (label, is_ended):
        revision = review.revision + 1
        changes = {"label": label, "answered_revision": revision if is_ended else None}
        reviews.change_rows(connection, review.id, {key: changes})
        reviews.change(connection, review.id, revision=revision)


def add_label(connection: Connection, review: Review, label: str) -> None:
    """Unless it has that label, in any spelling."""
    labels = labels_of(review.dataset)
    if Gold("", labels).number_of(label) is not None:
        return
    if "scale" in review.dataset or len(labels) >= MAX_LABELS:
        cause = "A scale takes no other labels." if "scale" in review.dataset else f"It has {MAX_LABELS:,} labels."
        raise RequestError(f"The label cannot be added. {cause}", param="label", code="invalid_value")
    dataset = review.dataset | {"labels": [*labels, label]}
    reviews.change(connection, review.id, dataset=dataset, revision=review.revision + 1)


def file_rows(database: Database, review_id: str) -> list[Json]:
    """Its answers, as a review file has them."""
    with database.read() as connection:
        rows = reviews.answered_rows(connection, review_id)
    return [review_row(row.cells or {}, row.key, row.drawn, row.label) for row in rows]


@contextmanager
def labelling_request(database: Database, review: Review) -> Iterator[BatchRequest]:
    """Of a batch that labels every row. Raises RequestError.

    The answers so far are stored as a file for it, which goes again if the block refuses the batch.
    """
    rows, dataset, file_id = file_rows(database, review.id), review.dataset, None
    if "gold" not in dataset and len({row["known"] for row in rows}) < 2:
        raise RequestError("A learner needs answers with at least two labels. Answer more rows.", code="too_few_labels")
    if rows:
        file_id = files.store(database, map(json_line, rows), f"{review.name}.review.jsonl", "user_data")
        with database.write() as connection:
            files.publish(connection, file_id, None)
        dataset = dataset | {"known": [file_id]}
    fields = {"input_file_id": review.input_file_id, "dataset": dataset, "metadata": {"name": review.name}}
    try:
        yield validate(BatchRequest, fields)
    except Exception as error:
        if file_id and not isinstance(error, UNAVAILABLE):  # another write would only wait as long again
            with suppress(*UNAVAILABLE), database.write() as connection:
                files.hide(connection, file_id)
        raise


def drop_vectors_batch(connection: Connection, review: Review) -> None:
    if (batch := batches.find(connection, review.vectors_batch_id or "")) and not batch.deleted:
        lifecycle.delete(connection, batch)
    reviews.change(connection, review.id, vectors_batch_id=None)
