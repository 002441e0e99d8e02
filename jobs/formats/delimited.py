"""CSV and TSV input."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

from promptmill.jobs.formats.header import SAMPLE_ROWS, Cells, find_header, sample_rows, table_records
from promptmill.jobs.formats.records import MAX_ROW_CHARS, BadLine, Reading, Record, unclear

_DELIMITERS = ",;\t|"
_ONE_COLUMN = "\x1f"  # stands in as the delimiter of a file that has none


class Layout(NamedTuple):
    delimiter: str
    header: list[str]
    agreement: float  # the share of the first rows that have as many cells as the header


def delimited_records(lines: Iterator[str], reading: Reading) -> Iterator[Record | BadLine]:
    head = read_head(lines, reading)
    if head and (hint := re.fullmatch(r'"?sep=(.)"?', head[0].rstrip("\r\n"), re.IGNORECASE)):  # Excel's convention
        reading.delimiter, head[0] = reading.delimiter or hint[1], "\n"
    layout = find_layout(head, reading)
    padded = len(layout.header) > 1 and all(name.startswith(" ") for name in layout.header[1:] if name)
    rows = _rows(chain(head, lines), layout.delimiter, skip_spaces=padded)
    return table_records(rows, reading)


def read_head(lines: Iterator[str], reading: Reading) -> list[str]:
    return list(islice(lines, (reading.header_row or 0) + 4 * SAMPLE_ROWS))


def find_layout(head: list[str], reading: Reading) -> Layout:
    """The delimiter under which the header names the wanted columns and the rows agree with it."""
    if reading.delimiter:
        return _layout(head, reading.delimiter, reading)
    layouts = [layout for delimiter in _DELIMITERS if len((layout := _layout(head, delimiter, reading)).header) > 1]
    layouts.append(_layout(head, _ONE_COLUMN, reading)._replace(agreement=0))
    preferred = "\t" if reading.input_format == "tsv" else ","

    def evidence(layout: Layout) -> tuple[int, float, int]:
        return reading.count_wanted(layout.header), layout.agreement, len(layout.header)

    best, *others = sorted(layouts, key=lambda layout: (evidence(layout), layout.delimiter == preferred), reverse=True)
    if others and evidence(others[0]) == evidence(best) and best.delimiter != preferred:
        both = f"{best.delimiter!r} and {others[0].delimiter!r}"
        raise unclear(f"{both} both split the file into {len(best.header)} columns; choose with", "delimiter")
    return best


def _layout(head: list[str], delimiter: str, reading: Reading) -> Layout:
    sample = sample_rows(_rows(head, delimiter), reading)
    header = find_header(sample, reading)
    if header is None:
        return Layout(delimiter, [], 0)
    table = sample[sample.index(header) :]
    agreeing = sum(isinstance(row, Cells) and len(row.values) == len(header.values) for row in table)
    return Layout(delimiter, header.values, agreeing / len(sample))


def _rows(lines: Iterable[str], delimiter: str, skip_spaces: bool = False) -> Iterator[Cells | BadLine]:
    """Rows that are not blank. A stray quote spoils its own line only: the lines it swallowed are read again."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARS))  # the csv module has no limit of a reader's own
    lines, again, taken = iter(lines), deque[str](), []

    def take() -> str:
        taken.append(again.popleft() if again else next(lines, ""))
        return taken[-1]

    number, reader = 1, None
    while True:
        taken.clear()
        reader = reader or csv.reader(iter(take, ""), delimiter=delimiter, skipinitialspace=skip_spaces, strict=True)
        try:
            values = next(reader)
        except StopIteration:
            return
        except csv.Error:
            again.extendleft(reversed(taken[1:]))
            del taken[1:]
            text, reader = taken[0].rstrip("\r\n"), None
            values = text.split(delimiter)
            # Quotes that pair up inside their cells are part of the text, as in: "Hi" she said
            if delimiter != "\t" and any(value.count('"') % 2 for value in values):
                yield BadLine(number, 'a quote is not closed; inside a quoted cell, write a quote as ""')
                values = []
        if "".join(values).strip():
            if len(taken) > 1:
                values = [value.replace("\r\n", "\n") for value in values]
            if not (len(values) == 1 and re.fullmatch(r"```\w*", values[0])):  # a fence, copied along from a chat
                yield Cells(number, values)
        number += len(taken)
