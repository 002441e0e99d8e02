"""Which keys an object is written with, and the rule for each."""

from collections.abc import Callable
from contextlib import suppress

from promptmill.core.schemas.document import Impossible, Keywords, Part, having, values_of
from promptmill.core.schemas.patterns import occurs, readings
from promptmill.core.schemas.scalars import objection

Narrow = Callable[[list[Part]], Keywords]
_OTHERS = ("additionalProperties", "unevaluatedProperties")
_MOST_KEY_SETS = 32


def narrow_object(parts: list[Part], narrow: Narrow) -> Keywords:
    required = list(dict.fromkeys(name for names in values_of(parts, "required") for name in names))
    listed = [name for part in parts for name in part.keywords.get("properties", ())]
    fewest = int(max(values_of(parts, "minProperties"), default=0))
    # Unless the schema speaks of other keys, a list of keys is complete.
    is_open = not any(part.keywords.get("properties") and not part.is_derived for part in parts)
    is_open |= fewest > len({*listed, *required})
    is_open &= not having(parts, "patternProperties")
    is_open |= any(having(parts, keyword) for keyword in _OTHERS)
    name_rules = [part.child("propertyNames") for part in having(parts, "propertyNames")]
    names: Keywords | None = {}
    if name_rules and is_open:
        names = None
        with suppress(Impossible):
            names = narrow([*name_rules, name_rules[0].derive("text", {"type": "string"})])

    properties: Keywords = {}
    for name in dict.fromkeys([*listed, *required, *(names or {}).get("enum", ())]):
        try:
            properties[name] = narrow([rule for part in parts for rule in _rules_for(part, name, name in listed)])
        except Impossible:
            if name in required:
                raise
            properties[name] = False
    schema = {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
    patterns = _pattern_properties(parts, narrow)
    if is_open and names is not None and "enum" not in names:
        with suppress(Impossible):
            others = narrow([part.child(keyword) for keyword in _OTHERS for part in having(parts, keyword)])
            if not patterns and (pattern := _key_pattern(names)):
                patterns = {pattern: others}
            else:
                schema["additionalProperties"] = others
    return _counted(schema | ({"patternProperties": patterns} if patterns else {}), parts, fewest)


def _rules_for(part: Part, name: str, is_listed: bool) -> list[Part]:
    keywords = part.keywords
    rules = [part.child("properties", name)] if name in keywords.get("properties", ()) else []
    patterns = [pattern for pattern in keywords.get("patternProperties", ()) if occurs(pattern, name)]
    rules += [part.child("patternProperties", pattern) for pattern in patterns]
    return rules or [part.child(keyword) for keyword in _OTHERS[: 1 if is_listed else 2] if keyword in keywords][:1]


def _pattern_properties(parts: list[Part], narrow: Narrow) -> Keywords:
    """llguidance takes only patterns that share no key, so one that overlaps an earlier one gets no keys of its own."""
    found: Keywords = {}
    for part in parts:
        for pattern in part.keywords.get("patternProperties", ()):
            options = (reading[0] for reading in readings(pattern))
            if usable := next((option for option in options if _are_apart([*found, option])), None):
                with suppress(Impossible):
                    found.setdefault(usable, narrow([part.child("patternProperties", pattern)]))
    return found


def _are_apart(patterns: list[str]) -> bool:
    return not objection({"type": "object", "patternProperties": {pattern: {} for pattern in patterns}})


def _key_pattern(names: Keywords) -> str | None:
    if "allOf" in names:
        return str(names["allOf"][0]["pattern"])
    if names.keys() & {"minLength", "maxLength"}:
        return f"^.{{{names.get('minLength', 0)},{names.get('maxLength', '')}}}$"
    return None


def _counted(schema: Keywords, parts: list[Part], fewest: int) -> Keywords:
    """llguidance can count an object's keys only if all the listed ones are required."""
    properties, required = schema["properties"], schema["required"]
    optional = [name for name, rule in properties.items() if rule is not False and name not in required]
    takes_others = schema["additionalProperties"] is not False or "patternProperties" in schema
    most = min(map(int, values_of(parts, "maxProperties")), default=None)
    needed, room = max(0, fewest - len(required)), None if most is None else most - len(required)
    if (room is not None and room < needed) or (needed > len(optional) and not takes_others):
        path = (having(parts, "minProperties") or having(parts, "maxProperties"))[0].path
        raise Impossible(path, "no set of its keys has a number that is allowed; change the bounds on that number")
    if not needed and (room is None or (room >= len(optional) and not takes_others)):
        return schema
    if needed > len(optional) or not optional:
        kept = {name: rule for name, rule in properties.items() if rule is not False}
        counts = {"minProperties": fewest} | ({} if most is None else {"maxProperties": most})
        return schema | {"properties": kept, "required": required + optional} | counts
    options = []
    for start in range(min(len(optional) - max(needed, 1) + 1, _MOST_KEY_SETS)):  # by their first optional key
        allowed = optional[start:][:room]
        kept = {name: rule for name, rule in properties.items() if name in allowed or name in required}
        options.append(
            {
                "type": "object",
                "properties": kept,
                "required": required + allowed[:needed],
                "additionalProperties": False,
            }
        )
    return {"anyOf": options}
