"""Rows of cells to records: finding the header of a table and naming its columns."""

import re
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, pairwise

from promptmill.files.records import (
    MAX_COLUMNS,
    BadLine,
    InputError,
    Reading,
    Record,
    check_column_count,
    column_key,
    unclear,
)
from promptmill.files.text import NOT_TEXT, as_text, has_undecoded_bytes

SAMPLE_ROWS = 50
_SAMPLE_CHARS = 2**24
_TOTAL = re.compile(r"(grand |sub)?totals?:?", re.IGNORECASE)
_UNIT = re.compile(
    r"[(\[][^\d()\[\]]{1,15}[)\]]|[$€£¥%‰°#]|°[CF]|USD|EUR|GBP|[kmcµ]?[gml][²³]?|k?Wh?|m?s|min|h|days|years|pcs|lbs?|ft"
)
_NUMBER = re.compile(r"[-+]?\d[\d.,\s]*")


@dataclass(slots=True)
class Cells:
    line: int
    values: list[str]
    faults: tuple[tuple[int, str], ...] = ()  # cells that hold no value: their indexes, and what is wrong

    @property
    def extent(self) -> int:
        """The number of the last cell that holds something."""
        return next((index for index in range(len(self.values), 0, -1) if self.values[index - 1].strip()), 0)


def sample_rows(rows: Iterable[Cells | BadLine], reading: Reading) -> list[Cells | BadLine]:
    """The first rows that could be the header."""
    sample, chars = list[Cells | BadLine](), 0
    for row in islice((row for row in rows if (row.line or 0) >= (reading.header_row or 0)), SAMPLE_ROWS):
        sample.append(row)
        chars += sum(map(len, row.values)) + len(row.values) if isinstance(row, Cells) else 0
        if chars > _SAMPLE_CHARS:
            break
    return sample


def find_header(sample: Sequence[Cells | BadLine], reading: Reading) -> Cells | None:
    """Of the rows that name the most wanted columns, the first that is as wide as the table."""
    rows = [row for row in sample if isinstance(row, Cells)]
    if not rows or reading.header_row:
        return next((row for row in rows if row.line == reading.header_row), None)
    usual_extent = Counter(row.extent for row in reversed(rows)).most_common(1)[0][0]
    if reading.no_header:
        width = max(usual_extent, rows[0].extent)
        return Cells(0, [f"column_{number + 1}" for number in range(max(width, len(rows[0].values)))])
    most = max(reading.count_wanted(row.values) for row in rows)
    candidates = [row for row in rows if reading.count_wanted(row.values) == most]
    header = next((row for row in candidates if row.extent >= usual_extent), candidates[0])
    # Rows with unquoted separators are wider than their header, which is then the top of the block that they are in.
    above = [row for row in _block_above(header, rows) if row in candidates and row.extent > 1]
    return above[0] if above and (most or len(above) > 1 or _are_names(above[0])) else header


def _block_above(header: Cells, rows: Sequence[Cells]) -> Sequence[Cells]:
    """The rows that lead up to it, with no wider gap than the one below it."""
    start = index = rows.index(header)
    gap = min((below.line - row.line for row, below in pairwise(rows[index:])), default=1)
    while start and rows[start].line - rows[start - 1].line <= gap + "".join(rows[start - 1].values).count("\n"):
        start -= 1
    return rows[start:index]


def _are_names(row: Cells) -> bool:
    return all(re.fullmatch(r"[^\W\d][\w -]*", value.strip()) for value in row.values[: row.extent])


def _check_header(header: Cells, sample: Sequence[Cells | BadLine], reading: Reading) -> None:
    """A cell that happens to spell a wanted column must not turn the rows above it into a title."""
    rows = [row for row in sample if isinstance(row, Cells)]
    table = [row for row in _block_above(header, rows) if row.extent >= header.extent]
    if table and len(table) >= (3 if header.extent == 1 else 1 if _are_names(table[0]) else 2):
        names = ", ".join(repr(value[:60]) for value in table[0].values[:20])
        doubt = (
            f"line {header.line} names the wanted columns, but it looks like a row of the table on line {table[0].line}"
        )
        raise unclear(f"{doubt}, which has {names}. Use one of those, or name the header's line with", "header_row")
    if sample[0] is not header:
        reading.notice(
            f"The header is on line {header.line}; what is above it was skipped. `dataset.header_row` sets another."
        )
    elif not reading.count_wanted(header.values):
        reading.notice(f"Line {header.line} was read as the header. If it is a row, pass `dataset.no_header`.")


def table_records(rows: Iterator[Cells | BadLine], reading: Reading) -> Iterator[Record | BadLine]:
    """`rows` holds no blank ones."""
    sample = sample_rows(rows, reading)
    header = find_header(sample, reading)
    if header is None:
        if reading.header_row:
            raise unclear(f"line {reading.header_row} is empty or past the end, so it cannot be the", "header_row")
        yield from (row for row in sample if isinstance(row, BadLine))
        return
    if not (reading.header_row or reading.no_header):
        _check_header(header, sample, reading)
    start = -1 if reading.no_header else sample.index(header)
    if reading.no_header and len(header.values) == 1 and "column_1" not in reading.wanted:
        header.values[0] = reading.text_column
    names = _column_names(header, reading)
    body = sample[start + 1 :]
    if not reading.no_header and body and _are_units(body[0], body[1:]):
        reading.notice(f"Line {body.pop(0).line} holds the columns' units, and was skipped.")
    are_named = all(map(str.strip, names))
    for row in chain(body, rows):
        if isinstance(row, BadLine):
            yield row
        elif row.values == header.values and header.extent > 1:  # as when files are joined
            reading.notice("Lines that repeat the header were skipped.")
        else:
            if _TOTAL.fullmatch(row.values[0]) and row.extent > 1:
                reading.notice(f"Line {row.line} looks like a total, but was read as a row.", topic="total")
            yield _record(row, names, are_named, reading)


def _are_units(row: Cells | BadLine, below: Sequence[Cells | BadLine]) -> bool:
    """Whether it holds nothing but units, each above a column of numbers, and dashes for the columns without one."""
    if isinstance(row, BadLine):
        return False
    filled = {index: text for index, value in enumerate(row.values) if (text := value.strip(" -–"))}
    if not (filled and all(map(_UNIT.fullmatch, filled.values()))):
        return False
    rows = [each.values for each in below if isinstance(each, Cells)]
    columns = ([text for values in rows if (text := "".join(values[at : at + 1]).strip())] for at in filled)
    return all(column and all(map(_NUMBER.fullmatch, column)) for column in columns)


def _column_names(header: Cells, reading: Reading) -> list[str]:
    names: dict[str, None] = {}
    check_column_count(header.extent)
    for number, value in enumerate(header.values[:MAX_COLUMNS], 1):
        name = value.strip()
        if has_undecoded_bytes(name):
            raise InputError(f"line {header.line}: {NOT_TEXT}", code="invalid_encoding", param="dataset.encoding")
        if name in names and column_key(name) in reading.wanted:
            raise InputError(f"line {header.line}: two columns are named {name!r}; rename one")
        if name in names:
            while name in names:
                name = f"{name}_{number}"
            reading.notice(f"Two columns are named {value.strip()!r}; the later one is kept as '{name}'.")
        names[name or " " * number] = None  # a blank of its own for each column without a name
    return list(names)


def _spare_name(number: int, taken: Container[str]) -> str:
    name = f"column_{number}"
    while name in taken:
        name += f"_{number}"
    return name


def _record(row: Cells, names: list[str], are_named: bool, reading: Reading) -> Record | BadLine:
    if len(row.values) > len(names) and row.extent > len(names):
        advice = "put quotes around cells that hold the separator, or see `dataset.delimiter` and `dataset.header_row`"
        return BadLine(row.line, f"{row.extent} cells, but the header has {len(names)}; {advice}", "too_many_cells")
    for index, fault in row.faults:
        name = names[index].strip() if index < len(names) else ""
        if reading.uses(name):
            return BadLine(row.line, fault, "bad_cell", name)
        reading.notice(f"The column {name!r}, which the prompt does not use, has errors or formulas without a value.")
    values = row.values if len(row.values) >= len(names) else row.values + [""] * (len(names) - len(row.values))
    fields = dict(zip(names, values))  # noqa: B905 (the keyword takes as long as the rest)
    if not are_named:
        pairs = ((name, value) for name, value in fields.items() if name.strip() or value.strip())
        fields = {name.strip() or _spare_name(len(name), fields): value for name, value in pairs}
    record = Record(row.line, fields)
    return as_text(record, reading) if has_undecoded_bytes("".join(row.values)) else record
