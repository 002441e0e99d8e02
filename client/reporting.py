"""How the client tells its caller what is happening, since it never prints."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from itertools import groupby
from typing import NamedTuple

Show = Callable[[int, int, str], None]  # rows done, rows in all (0 if unknown), and what is going on


class Reporter(NamedTuple):
    say: Callable[[str], None] = lambda text: None
    note: Callable[[str], None] = lambda text: None  # what the user may not expect; the same text can come again
    progress: Callable[[], AbstractContextManager[Show]] = lambda: nullcontext(lambda done, total, text: None)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def line_ranges(lines: Iterable[int]) -> str:
    """As in 3, 7-9, 12."""
    ranges = []
    for _, run in groupby(enumerate(lines), key=lambda pair: pair[1] - pair[0]):
        first, *others = (line for _, line in run)
        ranges.append(f"{first}-{others[-1]}" if others else str(first))
    return ", ".join(ranges)
