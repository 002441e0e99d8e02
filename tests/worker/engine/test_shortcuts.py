"""Tokens that get no step of their own: those that a grammar forces, and drafts."""

import random

import pytest

from promptmill.worker.engine.drafts import Drafter
from tests.worker.engine.driving import engine_for, generate

SCHEMA = {
    "type": "object",
    "properties": {"a_rather_long_key": {"enum": ["yes please", "no thanks"]}, "count": {"type": "integer"}},
    "required": ["a_rather_long_key", "count"],
    "additionalProperties": False,
}
CONSTRAINTS = [
    {"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}},
    {"regex": r"Order [a-z]{3,40}, which holds \d+ of the (large|small) kind(=){70}"},
]


@pytest.mark.parametrize("name", ["mistral", "qwen3.5"])
@pytest.mark.parametrize("constraint", CONSTRAINTS, ids=["schema", "regex"])
def test_forced_tokens_take_no_step_and_change_no_answer(family, name, constraint):
    """With log-probabilities every token is drawn."""
    requests = [{"prompt": f"Row {row}", "seed": row, "max_tokens": 120 + 9 * row, **constraint} for row in range(6)]
    drawing, skipping = engine_for(family(name)[0]), engine_for(family(name)[0], max_batch=4)
    drawn = generate(drawing, [request | {"logprobs": 0} for request in requests])
    for own, expected in zip(generate(skipping, requests), drawn, strict=True):
        assert own.choices[0].token_ids == expected.choices[0].token_ids
        assert own.choices[0].finish_reason == expected.choices[0].finish_reason
    assert skipping.load().generated_tokens == drawing.load().generated_tokens

    before = skipping.load().steps, drawing.load().steps
    generate(skipping, requests[:1])
    generate(drawing, [requests[0] | {"logprobs": 0}])
    assert skipping.load().steps - before[0] <= drawing.load().steps - before[1] - 20


@pytest.mark.parametrize("seed", range(20))
def test_wasted_drafts_stay_within_their_credit(seed):
    rng = random.Random(seed)
    text = [rng.randrange(2 + seed % 5) for _ in range(600)]  # matches abound, and say nothing of what follows
    drafter, length, steps, accepted, wasted = Drafter(8), 100, 0, 0, 0
    while length < len(text):
        draft = drafter.propose(text[:length], len(text) - length - 1)
        hits = next((index for index, token in enumerate(draft) if token != text[length + index]), len(draft))
        drafter.learn(len(draft), hits)
        length, steps, accepted, wasted = length + hits + 1, steps + 1, accepted + hits, wasted + len(draft) - hits
        assert wasted <= 1 + accepted + steps / 25 + 1e-9
    assert wasted > 10
