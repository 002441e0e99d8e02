"""An encoder behind a worker. A step reads a fixed number of tokens: part of a large job, or many small ones."""

import time
from collections import deque

from promptmill.core.engine_settings import EngineSettings
from promptmill.core.model_types import suits, wrong_model_type
from promptmill.core.outcomes import RequestError
from promptmill.core.records import EncoderInfo
from promptmill.core.requests import JobRequest, Request
from promptmill.models.arithmetic import ARITHMETIC_REVISION
from promptmill.models.encoders.encoder import Encoder
from promptmill.models.encoders.tokens import Tokens
from promptmill.models.mapped_files import MappedFiles
from promptmill.models.source import ModelSource
from promptmill.worker.engine.encoding.job import EncoderJob
from promptmill.worker.engine.idling import Idling
from promptmill.worker.engine.interface import (
    EngineInfo,
    EngineLoad,
    Event,
    Failed,
    Finished,
    SharedTokenizer,
    Started,
    Task,
)

# About a fifth of a second. A longer step gains no speed, and an interactive job or a cancel waits for it.
_STEP_MULTIPLY_ADDS_PER_THREAD = 25 * 10**9
_FEWEST_STEP_TOKENS, _MOST_STEP_TOKENS = 512, 16384
_INTERACTIVE_STEPS_PER_BULK = 3  # of full ones, so that a flood of single jobs leaves batches a share


class EncoderEngine:
    def __init__(self, encoder: Encoder, source: ModelSource, settings: EngineSettings) -> None:
        self._labels = ["score"] if encoder.task == "score" else list(encoder.labels)
        described = EncoderInfo(task="scores", dimensions=0, labels=self._labels)
        if encoder.task == "embed":
            described = EncoderInfo(task="vectors", dimensions=encoder.dimensions, labels=[])
        self.info = EngineInfo(
            model=settings.model,
            commit=source.identity,
            tokenizer="own",  # no other can be chosen, so the commit covers it
            precision=encoder.precision,
            kernel=encoder.kernel,
            arithmetic_revision=ARITHMETIC_REVISION,
            threads=encoder.ops.threads,
            context_tokens=encoder.max_tokens,
            max_batch=1,  # its one slot is the step
            can_think=False,
            thinks_by_default=False,
            notices=tuple(encoder.notices),
            encoder=described,
        )
        self.bulk_news_every_s = 0.0  # it has no text to tell of
        step_tokens = _STEP_MULTIPLY_ADDS_PER_THREAD * encoder.ops.threads // encoder.multiply_adds_per_token
        self.step_tokens = min(max(step_tokens, _FEWEST_STEP_TOKENS), _MOST_STEP_TOKENS)
        self._encoder = encoder
        self._files = MappedFiles(source)
        self._idling = Idling(encoder.ops, settings.keep_warm)
        self._interactive: deque[EncoderJob] = deque()
        self._bulk: deque[EncoderJob] = deque()
        self._tokens_since_bulk = 0
        self._tokens = self._texts = self._steps = 0

    @property
    def has_work(self) -> bool:
        return bool(self._interactive or self._bulk)

    def holds_gil_to_prepare(self, task: Task[Request]) -> bool:
        return False

    def prepare(self, task: Task[Request]) -> EncoderJob:
        request, model = task.request, self.info.model
        if isinstance(request, JobRequest) or not suits(self.info.encoder, request.kind):
            raise wrong_model_type(model, self.info.encoder, request.kind)
        if request.kind == "vectors" and request.dimensions not in (None, self._encoder.dimensions):
            message = f"The vectors of {model} have {self._encoder.dimensions} dimensions. Leave `dimensions` out."
            raise RequestError(message, param="dimensions", code="unsupported_parameter")
        return EncoderJob(task.job_id, request, self._encoder, task.interactive)

    def add(self, job: EncoderJob) -> None:
        job.added_at = time.monotonic()
        (self._interactive if job.interactive else self._bulk).append(job)

    def cancel(self, job_id: str) -> None:
        self._interactive = deque(job for job in self._interactive if job.id != job_id)
        self._bulk = deque(job for job in self._bulk if job.id != job_id)

    def step(self) -> list[Event]:
        shares, now = self._schedule(), time.monotonic()
        results = self._encoder.run([sequence for _, own in shares for sequence in own])
        self._files.require_unchanged()
        events: list[Event] = []
        for job, own in shares:
            if job.started_at is None:
                job.started_at = now
                events.append(Started(job.id))
            job.record(results[: len(own)])
            results = results[len(own) :]
            if not job.has_sequences_left:
                events.append(self._end(job))
        self._steps += 1
        return events

    def load(self) -> EngineLoad:
        return EngineLoad(
            running=int(self.has_work),
            waiting=max(0, len(self._interactive) + len(self._bulk) - 1),
            prefilled_tokens=self._tokens,
            encoded_texts=self._texts,
            steps=self._steps,
        )

    def idle(self, makes_room: bool = False) -> None:
        self._files.require_unchanged()
        self._idling.rest(makes_room)

    def shared_tokenizer(self) -> SharedTokenizer:
        return SharedTokenizer(self._encoder.tokenizer.to_str(), {})

    def close(self) -> None:
        self._interactive.clear()
        self._bulk.clear()

    def _schedule(self) -> list[tuple[EncoderJob, list[Tokens]]]:
        """A step has one lane's jobs alone, so a short query does not wait for a full step's work beside it."""
        is_bulk_due = self._tokens_since_bulk >= _INTERACTIVE_STEPS_PER_BULK * self.step_tokens
        lane = self._bulk if not self._interactive or (self._bulk and is_bulk_due) else self._interactive
        shares, tokens = [], 0
        while lane and tokens < self.step_tokens:
            job = lane.popleft()
            shares.append((job, own := job.take(self.step_tokens - tokens)))
            tokens += sum(map(len, own))
            if job.has_sequences_left:  # a large interactive job lets the others go first
                lane.append(job) if job.interactive else lane.appendleft(job)
        self._tokens += tokens
        self._tokens_since_bulk = self._tokens_since_bulk + tokens if self._bulk and lane is not self._bulk else 0
        return shares

    def _end(self, job: EncoderJob) -> Event:
        try:
            outcome = job.outcome(self._labels)
        except RequestError as error:
            return Failed(job.id, error)
        self._texts += len(outcome.tokens) - len(outcome.errors)
        return Finished(job.id, outcome)
