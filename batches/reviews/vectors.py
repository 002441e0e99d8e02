"""A review's vectors come from ordinary batches that embed, one at a time, and so from and into the cell cache."""

import json
from collections.abc import Callable, Generator
from typing import Any

from promptmill.batches import lifecycle
from promptmill.batches.kinds.registry import kind_for
from promptmill.batches.request import BatchRequest
from promptmill.batches.reviews.changes import drop_vectors_batch
from promptmill.batches.reviews.request import MAX_NAME_CHARS
from promptmill.core.outcomes import RequestError, Usage, VectorsOutcome
from promptmill.core.records import ENDED_STATUSES, Batch, EndedRow, job_error
from promptmill.ledger import batches, files, recipe_rows, reviews
from promptmill.ledger.database import Connection
from promptmill.ledger.reviews import Review
from promptmill.pipeline.cells import Answer, Cell
from promptmill.pipeline.learning.examples import row_key
from promptmill.pipeline.vector_cells import unpacked
from promptmill.queueing.backend import Backend
from promptmill.queueing.token_log import BATCHES_TOPIC

_LOOK_S = 0.25


class Embedder:
    def __init__(self, backend: Backend, current: Callable[[Connection], Review]) -> None:
        """`current` reads the review, and raises once the work is to stop."""
        self._backend, self._database, self._current = backend, backend.database, current

    def drive(self, asking: Generator[list[Cell], Any, None]) -> None:
        """Answers its cells until it ends. Raises RequestError."""
        try:
            cells = next(asking)
            while True:
                cells = asking.send(self._answers([cell.request["text"] for cell in cells]))
        except StopIteration:
            pass

    def _answers(self, texts: list[str]) -> list[Answer]:
        """The review's batch may be another process's, or be left from before a restart. It is used all the same."""
        keys, found = list(map(row_key, texts)), dict[str, Answer]()
        while lacking := {key: text for key, text in zip(keys, texts, strict=True) if key not in found}:
            self._start(lacking)
            if (batch := self._ended_batch()) is None:
                continue
            rows = recipe_rows.in_order(self._database, batch.id, batch.tally.judged if batch.tally else 0)
            found |= {json.loads(row.line)["key"]: _answer(row) for row in rows}
            with self._database.write() as connection:
                if (review := self._current(connection)).vectors_batch_id == batch.id:
                    drop_vectors_batch(connection, review)
            self._backend.batches_changed()
            if batch.status != "completed":
                cause = batch.errors[0]["message"] if batch.errors else f"Their batch is {batch.status}."
                raise RequestError(f"The rows got no vectors. {cause}")
        return [found[key] for key in keys]

    def _start(self, texts_by_key: dict[str, str]) -> None:
        """Unless the review has a batch."""
        with self._database.read() as connection:
            review = self._current(connection)
        if review.vectors_batch_id:
            return
        lines = (json.dumps({"key": key, "text": text}).encode() + b"\n" for key, text in texts_by_key.items())
        recipe = {"encoder": review.dataset["encoder"], "steps": [{"embed": {"text": "text"}}]}
        name = f"Vectors for the review {review.name}"[:MAX_NAME_CHARS]
        file_id = files.store(self._database, lines, "texts.jsonl", "batch")
        request = BatchRequest.model_validate({"input_file_id": file_id, "recipe": recipe, "metadata": {"name": name}})
        columns = kind_for(request).new_columns(request, self._backend)
        with self._database.write() as connection:
            if not self._current(connection).vectors_batch_id:
                reviews.change(connection, review.id, vectors_batch_id=lifecycle.create(connection, request, **columns))
            files.publish(connection, file_id, None)
            files.hide(connection, file_id)  # it lasts while the batch reads it
        self._backend.batches_changed()

    def _ended_batch(self) -> Batch | None:
        """None if it was deleted."""
        with self._backend.subscriptions.listen(BATCHES_TOPIC) as mailbox:
            while True:
                with self._database.read() as connection:
                    batch_id = self._current(connection).vectors_batch_id
                    batch = batches.find(connection, batch_id or "")
                if batch is None or batch.deleted:
                    break
                if batch.status in ENDED_STATUSES:
                    return batch
                mailbox.take(_LOOK_S)
        with self._database.write() as connection:
            if (review := self._current(connection)).vectors_batch_id == batch_id:
                drop_vectors_batch(connection, review)
        return None


def _answer(row: EndedRow) -> Answer:
    if row.is_rejected or row.vectors is None:
        return Answer(None, job_error(row.detail or "", row.reason or ""))
    [vector] = unpacked(row.vectors).values()
    return Answer(VectorsOutcome([0], [], {}, Usage(0), dimensions=len(vector), vectors=vector.tobytes()))
