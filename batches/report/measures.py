"""What the cells of each column come to. They are counted in a temporary file, so memory stays flat."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from promptmill.batches.summary import bin_width
from promptmill.core.validation import printable
from promptmill.pipeline.ending import substance
from promptmill.pipeline.labels.accuracy import interval
from promptmill.pipeline.memory import scratch_table

MOST_MEASURES = 40
MOST_GROUPS = 40
OPENING_WORDS = 3
_MOST_LABELS = 20  # a column with more values is free text
_LABELS_BY_GROUP = 5
_MOST_OPENINGS = 8
_OPENING_CHARS = 40
_UNSPACED_OPENING_CHARS = 8  # where no space parts the words
_LABEL_CHARS = 60
_LARGEST = 1e100  # its square is still a number
_TABLES = """
CREATE TABLE rows (grp TEXT, is_kept INTEGER);
CREATE TABLE cells (measure INTEGER, grp TEXT, is_kept INTEGER, number REAL, label TEXT, opening TEXT);
CREATE INDEX by_measure ON cells (measure)
"""

Kind = Literal["number", "text", "list"]


class Bin(NamedTuple):
    start: float
    end: float  # not included
    kept: int
    left_out: int


class Estimate(NamedTuple):
    """Of one group, with its 95% interval."""

    group: str
    rows: int
    value: float
    low: float | None  # one number has no interval
    high: float | None


@dataclass
class Measure:
    name: str
    kind: Kind
    rows: int  # like every figure but the bins, of the kept rows
    mean: float | None
    least: float | None
    most: float | None
    bins: list[Bin] = field(default_factory=list)
    labels: list[tuple[str, int]] = field(default_factory=list)  # in place of bins, for text with few values
    openings: list[tuple[str, int]] = field(default_factory=list)
    means: list[Estimate] = field(default_factory=list)
    shares: dict[str, list[Estimate]] = field(default_factory=dict)  # by label


class Measures:
    def __init__(self) -> None:
        self._scratch = scratch_table(_TABLES)
        self._numbers: dict[tuple[str, Kind], int] = {}
        self.has_more = False  # than MOST_MEASURES

    def close(self) -> None:
        self._scratch.close()

    def add(self, cells: dict[str, Any], group: str | None, is_kept: bool) -> None:
        found = []
        for name, kind, *facts in (fact for column in cells.items() for fact in _facts(*column)):
            if (name, kind) in self._numbers or len(self._numbers) < MOST_MEASURES:
                found.append((self._numbers.setdefault((name, kind), len(self._numbers)), group, is_kept, *facts))
            else:
                self.has_more = True
        self._scratch.executemany("INSERT INTO cells VALUES (?, ?, ?, ?, ?, ?)", found)
        if group is not None:
            self._scratch.execute("INSERT INTO rows VALUES (?, ?)", (group, is_kept))

    def kept_shares(self) -> tuple[list[Estimate], int]:
        """Of the largest groups, and how many groups there are."""
        query = "SELECT grp, COUNT(*), SUM(is_kept), COUNT(*) OVER () FROM rows GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT ?"
        found = self._all(query, MOST_GROUPS)
        return [_share(*own[:3]) for own in sorted(found, key=_in_order)], found[0][3] if found else 0

    def all(self, groups: list[str], order: list[str]) -> list[Measure]:
        """`order` has the columns' names. A field of an object comes where its column does."""

        def place(measure: Measure) -> int:
            return next((n for n, name in enumerate(order) if f"{measure.name}.".startswith(f"{name}.")), len(order))

        return sorted((self._measure(*key, number, groups) for key, number in self._numbers.items()), key=place)

    def _measure(self, name: str, kind: Kind, number: int, groups: list[str]) -> Measure:
        kept = f"FROM cells WHERE measure = {number} AND is_kept"
        (summary,) = self._all(f"SELECT COUNT(*), AVG(number), MIN(number), MAX(number) {kept}")
        measure = Measure(name, kind, *summary)
        labels = self._all(f"SELECT label, COUNT(*) {kept} GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT ?", _MOST_LABELS + 1)
        if 0 < len(labels) <= min(_MOST_LABELS, measure.rows // 2) and all(own is not None for own, _ in labels):
            measure.labels = labels
            for label, _ in labels[:_LABELS_BY_GROUP] if groups else ():
                query = f"SELECT grp, COUNT(*), SUM(label = ?) {kept} AND {_among(groups)} GROUP BY 1"
                measure.shares[label] = [
                    _share(*own) for own in sorted(self._all(query, label, *groups), key=_in_order)
                ]
            return measure
        measure.bins = self._bins(number)
        query = f"SELECT opening, COUNT(*) {kept} AND opening != '' GROUP BY opening HAVING COUNT(*) > 1"
        measure.openings = self._all(f"{query} ORDER BY 2 DESC, 1 LIMIT ?", _MOST_OPENINGS)
        if groups and measure.rows:
            # Around the common mean, or the squares of large numbers would drown their spread.
            query = f"SELECT grp, COUNT(*), AVG(d), SUM(d * d) FROM (SELECT grp, number - ? AS d {kept})"
            found = self._all(f"{query} WHERE {_among(groups)} GROUP BY 1", measure.mean, *groups)
            measure.means = [_mean(summary[1], *own) for own in sorted(found, key=_in_order)]
        return measure

    def _bins(self, number: int) -> list[Bin]:
        own = f"FROM cells WHERE measure = {number}"
        ((least, most, is_whole),) = self._all(f"SELECT MIN(number), MAX(number), MIN(number = ROUND(number)) {own}")
        width = float(bin_width(max(most - least, abs(most) * 1e-9), whole=is_whole))
        first = math.floor(round(least / width, 9))
        query = f"SELECT CAST(ROUND(number / ? - ?, 9) AS INTEGER), SUM(is_kept), SUM(NOT is_kept) {own} GROUP BY 1"
        counts = {place: rows for place, *rows in self._all(query, width, first)}
        edges = [round((first + place) * width, 3) for place in range(max(counts) + 2)]
        return [Bin(*edges[place : place + 2], *counts.get(place, (0, 0))) for place in range(max(counts) + 1)]

    def _all(self, query: str, *parameters: Any) -> list[Any]:
        return self._scratch.execute(query, parameters).fetchall()


def is_conversation(cell: Any) -> bool:
    return bool(isinstance(cell, list) and cell and all(isinstance(turn, dict) and "role" in turn for turn in cell))


def _facts(name: str, cell: Any, depth: int = 0) -> Iterator[tuple[str, Kind, float, str | None, str | None]]:
    """Each measure of the cell, with its number or length, its label and its opening."""
    if isinstance(cell, str) and cell.startswith("{"):
        cell = substance(cell)
    if isinstance(cell, bool):
        cell = str(cell).lower()
    if isinstance(cell, str):
        label = printable(cell.strip()) if len(cell) <= _LABEL_CHARS else None
        yield name, "text", len(cell), label, _opening(cell)
    elif isinstance(cell, int | float) and abs(cell) < _LARGEST:
        yield name, "number", float(cell), None, None
    elif isinstance(cell, dict) and depth < 2:
        yield from (fact for key, own in cell.items() for fact in _facts(f"{name}.{key}", own, depth + 1))
    elif is_conversation(cell):
        first_turns = {str(turn["role"]): turn.get("content") for turn in reversed(cell) if turn["role"] != "system"}
        yield from _facts(name, dict(reversed(first_turns.items())), depth)
    elif isinstance(cell, list):
        yield name, "list", len(cell), None, None


def _opening(text: str) -> str:
    words = text[: 4 * _OPENING_CHARS].lower().split()[:OPENING_WORDS]
    if words and len(words[0]) > _UNSPACED_OPENING_CHARS and words[0][0] >= "\u0e00":  # Thai, Chinese, Japanese
        return printable(words[0][:_UNSPACED_OPENING_CHARS])
    return printable(" ".join(words)[:_OPENING_CHARS])


def _among(groups: list[str]) -> str:
    return f"grp IN ({', '.join('?' * len(groups))})"


def _in_order(found: tuple[Any, ...]) -> tuple[float, str]:
    """Of a group. Whole numbers come by their value."""
    return int(found[0]) if found[0].isdecimal() else math.inf, found[0].casefold()


def _share(group: str, rows: int, hits: int) -> Estimate:
    return Estimate(group, rows, hits / rows, *interval(hits / rows, rows))


def _mean(origin: float, group: str, rows: int, mean: float, squares: float) -> Estimate:
    if rows < 2:
        return Estimate(group, rows, origin + mean, None, None)
    margin = _student_t(rows - 1) * math.sqrt(max(0, squares - rows * mean**2) / (rows - 1) / rows)
    return Estimate(group, rows, origin + mean, origin + mean - margin, origin + mean + margin)


def _student_t(degrees: int) -> float:
    """Its 97.5th percentile, by the Cornish-Fisher series, which is within 1% from two degrees of freedom on."""
    terms = (1.959964, 2.372271, 2.822499, 2.555850, 1.589534)
    return 12.706 if degrees == 1 else sum(term / degrees**power for power, term in enumerate(terms))
