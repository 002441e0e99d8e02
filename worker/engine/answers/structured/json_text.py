"""What the end of an unfinished JSON text is in the middle of."""

import re

_ESCAPE = re.compile(rb"\\.", re.DOTALL)
_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]|\\.?)*+"?|[\[\]{}]', re.DOTALL)
_NUMBER_END = re.compile(rb"([0-9]+)(?:\.([0-9]*))?(?:[eE][+-]?([0-9]*))?\Z")
_LONGEST_NUMBER_BYTES = 64
_INTEGER_DIGITS = 19  # of 64 bits
_FLOAT_DIGITS = 16
_EXPONENT_DIGITS = 2


def is_in_string(text: bytes | bytearray) -> bool:
    return _ESCAPE.sub(b"", text).count(b'"') % 2 == 1


def open_brackets(text: bytes | bytearray) -> list[int]:
    """Where each array and object starts that has not ended."""
    starts = []
    for found in _STRING_OR_BRACKET.finditer(text):
        if found[0] in b"[{":
            starts.append(found.start())
        elif found[0] in b"]}":
            starts.pop()
    return starts


def value_end(text: bytes, start: int) -> int:
    """Where the array or object at `start` ends, or else the text."""
    depth = 0
    for found in _STRING_OR_BRACKET.finditer(text, start):
        depth += (found[0] in b"[{") - (found[0] in b"]}")
        if depth == 0:
            return found.end()
    return len(text)


def digits_left(text: bytes | bytearray) -> int | None:
    """How many more digits the number at the end has a use for, or None if the text ends in no number."""
    found = _NUMBER_END.search(text[-_LONGEST_NUMBER_BYTES:])
    if found is None or is_in_string(text):
        return None
    whole, fraction, exponent = found.groups()
    if exponent is not None:
        return max(0, _EXPONENT_DIGITS - len(exponent))
    left = _INTEGER_DIGITS - len(whole + (fraction or b""))
    return max(0, left if fraction is None else min(left, _FLOAT_DIGITS - len((whole + fraction).lstrip(b"0"))))
