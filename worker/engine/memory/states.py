"""Holds the states of a model that has no KV pages, and keeps some for sequences that begin with the same tokens."""

import time
from array import array
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from promptmill.models.architectures.base import Stateful
from promptmill.worker.engine.job import Sequence
from promptmill.worker.engine.memory.pages import GIVE_BACK_AFTER_S, READY_BYTES

PAGE_BYTES = 4096  # the unit in which the scheduler and the metrics count states
_MOST_KEPT = 1024  # each lookup goes through them all
_SHORTEST_COMMON_PREFIX = 16  # a shorter one saves less than the extra pass costs


@dataclass
class Held:
    state: Any = None
    tokens: int = 0  # how many of the sequence's tokens the state has read
    pages: int = 0
    keep_at: set[int] = field(default_factory=set)  # token counts at which other sequences may want the state


class StatePool:
    def __init__(self, total: int, model: Stateful) -> None:
        self.total = total
        self.used = 0
        self.held: dict[Sequence, Held] = {}
        self._model = model
        self._kept: OrderedDict[bytes, Held] = OrderedDict()  # by the tokens read, least recently used first
        self._kept_pages = 0
        self._last_prompt: list[int] = []
        self._last_used_at = 0.0

    def pages_for(self, tokens: int) -> int:
        return -(-self._model.state_bytes(tokens) // PAGE_BYTES)

    def expect(self, sequence: Sequence) -> None:
        return

    def forget(self, sequence: Sequence) -> None:
        return

    def is_outgrown(self, sequence: Sequence, tokens: int) -> bool:
        return False

    def rest(self) -> None:
        if time.monotonic() - self._last_used_at > GIVE_BACK_AFTER_S:
            self._evict_beyond(READY_BYTES // PAGE_BYTES)

    def begin_step(self) -> None:
        return

    def resume(self, sequence: Sequence) -> int:
        held = self.held[sequence] = Held()
        if not (self._model.shares_states or sequence.fork_at):
            return 0
        skippable = _key(sequence, sequence.first_unread)
        if key := max(filter(skippable.startswith, self._kept), key=len, default=None):
            self._kept.move_to_end(key)
            held.state, held.tokens = self._kept[key].state, self._kept[key].tokens
        if not self._model.shares_states:
            held.state = None if key is None else self._model.copy_state(held.state)
            held.tokens = 0 if held.state is None else held.tokens
            return held.tokens
        # A follow-up turn falls back on the prompt's end if the answer's text does not encode to the same tokens.
        prompt = sequence.job.prompt.token_ids
        held.keep_at.add(len(prompt))
        common = min(common_length(prompt, self._last_prompt), sequence.first_unread)
        if common >= held.tokens + _SHORTEST_COMMON_PREFIX:
            held.keep_at.add(common)
        return held.tokens

    def grow(self, sequence: Sequence, tokens: int, spare: int = 0) -> bool:
        held = self.held.setdefault(sequence, Held())
        missing = self.pages_for(tokens) - held.pages
        if missing <= 0:
            return True
        if self.used + missing + spare > self.total:
            return False
        held.pages += missing
        self.used += missing
        self._evict_beyond(self.total - self.used)
        return True

    def share(self, sequence: Sequence, tokens: int) -> None:
        """A state exists only after its step, so the prompt is merely noted, for the next sequence to compare with."""
        self._last_prompt = sequence.job.prompt.token_ids

    def advanced(self, sequence: Sequence, state: Any, tokens: int) -> None:
        held = self.held[sequence]
        held.state, held.tokens = state, tokens
        if tokens in held.keep_at:
            self._keep(sequence, held)

    def release(self, sequence: Sequence) -> None:
        held = self.held.pop(sequence)
        self.used -= held.pages
        self._last_used_at = time.monotonic()
        if (self._model.shares_states or sequence.is_forked) and held.tokens:
            self._keep(sequence, held)

    def _keep(self, sequence: Sequence, held: Held) -> None:
        key = _key(sequence, held.tokens)
        if key not in self._kept:
            self._kept[key] = Held(held.state, held.tokens, self.pages_for(held.tokens) + len(key) // PAGE_BYTES)
            self._kept_pages += self._kept[key].pages
            self._evict_beyond(self.total - self.used)

    def _evict_beyond(self, pages: int) -> None:
        while self._kept_pages > pages or len(self._kept) > _MOST_KEPT:
            self._kept_pages -= self._kept.popitem(last=False)[1].pages


def _key(sequence: Sequence, tokens: int) -> bytes:
    return array("i", sequence.token_ids[:tokens]).tobytes()


def common_length(a: list[int], b: list[int]) -> int:
    length = min(len(a), len(b))
    differing = np.flatnonzero(np.not_equal(a[:length], b[:length]))
    return int(differing[0]) if len(differing) else length
