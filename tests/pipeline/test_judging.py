"""A comparison's judge."""

import re

import pytest

from promptmill.core.outcomes import RequestError
from promptmill.core.validation import validate
from promptmill.pipeline.comparison import Comparison
from promptmill.pipeline.scores import scores_of
from tests.pipeline.driving import drive

SIDES = {"a": {"template": "One {{ n }}"}, "b": {"template": "Two {{ n }}"}}
FAILURE = {"code": "context_length_exceeded", "message": "Too long."}


def judged(tmp_path, pairs, prefers_first, sides=SIDES, **fields):
    """The sides answer with the pairs' texts, and None fails. Gives the scores, and what the judge was shown."""
    comparison, shown = validate(Comparison, sides | {"judge": "j", "rows": len(pairs), **fields}), []

    def model(request):
        text = request.get("prompt") or request["messages"][-1]["content"]
        if "questions" not in request:
            answer = pairs[int(text[4:])][text.startswith("Two")]
            return FAILURE if answer is None else {"text": answer, "finish_reason": "stop"}
        shown.append(text)
        choice = prefers_first(*re.search(r"First answer:\n(.*)\n\nSecond answer:\n(.*)\n", text).groups())
        weights = [-0.1, -3] if choice else [-3, -0.1]
        return FAILURE if choice is None else {"text": "", "finish_reason": "stop", "label_logprobs": weights}

    run = drive(
        tmp_path, comparison.recipe.as_given(), [{"n": n, "known": "good"} for n in range(len(pairs))], model=model
    )
    assert not run.rejected
    return scores_of(comparison, enumerate(run.rows)), shown


def test_a_side_wins_only_in_both_orders_or_over_a_missing_answer(tmp_path):
    pairs = {
        ("good", "bad"): "A",
        ("{{ 7 }}", "good"): "B",
        ("$10", "$9"): "tie",
        ("7", "007"): "tie",
        ("alike", "alike"): "same",
        ("bad", None): "A",
        (" ", "0"): "B",
        (None, ""): "same",
        ("long", "good"): None,
    }
    scores, shown = judged(tmp_path, list(pairs), lambda one, other: None if "long" in one else other != "good")
    assert [row["winner"] for row in scores["rows"]] == list(pairs.values())
    assert len(shown) == 10
    assert (scores["judgement"]["wins"], scores["judgement"]["ties"], scores["judgement"]["rows"]) == ([2, 2], 2, 8)
    assert "In 2 of those wins, the other answer failed" in scores["verdict"]
    assert "Nobody has checked" in scores["verdict"]


def test_a_judge_that_goes_by_position_or_length_is_shown_up(tmp_path):
    pairs = [("good", "a bad one")] * 8
    by_position, _ = judged(tmp_path, pairs, lambda one, other: True)
    assert (by_position["judgement"]["wins"], "goes by position" in by_position["verdict"]) == ([0, 0], True)
    by_length, _ = judged(tmp_path, pairs, lambda one, other: len(one) > len(other), gold="known")
    for part in ("A is probably better", "to it, B is better", "longer answer in 8 of 8", "that one in 0 of 8"):
        assert part in by_length["verdict"]


def test_the_judge_cannot_tell_the_sides_apart(tmp_path):
    def shown(sides, **fields):
        return sorted(judged(tmp_path, [("x", "y")], lambda one, other: True, sides, **fields)[1])

    assert shown(SIDES) == shown({"a": SIDES["b"], "b": SIDES["a"]})
    assert all("One 0" in text and "Two 0" in text for text in shown(SIDES))
    assert all(
        text.startswith("Task:\nBe brief about 0.") for text in shown(SIDES, judge_task="Be brief about {{ n }}.")
    )


@pytest.mark.parametrize(
    ("a", "row"),
    [
        ({}, {"prompt": "Why?"}),
        ({}, {"messages": [{"role": "user", "content": "Why?"}]}),
        ({}, {"instruction": "Say.", "input": "Why?"}),
        ({"prompt_column": 'A "q"'}, {'A "q"': "Why?"}),
    ],
)
def test_the_judge_sees_a_prompt_from_any_source(tmp_path, a, row):
    recipe = validate(Comparison, {"a": a, "b": {"system": "Secret."}, "judge": "j"}).recipe
    asked = [str(request) for request in drive(tmp_path, recipe.as_given(), [row]).requests if "questions" in request]
    assert [("Why?" in text, "Secret" in text) for text in asked] == [(True, False)] * 2


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"judge_task": "Hm."}, "needs"),
        ({"judge": "j", "judge_task": "{{ row }}"}, "whose answer is which"),
        ({"judge": "j", "a": {"template": "{{ n }}", "labels": ["x", "y"]}}, "reads texts"),
    ],
)
def test_what_cannot_be_judged_is_refused(fields, cause):
    with pytest.raises(RequestError, match=cause):
        validate(Comparison, SIDES | fields)
