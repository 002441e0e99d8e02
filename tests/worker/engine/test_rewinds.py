"""A structured answer that takes tokens back, on every kind of memory and after reasoning."""

import json

import pytest

from promptmill.core.outcomes import TextOutcome
from tests.tiny_models import write_tiny_thinker
from tests.worker.engine.driving import engine_for, generate, task
from tests.worker.engine.test_decisions import written_model
from tests.worker.engine.test_schemas import COLOURS
from tests.worker.engine.test_structured import with_schema
from tests.worker.stages.threads import pipeline

SETS = with_schema({"type": "array", "items": COLOURS | {"minItems": 3}, "minItems": 3, "maxItems": 3})


def requests(count, **fields):
    return [{"seed": seed, "logprobs": 0, "max_tokens": 200, **SETS, **fields} for seed in range(count)]


def rewound(engine, asked):
    outcomes = generate(engine, asked)
    assert all(isinstance(outcome, TextOutcome) for outcome in outcomes), outcomes
    choices = [choice for outcome in outcomes for choice in outcome.choices]
    assert engine.load().generated_tokens > sum(len(choice.token_ids) for choice in choices)
    assert all(len(set(colours)) == 3 for choice in choices for colours in json.loads(choice.text))
    return choices


def require_only_kept_tokens_seen(fresh_engine, prompt_ids, choice):
    scored = {"prompt": prompt_ids + choice.token_ids, "logprobs": 0, "prompt_logprobs": True, "max_tokens": 1}
    expected = generate(fresh_engine, [scored])[0].prompt_logprobs[len(prompt_ids) :]
    assert [own["logprob"] for own in choice.logprobs] == pytest.approx([own["logprob"] for own in expected], abs=1e-3)


@pytest.mark.parametrize("kind", ["gemma3", "lfm3", "qwen3.5-moe", "recurrent", "slow path"])
def test_windows_and_states(tmp_path, kind):
    written_model(kind, tmp_path)
    prompt_ids = list(range(40, 60))
    for choice in rewound(engine_for(tmp_path), requests(2, prompt=prompt_ids)):
        require_only_kept_tokens_seen(engine_for(tmp_path), prompt_ids, choice)


def test_after_reasoning_and_in_stages(tmp_path):
    model = write_tiny_thinker(tmp_path, "opened")
    asked = requests(4, messages=[{"role": "user", "content": "Go"}], thinking=9, n=2)
    choices = rewound(whole := engine_for(model), asked)
    assert all(choice.reasoning for choice in choices)
    require_only_kept_tokens_seen(engine_for(model), whole.prepare(task(0, **asked[0])).prompt.token_ids, choices[0])
    with pipeline(model) as split:
        assert rewound(split, asked) == choices
