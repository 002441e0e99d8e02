"""Names each prefix of a sequence by a hash, and knows where the prefixes of several sequences part."""

import hashlib
from array import array
from collections import Counter, OrderedDict
from itertools import takewhile
from operator import eq

from promptmill.models.ops.interface import PAGE_TOKENS
from promptmill.worker.engine.job import Sequence

_MOST_NEXT_PAGES = 1024


def prefix_key(sequence: Sequence, tokens: int) -> bytes:
    """Of the sequence's first `tokens`. Those that end on a page's end are kept, since each builds on the last."""
    keys, (pages, rest) = sequence.page_keys, divmod(tokens, PAGE_TOKENS)
    while len(keys) < pages:
        keys.append(_extended(sequence, len(keys), PAGE_TOKENS))
    return keys[pages - 1] if pages and not rest else _extended(sequence, pages, rest)


def _extended(sequence: Sequence, pages: int, tokens: int) -> bytes:
    first, before = pages * PAGE_TOKENS, sequence.page_keys[pages - 1] if pages else b""
    return hashlib.blake2b(
        before + array("i", sequence.token_ids[first : first + tokens]).tobytes(), digest_size=16
    ).digest()


class NextPages:
    """The page that last followed each of some prefixes. An instruction seldom ends where a page does, so a row can
    copy its last tokens from the page in which an earlier row went its own way."""

    def __init__(self) -> None:
        self._pages: OrderedDict[bytes, tuple[bytes, list[int]]] = OrderedDict()
        # A step's copies are made before it runs, so none may be of a page that the same step fills.
        self._unfilled: set[bytes] = set()
        self._offered: dict[bytes, tuple[bytes, list[int]]] = {}

    def will_fill(self, key: bytes) -> None:
        self._unfilled.add(key)

    def offer(self, prefix: bytes, key: bytes, token_ids: list[int]) -> None:
        self._offered[prefix] = key, token_ids

    def begin_step(self) -> None:
        self._unfilled.clear()
        while self._offered:
            prefix, self._pages[prefix] = self._offered.popitem()
            self._pages.move_to_end(prefix)
            if len(self._pages) > _MOST_NEXT_PAGES:
                self._pages.popitem(last=False)

    def find(self, prefix: bytes, token_ids: list[int]) -> tuple[bytes, int]:
        """The page's key, and how many of `token_ids` it begins with."""
        key, its_ids = self._pages.get(prefix, (b"", []))
        return key, 0 if key in self._unfilled else sum(takewhile(bool, map(eq, token_ids, its_ids)))


class Partings:
    """A recurrent state can be shared only where a copy was made, so it must be known beforehand where to make one."""

    def __init__(self) -> None:
        self._keys: dict[Sequence, list[bytes]] = {}
        self._counts: Counter[bytes] = Counter()

    def __len__(self) -> int:
        return len(self._keys)

    def add(self, sequence: Sequence) -> None:
        ends = range(PAGE_TOKENS, sequence.first_unread + 1, PAGE_TOKENS)
        self._keys[sequence] = [prefix_key(sequence, end) for end in ends]
        self._counts.update(self._keys[sequence])

    def remove(self, sequence: Sequence) -> None:
        for key in self._keys.pop(sequence, ()):
            self._counts[key] -= 1
            if not self._counts[key]:
                del self._counts[key]

    def pages_of(self, sequence: Sequence) -> int:
        """The full pages of its prompt that a sequence with the same one could skip."""
        return len(self._keys.get(sequence, ()))

    def is_parting(self, sequence: Sequence, pages: int) -> bool:
        """Whether another sequence could skip just these first pages, and no more."""
        keys = self._keys[sequence]
        return self._counts[keys[pages - 1]] > (self._counts[keys[pages]] if pages < len(keys) else 1)
