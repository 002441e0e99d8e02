"""One attempt at one job, from the claim in SQL to its ending."""

import threading
import time
from datetime import UTC, datetime

from promptmill.core.outcomes import Choice, Completion, Outcome, VectorsOutcome, stored_outcome
from promptmill.core.records import EndState, Job, JobError, job_error
from promptmill.core.requests import BATCH_DATE, Request, read_request
from promptmill.ledger.columns import Encoded
from promptmill.ledger.transitions import CRASHES_BEFORE_RUNNING_ALONE, Ending
from promptmill.queueing.token_log import Addition
from promptmill.worker.engine.interface import Task

MOST_OUTCOME_BYTES = 200 * 2**20  # storing more could hold the write lock for longer than a lease
_TOO_LARGE = job_error(
    f"The answers and their log-probabilities take over {MOST_OUTCOME_BYTES // 2**20} MiB, which is too much to store."
    " Lower `logprobs`, `n` or `max_tokens`.",
    "result_too_large",
    "logprobs",
)


class Claim:
    def __init__(self, job: Job) -> None:
        self.job_id = job.id
        self.attempt = job.attempt
        self.batch_id = job.batch_id
        # The engine's name for it. A worker that lost its lease can claim a job again while the old attempt runs.
        self.key = f"{job.id}/{job.attempt}"
        self.interactive = job.batch_id is None
        self.must_run_alone = job.crashes >= CRASHES_BEFORE_RUNNING_ALONE
        self.admitted = threading.Event()  # has a slot, or will never need one
        self.ended = threading.Event()
        self.additions: list[Addition] = []
        self.additions_published = 0
        self._job = job
        self._created_s = time.monotonic() - max(0.0, (job.started_at or 0) - job.created_at)
        self._before_engine_s = 0.0

    def task(self) -> Task[Request]:
        request = read_request(self._job.request)
        created_at = datetime.fromtimestamp(self._job.created_at, UTC)
        today = created_at if self.interactive else datetime.fromisoformat(BATCH_DATE)
        return Task(self.key, request, self._job.seed, today, self.interactive)

    def enter_engine(self) -> None:
        self._before_engine_s = time.monotonic() - self._created_s

    def failure(self, error: JobError) -> Ending:
        return Ending(self.job_id, self.attempt, "failed", error=error)

    def ending(self, state: EndState, outcome: Outcome | None) -> Ending:
        if outcome is None:
            return Ending(self.job_id, self.attempt, state)
        stored = stored_outcome(outcome)
        if any(choice.logprobs for choice in _choices(outcome)):  # they can run to hundreds of megabytes
            stored = Encoded(stored)
            if len(stored.text) > MOST_OUTCOME_BYTES:
                return self.failure(_TOO_LARGE)
        vectors = outcome.vectors if isinstance(outcome, VectorsOutcome) else None
        return Ending(self.job_id, self.attempt, state, stored, self._timings(outcome), vectors=vectors)

    def _timings(self, outcome: Outcome) -> dict[str, float]:
        prefill_s, decode_s = outcome.timings.prefill_s, outcome.timings.decode_s
        queue_s = self._before_engine_s + outcome.timings.waiting_s
        tokens = outcome.usage.completion_tokens
        decoded = tokens - len(_choices(outcome))  # each choice's first token comes from the prefill
        tokens, span_s = (decoded, decode_s) if decoded > 0 else (tokens, prefill_s)
        if not isinstance(outcome, Completion):
            tokens = outcome.usage.prompt_tokens
        timings = {
            "queue_s": queue_s,
            "prefill_s": prefill_s,
            "first_token_s": queue_s + prefill_s,
            "decode_s": decode_s,
            "total_s": queue_s + prefill_s + decode_s,
            "tokens_per_s": tokens / span_s if span_s > 0 else 0.0,
        }
        return {name: round(value, 6) for name, value in timings.items()}


def _choices(outcome: Outcome) -> list[Choice]:
    return outcome.choices if isinstance(outcome, Completion) else []
