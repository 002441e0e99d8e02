import random
from collections import Counter

import numpy as np
import pytest

from tests.worker.engine.driving import answer, generate
from tests.worker.engine.test_decisions import random_labels
from tests.worker.engine.weighing import asking, weights_of

ASKED = {"prompt": "Pick one.", "as_user_turn": True}


def test_a_likely_first_token_does_not_decide(smol_engine):
    asked = {"prompt": "What is the capital of France?", "as_user_turn": True, "temperature": 0}
    assert answer(smol_engine, **asked, max_tokens=1).text == "The"
    assert answer(smol_engine, **asked, choices=["Paris", "Thessaloniki"]).text == "Paris"


@pytest.mark.parametrize("seed", range(6))
def test_the_search_finds_what_weighing_every_choice_would(engine, seed):
    choices = [label for label in random_labels(random.Random(seed), 80) if len(label) > seed % 3]
    asked = {"prompt": f"Pick {seed}.", "choices": choices}
    [every] = generate(engine, [asking(choices, prompt=asked["prompt"])])
    assert answer(engine, **asked, temperature=0).text == every.choices[0].text
    drawn = asked | {"temperature": 3, "seed": seed, "n": 3}
    searched, weighed = generate(engine, [drawn, drawn | {"min_p": 1e-30}])  # a filter needs every weight
    assert [choice.text for choice in searched.choices] == [choice.text for choice in weighed.choices]


@pytest.mark.parametrize("settings", [{"temperature": 1}, {"temperature": 4}, {"temperature": 4, "top_k": 2}])
def test_draws_follow_the_whole_choices_weights(engine, settings):
    choices, draws = ["1", "2", "13", "4"], 600
    [every, drawn] = generate(engine, [asking(choices, **ASKED), {**ASKED, "choices": choices, "n": draws, **settings}])
    expected = weights_of(every) ** (1 / settings["temperature"])
    expected[np.argsort(-expected)[settings.get("top_k", 4) :]] = 0
    expected /= expected.sum()
    counts = Counter(choice.text for choice in drawn.choices)
    errors = np.abs([counts[choice] for choice in choices] - draws * expected)
    assert (errors <= 4 * np.sqrt(draws * expected * (1 - expected))).all()


def test_logit_bias_moves_a_choice(engine):
    asked = {**ASKED, "choices": ["north", "south"], "temperature": 0}
    first = answer(engine, **asked)
    assert answer(engine, **asked, logit_bias={str(first.token_ids[0]): -100.0}).text != first.text


def test_logprobs_are_those_of_the_choice_as_written(engine):
    asked = {"prompt": [5, 6, 7], "logprobs": 3, "prompt_logprobs": True}
    [chosen] = generate(engine, [{**asked, "choices": ["één", "twee", "twee"]}])
    [echoed] = generate(engine, [{**asked, "prompt": [5, 6, 7, *chosen.choices[0].token_ids], "max_tokens": 1}])
    assert chosen.prompt_logprobs + chosen.choices[0].logprobs == echoed.prompt_logprobs
    assert (
        bytes(byte for entry in chosen.choices[0].logprobs for byte in entry["bytes"]).decode()
        == chosen.choices[0].text
    )


def test_five_thousand_choices_need_few_of_their_tokens(smol_engine):
    choices = [f"town number {number}" for number in range(4999)] + ["Paris"]
    before = smol_engine.load().prefilled_tokens
    asked = {"prompt": "What is the capital of France?", "as_user_turn": True, "choices": choices}
    assert answer(smol_engine, **asked, temperature=0.5).text == "Paris"
    assert smol_engine.load().prefilled_tokens - before < 200
