"""Follows a job for the API: live text from Redis, and its end from SQL."""

import threading
import time
from collections.abc import Generator, Iterator
from typing import NamedTuple
from weakref import WeakValueDictionary

from promptmill.core.live_text import Token
from promptmill.core.process.troubles import Trouble
from promptmill.core.records import Job
from promptmill.ledger import jobs
from promptmill.ledger.database import UNAVAILABLE, Database, describe
from promptmill.queueing.broker import REDIS_UNAVAILABLE, connect_redis
from promptmill.queueing.subscriptions import LOOK_AGAIN, Subscriptions
from promptmill.queueing.token_log import TokenLog, parse_piece
from promptmill.queueing.transcript import Reset, Transcript

IDLE_S = 0.5
LOOK_S = 2.0  # how often to look at SQL although Redis has said nothing


class Idle(NamedTuple):
    """Nothing new for IDLE_S: a moment to send a keep-alive and see whether the client is still there."""


class Done(NamedTuple):
    job: Job | None  # None if there is no such job, or no longer


class _Ending:
    """All who follow a job share one copy of its outcome, which can run to many megabytes."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._job: Job | None = None

    def job(self, database: Database, job_id: str, finished_at: float) -> Job | None:
        with self._lock:
            if self._job is None or self._job.finished_at != finished_at:
                with database.read() as connection:
                    self._job = jobs.find(connection, job_id)
            return self._job


class JobFollower:
    """One per process. A reader holds no connection while it waits, and outlasts outages of Redis and SQL."""

    def __init__(self, database: Database, redis_location: str | None) -> None:
        redis = connect_redis(redis_location) if redis_location else None
        self.subscriptions = Subscriptions(redis)
        self._database = database
        self._log = TokenLog(redis) if redis else None
        self._endings: WeakValueDictionary[str, _Ending] = WeakValueDictionary()
        self._no_database = Trouble("database_unavailable", "Streams and long polls wait for the database")
        self._no_text = Trouble("redis_unavailable", "Streams cannot read live text from Redis")

    def follow(
        self, job_id: str, last_event_id: str | None = None, *, text: bool = True
    ) -> Generator[Token | Reset | Idle | Done]:
        """Ends with `Done`. Tokens since the last `Reset` join to the stored text; without `text` there are none."""
        transcript = Transcript(last_event_id) if text else None
        ending = self._endings.setdefault(job_id, _Ending())
        with self.subscriptions.listen(job_id, wants_text=text) as mailbox:
            messages, next_look = [LOOK_AGAIN], 0.0
            while True:
                said = False
                for event in self._read(transcript, job_id, messages) if transcript else ():
                    said = True
                    yield event
                if LOOK_AGAIN in messages or time.monotonic() >= next_look:
                    next_look = time.monotonic() + (LOOK_S if self.subscriptions.connected else 0)
                    attempt, done = self._look(job_id, ending)
                    if done:
                        if transcript and done.job and done.job.state != "failed":
                            yield from transcript.end(done.job.choices)
                        yield done
                        return
                    if transcript and attempt and (LOOK_AGAIN in messages or not said):
                        yield from self._refill(transcript, job_id, attempt)
                if not (messages := mailbox.take(IDLE_S)):
                    yield Idle()

    def _read(self, transcript: Transcript, job_id: str, messages: list[bytes]) -> Iterator[Token | Reset]:
        for piece in (parse_piece(message) for message in messages if message != LOOK_AGAIN):
            if not transcript.follows(piece):
                yield from self._refill(transcript, job_id, piece.attempt)
            yield from transcript.add(piece)

    def _refill(self, transcript: Transcript, job_id: str, attempt: int) -> Iterator[Token | Reset]:
        if not (self._log and (self.subscriptions.connected or self.subscriptions.is_refused)):
            return
        try:
            for piece in self._log.read(job_id, attempt):
                yield from transcript.add(piece)
        except REDIS_UNAVAILABLE as error:
            self._no_text.note(error)

    def _look(self, job_id: str, ending: _Ending) -> tuple[int, Done | None]:
        """The job's attempt if it is known, and its end if it has one."""
        try:
            with self._database.read() as connection:
                if (found := jobs.latest_attempt(connection, job_id)) is None:
                    return 0, Done(None)
            attempt, finished_at = found
            if finished_at is None:
                return attempt, None
            job = ending.job(self._database, job_id, finished_at)
            if job is None or job.finished_at is not None:  # a retry of its batch may just have reopened it
                return 0, Done(job)
        except UNAVAILABLE as error:
            self._no_database.note(describe(error))
        return 0, None
