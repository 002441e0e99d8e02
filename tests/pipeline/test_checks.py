import random
from collections import defaultdict

import pytest

from tests.pipeline.driving import drive_dataset


def schema(rules):
    return {"type": "json_schema", "json_schema": {"schema": rules}}


@pytest.fixture
def verdicts(tmp_path):
    """Of a dataset with a target, whose model gives these answers."""

    def judged(texts, finish_reason="stop", **fields):
        texts, rows = list(texts), [{"prompt": "?"}]
        answers = {}

        def model(request):
            return {"text": texts[answers[request["seed"]]], "finish_reason": finish_reason}

        limits = {"target": len(texts), "max_attempts": len(texts), **fields}
        asked = drive_dataset(tmp_path, rows, model=lambda _: {"code": "x", "message": "x"}, **limits).requests
        answers |= {request["seed"]: min(number, len(texts) - 1) for number, request in enumerate(asked)}
        answers = defaultdict(int, answers)
        return [row.reason or "accepted" for row in drive_dataset(tmp_path, rows, model=model, **limits).stored]

    return judged


@pytest.mark.parametrize(
    ("fields", "text", "verdict"),
    [
        ({}, " \n", "too_short"),
        ({"min_chars": 4}, "abc", "too_short"),
        ({"min_chars": 3, "max_chars": 3}, " abc ", "accepted"),
        ({"max_chars": 2}, "abc", "too_long"),
        ({"must_match": ["b", r"\?$"]}, "abc", "must_match"),
        ({"must_match": ["b", r"\?$"]}, "abc?", "accepted"),
        ({"must_not_match": ["(?i)as an ai"]}, "Well, as an AI", "must_not_match"),
        ({"response_format": {"type": "json_object"}}, "[1]", "schema"),
        ({"response_format": schema({"type": "string", "format": "date"})}, '"2023-02-29"', "schema"),
        ({"response_format": schema({"type": "array"}), "near_duplicates": 0.8}, "[" * 512 + "]" * 512, "too_deep"),
        ({"response_format": schema({"type": "array"})}, "[" * 64 + '"[[["' + "]" * 64, "accepted"),
        ({"finish_reason": "length"}, "abc", "cut_off"),
    ],
)
def test_each_check_gives_its_reason(verdicts, fields, text, verdict):
    assert verdicts([text], **fields) == [verdict]


def test_duplicates_differ_only_in_case_spacing_punctuation_or_unicode_form(verdicts):
    assert verdicts(["Café time!", " cafe\u0301  TIME", "2 + 2", "2 - 2"]) == [
        "accepted",
        "duplicate",
        *["accepted"] * 2,
    ]


def test_numbers_that_differ_in_punctuation_are_distinct(verdicts):
    assert verdicts(["1.5", "1,5", "1:5", "1 5"]) == ["accepted"] * 4


def test_json_is_compared_by_value(verdicts):
    texts = ['{"a": 1, "b": "x"}', '{"b":"\\u0078","a":1}', '{"a": 2, "b": "x"}']
    assert verdicts(texts, response_format={"type": "json_object"}) == ["accepted", "duplicate", "accepted"]


def test_minhash_rejects_light_edits_and_keeps_different_texts(verdicts):
    chance = random.Random(0)
    words = ["".join(chance.choices("abcdefghij", k=6)) for _ in range(300)]
    originals = [chance.choices(words, k=60) for _ in range(100)]
    edits = [[*text[:30], "changed", *text[31:]] for text in originals]
    found = verdicts(map(" ".join, originals + edits), near_duplicates=0.8)
    assert found == ["accepted"] * 100 + ["near_duplicate"] * 100
