"""Decides which tokens run in each step. It holds no tensors and does no I/O."""

from collections import deque
from dataclasses import dataclass
from typing import Protocol

from promptmill.worker.engine.drafts import drafting_for
from promptmill.worker.engine.job import Chunk, Sequence

PREFILL_TOKENS = 256  # a step's prompt tokens: enough for full speed, few enough that streams do not stall
_BULK_SHARE = 4  # beside interactive sequences, bulk ones keep one part in this many of the slots and prompt tokens


class Memory(Protocol):
    """What the model remembers of each sequence, in units such as KV pages."""

    total: int

    @property
    def used(self) -> int: ...

    def expect(self, sequence: Sequence) -> None:
        """The sequence has begun to wait. What it has in common with others is worth keeping until `forget`."""

    def forget(self, sequence: Sequence) -> None: ...

    def begin_step(self) -> None:
        """All that was shared so far has been given to a step."""

    def resume(self, sequence: Sequence) -> int:
        """Gives the sequence what is cached of its tokens before `first_unread`, and returns how many."""

    def grow(self, sequence: Sequence, tokens: int, spare: int = 0) -> bool:
        """Makes room for the sequence's first `tokens`, if `spare` units then remain."""

    def is_outgrown(self, sequence: Sequence, tokens: int) -> bool:
        """Whether a text of `tokens` has to be computed again from its start, as a longer one may under LongRoPE."""

    def share(self, sequence: Sequence, tokens: int) -> None:
        """The coming step computes the sequence up to `tokens`, and other sequences may build on that."""

    def release(self, sequence: Sequence) -> None: ...

    def rest(self) -> None:
        """There is no work, so memory may go back to the system."""


class _Lane:
    def __init__(self) -> None:
        self.waiting: deque[Sequence] = deque()
        self.running: list[Sequence] = []  # oldest first. Those beyond the step's slots pause, and keep their memory.
        self.is_starved = False  # nothing runs, for want of memory

    def __len__(self) -> int:
        return len(self.waiting) + len(self.running)


@dataclass
class _Allowance:
    """What one lane may still put into a step."""

    slots: int
    prefill_tokens: int
    decoding: int = 0  # sequences that have their one token


class Scheduler:
    def __init__(self, memory: Memory, max_batch: int, depth: int, most_drafting: int) -> None:
        """The `max_batch` slots are shared by the `depth` steps that may be in flight at once."""
        self.preemptions = self._steps = 0
        self._depth = depth
        self._most_drafting = most_drafting
        self._memory = memory
        self._max_batch = max_batch
        self._interactive, self._bulk = _Lane(), _Lane()
        self._bulk_sits_out = False

    @property
    def running(self) -> int:
        return len(self._interactive.running) + len(self._bulk.running)

    @property
    def waiting(self) -> int:
        return len(self._interactive.waiting) + len(self._bulk.waiting)

    def add(self, sequence: Sequence, first: bool = False) -> None:
        self._memory.expect(sequence)
        waiting = self._lane_of(sequence).waiting
        waiting.insert(0 if first else len(waiting), sequence)

    def remove(self, sequence: Sequence) -> None:
        self._memory.forget(sequence)
        lane = self._lane_of(sequence)
        if sequence in lane.running:
            lane.running.remove(sequence)
            self._release(sequence)
        elif sequence in lane.waiting:
            lane.waiting.remove(sequence)

    def schedule(self) -> list[Chunk]:
        self._steps += 1
        self._memory.begin_step()
        chunks: list[Chunk] = []
        slots_taken, bulk_tokens = 0, PREFILL_TOKENS
        if self._interactive:
            bulk_slots = min(len(self._bulk), self._max_batch // _BULK_SHARE or self._steps % 2)
            bulk_tokens = PREFILL_TOKENS // _BULK_SHARE if self._bulk else 0
            allowance = _Allowance(self._max_batch - bulk_slots, PREFILL_TOKENS - bulk_tokens)
            slots_taken = self._fill(chunks, self._interactive, allowance)
        # A first token comes sooner from a step without the bulk sequences. They never sit out two steps running.
        starts_answer = any(chunk.end == chunk.sequence.job.usage.prompt_tokens for chunk in chunks)
        self._bulk_sits_out = starts_answer and not self._bulk_sits_out
        if not self._bulk_sits_out:
            self._fill(chunks, self._bulk, _Allowance(self._max_batch - slots_taken, bulk_tokens))
        if self.running <= self._most_drafting:
            for chunk in chunks:
                self._add_drafts(chunk)
        return chunks

    def keep_drafts(self, sequence: Sequence, accepted: int) -> None:
        sequence.computed += accepted

    def rewind(self, sequence: Sequence, tokens: int) -> None:
        """Drops the last tokens. Like a preempted sequence, it goes on from what the cache has of the rest."""
        self.remove(sequence)
        del sequence.token_ids[-tokens:]
        sequence.page_keys.clear()
        self._lane_of(sequence).waiting.appendleft(sequence)

    def _lane_of(self, sequence: Sequence) -> _Lane:
        return self._interactive if sequence.job.task.interactive else self._bulk

    def _fill(self, chunks: list[Chunk], lane: _Lane, allowance: _Allowance) -> int:
        """Returns the slots taken, also by sequences that are in another step."""
        index = taken = 0
        while taken < allowance.slots and (index < len(lane.running) or self._admit(lane, allowance)):
            sequence = lane.running[index]
            index += 1
            tokens = self._size(sequence, lane, allowance)
            if tokens:
                if (chunk := self._reserve(sequence, tokens)) is None:
                    break
                chunks.append(chunk)
            taken += tokens != 0
        return taken

    def _size(self, sequence: Sequence, lane: _Lane, allowance: _Allowance) -> int | None:
        """The tokens that the sequence runs in this step, or None if it holds a slot for another step."""
        unread = len(sequence.token_ids) - sequence.computed
        step_is_full = allowance.decoding * self._depth >= min(allowance.slots, len(lane.running))  # an even share
        if sequence.awaited or (unread == 1 and step_is_full):
            return None
        if unread > 1:
            unread = min(unread, allowance.prefill_tokens)
            allowance.prefill_tokens -= unread
        else:
            allowance.decoding += 1
        return unread

    def _admit(self, lane: _Lane, allowance: _Allowance) -> bool:
        """Reserves room for the whole prompt, and leaves the running sequences a unit each to grow into."""
        if not lane.waiting or not allowance.prefill_tokens:
            return False
        sequence = lane.waiting[0]
        other = self._bulk if lane is self._interactive else self._interactive
        if other.is_starved and other.waiting and other.waiting[0].job.added_at < sequence.job.added_at:
            return False
        sequence.computed = self._memory.resume(sequence)
        while not self._memory.grow(sequence, len(sequence.token_ids), spare=self.running):
            if lane is self._bulk or len(self._bulk.running) <= 1:
                self._release(sequence)
                lane.is_starved = not lane.running
                return False
            self._preempt_newest(self._bulk)
        lane.is_starved = False
        lane.running.append(lane.waiting.popleft())
        return True

    def _reserve(self, sequence: Sequence, tokens: int) -> Chunk | None:
        """Without room, it preempts sequences that come later in the step, and at last the sequence itself."""
        chunk = Chunk(sequence, sequence.computed, sequence.computed + tokens, [])
        while not self._memory.grow(sequence, chunk.end):
            if self._memory.is_outgrown(sequence, chunk.end):
                self._send_back(sequence)
                return None
            if self._preempt_newest(self._bulk if self._bulk.running else self._interactive) is sequence:
                return None
        self._memory.share(sequence, chunk.end)
        sequence.computed = chunk.end
        return chunk

    def _preempt_newest(self, lane: _Lane) -> Sequence:
        self._send_back(sequence := lane.running[-1])
        self.preemptions += 1
        return sequence

    def _send_back(self, sequence: Sequence) -> None:
        lane = self._lane_of(sequence)
        lane.running.remove(sequence)
        self._release(sequence)
        lane.waiting.appendleft(sequence)

    def _release(self, sequence: Sequence) -> None:
        self._memory.release(sequence)
        sequence.computed, sequence.awaited = 0, None

    def _add_drafts(self, chunk: Chunk) -> None:
        sequence = chunk.sequence
        if sequence.drafter is not None and chunk.start == len(sequence.token_ids) - 1:
            draft_ids = sequence.drafter.propose(sequence.token_ids, sequence.tokens_left - 1)
            if self._memory.grow(sequence, chunk.end + len(draft_ids), spare=self.running):
                chunk.draft_ids = draft_ids


def most_step_tokens(max_batch: int, speculate: int | None) -> int:
    drafting = drafting_for(speculate)
    return PREFILL_TOKENS + max_batch + drafting.most_sequences * drafting.most_tokens
