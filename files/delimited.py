"""CSV and TSV input."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import NamedTuple

from promptmill.files.header import SAMPLE_ROWS, Cells, find_header, sample_rows, table_records
from promptmill.files.records import MAX_COLUMNS, MAX_ROW_CHARS, BadLine, OverLimit, Reading, Record, unclear

_DELIMITERS = ",;\t|"
_START_OF_A_NAME = re.compile(r"[\w#%$€£(]|$")
_MARKDOWN_RULE = re.compile(r"\|?(?: *:?---+:? *\|)+(?: *:?---+:?)?\s*")
_HEAD_CHARS = 2**22
_MAX_ROW_LINES = 500_000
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
    reading.separator = layout.delimiter if layout.delimiter != _ONE_COLUMN else None
    padded = len(layout.header) > 1 and all(name.startswith(" ") for name in layout.header[1:] if name)
    rows = _rows(chain(head, lines), layout.delimiter, reading, skip_spaces=padded)
    if layout.delimiter == "|" and any(map(_MARKDOWN_RULE.fullmatch, head[:SAMPLE_ROWS])):
        rows = _without_markdown(rows)
    return table_records(rows, reading)


def _without_markdown(rows: Iterator[Cells | BadLine]) -> Iterator[Cells | BadLine]:
    """Its cells are padded, and the rule under its header is no row."""
    for row in rows:
        if isinstance(row, BadLine):
            yield row
        elif not _MARKDOWN_RULE.fullmatch("|".join(row.values)):
            yield Cells(row.line, [value.strip() for value in row.values])


def read_head(lines: Iterator[str], reading: Reading) -> list[str]:
    head, chars = [], 0
    for line in islice(lines, (reading.header_row or 0) + 4 * SAMPLE_ROWS):
        head.append(line)
        chars += len(line)
        if chars > _HEAD_CHARS and len(head) > (reading.header_row or 0):
            break
    return head


def find_layout(head: list[str], reading: Reading) -> Layout:
    """The delimiter under which the header names the wanted columns and the rows agree with it."""
    if reading.delimiter:
        return _layout(head, reading.delimiter, reading)
    layouts = [layout for delimiter in _DELIMITERS if len((layout := _layout(head, delimiter, reading)).header) > 1]
    layouts.append(_layout(head, _ONE_COLUMN, reading)._replace(agreement=0.5 * reading.no_header))
    preferred = "\t" if reading.input_format == "tsv" else ","

    def evidence(layout: Layout) -> tuple[int, float, int]:
        return reading.count_wanted(layout.header) * (not reading.no_header), layout.agreement, len(layout.header)

    best, *others = sorted(layouts, key=lambda layout: (evidence(layout), layout.delimiter == preferred), reverse=True)
    if others and evidence(others[0]) == evidence(best) and best.delimiter != preferred:
        both = f"{best.delimiter!r} and {others[0].delimiter!r}"
        raise unclear(f"{both} both split the file into {len(best.header)} columns; choose with", "delimiter")
    return best


def _layout(head: list[str], delimiter: str, reading: Reading) -> Layout:
    sample = sample_rows(_rows(head, delimiter, replace(reading, notices=[], topics=set())), reading)
    header = find_header(sample, reading)
    if header is None or (not reading.delimiter and _is_a_split_sentence(header, sample, reading)):
        return Layout(delimiter, [], 0)
    table = sample if reading.no_header else sample[sample.index(header) :]
    agreeing = sum(isinstance(row, Cells) and len(row.values) == len(header.values) for row in table)
    return Layout(delimiter, header.values, agreeing / len(sample))


def _is_a_split_sentence(header: Cells, sample: list[Cells | BadLine], reading: Reading) -> bool:
    """In a file of one column, a separator in the text would turn the real header above it into a title."""
    if reading.header_row or reading.no_header or reading.count_wanted(header.values):
        return False
    has_no_gap_above = 0 < sample.index(header) == header.line - (sample[0].line or 0)
    return has_no_gap_above and not all(_START_OF_A_NAME.match(value) for value in header.values)


def _rows(
    lines: Iterable[str], delimiter: str, reading: Reading, skip_spaces: bool = False
) -> Iterator[Cells | BadLine]:
    """Rows that are not blank. A stray quote spoils its own line only: the lines it swallowed are read again."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARS))  # the csv module has no limit of a reader's own
    source, number, reader = _Lines(lines), 1, None
    while True:
        source.begin_row(number)
        reader = reader or csv.reader(
            iter(source.take, ""), delimiter=delimiter, skipinitialspace=skip_spaces, strict=True
        )
        try:
            values = next(reader)
            if len(source.taken) > 1 and _may_have_swallowed_rows(source.taken, values, delimiter):
                _doubt_quotes(number, number + len(source.taken) - 1, delimiter, reading)
        except StopIteration:
            return
        except csv.Error:
            values, reader = source.keep_first().rstrip("\r\n").split(delimiter), None
            # Quotes that pair up inside their cells are part of the text, as in: "Hi" she said
            if delimiter != "\t" and any(value.count('"') % 2 for value in values):
                yield BadLine(number, 'a quote is not closed; inside a quoted cell, write a quote as ""', "stray_quote")
                values = []
        if len(values) > MAX_COLUMNS:  # one cell too many says as much as millions, and is quicker to look through
            values[MAX_COLUMNS:] = ["".join(values[MAX_COLUMNS:])]
        if "".join(values).strip():
            if len(source.taken) > 1:
                values = [value.replace("\r\n", "\n") for value in values]
            if not (len(values) == 1 and re.fullmatch(r"```\w*", values[0])):  # a fence, copied along from a chat
                yield Cells(number, values)
        number += len(source.taken)


def _may_have_swallowed_rows(lines: list[str], values: list[str], delimiter: str) -> bool:
    """Whether each line of one row would be a whole row without the quotes."""
    if len(values) == 1:
        return False
    return all(line.count(delimiter) == len(values) - 1 and not line.startswith(delimiter) for line in lines)


def _doubt_quotes(first: int, last: int, delimiter: str, reading: Reading) -> None:
    """Most TSV has no quoting at all, so there the quotes are taken for text. In CSV they are the standard."""
    are_text = delimiter == "\t" and not reading.delimiter
    reading.notice(
        f"A quote opens on line {first} and closes on line {last}, but each line looks like a row"
        + (
            ", and was read as one. With `dataset.delimiter` tab, quotes join lines."
            if are_text
            else ". They were read as one row."
        ),
        topic="quotes",
    )
    if are_text:
        raise csv.Error


class _Lines:
    """The lines of the row that is being read, of which all but the first can be put back."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._lines, self._again = iter(lines), deque[str]()
        self._number = self._chars = self._put_back = 0
        self.taken: list[str] = []

    def begin_row(self, number: int) -> None:
        self._number, self._chars, self.taken = number, 0, []

    def take(self) -> str:
        if line := self._again.popleft() if self._again else next(self._lines, ""):
            self.taken.append(line)
            self._chars += len(line)
        if self._chars > MAX_ROW_CHARS or len(self.taken) > _MAX_ROW_LINES:
            if len(tabs := {each.count("\t") for each in self.taken}) == 1 and 0 not in tabs:
                raise csv.Error  # rows of TSV, after a quote that is only text
            limit = f"{MAX_ROW_CHARS:,} characters or {_MAX_ROW_LINES:,} lines"
            raise OverLimit(f"line {self._number}: a quote is not closed within a row's limit of {limit}")
        return line

    def keep_first(self) -> str:
        self._put_back += len(self.taken) - 1
        if self._put_back > 2 * _MAX_ROW_LINES + 10 * self._number:  # the time would grow with the square of the size
            raise OverLimit(f"line {self._number}: too many quotes, up to here, are not closed")
        self._again.extendleft(reversed(self.taken[1:]))
        del self.taken[1:]
        return self.taken[0]
