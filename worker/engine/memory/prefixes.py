"""Names each prefix of a sequence by a hash, and knows where the prefixes of several sequences part."""

import hashlib
from array import array
from collections import Counter

from promptmill.models.ops.interface import PAGE_TOKENS
from promptmill.worker.engine.job import Sequence


def prefix_key(sequence: Sequence, tokens: int) -> bytes:
    """Of the sequence's first `tokens`. Those that end on a page's end are kept, since each builds on the last."""
    keys, (pages, rest) = sequence.page_keys, divmod(tokens, PAGE_TOKENS)
    while len(keys) < pages:
        keys.append(_extended(sequence, len(keys), PAGE_TOKENS))
    return _extended(sequence, pages, rest) if rest else keys[pages - 1]


def _extended(sequence: Sequence, pages: int, tokens: int) -> bytes:
    first, before = pages * PAGE_TOKENS, sequence.page_keys[pages - 1] if pages else b""
    return hashlib.blake2b(
        before + array("i", sequence.token_ids[first : first + tokens]).tobytes(), digest_size=16
    ).digest()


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
