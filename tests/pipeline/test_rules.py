"""What a user may count on: seeds, flaws, targets and known answers."""

import json
from collections import Counter

import pytest

from promptmill.core.outcomes import RequestError
from promptmill.pipeline.forecast import forecast_of
from promptmill.pipeline.spec import parse_recipe
from tests.pipeline.driving import answer_to, drive, drive_dataset

TOPICS = [{"topic": f"topic {index}"} for index in range(40)]
ASK = {"into": "a", "prompt": "{{ topic }}"}
CHAT = {"messages": [{"user": "{{ topic }}"}, {"assistant": "{{ a }}"}]}


def seeds(run):
    return Counter((request.get("prompt"), request["seed"]) for request in run.requests)


def unique(request):
    return answer_to(request) | {"text": f"{request['prompt']} {request['seed']}"}


def cutting_odd_topics(request):
    return unique(request) | ({"finish_reason": "length"} if int(request["prompt"][-1]) % 2 else {})


def test_a_seed_depends_on_no_other_column_position_name_or_setting(tmp_path):
    steps = [{"sample": {"columns": {"n": [1, 2, 3]}}}, {"generate": {"into": "a", "prompt": "{{ topic }} {{ n }}"}}]
    before = drive(tmp_path, {"steps": steps}, TOPICS)
    steps[1]["generate"] |= {"into": "other", "max_tokens": 7, "top_p": 0.5}
    after = drive(tmp_path, {"steps": steps}, [row | {"unused": index} for index, row in enumerate(TOPICS[::-1])])
    assert seeds(before) == seeds(after)
    plain = drive(tmp_path, {"steps": [{"generate": ASK}]}, TOPICS)
    assert seeds(plain) == seeds(drive_dataset(tmp_path, TOPICS, template="{{ topic }}"))
    assert not seeds(plain) & seeds(drive(tmp_path, {"seed": 1, "steps": [{"generate": ASK}]}, TOPICS))


def test_equal_prompts_get_their_own_seeds_among_rows_and_among_steps(tmp_path):
    steps = [
        {"generate": {"into": into, "prompt": prompt}}
        for into, prompt in zip("abc", ["x", "x", "{{ t }}"], strict=True)
    ]
    assert len(seeds(drive(tmp_path, {"steps": steps}, [{"t": "x"}] * 3))) == 9


def test_one_changed_word_changes_one_request(tmp_path):
    steps = [{"chunk": {"column": "text", "into": "topic", "tokens": 9}}, {"generate": ASK}]
    text = "\n\n".join(f"# Part {number}\n\nThis is fact {number}." for number in range(8))
    before, after = (drive(tmp_path, {"steps": steps}, [{"text": own}]) for own in (text, text.replace("t 3.", "t X.")))
    assert len(before.requests) == 8 and len(seeds(after) - seeds(before)) == 1


@pytest.mark.parametrize(
    ("answer", "flaw"),
    [
        ({"text": '{"s": "a"}', "finish_reason": "length", "closed_early": True}, "closed_early"),
        ({"text": '{"s": "abcde"}'}, "chopped"),
        ({"text": '{"s": "abcd", "code": "US"}'}, None),
    ],
)
def test_a_structured_answer_is_marked_with_its_flaw(tmp_path, answer, flaw):
    properties = {"s": {"maxLength": 5}, "code": {"minLength": 2, "maxLength": 2}}
    steps = [{"generate": ASK | {"schema": {"type": "object", "properties": properties}}}]
    (row,) = drive(tmp_path, {"steps": steps}, TOPICS[:1], model=lambda request: answer_to(request) | answer).rows
    assert row["a_flaw"] == flaw


@pytest.mark.parametrize(
    ("step", "fields", "rows"),
    [
        ({}, {}, 4),
        ({}, {"output": {"columns": ["a", "A flaw"]}}, 4),
        ({}, {"output": {"columns": ["a"]}}, 2),
        ({}, {"output": CHAT}, 2),
        ({"must_finish": False}, {"output": CHAT}, 4),
        ({}, {"output": CHAT, "keep_cut_off": True}, 4),
        ({"must_finish": True}, {"keep_cut_off": True}, 2),
    ],
)
def test_a_flawed_answer_never_leaves_unmarked(tmp_path, step, fields, rows):
    run = drive(tmp_path, {"steps": [{"generate": ASK | step}], **fields}, TOPICS[:4], model=cutting_odd_topics)
    assert (len(run.rows), [reason for _, reason, *_ in run.rejected]) == (rows, ["cut_off"] * (4 - rows))


def test_a_row_with_two_flawed_answers_counts_once(tmp_path):
    steps = [{"generate": ASK}, {"generate": ASK | {"into": "b"}}]
    assert drive(tmp_path, {"steps": steps}, TOPICS[:4], model=cutting_odd_topics).state["flawed_rows"] == {
        "cut_off": 2
    }


@pytest.mark.parametrize(
    ("worst", "is_written"),
    [
        ({"a": "worse"}, False),
        ({"A": "worse"}, False),
        ({"quoted": "worse"}, False),
        ({"quoted": "worse", "a_flaw": "mark"}, True),
        ({"topic": "worse"}, True),
    ],
)
def test_the_copy_of_a_flawed_answer_is_not_written_unmarked(tmp_path, worst, is_written):
    rows = [{"topic": f"topic {index}", "g": 1, "s": -index} for index in range(2)]
    steps = [{"generate": ASK}, {"set": {"quoted": "'{{ a }}'"}}, {"pick": {"group": "g", "by": "s", "worst": worst}}]
    run = drive(tmp_path, {"steps": steps}, rows, model=cutting_odd_topics)
    assert [reason for _, reason, *_ in run.rejected] == ["cut_off", "not_picked"][is_written:]


def test_a_target_is_a_fair_sample_in_input_order(tmp_path):
    rows = [{"topic": f"topic {index}", "quarter": index // 100} for index in range(400)]
    for run in (
        drive(tmp_path, {"steps": [{"generate": ASK}], "target": 80}, rows, model=unique),
        drive_dataset(tmp_path, rows, template="{{ topic }}", target=80, model=unique),
        drive(tmp_path, {"steps": [{"keep": "true"}], "target": 80}, rows),
    ):
        places = [int(row["topic"].split()[1]) for row in run.rows]
        assert places == sorted(set(places)) and len(places) == 80 and len(run.requests) < 100
        assert min(Counter(row["quarter"] for row in run.rows)[quarter] for quarter in range(4)) >= 10


def test_a_target_draws_from_every_document(tmp_path):
    documents = [{"path": f"{n}.md", "text": "\n\n".join(f"# {n} {i}\n\nA fact." for i in range(30))} for n in range(3)]
    steps = [{"chunk": {"column": "text", "into": "topic", "tokens": 8}}, {"generate": ASK}]
    run = drive(tmp_path, {"steps": steps, "target": 15}, documents, model=unique)
    assert len({row["path"] for row in run.rows}) == 3 == run.steps[0]["rows_in"]


def test_flawed_and_repeated_answers_do_not_count_towards_a_target(tmp_path):
    run = drive(tmp_path, {"steps": [{"generate": ASK}], "target": 30}, TOPICS[:4], model=cutting_odd_topics)
    assert len(run.rows) == 30 and not any(row["a_flaw"] for row in run.rows) and run.longest_line > 20
    same = drive(
        tmp_path, {"steps": [{"generate": ASK}], "target": 3}, TOPICS[:2], model=lambda r: unique(r) | {"text": "Hi"}
    )
    assert len(same.rows) == 1 and {reason for _, reason, *_ in same.rejected} == {"duplicate"}


def test_a_run_that_could_only_repeat_itself_ends_and_says_why(tmp_path):
    run = drive_dataset(tmp_path, TOPICS[:3], template="{{ topic }}", target=9, temperature=0, model=unique)
    assert len(run.rows) == len(run.requests) == 3 and "temperature of 0" in run.state["shortfall_causes"][0]


def test_balance_gives_each_value_an_equal_share_and_names_those_that_fall_short(tmp_path):
    rows = [
        {"topic": f"topic {index}", "team": ["Rare", "rare ", *["common"] * 97, "odd"][index]} for index in range(100)
    ]
    recipe = {"steps": [{"generate": ASK}], "target": 30, "balance": "team"}
    run = drive(tmp_path, recipe, rows, model=unique)
    assert Counter(row["team"].lower().strip() for row in run.rows) == {"rare": 10, "common": 10, "odd": 10}
    assert len(run.requests) < 80
    short = drive(tmp_path, recipe, rows, model=lambda r: unique(r) | ({"text": ""} if "99" in r["prompt"] else {}))
    assert len(short.rows) == 20 and short.state["shortfall_causes"] == [
        'These values of `team` fell short: "odd" 0 of 10.'
    ]


@pytest.mark.parametrize("column", ["team", "Team"])
def test_balance_by_a_label_that_the_model_gives(tmp_path, column):
    steps = [{"decide": {"into": "team", "prompt": "{{ topic }}", "labels": ["x", "y", "z"]}}]
    run = drive(tmp_path, {"steps": steps, "target": 9, "balance": column}, TOPICS)
    assert Counter(row["team"] for row in run.rows) == {"x": 3, "y": 3, "z": 3}


@pytest.mark.parametrize("calibrate", [False, True])
def test_a_known_answer_wins_and_the_model_alone_is_measured(tmp_path, calibrate):
    rows = [row | {"known": "Y " if index < 10 else None} for index, row in enumerate(TOPICS)]
    fields = {"labels": ["x", "y"], "gold": "known", "calibrate": calibrate}
    run = drive_dataset(tmp_path, rows, template="{{ topic }}", **fields)
    assert all((row["output"], row["confidence"]) == ("y", 1) for row in run.rows[:10])
    assert all(row["guess"] == max("xy", key=lambda label: row[f"p_{label}"]) for row in run.rows)
    assert all(row["output"] == row["guess"] for row in run.rows[10:])
    step = drive(tmp_path, {"steps": [{"decide": ASK | fields}]}, rows)
    assert [(row["a"], row["a_guess"]) for row in step.rows] == [(row["output"], row["guess"]) for row in run.rows]
    assert step.state["reports"]["decide a"] == run.state["reports"]["decide output"]
    assert 0 < step.state["reports"]["decide a"]["gold"]["plain"]["accuracy"] < 1


def test_a_known_yes_or_no_is_read_as_typed_and_outlasts_a_failed_cell(tmp_path):
    rows = [{"topic": "t", "known": known} for known in ("Y", "false", 1, "")]
    steps = [{"decide": ASK | {"gold": "known", "keep_failed": True}}]
    run = drive(tmp_path, {"steps": steps}, rows, model=lambda _: {"code": "too_long", "message": "No."})
    assert [row["a"] for row in run.rows] == [1, 0, 1, None]


def test_the_labels_yes_and_no_take_a_known_answer_as_typed(tmp_path):
    rows = [{"topic": "t", "known": known} for known in ("Y", False, 1, "n")]
    run = drive_dataset(tmp_path, rows, template="{{ topic }}", labels=["No", "Yes"], gold="known")
    assert [(row["output"], row["confidence"]) for row in run.rows] == [("Yes", 1), ("No", 1)] * 2


@pytest.mark.parametrize(
    ("fields", "labels"), [({"labels": ["C", "C++", "C#"]}, "C C++ C#"), ({"scale": "-1-1"}, "-1 0 1")]
)
def test_labels_that_differ_only_in_a_symbol_each_have_a_column(tmp_path, fields, labels):
    (row,) = drive_dataset(tmp_path, TOPICS[:1], template="{{ topic }}", **fields).rows
    assert sum(row[f"p_{label}"] for label in labels.split()) == pytest.approx(1, abs=1e-4)


def test_a_dataset_may_name_a_long_column_and_spell_out_a_default(tmp_path):
    question = "Which team should answer? " * 9 + "Pick one."
    rows = [{"topic": "t", question: "y"}]
    run = drive_dataset(tmp_path, rows, template="{{ topic }}", labels=["x", "y"], gold=question, n=1)
    assert run.rows[0]["confidence"] == 1
    run = drive_dataset(tmp_path, rows, template="{{ topic }}", target=1, balance=question, n=1, prompt_logprobs=False)
    assert len(run.rows) == 1


def test_a_step_whose_cells_were_all_skipped_is_skipped_too(tmp_path):
    steps = [
        {"generate": ASK | {"when": "stars < 3"}},
        {"set": {"length": "{{ a | length }}", "either": "{{ a or 'none' }}"}},
        {"generate": {"into": "b", "prompt": "Reply: {{ a }}"}},
        {"explode": {"column": "b", "into": "c"}},
    ]
    run = drive(tmp_path, {"steps": steps}, "topic,stars\nx,5\ny,\n")
    assert [(row["length"], row["either"], row["b"], row["c"]) for row in run.rows] == [(None, "none", None, None)] * 2
    assert run.steps[0]["remarks"] == {"missing_value": 1} and not run.requests


def test_pick_makes_the_same_groups_as_group(tmp_path):
    rows = [{"g": key, "s": score} for score, key in enumerate([7, "7", " 7", "a", "A", None, ""])]
    picked = drive(tmp_path, {"steps": [{"pick": {"group": "g", "by": "s"}}]}, rows).rows
    grouped = drive(tmp_path, {"steps": [{"group": {"columns": "g", "collect": {"s": "all"}}}]}, rows).rows
    assert [row["s"] for row in picked] == [max(row["all"]) for row in grouped] == [2, 3, 4, 6]


def test_numbers_are_exact_in_pick_and_may_have_a_decimal_comma_beside_semicolons(tmp_path):
    rows = [{"g": 1, "s": score} for score in (2**53, 2**53 + 1, None)]
    run = drive(tmp_path, {"steps": [{"pick": {"group": "g", "by": "s"}}]}, rows)
    assert run.rows == [rows[1]] and run.steps[0]["rejected"] == {"missing_value": 1, "not_picked": 1}
    assert drive(tmp_path, {"steps": [{"keep": "stars >= 3"}]}, "id;stars\na;4,5\nb;2,5\n").rows[0]["id"] == "a"


@pytest.mark.parametrize(
    ("steps", "fields", "cause"),
    [
        ([{"decide": ASK}, {"keep": "a"}], {}, "as in `a >= 0.5`"),
        ([{"decide": ASK}, {"generate": ASK | {"into": "b", "when": "not a"}}], {}, "is a probability"),
        ([{"decide": {"into": "a", "prompt": "Is {topic} wet?"}}], {}, "{{ topic }}"),
        ([{"generate": ASK}], {"balance": "topic"}, "needs a `target`"),
        ([{"generate": ASK}], {"balance": "a", "target": 2}, "known at the start"),
        ([{"generate": ASK}], {"balance": "A", "target": 2}, "known at the start"),
        ([{"generate": ASK}], {"balance": "topik", "target": 2}, "Did you mean `topic`"),
    ],
)
def test_a_mistake_is_refused_at_the_check(steps, fields, cause):
    with pytest.raises(RequestError) as refusal:
        parse_recipe({"steps": steps, **fields}).check_columns(["topic"])
    assert cause in refusal.value.message


def test_samples_count_among_the_rows_that_a_recipe_makes():
    steps = [{"sample": {"rows": 10**6, "columns": {"topic": ["x"]}}}, {"generate": ASK | {"samples": 10**6}}]
    assert parse_recipe({"steps": steps}).rows_made() == 10**12


def test_a_step_takes_conversations_with_their_own_tools(tmp_path):
    chat = [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Hello"}]
    rows = [{"chat": json.dumps(chat), "tools": [{"name": "f", "parameters": {"type": "object"}}]}]
    steps = [{"generate": {"into": "a", "conversation": "chat", "replace_final_message": True, "details": True}}]
    run = drive(tmp_path, {"steps": steps}, rows)
    (request,), conversation = run.requests, json.loads(run.stored[0].conversation)
    assert request["messages"] == conversation["messages"][:-1] == [{"role": "user", "content": "Hi"}]
    assert request["tools"] == conversation["tools"] and request["tools"][0]["function"]["name"] == "f"


def test_conversations_are_not_written_without_their_new_answers():
    def fault(step, **fields):
        return parse_recipe({"steps": [step], **fields}).chat_fault(["messages", "a"])

    answering = {"into": "a", "conversation": "messages"}
    assert "without the answers in `a`" in fault({"generate": answering})
    assert fault({"generate": answering | {"details": True}}) is None
    assert fault({"generate": answering}, output={"messages": "messages"}) is None
    assert fault({"decide": answering}) is None


def test_what_is_stored_is_linear_in_a_lists_length(tmp_path):
    def stored_chars(items, **fields):
        steps = [{"explode": {"column": "items", "into": "item"}}, {"pick": {"group": "item", "by": "n"}}]
        run = drive(tmp_path, {"steps": steps, **fields}, [{"items": ["the same item"] * items, "n": 1}])
        return len(str(run.stored)) + len(str(run.blocks))

    for fields in ({"output": {"columns": ["item"]}}, {}, {"target": 5}):
        assert stored_chars(2000, **fields) < 2.2 * stored_chars(1000, **fields)


def test_a_dry_run_draws_from_the_whole_file_and_fills_each_step(tmp_path):
    rows = [{"topic": f"topic {index}", "late": index >= 200} for index in range(400)]
    steps = [{"generate": ASK}, {"keep": "late"}, {"decide": {"into": "d", "prompt": "{{ a }}"}}]
    run = drive(tmp_path, {"steps": steps, "dry_run": True}, rows)
    assert run.steps[2]["generated"] == 8 < run.steps[0]["generated"] <= 32
    assert 100 < forecast_of(run.steps, None, 1)["rows"] < 300
    assert forecast_of(run.steps, None, 0.0001)["seconds"] == 0.1  # 0 would be shown as no time at all
    steps[1] = {"keep": "false"}
    assert forecast_of(drive(tmp_path, {"steps": steps, "dry_run": True}, rows).steps, None, 1) is None


def test_a_turn_without_a_role_costs_only_its_row(tmp_path):
    rows = [{"chat": [{"content": "Hi"}]}, {"chat": [{"role": "user", "content": "Hi"}]}]
    run = drive(tmp_path, {"steps": [{"set": {"n": "1"}}], "output": {"messages": "chat"}}, rows)
    assert run.rows == [{"messages": rows[1]["chat"]}]
    assert [own[:3] for own in run.rejected] == [("output", "bad_row", "`chat` has a turn without a `role`")]
