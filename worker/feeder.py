"""Keeps this worker's bulk queue filled, and recovers what other processes lost."""

import threading
import time

from promptmill.core.process.troubles import Trouble
from promptmill.core.records import Variant
from promptmill.ledger import leases, tokenizers
from promptmill.ledger.database import UNAVAILABLE, Database, describe
from promptmill.queueing.broker import bulk_queue
from promptmill.queueing.dispatch import RECOVER_S, Dispatcher
from promptmill.worker.engine.interface import Engine
from promptmill.worker.engine_loop import EngineLoop

# A longer slice costs less per row; a shorter one lets a new batch start sooner.
SLICE_S = 0.5
FEWEST_SLICE_ROWS = 2
MOST_SLICE_ROWS = 128
POLL_WITHOUT_REDIS_S = 0.1


class Feeder:
    def __init__(
        self,
        database: Database,
        redis_location: str | None,
        variant: Variant,
        loop: EngineLoop,
        engine: Engine,
    ) -> None:
        self._database = database
        self._dispatcher = Dispatcher(database, redis_location, in_worker=True)
        self._no_database = Trouble("database_unavailable", "The worker cannot fetch rows from the database")
        self.troubles = (self._no_database, self._dispatcher.no_redis)
        self._variant = variant
        self._loop = loop
        self._engine = engine
        self._poll_s = RECOVER_S if redis_location else POLL_WITHOUT_REDIS_S
        self._due = threading.Event()

    def hurry(self) -> None:
        self._due.set()

    def run(self) -> None:
        recover_due, peers = 0.0, 1
        while True:
            self._due.wait(self._poll_s)
            self._due.clear()
            try:
                if recovers := time.monotonic() >= recover_due:
                    recover_due = time.monotonic() + 0.9 * self._poll_s
                    self._dispatcher.recover()
                    self._hand_over_tokenizer()
                if self._dispatcher.fill(self._variant, peers, self._slice_rows()) and recovers:
                    with self._database.read() as connection:
                        peers = max(1, leases.live_variants(connection)[self._variant])
            except UNAVAILABLE as error:
                self._no_database.note(describe(error))

    def _hand_over_tokenizer(self) -> None:
        """Only when the API asks, as it takes megabytes."""
        with self._database.read() as connection:
            if not tokenizers.is_asked_for(connection, queue := bulk_queue(self._variant)):
                return
        shared = self._engine.shared_tokenizer()
        with self._database.write() as connection:
            tokenizers.hand_over(connection, queue, *shared)

    def _slice_rows(self) -> int:
        rows = max(self._loop.rows_per_s * SLICE_S, self._loop.free_slots / 8)
        return min(max(round(rows), FEWEST_SLICE_ROWS), MOST_SLICE_ROWS)
