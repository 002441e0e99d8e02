"""Says in words how two lists of rows differ."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from promptmill.client.reporting import counted
from promptmill.client.verifying.alignment import Pair, aligned
from promptmill.client.verifying.findings import Difference
from promptmill.client.verifying.rows import UNREADABLE, Form, Rows
from promptmill.core.validation import shown
from promptmill.pipeline.rows import Cells
from promptmill.pipeline.survey import file_sha256


class File(NamedTuple):
    path: Path
    rows: Rows
    is_changed: bool  # since its manifest was written


@dataclass
class View:
    """Some rows, and the part of each that is compared."""

    rows: Rows | Sequence[Cells]
    numbers: Sequence[int]
    part: Callable[[Cells], Cells] = dict

    def __getitem__(self, index: int) -> Cells:
        row = self.rows[self.numbers[index]]
        return row if UNREADABLE in row else self.part(row)

    def __iter__(self) -> Iterator[Cells]:
        return map(self.__getitem__, range(len(self.numbers)))


def explained(found: View, expected: View, form: Form) -> Iterator[tuple[Pair, str | None]]:
    """Each pair, with what is wrong with it."""
    digests, due = list(map(form.digest, found)), list(map(form.digest, expected))
    first_with: dict[str, int] = {}
    for pair in aligned(digests, due):
        if pair.kind == "missing":
            yield pair, f"a row is missing here: {shown(expected[pair.expected])}"
            continue
        first = first_with.setdefault(digests[pair.found], pair.found)
        if pair.kind == "added":
            row = found[pair.found]
            copied = f"repeats row {found.numbers[first] + 1}, and " * (first != pair.found)
            yield pair, form.contrast(row, {}) if UNREADABLE in row else f"{copied}should not be there: {shown(row)}"
        elif pair.kind == "moved":
            yield pair, "is out of order"
        elif pair.kind == "changed" or form.fitted:
            yield pair, form.contrast(found[pair.found], expected[pair.expected])
        else:
            yield pair, None


def compared(path: Path, rows: Rows, made: Path | None, form: Form) -> list[Difference]:
    """A whole file, with the one that was made again."""
    made = made if made and made.is_file() else None
    if made and path.is_file() and file_sha256(path) == file_sha256(made):
        return []
    with closing(Rows(form.read(made) if made else ())) as expected:
        if not path.is_file():
            return [Difference(str(path), None, f"is missing, with its {counted(len(expected), 'row')}")]
        pairs = explained(View(rows, range(len(rows))), View(expected, range(len(expected))), form)
        return sorted(Difference(str(path), pair.found + 1, message) for pair, message in pairs if message)
