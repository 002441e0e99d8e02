"""A job inside the engine. Each of its `n` choices, or of its questions, is a sequence."""

import time
from dataclasses import dataclass

from promptmill.core.outcomes import Choice, DecisionOutcome, EngineTimings, Outcome, TextOutcome, TokenLogprob, Usage
from promptmill.worker.engine.answers.reasoning import Reasoning
from promptmill.worker.engine.answers.text import Answer
from promptmill.worker.engine.drafts import Drafter
from promptmill.worker.engine.interface import Delta, Task
from promptmill.worker.engine.prompt import Prompt
from promptmill.worker.engine.sampler import Sampler

_MOST_FORCED_TOKENS = 32  # in a step, as checking them holds up the whole batch


class ActiveJob:
    def __init__(self, task: Task, prompt: Prompt, prompt_text: str | None) -> None:
        self.id = task.job_id
        self.task = task
        self.prompt = prompt
        self.sequences: list[Sequence] = []
        self.usage = Usage(prompt_tokens=len(prompt.token_ids), truncated_tokens=prompt.truncated_tokens)
        self.prompt_logprobs: list[TokenLogprob] | None = None
        self.added_at = time.monotonic()
        self.started_at: float | None = None
        self.first_token_at: float | None = None
        self._prompt_text = prompt_text

    def outcome(self) -> Outcome:
        now = time.monotonic()
        started_at, first_token_at = self.started_at or now, self.first_token_at or now
        timings = EngineTimings(started_at - self.added_at, first_token_at - started_at, now - first_token_at)
        choices = [sequence.as_choice() for sequence in self.sequences]
        self.usage.completion_tokens = sum(len(choice.token_ids) for choice in choices)
        self.usage.reasoning_tokens = sum(own.reasoning.thought_tokens for own in self.sequences if own.reasoning)
        prompt_ids = self.prompt.token_ids if self.task.request.return_prompt_ids else None
        kind = DecisionOutcome if self.task.request.questions else TextOutcome
        return kind(choices, self.usage, timings, self._prompt_text, self.prompt_logprobs, prompt_ids)


class Sequence:
    def __init__(
        self,
        job: ActiveJob,
        choice: int,
        token_ids: list[int],
        answer: Answer,
        sampler: Sampler,
        drafter: Drafter | None,
    ) -> None:
        self.job = job
        self.choice = choice
        self.reasoning: Reasoning | None = None  # what may come before the answer
        self.answer = answer
        self.max_tokens = answer.max_tokens  # of both
        self.sampler = sampler
        self.drafter = drafter
        self.token_ids = token_ids  # the prompt, then what was generated
        self.prompt_tokens = len(token_ids)
        self.fork_at = 0  # how many of them another sequence ended with, which this one goes on from
        self.is_forked = False  # others will go on from its end
        self.computed = 0  # how many of them the model's memory holds. Only the scheduler writes it.
        self.page_keys: list[bytes] = []  # content hashes of the full pages, as far as they were needed
        self.awaited: Chunk | None = None  # the chunk in flight whose logits it needs before it can go on

    @property
    def first_unread(self) -> int:
        """The first position whose logits are still needed: the last, unless the prompt is being scored."""
        scored = self.job.prompt_logprobs
        if scored is not None and self.choice == 0 and len(scored) < len(self.job.prompt.token_ids):
            return len(scored) - 1
        return len(self.token_ids) - 1

    @property
    def tokens_left(self) -> int:
        return self.prompt_tokens + self.max_tokens - len(self.token_ids)

    @property
    def writing(self) -> Reasoning | Answer:
        """The part that takes the next token."""
        return self.reasoning if self.reasoning and not self.reasoning.is_over else self.answer

    @property
    def may_be_forced(self) -> bool:
        return self.reasoning is not None or type(self.answer) is not Answer

    def add(self, token_id: int, logprob: TokenLogprob | None) -> None:
        self.token_ids.append(token_id)
        self.sampler.advance(token_id)
        if self.reasoning is None:
            self.answer.add(token_id, logprob)
        else:
            self.writing.add(token_id, logprob)
            if self.reasoning.was_left_out:  # as most are, and every later token is then quicker
                self.reasoning = None

    def add_forced(self) -> int:
        """Adds the tokens that a grammar leaves no choice of, and returns how many. They run as one chunk."""
        for count in range(_MOST_FORCED_TOKENS):
            if self.answer.finish_reason or self.answer.taken_back or (token_id := self.sampler.forced_token()) is None:
                return count
            self.add(token_id, None)
        return _MOST_FORCED_TOKENS

    def take_news(self) -> Delta | None:
        reasoning, earlier_logprobs = self.reasoning.take_news() if self.reasoning else ("", [])
        text, logprobs = self.answer.take_news()
        if earlier_logprobs:
            logprobs = earlier_logprobs + (logprobs or [])
        news = (text, logprobs, reasoning, self.answer.take_calls())
        return Delta(self.job.id, self.choice, *news) if any(news) else None

    def as_choice(self) -> Choice:
        choice = self.answer.as_choice()
        return self.reasoning.before(choice) if self.reasoning else choice


@dataclass(slots=True)
class Chunk:
    """The tokens that one sequence runs in a step: token_ids[start:end], then its drafts."""

    sequence: Sequence
    start: int
    end: int
    draft_ids: list[int]
    logit_count: int = 0  # how many of the last tokens need logits
