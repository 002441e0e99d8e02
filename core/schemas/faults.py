"""Finds the place in an answer's text that breaks its schema."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from jsonschema_rs import ValidationError

_TOKEN = re.compile(rb'"(?:[^"\\]|\\.)*+"|[\[\]{}]|[^\s,:\[\]{}"]+', re.DOTALL)
_TELLS_OPTIONS_APART = {"Type", "Constant", "Enum", "Required", "AdditionalProperties", "FalseSchema"}

Path = tuple[str, ...]


class Fault(NamedTuple):
    start: int  # in bytes
    end: int
    reason: str
    is_repeat: bool = False  # an item or key that the same array or object already has


def too_deep(text: bytes, most_levels: int) -> Fault | None:
    """It does not recurse, so it is safe on any text."""
    if text.count(b"[") + text.count(b"{") > most_levels:
        depth = 0
        for token in _TOKEN.finditer(text):
            depth += (token[0] in b"[{") - (token[0] in b"]}")
            if depth > most_levels:
                return Fault(*token.span(), f"it is nested over {most_levels} deep")
    return None


def earliest(text: bytes, errors: Iterable[ValidationError]) -> Fault:
    """Of a JSON text that has at least one error."""
    values, keys, faults = _places(text)
    for error in _causes(errors):
        path, keyword = tuple(map(str, error.instance_path)), _keyword(error)
        reason = f"{error.message[:200]}, at /{'/'.join(path)}"
        span = values.get(path, (0, len(text)))
        if keyword == "UniqueItems":
            span = values.get((*path, str(_first_repeat(error.instance))), span)
        elif keyword == "PropertyNames":
            span = keys.get((*path, str(getattr(error.kind, "error", error).instance)), span)
        faults.append(Fault(*span, reason, keyword == "UniqueItems"))
    return min(faults, key=lambda fault: fault.end)


def _keyword(error: ValidationError) -> str:
    return type(error.kind).__name__.removeprefix("ValidationErrorKind_")


def _causes(errors: Iterable[ValidationError]) -> Iterator[ValidationError]:
    """Where a value fits no option, the errors of the option that it was written to."""
    for error in errors:
        options = [list(_causes(option)) for option in getattr(error.kind, "context", ())]
        meant = [option for option in options if not _TELLS_OPTIONS_APART.intersection(map(_keyword, option))]
        yield from min(meant, key=len, default=None) or [error]


def _first_repeat(items: Any) -> int | None:
    seen = set()
    for index, item in enumerate(items):
        spelling = json.dumps(json.loads(json.dumps(item), parse_int=_as_float, parse_float=_as_float), sort_keys=True)
        if spelling in seen:
            return index
        seen.add(spelling)
    return None


def _as_float(number: str) -> float:
    return float(number) + 0.0  # 1 equals 1.0, and -0 equals 0


def _places(text: bytes) -> tuple[dict[Path, tuple[int, int]], dict[Path, tuple[int, int]], list[Fault]]:
    """The span of each value and of each key, and the keys that repeat."""
    values: dict[Path, tuple[int, int]] = {}
    keys: dict[Path, tuple[int, int]] = {}
    repeats: list[Fault] = []
    tokens = _TOKEN.finditer(text)

    def read(first: re.Match[bytes], path: Path) -> None:
        last, count = first, 0
        while first[0] in b"[{" and (last := next(tokens))[0] not in b"]}":
            if first[0] == b"[":
                read(last, (*path, str(count)))
                count += 1
            else:
                member = (*path, json.loads(last[0]))
                if member in keys:
                    repeats.append(Fault(*last.span(), f"the key {last[0].decode()} repeats", is_repeat=True))
                keys[member] = last.span()
                read(next(tokens), member)
        values[path] = first.start(), last.end()

    read(next(tokens), ())
    return values, keys, repeats
