"""A string that holds JSON, as pydantic's `Json` is. A grammar cannot nest there, so a pattern stands in for one."""

import json
import math
import re

from promptmill.core.schemas.document import Keywords

_MOST_LEVELS = 4
_MOST_CHARS = 20_000
_MOST_LISTED_NUMBERS = 1000
_LETTER = r'[^"\\\x00-\x1f\x7f]'
_WHOLE = "(?:0|[1-9][0-9]{0,14})"
_SCALARS = [{"type": kind} for kind in ("null", "boolean", "number", "string")]
_ANYTHING = {"anyOf": [*_SCALARS, {"type": "array"}, {"type": "object"}]}


def json_pattern(schema: Keywords, definitions: Keywords) -> str:
    """`schema` is a narrowed one. If it is too large or too deep, any JSON will do."""
    try:
        options = _options(schema, definitions, _MOST_LEVELS)
    except (OverflowError, RecursionError):
        options = []
    return f"^{_either(options or _options({}, {}, 2))}$"


def _either(options: list[str]) -> str:
    if sum(map(len, options)) > _MOST_CHARS:
        raise OverflowError
    return f"(?:{'|'.join(options)})"


def _options(schema: Keywords | bool, definitions: Keywords, levels: int) -> list[str]:
    if not isinstance(schema, dict):
        return []
    if not schema:
        return _options(_ANYTHING, definitions, min(levels, 2))
    if "$ref" in schema:
        return _options(definitions.get(schema["$ref"].rpartition("/")[2], {}), definitions, levels)
    if "anyOf" in schema:
        found = [option for each in schema["anyOf"] for option in _options(each, definitions, levels)]
        return [_either(found)] if found else []
    if "enum" in schema:
        return list(map(_literal, schema["enum"]))
    if schema["type"] in ("array", "object"):
        return (_array if schema["type"] == "array" else _object)(schema, definitions, levels - 1) if levels else []
    if schema["type"] == "string":
        return [f'"{_string(schema)}"']
    return {"null": ["null"], "boolean": ["true", "false"]}.get(schema["type"]) or _numbers(schema)


def _literal(value: object) -> str:
    return re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", json.dumps(value, ensure_ascii=False))


def _string(schema: Keywords) -> str:
    for rule in schema.get("allOf", ()):
        # A pattern that could match a quote would end the string.
        if (whole := re.fullmatch(r"\^(.*)\$", rule["pattern"])) and not re.search(r'["^]|\\[SWD\\]', whole[1]):
            return "(?:{})".format(re.sub(r"\\.|\[[^\]]*\]|\.", lambda m: _LETTER if m[0] == "." else m[0], whole[1]))
    return f"{_LETTER}{{{schema.get('minLength', 0)},{schema.get('maxLength', '')}}}"


def _numbers(schema: Keywords) -> list[str]:
    """Between bounds, they are whole, or else have two decimals."""
    rules = [item for rule in schema.get("allOf", ()) for item in rule.items()]
    is_whole = schema["type"] == "integer"
    if not rules:
        return [f"-?{_WHOLE}" + ("" if is_whole else r"(?:\.[0-9]{1,6})?")]
    least = max((bound for name, bound in rules if "inimum" in name), default=-math.inf)
    most = min((bound for name, bound in rules if "aximum" in name), default=math.inf)
    excluded = {bound for name, bound in rules if name.startswith("exclusive")}
    steps = [step for name, step in rules if name == "multipleOf"]
    if least in (0, 1) and most == math.inf and not steps:
        return ["[1-9][0-9]{0,14}" + ("" if is_whole else r"(?:\.[0-9]{1,6})?"), *["0"] * (least == 0 not in excluded)]
    step = steps[0] if steps else 1 if is_whole or most - least > _MOST_LISTED_NUMBERS / 100 else 0.01
    first = math.ceil(max(least / step, min(most / step - _MOST_LISTED_NUMBERS, 0)))
    values = (round(count * step, 10) for count in range(first, first + _MOST_LISTED_NUMBERS + 1))
    return [_literal(value) for value in values if least <= value <= most and value not in excluded]


def _array(schema: Keywords, definitions: Keywords, levels: int) -> list[str]:
    if first := [_options(item, definitions, levels) for item in schema.get("prefixItems", ())]:
        return [rf"\[{', '.join(map(_either, first))}\]"] if all(first) else []
    fewest, most = schema.get("minItems", 0), schema.get("maxItems")
    options = _options(schema.get("items", {}), definitions, levels) if most != 0 else []
    more = f"{{{max(fewest - 1, 0)},{most - 1 if most else ''}}}"
    filled = [rf"\[{_either(options)}(?:, {_either(options)}){more}\]"] if options else []
    return [r"\[\]"] * (not fewest) + filled


def _object(schema: Keywords, definitions: Keywords, levels: int) -> list[str]:
    """Every listed key that can be written is."""
    if listed := schema.get("properties"):
        members = {name: _options(rule, definitions, levels) for name, rule in listed.items()}
        written = ", ".join(f"{_literal(name)}: {_either(options)}" for name, options in members.items() if options)
        return [_either([rf"\{{{written}\}}"])] if all(members[name] for name in schema["required"]) else []
    options = _options(schema.get("additionalProperties", {}), definitions, levels)
    member = f'"{_LETTER}+": {_either(options)}'
    return [r"\{\}"] * (not schema.get("minProperties")) + [rf"\{{{member}(?:, {member})*\}}"] * bool(options)
