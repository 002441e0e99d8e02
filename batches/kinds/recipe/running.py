"""Runs a recipe for its coordinator.

The rows under way are only in memory. What lasts is the jobs, the cache and the checkpoint. After a kill, or any error
here, the flow goes on from the checkpoint, finds the same answers, and so comes to the same place.
"""

import gc
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path

from promptmill.batches.kinds.base import input_on_disk, line_error
from promptmill.batches.kinds.recipe.admission import check_model_types
from promptmill.batches.kinds.recipe.answers import Answers, row_slot
from promptmill.batches.kinds.recipe.calls import Calls
from promptmill.batches.kinds.recipe.other_files import read_upload
from promptmill.batches.kinds.recipe.pins import Pins
from promptmill.batches.kinds.recipe.so_far import rows_of_jobs
from promptmill.batches.runner import Need
from promptmill.batches.writing import Overtaken, Write, grouped, rough_chars
from promptmill.core.outcomes import RequestError
from promptmill.core.records import ACCEPTED, Batch, Json, Tally
from promptmill.core.validation import validate
from promptmill.ledger import batches, recipe_blocks, recipe_rows, rows, tokenizers, transitions
from promptmill.ledger.database import Connection
from promptmill.pipeline.cells import Call
from promptmill.pipeline.flow import Checkpoint, Flow
from promptmill.pipeline.inputs import input_rows
from promptmill.pipeline.plan import Environment
from promptmill.pipeline.rows import Row, identity
from promptmill.pipeline.spec import Recipe
from promptmill.pipeline.steps.learning import CANNOT_LEARN
from promptmill.pipeline.survey import InputSummary
from promptmill.queueing.backend import Backend

_ROWS_WORTH_FREEING = 1000


class RecipeRunner:
    def __init__(self, backend: Backend, batch: Batch, write: Write) -> None:
        self._backend, self._write, self._pins = backend, write, Pins(backend.database)
        self._answers = Answers(backend, batch, self._pins)
        self._run: _Run | None = None

    def advance(self, batch: Batch) -> Need:
        run, self._run = self._run, None  # an error leaves it in no known state
        is_stopping, state = batch.status != "in_progress", batch.checkpoint
        if (pins := self._pins.read(batch)) and not (is_stopping or state.get("is_done")):
            with self._write(batch) as (connection, _):
                self._pins.store(connection, batch, pins)
            return Need(is_met=False, has_more=True)
        if run is None or not run.is_level_with(batch):
            run = None
            self._answers.forget_asks()
        for ask, answer in self._answers.of_ended_jobs(batch):
            assert run is not None
            run.flow.answer(ask, answer)
        if state.get("fault") and not is_stopping:
            return _stopped(state["fault"])
        if state.get("is_done") or (is_stopping and (batch.dataset is None or batch.file_rows is None)):
            return Need(is_met=True)
        try:
            if run is None:
                recipe = validate(Recipe, batch.recipe)
                if not (is_stopping or self._has_workers(batch, recipe)):
                    return Need(is_met=False, is_waiting=True)
                if batch.dataset is None:  # what a model is shows only once it has loaded
                    check_model_types(recipe, self._backend)
                run = _Run(self._backend, batch, recipe, self._answers, self._pins, self._write)
            has_more = run.advance(batch)
        except RequestError as error:
            if error.code == CANNOT_LEARN:
                return Need(is_met=False, error=line_error(error.code, error.message))
            return _stopped(error.message)
        self._run = run
        return _stopped(run.fault) if run.fault else Need(run.flow.is_done, has_more, bool(run.calls.waiting))

    def close(self) -> None:
        """A flow refers to itself, so otherwise an idle service would keep its memory and its copy of the file."""
        run, self._run = self._run, None
        if run and run.close() > _ROWS_WORTH_FREEING:
            del run
            gc.collect()

    def _has_workers(self, batch: Batch, recipe: Recipe) -> bool:
        """Or else needs none, as a dataset whose rows have all been answered."""
        if not self._pins.are_complete:
            return has_every_job(batch) and batch.ended_rows == batch.total
        models = [model for named in recipe.running_steps for model in named.step.counts_tokens(recipe.model or "")]
        if queues := self._pins.lacking_tokenizers(models):
            with self._write(batch) as (connection, _):
                for queue in queues:
                    tokenizers.ask_for(connection, queue)
        return not queues


def _stopped(cause: str) -> Need:
    return Need(is_met=False, error=line_error("invalid_request", f"The recipe stopped: {cause.rstrip('.')}."))


def block_name(tally: Tally | None, name: str) -> str:
    """A retry starts with none."""
    return f"{(tally or Tally()).retries}: {name}"


def has_every_job(batch: Batch) -> bool:
    return batch.dataset is not None and not batch.dataset.get("target") and batch.total == batch.file_rows


class _Run:
    def __init__(
        self, backend: Backend, batch: Batch, recipe: Recipe, answers: Answers, pins: Pins, write: Write
    ) -> None:
        self._backend, self._batch, self._recipe, self._answers, self._write_if_ours = (
            backend,
            batch,
            recipe,
            answers,
            write,
        )
        self._tally, self._jobs, self._state = batch.tally or Tally(), batch.total, batch.recipe_state or {}
        self._summary, self._made = InputSummary.of(batch), {*recipe.columns_made(), *recipe.late_columns()}
        self._is_judged = batch.dataset is not None and not (recipe.leading_step and recipe.leading_step.keep_failed)
        self._input = _input_path(backend, batch)
        self._path: Path | None = None
        self.fault: str | None = None  # of the finished dataset, whose rows are stored all the same
        self.calls = Calls(backend, batch.id)
        environment = Environment(
            input_rows=partial(rows_of_jobs, backend.database, batch) if has_every_job(batch) else self._rows_from_file,
            has_input=bool(batch.input_file_id),
            has_decimal_commas=self._summary.has_decimal_commas,
            max_rows=backend.settings.max_rows,
            blocks=lambda name: recipe_blocks.named(backend.database, batch.id, block_name(self._tally, name)),
            variant_of=lambda model: identity(pins.of(model)),
            count_tokens=pins.count_tokens,
            context_tokens=lambda model: (pins.of(model) or {})["context_tokens"],
            remembered=answers.remembered,
            read_file=partial(read_upload, backend.database),
        )
        # Without a checkpoint, the rows that the batch has are replaced from the first on.
        checkpoint = batch.checkpoint
        self._header = {} if checkpoint else {"columns": recipe.columns_written(self._summary.columns)}
        self.flow = Flow(recipe, environment, self._tally.verdicts if checkpoint else {}, checkpoint)

    def close(self) -> int:
        """Returns how many rows have ended."""
        self._input.close()
        self._answers.forget_asks()
        return self._tally.judged

    def is_level_with(self, batch: Batch) -> bool:
        """Not after a retry, or if the lease went to another coordinator and came back."""
        return (batch.tally, batch.total, batch.recipe_state) == (self._tally, self._jobs, self._state)

    def advance(self, batch: Batch) -> bool:
        """Whether there is more to do at once."""
        moved, has_answers, target = self.flow.move(), False, self._recipe.target
        self.calls.ask([ask for ask in moved.asks if isinstance(ask.cell, Call)], partial(self._write, batch))
        asks = [ask for ask in moved.asks if not isinstance(ask.cell, Call)]
        for ask, answer in chain(self._answers.look_up(asks, has_jobs=self._jobs > 0), self.calls.answered()):
            self.flow.answer(ask, answer)
            has_answers = True
        self._answers.save()
        # While the cache alone may meet a target, nothing is generated for the rows beyond it.
        if self._answers.wants_jobs and not (
            self.flow.is_done or (target and (has_answers or batch.status != "in_progress"))
        ):
            has_answers |= self._add_jobs(batch)
        self._store(batch, moved.checkpoint)
        return moved.has_more or has_answers

    @contextmanager
    def _write(self, batch: Batch) -> Iterator[Connection]:
        with self._write_if_ours(batch) as (connection, standing):
            if (standing.tally, standing.total) != (self._tally, self._jobs):
                raise Overtaken
            yield connection

    def _add_jobs(self, batch: Batch) -> bool:
        """Whether some have ended already, or are only there to be ended."""
        plan = self.flow.plan
        jobs = self._answers.take_jobs(
            self._jobs, lambda row: plan.names[plan.step_of[row.operation]], self._input_cells
        )
        has_ended, has_dispatched = batch.status != "in_progress", False
        for group in grouped(jobs, rough_chars):
            with self._write(batch) as connection:
                transitions.add_rows(connection, batch.id, batch.model or "", group)
                batches.change(connection, batch.id, file_rows=max(batch.file_rows or 0, self._jobs + len(group)))
            self._jobs += len(group)
            has_ended |= any(job.reused or job.error for job in group)
            if not (has_dispatched or all(job.reused for job in group)):
                self._backend.dispatcher.dispatch()
                has_dispatched = True
        return has_ended

    def _store(self, batch: Batch, checkpoint: Checkpoint) -> None:
        tally = Tally(self._tally.retries, checkpoint.verdicts)
        state = self._state | self._header | checkpoint.state | {"retries": tally.retries}
        self.fault = self._recipe.fault_at_end(state) if self.flow.is_done else None
        state |= {"fault": self.fault} if self.fault or "fault" in state else {}
        if state == self._state and tally == self._tally and not checkpoint.blocks:
            return
        blocks = [(block_name(self._tally, name), text) for name, text in checkpoint.blocks]
        with self._write(batch) as connection:
            recipe_rows.put(connection, batch.id, tally.judged - len(checkpoint.rows), checkpoint.rows)
            recipe_blocks.add(connection, batch.id, blocks)
            batches.change(connection, batch.id, tally=tally, recipe_state=state)
            if self._is_judged:
                self._store_verdicts(connection, checkpoint)
        self._tally, self._state = tally, state

    def _store_verdicts(self, connection: Connection, checkpoint: Checkpoint) -> None:
        if self._state.get("retries", 0) != self._tally.retries:
            rows.clear_verdicts(connection, self._batch.id)
        ended = zip(checkpoint.slots, checkpoint.rows, strict=True)
        rows.store_verdicts(connection, self._batch.id, {row_slot(*at): own.reason or ACCEPTED for at, own in ended})
        if self.flow.is_done:
            rows.mark_surplus(connection, self._batch.id)

    def _input_cells(self, row: Row) -> Json:
        return {name: cell for name, cell in row.cells.items() if name not in self._made}

    def _rows_from_file(self, start: int) -> Iterator[Row]:
        self._path = self._path or next(self._input, None)
        return input_rows(self._recipe, self._path, self._summary.filename, bool(self._summary.invalid_rows), start)


def _input_path(backend: Backend, batch: Batch) -> Generator[Path | None]:
    with input_on_disk(backend.database, batch) as (path, _):
        yield path
