"""JSON input: one object a line, or one array of any length."""

import json
import math
import re
from collections.abc import Iterable, Iterator
from typing import IO, Any

from promptmill.jobs.formats.records import MAX_ROW_CHARS, BadLine, InputError, OverLimit, Reading, Record, column_key
from promptmill.jobs.formats.text import NOT_TEXT, has_undecoded_bytes, text_pieces

MAX_DEPTH = 64
_PIECE_CHARS = 2**16
_SPACE = re.compile("[ \t\r\n\ufeff]*")
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_NOT_JSON = {
    ("```",): "not valid JSON, but a Markdown code fence; delete this line",
    ("//", "/*", "#"): "not valid JSON, which has no comments; delete this line",
}
_KINDS = {type(None): "null", list: "an array", str: "a string", bool: "a boolean"}


class _NotFinite(ValueError):
    pass


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise _NotFinite(f"{text[:20]} is not a JSON number; write null or a finite number")
    return number


def _finite_or_null(text: str) -> float | None:
    return number if math.isfinite(number := float(text)) else None


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs) and (lost := [key for key, value in pairs if fields[key] != value]):
        raise ValueError(f"the key {lost[0][:60]!r} is given twice")
    return fields


_OF_BODIES = json.JSONDecoder(parse_constant=_finite, object_pairs_hook=_unique_keys)  # validation names a 1e999
_STRICT = json.JSONDecoder(parse_float=_finite, parse_constant=_finite, object_pairs_hook=_unique_keys)
_NULLING = json.JSONDecoder(parse_float=_finite_or_null, parse_constant=_finite_or_null, object_pairs_hook=_unique_keys)
_LENIENT = json.JSONDecoder(strict=False, parse_int=str)  # only finds where a value ends


def decode_json(text: str, decoder: json.JSONDecoder = _OF_BODIES) -> Any:
    """The one parser, for files and request bodies. Raises ValueError with the cause, or RecursionError."""
    try:
        return decoder.decode(text)
    except json.JSONDecodeError as error:
        place = f"column {error.colno}" if error.lineno == 1 else f"line {error.lineno}, column {error.colno}"
        raise ValueError(f"not valid JSON: {error.msg.removesuffix(' at')} at {place}") from None
    except ValueError as error:
        raise ValueError("a number has too many digits") if "int_max_str" in str(error) else error from None


def parse_json(text: str, decoder: json.JSONDecoder = _STRICT) -> Any:
    """Parses what can be stored and written out again; raises ValueError with the cause."""
    if has_undecoded_bytes(text):
        raise ValueError(NOT_TEXT)
    try:
        value = decode_json(text, decoder)
        if text.count("[") + text.count("{") > MAX_DEPTH and _is_too_deep(value):
            raise RecursionError
    except RecursionError:
        raise ValueError(f"nested deeper than the limit of {MAX_DEPTH} levels") from None
    if _SURROGATE_ESCAPE.search(text) and has_undecoded_bytes(json.dumps(value, ensure_ascii=False)):
        raise ValueError("holds half of a surrogate pair (\\ud800 to \\udfff), which is not a character")
    return value


def _is_too_deep(value: Any, levels: int = MAX_DEPTH) -> bool:
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return levels < 0 or any(_is_too_deep(child, levels - 1) for child in children)


def _parse_row(text: str, reading: Reading) -> Any:
    """Python writes a missing number as NaN. That is a fault only in a field that will be used."""
    try:
        return parse_json(text)
    except _NotFinite:
        if reading.wants_all or not isinstance(fields := parse_json(text, _NULLING), dict):
            raise
        changed = [name for name, value in json.loads(text).items() if value != fields[name]]
        if any(column_key(name) in reading.wanted for name in changed):
            raise
    for name in changed[:1]:
        reading.notice(f"NaN and Infinity, as in the field {name[:60]!r}, are read as null: JSON has neither.", "NaN")
    return fields


def _record(line: int, text: str, reading: Reading, text_column: str | None = None) -> Record | BadLine:
    try:
        value = _parse_row(text, reading)
    except ValueError as error:
        cause = next((cause for start, cause in _NOT_JSON.items() if text.lstrip().startswith(start)), str(error))
        return BadLine(line, cause, "invalid_json_line")
    if isinstance(value, dict):
        return Record(line, value)
    if isinstance(value, str) and text_column:
        return Record(line, {text_column: value})
    return BadLine(line, f"expected a JSON object, found {_KINDS.get(type(value), 'a number')}")


def noting_a_lone_table(records: Iterator[Record | BadLine], reading: Reading) -> Iterator[Record | BadLine]:
    """{"data": [...]} and pandas' default layout are valid JSON, but a single row."""
    count, record = 0, None
    for count, record in enumerate(records, 1):  # noqa: B007
        yield record
    if count == 1 and isinstance(record, Record) and record.fields and "messages" not in record.fields:
        values = record.fields.values()
        holds_rows = any(isinstance(value, list) and value and isinstance(value[0], dict) for value in values)
        if holds_rows or all(isinstance(value, dict | list) for value in values):
            reading.notice(
                "The file is one JSON object, and so one row. For a row for each item, save the items as an array or "
                'one a line, as `jq .data` or pandas\' to_json(orient="records") does.'
            )


def json_line_records(lines: Iterable[str], reading: Reading) -> Iterator[Record | BadLine]:
    """Every line that is not blank, as a record or as its fault."""
    return (_record(number, line.rstrip(), reading) for number, line in enumerate(lines, 1) if line.strip())


def json_array_records(stream: IO[bytes], reading: Reading) -> Iterator[Record | BadLine]:
    """The items of one array, or a run of indented objects such as jq prints."""
    scanner = _Scanner(text_pieces(stream, reading, _PIECE_CHARS))
    if not scanner.take("["):
        while scanner.peek():
            yield _record(scanner.line, scanner.take_value(), reading)
        return
    while not scanner.take("]"):
        yield _record(scanner.line, scanner.take_value(), reading, reading.text_column)
        if not scanner.take(",") and scanner.peek() != "]":
            raise InputError(f"line {scanner.line}: not valid JSON: expected ',' or ']' after an item of the array")
    if scanner.peek():
        advice = "for a value a line, pass `dataset.input_format` jsonl"
        raise InputError(f"line {scanner.line}: text after the array; {advice}", param="dataset.input_format")


class _Scanner:
    """Cuts JSON values out of a stream, holding little more than one of them."""

    def __init__(self, pieces: Iterator[str]) -> None:
        self._pieces = pieces
        self._text = ""
        self._at = 0
        self.line = 1

    def peek(self) -> str:
        """The next character after any white space, or "" at the end."""
        while True:
            space = _SPACE.match(self._text, self._at)
            self._advance(space.end() if space else self._at)
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def take(self, character: str) -> bool:
        found = self.peek() == character
        self._at += found
        return found

    def take_value(self) -> str:
        while True:
            try:
                end = _LENIENT.raw_decode(self._text, self._at)[1]
                if end < len(self._text) or not self._read_more():  # a number may go on in the next piece
                    return self._advance(end)
            except json.JSONDecodeError as error:
                may_be_cut = error.msg.startswith("Unterminated") or error.pos > len(self._text) - 16
                if not (may_be_cut and self._read_more()):
                    self._advance(error.pos)
                    raise InputError(f"line {self.line}: not valid JSON: {error.msg.removesuffix(' at')}") from None
            except RecursionError:
                raise OverLimit(f"line {self.line}: nested deeper than the limit of {MAX_DEPTH} levels") from None

    def _advance(self, end: int) -> str:
        passed, self._at = self._text[self._at : end], end
        self.line += passed.count("\n") or passed.count("\r")
        return passed

    def _read_more(self) -> bool:
        held = len(self._text) - self._at
        if held > MAX_ROW_CHARS:
            raise OverLimit(f"line {self.line}: an item is longer than the limit of {MAX_ROW_CHARS:,} characters")
        fresh, size = [], 0
        while size < max(held, _PIECE_CHARS) and (piece := next(self._pieces, "")):
            fresh.append(piece)
            size += len(piece)
        if fresh:
            self._text, self._at = self._text[self._at :] + "".join(fresh), 0
        return bool(fresh)
