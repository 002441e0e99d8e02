"""The engine's thread. Other threads hand it commands; it hands text to the publisher and endings to the recorder."""

import faulthandler
import queue
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from typing import Any

from promptmill.core.records import job_error
from promptmill.ledger.transitions import Ending
from promptmill.worker.claim import Claim
from promptmill.worker.engine.interface import Delta, Engine, Event, Failed, Finished, Started
from promptmill.worker.publisher import BULK_INTERVAL_S, Publisher
from promptmill.worker.recorder import Recorder
from promptmill.worker.time_slices import POLL_S, TimeSlices

REPORT_S = 0.5
RATE_WINDOW_REPORTS = 6
MAKE_ROOM_AFTER_S = 2  # without work, while another model has some


class EngineLoop:
    def __init__(
        self,
        engine: Engine,
        recorder: Recorder,
        publisher: Publisher,
        stall_timeout_s: float,
        time_slices: TimeSlices | None = None,
    ) -> None:
        """`time_slices` is for a worker that may share its CPUs with those of other models."""
        self.rows_per_s = 0.0
        self.free_slots = engine.info.max_batch
        self.was_stopped = False
        self._engine = engine
        engine.bulk_news_every_s = BULK_INTERVAL_S / 2
        self._recorder = recorder
        self._publisher = publisher
        self._stall_timeout_s = stall_timeout_s
        self._commands: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._claims: dict[str, Claim] = {}
        self._time_slices = time_slices
        self._stepped_at = time.monotonic()
        self._rows_ended = 0
        self._history: deque[tuple[float, int, int]] = deque(maxlen=RATE_WINDOW_REPORTS)  # time, tokens, rows
        self._report()

    def add(self, claim: Claim, prepared: Any) -> None:
        self._commands.put(partial(self._add, claim, prepared))

    def end(self, claim: Claim, ending: Ending) -> None:
        self._commands.put(partial(self._end, claim, ending))

    def cancel(self, claim: Claim) -> None:
        self._commands.put(partial(self._cancel, claim))

    def stop(self) -> None:
        """Safe in a signal handler."""
        self.was_stopped = True
        self._commands.put(lambda: None)

    def run(self) -> None:
        try:
            self._run_until_stopped()
        finally:
            faulthandler.cancel_dump_traceback_later()
            if self._time_slices:
                self._time_slices.leave()

    def _run_until_stopped(self) -> None:
        while not self.was_stopped:
            if self._may_step():
                self._step()
                self._stepped_at = time.monotonic()
            else:
                with suppress(queue.Empty):
                    self._commands.get(timeout=POLL_S if self._engine.has_work else 2 * REPORT_S)()
            while not self._commands.empty():
                self._commands.get()()
            if time.monotonic() - self._history[-1][0] >= REPORT_S:
                self._report()
                if not self._engine.has_work:
                    self._engine.idle(makes_room=self._should_make_room())

    def _may_step(self) -> bool:
        if self._time_slices and self._engine.has_work:
            return self._time_slices.may_step(lambda: any(claim.interactive for claim in self._claims.values()))
        if self._time_slices:
            self._time_slices.leave()
        return self._engine.has_work

    def _should_make_room(self) -> bool:
        is_at_rest = time.monotonic() - self._stepped_at > MAKE_ROOM_AFTER_S
        return is_at_rest and self._time_slices is not None and self._time_slices.is_anothers()

    def _step(self) -> None:
        has_first_text = False
        for event in self._engine.step():
            claim = self._claims[event.job_id]
            if type(event) is Delta:
                claim.additions.append((event.choice, event.text, event.logprobs, event.reasoning, event.calls))
                has_first_text |= claim.interactive and len(claim.additions) == 1
            else:
                self._note(claim, event)
        if has_first_text:
            self._publisher.hurry()

    def _note(self, claim: Claim, event: Event) -> None:
        if isinstance(event, Finished):
            self._end(claim, claim.ending("completed", event.outcome))
        elif isinstance(event, Failed):
            self._end(claim, claim.failure(job_error(event.error.message, event.error.code, event.error.param)))
        elif isinstance(event, Started):
            claim.admitted.set()

    def _add(self, claim: Claim, prepared: Any) -> None:
        if not claim.ended.is_set():
            self._claims[claim.key] = claim
            self._publisher.open(claim)
            claim.enter_engine()
            self._engine.add(prepared)

    def _cancel(self, claim: Claim) -> None:
        outcome = self._engine.cancel(claim.key) if claim.key in self._claims else None
        self._end(claim, claim.ending("cancelled", outcome))  # the ledger discards it if the job is no longer ours
        self._recorder.hurry()

    def _end(self, claim: Claim, ending: Ending) -> None:
        if claim.ended.is_set():
            return
        self._claims.pop(claim.key, None)
        self._rows_ended += 1
        self._recorder.store(ending)
        claim.admitted.set()
        claim.ended.set()
        if not self._claims:
            self._report()
        if claim.interactive or not self._claims:
            self._recorder.hurry()

    def _report(self) -> None:
        # A C thread, so it fires even when the stuck code holds the GIL. It prints where, and exits the process.
        faulthandler.dump_traceback_later(self._stall_timeout_s + 3 * REPORT_S, exit=True)
        load, now = self._engine.load(), time.monotonic()
        tokens_now = load.prefilled_tokens if self._engine.info.encoder else load.generated_tokens
        then, tokens, rows = self._history[0] if self._history else (now, 0, 0)
        if not self._history or now - self._history[-1][0] >= REPORT_S:
            self._history.append((now, tokens_now, self._rows_ended))
        span_s = max(now - then, REPORT_S)
        self.rows_per_s = (self._rows_ended - rows) / span_s
        self.free_slots = self._engine.info.max_batch - load.running
        tokens_per_s = (tokens_now - tokens) / span_s
        self._recorder.load = {**asdict(load), "tokens_per_s": round(tokens_per_s, 1)}
