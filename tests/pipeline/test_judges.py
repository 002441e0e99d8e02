"""The `tests` of `decide`."""

import re

import pytest

from promptmill.core.outcomes import RequestError
from promptmill.files.records import InputError
from promptmill.pipeline.spec import parse_recipe
from tests.pipeline.driving import answer_to, drive

ROWS = [{"worth": worth} for worth in (1, 4, 6, 9)]
TESTS = [{"row": {"worth": worth}, "is": known} for worth, known in ((2, "No"), (3, False), (7, "yes"), (8, True))]
ASK = {"generate": {"into": "answer", "prompt": "Write {{ worth }}"}}


def recipe(*before, **fields):
    return {"steps": [*before, {"decide": {"into": "good", "prompt": "Judge {{ worth }}", "tests": TESTS} | fields}]}


def judge(bias, slope=1.0):
    """Its log odds for the first label grow with the row's worth."""

    def model(request):
        if "questions" not in request:
            return answer_to(request)
        odds = bias + slope * int(re.search(r"\d", request["prompt"])[0])
        return answer_to(request) | {"label_logprobs": [min(0, odds) - 1, min(0, -odds) - 1]}

    return model


@pytest.mark.parametrize("bias", [-20, 0, 6])
def test_the_threshold_is_a_half_whatever_the_bias(tmp_path, bias):
    run = drive(tmp_path, recipe(ASK), ROWS, model=judge(bias))
    assert [round(row["good"], 2) for row in run.rows] == [0.02, 0.27, 0.73, 0.98]
    assert [request["prompt"] for request in run.requests[:4]] == ["Judge 2", "Judge 3", "Judge 7", "Judge 8"]
    assert run.state["trials"]["decide good"]["accuracy"] == 1
    assert [(step["rows_in"], step["generated"]) for step in run.steps] == [(4, 4)] * 2


@pytest.mark.parametrize("slope", [0, -1])
def test_a_judge_that_cannot_tell_stops_the_run_before_any_other_cell(tmp_path, slope):
    def model(request):
        assert "questions" in request
        return judge(3, slope)(request)

    with pytest.raises(InputError, match=r"cannot tell its tests apart.* where no is right, 0\.\d+, 0\.\d+; where yes"):
        drive(tmp_path, recipe(ASK) | {"target": 2}, ROWS, model=model)


@pytest.mark.parametrize("kind", [{"labels": ["1", "2"]}, {"scale": "1-2"}])
def test_labels_and_scales_are_tested_too(tmp_path, kind):
    given = recipe(**kind, tests=[{"row": {"worth": 9}, "is": 1}, {"row": {"worth": 1}, "is": "2"}])
    assert drive(tmp_path, given, ROWS, model=judge(-5)).state["trials"]["decide good"]["threshold"] is None
    with pytest.raises(InputError, match="accuracy is 0%"):
        drive(tmp_path, given, ROWS, model=judge(5, -1))


def test_a_kill_behind_a_table_keeps_the_calibration(tmp_path):
    given = recipe(ASK, {"group": {"columns": "worth"}})
    runs = [drive(tmp_path, given, ROWS, model=judge(6), timing=seed, kills=0.1 * seed) for seed in range(5)]
    assert all((run.rows, run.state) == (runs[0].rows, runs[0].state) for run in runs)


def test_a_test_that_gets_an_error_stops_the_run(tmp_path):
    with pytest.raises(InputError, match="test 1 of `decide good` failed: Too long"):
        drive(tmp_path, recipe(), ROWS, model=lambda _: {"code": "context_length_exceeded", "message": "Too long."})


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"tests": TESTS[:2]}, "different answers"),
        ({"tests": [*TESTS, {"row": {"worth": 1}, "is": "maybe"}]}, "test 5 `is` .maybe."),
        ({"tests": [*TESTS, {"row": {"wort": 1}, "is": "no"}]}, "in test 5, there is no column `worth`"),
        ({"calibrate": True}, "not both"),
        ({"prompt": None, "learn": "worth", "gold": "known"}, "`tests` needs a prompt"),
    ],
)
def test_tests_are_checked_with_the_recipe(fields, message):
    with pytest.raises(RequestError, match=message):
        parse_recipe(recipe(**fields))
