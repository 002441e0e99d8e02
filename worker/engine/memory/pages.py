"""Hands out KV pages. A full page is known by a hash of all the tokens up to its end, so rows share a common prefix."""

import hashlib
from array import array
from collections import OrderedDict

from promptmill.models.ops.interface import PAGE_TOKENS
from promptmill.worker.engine.job import Row


class PagePool:
    def __init__(self, total: int, most_idle: int) -> None:
        """Beyond `most_idle` pages that no row holds, old ones are overwritten before fresh memory is touched."""
        self.total = total
        self._most_idle = most_idle
        self._free: list[int] = []
        self._holders: list[int] = []  # for each page touched so far
        self._idle: OrderedDict[int, None] = OrderedDict()  # least recently held first
        self._page_by_key: dict[bytes, int] = {}
        self._key_by_page: dict[int, bytes] = {}

    @property
    def used(self) -> int:
        return len(self._holders) - len(self._free) - len(self._idle)

    def resume(self, row: Row) -> None:
        for index in range(row.first_unread // PAGE_TOKENS):
            page = self._page_by_key.get(_key(row, index))
            if page is None:
                break
            self._idle.pop(page, None)
            self._holders[page] += 1
            row.pages.append(page)
        row.shared_pages = len(row.pages)
        row.computed = len(row.pages) * PAGE_TOKENS

    def grow(self, row: Row, tokens: int, spare: int = 0) -> bool:
        missing = -(-tokens // PAGE_TOKENS) - len(row.pages)
        if missing <= 0:
            return True
        if self.used + missing + spare > self.total:
            return False
        row.pages.extend(self._take() for _ in range(missing))
        return True

    def share(self, row: Row, tokens: int) -> None:
        """Called before the step that fills the pages, so rows that arrive together share them too."""
        while row.shared_pages < tokens // PAGE_TOKENS:
            key, page = _key(row, row.shared_pages), row.pages[row.shared_pages]
            if self._page_by_key.setdefault(key, page) == page:
                self._key_by_page[page] = key
            row.shared_pages += 1

    def release(self, row: Row) -> None:
        for page in reversed(row.pages):  # a page is no use without those before it, so later ones are evicted first
            self._holders[page] -= 1
            if self._holders[page] == 0 and page in self._key_by_page:
                self._idle[page] = None
            elif self._holders[page] == 0:
                self._free.append(page)
        del row.pages[:]
        row.computed = row.shared_pages = 0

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


def _key(row: Row, index: int) -> bytes:
    keys = row.page_keys
    while len(keys) <= index:
        tokens = array("i", row.token_ids[len(keys) * PAGE_TOKENS : (len(keys) + 1) * PAGE_TOKENS])
        keys.append(hashlib.blake2b(b"".join(keys[-1:]) + tokens.tobytes(), digest_size=16).digest())
    return keys[index]
