"""Runs a recipe for its keeper.

The rows under way are only in memory. What lasts is the jobs, the cache and the rows that have ended. After a kill,
or any error here, the recipe starts again from its first row, finds the same answers, and so comes to the same place.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from promptmill.batches.export import free_name
from promptmill.batches.kinds.base import line_error
from promptmill.batches.kinds.recipe.answers import Answers
from promptmill.batches.selection import Need, Selection
from promptmill.batches.writing import Overtaken, Write, grouped, rough_chars
from promptmill.core.limits import over_limit
from promptmill.core.records import ACCEPTED, Batch, Json, Tally, Variant
from promptmill.files.records import InputError, column_key
from promptmill.ledger import batches, files, leases, recipe_rows, tokenizers, transitions
from promptmill.ledger.database import Connection
from promptmill.ledger.recipe_rows import EndedRow
from promptmill.pipeline.cells import Cell
from promptmill.pipeline.flow import Flow, goes_round
from promptmill.pipeline.rows import NOT_TRIED, Row
from promptmill.pipeline.source import source_rows
from promptmill.pipeline.spec import Recipe, parse_recipe
from promptmill.pipeline.steps.base import Surroundings
from promptmill.queueing.backend import Backend
from promptmill.queueing.broker import bulk_queue

_REJECTED = "rejected"  # the tally's other verdict


class RecipeSelection(Selection):
    def __init__(self, backend: Backend, batch: Batch, write: Write) -> None:
        self._backend, self._write, self._recipe = backend, write, parse_recipe(batch.recipe)
        self._answers = Answers(backend, batch)
        self._run: _Run | None = None

    def advance(self, batch: Batch) -> Need:
        run, self._run = self._run, None  # an error leaves it in no known state
        for key, answer in self._answers.of_ended_jobs(batch):
            if run:
                run.flow.answer(key, answer)
        if batch.status != "in_progress":
            return Need(batch.total, is_met=True)
        self.is_waiting = run is None and not self._has_what_it_needs(batch)
        if self.is_waiting:
            return Need(batch.total, is_met=False)
        if run is None or not run.is_level_with(batch):
            run = _Run(self._backend, self._recipe, batch, self._answers, self._write)
        try:
            has_more = run.advance(batch)
        except InputError as error:
            return Need(batch.total, is_met=False, error=line_error("invalid_request", f"The recipe stopped: {error}."))
        self._run = run
        return Need(0, run.flow.is_done, has_more)

    def _has_what_it_needs(self, batch: Batch) -> bool:
        """Pins each model to the variant of its oldest worker, since a cell's key depends on that."""
        state = batch.recipe_state or {}
        with self._backend.database.read() as connection:
            workers = {worker.model: worker for worker in reversed(leases.live_workers(connection))}
        pins = [
            {name: getattr(workers[pin["model"]], name) for name in pin}
            if pin["commit"] is None and pin["model"] in workers
            else pin
            for pin in state["models"]
        ]
        if pins != state["models"]:
            with self._write(batch) as (connection, _):
                own = _variant(next(pin for pin in pins if pin["model"] == batch.model))._asdict()
                batches.change(connection, batch.id, **own, recipe_state=state | {"models": pins})
                for pin in filter(lambda pin: pin["commit"], pins):  # the cache may give all of its answers
                    batches.note_arithmetic(connection, [batch.id], pin["kernel"], pin["arithmetic_revision"])
            raise Overtaken  # to read the batch again
        if any(pin["commit"] is None for pin in pins):
            return False
        if any(step.chunk for step in self._recipe.steps) and _tokenizer_text(self._backend, batch) is None:
            with self._write(batch) as (connection, _):
                tokenizers.ask_for(connection, _queues(batch)[batch.model or ""])
            return False
        return True


def unpinned(model: str) -> Json:
    traits = (*Variant._fields, "kernel", "arithmetic_revision", "context_tokens", "libraries")
    return dict.fromkeys(traits) | {"model": model}


class _Run:
    def __init__(self, backend: Backend, recipe: Recipe, batch: Batch, answers: Answers, write: Write) -> None:
        self._backend, self._recipe, self._answers, self._write_as_keeper = backend, recipe, answers, write
        self._state = batch.recipe_state or {}
        self._tally, self._jobs = batch.tally or Tally(), batch.total
        self._rows_to_skip = self._tally.judged
        self._held: list[Cell] = []
        around = Surroundings(
            recipe.seed,
            recipe.model or "",
            recipe.sampling_defaults,
            recipe.dry_run,
            {pin["model"]: pin for pin in self._state["models"]},
            _token_counter(backend, batch) if any(step.chunk for step in recipe.steps) else len,
            self._answers.remembered,
        )
        self.flow = Flow(recipe, around, _source(backend, recipe, batch), has_input=bool(batch.input_file_id))

    def is_level_with(self, batch: Batch) -> bool:
        """Not after a retry, or if the lease went to another keeper and came back."""
        return (batch.tally, batch.total) == (self._tally, self._jobs)

    def advance(self, batch: Batch) -> bool:
        """Whether there is more to do at once."""
        moved = self.flow.move()
        if self.flow.rows_handled > (limit := self._backend.settings.max_rows):
            raise InputError(over_limit("it makes too many rows", limit, "max_rows").rstrip("."))
        answers, missing = self._answers.look_up(moved.cells, has_jobs=self._jobs > 0)
        for key, answer in answers.items():
            self.flow.answer(key, answer)
        self._answers.save()
        self._held += missing
        # While the cache alone may meet a target, nothing is generated for the rows beyond it.
        if not (self.flow.is_done or (answers and self._recipe.target)):
            self._add_jobs(batch)
        self._store(batch, moved.ended)
        return moved.has_more or bool(answers)

    @contextmanager
    def _write(self, batch: Batch) -> Iterator[Connection]:
        with self._write_as_keeper(batch) as (connection, standing):
            if (standing.tally, standing.total) != (self._tally, self._jobs):
                raise Overtaken
            yield connection

    def _add_jobs(self, batch: Batch) -> None:
        held, self._held, steps, queues = self._held, [], self.flow.step_of_stage, _queues(batch)
        jobs = (
            self._answers.new_job(cell, number, steps[cell.stage], queues[cell.model])
            for number, cell in enumerate(held, self._jobs)
        )
        for count, group in enumerate(grouped(jobs, rough_chars)):
            with self._write(batch) as connection:
                transitions.add_rows(connection, batch.id, batch.model or "", group)
                batches.change(connection, batch.id, file_rows=self._jobs + len(group))
            self._jobs += len(group)
            if count == 0:
                self._backend.dispatcher.dispatch()

    def _store(self, batch: Batch, ended: list[Row]) -> None:
        ended = [row for row in ended if not row.rejection or row.rejection.reason != NOT_TRIED]
        skipped = min(len(ended), self._rows_to_skip)
        self._rows_to_skip -= skipped
        for group in grouped(map(self._as_stored, ended[skipped:]), _stored_chars):
            accepted = self._tally.accepted + sum(not row.is_rejected for row in group)
            tally = Tally(
                self._tally.retries, {ACCEPTED: accepted, _REJECTED: self._tally.judged + len(group) - accepted}
            )
            with self._write(batch) as connection:
                recipe_rows.put(connection, batch.id, self._tally.judged, group)
                batches.change(connection, batch.id, tally=tally)
            self._tally = tally
        funnel = self.flow.funnel
        state = self._state | {
            "steps": funnel.steps(is_final=self.flow.is_done),
            "errors": funnel.errors(),
            "rejected": funnel.rejected(),
            "input_rows_done": self.flow.first_rows_done(),
        }
        if state != self._state and not self._rows_to_skip:
            with self._write(batch) as connection:
                batches.change(connection, batch.id, recipe_state=state)
            self._state = state

    def _as_stored(self, row: Row) -> EndedRow:
        line = row.cells
        if row.rejection:
            taken = set(map(column_key, line))
            why = {"step": self.flow.step_of_stage[row.stage], **row.rejection._asdict()}
            line = {free_name(name, taken): value for name, value in why.items()} | line
        position, steps = row.origin.position if row.origin else None, self.flow.steps_passed(row)
        unwritten = json.dumps(row.unwritten) if row.unwritten else None
        return EndedRow(bool(row.rejection), position, json.dumps(line), steps.start, steps.stop, unwritten)


def _stored_chars(row: EndedRow) -> int:
    return len(row.line) + len(row.unwritten or "")


def _variant(pin: Json) -> Variant:
    return Variant(*(pin[name] for name in Variant._fields))


def _queues(batch: Batch) -> dict[str, str]:
    return {pin["model"]: bulk_queue(_variant(pin)) for pin in (batch.recipe_state or {})["models"]}


def _tokenizer_text(backend: Backend, batch: Batch) -> str | None:
    with backend.database.read() as connection:
        return tokenizers.find(connection, _queues(batch)[batch.model or ""])


def _token_counter(backend: Backend, batch: Batch) -> Callable[[str], int]:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_str(_tokenizer_text(backend, batch) or "")
    return lambda text: len(tokenizer.encode(text, add_special_tokens=False))


def _source(backend: Backend, recipe: Recipe, batch: Batch) -> Iterator[Row]:
    """The copy of the file goes when the run is dropped."""
    with ExitStack() as stack:
        path = (
            stack.enter_context(files.spooled(backend.database, batch.input_file_id)) if batch.input_file_id else None
        )
        filename = (batch.dataset_state or {})["filename"]
        yield from source_rows(recipe, path, filename, goes_round=goes_round(recipe))
