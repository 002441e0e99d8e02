"""Where a recipe's cells get their answers: from the batch's own jobs, from the cache, or from new jobs."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from promptmill.batches.export import error_of
from promptmill.batches.kinds.base import refused_row
from promptmill.core.limits import check_limits
from promptmill.core.outcomes import Completion, RequestError
from promptmill.core.records import Batch, BatchJob, NewJob
from promptmill.core.requests import JobRequest
from promptmill.core.validation import validate
from promptmill.ledger import cells, leases, rows
from promptmill.ledger.cells import StoredCell
from promptmill.ledger.database import ROWS_PER_WRITE
from promptmill.pipeline.cells import Answer, Cell, answer_fields, limits_served
from promptmill.pipeline.rows import identity
from promptmill.queueing.backend import Backend

# Workers that differ in these share a queue, but not a cell's key.
_PINNED = ("kernel", "arithmetic_revision", "context_tokens", "libraries")
_ROWS_PER_RANK = 10**12
_RANKS = 1000  # two for each stage


class Answers:
    def __init__(self, backend: Backend, batch: Batch) -> None:
        self._backend, self._batch_id = backend, batch.id
        self._seen_seq = batch.finish_seq if batch.status == "in_progress" else 0  # a run looks earlier jobs up
        self._pins: dict[str, list[Any]] = {}  # each model's `_PINNED`
        self._workers: dict[str | None, list[Any] | None] = {}  # the same by worker; None for one that left unseen
        self._unsaved: list[StoredCell] = []

    def of_ended_jobs(self, batch: Batch) -> Iterator[tuple[str, Answer]]:
        """Those that have ended since the last call."""
        pins = (batch.recipe_state or {})["models"]
        self._pins = {pin["model"]: [*map(pin.get, _PINNED)] for pin in pins}
        if not self._workers:  # now, as a worker may have left by the time that its first answer is read
            self._note_workers()
        while self._seen_seq < batch.finish_seq:
            with self._backend.database.read() as connection:
                ended, _ = rows.page_in_finish_order(
                    connection, self._batch_id, self._seen_seq, rows.PAGE_ROWS, True, None
                )
            self._seen_seq = ended[-1].finish_seq if ended else batch.finish_seq
            yield from [(row.custom_id, self._answer(row)) for row in ended]
            self.save()

    def look_up(self, asked: Sequence[Cell], has_jobs: bool) -> tuple[dict[str, Answer], list[Cell]]:
        """The answers at hand, and the cells that need a job. Any others have one that has not ended."""
        own: list[BatchJob] = []
        if has_jobs:
            with self._backend.database.read() as connection:
                own = rows.with_ids(connection, [self._job_id(cell) for cell in asked])
        answers = {row.custom_id: self._answer(row) for row in own if row.finished_at is not None}
        begun = {row.custom_id for row in own}
        others = [cell for cell in asked if cell.key not in begun]
        with self._backend.cell_database.read() as connection:
            stored = cells.find(connection, {cell.key: cell.max_tokens for cell in others})
        answers |= {key: Answer(fields, is_reused=True) for key, fields in stored.items()}
        return answers, [cell for cell in others if cell.key not in stored]

    def new_job(self, cell: Cell, number: int, step: str, queue: str) -> NewJob:
        """Jobs are sent in the order of their indexes. Later steps and retries go first, so that a row is finished
        while its context is still in a worker's memory, and does not hold up the rows behind it."""
        index = (_RANKS - 2 * cell.stage - cell.is_retry) * _ROWS_PER_RANK + number
        try:
            request = validate(JobRequest, cell.request)
            check_limits(request, self._backend.settings)
            row = NewJob(index, request, cell.key, {"step": step})
        except RequestError as error:
            row = refused_row(index, cell.key, {"step": step}, error)
        return row._replace(job_id=self._job_id(cell), model=cell.model, bound_queue=queue)

    def remembered(self, key: str, compute: Callable[[], Any]) -> Any:
        with self._backend.cell_database.read() as connection:
            stored = cells.find(connection, {key: 0})
        if key not in stored:
            stored[key] = compute()
            self._unsaved.append(StoredCell(key, 0, 0, stored[key]))
        return stored[key]

    def save(self) -> None:
        """If this process dies first, its successor meets the same jobs again."""
        while self._unsaved:
            with self._backend.cell_database.write() as connection:
                cells.add(connection, self._unsaved[-ROWS_PER_WRITE:])
            del self._unsaved[-ROWS_PER_WRITE:]

    def _note_workers(self) -> None:
        with self._backend.database.read() as connection:
            live = leases.live_workers(connection)
        self._workers |= {worker.id: [getattr(worker, name) for name in _PINNED] for worker in live}

    def _job_id(self, cell: Cell) -> str:
        return f"job_{identity(self._batch_id, cell.key)[:26]}"

    def _answer(self, row: BatchJob) -> Answer:
        """A failure is not cached, as its cause may pass."""
        if error := error_of(row):
            return Answer(dict(error), is_reused=False, is_error=True)
        fields = answer_fields(row.result_as(Completion))
        if row.worker_id not in self._workers:
            self._note_workers()
        if self._workers.setdefault(row.worker_id) == self._pins[row.model]:
            self._unsaved.append(StoredCell(row.custom_id, *limits_served(row.request, fields), fields))
        return Answer(fields, is_reused=False)
