"""Checks the outline of every row, which needs no model, and then the answers of a few."""

import random
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from functools import partial

from promptmill.client.reporting import counted
from promptmill.client.verifying.comparing import File, View, explained
from promptmill.client.verifying.findings import Difference
from promptmill.client.verifying.remaking import Made, Remaker
from promptmill.client.verifying.rows import Form, Rows
from promptmill.core.validation import shown
from promptmill.files.jsonl import parse_json
from promptmill.pipeline.rows import Cells

_SUSPECTS = 4  # one row in so many is drawn among those that repeat another, and as many among those left out


class Sample:
    def __init__(self, remaker: Remaker, files: dict[str, File], form: Form, columns: list[str] | None) -> None:
        """With `columns`, the recipe stops short, and only those answers are compared."""
        self._remaker, self._files, self._form, self._columns = remaker, files, form, columns
        self._members = defaultdict[tuple[str, str], list[int]](list)  # the rows of each split and lineage
        self._lineages: list[str] = []
        self._claimed: set[str] = set()

    def check_outline(self, is_chat: bool) -> list[Difference]:
        """Every row's place, and its cells from before the first model."""
        columns, differences = set[str](), list[Difference]()

        def noted() -> Iterator[Cells]:
            for lineage, cells in self._remaker.outline():
                self._lineages.append(lineage)
                columns.update(cells)
                yield cells

        with closing(Rows(self._form.as_if_written(noted()))) as outline:
            if is_chat and not all(outline):
                columns.clear()
            parts = [partial(_turns, stop) if is_chat and columns else partial(_only, columns) for stop in (-1, None)]
            for split, (path, rows, _) in self._files.items():
                counts = self._remaker.lineages(split, rows)
                self._claimed.update(+counts)
                numbers = [at for at, own in enumerate(self._lineages) for _ in range(counts[own])]
                if not columns and len(rows) != len(numbers):  # nothing shows where
                    message = f"has {counted(len(rows), 'row')}, and should have {len(numbers):,}"
                    differences.append(Difference(str(path), None, message))
                    continue
                found, expected = View(rows, range(len(rows)), parts[0]), View(outline, numbers, parts[1])
                for pair, fault in explained(found, expected, self._form):
                    differences += [Difference(str(path), pair.found + 1, fault)] if fault else []
                    if pair.kind not in ("added", "missing"):
                        self._members[split, self._lineages[numbers[pair.expected]]].append(pair.found)
        return differences

    def draw(self, size: int, chance: random.Random) -> set[str]:
        """Lineages. A forger's cheapest moves are to copy a row and to drop one, so those get a share."""
        digests = {split: list(map(self._form.digest, file.rows)) for split, file in self._files.items()}
        everyone = [(own, digests[split][row]) for (split, own), rows in self._members.items() for row in rows]
        chance.shuffle(everyone)
        sizes, times = Counter(own for own, _ in everyone), Counter(digest for _, digest in everyone)
        copies = [own for own, digest in everyone if times[digest] > 1][: size // _SUSPECTS]
        chosen, rows = set[str](), 0
        for own in (*copies, *(own for own, _ in everyone)):
            if rows < size and own not in chosen:
                chosen.add(own)
                rows += sizes[own]
        absent = [] if self._remaker.leaves_rows_out else [own for own in self._lineages if own not in self._claimed]
        return chosen.union(chance.sample(absent, min(len(absent), size // _SUSPECTS)))

    def rows_of(self, chosen: Collection[str]) -> int:
        return sum(len(rows) for (_, own), rows in self._members.items() if own in chosen)

    def check_answers(self, chosen: Collection[str]) -> list[Difference]:
        """A row that differs is made again with more of its neighbours, if they could be the cause."""
        samples = self._remaker.samples(chosen)
        if self._columns and not self._remaker.has_lone_rows:  # no whole run can follow
            samples.append(self._lineages)
        differences: list[Difference] = []
        for sample in samples if chosen else ():
            made = self._remaker.some(sample)
            differences = [one for split in self._files for own in chosen for one in self._contrast(split, own, made)]
            if not differences:
                break
        return differences

    def _contrast(self, split: str, lineage: str, made: Made) -> Iterator[Difference]:
        (path, rows, _), numbers = self._files[split], self._members.get((split, lineage), [])
        own, part = made.get((split, lineage), []), partial(_only, self._columns) if self._columns else dict
        found, expected = View(rows, numbers, part), View(own, range(len(own)), part)
        if self._columns:  # a later step may have made several rows of one
            for number, row in zip(numbers, found, strict=True):
                faults = [self._form.contrast(row, due) for due in expected] or ["should not be there"]
                if all(faults):
                    yield Difference(str(path), number + 1, str(faults[0]))
            return
        for pair, fault in explained(found, expected, self._form):
            if not fault or (pair.kind == "missing" and self._remaker.leaves_rows_out):
                continue
            if numbers:
                yield Difference(str(path), numbers[min(pair.found, len(numbers) - 1)] + 1, fault)
            elif lineage not in self._claimed:  # or else the outline has named it
                yield Difference(str(path), None, f"lacks a row: {shown(expected[pair.expected])}")


def _only(columns: Collection[str], row: Cells) -> Cells:
    return {name: cell for name, cell in row.items() if name in columns}


def _turns(stop: int | None, row: Cells) -> Cells:
    """In a table they are JSON text."""
    turns = row.get("messages")
    with suppress(ValueError):
        turns = parse_json(turns) if isinstance(turns, str) else turns
    return {"messages": turns[:stop] if isinstance(turns, list) else turns}
