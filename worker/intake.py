"""The Celery task: claim a message's jobs, tokenize them and hand them to the engine."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from promptmill.core.outcomes import RequestError
from promptmill.core.records import job_error
from promptmill.ledger.database import UNAVAILABLE
from promptmill.worker.claim import Claim
from promptmill.worker.engine.interface import Engine
from promptmill.worker.engine_loop import EngineLoop
from promptmill.worker.recorder import RETRY_S, Recorder

log = logging.getLogger(__name__)


class Intake:
    def __init__(self, engine: Engine, recorder: Recorder, loop: EngineLoop, on_bulk_claim: Callable[[], None]) -> None:
        self._engine = engine
        self._recorder = recorder
        self._loop = loop
        self._on_bulk_claim = on_bulk_claim
        self._entrance = threading.Lock()  # a job that runs alone holds it throughout
        self._inside: list[Claim] = []
        self._preparing: dict[str, float] = {}

    def take(self, job_ids: list[str]) -> None:
        """Returns once every job has a slot. Until then the message counts against the prefetch: the backpressure."""
        claims = self._claim(job_ids)
        if not (claims and claims[0].interactive):
            self._on_bulk_claim()
        if company := [claim for claim in claims if not claim.must_run_alone]:
            with self._entrance:
                self._inside = [claim for claim in self._inside if not claim.ended.is_set()] + company
        for claim in company:
            self._start(claim)
        for claim in claims:
            if claim.must_run_alone:
                self._run_alone(claim)
            claim.admitted.wait()

    def longest_preparation_s(self) -> float:
        now = time.monotonic()
        return now - min(list(self._preparing.values()), default=now)

    def _claim(self, job_ids: list[str]) -> list[Claim]:
        while True:
            try:
                return self._recorder.claim(job_ids)
            except UNAVAILABLE:
                time.sleep(RETRY_S)

    def _run_alone(self, claim: Claim) -> None:
        with self._entrance:
            for other in self._inside:
                other.ended.wait()
            log.warning("%s runs alone, as workers keep dying while they hold it", claim.job_id)
            self._recorder.set_lone_job(claim.job_id)
            self._start(claim)
            claim.ended.wait()
            self._recorder.set_lone_job(None)

    def _start(self, claim: Claim) -> None:
        self._preparing[claim.key] = time.monotonic()
        try:
            self._loop.add(claim, self._prepare(claim))
        except RequestError as error:
            self._loop.end(claim, claim.failure(job_error(error.message, error.code, error.param)))
        except BaseException as error:  # a panic in the tokenizer is no Exception, and would strand the whole message
            log.exception("%s could not be prepared", claim.job_id)
            message = f"The worker could not prepare this job: {type(error).__name__}: {error}"
            self._loop.end(claim, claim.failure(job_error(message, "internal_error", our_fault=True)))
        finally:
            del self._preparing[claim.key]

    def _prepare(self, claim: Claim) -> Any:
        task = claim.task()
        with self._recorder.excused(claim.key) if self._engine.holds_gil_to_prepare(task) else nullcontext():
            return self._engine.prepare(task)
