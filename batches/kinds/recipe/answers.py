"""Where a recipe's cells get their answers: from the batch's own jobs, from the cache, or from new jobs."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from promptmill.batches.export import error_of
from promptmill.batches.kinds.base import refused_row
from promptmill.batches.kinds.recipe.pins import Pins
from promptmill.batches.kinds.recipe.texts import SLOT, Answered, Pack, Texts
from promptmill.core.limits import check_limits
from promptmill.core.outcomes import Completion, RequestError, read_outcome
from promptmill.core.records import Batch, BatchJob, Json, NewJob, Reused
from promptmill.core.requests import kind_of_request, read_request
from promptmill.ledger import cells, rows
from promptmill.ledger.cells import StoredCell
from promptmill.ledger.database import ROWS_PER_WRITE
from promptmill.pipeline.cells import Answer, Cell, cell_key, limits_served
from promptmill.pipeline.flow import Ask
from promptmill.pipeline.rows import Row
from promptmill.queueing.backend import Backend

_JOBS_PER_RANK = 10**12
_RANKS = 1000  # two for each operation


class Wanted(NamedTuple):
    """A job that the batch has yet to get."""

    ask: Ask
    slot: str
    key: str | None  # None if its model has had no worker
    cached: Json | None = None


class Answers:
    def __init__(self, backend: Backend, batch: Batch, pins: Pins) -> None:
        self._backend, self._batch_id, self._pins = backend, batch.id, pins
        # The jobs of a `dataset` are its rows, so even a cell from the cache gets one.
        self._lists_rows = batch.dataset is not None
        self._first_seq = self._seen_seq = batch.finish_seq if batch.status == "in_progress" else 0
        self._waiting: dict[str, list[Ask]] = {}  # by slot
        self._unclaimed: set[str] = set()  # the slots of jobs that ended before their cells were asked for again
        self._unsaved: list[StoredCell] = []
        self._wanted: list[Wanted] = []
        self._texts = Texts(backend, batch.id, pins, self._unsaved.append)

    @property
    def wants_jobs(self) -> bool:
        return bool(self._wanted or self._texts.wanted)

    def forget_asks(self) -> None:
        """Their flow is gone."""
        self._waiting, self._wanted, self._first_seq = {}, [], self._seen_seq
        self._texts.forget_asks()

    def of_ended_jobs(self, batch: Batch) -> Answered:
        """Those that have ended since the last call."""
        while self._seen_seq < batch.finish_seq:
            with self._backend.database.read() as connection:
                ended, _ = rows.page_in_finish_order(connection, batch.id, self._seen_seq, rows.PAGE_ROWS, True, None)
            self._seen_seq = ended[-1].finish_seq if ended else batch.finish_seq
            for job in ended:
                if (job.slot or "").startswith(SLOT):
                    yield from self._texts.of_ended_job(job)
                    continue
                answer, asks = self._answer(job), self._waiting.pop(job.slot or "", [])
                if not asks and batch.status == "in_progress":
                    self._unclaimed.add(job.slot or "")
                yield from ((ask, answer._replace(is_reused=True) if n else answer) for n, ask in enumerate(asks))
            self.save()

    def look_up(self, asks: Sequence[Ask], has_jobs: bool) -> Answered:
        """The answers at hand. Any other cell has a job that has not ended, or is now among the wanted."""
        if of_texts := [ask for ask in asks if "text" in ask.cell.request]:
            yield from self._texts.look_up(of_texts, self._seen_seq)
            asks = [ask for ask in asks if "text" not in ask.cell.request]
        new: dict[str, Wanted] = {}
        for ask in asks:
            key = cell_key(pin, ask.cell.request) if (pin := self._pins.of(ask.cell.model)) else None
            slot = row_slot(*ask.row.slot) if self._lists_rows else f"{key} {ask.cell.max_tokens}"
            if slot not in self._waiting:
                new[slot] = Wanted(ask, slot, key)
            self._waiting.setdefault(slot, []).append(ask)
        with self._backend.database.read() as connection:
            own = rows.in_slots(connection, self._batch_id, list(new)) if has_jobs else []
        for job in own:
            del new[slot := job.slot or ""]
            if job.finished_at is not None:
                answer, is_first = self._answer(job), job.finish_seq <= self._first_seq or slot in self._unclaimed
                self._unclaimed.discard(slot)
                for number, ask in enumerate(self._waiting.pop(slot)):
                    yield ask, answer if is_first and not number else answer._replace(is_reused=True)
        with self._backend.cell_database.read() as connection:
            stored = cells.find(connection, [(one.key, one.ask.cell.max_tokens) for one in new.values() if one.key])
        for one in new.values():
            cached = stored.get((one.key or "", one.ask.cell.max_tokens))
            if cached is None or self._lists_rows:
                self._wanted.append(one._replace(cached=cached))
            else:
                answer = Answer(read_outcome(kind_of_request(one.ask.cell.request), cached), is_reused=True)
                yield from ((ask, answer) for ask in self._waiting.pop(one.slot))

    def take_jobs(
        self, first_number: int, step_of: Callable[[Row], str], input_columns: Callable[[Row], Json]
    ) -> Iterator[NewJob]:
        """Those that are wanted, numbered from `first_number`."""
        wanted: list[Wanted | Pack] = [*self._wanted, *self._texts.take_packs()]
        self._wanted = []
        for number, one in enumerate(wanted, first_number):
            if isinstance(one, Pack):
                one = Wanted(one.ask._replace(cell=Cell(one.ask.cell.model, one.request)), f"{SLOT}{number:012}", None)
            yield self._new_job(one, number, step_of(one.ask.row), input_columns)

    def _new_job(self, wanted: Wanted, number: int, step: str, input_columns: Callable[[Row], Json]) -> NewJob:
        """Jobs are sent in the order of their indexes. Later steps and retries go first, so that a row is finished
        while its context is still in a worker's memory, and does not hold up the rows behind it."""
        cell, row = wanted.ask.cell, wanted.ask.row
        if self._lists_rows and row.origin:
            index, name, fields = number, f"line-{row.origin.line}-{row.sample + 1}", input_columns(row)
        else:
            index = (_RANKS - 2 * row.operation - cell.is_retry) * _JOBS_PER_RANK + number
            name, fields = wanted.key or wanted.slot, {"step": step}
        try:
            request = read_request(cell.request)
            check_limits(request, self._backend.settings)
            job = NewJob(index, request, name, fields, cell_key=None if wanted.cached else wanted.key)
        except RequestError as error:
            return refused_row(index, name, fields, error)._replace(model=cell.model, slot=wanted.slot)
        reused = Reused(wanted.cached, self._pins.columns_of(cell.model)) if wanted.cached else None
        return job._replace(
            model=cell.model, bound_queue=self._pins.queue_of(cell.model), slot=wanted.slot, reused=reused
        )

    def remembered(self, key: str, compute: Callable[[], Any]) -> Any:
        with self._backend.cell_database.read() as connection:
            stored = cells.find(connection, [(key, 0)])
        if not stored:
            stored[key, 0] = compute()
            self._unsaved.append(StoredCell(key, 0, 0, stored[key, 0]))
        return stored[key, 0]

    def save(self) -> None:
        """If this process dies first, its successor meets the same jobs again."""
        while self._unsaved:
            with self._backend.cell_database.write() as connection:
                cells.add(connection, self._unsaved[-ROWS_PER_WRITE:])
            del self._unsaved[-ROWS_PER_WRITE:]

    def _answer(self, job: BatchJob) -> Answer:
        """A failure is not cached, as its cause may pass."""
        answer = answer_of(job)
        if job.cell_key and isinstance(answer.outcome, Completion) and not answer.error and self._pins.has_run(job):
            self._unsaved.append(StoredCell(job.cell_key, *limits_served(job.request, answer.outcome), job.outcome))
        return answer


def answer_of(job: BatchJob) -> Answer:
    error = error_of(job)
    return Answer(job.result if job.outcome else None, error, job.state, not (error or job.attempt), job.seed)


def row_slot(number: int, sample: int) -> str:
    """Of the job of a dataset's row."""
    return f"{number} {sample}"
