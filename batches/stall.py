"""Why a batch makes no progress."""

from promptmill.batches.coordinator import MOST_TASKS
from promptmill.core.process.load import slowdown
from promptmill.core.process.troubles import WAITS_FOR_CLIENT, Stall
from promptmill.core.records import ENDED_STATUSES, PINNED, Batch, BatchStanding, Json, Worker
from promptmill.ledger import batches, leases, recipe_calls, rows
from promptmill.ledger.database import Connection, Database

QUIET_S = 5  # a shorter wait is part of the work, as when a worker is replaced
UNEXPLAINED_QUIET_S = 10
_WAITS_FOR_CLIENT = (
    "The batch waits for the `promptmill run` or the Python program that calls its functions."
    " If that has ended, start it again."
)


def stall_of(database: Database, connection: Connection, batch: Batch) -> Stall | None:
    if batch.status in ENDED_STATUSES:
        return None
    if batch.trouble:
        return batch.trouble
    if batch.recipe and (since := recipe_calls.open_since(connection, batch.id)) and batch.now - since >= QUIET_S:
        return {"code": WAITS_FOR_CLIENT, "message": _WAITS_FOR_CLIENT}
    quiet_s = batch.now - max(batch.created_at, batch.in_progress_at or 0, batch.last_finished_at or 0)
    if quiet_s < QUIET_S:
        return None
    if database.trouble:
        return {"code": "database_unavailable", "message": f"The database takes no writes: {database.trouble}."}
    if batch.status == "in_progress" and (stall := _for_workers(connection, batch, quiet_s)):
        return stall
    return _for_the_coordinator(connection, batch) if _has_file_work(batch) else None


def _for_workers(connection: Connection, batch: Batch, quiet_s: float) -> Stall | None:
    live, able = leases.live_workers(connection), []
    own = {name: getattr(batch, name) for name in ("model", *PINNED)}
    for needed in batch.recipe_state["models"] if batch.recipe_state else [own]:
        if not (fitting := [worker for worker in live if not _differences(worker, needed)]):
            return {"code": "no_worker", "message": _no_worker(needed, live)}
        if all(worker.trouble for worker in fitting):
            return fitting[0].trouble
        able += fitting
    if quiet_s < UNEXPLAINED_QUIET_S or batch.ended_rows == batch.total or rows.count_running(connection, batch.id):
        return None
    if any(worker.load.get("running") or worker.load.get("waiting") for worker in able):
        return {"code": "workers_busy", "message": "The workers are busy with other jobs; this batch waits its turn."}
    # Until a row and its workers are all there, the quiet is that of loading a model or of making rows.
    offered_at = max(rows.waiting_since(connection, batch.id) or batch.now, *(worker.started_at for worker in able))
    if min(quiet_s, batch.now - offered_at) < UNEXPLAINED_QUIET_S * slowdown():
        return None
    return {"code": "rows_not_taken", "message": "The workers are idle, yet take none of its rows. See their logs."}


def _differences(worker: Worker, needed: Json) -> list[str]:
    return [name for name in ("model", *PINNED) if needed.get(name) not in (None, getattr(worker, name))]


def _no_worker(needed: Json, live: list[Worker]) -> str:
    if not (near := next((worker for worker in live if worker.model == needed["model"]), None)):
        return f"No worker serves {needed['model']}. The rows wait until one is started."
    began, has = (
        " and ".join(f"{name} {values[name]}" for name in _differences(near, needed))
        for values in (needed, {name: getattr(near, name) for name in PINNED})
    )
    return (
        f"The batch began on {needed['model']} with {began}, but its worker now has {has}."
        " Start a worker like the first, or create a new batch."
    )


def _has_file_work(batch: BatchStanding) -> bool:
    return batch.status in ("validating", "finalizing") or batch.rows_to_insert > 0


def _for_the_coordinator(connection: Connection, batch: Batch) -> Stall | None:
    earlier = (
        other
        for other in batches.active(connection)
        if other.coordinator_id == batch.coordinator_id and other.id < batch.id
    )
    if sum(map(_has_file_work, earlier)) < MOST_TASKS:
        return None
    return {"code": "service_busy", "message": f"The files of {MOST_TASKS} earlier batches are being worked on first."}
