"""Rows of cells to records: finding the header of a table and naming its columns."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from promptmill.jobs.formats.records import BadLine, InputError, Reading, Record, column_key, unclear
from promptmill.jobs.formats.text import NOT_TEXT, has_undecoded_bytes, not_text

SAMPLE_ROWS = 50


class Cells(NamedTuple):
    line: int
    values: list[str]

    @property
    def extent(self) -> int:
        """The number of the last cell that holds something."""
        return next((index for index in range(len(self.values), 0, -1) if self.values[index - 1].strip()), 0)


def sample_rows(rows: Iterable[Cells | BadLine], reading: Reading) -> list[Cells | BadLine]:
    """The first rows that could be the header."""
    return list(islice((row for row in rows if (row.line or 0) >= (reading.header_row or 0)), SAMPLE_ROWS))


def find_header(sample: Sequence[Cells | BadLine], reading: Reading) -> Cells | None:
    """Of the rows that name the most wanted columns, the first that is as wide as the table."""
    rows = [row for row in sample if isinstance(row, Cells)]
    if not rows or reading.header_row:
        return next((row for row in rows if row.line == reading.header_row), None)
    most = max(reading.count_wanted(row.values) for row in rows)
    candidates = [row for row in rows if reading.count_wanted(row.values) == most]
    usual_extent = Counter(row.extent for row in reversed(rows)).most_common(1)[0][0]
    return next((row for row in candidates if row.extent >= usual_extent), candidates[0])


def table_records(rows: Iterator[Cells | BadLine], reading: Reading) -> Iterator[Record | BadLine]:
    """`rows` holds no blank ones."""
    sample = sample_rows(rows, reading)
    header = find_header(sample, reading)
    if header is None:
        if reading.header_row:
            raise unclear(f"line {reading.header_row} is empty or past the end, so it cannot be the", "header_row")
        yield from (row for row in sample if isinstance(row, BadLine))
        return
    if (start := sample.index(header)) > 0:
        reading.notice(
            f"The header is on line {header.line}; what is above it was skipped. `dataset.header_row` sets another."
        )
    names = _column_names(header, reading)
    for row in chain(sample[start + 1 :], rows):
        if isinstance(row, BadLine):
            yield row
        elif row.values == header.values and header.extent > 1:  # as when files are joined
            reading.notice("Lines that repeat the header were skipped.")
        else:
            yield _record(row, names)


def _column_names(header: Cells, reading: Reading) -> list[str]:
    names: dict[str, None] = {}
    for number, value in enumerate(header.values, 1):
        name = value.strip()
        if has_undecoded_bytes(name):
            raise InputError(f"line {header.line}: {NOT_TEXT}", code="invalid_encoding", param="dataset.encoding")
        if name in names and column_key(name) in reading.wanted:
            raise InputError(f"line {header.line}: two columns are named {name!r}; rename one")
        if name in names:
            reading.notice(f"Two columns are named {name!r}; the later one is kept as '{name}_{number}'.")
            name = f"{name}_{number}"
        names[name or " " * number] = None  # a blank of its own for each column without a name
    return list(names)


def _record(row: Cells, names: list[str]) -> Record | BadLine:
    if len(row.values) > len(names) and row.extent > len(names):
        advice = "put quotes around cells that hold the separator, or see `dataset.delimiter` and `dataset.header_row`"
        return BadLine(row.line, f"{row.extent} cells, but the header has {len(names)}; {advice}", "too_many_cells")
    if has_undecoded_bytes("".join(row.values)):
        return not_text(row.line)
    values = row.values + [""] * (len(names) - len(row.values))
    pairs = zip(names, values, strict=False)
    return Record(
        row.line,
        {name.strip() or f"column_{len(name)}": value for name, value in pairs if name.strip() or value.strip()},
    )
