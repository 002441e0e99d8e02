"""A random model never closes anything by itself, so these answers are valid only if the decoder makes them so."""

import json
import re

import jsonschema
import pytest

from promptmill.core.outcomes import RequestError
from tests.worker.engine.driving import answer, generate, task


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def with_schema(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}


TEXT = {"type": "string"}
SCHEMAS = {
    "pair": record(question=TEXT, answer=TEXT),
    "numbers": record(
        year={"type": "integer", "minimum": 1000, "multipleOf": 100},
        share={"type": "number", "exclusiveMinimum": 0, "maximum": 1},
        any={"type": "number"},
    ),
    "lengths": record(long={**TEXT, "minLength": 20}, exact={**TEXT, "minLength": 5, "maxLength": 5}),
    "formats": record(
        intro=TEXT,
        day={**TEXT, "format": "date"},
        mail={**TEXT, "format": "email"},
        code={**TEXT, "pattern": "^[a-z ]+7$"},
    ),
    "lists": {"type": "array", "minItems": 2, "items": record(tag={"enum": ["é🔥", 'say "x"', 3]}, note=TEXT)},
    "tree": {
        "$ref": "#/$defs/node",
        "$defs": {"node": record(name=TEXT, child={"anyOf": [{"$ref": "#/$defs/node"}, {"type": "null"}]})},
    },
    "costly option": {
        "type": "object",
        "properties": {"more": {"type": "array", "minItems": 60, "items": {"type": "boolean"}}},
        "additionalProperties": False,
    },
    "open": {"type": "object"},
    "anything": {},
}


def rows(fields, budgets):
    return [{"prompt": "Go: ", "seed": seed, "max_tokens": budget, **fields} for seed, budget in enumerate(budgets)]


@pytest.mark.parametrize("name", SCHEMAS)
def test_output_always_validates(engine, name):
    requests = rows({**with_schema(SCHEMAS[name]), "logprobs": 0}, range(85, 145, 3))
    for request, outcome in zip(requests, generate(engine, requests), strict=True):
        [choice] = outcome.choices
        jsonschema.validate(json.loads(choice.text), SCHEMAS[name], format_checker=jsonschema.FormatChecker(["date"]))
        assert len(choice.logprobs) == len(choice.token_ids) <= request["max_tokens"]
        assert choice.closed_early == (choice.finish_reason == "length")


@pytest.mark.parametrize("regex", [r"\d{3}-\d{4}", r"[^x]*x", r"[a-z ]+\.\n", r"(.|\n)*THE END", r"(ab|ü+)+🔥", r"\d+"])
def test_output_always_matches(engine, regex):
    for outcome in generate(engine, rows({"regex": regex}, range(12, 60, 4))):
        assert re.fullmatch(regex, outcome.choices[0].text)


def test_choices_are_taken_literally(engine):
    choices = ["a", "a.b*", '"quoted"\n', "naïve 🔥", "\\d"]
    outcomes = generate(
        engine, [{"prompt": "Pick.", "choices": choices, "temperature": 1e3, "seed": seed} for seed in range(60)]
    )
    assert {outcome.choices[0].text for outcome in outcomes} == {*choices}


def test_a_real_model_keeps_most_of_its_text_when_closed_early(smol_engine):
    schema = record(story=TEXT, title=TEXT)
    request = {"prompt": "Tell a long story, as JSON.", "as_user_turn": True, "temperature": 0}
    whole = answer(smol_engine, **request, **with_schema(schema), max_tokens=120)
    cut = answer(smol_engine, **request, **with_schema(schema), max_tokens=14)
    assert cut.closed_early
    assert len(cut.token_ids) >= 12
    assert json.loads(whole.text)["story"].startswith(json.loads(cut.text)["story"])


def test_constrained_and_free_rows_share_a_batch(engine):
    requests = [*rows({"response_format": {"type": "json_object"}}, [30] * 3), *rows({"ignore_eos": True}, [30] * 3)]
    together = [outcome.choices[0] for outcome in generate(engine, requests)]
    assert engine.load().steps == 30
    assert together == [answer(engine, **request) for request in requests]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({**with_schema(SCHEMAS["pair"]), "max_tokens": 5}, r"needs \d+ tokens, and there is room for 5"),
        ({"choices": ["a", "very long"], "max_tokens": 3}, "needs 8 tokens"),
        (with_schema({"type": "strnig"}), "strnig"),
        (with_schema({"type": "integer", "minimum": 5, "maximum": 1}), "cannot be enforced"),
        (with_schema({"$ref": "other.json"}), "cannot be enforced"),
        ({"regex": "(unclosed"}, "`regex` cannot be enforced"),
        ({"regex": r"(a)\1"}, "backreferences"),
        ({"regex": "a", "stop": "\n"}, "`stop` cannot go with `regex`"),
    ],
)
def test_what_cannot_be_enforced_is_refused(engine, fields, message):
    with pytest.raises(RequestError, match=message):
        engine.prepare(task(0, prompt="hi", **fields))
