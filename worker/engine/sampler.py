"""One sequence's sampling settings, and its entries in a step's sampling plan."""

import hashlib
from typing import TypeVar

import numpy as np

from promptmill.core.requests import Sampling
from promptmill.models.text_format import SamplingDefaults
from promptmill.worker.engine.answers.reasoning import Reasoning
from promptmill.worker.engine.answers.text import Answer, sole_token
from promptmill.worker.engine.penalties import Penalties
from promptmill.worker.engine.sampling import NO_MASK, NO_TOKEN, Edit, SamplingPlan, Wanted

_COLDEST, _HOTTEST = 1e-6, 1e30  # beyond these, float32 overflows
_Number = TypeVar("_Number", int, float)


class Sampler:
    def __init__(
        self,
        request: Sampling,
        defaults: SamplingDefaults,
        seed: int,
        choice: int,
        prompt_ids: list[int],
        answer: Answer,
        reasoning: Reasoning | None,
    ) -> None:
        self._settings = (
            max(0, _or_default(request.top_k, defaults.top_k)),
            temperature_of(request, defaults),
            _or_default(request.top_p, defaults.top_p),
            _or_default(request.min_p, defaults.min_p),
        )
        self._stream = random_stream(seed, choice)
        self._generated = 0
        self._answer = answer
        self._reasoning = reasoning
        self._min_tokens = request.min_tokens
        self._wanted = None if request.logprobs is None else Wanted(request.logprobs)
        repetition = _or_default(request.repetition_penalty, defaults.repetition_penalty)
        self._penalties = (
            Penalties(request, repetition, prompt_ids) if Penalties.are_needed(request, repetition) else None
        )
        bias = request.logit_bias or {}
        self._bias = (
            Edit(np.array([*map(int, bias)], np.intp), np.array([*bias.values()], np.float32)) if bias else None
        )
        self._no_end = _ruling_out(answer.end_token_ids)
        self._suppressed = _ruling_out(defaults.suppressed_ids)
        self._suppressed_first = _ruling_out(defaults.suppressed_ids | defaults.suppressed_first_ids)
        self._mask: bytes | None = None  # for the next token, once it is known
        self._is_plain = False  # no later draw has an edit, a mask or a report

    def forced_token(self) -> int | None:
        """The next token, if it needs no logits: a mask allows no other, and its log-probability is not wanted."""
        if self._wanted is not None or (mask := self._allowed_tokens()) is None:
            return None
        token_id = sole_token(mask)
        return None if token_id in self._answer.end_token_ids and self._must_go_on(self._generated) else token_id

    def advance(self, token_id: int) -> None:
        self._generated += 1
        self._mask = None
        if self._penalties is not None:
            self._penalties = self._penalties.after(token_id)

    def plan(self, plan: SamplingPlan, draft_ids: list[int]) -> None:
        """Adds a draw for the next token, and one for the token after each draft."""
        if self._is_plain and not draft_ids:
            plan.draws.append((self._stream, self._generated, *self._settings, NO_MASK, NO_TOKEN))
            return
        penalties = self._penalties
        self._is_plain = (
            type(self._answer) is Answer
            and (self._reasoning is None or self._reasoning.is_over)
            and not (self._bias or penalties or self._wanted or self._generated < self._min_tokens)
            and not len(self._suppressed.token_ids)
        )
        self._plan_draw(plan, self._generated, penalties)
        for generated, draft_id in enumerate(draft_ids, self._generated + 1):
            penalties = penalties and penalties.after(draft_id)
            self._plan_draw(plan, generated, penalties)

    def _plan_draw(self, plan: SamplingPlan, generated: int, penalties: Penalties | None) -> None:
        row, mask = len(plan.draws), NO_MASK
        if self._bias is not None:
            plan.edits.append((row, self._bias))
        if penalties is not None:
            plan.edits.append((row, penalties.edit()))
        if self._must_go_on(generated):
            plan.edits.append((row, self._no_end))
        if (allowed := self._allowed_tokens()) is not None:
            mask = len(plan.masks)
            plan.masks.append(allowed)
        suppressed = self._suppressed if generated else self._suppressed_first
        if len(suppressed.token_ids) and (allowed is None or sole_token(allowed) is None):
            plan.edits.append((row, suppressed))
        if self._wanted is not None:
            plan.wanted[row] = self._wanted
        plan.draws.append((self._stream, generated, *self._settings, mask, NO_TOKEN))

    def _must_go_on(self, generated: int) -> bool:
        return generated < self._min_tokens or (self._reasoning is not None and self._reasoning.must_go_on)

    def _allowed_tokens(self) -> bytes | None:
        if self._mask is None:
            writing = self._reasoning if self._reasoning and not self._reasoning.is_over else self._answer
            self._mask = writing.allowed_tokens()
        return self._mask


def temperature_of(request: Sampling, defaults: SamplingDefaults) -> float:
    temperature = _or_default(request.temperature, defaults.temperature)
    return 0.0 if temperature < _COLDEST else min(temperature, _HOTTEST)


def random_stream(seed: int, choice: int) -> int:
    return int.from_bytes(hashlib.blake2b(f"{seed}/{choice}".encode(), digest_size=8).digest())


def _ruling_out(token_ids: frozenset[int]) -> Edit:
    return Edit(np.array(sorted(token_ids), np.intp), -np.inf)


def _or_default(value: _Number | None, default: _Number) -> _Number:
    return default if value is None else value
