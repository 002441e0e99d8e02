"""`group`, `reduce`, `split` and `converse`, and the names and types of `split_by`."""

import random
import re
from collections import Counter

import pytest

from promptmill.core.outcomes import RequestError
from promptmill.files.records import InputError
from promptmill.pipeline.features import features_of
from promptmill.pipeline.rows import identity
from promptmill.pipeline.spec import parse_recipe
from promptmill.pipeline.split_files import file_name, names_of
from tests.pipeline.driving import CONTEXT_TOKENS, answer_to, count_words, drive

ROWS = [{"kind": kind, "text": f"t{n}"} for n, kind in enumerate(["b", "a", None, "b ", "", "a", "b"])]
ASK = {"generate": {"into": "answer", "prompt": "{{ text }}"}}
GROUP = {"group": {"columns": "kind", "collect": {"answer": "answers"}}}
REDUCE = {"column": "items", "into": "sum", "prompt": "First {{ items | join(' ') }}", "max_tokens": 20}
SPLIT = {"into": "part", "group": "doc"}
CONVERSE = {"into": "chat", "start": "{{ text }}", "user": "Be {{ kind }}.", "assistant": "Help.", "turns": 2}


def cutting(word):
    return lambda request: answer_to(request) | ({"finish_reason": "length"} if word in str(request) else {})


def digesting(request):
    return {"text": f"{identity(request['prompt'])} " + "word " * 19, "finish_reason": "stop"}


def documents(count):
    return [{"doc": f"d{number}", "text": f"t{number} {copy}"} for number in range(count) for copy in range(2)]


def test_groups_come_in_the_order_of_their_first_rows(tmp_path):
    run = drive(tmp_path, {"steps": [{"group": {"columns": "kind", "collect": {"text": "text"}}}]}, ROWS)
    assert run.rows == [
        {"kind": "b", "count": 3, "text": ["t0", "t3", "t6"]},
        {"kind": "a", "count": 2, "text": ["t1", "t5"]},
        {"kind": None, "count": 2, "text": ["t2", "t4"]},
    ]
    assert (run.steps[0]["rows_in"], run.steps[0]["rows_out"]) == (7, 3)
    assert drive(tmp_path, {"steps": [{"group": {}}]}, ROWS).rows == [{"count": 7}]
    with pytest.raises(RequestError, match="`text` is gone, as `group` keeps only"):
        drive(tmp_path, {"steps": [{"group": {"columns": "kind"}}, ASK]}, ROWS)


def test_a_target_leaves_a_list_in_input_order(tmp_path):
    steps = [ASK, {"group": {"collect": {"text": "texts"}}}]
    assert drive(tmp_path, {"steps": steps, "target": 1}, ROWS).rows[0]["texts"] == [row["text"] for row in ROWS]


def test_a_flawed_answer_joins_a_list_only_with_its_mark(tmp_path):
    run = drive(tmp_path, {"steps": [ASK, GROUP]}, ROWS, model=cutting("t3"))
    assert run.rows[0]["count"] == 2 and [(s, r, c["text"]) for s, r, _, c in run.rejected] == [
        ("group", "cut_off", "t3")
    ]
    marked = [ASK, {"group": {"columns": "kind", "collect": {"answer": "answers", "answer_flaw": "flaws"}}}]
    assert drive(tmp_path, {"steps": marked}, ROWS, model=cutting("t3")).rows[0]["flaws"] == [None, "cut_off", None]
    run = drive(tmp_path, {"steps": marked, "output": {"columns": "answers"}}, ROWS, model=cutting("t3"))
    assert [found[:2] for found in run.rejected] == [("output", "cut_off")]


def test_every_item_reaches_the_answer_and_one_more_reruns_few_cells(tmp_path):
    chance = random.Random(0)
    items = [f"item{number} " + "x " * chance.randint(5, 120) for number in range(300)]
    given = {"steps": [{"reduce": REDUCE | {"combine": "Then {{ items | join(' ') }}"}}]}
    run = drive(tmp_path, given, [{"items": items}], model=digesting)
    prompts = {identity(request["prompt"]): request["prompt"] for request in run.requests}

    def leaves(digest):
        first, *words = prompts[digest].split()
        if first == "First":
            return [word for word in words if word != "x"]
        return [leaf for word in words if word != "word" for leaf in leaves(word)]

    assert leaves(run.rows[0]["sum"].split()[0]) == [item.split()[0] for item in items]
    assert max(map(count_words, prompts.values())) + 20 <= CONTEXT_TOKENS
    assert 45 < len(prompts) == run.steps[0]["generated"] < 80
    for at in (0, 150):
        more = drive(tmp_path, given, [{"items": [*items[:at], "new " * 60, *items[at:]]}], model=digesting)
        assert 3 <= sum(request not in run.requests for request in more.requests) <= 10


@pytest.mark.parametrize(
    ("items", "answer", "message"),
    [
        (["a", "b " * 600], "short", "item 2 of `items` alone makes a prompt of 601 tokens"),
        (["a " * 300, "b " * 300], "long " * 300, "the answers do not shrink"),
        ("a, b", "short", "must be a list"),
    ],
)
def test_a_list_that_cannot_be_reduced_fails_its_row_alone(tmp_path, items, answer, message):
    def model(_):
        return {"text": answer, "finish_reason": "stop"}

    rows = [{"items": items}, {"items": ["c", None]}, {"items": []}]
    run = drive(tmp_path, {"steps": [{"reduce": REDUCE}]}, rows, model=model)
    assert len(run.rows) == 1 and message in run.rejected[0][2] and run.rejected[1][1:3] == ("empty", None)


def test_a_flaw_at_any_level_marks_the_answer(tmp_path):
    rows = [{"items": ["lost " * 300, "b " * 300]}]
    run = drive(tmp_path, {"steps": [{"reduce": REDUCE}]}, rows, model=cutting("lost"))
    assert (run.rows[0]["sum_flaw"], run.steps[0]["remarks"]) == ("cut_off", {"cut_off": 1})
    run = drive(tmp_path, {"steps": [{"reduce": REDUCE}], "output": {"columns": "sum"}}, rows, model=cutting("lost"))
    assert run.rejected[0][1] == "cut_off"


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"reduce": REDUCE | {"combine": "Join them."}}, "`combine` must show the list"),
        ({"reduce": REDUCE | {"near_duplicates": 0.8}}, "`near_duplicates` does not go"),
        ({"converse": CONVERSE | {"prompt": "Hi"}}, "`prompt` does not go"),
        ({"split": SPLIT | {"shares": {"a": 1, "b": 0}}}, "shares.b"),
    ],
)
def test_mistakes_are_refused_before_any_work(step, message):
    with pytest.raises(RequestError, match=message):
        parse_recipe({"steps": [step]})


def test_a_group_keeps_its_share_whatever_else_changes(tmp_path):
    def shares(rows, **fields):
        return {
            (row["doc"].lower(), row["part"])
            for row in drive(tmp_path, {"steps": [{"split": SPLIT | fields}]}, rows).rows
        }

    found = shares(documents(500))
    assert len(found) == 500 and 35 < Counter(part for _, part in found)["test"] < 65
    edited = [{"text": "other", "doc": row["doc"].upper()} for row in documents(300)[::-1]]
    assert shares(edited, shares={"test": 1, "train": 9}) < found != shares(documents(500), seed=1)


def test_an_empty_share_stops_the_run_before_a_model_with_a_seed_that_works(tmp_path):
    def given(**fields):
        return {"steps": [ASK, {"split": SPLIT | {"shares": {"train": 30, "test": 1}} | fields}]}

    with pytest.raises(InputError, match=r"gives .test. no group") as raised:
        drive(tmp_path, given(), documents(3), model=pytest.fail)
    seed = int(re.search(r"`seed: (\d+)`", raised.value.message)[1])
    assert {row["part"] for row in drive(tmp_path, given(seed=seed), documents(3)).rows} == {"train", "test"}
    with pytest.raises(InputError, match="only 1 of the groups"):
        drive(tmp_path, given(), documents(1), model=pytest.fail)


def test_a_share_that_ends_empty_is_a_fault(tmp_path):
    def fault(steps, **fields):
        given = {"steps": steps, **fields}
        return parse_recipe(given).fault_at_end(drive(tmp_path, given, documents(40)).state)

    assert "no group" in fault([ASK, {"split": {"into": "part", "group": "answer_flaw"}}])
    kept = [{"split": SPLIT}, {"keep": "part == 'train'"}]
    assert fault(kept) is None and "no row that was written" in fault(kept, output={"split_by": "part"})


def test_each_side_of_a_conversation_has_its_own_system_prompt(tmp_path):
    given = {"steps": [{"converse": CONVERSE | {"regex": "[a-z ?]+"}}], "output": {"messages": "chat"}}
    run = drive(tmp_path, given, ROWS[:1])
    messages, (first, asking, second) = run.rows[0]["messages"], run.requests
    assert [message["role"] for message in messages] == ["user", "assistant"] * 2 and messages[0]["content"] == "t0"
    assert second["messages"] == [{"role": "system", "content": "Help."}, *messages[:3]]
    assert asking["messages"][0]["content"] == "Be b." and messages[1]["content"] in asking["messages"][1]["content"]
    assert "regex" in first and "regex" not in asking
    assert drive(tmp_path, given, ROWS[:1], model=cutting("Be b.")).rejected[0][:2] == ("output", "cut_off")
    unopened = drive(tmp_path, {"steps": [{"converse": {"into": "chat", "user": "Ask.", "samples": 2}}]}, ROWS[:1])
    assert len(unopened.requests) == 12 and unopened.rows[0]["chat"] != unopened.rows[1]["chat"]
    assert "chat_tool_calls" not in unopened.rows[0]


def test_timing_and_kills_change_nothing(tmp_path):
    steps = [
        {"converse": CONVERSE | {"user": "Ask."}},
        {"split": SPLIT | {"shares": {"a": 1, "b": 1}}},
        {"group": {"columns": "part", "collect": {"chat": "items"}}},
        {"reduce": REDUCE | {"tokens": 60}},
    ]
    given = {"steps": steps, "output": {"split_by": "part"}}
    runs = [drive(tmp_path, given, documents(8), timing=timing, kills=0.03 * timing) for timing in range(4)]
    assert len(runs[0].rows) == 2 and all((run.rows, run.state) == (runs[0].rows, runs[0].state) for run in runs)


def test_any_values_get_safe_names_that_differ():
    values = ["train", "Train", "../../x", "x", "", "?", "all", "a b", "a/b", "é" * 200, "é" * 199, "日本", "a\0\n"]
    names = names_of(values)
    assert len({name.casefold() for name in names.values()} - {"all"}) == len(values)
    assert all(re.fullmatch(r"\w{1,41}", name) for name in names.values())
    assert (names["train"], names["日本"]) == ("train", "日本")
    assert [file_name(name, "x") for name in ("a.b.csv", "a.jsonl.gz", "a")] == ["a.b.x.csv", "a.x.jsonl.gz", "a.x"]


def test_types_are_stated_only_where_all_values_share_one():
    assert features_of([{"a": None}, {"a": 1}, {"a": 0.5}], is_flat=False) == [{"name": "a", "dtype": "float64"}]
    for cells in ([1, "a"], [[1], "a"], ["a", [1]], [{"b": 1}, {"c": 1}], [[1, "a"]]):
        assert features_of([{"a": cell} for cell in cells], is_flat=False) is None
