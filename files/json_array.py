"""JSON input that is one array of any length.

Streaming parsers stop at an item with NaN or a bad byte, and tell no line. So the items are only cut out here.
"""

import json
import re
from collections.abc import Iterator
from typing import IO

from promptmill.files.jsonl import TOO_DEEP, json_record, noting_a_lone_table
from promptmill.files.records import MAX_ROW_CHARS, BadLine, InputError, OverLimit, Reading, Record
from promptmill.files.text import text_pieces

_PIECE_CHARS = 2**16
_SPACE = re.compile("[ \t\r\n\ufeff]*")
_LENIENT = json.JSONDecoder(strict=False, parse_int=str)  # only finds where a value ends


def json_array_records(stream: IO[bytes], reading: Reading) -> Iterator[Record | BadLine]:
    """The items of one array, or a run of indented objects such as jq prints."""
    scanner = _Scanner(text_pieces(stream, reading, _PIECE_CHARS))
    if not scanner.take("["):
        values = (json_record(scanner.line, scanner.take_value(), reading) for _ in iter(scanner.peek, ""))
        yield from noting_a_lone_table(values, reading)
        return
    while not scanner.take("]"):
        yield json_record(scanner.line, scanner.take_value(), reading, reading.text_column)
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
                raise OverLimit(f"line {self.line}: {TOO_DEEP}") from None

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
