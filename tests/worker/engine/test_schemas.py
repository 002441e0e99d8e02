"""Rules that no grammar holds, and models that do their best to break them."""

import json
import random

import pytest
from tokenizers import Tokenizer

from benchmarks.schemas import validity
from benchmarks.schemas.styles import INT, record
from promptmill.core.outcomes import RequestError
from promptmill.pipeline.checks import Checks
from promptmill.pipeline.dataset import DatasetSpec
from promptmill.worker.engine.answers.structured.json_text import digits_left
from tests.tiny_models import write_tiny_llama
from tests.worker.engine.driving import add, answer, drain, engine_for, generate, task
from tests.worker.engine.test_structured import with_schema

COLOURS = {"type": "array", "items": {"enum": ["red", "rose", "green"]}, "uniqueItems": True}


def fond_of(model, characters):
    """Settings under which the model writes the first of the characters that it may."""
    token_id = Tokenizer.from_file(str(model / "tokenizer.json")).token_to_id
    bias = {str(token_id(character)): 100 - 15 * rank for rank, character in enumerate(characters)}
    return {"prompt": "Go: ", "temperature": 0, "logit_bias": bias}


def test_every_schema_of_the_benchmark_gets_valid_answers(engine):
    cases = validity.cases()
    counts = validity.measure(engine, cases, answers=2)
    assert (counts["accepted"], counts["invalid"], counts["failed"]) == (len(cases), 0, 0)


def test_a_repeat_ends_the_set_and_the_model_writes_the_rest(engine, tiny_model):
    schema = record(colours=COLOURS, n={**INT, "maximum": 9, "minimum": 0})
    found = answer(engine, **fond_of(tiny_model, ',"7re'), **with_schema(schema), max_tokens=80)
    assert (json.loads(found.text), found.finish_reason) == ({"colours": ["red"], "n": 7}, "stop")


def test_a_set_that_needs_more_items_gets_other_ones(engine, tiny_model):
    found = answer(engine, **fond_of(tiny_model, ',"re'), **with_schema(COLOURS | {"minItems": 3}), max_tokens=80)
    assert (json.loads(found.text), found.finish_reason) == (["red", "rose", "green"], "stop")


def test_after_a_retry_the_model_sees_only_what_was_kept(engine):
    schema = {"type": "array", "items": COLOURS | {"minItems": 3}, "minItems": 3, "maxItems": 3}
    requests = [{"prompt": "Go: ", "seed": seed, "logprobs": 0, **with_schema(schema)} for seed in range(6)]
    together = [outcome.choices[0] for outcome in generate(engine, requests)]
    assert engine.load().generated_tokens > sum(len(choice.token_ids) for choice in together)
    assert together == [answer(engine, **request) for request in requests]
    prompt_ids, [choice, *_] = engine.vocabulary.encode("Go: "), together
    add(engine, 0, prompt=prompt_ids + choice.token_ids, logprobs=0, prompt_logprobs=True, max_tokens=1)
    assert drain(engine)["0"].prompt_logprobs[len(prompt_ids) :] == choice.logprobs


@pytest.mark.parametrize(
    ("rules", "characters"),
    [
        ({"type": "number", "minimum": 0, "exclusiveMaximum": 1}, "9.0"),
        ({"type": "number", "exclusiveMinimum": 0, "maximum": 1}, "0."),
        ({"type": "number"}, "e9"),
        ({"type": "number"}, ".3"),
        (INT, "9"),
    ],
)
def test_a_number_ends_within_its_digits(engine, tiny_model, rules, characters):
    found = answer(engine, **fond_of(tiny_model, characters), **with_schema(record(n=rules)), max_tokens=200)
    assert found.finish_reason == "stop"
    assert len(found.text) <= len('{"n": }') + 24
    assert abs(json.loads(found.text)["n"]) < 1e200


def test_digits_in_a_string_are_not_counted():
    chance = random.Random(0)
    for _ in range(300):
        content = "".join(chance.choices('"\\1a', k=6)) + "1" * 30
        assert digits_left(json.dumps([content]).encode()[:-2]) is None
        assert digits_left(json.dumps([content, 0.125]).encode()[:-1]) == 13


def test_an_answer_that_only_nests_is_stopped_and_then_rejected(engine, tiny_model):
    fields = with_schema({"type": "array"})
    found = answer(engine, **fond_of(tiny_model, "["), **fields, max_tokens=1024)
    assert found.text.startswith("[" * 128)
    assert found.text[128] != "["
    spec = DatasetSpec(**fields, near_duplicates=0.8)
    assert Checks(spec).fault(found.text, spec.answer_schema) == "too_deep"


def test_a_rule_that_nothing_meets_fails_the_row_and_names_the_field(engine):
    schema = record(word={"type": "string", "pattern": "^(?!a)a$"})
    [error] = generate(engine, [{"prompt": "Go: ", "max_tokens": 30, **with_schema(schema)}])
    assert error.code == "constraint_failed"
    assert "at /word" in error.message


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"minLength": 3000}, r"needs 300\d tokens"),
        ({"contentMediaType": "application/json", "contentSchema": {"minItems": 10**6}}, "too long to find"),
    ],
)
def test_a_schema_whose_shortest_answer_is_vast_is_refused_before_it_holds_up_the_engine(engine, rules, message):
    with pytest.raises(RequestError, match=message):
        engine.prepare(task(0, prompt="Go: ", max_tokens=30, **with_schema({"type": "string", **rules})))


def test_an_added_token_is_text_to_a_grammar(tmp_path):
    model = write_tiny_llama(tmp_path, vocab_size=288)
    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
    tokenizer.add_tokens(["<b>"])
    tokenizer.save(str(model / "tokenizer.json"))
    found = answer(engine_for(model), prompt="Go: ", regex=r"<b>[a-z]<\|im_end\|>", max_tokens=30)
    assert found.token_ids[0] == tokenizer.token_to_id("<b>")
    assert found.text.endswith("<|im_end|>")
