"""What an operation remembers of earlier rows. It is stored with the rows that have ended, so it outlasts a kill."""

import json
import sqlite3
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

from promptmill.pipeline.repeats import Repeats
from promptmill.pipeline.rows import Place, Row

Blocks = Callable[[str], Iterable[str]]  # the stored blocks of a name, in order

KEPT = "kept "  # a journal whose name begins so outlasts the run, for the user to download

_SCRATCH_KIB = 16_384  # in memory, of each
_COUNTS = "CREATE TABLE counts (key INTEGER PRIMARY KEY, times INTEGER)"
_ADD = "INSERT INTO counts VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET times = times + excluded.times"
_RECENT_KEYS = 2**15
_MARK_BYTES = 2**22


class Journal:
    """JSON values, which must be added in the order of the rows."""

    def __init__(self, earlier: Iterable[str] | None = None) -> None:
        """Without `earlier` nothing is kept, which suits an operation that always starts from its first row."""
        self._earlier = earlier
        self._unsaved: deque[tuple[Place, Any]] = deque(maxlen=0 if earlier is None else None)

    def earlier(self) -> Iterator[Any]:
        """From before the checkpoint."""
        return (value for block in self._earlier or () for value in json.loads(block))

    def add(self, row: Row, value: Any) -> None:
        self._unsaved.append((row.place, value))

    def add_now(self, value: Any) -> None:
        """For the next checkpoint. After a kill it may be stored twice."""
        self._unsaved.appendleft(((-1,), value))

    def take(self, ended: Place | None) -> list[Any]:
        """Those of the rows up to `ended`. Its ancestors run again after a kill, so theirs wait."""
        taken, unsaved = [], self._unsaved
        while unsaved and (ended is None or (place := unsaved[0][0]) == ended or place < ended[: len(place)]):
            taken.append(unsaved.popleft()[1])
        return taken


class Counts:
    """How often each digest has come before. Older ones are in a temporary file, so memory stays flat."""

    def __init__(self, journal: Journal) -> None:
        self._journal, self._recent = journal, Counter[int]()
        self._older: sqlite3.Connection | None = None
        self._marks = bytearray()  # a bit for each older key, by which most new ones need no look at the file
        earlier = journal.earlier()
        while keys := list(islice(earlier, _RECENT_KEYS)):
            self._recent.update(keys)
            self._store_recent()

    def earlier(self, row: Row, digest: str) -> int:
        key = int(digest[:15] or "0", 16) + row.round
        self._journal.add(row, key)
        times = self._recent.get(key, 0)
        self._recent[key] = times + 1
        if self._older and self._marks[(key >> 3) % _MARK_BYTES] >> (key & 7) & 1:
            times += sum(self._older.execute("SELECT times FROM counts WHERE key = ?", (key,)).fetchone() or ())
        if len(self._recent) >= _RECENT_KEYS:
            self._store_recent()
        return times

    def _store_recent(self) -> None:
        if self._older is None:
            self._older, self._marks = scratch_table(_COUNTS), bytearray(_MARK_BYTES)
        keys, marks = sorted(self._recent), self._marks  # in order, they go in several times as fast
        self._older.executemany(_ADD, zip(keys, map(self._recent.get, keys), strict=True))
        for key in keys:
            marks[(key >> 3) % _MARK_BYTES] |= 1 << (key & 7)
        self._recent.clear()


class Seen:
    """The values that have come before."""

    def __init__(self, journal: Journal, similarity: float | None = None) -> None:
        self._journal, self._repeats = journal, Repeats(similarity)
        for value in journal.earlier():
            self._repeats.reason(value)

    def repetition(self, row: Row, value: Any) -> str | None:
        """The reason to reject the row. None if the value is new."""
        if (reason := self._repeats.reason(value)) is None:
            self._journal.add(row, value)
        return reason


def scratch_table(definition: str) -> sqlite3.Connection:
    """In a temporary file, so that memory stays flat. One thread after another works on a batch."""
    scratch = sqlite3.connect("", check_same_thread=False)
    scratch.executescript(f"PRAGMA cache_size = -{_SCRATCH_KIB}; PRAGMA journal_mode = OFF; {definition}")
    return scratch
