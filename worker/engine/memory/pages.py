"""Hands out KV pages. A full page is known by a hash of all the tokens up to its end, so a prefix is shared."""

import hashlib
from array import array
from collections import OrderedDict

import numpy as np

from promptmill.models.ops.interface import PAGE_TOKENS, Indices
from promptmill.worker.engine.job import Sequence


class PagePool:
    def __init__(self, total: int, most_idle: int) -> None:
        """Beyond `most_idle` pages that no sequence holds, old ones are overwritten before fresh memory is touched."""
        self.total = total
        self._most_idle = most_idle
        self._free: list[int] = []
        self._holders: list[int] = []  # for each page touched so far
        self._idle: OrderedDict[int, None] = OrderedDict()  # least recently held first
        self._page_by_key: dict[bytes, int] = {}
        self._key_by_page: dict[int, bytes] = {}
        self._copies: list[tuple[int, int]] = []

    @property
    def used(self) -> int:
        return len(self._holders) - len(self._free) - len(self._idle)

    def resume(self, sequence: Sequence) -> int:
        for index in range(sequence.first_unread // PAGE_TOKENS):
            page = self._page_by_key.get(_key(sequence, index))
            if page is None:
                break
            self._idle.pop(page, None)
            self._holders[page] += 1
            sequence.pages.append(page)
        sequence.shared_pages = len(sequence.pages)
        return sequence.fork_at if self._resume_at_fork(sequence) else len(sequence.pages) * PAGE_TOKENS

    def take_copies(self) -> Indices:
        """The pages to copy before the next step runs, in order, as rows of a source and its target."""
        copies, self._copies = self._copies, []
        return np.array(copies, np.int32).reshape(-1, 2)

    def grow(self, sequence: Sequence, tokens: int, spare: int = 0) -> bool:
        missing = -(-tokens // PAGE_TOKENS) - len(sequence.pages)
        if missing <= 0:
            return True
        if self.used + missing + spare > self.total:
            return False
        sequence.pages.extend(self._take() for _ in range(missing))
        return True

    def share(self, sequence: Sequence, tokens: int) -> None:
        """Called before the step that fills the pages, so sequences that arrive together share them too."""
        while sequence.shared_pages < tokens // PAGE_TOKENS:
            self._name(sequence.pages[sequence.shared_pages], _key(sequence, sequence.shared_pages))
            sequence.shared_pages += 1

    def release(self, sequence: Sequence) -> None:
        if sequence.is_forked and sequence.computed % PAGE_TOKENS:
            self._name(sequence.pages[sequence.computed // PAGE_TOKENS], _part_key(sequence, sequence.computed))
        for page in reversed(sequence.pages):  # a page is no use without those before it, so later ones go first
            self._holders[page] -= 1
            if self._holders[page] == 0 and page in self._key_by_page:
                self._idle[page] = None
            elif self._holders[page] == 0:
                self._free.append(page)
        del sequence.pages[:]
        sequence.shared_pages = 0

    def _resume_at_fork(self, sequence: Sequence) -> bool:
        """A page that is partly filled cannot be shared, since each sequence writes on in it. So each gets a copy."""
        full_pages, rest = divmod(sequence.fork_at, PAGE_TOKENS)
        if not rest or len(sequence.pages) != full_pages:
            return False
        source = self._page_by_key.get(_part_key(sequence, sequence.fork_at))
        if source is None:
            return False
        self._idle.move_to_end(source)
        if not self.grow(sequence, sequence.fork_at):
            return False
        self._copies.append((source, sequence.pages[-1]))
        return True

    def _name(self, page: int, key: bytes) -> None:
        if self._page_by_key.setdefault(key, page) == page:
            self._key_by_page[page] = key

    def _take(self) -> int:
        if self._free:
            page = self._free.pop()
        elif len(self._idle) > self._most_idle or len(self._holders) == self.total:
            page, _ = self._idle.popitem(last=False)
            del self._page_by_key[self._key_by_page.pop(page)]
        else:
            page = len(self._holders)
            self._holders.append(0)
        self._holders[page] = 1
        return page


def _part_key(sequence: Sequence, tokens: int) -> bytes:
    """The key of the page that holds the last of the first `tokens`, and no more."""
    full_pages = tokens // PAGE_TOKENS
    before = _key(sequence, full_pages - 1) if full_pages else b""
    return b"part" + before.ljust(16) + array("i", sequence.token_ids[full_pages * PAGE_TOKENS : tokens]).tobytes()


def _key(sequence: Sequence, index: int) -> bytes:
    keys = sequence.page_keys
    while len(keys) <= index:
        tokens = array("i", sequence.token_ids[len(keys) * PAGE_TOKENS : (len(keys) + 1) * PAGE_TOKENS])
        keys.append(hashlib.blake2b(b"".join(keys[-1:]) + tokens.tobytes(), digest_size=16).digest())
    return keys[index]
