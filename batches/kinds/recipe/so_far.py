"""A dataset's rows, made of its jobs alone."""

from collections.abc import Iterator
from contextlib import closing

from promptmill.batches.kinds.recipe.answers import answer_of, row_slot
from promptmill.core.records import Batch, EndedRow, job_error
from promptmill.ledger import rows
from promptmill.ledger.database import Database
from promptmill.pipeline.cells import Answer
from promptmill.pipeline.flow import Flow
from promptmill.pipeline.memory import scratch_table
from promptmill.pipeline.plan import Environment
from promptmill.pipeline.rows import Origin, Row
from promptmill.pipeline.spec import Recipe
from promptmill.pipeline.survey import InputSummary

_UNANSWERED = Answer(None, job_error("The row has yet to end.", "unanswered"), "unanswered")
_BLOCKS = "CREATE TABLE blocks (name TEXT, data TEXT); CREATE INDEX by_name ON blocks (name)"


def rows_of_jobs(database: Database, batch: Batch, start: int) -> Iterator[Row]:
    """The input rows that have a job, from the number `start` on. So a retry or a calibration needs no input file."""
    for job in rows.in_input_order(database, batch.id, batch.total, logprobs=False, unfinished=True):
        number, sample = map(int, (job.slot or "").split())
        if sample == 0 and number >= start:
            yield Row(job.fields or {}, Origin(number, number, int(job.custom_id.split("-")[1])))


def rows_so_far(database: Database, batch: Batch, recipe: Recipe) -> Iterator[EndedRow]:
    """Every answered row of a dataset without checks. Its flow holds some back, behind a slow one or to calibrate."""
    with closing(scratch_table(_BLOCKS)) as scratch:
        environment = Environment(
            input_rows=lambda start: rows_of_jobs(database, batch, start),
            has_input=True,
            has_decimal_commas=InputSummary.of(batch).has_decimal_commas,
            max_rows=batch.file_rows or 0,
            blocks=lambda name: (
                data for (data,) in scratch.execute("SELECT data FROM blocks WHERE name = ?", (name,))
            ),
        )
        flow = Flow(recipe, environment, {}, {})
        while not flow.is_done:
            asks, checkpoint, _ = flow.move()
            scratch.executemany("INSERT INTO blocks VALUES (?, ?)", checkpoint.blocks)
            yield from (row for row in checkpoint.rows if row.reason != _UNANSWERED.state)
            with database.read() as connection:
                jobs = rows.in_slots(connection, batch.id, [row_slot(*ask.row.slot) for ask in asks])
            answers = {job.slot: answer_of(job) for job in jobs if job.finished_at is not None}
            for ask in asks:
                flow.answer(ask, answers.get(row_slot(*ask.row.slot), _UNANSWERED))
