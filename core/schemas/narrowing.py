"""Rewrites a schema with only the keywords that llguidance has.

The result allows the same values or fewer, except for the rules that no grammar can hold, such as `uniqueItems`.
"""

from typing import Any

from promptmill.core.schemas import scalars
from promptmill.core.schemas.alternatives import constants, multiplied_out
from promptmill.core.schemas.content import json_pattern
from promptmill.core.schemas.document import Document, Impossible, Keywords, Part, having, values_of
from promptmill.core.schemas.objects import narrow_object

_HINTS = {
    "object": {"properties", "required", "additionalProperties", "patternProperties", "propertyNames", "minProperties"},
    "array": {"items", "prefixItems", "contains", "minItems", "maxItems", "uniqueItems"},
    "string": {"pattern", "minLength", "maxLength", "format"},
    "number": {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"},
}
_TYPES = ("null", "boolean", "integer", "number", "string", "array", "object")
_MOST_CONTAINED = 100


def narrowed(document: Document) -> Keywords:
    narrower = _Narrower(document)
    return narrower.narrow([document.root]) | {"$defs": narrower.definitions}


class _Narrower:
    def __init__(self, document: Document) -> None:
        self.definitions: Keywords = {}
        self._document = document
        self._known: dict[frozenset[str], Keywords | Impossible] = {}
        self._depth = 0

    def narrow(self, parts: list[Part]) -> Keywords:
        """A schema for the values that fit all the parts. Raises Impossible if there are none."""
        options, failure = [], None
        for alternative in multiplied_out(self._document, parts, self._depth):
            try:
                options.append(self._once(alternative))
            except Impossible as error:
                failure = error
        if not options:
            raise failure or Impossible(parts[-1].path, "its `not` rules out every value; remove it")
        return options[0] if len(options) == 1 else {"anyOf": options}

    def _once(self, parts: list[Part]) -> Keywords:
        """A part that is met again, perhaps inside itself, becomes a reference."""
        parts = list({part.path: part for part in parts if part.keywords.keys() - {"$ref", "description"}}.values())
        key = frozenset(part.path for part in parts)
        if key not in self._known:
            name = str(len(self._known))
            self._known[key] = {"$ref": f"#/$defs/{name}"}
            self._depth += 1
            try:
                self.definitions[name] = schema = self._of_any_type(parts)
                if "enum" in schema or schema.get("type") not in ("object", "array", None):
                    self._known[key] = self.definitions.pop(name)
            except Impossible as error:
                self.definitions[name], self._known[key] = False, error
            self._depth -= 1
        known = self._known[key]
        if isinstance(known, Impossible):
            raise known
        return known

    def _of_any_type(self, parts: list[Part]) -> Keywords:
        if (values := constants(parts)) is not None:
            path = (having(parts, "enum") or having(parts, "const") or parts)[-1].path
            if not all(map(scalars.is_writable, values)):
                raise Impossible(path, "it lists an integer that no float holds exactly; list its digits as a string")
            if not values:
                raise Impossible(path, "it allows no value; list one that fits, or make the field optional")
            return {"enum": values}
        kinds = _types(parts)
        if kinds == list(_TYPES) and not having(parts, "type"):
            return {}
        options, failure = [], None
        for kind in kinds:
            try:
                options.append(self._of_type(parts, kind))
            except Impossible as error:
                failure = error
        if not options:
            raise failure or Impossible(parts[-1].path, "it must be of two types at once; give it one")
        return options[0] if len(options) == 1 else {"anyOf": options}

    def _of_type(self, parts: list[Part], kind: str) -> Keywords:
        if kind == "object":
            return narrow_object(parts, self.narrow)
        if kind == "array":
            return self._array(parts)
        if kind == "string":
            return scalars.string(parts + self._content(parts))
        return scalars.number(parts, kind) if kind in ("integer", "number") else {"type": kind}

    def _content(self, parts: list[Part]) -> list[Part]:
        """What a string is said to hold, as rules for its text."""
        if "base64" in values_of(parts, "contentEncoding") and not having(parts, "format"):
            return [parts[0].derive("encoding", {"format": "byte"})]
        if "application/json" not in values_of(parts, "contentMediaType") or having(parts, "contentEncoding"):
            return []
        inner = self.narrow([part.child("contentSchema") for part in having(parts, "contentSchema")])
        return [parts[0].derive("content", {"pattern": json_pattern(inner, self.definitions)})]

    def _array(self, parts: list[Part]) -> Keywords:
        layouts = list(map(_layout, parts))
        # What the array must contain comes first.
        contained = [
            part.child("contains")
            for part in having(parts, "contains")
            for _ in range(min(int(part.keywords.get("minContains", 1)), _MOST_CONTAINED))
        ]
        listed = max(len(first) for first, _ in layouts)
        contained = [] if listed else contained
        fewest = max(len(contained), *map(int, values_of(parts, "minItems")), 0)
        most = min(map(int, values_of(parts, "maxItems")), default=2**31)
        if fewest > most:
            raise Impossible(having(parts, "maxItems")[0].path, "it needs more items than `maxItems`; raise that")
        schema: Keywords = {"type": "array", "minItems": fewest, "prefixItems": [], "items": False}
        try:
            for index in range(listed or len(contained)):
                rules = [rule for first, rest in layouts for rule in first[index : index + 1] or rest]
                schema["prefixItems"].append(self.narrow(rules + contained[index : index + 1]))
            if (rules := [rule for _, rest in layouts for rule in rest]) or not listed or fewest > listed:
                schema["items"] = self.narrow(rules)
        except Impossible:
            if len(schema["prefixItems"]) < fewest:
                raise
        return schema | ({"maxItems": most} if most < 2**31 else {})


def _layout(part: Part) -> tuple[list[Part], list[Part]]:
    """The rules for an array's first items, and the rule for the rest if there is one."""
    is_old_tuple = isinstance(part.keywords.get("items"), list)
    names = ("additionalItems" if is_old_tuple else "items", "unevaluatedItems")
    rest = [part.child(name) for name in names if name in part.keywords][:1]
    return part.children("items" if is_old_tuple else "prefixItems"), rest


def _types(parts: list[Part]) -> list[str]:
    """Without a `type`, the other keywords tell what was meant."""
    used = {keyword for part in parts for keyword in part.keywords}
    hinted = [kind for kind, keywords in _HINTS.items() if keywords & used]
    kinds = hinted if hinted and "type" not in used else list(_TYPES)
    for given in values_of(parts, "type"):
        kinds = [kind for kind in kinds if _is_among(kind, given)]
    for given in values_of(parts, "notType"):
        kinds = [kind for kind in kinds if not _is_among(kind, given)]
    return [kind for kind in kinds if kind != "integer" or "number" not in kinds or len(kinds) == len(_TYPES)]


def _is_among(kind: str, given: Any) -> bool:
    names = [given] if isinstance(given, str) else given
    return kind in names or (kind == "integer" and "number" in names)
