"""Multiplies out a schema's logic into alternatives. Each is a list of parts, all of which a value must fit."""

import re
from typing import Any

import jsonschema_rs

from promptmill.core.schemas.document import Document, Keywords, Part, having, values_of, walk
from promptmill.core.schemas.patterns import PATTERN_OPTIONS

REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_MOST_COMBINATIONS = 512  # a condition that would make more is left to the check of the answer
_DECIMAL_PATTERN = "^(?!^[-+.]*$)"
_OPPOSITES = {
    "minimum": "exclusiveMaximum",
    "maximum": "exclusiveMinimum",
    "exclusiveMinimum": "maximum",
    "exclusiveMaximum": "minimum",
}
_WITHOUT_OPPOSITE = {
    *("enum", "const", "pattern", "format", "multipleOf", "oneOf", "if", "items", "prefixItems", "contains"),
    *("uniqueItems", "additionalProperties", "patternProperties", "propertyNames", "minProperties", "maxProperties"),
    *("dependencies", "dependentRequired", "dependentSchemas", "unevaluatedProperties", "unevaluatedItems"),
}
_ON_CONSTANTS = {"type", "minLength", "maxLength", "pattern", "multipleOf", "not", "const", "enum", *_OPPOSITES}

Alternatives = list[list[Part]]


def multiplied_out(document: Document, parts: list[Part], depth: int = 0) -> Alternatives:
    found: Alternatives = [[]]
    for part in parts:
        document.spend(part, depth)
        found = [[*alternative, part] for alternative in found]
        for options, is_condition in _forks(document, part):
            branches = [branch for option in options for branch in multiplied_out(document, option, depth + 1)]
            if is_condition and len(found) * len(branches) > _MOST_COMBINATIONS:
                continue
            combined = []
            for alternative in found:
                for branch in branches:
                    document.spend(part, depth)
                    combined.append(alternative + branch)
            # Where all clash, one is kept so that the error can name the field.
            found = [both for both in combined if not (is_condition and _clashes(both))] or combined[:1]
    return found


def constants(parts: list[Part]) -> list[Any] | None:
    """The values that fit, if the parts list them."""
    listed = [[value] for value in values_of(parts, "const")] + values_of(parts, "enum")
    if having(parts, "not") and "boolean" in values_of(parts, "type"):
        listed.append([True, False])
    if not listed:
        return None
    values: list[Any] = listed[0]
    for part in parts:
        rules = {name: rule for name, rule in part.keywords.items() if name in _ON_CONSTANTS and rule is not values}
        if values and rules and not any(inner.keywords.keys() & REFERENCES for inner in walk(Part("", rules))):
            try:
                fits = jsonschema_rs.Draft202012Validator(rules, pattern_options=PATTERN_OPTIONS).is_valid
            except ValueError:  # the spelling of an older draft, which is left to the check of the answer
                continue
            values = [value for value in values if fits(value)]
    return values


def _forks(document: Document, part: Part) -> list[tuple[Alternatives, bool]]:
    """Each choice that the part poses: its options, and whether it is only a condition on what the rest allows."""
    keywords = part.keywords
    joined = [document.target(part, name) for name in REFERENCES if name in keywords] + part.children("allOf")
    forks = [([joined], False)] if joined else []
    if "anyOf" in keywords:
        forks.append((_decimal(part) or [[option] for option in part.children("anyOf")], False))
    if "oneOf" in keywords:
        forks.append(([[option, _apart(part, option)] for option in part.children("oneOf")], False))
    conditions = []
    if "not" in keywords:
        conditions.append(_opposites(document, part.child("not")))
    if "if" in keywords:
        then, otherwise = ([part.child(name)] if name in keywords else [] for name in ("then", "else"))
        condition = part.child("if")._replace(is_derived=True)
        conditions.append([[condition, *then], *(option + otherwise for option in _opposites(document, condition))])
    for keyword in ("dependencies", "dependentRequired", "dependentSchemas"):
        for name, needs in keywords.get(keyword, {}).items():
            label, names = f"{keyword} {name}", needs if isinstance(needs, list) else []
            present = [part.derive(label, {"required": [name, *names]})]
            present += [] if isinstance(needs, list) else [part.child(keyword, name)]
            conditions.append([[part.derive(f"no {label}", {"properties": {name: False}})], present])
    return forks + [(options, True) for options in conditions]


def _opposites(document: Document, part: Part) -> Alternatives:
    """The ways of not fitting the part. Where they cannot all be written down, one option allows anything."""
    keywords = part.keywords
    if keywords.get("enum") == [] or keywords.keys() & _WITHOUT_OPPOSITE:
        return [[]]
    ways: list[Keywords] = [{"properties": {name: False}} for name in keywords.get("required", ())]
    ways += [
        {"required": [name], "properties": {name: {"not": rule}}}
        for name, rule in keywords.get("properties", {}).items()
    ]
    ways += [{_OPPOSITES[name]: bound} for name, bound in keywords.items() if name in _OPPOSITES]
    for size in ("Length", "Items"):
        if keywords.get(f"min{size}"):
            ways.append({f"max{size}": keywords[f"min{size}"] - 1})
        if f"max{size}" in keywords:
            ways.append({f"min{size}": keywords[f"max{size}"] + 1})
    ways += [{"not": rule} for rule in keywords.get("allOf", ())]
    if "anyOf" in keywords:
        ways.append({"allOf": [{"not": rule} for rule in keywords["anyOf"]]})
    if "type" in keywords:
        ways.append({"notType": keywords["type"]})
    options = [[part.derive(f"not {index}", way)] for index, way in enumerate(ways)]
    if "not" in keywords:
        options.append([part.child("not")])
    if "$ref" in keywords:
        target = document.target(part)
        options.append([target.derive("not", {"not": target.keywords})])
    return options


def _apart(parent: Part, option: Part) -> Part:
    """Keeps an option of `oneOf` from fitting the others too, where only their required keys tell them apart."""
    own = {*parent.keywords.get("required", ()), *option.keywords.get("required", ())}
    own.update(option.keywords.get("properties", ()))
    absent: Keywords = {}
    for other in parent.children("oneOf") if "required" in option.keywords and not _is_tagged(option) else ():
        absent |= dict.fromkeys([name for name in other.keywords.get("required", ()) if name not in own][:1], False)
    return option.derive("alone", {"properties": absent} if absent else {})


def _is_tagged(option: Part) -> bool:
    rules = option.keywords.get("properties", {}).values()
    return any(isinstance(rule, dict) and rule.keys() & {"const", "enum"} for rule in rules)


def _decimal(part: Part) -> Alternatives | None:
    """Pydantic describes a Decimal as a number or a string, though only a string that spells a number will do."""
    number, text, *others = [*part.children("anyOf"), part.derive("none", {})]
    if number.keywords.get("type") != "number" or text.keywords.get("type") != "string":
        return None
    pattern = text.keywords.get("pattern", "")
    if text.keywords.keys() - {"type", "pattern"} or (pattern and not pattern.startswith(_DECIMAL_PATTERN)):
        return None
    if not pattern and any(other.keywords != {"type": "null"} for other in others[:-1]):
        return None
    digits: Keywords = {}
    if places := re.search(r"\\\.\\d\{0,(\d)\}", pattern):
        digits["multipleOf"] = float(f"1e-{places[1]}")
    if whole := re.search(r"\(\?:\\d\{0,(\d\d?)\}", pattern):
        digits |= {"exclusiveMinimum": -(10 ** int(whole[1])), "exclusiveMaximum": 10 ** int(whole[1])}
    return [[number, text.derive("digits", digits)], *([other] for other in others[:-1])]


def _clashes(parts: list[Part]) -> bool:
    """Whether a required key can have no value. It sees only plain cases, to keep conditions from multiplying."""
    for name in {name for names in values_of(parts, "required") for name in names}:
        rules = [part.child("properties", name) for part in parts if name in part.keywords.get("properties", ())]
        if len(rules) > 1 and constants(rules) == []:
            return True
    return False
