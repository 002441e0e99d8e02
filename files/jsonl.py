"""JSON input: one object a line."""

import json
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from promptmill.files.records import BadLine, Reading, Record, column_key
from promptmill.files.text import NOT_TEXT, as_text, has_undecoded_bytes

MAX_DEPTH = 64
TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_NOT_FINITE = "NaN and Infinity, {place}, are read as null: JSON has neither."
_REPEATED = "A key that is given twice in an unused field, {place}, keeps its last value."
_CONVERSATIONS = {"messages", "conversations", "conversation"}
_KINDS = {type(None): "null", list: "an array", str: "a string", bool: "a boolean"}


class _Flawed(ValueError):
    """It parses, but cannot be kept as it is."""


class _Pairs(list[tuple[str, Any]]):
    """An object, with every key as often as it was given."""


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise _Flawed(f"{text[:20]} is not a JSON number; write null or a finite number")
    return number


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs) and (lost := [key for key, value in pairs if fields[key] != value]):
        raise _Flawed(f"the key {lost[0][:60]!r} is given twice")
    return fields


_OF_BODIES = json.JSONDecoder(parse_constant=_finite, object_pairs_hook=_unique_keys)  # validation names a 1e999
_STRICT = json.JSONDecoder(parse_float=_finite, parse_constant=_finite, object_pairs_hook=_unique_keys)
_AS_GIVEN = json.JSONDecoder(object_pairs_hook=_Pairs)


def decode_json(text: str, decoder: json.JSONDecoder = _OF_BODIES) -> Any:
    """The one parser, for files and request bodies. Raises ValueError with the cause, or RecursionError."""
    try:
        return decoder.decode(text)
    except json.JSONDecodeError as error:
        place = f"column {error.colno}" if error.lineno == 1 else f"line {error.lineno}, column {error.colno}"
        raise ValueError(_slip(error) or f"not valid JSON: {error.msg.removesuffix(' at')} at {place}") from None
    except ValueError as error:
        raise ValueError("a number has too many digits") if "int_max_str" in str(error) else error from None


def _slip(error: json.JSONDecodeError) -> str | None:
    """What people usually leave in JSON that they paste."""
    line = f"line {error.lineno}" if "\n" in error.doc else "this line"
    if error.doc.startswith("```", error.pos):
        return f"not valid JSON, but a Markdown code fence; delete {line}"
    if error.doc.startswith(("//", "/*", "#"), error.pos):
        return f"not valid JSON, which has no comments; delete the one on {line}"
    if error.doc.startswith(("]", "}"), error.pos) and error.doc[: error.pos].rstrip().endswith(","):
        return f"not valid JSON: delete the comma before the closing bracket on {line}"
    return None


def parse_json(text: str) -> Any:
    """Parses what can be stored and written out again; raises ValueError with the cause."""
    if has_undecoded_bytes(text):
        raise _Flawed(NOT_TEXT)
    try:
        value = decode_json(text, _STRICT)
        if text.count("[") + text.count("{") > MAX_DEPTH and _is_too_deep(value):
            raise RecursionError
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
    if _SURROGATE_ESCAPE.search(text) and has_undecoded_bytes(json.dumps(value, ensure_ascii=False)):
        raise _Flawed("holds half of a surrogate pair (\\ud800 to \\udfff), which is not a character")
    return value


def json_or_text(text: str | None) -> Any:
    """A cell of a column that is typed as JSON, which its writer need not have checked."""
    try:
        return text and parse_json(text)
    except ValueError:
        return text


def _is_too_deep(value: Any, levels: int = MAX_DEPTH) -> bool:
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return levels < 0 or any(_is_too_deep(child, levels - 1) for child in children)


def _mended(value: Any, flaws: set[str], levels: int = MAX_DEPTH) -> Any:
    if levels < 0:
        raise RecursionError
    if isinstance(value, _Pairs):
        pairs = [(key, _mended(item, flaws, levels - 1)) for key, item in value]
        fields = dict(pairs)
        flaws.update(_REPEATED for key, item in pairs if fields[key] != item)
        return fields
    if isinstance(value, list):
        return [_mended(item, flaws, levels - 1) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        flaws.add(_NOT_FINITE)
        return None
    return value


def _flawed_record(line: int, text: str, reading: Reading) -> Record | None:
    """None if a flaw is in a field that will be used. Python writes NaN for a gap, which a setting may have."""
    if reading.wants_all or not isinstance(pairs := decode_json(text, _AS_GIVEN), _Pairs):
        return None
    fields: dict[str, Any] = {}
    for name, given in pairs:
        value = _mended(given, flaws := set[str](), MAX_DEPTH - 1)
        if fields.get(name, value) != value:
            flaws.add(_REPEATED)
        if (flaws and column_key(name) in reading.wanted) or (_REPEATED in flaws and reading.uses(name)):
            return None
        for flaw in sorted(flaws):
            reading.notice(flaw.format(place=f"first in {name[:60]!r} on line {line}"), topic=flaw)
        fields[name] = value
    record = as_text(Record(line, fields), reading)
    return record if isinstance(record, Record) else None


def json_record(line: int, text: str, reading: Reading, text_column: str | None = None) -> Record | BadLine:
    try:
        value = parse_json(text)
    except ValueError as error:
        with suppress(ValueError, RecursionError):
            if isinstance(error, _Flawed) and (record := _flawed_record(line, text, reading)):
                return record
        return BadLine(line, str(error), "invalid_json_line")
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
    if count == 1 and isinstance(record, Record) and record.fields and not _CONVERSATIONS & record.fields.keys():
        values = record.fields.values()
        holds_rows = any(isinstance(value, list) and value and isinstance(value[0], dict) for value in values)
        if (holds_rows and not reading.count_wanted(record.fields)) or all(
            isinstance(value, dict | list) for value in values
        ):
            reading.notice(
                "The file is one JSON object, and so one row. For a row for each item, save the items as an array or "
                'one a line, as `jq .data` or pandas\' to_json(orient="records") does.'
            )


def json_line_records(lines: Iterable[str], reading: Reading) -> Iterator[Record | BadLine]:
    """Every line that is not blank, as a record or as its fault."""
    return (json_record(number, line.rstrip(), reading) for number, line in enumerate(lines, 1) if line.strip())
