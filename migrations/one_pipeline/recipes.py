"""A recipe's rows and state in today's shape. An unfinished one gets a checkpoint behind its ended rows."""

import json
from collections import Counter
from collections.abc import Iterator

from promptmill.files.records import column_key
from promptmill.migrations.one_pipeline.checkpoints import checkpoint_of
from promptmill.migrations.one_pipeline.storage import LEFT_TO_A_WORKER, Batch, Json, Storage
from promptmill.pipeline.spec import stored_recipe
from promptmill.pipeline.steps.base import Step
from promptmill.pipeline.steps.generate import Generate
from promptmill.pipeline.steps.shaping import Chunk
from promptmill.pipeline.translation import free_name

_GONE_FROM_STATE = ("rejected", "input_rows_done")


def convert_recipe(storage: Storage, batch: Batch) -> None:
    recipe, verdicts = stored_recipe(batch.recipe), Counter[str]()
    storage.update("recipe_rows", "position", _without_inline_reasons(storage, batch.judged, verdicts))
    state = {name: own for name, own in (batch.recipe_state or {}).items() if name not in _GONE_FROM_STATE}
    remarks = sum((Counter(step["remarks"]) for step in state.get("steps", ())), Counter[str]())
    state["flawed_rows"] = {kind: remarks[kind] for kind in ("cut_off", "closed_early")}
    state["models"] = [{"libraries": pin["kernel"] and {}} | pin for pin in state["models"]]
    state |= {"retries": batch.retries, "is_done": batch.has_ended and bool(batch.input_summary)}
    tally: Json = {"retries": batch.retries, "verdicts": verdicts}
    input_columns = (batch.input_summary or {}).get("columns", [])
    made = [column for named in recipe.named_steps for column in _columns_made(named.step)]
    state["columns"] = recipe.output.names() if recipe.output else input_columns + made
    if batch.status in ("validating", "in_progress"):
        given = _going_on_as_begun(batch.recipe or {}, input_columns + made)
        storage.change_batch(recipe=given)
        state["models"] = [pin | LEFT_TO_A_WORKER for pin in state["models"]]
    if batch.status == "in_progress":
        recipe = stored_recipe(given)
        _delete_waiting_jobs(storage)
        if checkpoint := checkpoint_of(storage, batch, recipe, state):
            tally["verdicts"], changes = checkpoint
            columns = recipe.columns_written(input_columns)
            new = [name for name in columns if name not in state["columns"]]
            storage.update("recipe_rows", "position", _padded(storage, sum(tally["verdicts"].values()), new))
            state |= changes | {"columns": columns}
        else:
            tally["retries"] += 1  # so the state is no checkpoint
    storage.change_batch(recipe_state=state, tally=tally)


def _without_inline_reasons(storage: Storage, rows: int, verdicts: Counter[str]) -> Iterator[Json]:
    """The first three members of a rejected line said why, under whichever names were free."""
    for position, is_rejected, line in storage.rows("recipe_rows", "position", "is_rejected, line", rows):
        reason = "accepted"
        if is_rejected:
            _, (_, reason), (_, detail), *cells = json.loads(line).items()
            storable = detail and detail.replace("\0", "\ufffd").encode(errors="replace").decode()
            yield {"position": position, "line": json.dumps(dict(cells)), "reason": reason, "detail": storable}
        verdicts[reason] += 1


def _columns_made(step: Step) -> list[str]:
    """As in 0.2.0."""
    if isinstance(step, Generate):
        has = {"logprobs": step.logprobs is not None, "reasoning": step.asks_for_reasoning, "tool_calls": step.tools}
        return [step.into, *(f"{step.into}_{name}" for name in has if has[name])]
    return [step.into] if isinstance(step, Chunk) else [str(use.column) for use in step.writes()]


def _going_on_as_begun(given: Json, columns: list[str]) -> Json:
    """It has been writing cut-off answers, and a mark must not replace a column that has its name."""
    taken = set(map(column_key, columns))
    asking = [step["generate"] for step in given["steps"] if "generate" in step]
    for step in asking:
        if column_key(mark := f"{step['into']}_flaw") in taken:
            step["rename"] = {"flaw": free_name(mark, taken)}
    return given | ({"keep_cut_off": True} if asking else {})


def _delete_waiting_jobs(storage: Storage) -> None:
    """Seeds are new, so nothing will ask for them. The others give up their indexes, which new jobs could get."""
    deleted = storage.run("DELETE FROM jobs WHERE batch_id = :batch AND finished_at IS NULL").rowcount
    storage.run("UPDATE jobs SET row_index = finish_seq - 1 WHERE batch_id = :batch")
    counts = "total = total - :deleted, file_rows = total - :deleted, retry_after_seq = NULL, retry_through_seq = NULL"
    storage.run(f"UPDATE batches SET {counts} WHERE id = :batch", deleted=deleted)


def _padded(storage: Storage, rows: int, columns: list[str]) -> Iterator[Json]:
    """So that every written row has the same columns."""
    for position, is_rejected, line in storage.rows("recipe_rows", "position", "is_rejected, line", rows):
        if columns and not is_rejected:
            yield {"position": position, "line": json.dumps(json.loads(line) | dict.fromkeys(columns))}
