"""The worker's side of SQL: claims, outcomes and its lease. It never waits for Redis or for the engine."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from promptmill.core.process.troubles import Trouble
from promptmill.core.providers import HOSTED
from promptmill.ledger import batches, jobs, leases, transitions
from promptmill.ledger.database import UNAVAILABLE, Connection, Database, describe
from promptmill.ledger.transitions import Ending
from promptmill.worker.claim import Claim
from promptmill.worker.publisher import Publisher, drain

# How often outcomes are committed, the lease is renewed and cancellations are noticed.
INTERACTIVE_TICK_S = 0.25
BULK_TICK_S = 0.5
HOSTED_REST_S = 0.02  # between commits, so that each holds a few answers
IDLE_TICK_S = 1.0
RETRY_S = 0.2
EXCUSED_LEASE_S = 30.0
_STAMPED = ("commit", "precision", "kernel", "arithmetic_revision")  # on each job

log = logging.getLogger(__name__)


class Recorder:
    def __init__(self, database: Database, worker: dict[str, Any], publisher: Publisher) -> None:
        """`worker` is this worker's row in the workers table."""
        self._load: dict[str, float] = {}
        self.reported_at = time.monotonic()
        self._no_database = Trouble("database_unavailable", "The worker cannot write, so results wait in its memory")
        self._fault = Trouble("internal_error", "The worker hit a fault of its own; its log has the details")
        self.troubles = [self._no_database, self._fault]  # the lease tells of the first that is going on
        self._database = database
        self._worker = worker
        self._stamp = {"worker_id": worker["id"], **{name: worker[name] for name in _STAMPED}}
        self._is_hosted = worker["kernel"] == HOSTED
        self._publisher = publisher
        self._claims: dict[tuple[str, int], Claim] = {}
        self._endings: deque[Ending] = deque()
        self._unsaved: list[Ending] = []
        self._lone_job_id: str | None = None
        self._excuses: set[str] = set()
        self._due = threading.Event()
        self._lock = threading.Lock()  # a tick must see a claim both in SQL and in `_claims`, or in neither
        self._retired = self._is_failing = False

    @property
    def load(self) -> dict[str, float]:
        return self._load

    @load.setter
    def load(self, load: dict[str, float]) -> None:
        self._load, self.reported_at = load, time.monotonic()

    def claim(self, job_ids: Sequence[str]) -> list[Claim]:
        """If this fails, the jobs are sent again like those of any lost message."""
        while self._is_failing:  # more outcomes would only pile up
            time.sleep(RETRY_S)
        with self._lock:
            if self._retired:
                return []
            with self._write() as connection:
                self._hold_lease(connection)
                claims = [Claim(job) for job in transitions.claim(connection, job_ids, self._stamp)]
            if claims and not self._claims:
                self._due.set()  # leave the idle pace
            self._claims.update({(claim.job_id, claim.attempt): claim for claim in claims})
        return claims

    def store(self, ending: Ending) -> None:
        self._endings.append(ending)
        if self._is_hosted:  # an answer that a kill loses is paid for twice
            self._due.set()

    def hurry(self) -> None:
        self._due.set()

    def set_lone_job(self, job_id: str | None) -> None:
        """Returns once SQL knows, so that a crash is blamed on the right job."""
        self._lone_job_id = job_id
        self._renew_now()

    @contextmanager
    def excused(self, key: str) -> Iterator[None]:
        """For a library call that holds the GIL so long that no lease could be renewed."""
        self._excuses.add(key)
        try:
            self._renew_now()
            yield
        finally:
            self._excuses.remove(key)

    def _renew_now(self) -> None:
        while True:
            try:
                with self._lock, self._write() as connection:
                    return self._hold_lease(connection)
            except UNAVAILABLE:
                time.sleep(RETRY_S)

    def run(self, stop_job: Callable[[Claim], None]) -> None:
        """Outcomes are kept through an outage and committed after it."""
        while True:
            self._due.wait(RETRY_S if self._is_failing else self._pace_s())
            self._due.clear()
            try:
                for claim in self.tick():
                    stop_job(claim)
            except UNAVAILABLE:
                self._is_failing = True
                # A disk with no room for the outcomes may have some for the lease, and so for saying why.
                with suppress(*UNAVAILABLE), self._lock, self._database.write() as connection:
                    self._hold_lease(connection)
            else:
                if self._is_failing:
                    log.warning("The database is back")
                    self._is_failing = False
            if self._is_hosted:
                time.sleep(HOSTED_REST_S)

    def tick(self) -> list[Claim]:
        """One commit for all that is due. Returns the claims to stop: cancelled, deleted, or given to another."""
        with self._lock:
            self._unsaved += drain(self._endings)
            ended = [claim for e in self._unsaved if (claim := self._claims.get((e.job_id, e.attempt)))]
            batch_of = {claim.job_id: claim.batch_id for claim in ended if claim.batch_id}
            with self._write() as connection:
                self._hold_lease(connection)
                stored = transitions.finish(connection, self._unsaved) if self._unsaved else []
                if completed := {batch_of[e.job_id] for e in stored if e.state == "completed" and e.job_id in batch_of}:
                    kernel, revision = self._worker["kernel"], self._worker["arithmetic_revision"]
                    batches.note_arithmetic(connection, completed, kernel, revision)
                drained = bool(batch_of) and batches.any_is_drained(connection, set(batch_of.values()))
                unwanted = self._reconcile(connection)
            self._unsaved = []
            for claim in ended:
                del self._claims[claim.job_id, claim.attempt]
        if ended:
            self._publisher.close(ended, batch_drained=drained)
        _log_endings(stored, {claim.job_id for claim in ended if claim.interactive})
        return unwanted

    def retire(self, *, crashed: bool) -> None:
        """Commit what is finished and give the rest back."""
        try:
            self.tick()
            with self._lock, self._database.write() as connection:
                self._retired = True
                leases.retire(connection, self._worker["id"], crashed=crashed)
        except UNAVAILABLE as error:
            log.warning("This worker's jobs go back when its lease ends, as the database is away: %s", describe(error))

    def _pace_s(self) -> float:
        claims = list(self._claims.values())
        if any(claim.interactive for claim in claims):
            return INTERACTIVE_TICK_S
        return BULK_TICK_S if claims else IDLE_TICK_S

    @contextmanager
    def _write(self) -> Iterator[Connection]:
        try:
            with self._database.write() as connection:
                yield connection
        except UNAVAILABLE as error:
            self._no_database.note(describe(error))
            raise
        except Exception as error:
            self._fault.note(type(error).__name__, error)
            raise

    def _hold_lease(self, connection: Connection) -> None:
        if not self._retired:
            trouble = next(filter(None, (trouble.stall for trouble in self.troubles)), None)
            lease_s = EXCUSED_LEASE_S if self._excuses else leases.LEASE_S
            leases.hold_lease(
                connection, self._worker, lease_s, load=self.load, lone_job_id=self._lone_job_id, trouble=trouble
            )

    def _reconcile(self, connection: Connection) -> list[Claim]:
        wanted = jobs.held_by(connection, self._worker["id"])
        # A claim can be committed although its commit raised.
        if unknown := [job_id for job_id, _ in wanted.keys() - self._claims.keys()]:
            transitions.give_back(connection, unknown)
        return [claim for key, claim in self._claims.items() if not wanted.get(key) and not claim.ended.is_set()]


def _log_endings(endings: Sequence[Ending], interactive_ids: set[str]) -> None:
    for ending in endings:
        level = logging.INFO if ending.error or ending.job_id in interactive_ids else logging.DEBUG
        cause = f" with {ending.error['code']}" if ending.error else ""  # the message may quote the request
        log.log(level, "%s %s%s, attempt %d", ending.job_id, ending.state, cause, ending.attempt)
