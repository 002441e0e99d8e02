"""A thread for each review that somebody has open. It ends, and frees the table, a while after the last request."""

import logging
import threading
import time
from contextlib import closing, suppress

from promptmill.batches.reviews.work import ReviewWork
from promptmill.core.outcomes import RequestError
from promptmill.files.records import InputError
from promptmill.ledger import reviews
from promptmill.ledger.database import UNAVAILABLE, Connection
from promptmill.ledger.reviews import Review
from promptmill.queueing.backend import Backend

MOST_THREADS = 8
IDLE_S = 600.0
PAUSE_S = 1.5  # without an answer
RETRY_S = 10.0

log = logging.getLogger(__name__)


class _Stopped(Exception):
    """The review is deleted or unattended, or the service is closing."""


class ReviewThreads:
    def __init__(self, backend: Backend) -> None:
        self._backend, self._lock = backend, threading.Lock()
        self._threads: dict[str, _ReviewThread] = {}  # the least recently wanted first

    def attend(self, review: Review) -> None:
        with self._lock:
            self._threads = {name: own for name, own in self._threads.items() if own.is_alive()}
            if (thread := self._threads.pop(review.id, None)) is None:
                (thread := _ReviewThread(self._backend, review.id)).start()
            self._threads[review.id] = thread
            thread.note(review.revision)
            if len(self._threads) > MOST_THREADS:
                self._threads.pop(next(iter(self._threads))).stop()

    def close(self) -> None:
        """A fit is not waited for, as it stores nothing that cannot be made again."""
        with self._lock:
            for thread in self._threads.values():
                thread.stop()


class _ReviewThread(threading.Thread):
    def __init__(self, backend: Backend, review_id: str) -> None:
        super().__init__(name=review_id, daemon=True)
        self._backend, self._review_id, self._revision = backend, review_id, -1
        self._wanted_at = self._answered_at = time.monotonic()
        self._answered, self._is_stopping = threading.Event(), threading.Event()

    def note(self, revision: int) -> None:
        self._wanted_at = time.monotonic()
        if revision > self._revision:
            self._revision, self._answered_at = revision, self._wanted_at
            self._answered.set()

    def stop(self) -> None:
        self._is_stopping.set()
        self._answered.set()

    def run(self) -> None:
        """After a failure it ends, and the next request starts it again."""
        try:
            self._work()
        except _Stopped:
            return
        except (RequestError, InputError) as error:
            self._report(error.message)
        except UNAVAILABLE:
            pass
        except Exception:
            log.exception("The review %s cannot go on", self._review_id)
            self._report("The service hit a fault of its own; its log has the details.")
        self._is_stopping.wait(RETRY_S)

    def _work(self) -> None:
        with closing(ReviewWork(self._backend, self._current)) as work:
            self._report(None)
            while True:
                self._answered.clear()
                if not work.advance(is_paused=time.monotonic() - self._answered_at >= PAUSE_S):
                    self._answered.wait(PAUSE_S)

    def _current(self, connection: Connection) -> Review:
        is_wanted = not self._is_stopping.is_set() and time.monotonic() - self._wanted_at < IDLE_S
        if not is_wanted or (review := reviews.find(connection, self._review_id)) is None:
            raise _Stopped
        return review

    def _report(self, problem: str | None) -> None:
        with suppress(*UNAVAILABLE), self._backend.database.write() as connection:
            reviews.change(connection, self._review_id, problem=problem)
