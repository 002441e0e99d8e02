"""Every change of a job's state. Each is a guarded UPDATE, to be called inside `Database.write()`.

pending -> sent -> running -> completed, failed or cancelled; docs/guarantees.md has the whole diagram.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, bindparam, case, func, insert, select, update

from promptmill.core.ids import new_id, new_seed
from promptmill.core.records import EndState, Job, JobError, NewJob, job_error
from promptmill.core.requests import Request
from promptmill.ledger.columns import NOW
from promptmill.ledger.pages import BRIEF_OUTCOME
from promptmill.ledger.reading import selecting
from promptmill.ledger.tables import batches, in_state, jobs, unindexed, workers
from promptmill.ledger.totals import Totals, add_totals

# One crash is most likely bad luck. After two a job runs alone, and after two more it is the cause.
CRASHES_BEFORE_RUNNING_ALONE = 2
CRASHES_BEFORE_FAILING = 4

TOKEN_COUNTS = ("prompt_tokens", "cached_tokens", "completion_tokens", "reasoning_tokens")


@dataclass(frozen=True)
class Ending:
    job_id: str
    attempt: int
    state: EndState
    outcome: dict[str, Any] | None = None
    timings: dict[str, float] | None = None
    error: JobError | None = None
    vectors: bytes | None = None


_AMONG = jobs.c.id.in_(bindparam("job_ids", expanding=True))
_INSERT = insert(jobs).values(created_at=NOW)
_INSERT_SENT = _INSERT.values(state="sent", sent_at=NOW)
_SEND = update(jobs).where(_AMONG, unindexed(jobs.c.state) == "pending").values(state="sent", sent_at=NOW)
_CLAIM = (
    update(jobs)
    .where(_AMONG, unindexed(jobs.c.state) == "sent")
    .values(state="running", attempt=jobs.c.attempt + 1, started_at=NOW)
    .returning(jobs.c.number, *selecting(Job, jobs).selected_columns)
)
_STANDING = select(*jobs.c["id", "batch_id", "attempt", "state", "crashes", "cancel_requested"])
_STANDING_AMONG = _STANDING.where(_AMONG)
_END = (
    update(jobs)
    .where(jobs.c.id == bindparam("job_id"), jobs.c.attempt == bindparam("fence"), jobs.c.finished_at.is_(None))
    .values(finished_at=NOW)
)
_OF_ONE_RUN = (
    "started_at",
    "finished_at",
    "finish_seq",
    "worker_id",
    "outcome",
    "brief_outcome",
    "vectors",
    "timings",
    "error",
    "error_code",
    "verdict",
)
_NOT_RUN = dict.fromkeys(("commit", "precision", "kernel", "arithmetic_revision"))
_NO_TIME = dict.fromkeys(("queue_s", "prefill_s", "first_token_s", "decode_s", "total_s", "tokens_per_s"), 0.0)
_BATCH_COUNTS = ("total", "finish_seq", "completed", "failed", "cancelled", *TOKEN_COUNTS)
_COUNT = (
    update(batches)
    .where(batches.c.id == bindparam("batch_id"))
    .values({name: batches.c[name] + bindparam(f"more_{name}") for name in _BATCH_COUNTS})
    .returning(batches.c.finish_seq)
)
# The rows that are ending still count as running. Those of a dead worker do not, or an outage would pass for work.
_WORKING_SINCE = func.coalesce(
    select(func.min(jobs.c.started_at))
    .where(in_state("running"), unindexed(jobs.c.batch_id) == bindparam("batch_id"))
    .where(jobs.c.worker_id.in_(select(workers.c.id).where(workers.c.lease_expires_at > NOW)))
    .scalar_subquery(),
    NOW,
)
_LAST_SEEN_AT = case(
    (batches.c.last_finished_at > batches.c.first_sent_at, batches.c.last_finished_at), else_=batches.c.first_sent_at
)
_PAUSE_S = case((_WORKING_SINCE > _LAST_SEEN_AT, _WORKING_SINCE - _LAST_SEEN_AT), else_=0)
_COUNT_ENDED = _COUNT.values(last_finished_at=NOW, paused_s=batches.c.paused_s + _PAUSE_S)


def add_job(connection: Connection, request: Request, model: str, fields: dict[str, Any] | None = None) -> str:
    """Accept a job outside any batch. After the commit, pass its id to `Dispatcher.announce`."""
    job = _new_job(request, model)
    connection.execute(_INSERT_SENT, {**job, "message_id": job["id"], "fields": fields})
    return str(job["id"])


def add_rows(connection: Connection, batch_id: str, model: str, rows: Sequence[NewJob]) -> None:
    """Accept rows into a batch. Other writers wait meanwhile, so add a few hundred at a time."""
    if not rows:
        return
    shared = {"batch_id": batch_id, "state": "pending"}
    new: list[dict[str, Any]] = [
        _new_job(row.request, row.model or model)
        | shared
        | {"row_index": row.row_index, "custom_id": row.custom_id, "fields": row.fields, "bound_queue": row.bound_queue}
        | {"slot": row.slot, "cell_key": row.cell_key}
        | (row.reused.ran_on if row.reused else _NOT_RUN)
        for row in rows
    ]
    connection.execute(_INSERT, new)
    _count(connection, batch_id, Counter(total=len(rows)))
    endings = (_ending_at_once(job["id"], row) for job, row in zip(new, rows, strict=True))
    _end(connection, [(batch_id, ending) for ending in endings if ending])


def send(connection: Connection, job_ids: Sequence[str], queue: str | None) -> None:
    """pending -> sent, as one message."""
    connection.execute(_SEND, {"job_ids": job_ids, "queue": queue, "message_id": new_id("")})


def recall(connection: Connection, which: ColumnElement[bool]) -> int:
    """sent -> pending. If the message arrives after all, it claims nothing."""
    return connection.execute(update(jobs).where(in_state("sent"), which).values(state="pending")).rowcount


def claim(connection: Connection, job_ids: Sequence[str], worker: dict[str, Any]) -> list[Job]:
    """sent -> running. `worker` has the columns that say what runs a job. A second delivery claims nothing."""
    return [Job(*columns) for _, *columns in sorted(connection.execute(_CLAIM, {"job_ids": job_ids, **worker}))]


def finish(connection: Connection, endings: Sequence[Ending]) -> list[Ending]:
    """running -> an end state. Returns the endings that were stored; those of a superseded attempt are not."""
    found = connection.execute(_STANDING_AMONG, {"job_ids": [ending.job_id for ending in endings]})
    batch_of = {(job.id, job.attempt): job.batch_id for job in found if job.state == "running"}
    current = [
        (batch_of.pop(key), ending) for ending in endings if (key := (ending.job_id, ending.attempt)) in batch_of
    ]
    _end(connection, current)
    return [ending for _, ending in current]


def release(connection: Connection, which: ColumnElement[bool], *, blame: bool = False) -> list[str]:
    """running -> pending, ahead of other rows. With `blame`, the jobs may be what killed their worker."""
    held = connection.execute(_STANDING.where(in_state("running"), which)).all()
    crash = job_error(
        f"The worker died or hung {CRASHES_BEFORE_FAILING} times on this job, the last"
        f" {CRASHES_BEFORE_FAILING - CRASHES_BEFORE_RUNNING_ALONE} while running nothing else.",
        "worker_crashed",
        our_fault=True,
    )
    endings, requeued = [], []
    for job in held:
        if job.cancel_requested:
            endings.append((job.batch_id, Ending(job.id, job.attempt, "cancelled")))
        elif blame and job.crashes + 1 >= CRASHES_BEFORE_FAILING:
            endings.append((job.batch_id, Ending(job.id, job.attempt, "failed", error=crash)))
        else:
            requeued.append(job.id)
    _end(connection, endings)
    if requeued:
        requeue = update(jobs).where(_AMONG, jobs.c.state == "running")
        changes = {"state": "pending", "rescued": True, "worker_id": None, "crashes": jobs.c.crashes + int(blame)}
        connection.execute(requeue.values(changes), {"job_ids": requeued})
        add_totals(connection, {"retries": len(requeued)})
    return [job.id for job in held]


def give_back(connection: Connection, job_ids: Sequence[str]) -> None:
    release(connection, jobs.c.id.in_(job_ids))


def cancel(connection: Connection, job_id: str) -> None:
    """A waiting job ends now. A running one is flagged, and its worker ends it with the text so far."""
    job = connection.execute(_STANDING_AMONG, {"job_ids": [job_id]}).first()
    if job and job.state in ("pending", "sent"):
        _end(connection, [(job.batch_id, Ending(job.id, job.attempt, "cancelled"))])
    elif job and job.state == "running":
        connection.execute(update(jobs).where(jobs.c.id == job_id).values(cancel_requested=True))


def cancel_running_rows(connection: Connection, batch_id: str) -> None:
    connection.execute(update(jobs).where(in_state("running"), _few_of(batch_id)).values(cancel_requested=True))


def end_rows(
    connection: Connection, batch_id: str, state: EndState, error: JobError | None, *, running: bool, limit: int
) -> int:
    """End up to `limit` of a batch's waiting rows, and with `running` those too. Repeat until it returns 0."""
    started = [in_state("sent"), in_state("running")] if running else [in_state("sent")]
    rows = [row for which in started for row in connection.execute(_STANDING.where(which, _few_of(batch_id)))]
    pending = _STANDING.where(in_state("pending"), jobs.c.batch_id == batch_id).order_by(jobs.c.row_index)
    rows = [*rows, *connection.execute(pending.limit(limit))][:limit]
    _end(connection, [(batch_id, Ending(row.id, row.attempt, state, error=error)) for row in rows])
    return len(rows)


def retry_rows(connection: Connection, batch_id: str, after_seq: int, through_seq: int) -> None:
    """failed or cancelled -> pending, for the rows in a short range of `finish_seq`. They get a new one on ending."""
    chosen = (
        jobs.c.batch_id == batch_id,
        jobs.c.finish_seq > after_seq,
        jobs.c.finish_seq <= through_seq,
        jobs.c.state != "completed",
        jobs.c.request != {},  # a row refused at ingest has nothing to run
    )
    undone: Counter[str] = Counter()
    for row in connection.execute(select(jobs.c.state, BRIEF_OUTCOME).where(*chosen)).all():
        undone.subtract(_counts(row.state, row.outcome))
    cleared = dict.fromkeys(_OF_ONE_RUN)
    fresh = {"state": "pending", "crashes": 0, "rescued": False, "cancel_requested": False}
    connection.execute(update(jobs).where(*chosen).values(cleared | fresh))
    _count(connection, batch_id, undone)


def _ending_at_once(job_id: str, row: NewJob) -> Ending | None:
    if row.reused:
        return Ending(job_id, 0, "completed", row.reused.outcome, _NO_TIME)
    return Ending(job_id, 0, "failed", error=row.error) if row.error else None


def _new_job(request: Request | None, model: str) -> dict[str, Any]:
    seed = new_seed() if request is None or request.seed is None else request.seed
    stored = {} if request is None else request.model_dump(exclude_unset=True)
    return {"id": new_id("job_"), "model": model, "seed": seed, "request": stored}


def _few_of(batch_id: str) -> ColumnElement[bool]:
    """For use beside a state that few rows are in."""
    return unindexed(jobs.c.batch_id) == batch_id


def _counts(state: str, outcome: dict[str, Any] | None) -> dict[str, int]:
    return {state: 1, **({name: outcome["usage"][name] for name in TOKEN_COUNTS} if outcome else {})}


def _count(connection: Connection, batch_id: str, more: Counter[str]) -> int:
    amounts = {f"more_{name}": more[name] for name in _BATCH_COUNTS}
    statement = _COUNT_ENDED if more["finish_seq"] else _COUNT
    return int(connection.execute(statement, {"batch_id": batch_id, **amounts}).scalar_one())


def _without_logprobs(outcome: dict[str, Any] | None) -> dict[str, Any] | None:
    """None if it has none."""
    if not outcome or not (choices := outcome.get("choices")):
        return None
    if not (outcome.get("prompt_logprobs") or any(choice["logprobs"] for choice in choices)):
        return None
    return outcome | {"prompt_logprobs": None, "choices": [choice | {"logprobs": None} for choice in choices]}


def _end(connection: Connection, endings: Sequence[tuple[str | None, Ending]]) -> None:
    """The only way into an end state, so that a batch's counts always equal its rows."""
    by_batch: defaultdict[str | None, list[Ending]] = defaultdict(list)
    for batch_id, ending in endings:
        by_batch[batch_id].append(ending)
    totals, changes = Totals(), []
    for batch_id, group in by_batch.items():
        counts, reused = Counter[str](), Counter[str]()
        for ending in group:
            counts.update(_counts(ending.state, ending.outcome))
            if ending.timings is _NO_TIME:  # the cache gave it
                reused.update(_counts(ending.state, ending.outcome))
            elif ending.timings and ending.state == "completed":
                totals.observe(ending.timings)
        for name, amount in counts.items():
            totals[name] += amount - reused[name]
        last_seq = _count(connection, batch_id, counts + Counter(finish_seq=len(group))) if batch_id else 0
        for seq, ending in enumerate(group, last_seq - len(group) + 1):
            stored: dict[str, Any] = {
                "state": ending.state,
                "outcome": ending.outcome,
                "brief_outcome": _without_logprobs(ending.outcome),
                "vectors": ending.vectors,
                "timings": ending.timings,
                "error": ending.error,
            }
            stored["error_code"] = ending.error["code"] if ending.error else None
            guard = {"job_id": ending.job_id, "fence": ending.attempt}
            changes.append({**guard, **stored, "finish_seq": seq if batch_id else None})
    if changes:
        connection.execute(_END, changes)
        add_totals(connection, totals)
