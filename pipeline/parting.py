"""Parts a list into runs that each fit a limit. Its items decide where, so a new one changes only the runs near it."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple


class Item(NamedTuple):
    digest: str
    tokens_alone: int  # of a run that has only this item
    tokens_added: int  # to a run that it joins


def parts_of(items: Sequence[Item], most_tokens: int) -> list[range]:
    """Neighbouring runs are joined wherever they fit, in the order of their digests. No two that are left would."""
    sums = [0, *accumulate(item.tokens_added for item in items)]
    stop_of, start_of = {at: at + 1 for at in range(len(items))}, {at + 1: at for at in range(len(items))}
    for seam in sorted(range(1, len(items)), key=lambda at: items[at].digest):
        start, stop = start_of[seam], stop_of[seam]
        if items[start].tokens_alone + sums[stop] - sums[start + 1] <= most_tokens:
            del start_of[seam], stop_of[seam]
            stop_of[start], start_of[stop] = stop, start
    return [range(start, stop) for start, stop in stop_of.items()]
