"""Decides which tokens run in each step. It holds no tensors and does no I/O."""

from collections import deque
from typing import Protocol

from promptmill.worker.engine.job import Chunk, Row

PREFILL_TOKENS = 256  # a step's prompt tokens: enough for full speed, few enough that streams do not stall
_BULK_SHARE = 4  # while interactive rows run, bulk rows keep one part in this many of the slots and prompt tokens
_MOST_DRAFTING_ROWS = 4  # a larger batch is bound by arithmetic, so drafts would not be free


class Memory(Protocol):
    """What the model remembers of each row, in units such as KV pages."""

    total: int

    @property
    def used(self) -> int: ...

    def resume(self, row: Row) -> None:
        """Gives the row what is cached of its tokens before `first_unread`, and sets `computed`."""

    def grow(self, row: Row, tokens: int, spare: int = 0) -> bool:
        """Makes room for the row's first `tokens`, if `spare` units then remain."""

    def share(self, row: Row, tokens: int) -> None:
        """The coming step computes the row up to `tokens`, and other rows may build on that."""

    def release(self, row: Row) -> None:
        """Takes everything back, and sets `computed` to 0."""


class _Lane:
    def __init__(self) -> None:
        self.waiting: deque[Row] = deque()
        self.running: list[Row] = []  # oldest first. Those beyond the step's slots pause, and keep their memory.
        self.is_starved = False  # nothing runs, for want of memory

    def __len__(self) -> int:
        return len(self.waiting) + len(self.running)


class Scheduler:
    def __init__(self, memory: Memory, max_batch: int, depth: int) -> None:
        """The `max_batch` slots are shared by the `depth` steps that may be in flight at once."""
        self.preemptions = self._turns = 0
        self._depth = depth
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

    def add(self, row: Row) -> None:
        self._lane_of(row).waiting.append(row)

    def remove(self, row: Row) -> None:
        lane = self._lane_of(row)
        if row in lane.running:
            lane.running.remove(row)
            self._release(row)
        elif row in lane.waiting:
            lane.waiting.remove(row)

    def schedule(self) -> list[Chunk]:
        self._turns += 1
        chunks: list[Chunk] = []
        slots_taken, bulk_tokens = 0, PREFILL_TOKENS
        if self._interactive:
            bulk_slots = min(len(self._bulk), self._max_batch // _BULK_SHARE or self._turns % 2)
            bulk_tokens = PREFILL_TOKENS // _BULK_SHARE if self._bulk else 0
            slots = self._max_batch - bulk_slots
            slots_taken = self._fill(chunks, self._interactive, slots, PREFILL_TOKENS - bulk_tokens)
        # A first token comes sooner from a step without the bulk rows. They never sit out two steps running.
        starts_answer = any(chunk.end == chunk.row.job.usage.prompt_tokens for chunk in chunks)
        self._bulk_sits_out = starts_answer and not self._bulk_sits_out
        if not self._bulk_sits_out:
            self._fill(chunks, self._bulk, self._max_batch - slots_taken, bulk_tokens)
        if len(chunks) <= _MOST_DRAFTING_ROWS:
            for chunk in chunks:
                self._add_drafts(chunk)
        return chunks

    def _lane_of(self, row: Row) -> _Lane:
        return self._interactive if row.job.task.interactive else self._bulk

    def _fill(self, chunks: list[Chunk], lane: _Lane, slots: int, prefill_tokens: int) -> int:
        """Returns the slots taken, also by rows that are in another step."""
        index = taken = decoding = 0
        while taken < slots and (index < len(lane.running) or (prefill_tokens and self._admit(lane))):
            row = lane.running[index]
            index += 1
            start, end = row.computed, len(row.token_ids)
            step_is_full = decoding * self._depth >= min(slots, len(lane.running))  # steps in flight share evenly
            if row.awaited or (end - start == 1 and step_is_full):
                taken += 1
                continue
            if end - start > 1:
                end = min(end, start + prefill_tokens)
                prefill_tokens -= end - start
            else:
                decoding += 1
            if not self._memory.grow(row, end) and not self._make_room(row, end):
                break
            if end > start:
                self._memory.share(row, end)
                row.computed = end
                chunks.append(Chunk(row, start, end, []))
                taken += 1
        return taken

    def _admit(self, lane: _Lane) -> bool:
        """Reserves room for the whole prompt, and leaves the running rows a unit each to grow into."""
        if not lane.waiting:
            return False
        row = lane.waiting[0]
        other = self._bulk if lane is self._interactive else self._interactive
        if other.is_starved and other.waiting and other.waiting[0].job.added_at < row.job.added_at:
            return False
        self._memory.resume(row)
        while not self._memory.grow(row, len(row.token_ids), spare=self.running):
            if lane is self._bulk or len(self._bulk.running) <= 1:
                self._memory.release(row)
                lane.is_starved = not lane.running
                return False
            self._preempt_newest(self._bulk)
        lane.is_starved = False
        lane.running.append(lane.waiting.popleft())
        return True

    def _make_room(self, row: Row, tokens: int) -> bool:
        """Preempts rows that come later in the step, and at last the row itself."""
        while not self._memory.grow(row, tokens):
            if self._preempt_newest(self._bulk if self._bulk.running else self._interactive) is row:
                return False
        return True

    def _preempt_newest(self, lane: _Lane) -> Row:
        row = lane.running.pop()
        self._release(row)
        lane.waiting.appendleft(row)
        self.preemptions += 1
        return row

    def _release(self, row: Row) -> None:
        self._memory.release(row)
        row.awaited = None

    def _add_drafts(self, chunk: Chunk) -> None:
        row = chunk.row
        if row.drafter is not None and chunk.start == len(row.token_ids) - 1:
            draft_ids = row.drafter.propose(row.token_ids, row.tokens_left - 1)
            if self._memory.grow(row, chunk.end + len(draft_ids), spare=self.running):
                chunk.draft_ids = draft_ids


def most_step_tokens(max_batch: int, draft_tokens: int) -> int:
    return PREFILL_TOKENS + max_batch + _MOST_DRAFTING_ROWS * draft_tokens
