"""The apostrophe that keeps a spreadsheet from running a CSV cell as a formula, and reading such a file back."""

import csv
import io
import re
from collections.abc import Iterator
from typing import IO, Any

from promptmill.files.records import MAX_ROW_CHARS, OverLimit, Reading, Record, check_column_count, unclear
from promptmill.files.text import unpacked

# Text that only looks guarded is guarded too, or it could not be told from a formula on the way back.
_FORMULA = re.compile(r"'*\s*[=+\-@]")
_NUMBER = re.compile(r"-[0-9]+([.,][0-9]+)?")
_FIRST_DELIMITER = re.compile(r'"(?:[^"]|"")*+"([,\t])')


def guarded(value: Any) -> Any:
    if isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value):
        return "'" + value
    return value


def _unguarded(text: str) -> str:
    return text[1:] if text.startswith("'") and guarded(text[1:]) == text else text


def own_records(stream: IO[bytes], reading: Reading) -> Iterator[Record]:
    """The layout is known, so nothing is guessed or tidied: blank rows, line ends and names stay as they are."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARS))
    with unpacked(stream) as source:
        found = _FIRST_DELIMITER.search(source.peek().decode(errors="replace").partition('"\r\n')[0])
        reading.separator = found[1] if found else ","
        reading.input_format = "tsv" if reading.separator == "\t" else "csv"
        lines, line = _Lines(io.TextIOWrapper(source, "utf-8-sig", newline="")), 1
        rows = csv.reader(lines, delimiter=reading.separator, strict=True)
        try:
            names = list(map(_unguarded, next(rows, [])))
            check_column_count(len(names))
            line, lines.row_chars = rows.line_num + 1, 0
            for values in rows:
                yield Record(line, dict(zip(names, map(_unguarded, values), strict=True)))
                line, lines.row_chars = rows.line_num + 1, 0
        except (csv.Error, ValueError):
            raise unclear(f"from line {line} on, this is not as Promptmill writes; leave out", "own_output") from None


class _Lines:
    def __init__(self, text: IO[str]) -> None:
        self._text, self.row_chars = text, 0

    def __iter__(self) -> Iterator[str]:
        while line := self._text.readline(MAX_ROW_CHARS + 1):
            self.row_chars += len(line)
            if self.row_chars > MAX_ROW_CHARS:
                raise OverLimit(f"a row is longer than the limit of {MAX_ROW_CHARS:,} characters")
            yield line
