"""Sends new text to Redis, off the engine's thread and many rows at a time."""

import threading
import time
from collections import deque
from collections.abc import Iterable
from typing import TypeVar

from redis.exceptions import NoPermissionError

from promptmill.core.process.troubles import Trouble
from promptmill.queueing.broker import REDIS_UNAVAILABLE, connect_redis
from promptmill.queueing.token_log import BATCHES_TOPIC, NO_CHANNEL_RIGHTS, TextPiece, TokenLog
from promptmill.worker.claim import Claim

BULK_INTERVAL_S = 0.5
# An interactive job's first token goes out at once, and later ones no oftener than a screen shows them.
INTERACTIVE_INTERVAL_S = 0.03
INTERACTIVE_PIECES_PER_S = 200  # over all jobs, since each piece costs the API a write

T = TypeVar("T")


class Publisher:
    """Never blocks its callers and never fails them: SQL has the text in the end."""

    def __init__(self, redis_location: str | None) -> None:
        self._log = TokenLog(connect_redis(redis_location)) if redis_location else None
        self._open: dict[str, Claim] = {}
        self._closed: deque[Claim] = deque()
        self._batch_drained = True  # a first notice does no harm, and tries the right to publish
        self._urgent = threading.Event()
        self._no_rights = Trouble("redis_refused", NO_CHANNEL_RIGHTS)
        self._no_redis = Trouble("redis_unavailable", "Live text cannot be sent to Redis")

    def open(self, claim: Claim) -> None:
        if self._log:
            self._open[claim.key] = claim

    def hurry(self) -> None:
        self._urgent.set()

    def close(self, claims: Iterable[Claim], *, batch_drained: bool = False) -> None:
        """These attempts' endings are committed, or will never be."""
        if not self._log:
            return
        for claim in claims:
            self._open.pop(claim.key, None)
            self._closed.append(claim)
        self._batch_drained |= batch_drained
        self._urgent.set()

    def run(self) -> None:
        bulk_due = interactive_due = 0.0
        while self._log:
            self._urgent.clear()
            now, claims = time.monotonic(), list(self._open.values())
            interactive = [claim for claim in claims if claim.interactive]
            if now >= interactive_due:
                interactive_due = now + max(INTERACTIVE_INTERVAL_S, len(interactive) / INTERACTIVE_PIECES_PER_S)
                due = interactive
            else:
                due = [claim for claim in interactive if not claim.additions_published]
            if now >= bulk_due:
                bulk_due, due = now + BULK_INTERVAL_S, claims
            try:
                self._publish_endings(self._log)
                self._publish_text(self._log, due)
            except REDIS_UNAVAILABLE as error:
                (self._no_rights if isinstance(error, NoPermissionError) else self._no_redis).note(error)
            self._urgent.wait((min(interactive_due, bulk_due) if interactive else bulk_due) - time.monotonic())

    def _publish_endings(self, log: TokenLog) -> None:
        if closed := drain(self._closed):
            log.close([(claim.job_id, claim.attempt) for claim in closed])
        if self._batch_drained:
            self._batch_drained = False
            log.notify(BATCHES_TOPIC)

    def _publish_text(self, log: TokenLog, due: list[Claim]) -> None:
        claims = {claim.job_id: claim for claim in due if len(claim.additions) > claim.additions_published}
        pieces = {
            job_id: TextPiece(c.attempt, c.additions_published, c.additions[c.additions_published :])
            for job_id, c in claims.items()
        }
        headless = log.append(pieces) if pieces else []
        for job_id, piece in pieces.items():
            claims[job_id].additions_published = 0 if job_id in headless else piece.start + len(piece.additions)


def drain(items: deque[T]) -> list[T]:
    """Safe while another thread appends."""
    return [items.popleft() for _ in range(len(items))]
