"""What a transformer remembers of each sequence: KV pages, pages that a window leaves behind, and a recurrent state.

All three come out of one budget. Each is known by a hash of the tokens that made it, so a prefix is computed once.
"""

import time
from array import array
from bisect import bisect_right
from dataclasses import dataclass, field

from promptmill.models.ops.interface import PAGE_TOKENS, Ops
from promptmill.worker.engine.job import Sequence
from promptmill.worker.engine.memory.prefixes import NextPages, Partings, prefix_key
from promptmill.worker.engine.memory.slots import Budget, Slots
from promptmill.worker.engine.scheduler import PREFILL_TOKENS

READY_BYTES = 320 * 2**20  # stay in memory without work: about what a first batch of short prompts fills
GIVE_BACK_AFTER_S = 60
_OWN_TAIL_TOKENS = 32  # the end of a prompt is seldom shared, and is quick to compute again
_LONE_PROMPT_STATE_BYTES = 96 * 2**20
_MOST_WINDOWED_CONTEXT = 2**20  # memory does not bound a model whose layers all have a window
NO_SLOT = -1


@dataclass(slots=True)
class Table:
    """A sequence's pages in one arena, by position. Those before `first` have left the window."""

    kind: Slots
    window_tokens: int  # 0 sees every position
    slots: "array[int]" = field(default_factory=lambda: array("i"))
    first: int = 0

    def first_seen_from(self, position: int) -> int:
        return max(0, position + 1 - self.window_tokens) // PAGE_TOKENS if self.window_tokens else 0


@dataclass(slots=True)
class Held:
    tables: list[Table]
    is_long: bool  # such a text has other rotary angles, and so other keys and values
    tokens: int = 0  # that were found in the cache, or given to a step
    room_tokens: int = 0
    has_run: bool = False
    first_own_page: int = 0  # in which it parts from what was cached
    cached_pages: int = 0  # how far the pages that were found reached. A state may not have been there.
    state: int = NO_SLOT
    last_state: int = NO_SLOT  # where the state after `tokens` is
    borrowed: list[tuple[Slots, int]] = field(default_factory=list)  # what it starts from
    # For the coming step, which takes them.
    copies: list[tuple[int, int, int]] = field(default_factory=list)  # arena, source page, target page
    runs: list[tuple[int, int, int, int]] = field(default_factory=list)  # first and end position, source, target


class PagePool:
    def __init__(self, ops: Ops, total: int) -> None:
        """`total` and `used` count pages of every layer at once."""
        cache = ops.cache
        self.total = total
        self.held: dict[Sequence, Held] = {}
        self._unit_bytes = ops.page_bytes
        self._short_tokens = ops.angles.short_tokens
        arenas = ((cache.pages, 0), (cache.window_pages, cache.window_tokens))
        self._paged = [(Slots(arena), window_tokens) for arena, window_tokens in arenas if arena.slot_bytes]
        self._states = Slots(cache.states)
        self._budget = Budget(total * ops.page_bytes, [*(kind for kind, _ in self._paged), self._states])
        self._partings, self._next_pages = Partings(), NextPages()
        self._last_used_at: float | None = None

    @property
    def used(self) -> int:
        return -(-self._budget.held_bytes // self._unit_bytes)

    def most_tokens(self, limit: int) -> int:
        """The longest text up to `limit` that fits, alone."""
        lengths = range(1, min(limit, max(self.total * PAGE_TOKENS, _MOST_WINDOWED_CONTEXT)) + 1)
        return bisect_right(lengths, self._budget.total_bytes, key=self.bytes_for)

    def bytes_for(self, tokens: int) -> int:
        """The most that a sequence of this length holds of its own."""
        size_bytes = self._states.size_bytes
        for kind, window_tokens in self._paged:
            seen = min(tokens, window_tokens + PREFILL_TOKENS + PAGE_TOKENS) if window_tokens else tokens
            size_bytes += _pages(seen) * kind.size_bytes
        return size_bytes

    def expect(self, sequence: Sequence) -> None:
        if self._states.size_bytes:
            self._partings.add(sequence)

    def forget(self, sequence: Sequence) -> None:
        self._partings.remove(sequence)

    def begin_step(self) -> None:
        self._next_pages.begin_step()

    def resume(self, sequence: Sequence) -> int:
        held = self._begin(sequence)
        tokens, last_key = self._with_part_of_a_page(sequence, held, self._cached_tokens(sequence, held))
        held.tokens, held.first_own_page = tokens, tokens // PAGE_TOKENS
        for table in held.tables:
            table.first = table.first_seen_from(tokens)
            table.slots.extend([0] * table.first)
            for end in range((table.first + 1) * PAGE_TOKENS, tokens + 1, PAGE_TOKENS):
                table.slots.append(self._budget.hold(table.kind, _key(sequence, held, end)))
            if tokens % PAGE_TOKENS:
                held.borrowed.append((table.kind, self._budget.hold(table.kind, last_key)))
        if tokens and self._states.size_bytes:
            held.last_state = self._budget.hold(self._states, last_key)
            held.borrowed.append((self._states, held.last_state))
        return tokens

    def grow(self, sequence: Sequence, tokens: int, spare: int = 0) -> bool:
        held = self.held.get(sequence) or self._begin(sequence)
        if tokens <= held.room_tokens:
            return True
        if self.is_outgrown(sequence, tokens):
            return False
        missing_bytes, rooms = self._states.size_bytes if held.state == NO_SLOT else 0, []
        for table in held.tables:
            self._slide(table, held.tokens - 1)  # the last token may be in the coming step, with drafts to follow
            rooms.append(_pages(min(tokens, held.tokens + PREFILL_TOKENS) if table.window_tokens else tokens))
            missing_bytes += max(0, rooms[-1] - len(table.slots)) * table.kind.size_bytes
        if missing_bytes and not self._budget.has_room(missing_bytes + spare * self._unit_bytes):
            return False
        for table, pages in zip(held.tables, rooms, strict=True):
            table.slots.extend(self._budget.take(table.kind) for _ in range(pages - len(table.slots)))
        if self._states.size_bytes and held.state == NO_SLOT:
            held.state = self._budget.take(self._states)
        held.room_tokens = min((pages * PAGE_TOKENS for pages in rooms), default=tokens)
        if self.is_outgrown(sequence, held.room_tokens):
            held.room_tokens = self._short_tokens
        return True

    def is_outgrown(self, sequence: Sequence, tokens: int) -> bool:
        return 0 < self._short_tokens < tokens and not self.held[sequence].is_long

    def share(self, sequence: Sequence, tokens: int) -> None:
        """Called before the step that fills the pages, so sequences that arrive together share them too."""
        held = self.held[sequence]
        if not held.has_run and held.tokens % PAGE_TOKENS:
            for arena, (table, (_, source)) in enumerate(zip(held.tables, held.borrowed, strict=False)):
                held.copies.append((arena, source, table.slots[held.tokens // PAGE_TOKENS]))
        held.has_run = True
        if self._states.size_bytes:
            self._plan_runs(sequence, held, tokens)
        if tokens // PAGE_TOKENS > held.tokens // PAGE_TOKENS:
            self._name_pages(sequence, held, tokens)
        held.tokens = tokens

    def release(self, sequence: Sequence) -> None:
        held = self.held.pop(sequence)
        if sequence.is_forked and held.has_run:
            self._name_end(sequence, held, sequence.computed)
        if held.state != NO_SLOT:
            self._budget.let_go(self._states, held.state)
        for kind, slot in held.borrowed:
            self._budget.let_go(kind, slot)
        for table in held.tables:
            for slot in reversed(table.slots[table.first :]):  # a page is no use without those before it
                self._budget.let_go(table.kind, slot)
        self._last_used_at = time.monotonic()

    def rest(self) -> None:
        if self._last_used_at is not None and time.monotonic() - self._last_used_at > GIVE_BACK_AFTER_S:
            self._budget.give_back(READY_BYTES)
            self._last_used_at = None

    def _begin(self, sequence: Sequence) -> Held:
        tables = [Table(kind, window_tokens) for kind, window_tokens in self._paged]
        self.held[sequence] = Held(tables, is_long=0 < self._short_tokens < len(sequence.token_ids))
        return self.held[sequence]

    def _cached_tokens(self, sequence: Sequence, held: Held) -> int:
        """A sequence can go on from the end of a page, or from exactly where the one that it forks from ended."""
        most = sequence.first_unread // PAGE_TOKENS
        if held.tables and not held.tables[0].window_tokens:
            found, ends = held.tables[0].kind.by_key, range(PAGE_TOKENS, most * PAGE_TOKENS + 1, PAGE_TOKENS)
            most = held.cached_pages = next(
                (i for i, end in enumerate(ends) if _key(sequence, held, end) not in found), most
            )
        can_borrow = self._can_borrow(sequence)
        if self._states.size_bytes and not can_borrow:
            return 0
        stops = list(range(PAGE_TOKENS, most * PAGE_TOKENS + 1, PAGE_TOKENS))
        if can_borrow and 0 < sequence.fork_at <= min(sequence.first_unread, (most + 1) * PAGE_TOKENS - 1):
            stops.append(sequence.fork_at)
        return next((tokens for tokens in sorted(stops, reverse=True) if self._is_cached(sequence, held, tokens)), 0)

    def _with_part_of_a_page(self, sequence: Sequence, held: Held, tokens: int) -> tuple[int, bytes]:
        """Adds to `tokens` what can be copied from another sequence's next page. Also returns the last page's key."""
        own_key = _key(sequence, held, tokens)
        if tokens % PAGE_TOKENS or self._states.size_bytes:
            return tokens, own_key
        wanted = sequence.token_ids[tokens : min(sequence.first_unread, tokens + PAGE_TOKENS - 1)]
        key, more = self._next_pages.find(own_key, wanted)
        if more and all(key in table.kind.by_key for table in held.tables) and self._can_borrow(sequence):
            return tokens + more, key
        return tokens, own_key

    def _is_cached(self, sequence: Sequence, held: Held, tokens: int) -> bool:
        """`_cached_tokens` has already found the full pages of the layers without a window."""
        if self._states.size_bytes and _key(sequence, held, tokens) not in self._states.by_key:
            return False
        for table in held.tables:
            first = table.first_seen_from(tokens) if table.window_tokens else tokens // PAGE_TOKENS
            ends = (min(tokens, page * PAGE_TOKENS) for page in range(_pages(tokens), first, -1))
            if not all(_key(sequence, held, end) in table.kind.by_key for end in ends):
                return False
        return True

    def _can_borrow(self, sequence: Sequence) -> bool:
        """A sequence that would not fit with a second state and last page, even alone, would wait for ever."""
        extra_bytes = self._states.size_bytes + self._unit_bytes
        return self.bytes_for(len(sequence.token_ids)) + extra_bytes <= self._budget.total_bytes

    def _slide(self, table: Table, position: int) -> None:
        while table.first < table.first_seen_from(position):
            self._budget.let_go(table.kind, table.slots[table.first])
            table.first += 1

    def _name_pages(self, sequence: Sequence, held: Held, tokens: int) -> None:
        for page in range(held.tokens // PAGE_TOKENS, tokens // PAGE_TOKENS):
            end = (page + 1) * PAGE_TOKENS
            key, is_likely = _key(sequence, held, end), end <= len(sequence.job.prompt.token_ids) - _OWN_TAIL_TOKENS
            for table in held.tables:
                self._budget.name(table.kind, table.slots[page], key, is_likely)
            self._next_pages.will_fill(key)
            if page == held.first_own_page:
                start = end - PAGE_TOKENS
                self._next_pages.offer(_key(sequence, held, start), key, sequence.token_ids[start:end])

    def _name_end(self, sequence: Sequence, held: Held, tokens: int) -> None:
        self._name_pages(sequence, held, tokens)
        key = _key(sequence, held, tokens)
        for table in held.tables if tokens % PAGE_TOKENS else ():
            self._budget.name(table.kind, table.slots[tokens // PAGE_TOKENS], key, is_likely=True)
        if held.state != NO_SLOT:
            self._budget.name(self._states, held.state, key, is_likely=True)

    def _plan_runs(self, sequence: Sequence, held: Held, tokens: int) -> None:
        """The state goes through a slot of its own wherever a copy of it is worth keeping."""
        first, last_page = held.tokens, min(tokens // PAGE_TOKENS, self._partings.pages_of(sequence))
        for pages in range(first // PAGE_TOKENS + 1, last_page + 1):
            if (copy := self._slot_for_copy(sequence, held, pages)) != NO_SLOT:
                held.runs.append((first, pages * PAGE_TOKENS, held.last_state, copy))
                first, held.last_state = pages * PAGE_TOKENS, copy
        held.runs.append((first, tokens, held.last_state, held.state))  # with no tokens, it only copies
        held.last_state = held.state

    def _slot_for_copy(self, sequence: Sequence, held: Held, pages: int) -> int:
        """Where other prompts part from this one; and, on a guess, near its end, for prompts that are yet to come."""
        budget, states, key = self._budget, self._states, _key(sequence, held, pages * PAGE_TOKENS)
        is_wanted = pages == held.cached_pages or self._partings.is_parting(sequence, pages)
        guesses = max(1, _LONE_PROMPT_STATE_BYTES // states.size_bytes) if len(self._partings) == 1 else 1
        guesses *= not sequence.fork_at  # the sequence that it forks from has already guessed
        is_guessed = pages > self._partings.pages_of(sequence) - guesses and budget.has_room(budget.total_bytes // 2)
        can_keep = key not in states.by_key and budget.has_room(states.size_bytes) and self._can_borrow(sequence)
        if not (can_keep and (is_wanted or is_guessed)):
            return NO_SLOT
        slot = budget.take(states)
        budget.name(states, slot, key, is_likely=is_wanted)
        if is_wanted and not held.borrowed:  # or a full batch would push the instruction's state out
            held.borrowed.append((states, slot))
        else:
            budget.let_go(states, slot)  # runs go in order, so whoever takes the slot next will write it later
        return slot


def _key(sequence: Sequence, held: Held, tokens: int) -> bytes:
    return prefix_key(sequence, tokens) + b"long" * held.is_long


def _pages(tokens: int) -> int:
    return -(-tokens // PAGE_TOKENS)
