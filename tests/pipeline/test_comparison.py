"""A comparison's recipe, and what its rows are said to prove."""

import random
from itertools import product

import pytest

from promptmill.core.validation import validate
from promptmill.pipeline.comparison import Comparison
from promptmill.pipeline.document import recipe_from_text, recipe_text
from promptmill.pipeline.scores import scores_of, sign_test
from tests.pipeline.driving import drive

ROWS = [{"text": f"text {index}"} for index in range(60)]


def comparison(b=None, rows=None, gold=None, **a):
    sides = {"a": {"template": "{{ text }}", **a}, "b": b or {"system": "Hm."}}
    return validate(Comparison, sides | {"rows": rows, "gold": gold})


def scored(triples, **a):
    rows = [{"text": "t", "known": known, "compared_a": one, "compared_b": other} for known, one, other in triples]
    return scores_of(comparison(gold="known", **a), enumerate(rows))


def test_both_sides_get_the_same_rows_and_seeds(tmp_path):
    given = comparison({"template": "Say {{ text }}", "top_k": None}, top_k=4, temperature=0.5)
    assert validate(Comparison, given.as_given()).recipe == given.recipe
    requests = drive(tmp_path, given.recipe.as_given(), ROWS).requests
    a, b = (
        {r["prompt"].removeprefix("Say "): r["seed"] for r in requests if ("top_k" in r) == is_a} for is_a in (1, 0)
    )
    assert a == b and len(set(a.values())) == 20 and {request["temperature"] for request in requests} == {0.5}


def test_rows_are_drawn_from_the_whole_file_and_more_rows_keep_them(tmp_path):
    def drawn(rows=ROWS, count=10, **a):
        return [row["text"] for row in drive(tmp_path, comparison(rows=count, **a).recipe.as_given(), rows).rows]

    few = drawn()
    assert len(few) == 10 and max(int(text.split()[1]) for text in few) >= 30
    assert set(few) < set(drawn(count=30)) and drawn(ROWS[::-1]) == few[::-1] and drawn(seed=1) != few
    assert drawn(count=None, limit=25) == [row["text"] for row in ROWS[:25]]


@pytest.mark.parametrize(
    ("known", "answer", "match"),
    [
        ("Paris", " paris.", "exact"),
        (4.0, "4", "exact"),
        ("card_arrival", "Card arrival", "exact"),
        ("New York", "It is **new  york**, I think.", "within"),
        ("東京", "首都は東京です。", "within"),
        ("no", "I do not know", "wrong"),
        ("3", "It is 3.14 or 13", "wrong"),
        ("5", "It is -5, or 1/5", "wrong"),
        ("-5", "It is −5.", "within"),
        ("A", "A good answer is B.", "wrong"),
        ("B", "A good answer is (b), I'd say.", "within"),
        ("B", "答案是Ｂ。", "within"),
        ("B", "B\nBecause it is.", "within"),
        ("1969", "On 1969-07-20", "within"),
        ("1969", "On 7/20/1969", "within"),
        ("?", "", "wrong"),
        ("Paris", None, "wrong"),
        ('{"b": 1, "a": 2}', {"a": 2, "b": 1}, "exact"),
        ("2", {"a": 2}, "wrong"),
        (" ", "x", None),
    ],
)
def test_a_free_answer_is_matched_by_whole_words(known, answer, match):
    assert scored([(known, answer, "x")])["rows"][0]["answers"][0]["match"] == match


def test_labels_and_choices_must_be_the_known_answer():
    triples = [("Good", "good", "not good"), ("not_good", "good", "not good"), ("meh", "good", "good")]
    found = scored(triples, labels=["good", "not good"])
    assert (found["known_rows"], found["unmatched_rows"], found["same_rows"]) == (2, 1, 1)
    assert [(score["right"], score["right_alone"]) for score in found["scores"]] == [(1, 1), (1, 1)]
    assert [score["right"] for score in scored(triples[:1], choices=["good", "not good"])["scores"]] == [1, 0]


@pytest.mark.parametrize(("template", "leaks"), [("{{ text }}", False), ("{{ known }}", True), ("{{ row }}", True)])
def test_a_prompt_that_shows_the_known_answer_gets_a_notice(template, leaks):
    assert any("mean little" in notice for notice in comparison(gold="known", template=template).notices()) == leaks


def test_the_sign_test_counts_the_splits_that_are_as_uneven():
    for wins, losses in product(range(6), repeat=2):
        splits = [abs(sum(tosses)) for tosses in product((1, -1), repeat=wins + losses)]
        assert sign_test(wins, losses) == sum(split >= abs(wins - losses) for split in splits) / len(splits)


def test_a_few_rows_name_no_winner():
    ties, win = [("x", "x", "x")] * 10, [("x", "y", "x")]
    assert "level" in scored(ties)["verdict"] and scored(ties)["scores"][0]["interval"][0] < 0.75
    assert scored(ties + win * 5)["verdict"].startswith("These 15 known rows do not show which side is better")
    assert scored(ties + win * 6)["verdict"].startswith("B is probably better")


def test_a_recipe_that_is_written_out_reads_back_the_same():
    chance = random.Random(0)
    words = ["no", "007", "1e5", "tRue", "~", "3.10", "{{ x }}", ": ", "<<", *" \n\t\r#-é\u2028"]
    for _ in range(200):
        texts = ["".join(chance.choices(words, k=chance.randint(1, 3))) for _ in range(4)]
        values = [*texts, 1e-7, 0.5, 7, True]
        recipe = {
            "steps": [{"sample": {"columns": {texts[0]: values}}}, {"generate": {"prompt": texts[1], "x": values}}]
        }
        assert recipe_from_text(recipe_text(recipe), "r").data == recipe
