"""A dataset becomes a recipe of one step, whose ended rows are the lines that its export gave.

Without a target, an unfinished one starts again from its first row, and finds each of its jobs by the slot. With a
target the order is shuffled now, so a new start could choose other rows. It goes on behind its ended rows instead.
"""

import json
from collections.abc import Iterator

from promptmill.migrations.one_pipeline.dataset_accounts import DatasetAccounts, flaw_of
from promptmill.migrations.one_pipeline.dataset_export import DatasetExport
from promptmill.migrations.one_pipeline.journals import write_journals
from promptmill.migrations.one_pipeline.storage import LEFT_TO_A_WORKER, Batch, Json, Storage
from promptmill.pipeline.dataset import DatasetSpec
from promptmill.pipeline.spec import Recipe
from promptmill.pipeline.survey import InputSummary
from promptmill.pipeline.templates.template import ACCEPTED_EARLIER
from promptmill.pipeline.translation import recipe_of


def convert_dataset(storage: Storage, batch: Batch, old_summary: Json) -> None:
    spec = DatasetSpec.model_validate((batch.dataset or {}) | {"model": batch.model}, context=ACCEPTED_EARLIER)
    summary = InputSummary(**batch.input_summary) if batch.input_summary else None
    recipe = recipe_of(spec, summary)
    pin = {name: getattr(batch, name) for name in ("model", "commit", "precision", "tokenizer")}
    assert recipe.leading_step is not None
    export = DatasetExport(storage, batch, old_summary, recipe.leading_step)
    state: Json = {"models": [pin | LEFT_TO_A_WORKER], "retries": batch.retries, "columns": export.columns}
    tally: Json = {"retries": batch.retries, "verdicts": {}}
    if summary:
        slots = _Slots(summary, batch.judged if batch.tally else batch.total)
        storage.update("jobs", "row_index", slots.of_jobs(storage, batch.total))
        accounts = DatasetAccounts(recipe.named_steps[0], export.labeller)
        storage.insert("recipe_rows", _ended_rows(export, accounts, has_checks=bool(batch.tally)))
        tally["verdicts"] = accounts.verdicts
        state |= accounts.state(slots.rows_done if batch.tally else _lines_done(storage))
        state |= {"late_columns": [*filter(None, [export.reasoning_column])]}
        state |= {"input_rows": summary.rows, "keeps_input_columns": True, "is_done": batch.has_ended}
        if spec.target and not batch.has_ended:
            state |= _going_on(storage, batch, recipe, summary, slots)
            state["is_done"] = accounts.verdicts["accepted"] == spec.target or batch.judged >= spec.attempts_allowed
        elif not batch.has_ended:
            tally["retries"] += 1  # so the state is no checkpoint
    storage.change_batch(recipe=recipe.as_given(), recipe_state=state, tally=tally)


class _Slots:
    """Jobs stand in input order, round after round."""

    def __init__(self, summary: InputSummary, judged: int) -> None:
        self._summary, self._judged = summary, judged
        self.rows_done = 0  # with a judged job, over all rounds

    def of_jobs(self, storage: Storage, total: int) -> Iterator[Json]:
        number, last = -1, (0, 0)
        for index, custom_id in storage.rows("jobs", "row_index", "custom_id", total):
            line, sample = map(int, json.loads(custom_id).split("-")[1:])
            round_, place = divmod(index, self._summary.requests)
            number = number + ((line, sample - 1) != last) if place else 0
            last = line, sample
            if index < self._judged:
                self.rows_done = round_ * self._summary.rows + number + 1
            yield {"row_index": index, "slot": f"{number} {sample - 1}"}


def _ended_rows(export: DatasetExport, accounts: DatasetAccounts, has_checks: bool) -> Iterator[Json]:
    """Without checks, a failed row stays in its place."""
    for position, job in enumerate(export.jobs(logprobs=True)):
        reason = export.reason(job)
        is_rejected = has_checks and reason is not None
        accounts.count(job, reason, is_rejected)
        yield {
            "position": position,
            "is_rejected": is_rejected,
            "input_line": job.line,
            "line": json.dumps(export.line(job)),
            "conversation": None if reason else json.dumps(export.conversation(job)),
            "first_step": 0,
            "stop_step": int(not is_rejected),
            "reason": reason,
            "flaw": flaw_of(job),
        }


def _lines_done(storage: Storage) -> int:
    return int(storage.run("SELECT COUNT(DISTINCT input_line) FROM recipe_rows WHERE batch_id = :batch").scalar_one())


def _going_on(storage: Storage, batch: Batch, recipe: Recipe, summary: InputSummary, slots: _Slots) -> Json:
    assert recipe.leading_step is not None
    column = recipe.leading_step.column("flaw")
    ended = storage.rows("recipe_rows", "position", "line, flaw", batch.judged)
    marked = ({"position": at, "line": json.dumps(json.loads(line) | {column: flaw})} for at, line, flaw in ended)
    storage.update("recipe_rows", "position", marked)
    write_journals(storage, batch, recipe, batch.judged)
    storage.run("UPDATE batches SET file_rows = total WHERE id = :batch")
    round_, first_row = divmod(slots.rows_done, summary.rows)
    position = {"first_round": round_, "stop_round": round_ + 1, "first_row": first_row}
    return {"position": position, "columns": recipe.columns_written(summary.columns)}
