"""What a provider is sent, and what becomes of its replies."""

import math
import struct

import pytest

from promptmill.core.decisions import Decision, is_bare_label
from promptmill.core.outcomes import RequestError
from promptmill.core.requests import Sampling
from tests.harness.provider import completion, error, prompt_of, usual
from tests.worker.engine.hosted.running import chat, decision, run

SCHEMA = {"type": "object", "properties": {"a": {"type": "integer", "default": None}}, "required": ["a"]}
TOOLS = [{"type": "function", "function": {"name": "add", "parameters": SCHEMA}}]
EVERY_FIELD = {
    **{"max_tokens": 9, "min_tokens": 1, "temperature": 0, "top_k": 5, "top_p": 0.5, "min_p": 0.1, "n": 2, "stop": "x"},
    **{"stop_token_ids": [1], "ignore_eos": True, "repetition_penalty": 1.1, "presence_penalty": 1, "seed": 7},
    **{"frequency_penalty": 1, "penalty_add": 1, "penalty_decay": 0.5, "logit_bias": {"1": 2}, "logprobs": 2},
    **{"prompt_logprobs": True, "truncate_prompt_tokens": 5, "chat_template_kwargs": {"a": 1}, "thinking": 0},
    **{"date": "2026-02-02", "response_format": {"type": "json_object"}, "regex": "a+", "choices": ["a"]},
    **{"tools": TOOLS, "tool_choice": "none", "parallel_tool_calls": False},
}


def test_every_field_is_sent_or_refused(hosted):
    mock, engine = hosted(lambda body: completion("{}"))
    assert EVERY_FIELD.keys() == Sampling.model_fields.keys()
    for name, value in EVERY_FIELD.items():
        try:
            run(engine, chat(**{"logprobs": 0} if name == "prompt_logprobs" else {}, **{name: value}))
        except RequestError as refusal:
            assert (refusal.code, refusal.param) == ("unsupported_parameter", name)
        else:
            assert mock.seen[-1].body["top_logprobs" if name == "logprobs" else name] == value
    with pytest.raises(RequestError, match="no raw prompt"):
        run(engine, {"prompt": "Once"})


@pytest.mark.parametrize("fields", [{"n": 2}, {"logprobs": 1}, {"tools": TOOLS, "tool_choice": "required"}])
def test_a_field_that_the_server_ignores_is_noticed(hosted, fields):
    (failure,) = run(hosted()[1], chat(**fields))
    assert (failure.code, failure.param) == ("provider_refused", list(fields)[-1])


def test_no_answer_that_breaks_its_schema_is_stored(hosted):
    answers = {"mended": iter(['{"a": "one"}', '{"a": 1}']), "broken": iter(["Sure!"] * 3)}
    mock, engine = hosted(lambda body: completion(next(answers[prompt_of(body)])))
    wanted = {"type": "json_schema", "json_schema": {"schema": SCHEMA}}
    mended, broken = run(engine, *(chat(text, response_format=wanted) for text in answers))
    assert (mended.choices[0].text, broken.code) == ('{"a": 1}', "constraint_failed")
    assert mock.seen[0].body["response_format"]["json_schema"] == {"name": "answer", "schema": SCHEMA}
    assert len({seen.body["seed"] for seen in mock.seen}) == 3


def test_reasoning_and_calls_are_kept_apart_from_the_text(hosted):
    call = {"id": "c", "function": {"name": "add", "arguments": '{\n"a": 1}'}}
    replies = {
        "inline": completion("<think>Hm.</think>\n\nTwo\ud800", finish_reason="length"),
        "apart": completion(None, reasoning_content="Hm.", tool_calls=[call]),
    }
    inline, apart = (one.choices[0] for one in run(hosted(lambda body: replies[prompt_of(body)])[1], *replies))
    assert (inline.reasoning, inline.text, inline.finish_reason) == ("Hm.", "Two?", "length")
    assert (apart.reasoning, apart.text, apart.finish_reason) == ("Hm.", "", "tool_calls")
    assert apart.tool_calls[0]["function"]["arguments"] == '{"a": 1}'


@pytest.mark.parametrize(
    ("labels", "tokens", "shares"),
    [
        (["yes", "no"], [{"Yes": 0.5, " yes": 0.1, "NO": 0.2, "Not": 0.1}, {",": 0.5}], [0.6, 0.2]),
        (["yes", "no"], [{"**": 0.5, "Yes": 0.25}, {"No": 0.8, "Yes": 0.2}], [0.35, 0.4]),
        (["yes", "no"], [{"The": 0.9, "Yes": 0.03, "No": 0.01}], [0.03, 0.01]),
        (["positive", "negative"], [{"Pos": 0.6, "neg": 0.3}, {"itive": 0.5, "sibly": 0.5}], [0.3, 0.3]),
        (["very good", "very bad"], [{"Very": 0.8}, {" bad": 0.75, " good": 0.25}], [0.2, 0.6]),
        (["1", "2", "10"], [{"1": 0.8, "2": 0.2}, {"0": 0.75, "<|im_end|>": 0.25}], [0.2, 0.2, 0.6]),
        (["yes", "no"], [{"<think>": 1}, {"No": 1}, {"</think>": 1}, {"Yes": 0.9, "No": 0.1}], [0.9, 0.1]),
    ],
)
def test_labels_are_weighed_by_their_tokens(hosted, labels, tokens, shares):
    _, engine = hosted(lambda body: completion("".join(next(iter(own)) for own in tokens), tokens))
    (choice,) = run(engine, decision("Well?", *labels))[0].choices
    assert list(map(math.exp, choice.label_logprobs)) == pytest.approx(shares)
    assert choice.label_mass == pytest.approx(sum(shares))


def test_a_label_that_is_not_among_the_rivals_is_less_likely_than_any(hosted):
    _, engine = hosted(lambda body: completion("No", [{"No": 0.9, "Nope": 0.01}]))
    (weights,) = run(engine, decision("Yes or no?", "yes", "no"))[0].label_logprobs
    assert 0 < Decision.of(["yes", "no"], weights).probabilities[0] < 0.01


def test_the_labels_are_listed_where_the_model_needs_that(hosted):
    def answer(body):
        return completion("**No**, it is not." if "nothing else" in prompt_of(body) else "Nothing to say")

    mock, engine = hosted(answer)
    for prompt, requests in (("Is it?", 1), ("Yes or no?", 3)):
        (choice,) = run(engine, decision(prompt, "yes", "no"))[0].choices
        assert (choice.text, choice.label_mass, len(mock.seen)) == ("no", None, requests)
        assert is_bare_label(choice.label_logprobs)
    assert run(engine, decision("Which?", "red", "blue"))[0].code == "no_label"
    (failure,) = run(engine, chat(questions=[{"text": "Is it?", "labels": ["yes", "no"]}]))
    assert "gives no log-probabilities" in failure.message


def test_a_reasoning_model_is_asked_in_its_own_way_from_then_on(hosted):
    def answer(body):
        if "max_tokens" in body:
            message = "'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."
            return error(400, message, code="unsupported_parameter", param="max_tokens")
        if refused := min(body.keys() & {"temperature", "logprobs", "top_logprobs"}, default=None):
            return error(400, "Unsupported value.", code="unsupported_value", param=refused)
        return completion("Yes") if body["max_completion_tokens"] > 1000 else completion("", finish_reason="length")

    mock, engine = hosted(answer)
    assert run(engine, decision("Is it?", "yes", "no"))[0].choices[0].text == "yes"
    mock.seen.clear()
    assert run(engine, decision("Is it?", "yes", "no"))[0].choices[0].text == "yes"
    assert len(mock.seen) == 1
    assert run(engine, chat(temperature=0.5))[0].param == "temperature"  # a user's own is never left out


def test_a_text_that_cannot_be_embedded_fails_alone(hosted):
    too_long = error(400, "This model's maximum context length is 8 tokens.")
    _, engine = hosted(lambda body: too_long if max(map(len, body["input"])) > 8 else usual(body))
    texts = ["a", " ", "banana", "far too long", "\ud800", "xy"]
    (outcome,) = run(engine, {"kind": "vectors", "texts": texts})
    codes = {index: own.code for index, own in outcome.errors.items()}
    assert codes == {1: "empty_text", 3: "context_length_exceeded", 4: "invalid_text"}
    vectors = [struct.unpack("<3f", outcome.vector(index)) for index in (0, 2, 3, 5)]
    assert vectors == [(1, 1, 1), (6, 3, 1), (0, 0, 0), (2, 0, 1)]
    assert run(engine, {"kind": "vectors", "texts": ["a"], "dimensions": 2})[0].param == "dimensions"


def test_a_model_that_embeds_nothing_is_not_asked_for_each_text(hosted):
    mock, engine = hosted(lambda body: error(400, "The model does not support Embeddings API"))
    assert run(engine, {"kind": "vectors", "texts": ["a"] * 256})[0].code == "provider_refused"
    assert len(mock.seen) < 30
