import base64
import datetime
import json
import random
import re

import pytest
from llguidance import LLMatcher, LLTokenizer

from benchmarks.schemas.styles import ABC, INT, record, text
from promptmill.core.schemas.compiled import compile_schema
from promptmill.core.schemas.document import SchemaError
from promptmill.core.schemas.formats import spellings
from promptmill.core.schemas.patterns import portable

BYTES = LLTokenizer("byte")


def can_write(schema, value):
    matcher, written = LLMatcher(BYTES, compile_schema(schema).grammar, log_level=0), list(json.dumps(value).encode())
    return matcher.try_consume_tokens(written) == len(written) and matcher.is_accepting()


def holding(schema):
    return {"type": "string", "contentMediaType": "application/json", "contentSchema": schema}


def nested(depth):
    schema = INT
    for _ in range(depth):
        schema = {"items": schema}
    return schema


def doubling(keyword):
    parts = {str(n): {keyword: [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(40)}
    return {"$ref": "#/$defs/0", "$defs": parts | {"40": INT}}


@pytest.mark.parametrize(
    ("schema", "allowed", "not_allowed"),
    [
        (ABC, [{}, {"a": 1, "c": "x"}], [{"a": 1, "z": 1}]),
        (ABC | {"additionalProperties": True}, [{"a": 1, "z": 1}], []),
        ({"type": "object"}, [{"z": [1]}], [[]]),
        ({"properties": {"a": INT}}, [{"a": 1}], [1]),
        ({"allOf": [record(a=INT), record(b=INT)]}, [{"a": 1, "b": 2}], [{"a": 1}]),
        (ABC | {"minProperties": 1}, [{"c": "x"}, {"a": 1, "c": "x"}], [{}]),
        (ABC | {"maxProperties": 1}, [{}, {"b": True}], [{"a": 1, "c": "x"}]),
        (ABC | {"not": {"required": ["a", "b"]}}, [{"a": 1}, {"b": True}], [{"a": 1, "b": True}]),
        (text(pattern=r"\d{4}"), [{"value": "1999"}], [{"value": "in 1999"}]),
        (text(pattern=r"\S"), [{"value": "two words"}], [{"value": " "}]),
        (text(pattern="^https"), [{"value": "https://a"}], [{"value": " https"}]),
        (text(pattern="[a-z]+", minLength=2), [{"value": "ab"}], [{"value": "a"}]),
        (text(pattern=r"^[\w-.]+$"), [{"value": "a-b.c"}], [{"value": "a/b"}]),
        (text(pattern="^(?=.*[0-9]).+$"), [{"value": "a1"}], [{"value": "ab"}]),
        (text(format="no such format"), [{"value": "any"}], []),
        ({"anyOf": [{"type": "number"}, {"type": "string"}]}, [1.5], ["a Decimal cannot read this"]),
        ({"type": ["number", "string"]}, [1.5, "n/a"], []),
        ({"type": "number", "exclusiveMinimum": 0, "maximum": 0.001}, [0.0005, 0.001], [0]),
        ({**INT, "minimum": 17 * 10**17}, [18 * 10**17], [10**18]),
        ({**INT, "format": "int64"}, [-5, 2 * 10**18], [2**63]),
        (holding({**INT, "minimum": 1, "maximum": 5}), ["1", "5"], ["0", "6", "a"]),
        (holding({**INT, "exclusiveMinimum": 0}), ["12345"], ["0"]),
        (holding({"items": {"type": "boolean"}, "maxItems": 2}), ["[]", "[true, false]"], ["[1]", "[true"]),
        (holding(text(pattern="^a.$")), ['{"value": "ab"}'], ['{"value": "a""}', "{}"]),
        ({"type": "number", "minimum": -(10**400), "maximum": 1.5}, [-7], [2]),
        (holding({}), ['{"a": [1.5, null]}'], ["a"]),
        ({"type": "string", "contentEncoding": "base64"}, ["/9g="], ["a"]),
    ],
)
def test_what_the_grammar_allows(schema, allowed, not_allowed):
    assert [can_write(schema, value) for value in allowed + not_allowed] == [
        v in allowed for v in allowed + not_allowed
    ]


def test_exactly_the_dates_of_the_calendar_can_be_written():
    [pattern] = spellings("date", has_pattern=False)
    for year in (0, 1, 4, 400, 1900, 2000, 2023, 2024, 9999):
        for month in range(14):
            for day in range(33):
                try:
                    exists = bool(datetime.date(year, month, day))
                except ValueError:
                    exists = False
                assert bool(re.match(pattern, f"{year:04}-{month:02}-{day:02}")) == exists


def test_base64_is_that_of_exactly_the_ascii_texts():
    [pattern], chance = spellings("base64", has_pattern=False), random.Random(0)
    for data in (chance.randbytes(chance.randrange(5)) for _ in range(5000)):
        assert bool(re.match(pattern, base64.b64encode(data).decode())) == data.isascii()


def test_a_portable_pattern_matches_the_same_texts():
    chance = random.Random(0)
    pieces = [
        "a",
        r"\-",
        r"\<",
        r"\_",
        r"\.",
        "[a-c]",
        r"[\w.-]",
        r"[-\d]",
        "[^a]",
        r"[\]a]",
        "(a|<)",
        "a{,2}",
        "a{",
        r"\Z",
    ]
    for _ in range(150):
        pattern = "".join(chance.choices(pieces, k=3))
        fault = compile_schema({"type": ["string", "null"], "pattern": pattern}).fault
        for sample in ("".join(chance.choices("aa-<_.]{1", k=4)) for _ in range(30)):
            assert (fault(json.dumps(sample).encode()) is None) == bool(re.search(pattern, sample)), portable(pattern)


@pytest.mark.parametrize(
    ("schema", "answer", "culprit"),
    [
        (
            record(a={"anyOf": [{"uniqueItems": True, "type": "array"}, {"type": "null"}]}),
            '{"a": [1, "]", 1.0]}',
            "1.0",
        ),
        (text(format="date"), '{"value": "2023-02-29"}', '"2023-02-29"'),
        ({"propertyNames": {"maxLength": 2}}, r'{"é\"": 1, "long": 2}', '"long"'),
        ({"minProperties": 2}, '{"a": {"a": 1}, "a": 2}', '"a"'),
    ],
)
def test_a_fault_is_found_in_the_text(schema, answer, culprit):
    fault = compile_schema(schema).fault(answer.encode())
    assert (fault.start, fault.end) == (start := answer.encode().rindex(culprit.encode()), start + len(culprit))


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        (record(a=record(b={"type": "strnig"})), "#/properties/a/properties/b/type: .*correct or remove it"),
        (record(a={**INT, "minimum": 5, "maximum": 1}), "#/properties/a: .*widen"),
        (record(a={**INT, "minimum": 10**20}), "#/properties/a: .*make it a string"),
        (record(a={"enum": [1, 2**53 + 1]}), "#/properties/a: .*as a string"),
        (text(pattern="^a$", minLength=2), "#/properties/value: .*loosen"),
        (text(pattern="(a"), "#/properties/value.*correct"),
        (
            record(a={"$ref": "other.json#/b"}),
            r"#/properties/a: it refers to other.json#/b.*copy that part into `\$defs`",
        ),
        (record(a={"$ref": "#/$defs/missing"}), "#/properties/a: it refers to"),
        (record(a={**INT, "required": True}), "#/properties/a/required: .*list the keys"),
        (record(a={"enum": [1], "type": "string"}), "#/properties/a: it allows no value"),
        ({"allOf": [{"$ref": "#"}]}, "circle"),
        (nested(129), "nested over 128 deep"),
        (nested(5000), "nested over 128 deep"),
        ({"description": "x" * 2**20}, "over 1 MiB"),
        (doubling("anyOf"), "expands to over"),
        (doubling("allOf"), "expands to over"),
    ],
)
def test_a_refusal_gives_the_place_and_a_way_round(schema, message):
    with pytest.raises(SchemaError, match=message):
        compile_schema(schema)
