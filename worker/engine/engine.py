"""Continuous batching. A step is: schedule, run, sample, publish."""

import time
from collections import deque
from typing import cast

from promptmill.core.engine_settings import EngineSettings
from promptmill.core.model_types import wrong_model_type
from promptmill.core.outcomes import Outcome, RequestError
from promptmill.core.requests import JobRequest, Request
from promptmill.models.arithmetic import ARITHMETIC_REVISION
from promptmill.models.mapped_files import MappedFiles
from promptmill.models.source import ModelSource
from promptmill.models.text_format import TextFormat
from promptmill.worker.engine.answers.decisions.answer import WeighedAnswer
from promptmill.worker.engine.branches import Branch, Branches
from promptmill.worker.engine.drafts import drafting_for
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
from promptmill.worker.engine.job import ActiveJob, Chunk, Sequence
from promptmill.worker.engine.logprobs import describe
from promptmill.worker.engine.preparation import Preparer
from promptmill.worker.engine.prompt import PromptEncoder
from promptmill.worker.engine.runner import Runner
from promptmill.worker.engine.sampling import NO_TOKEN, Picks, SamplingPlan
from promptmill.worker.engine.scheduler import Scheduler


class LanguageEngine:
    """The `Engine` of a language model on this machine."""

    def __init__(self, runner: Runner, text: TextFormat, source: ModelSource, settings: EngineSettings) -> None:
        ops, drafting = runner.ops, drafting_for(_usable_speculation(runner, settings.speculate))
        self.info = EngineInfo(
            model=settings.model,
            commit=source.identity,
            tokenizer=text.digest,
            precision=ops.precision,
            kernel=ops.kernel,
            arithmetic_revision=ARITHMETIC_REVISION,
            threads=ops.threads,
            context_tokens=runner.context_tokens,
            max_batch=settings.max_batch,
            can_think=text.thinking.is_possible,
            thinks_by_default=text.thinking.is_default,
            notices=tuple(ops.notices),
        )
        self._runner = runner
        self._files = MappedFiles(source)
        self.text, self.vocabulary = text, text.vocabulary
        self._preparer = Preparer(PromptEncoder(text, runner.context_tokens), drafting.most_tokens)
        self._scheduler = Scheduler(runner.memory, settings.max_batch, runner.depth, drafting.most_sequences)
        self._branches = Branches(self._scheduler)
        self._in_flight: deque[list[Chunk]] = deque()
        self._jobs: dict[str, ActiveJob] = {}
        self._generated_tokens = self._prefilled_tokens = self._steps = 0
        self._idling = Idling(ops, settings.keep_warm)
        self._bulk_news_at = 0.0
        self.bulk_news_every_s = 0.0
        self._has_made_a_grammar = False

    @property
    def has_work(self) -> bool:
        return bool(self._jobs or self._in_flight)

    def holds_gil_to_prepare(self, task: Task[Request]) -> bool:
        """For the first grammar, llguidance indexes the whole vocabulary."""
        request = task.request
        if self._has_made_a_grammar or not isinstance(request, JobRequest):
            return False
        return bool(request.callable_tools) or request.constraint not in (None, "choices")

    def prepare(self, task: Task[Request]) -> ActiveJob:
        if not isinstance(task.request, JobRequest):
            raise wrong_model_type(self.info.model, None, task.request.kind)
        job = self._preparer.prepare(cast(Task, task))
        self._has_made_a_grammar |= self.holds_gil_to_prepare(task)
        return job

    def add(self, job: ActiveJob) -> None:
        job.added_at = time.monotonic()
        self._jobs[job.id] = job
        self._branches.add(job)

    def cancel(self, job_id: str) -> Outcome | None:
        job = self._jobs.get(job_id)
        return None if job is None else self._end(job)

    def step(self) -> list[Event]:
        events: list[Event] = []
        while len(self._in_flight) < self._runner.depth and (chunks := self._scheduler.schedule()):
            self._start(chunks, events)
        if self._in_flight:
            self._finish(self._in_flight.popleft(), events)
        self._files.require_unchanged()
        return events

    def load(self) -> EngineLoad:
        return EngineLoad(
            running=self._scheduler.running,
            waiting=self._scheduler.waiting,
            kv_pages_used=self._runner.memory.used,
            kv_pages_total=self._runner.memory.total,
            generated_tokens=self._generated_tokens,
            prefilled_tokens=self._prefilled_tokens,
            preemptions=self._scheduler.preemptions,
            steps=self._steps,
        )

    def idle(self, makes_room: bool = False) -> None:
        self._runner.check()
        self._files.require_unchanged()
        self._runner.memory.rest()
        self._idling.rest(makes_room)

    def shared_tokenizer(self) -> SharedTokenizer:
        return SharedTokenizer(self.vocabulary.tokenizer.to_str(), self.text.tokenizer_info)

    def close(self) -> None:
        for job in list(self._jobs.values()):
            self._end(job)
        self._runner.close()

    def _start(self, chunks: list[Chunk], events: list[Event]) -> None:
        plan = SamplingPlan()
        for chunk in chunks:
            self._plan(chunk, plan, events)
        self._runner.start(chunks, plan)
        self._in_flight.append(chunks)
        self._steps += 1

    def _finish(self, chunks: list[Chunk], events: list[Event]) -> None:
        picks, first_pick, now = self._runner.finish(), 0, time.monotonic()
        if tells_all := now >= self._bulk_news_at:
            self._bulk_news_at = now + self.bulk_news_every_s
        for chunk in chunks:
            sequence = chunk.sequence
            if sequence.awaited is chunk:  # and not ended or preempted since the step started
                sequence.awaited = None
                try:
                    self._publish(chunk, picks, first_pick, tells_all, events)
                except RequestError as error:
                    self._end(sequence.job)
                    events.append(Failed(sequence.job.id, error))
            first_pick += chunk.logit_count

    def _plan(self, chunk: Chunk, plan: SamplingPlan, events: list[Event]) -> None:
        sequence, job = chunk.sequence, chunk.sequence.job
        if job.started_at is None:
            job.started_at = time.monotonic()
            job.usage.cached_tokens = chunk.start
            events.append(Started(job.id))
        if chunk.start < sequence.prompt_tokens:
            self._prefilled_tokens += min(chunk.end, sequence.prompt_tokens) - chunk.start
        draws_before = len(plan.draws)
        if isinstance(sequence, Branch):
            sequence.plan(chunk, plan)
        else:
            if job.prompt_logprobs is not None:
                for token_id in sequence.token_ids[sequence.first_unread + 1 : chunk.end + 1]:
                    plan.add_known(token_id, job.task.request.logprobs or 0)
            if chunk.end == len(sequence.token_ids):
                sequence.sampler.plan(plan, chunk.draft_ids)
        chunk.logit_count = len(plan.draws) - draws_before
        sequence.awaited = chunk if chunk.logit_count else None

    def _publish(self, chunk: Chunk, picks: Picks, pick: int, tells_all: bool, events: list[Event]) -> None:
        sequence, job = chunk.sequence, chunk.sequence.job
        if isinstance(sequence, Branch):
            sequence.read(chunk, picks, pick)
        elif job.prompt_logprobs is not None:
            for token_id in sequence.token_ids[sequence.first_unread + 1 : chunk.end + 1]:
                job.prompt_logprobs.append(describe(self.vocabulary, token_id, picks.reports[pick]))
                pick += 1
        if chunk.end < len(sequence.token_ids):
            return
        job.first_token_at = job.first_token_at or time.monotonic()
        if isinstance(sequence, Branch):
            self._branches.end(sequence)
        elif isinstance(sequence.answer, WeighedAnswer) and not _reasons_on(sequence, picks.require_token(pick)):
            self._branches.weigh(sequence)
        else:
            self._accept(chunk, picks, pick)
        if (tells_all or job.task.interactive or sequence.answer.finish_reason) and (news := sequence.take_news()):
            events.append(news)
        if sequence.answer.finish_reason:
            self._scheduler.remove(sequence)
            if all(sibling.answer.finish_reason for sibling in job.sequences):
                events.append(Finished(job.id, self._end(job)))

    def _accept(self, chunk: Chunk, picks: Picks, pick: int) -> None:
        """Takes the next token, and one more for each draft that the sampler picked anyway."""
        sequence, reasoning, accepted = chunk.sequence, chunk.sequence.reasoning, 0
        stage = reasoning.stage if reasoning else None
        for draft_id in (*chunk.draft_ids, NO_TOKEN):
            token_id, report = picks.require_token(pick + accepted), picks.reports.get(pick + accepted)
            sequence.add(token_id, report and describe(self.vocabulary, token_id, report))
            if token_id != draft_id or sequence.answer.finish_reason or (reasoning and not reasoning.keeps_mask(stage)):
                break
            accepted += 1
        self._generated_tokens += 1 + accepted + (sequence.add_forced() if sequence.may_be_forced else 0)
        if sequence.answer.taken_back:
            self._scheduler.rewind(sequence, sequence.answer.taken_back)
            sequence.answer.taken_back = 0
        if sequence.drafter is not None and chunk.draft_ids:
            self._scheduler.keep_drafts(sequence, accepted)
            sequence.drafter.learn(len(chunk.draft_ids), accepted)
            sequence.job.usage.draft_tokens_proposed += len(chunk.draft_ids)
            sequence.job.usage.draft_tokens_accepted += accepted

    def _end(self, job: ActiveJob) -> Outcome:
        del self._jobs[job.id]
        self._branches.drop(job)
        for sequence in job.sequences:
            self._scheduler.remove(sequence)
        outcome = job.outcome()
        job.sequences = []  # they point back at the job, which would leave both to the cycle collector
        return outcome


def _reasons_on(sequence: Sequence, token_id: int) -> bool:
    return sequence.reasoning is not None and sequence.reasoning.takes(token_id)


def _usable_speculation(runner: Runner, speculate: int | None) -> int | None:
    if speculate and not runner.takes_drafts:
        runner.ops.notices.append("PROMPTMILL_SPECULATE has no effect on this model, whose state cannot be wound back.")
    # Drafts are unasked for only where they are cheap and change no token.
    is_unsuited = runner.ops.precision == "fp32" or "plain" in runner.ops.kernel.split("+")
    return speculate if runner.takes_drafts and not (speculate is None and is_unsuited) else 0
