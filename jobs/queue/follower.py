"""Follows a job for the API: live text from Redis, and its end from SQL."""

import time
from collections.abc import Generator, Iterator
from contextlib import suppress
from typing import NamedTuple

from promptmill.jobs.core.live_text import Token
from promptmill.jobs.core.records import Job
from promptmill.jobs.ledger import jobs
from promptmill.jobs.ledger.database import UNAVAILABLE, Database
from promptmill.jobs.queue.broker import REDIS_UNAVAILABLE, connect_redis
from promptmill.jobs.queue.subscriptions import LOOK_AGAIN, Subscriptions
from promptmill.jobs.queue.token_log import TokenLog, parse_piece
from promptmill.jobs.queue.transcript import Reset, Transcript

IDLE_S = 0.5
LOOK_S = 2.0  # how often to look at SQL although Redis has said nothing


class Idle(NamedTuple):
    """Nothing new for IDLE_S: a moment to send a keep-alive and see whether the client is still there."""


class Done(NamedTuple):
    job: Job | None  # None if there is no such job, or no longer


class JobFollower:
    """One per process. A reader holds no connection while it waits, and outlasts outages of Redis and SQL."""

    def __init__(self, database: Database, redis_location: str | None) -> None:
        redis = connect_redis(redis_location) if redis_location else None
        self.subscriptions = Subscriptions(redis)
        self._database = database
        self._log = TokenLog(redis) if redis else None

    def follow(
        self, job_id: str, last_event_id: str | None = None, *, text: bool = True
    ) -> Generator[Token | Reset | Idle | Done]:
        """Ends with `Done`. Tokens since the last `Reset` join to the stored text; without `text` there are none."""
        transcript = Transcript(last_event_id) if text else None
        with self.subscriptions.listen(job_id, wants_text=text) as mailbox:
            messages, next_look = [LOOK_AGAIN], 0.0
            while True:
                said = list(self._read(transcript, job_id, messages)) if transcript else []
                yield from said
                if LOOK_AGAIN in messages or time.monotonic() >= next_look:
                    next_look = time.monotonic() + (LOOK_S if self.subscriptions.connected else 0)
                    attempt, done = self._look(job_id)
                    if done:
                        if transcript and done.job and done.job.state != "failed":
                            yield from transcript.end(done.job.outcome)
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
        pieces = []
        with suppress(*REDIS_UNAVAILABLE):
            pieces = self._log.read(job_id, attempt) if self._log and self.subscriptions.connected else []
        for piece in pieces:
            yield from transcript.add(piece)

    def _look(self, job_id: str) -> tuple[int, Done | None]:
        """The job's attempt if it is known, and its end if it has one."""
        with suppress(*UNAVAILABLE), self._database.read() as connection:
            if (attempt := jobs.open_attempt(connection, job_id)) is not None:
                return attempt, None
            job = jobs.find(connection, job_id)
            if job is None or job.finished_at is not None:  # a retry of its batch may just have reopened it
                return 0, Done(job)
        return 0, None
