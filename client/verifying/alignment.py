"""Pairs the rows of a file with those that it should have, in linear time."""

from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence
from typing import Literal, NamedTuple


class Pair(NamedTuple):
    """An added row has no partner, and its `expected` is where it was met. So is a missing row's `found`."""

    kind: Literal["same", "changed", "added", "missing", "moved"]
    found: int
    expected: int


def aligned(found: Sequence[Hashable], expected: Sequence[Hashable]) -> Iterator[Pair]:
    """Each row of both is in exactly one pair."""
    surplus = Counter(found)
    surplus.subtract(expected)
    # Rows whose partners come later.
    early, late = defaultdict[Hashable, deque[int]](deque), defaultdict[Hashable, deque[int]](deque)
    here = there = 0
    while here < len(found) or there < len(expected):
        own, due = _at(found, here), _at(expected, there)
        is_added, is_missing = surplus[own] > 0, surplus[due] < 0
        if own == due:
            yield Pair("same", here, there)
            here, there = here + 1, there + 1
        elif late.get(own):
            yield Pair("moved", here, late[own].popleft())
            here += 1
        elif early.get(due):
            yield Pair("moved", early[due].popleft(), there)
            there += 1
        elif is_added or is_missing:
            yield Pair("changed" if is_added and is_missing else "added" if is_added else "missing", here, there)
            surplus[own] -= is_added
            surplus[due] += is_missing
            here, there = here + is_added, there + is_missing
        else:
            is_only_early = _at(found, here + 1) == due
            if is_only_early or own != _at(expected, there + 1):
                early[own].append(here)
                here += 1
            if not is_only_early:
                late[due].append(there)
                there += 1


def _at(rows: Sequence[Hashable], index: int) -> Hashable:
    return rows[index] if index < len(rows) else None
