"""Strings and numbers, in a form that llguidance is known to take."""

import json
import math
from decimal import Decimal
from functools import lru_cache
from itertools import islice, product

from llguidance import LLMatcher

from promptmill.core.schemas.document import Impossible, Keywords, Part, having, values_of
from promptmill.core.schemas.formats import spellings
from promptmill.core.schemas.patterns import readings

_LARGEST_INTEGER = 9 * 10**18  # llguidance spells out ranges in 64 bits
_LARGEST_BOUND = 10**18  # of a range that is open at its other end
_LARGEST_FLOAT = 1e308
_MARGIN_DIGITS = 3
_LONGEST_BESIDE_A_PATTERN = 300  # counting further multiplies the pattern's states, so it is left to the check
_MOST_READINGS = 9
_INTEGER_BITS = {"int8": 8, "int16": 16, "int32": 32, "int64": 64}


@lru_cache(maxsize=1024)
def _objection(schema_text: str) -> str:
    return LLMatcher.validate_grammar(LLMatcher.grammar_from_json_schema(schema_text))


def objection(schema: Keywords) -> str:
    """Why llguidance does not take the schema, or nothing."""
    return _objection(json.dumps(schema))


def is_writable(value: object) -> bool:
    """llguidance passes the numbers of an `enum` through a float."""
    return not isinstance(value, int) or (abs(value) < _LARGEST_FLOAT and int(float(value)) == value)


def string(parts: list[Part]) -> Keywords:
    plain: Keywords = {"type": "string"}
    for keyword, tightest in (("minLength", max), ("maxLength", min)):
        if lengths := values_of(parts, keyword):
            plain[keyword] = min(int(tightest(lengths)), 2**31)
    if plain.get("minLength", 0) > plain.get("maxLength", 2**31):
        raise Impossible(having(parts, "minLength")[0].path, "`minLength` is above `maxLength`; change one")
    patterns = values_of(parts, "pattern")
    formats = [spelling for name in values_of(parts, "format") for spelling in spellings(name, bool(patterns))]
    if not (patterns or formats):
        return plain
    if plain.get("maxLength", 0) > _LONGEST_BESIDE_A_PATTERN:
        del plain["maxLength"]
    options = [[*chosen] for chosen in islice(product(*map(readings, patterns)), _MOST_READINGS)]
    reasons = []
    for own in [formats, []] if formats and patterns else [formats]:
        for option in options:
            rules = [{"pattern": pattern} for reading in [own, *option] for pattern in reading]
            if not (reason := objection(schema := plain | {"allOf": rules})):
                return schema
            reasons.append(reason)
    path = (having(parts, "pattern") or having(parts, "format"))[0].path
    if reasons[-1].startswith("Unsatisfiable"):
        raise Impossible(path, "no string fits its pattern, format and length together; loosen one")
    return plain  # too intricate for the grammar, so it is left to the check of the answer


def number(parts: list[Part], kind: str) -> Keywords:
    path = next((part for part in reversed(parts) if not part.is_derived), parts[0]).path if parts else ""
    bounds = [bound for part in parts for bound in _bounds(part.keywords)]
    least = max((value for name, value in bounds if "inimum" in name), default=-math.inf)
    most = min((value for name, value in bounds if "aximum" in name), default=math.inf)
    rules: list[Keywords] = [{name: value} for name, value in bounds if abs(value) < _LARGEST_BOUND]
    if kind == "integer" and len(rules) < len(bounds):
        if least >= _LARGEST_INTEGER or most <= -_LARGEST_INTEGER:
            raise Impossible(path, "its integers are beyond 9e18; make it a string with a `pattern` of digits")
        bounds += [("minimum", -_LARGEST_INTEGER), ("maximum", _LARGEST_INTEGER)]
        rules = [{name: value} for name, value in bounds if abs(value) <= _LARGEST_INTEGER]
    elif kind == "number" and 0 < most - least < 1:
        # Where both ends have the same whole part, llguidance lets that through even if it is out of range.
        margin = float(f"1e{Decimal(repr(most - least)).adjusted() - _MARGIN_DIGITS}")
        rules += [{"minimum": least + margin}] * (("exclusiveMinimum", least) in bounds and least % 1 == 0)
        rules += [{"maximum": most - margin}] * (("exclusiveMaximum", most) in bounds and most % 1 == 0)
    steps = [{"multipleOf": step} for step in values_of(parts, "multipleOf")]
    plain: Keywords = {"type": kind}
    for chosen in filter(None, (rules + steps, rules)):
        if not (reason := objection(schema := plain | {"allOf": chosen})):
            return schema
        if reason.startswith("Unsatisfiable"):
            raise Impossible(path, f"no {kind} lies within its bounds; widen them")
    return plain


def _bounds(keywords: Keywords) -> list[tuple[str, float]]:
    found: list[tuple[str, float]] = []
    if bits := _INTEGER_BITS.get(keywords.get("format", "")):
        found += [("minimum", -(2 ** (bits - 1))), ("maximum", 2 ** (bits - 1) - 1)]
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        given = {name: keywords[name] for name in (bound, exclusive) if name in keywords}
        if isinstance(given.get(exclusive), bool):  # as in draft 4
            given = {exclusive if given[exclusive] else bound: given[bound]} if bound in given else {}
        found += [(name, min(max(value, -_LARGEST_FLOAT), _LARGEST_FLOAT)) for name, value in given.items()]
    return found
