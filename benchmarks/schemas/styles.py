"""Schemas in the styles that people write by hand, from draft 4 to 2020-12. All were written for this benchmark."""

from typing import Any

D4, D6, D7 = ({"$schema": f"http://json-schema.org/draft-0{number}/schema#"} for number in (4, 6, 7))
D2019 = {"$schema": "https://json-schema.org/draft/2019-09/schema"}
TEXT, INT, FLAG = {"type": "string", "maxLength": 6}, {"type": "integer"}, {"type": "boolean"}
ABC = {"type": "object", "properties": {"a": INT, "b": FLAG, "c": TEXT}}


def record(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties)}


def text(**rules: Any) -> dict[str, Any]:
    return record(value={"type": "string", **rules})


def when(kind: str, then: dict[str, Any]) -> dict[str, Any]:
    return {"if": {"properties": {"kind": {"const": kind}}}, "then": then}


FORMATS = (
    "date-time",
    "time",
    "hostname",
    "uri-reference",
    "uri-template",
    "json-pointer",
    "iri",
    "idn-email",
    "colour",
)
STYLES: dict[str, dict[str, Any]] = {
    **{f"format {name}": D7 | text(format=name) for name in FORMATS},
    "no type": {"properties": {"age": INT}, "required": ["age"]},
    "required, not listed": {"type": "object", "properties": {"a": INT}, "required": ["b"]},
    "type list": record(value={"type": ["string", "integer", "null"], "minimum": 3, "maxLength": 2}),
    "draft 4 bounds": D4 | record(share={"type": "number", "minimum": 0, "exclusiveMinimum": True, "maximum": 1}),
    "draft 4 tuple": D4 | {"type": "array", "items": [INT, TEXT], "additionalItems": False, "minItems": 2},
    "draft 4 ids": D4
    | {"id": "http://example.org/a.json", "definitions": {"n": {"id": "#n", **INT}}}
    | record(a={"$ref": "#n"}, b={"$ref": "http://example.org/a.json#/definitions/n"}, id={"id": "/id", **TEXT}),
    "draft 7 tuple": D7 | {"type": "array", "items": [FLAG], "additionalItems": INT},
    "reference to a property": record(**{"a/b": INT, "c": {"$ref": "#/properties/a~1b"}}),
    "reference with siblings": record(n={"$ref": "#/$defs/n", "maximum": 9}) | {"$defs": {"n": {**INT, "minimum": 5}}},
    "anchor": record(n={"$ref": "#num"}) | {"$defs": {"n": {"$anchor": "num", **INT}}},
    "recursive root": {"type": "object", "properties": {"next": {"$ref": "#"}, "n": INT}},
    "inheritance": D7
    | {"definitions": {"base": record(id=INT)}, "allOf": [{"$ref": "#/definitions/base"}, record(name=TEXT)]},
    "unevaluated": D2019 | {"allOf": [record(a=INT), record(b=FLAG)], "unevaluatedProperties": False},
    "one of two objects": {"oneOf": [record(a=INT), record(b=INT)]},
    "exactly one key": ABC | {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
    "at least one key": ABC | {"anyOf": [{"required": ["a"]}, {"required": ["c"]}]},
    "one of overlapping numbers": record(n={"oneOf": [{**INT, "multipleOf": 3}, {**INT, "multipleOf": 5}]}),
    "one of optional keys": {"oneOf": [{"properties": {"a": INT}}, {"properties": {"a": TEXT}}], "type": "object"},
    "titled constants": record(v={"oneOf": [{"const": n, "title": f"Level {n}"} for n in range(5)]}),
    "one or many": record(v={"oneOf": [TEXT, {"type": "array", "items": TEXT, "uniqueItems": True, "minItems": 1}]}),
    "not both": ABC | {"not": {"required": ["a", "b"]}},
    "not a value": record(v={"enum": ["a", "b", "c"], "not": {"const": "a"}}),
    "not empty": text(**{"not": {"enum": ["", "0"]}, "maxLength": 1}),
    "not a pattern": text(**{"not": {"pattern": "^[^a-z]"}, "minLength": 1, "maxLength": 3}),
    "not null": record(v={"not": {"type": "null"}}),
    "if then else": D7
    | record(kind={"enum": ["x", "y"]}, n=INT)
    | when("x", {"properties": {"n": {"minimum": 100}}})
    | {"else": {"properties": {"n": {"maximum": -100}}}},
    "many conditions": record(kind={"enum": list("abcdefghijkl")})
    | {"allOf": [when(kind, record(**{kind: FLAG})) for kind in "abcdefghijkl"]},
    "condition on a number": record(age={**INT, "minimum": 0, "maximum": 30})
    | {"if": {"properties": {"age": {"maximum": 17}}}, "then": record(guardian=TEXT)},
    "dependencies": D4 | ABC | {"dependencies": {"a": ["c"], "b": {"properties": {"a": {"minimum": 5}}}}},
    "dependent required": ABC | {"dependentRequired": {"a": ["b", "c"]}},
    "dependent schemas": ABC | {"dependentSchemas": {"b": record(d=FLAG)}},
    "contains": D6 | {"type": "array", "items": INT, "contains": {"const": 7}},
    "contains twice": {"type": "array", "contains": {**INT, "minimum": 5}, "minContains": 2, "maxItems": 3},
    "unique numbers": {"type": "array", "items": {"type": "number"}, "uniqueItems": True, "minItems": 5},
    "unique objects": {"type": "array", "items": record(a=FLAG, b=FLAG), "uniqueItems": True, "minItems": 3},
    "property names": {"type": "object", "propertyNames": {"pattern": "^[a-z]{2}$"}, "additionalProperties": INT},
    "pattern properties": {"type": "object", "patternProperties": {"^s_": TEXT, "^i_": INT}, "minProperties": 1},
    "overlapping patterns": {"patternProperties": {"^[a-z]+$": INT, "^a": {"minimum": 0}}, "type": "object"},
    "extensions": record(a=INT) | {"patternProperties": {"^x-": {}}, "additionalProperties": False},
    "not empty object": ABC | {"minProperties": 1},
    "one key": ABC | {"minProperties": 1, "maxProperties": 1, "additionalProperties": False},
    "forbidden key": {"type": "object", "properties": {"old": False, "any": True, "never": {"not": {}}}},
    "slug": text(pattern=r"^[\w\-.]+\/[a-z0-9_\-]+$"),
    "alternatives with anchors": text(pattern="^$|^#[0-9a-f]{6}$"),
    "resource name": text(pattern=r"^arn:[^:]+:store:[a-z0-9-]+:\d{12}:site/[^:]+/bucket/[^:]+$", maxLength=2048),
    "long digest": text(pattern="^sha:[0-9a-f]{400}$"),
    "no blank": text(pattern=r"^(?!\s*$).+", maxLength=5),
    "doubled letter": text(pattern=r"^([ab])[ab]\1$"),
    "format and pattern": text(format="uri", pattern="^s3://"),
    "format and length": text(format="email", maxLength=12),
    "enum against its type": record(v={"type": "string", "enum": ["a", 1, None]}),
    "enum of structures": {"enum": [{"a": [1]}, [], 1.5]},
    "openapi": record(n={**INT, "format": "int32", "nullable": True, "example": 1, "x-order": 1, "deprecated": True}),
    "vast bounds": record(x={"type": "number", "minimum": -1.7e308, "maximum": 1.7e308}),
    "keywords as keys": record(type=TEXT, properties=record(pattern=INT), required=FLAG, **{"$ref": FLAG}),
}
