"""Choosing a dataset's rows while its batch runs.

Rows are judged strictly in input order, each once all before it have ended, and every row's seed is fixed. So the
chosen set does not depend on timing, on the number of workers, or on how many rows were queued ahead.
"""

import threading
from collections import Counter
from dataclasses import asdict, dataclass, field
from itertools import takewhile
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, bindparam, select, update
from typing_extensions import TypedDict

from promptmill.jobs.core.requests import JobRequest
from promptmill.jobs.datasets.checks import ACCEPTED, SURPLUS, Judge
from promptmill.jobs.datasets.planning import rows_for
from promptmill.jobs.datasets.spec import DatasetSpec
from promptmill.jobs.ledger.database import Database
from promptmill.jobs.ledger.tables import ENDED_STATES, batches, jobs
from promptmill.jobs.ledger.transitions import Job

_PAGE_ROWS = 500
_KEPT_JUDGES = 16
_MOST_ROWS_FOR_A_GUESS = 256


class Step(NamedTuple):
    rows_wanted: int
    done: bool


class Progress(TypedDict):
    target: int | None
    max_attempts: int | None
    attempts: int
    accepted: int | None  # None if the dataset has no checks
    rejected: dict[str, int]


@dataclass
class Tally:
    retries: int = 0  # a retry changes outcomes, so judging starts again
    verdicts: dict[str, int] = field(default_factory=dict)

    @property
    def judged(self) -> int:
        return sum(self.verdicts.values())

    @property
    def accepted(self) -> int:
        return self.verdicts.get(ACCEPTED, 0)


# Each judge with the tally that its memory of accepted answers matches. A lost one is rebuilt from the ledger.
_judges: dict[str, tuple[Judge, Tally]] = {}
_judges_lock = threading.Lock()


def advance(database: Database, batch_id: str, spec: DatasetSpec) -> Step:
    """Judges the rows that have ended, and says how many rows the batch should have."""
    with database.read() as connection:
        batch = connection.execute(select(batches).where(batches.c.id == batch_id)).one()
    ended = batch.completed + batch.failed + batch.cancelled
    if not spec.selects:
        return Step(batch.total, ended == batch.total)
    tally = tally_of(batch)
    if ended > tally.judged and tally.accepted != spec.target:
        tally = _judge_ended_rows(database, batch_id, spec, tally)
    step = _next_step(spec, tally, batch.total)
    if step.done:
        with _judges_lock:
            _judges.pop(batch_id, None)
    return step


def _next_step(spec: DatasetSpec, tally: Tally, total: int) -> Step:
    if not spec.target:
        return Step(total, tally.judged == total)
    if tally.accepted == spec.target or tally.judged >= spec.attempts_allowed:
        return Step(total, True)
    needed = (spec.target - tally.accepted) * (tally.judged + 1) / (tally.accepted + 1)
    if total - tally.judged >= needed / 2:
        return Step(total, False)
    needed = min(needed, max(total, _MOST_ROWS_FOR_A_GUESS))  # a rate from few rows can be far too low
    return Step(max(total, tally.judged + rows_for(needed, spec.attempts_allowed - tally.judged)), False)


def tally_of(batch: Row[*tuple[Any, ...]]) -> Tally:
    return Tally(**batch.tally or {})


def progress(connection: Connection, batch_id: str, spec: DatasetSpec) -> Progress:
    tally = _stored_tally(connection, batch_id)
    return {
        "target": spec.target,
        "max_attempts": spec.attempts_allowed or None,
        "attempts": tally.judged,
        "accepted": tally.accepted if spec.selects else None,
        "rejected": {reason: rows for reason, rows in Counter(tally.verdicts).most_common() if reason != ACCEPTED},
    }


def forget_verdicts(connection: Connection, batch_id: str) -> None:
    """The verdicts on the rows stay until each is judged again."""
    _store_tally(connection, batch_id, Tally(_stored_tally(connection, batch_id).retries + 1))


def _stored_tally(connection: Connection, batch_id: str) -> Tally:
    return Tally(**connection.scalar(select(batches.c.tally).where(batches.c.id == batch_id)) or {})


def _store_tally(connection: Connection, batch_id: str, tally: Tally) -> None:
    connection.execute(update(batches).where(batches.c.id == batch_id).values(tally=asdict(tally)))


def _judge_ended_rows(database: Database, batch_id: str, spec: DatasetSpec, tally: Tally) -> Tally:
    judge = _take_judge(database, batch_id, spec, tally)
    while tally.accepted != spec.target and (rows := _ended_rows(database, batch_id, tally.judged)):
        after, verdicts = Tally(tally.retries, dict(tally.verdicts)), []
        for row in rows:
            if after.accepted != spec.target:
                verdict = _verdict(judge, row)
                after.verdicts[verdict] = after.verdicts.get(verdict, 0) + 1
                verdicts.append({"job_id": row.id, "verdict": verdict})
        with database.write() as connection:
            if (current := _stored_tally(connection, batch_id)) != tally:  # another process, or a retry, came first
                return current
            connection.execute(update(jobs).where(jobs.c.id == bindparam("job_id")), verdicts)
            if after.accepted == spec.target:
                later = update(jobs).where(jobs.c.batch_id == batch_id, jobs.c.row_index >= after.judged)
                connection.execute(later.values(verdict=SURPLUS))
            _store_tally(connection, batch_id, tally := after)
    with _judges_lock:
        _judges[batch_id] = judge, tally
        if len(_judges) > _KEPT_JUDGES:
            del _judges[next(iter(_judges))]
    return tally


def _take_judge(database: Database, batch_id: str, spec: DatasetSpec, tally: Tally) -> Judge:
    with _judges_lock:
        kept = _judges.pop(batch_id, None)
    if kept and kept[1] == tally:
        return kept[0]
    judge = Judge(spec)
    for start in range(0, tally.judged, _PAGE_ROWS):
        for row in _ended_rows(database, batch_id, start)[: tally.judged - start]:
            _verdict(judge, row)
    return judge


def _ended_rows(database: Database, batch_id: str, start: int) -> list[Job]:
    """The unbroken run of ended rows from `start`, up to a page."""
    query = select(*jobs.c["id", "state", "request", "outcome"]).where(jobs.c.batch_id == batch_id)
    query = query.where(jobs.c.row_index >= start).order_by(jobs.c.row_index)
    with database.read() as connection:
        if connection.scalar(query.with_only_columns(jobs.c.state).limit(1)) not in ENDED_STATES:
            return []
        return list(takewhile(lambda row: row.state in ENDED_STATES, connection.execute(query.limit(_PAGE_ROWS)).all()))


def _verdict(judge: Judge, row: Job) -> str:
    if row.state != "completed":
        return str(row.state)
    choice = row.outcome["choices"][0]
    return judge.verdict(JobRequest.model_validate(row.request), choice["text"], choice["finish_reason"])
