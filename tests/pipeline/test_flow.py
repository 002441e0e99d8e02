"""What each step does, and that no result depends on timing or position."""

import random
from collections import Counter

import pytest

from promptmill.core.outcomes import RequestError
from promptmill.pipeline import flow
from promptmill.pipeline.inputs import input_rows
from promptmill.pipeline.plan import Environment
from promptmill.pipeline.rows import Row
from promptmill.pipeline.spec import parse_recipe
from tests.pipeline.driving import answer_to, count_words, drive

TOPICS = [{"topic": f"topic {index % 25}"} for index in range(30)]
ASK = {"into": "a", "prompt": "{{ topic }}"}
EVERY_STEP = [
    {"sample": {"columns": {"tone": ["dry", "warm"]}}},
    {"generate": {**ASK, "samples": 3, "must_match": r"\?", "attempts": 2}},
    {"set": {"words": "{{ a.split() }}"}},
    {"explode": {"column": "words", "into": "word"}},
    {"generate": {"into": "b", "context": "{{ topic }}", "prompt": "{{ word }}", "when": "tone == 'dry'"}},
    {"decide": {"into": "score", "prompt": "{{ a }} {{ word }} {{ b }}", "scale": "1-5"}},
    {"keep": "score > 2.3"},
    {"pick": {"group": "topic", "by": "score", "worst": {"a": "worse"}}},
    {"generate": {"into": "c", "prompt": "{{ worse }}", "near_duplicates": 0.9}},
    {"distinct": {"column": "a"}},
]


TARGET = {"target": 14, "max_attempts": 5000}
STREAMING = [step for step in EVERY_STEP if "pick" not in step and "worse" not in str(step)]
RECIPES = {
    "one pass": {"steps": EVERY_STEP},
    "a target behind a table": {"steps": EVERY_STEP, **TARGET},
    "a target": {"steps": STREAMING, **TARGET},
    "a balance": {"steps": STREAMING, "balance": "tone", **TARGET},
    "a balance behind a table": {"steps": EVERY_STEP, "balance": "tone", **TARGET},
    "a table before the model": {
        "steps": [
            {"sample": {"columns": {"n": {"min": 1, "max": 9}}, "rows": 3}},
            {"pick": {"group": "topic", "by": "n"}},
            {"keep": "n > 5"},
            {"generate": ASK},
            {"decide": {"into": "d", "prompt": "{{ a }}", "labels": ["x", "y"], "calibrate": True}},
        ],
        "target": 40,
    },
}


@pytest.mark.parametrize("name", [*RECIPES, "a dry run"])
def test_the_result_depends_on_neither_timing_nor_the_window_nor_kills(tmp_path, monkeypatch, name):
    recipe = RECIPES.get(name, {"steps": EVERY_STEP, "dry_run": True})
    first = drive(tmp_path, recipe, TOPICS)
    assert first.rows and len({step for step, *_ in first.rejected}) >= 2
    for timing, (window, checkpoint_rows, kills) in enumerate([(1, 1000, 0), (7, 3, 0.01), (4096, 5, 0.1)], 1):
        monkeypatch.setattr(flow, "WINDOW_ROWS", window)
        monkeypatch.setattr(flow, "CHECKPOINT_ROWS", checkpoint_rows)
        other = drive(tmp_path, recipe, TOPICS, timing=timing, kills=kills * (name in RECIPES))
        assert (other.stored, other.state) == (first.stored, first.state)


def test_after_a_kill_only_the_rows_under_way_are_asked_again(tmp_path, monkeypatch):
    monkeypatch.setattr(flow, "WINDOW_ROWS", 4)
    run = drive(tmp_path, {"steps": [{"generate": {**ASK, "samples": 20}}]}, TOPICS, kills=0.1)
    assert len(run.rows) == 600 < len(run.requests) < 900


@pytest.mark.parametrize("name", ["one pass", "a target"])
def test_every_row_that_enters_a_step_leaves_it_or_is_rejected(tmp_path, name):
    run = drive(tmp_path, RECIPES[name], TOPICS)
    listed = Counter((step, reason) for step, reason, *_ in run.rejected if step != "output")
    assert listed == {(step["name"], reason): n for step in run.steps for reason, n in step["rejected"].items()}
    at_the_end = len(run.rows) + len(run.rejected) - listed.total()
    assert [step["rows_in"] for step in run.steps[1:]] + [at_the_end] == [step["rows_out"] for step in run.steps]
    for step in run.steps[4:]:
        assert step["rows_in"] == step["rows_out"] + sum(step["rejected"].values()), step
    assert len(run.rows) == RECIPES[name].get("target", len(run.rows))


def test_adding_removing_and_reordering_rows_changes_no_other_rows_cells(tmp_path):
    recipe, others = {"steps": EVERY_STEP[:6]}, [*TOPICS[5:25], {"topic": "new"}]
    random.Random(0).shuffle(others)
    before, after = drive(tmp_path, recipe, TOPICS), drive(tmp_path, recipe, others)
    assert {row["topic"] for row in after.rows if row not in before.rows} == {"new"}
    twins = drive(tmp_path, {"steps": [{"generate": ASK}]}, [TOPICS[0]] * 3)
    assert len({request["seed"] for request in twins.requests}) == 3


def test_more_samples_or_sampled_rows_keep_the_earlier_ones(tmp_path):
    def made(rows, samples):
        sample = {"rows": rows, "columns": {"topic": {"min": 1, "max": 10**9}}}
        return drive(tmp_path, {"steps": [{"sample": sample}, {"generate": {**ASK, "samples": samples}}]}).rows

    assert made(4, 1) == made(6, 3)[:12:3]


def test_only_a_window_of_rows_is_under_way(tmp_path, monkeypatch):
    monkeypatch.setattr(flow, "WINDOW_ROWS", 50)
    run = drive(tmp_path, {"steps": [{"generate": {**ASK, "samples": 1000}}]}, TOPICS[:2])
    assert len(run.rows) == 2000 and run.longest_line == 50


def test_sample_follows_its_lists_weights_and_ranges(tmp_path):
    columns = {
        "pet": {"cat": 3, "dog": 1, "yak": 0},
        "size": {"values": [1, 2], "weights": [1, 9]},
        "die": {"min": 1, "max": 6},
        "share": {"min": 0.0, "max": 0.5},
    }
    rows = drive(tmp_path, {"steps": [{"sample": {"rows": 2000, "columns": columns}}]}).rows
    assert Counter(row["pet"] for row in rows) == {
        "cat": pytest.approx(1500, abs=80),
        "dog": pytest.approx(500, abs=80),
    }
    assert sum(row["size"] == 2 for row in rows) == pytest.approx(1800, abs=60)
    assert {row["die"] for row in rows} == {1, 2, 3, 4, 5, 6}
    assert all(0 <= row["share"] < 0.5 for row in rows) and len({row["share"] for row in rows}) == 2000
    grid = {"sample": {"grid": True, "columns": {"x": ["a", "b", "a"], "y": {"min": 1, "max": 2}}}}
    assert drive(tmp_path, {"steps": [grid]}).rows == [{"x": x, "y": y} for x in "ab" for y in (1, 2)]


def test_chunk_cuts_at_headings_and_sentences_and_loses_no_word(tmp_path):
    sections = [f"# Title {n}\n\n" + " ".join(f"Fact {n} {i} is true." for i in range(9)) for n in range(3)]
    text = "\n\n".join(sections)

    def pieces(**fields):
        run = drive(tmp_path, {"steps": [{"chunk": {"column": "text", "into": "p", **fields}}]}, [{"text": text}])
        return [row["p"] for row in run.rows]

    assert pieces(tokens=60) == sections
    small = pieces(tokens=23)
    assert " ".join(small).split() == text.split()
    assert all(count_words(piece) <= 23 and piece.endswith(".") for piece in small)
    assert sum(map(count_words, pieces(tokens=23, overlap=5))) > count_words(text)


def test_pick_keeps_the_best_of_groups_that_are_spread_over_the_input(tmp_path):
    rows = [
        {"g": g, "s": s, "t": f"{g}{s}"}
        for g, s in zip("abacbabc", ["2", "5", "10", "1", "5", "0", "x", "3"], strict=True)
    ]
    run = drive(tmp_path, {"steps": [{"pick": {"group": "g", "by": "s", "worst": {"t": "rejected"}}}]}, rows)
    assert [(row["t"], row["rejected"]) for row in run.rows] == [("a10", "a0"), ("c3", "c1")]
    assert run.steps[0]["rejected"] == {"not_picked": 4, "bad_row": 1, "no_worse_row": 1}


@pytest.mark.parametrize("condition", ["n >= 9", "n == 10", "n in [3, 10]", "n > m", "5 < n", "flag", "flag == true"])
def test_a_tables_text_is_kept_as_its_numbers_would_be(tmp_path, condition):
    typed = [{"n": 2, "m": 9, "flag": False}, {"n": 10, "m": 9, "flag": True}, {"n": 0.5, "m": 9, "flag": False}]
    texts = [{name: str(value).upper() for name, value in row.items()} for row in typed]
    for rows in (typed, texts):
        assert drive(tmp_path, {"steps": [{"keep": condition}]}, rows).rows == [rows[1]]
    assert drive(tmp_path, {"steps": [{"keep": "n == '10' and n != '10.0' and n != m"}]}, texts).rows == [texts[1]]


def test_a_row_that_fails_stops_no_other(tmp_path):
    def model(request):
        return {"code": "too_long", "message": "No."} if request["prompt"] == "long" else answer_to(request)

    rows = [{"topic": "long", "n": 1}, {"topic": " ", "n": 1}, {"topic": "x"}, {"topic": "y", "n": "one"}]
    steps = [{"generate": ASK}, {"keep": "n > 0"}]
    run = drive(tmp_path, {"steps": steps}, [*rows, {"topic": "z", "n": 1}], model=model)
    assert [row["topic"] for row in run.rows] == ["z"]
    assert [reason for _, reason, *_ in run.rejected] == ["too_long", "bad_row", "missing_value", "bad_row"]
    kept = drive(tmp_path, {"steps": [{"generate": {**ASK, "keep_failed": True}}]}, rows, model=model)
    assert [row["a"] is None for row in kept.rows] == [True, True, False, False]
    assert kept.steps[0]["failed"] == {"too_long": 1, "bad_row": 1}


def test_a_failed_check_is_tried_again_with_new_seeds(tmp_path):
    run = drive(tmp_path, {"steps": [{"generate": {**ASK, "must_match": "never", "attempts": 4}}]}, TOPICS[:1])
    assert len({request["seed"] for request in run.requests}) == 4 == run.steps[0]["generated"]
    last = {**TOPICS[0], "a": answer_to(run.requests[-1])["text"], "a_flaw": None}
    assert run.rejected == [("generate a", "must_match", None, last)]


def test_columns_are_data_and_the_context_goes_first(tmp_path):
    step = {"into": "a", "system": "Be {{ tone }}.", "context": "{{ text }}", "prompt": "Why?", "top_k": 3}
    row = {"text": "T", "tone": "kind", "temperature": 9, "seed": 1, "model": "other"}
    (request,) = drive(
        tmp_path, {"defaults": {"top_k": 9, "top_p": 0.5}, "steps": [{"generate": step}]}, [row]
    ).requests
    assert request.pop("seed") != 1
    turns = [{"role": "system", "content": "Be kind."}, {"role": "user", "content": "T\n\nWhy?"}]
    assert request == {"max_tokens": 512, "top_k": 3, "top_p": 0.5, "messages": turns}


def test_a_target_gives_up_and_never_repeats_rows_that_nothing_could_vary(tmp_path):
    hopeless = {"steps": [{"generate": ASK}, {"keep": "false"}], "target": 2}
    assert len(drive(tmp_path, hopeless, TOPICS[:3]).rejected) == 20
    assert len(drive(tmp_path, hopeless, TOPICS).rejected) == 30
    assert len(drive(tmp_path, hopeless | {"max_attempts": 7}, TOPICS).rejected) == 7
    assert drive(tmp_path, {"steps": [{"keep": "true"}], "target": 9}, TOPICS[:3]).rows == TOPICS[:3]
    few = drive(tmp_path, {"steps": [{"generate": {**ASK, "samples": 1000}}], "target": 10}, TOPICS)
    assert len(few.rows) == 10 and len(few.requests) < 20


def test_the_whole_row_in_a_prompt_lacks_the_steps_own_columns(tmp_path):
    step = {"into": "a", "prompt": "{{ row }}", "must_match": "never"}
    run = drive(tmp_path, {"steps": [{"generate": step}]}, [{"n": 1}])
    assert [request["prompt"] for request in run.requests] == ['{"n": 1}'] * 3


def test_tool_calls_get_a_column(tmp_path):
    calls = [{"id": "call_1", "type": "function", "function": {"name": "f", "arguments": "{}"}}]
    step = {**ASK, "tools": [{"type": "function", "function": {"name": "f"}}], "max_tokens": 40}
    run = drive(
        tmp_path, {"steps": [{"generate": step}]}, TOPICS[:1], model=lambda r: answer_to(r) | {"tool_calls": calls}
    )
    assert run.rows[0]["a_tool_calls"] == calls


def test_a_skipped_row_does_not_shift_the_positions_of_the_others(tmp_path):
    """The Python API joins answers to the caller's rows by them."""
    (path := tmp_path / "rows.jsonl").write_text('{"n": 0}\n{"n": \n{"n": 2}\n')
    recipe = parse_recipe({"steps": [{"keep": "true"}], "input": {"skip_invalid": True}})
    rows = list(input_rows(recipe, path, path.name, has_bad_lines=True))
    assert [row.origin.position for row in rows] == [row.cells["n"] for row in rows] == [0, 2]


def test_empty_cells_and_answers_are_counted_and_make_no_conversation(tmp_path):
    def model(request):
        return answer_to(request) | ({"text": " "} if "mute" in request["prompt"] else {})

    rows = [{"topic": "mute", "hint": "h"}, {"topic": "x", "hint": ""}, {"topic": "y", "hint": "h"}]
    steps = [{"generate": {"into": "a", "prompt": "{{ topic }} {{ hint }} {{ more | default('') }}"}}]
    assert drive(tmp_path, {"steps": steps}, rows, model=model).steps[0]["remarks"] == {
        "empty_answer": 1,
        "empty_cell": 1,
    }
    output = {"messages": [{"user": "{{ topic }}"}, {"assistant": "{{ a }}"}]}
    run = drive(tmp_path, {"steps": steps, "output": output}, rows, model=model)
    assert len(run.rows) == 2 and [row[:2] for row in run.rejected] == [("output", "empty_turn")]


def test_a_row_over_the_operation_limit_fails_alone_wherever_it_stands(tmp_path):
    loop = "{% for _ in range(n) %}{% endfor %}{% for _ in text.split() %}{% endfor %}."
    rows = [{"n": 50_000, "text": ""}, {"n": 1, "text": "word " * 30_000}, {"n": 2, "text": ""}]
    for given in (rows, rows[::-1]):
        run = drive(tmp_path, {"steps": [{"set": {"done": loop}}]}, given)
        assert sorted(row["n"] for row in run.rows) == [1, 2]
        assert [row[1:3] for row in run.rejected] == [("bad_row", "the template takes too many operations on this row")]


def test_a_step_beside_another_has_its_seeds_and_does_not_see_its_answer(tmp_path):
    first = {"into": "a", "prompt": "{{ row }}", "logprobs": 0}
    steps = [{"generate": first}, {"generate": first | {"into": "b", "beside": "a", "top_k": 2}}]
    one, other = drive(tmp_path, {"steps": steps}, TOPICS[:1], model=lambda r: answer_to(r) | {"logprobs": []}).requests
    assert other == one | {"top_k": 2}
    with pytest.raises(RequestError, match="has `into: topic`"):
        parse_recipe({"steps": [{"generate": first | {"beside": "topic"}}]})


def test_a_later_round_goes_on_behind_its_first_rows():
    """As a migrated batch does. The earlier rounds have read the input by then."""
    recipe = parse_recipe({"model": "m", "steps": [{"generate": ASK}], "target": 100})
    environment = Environment(lambda start: map(Row, map(dict, TOPICS[start:5])), True, False, 1000, lambda _: ())
    position = {"first_round": 1, "stop_round": 2, "first_row": 3}
    resumed, asks = flow.Flow(recipe, environment, {}, {"position": position}), []
    while not any(ask.row.round > 1 for ask in asks):
        asks += resumed.move().asks
    assert sorted(ask.row.cells["topic"] for ask in asks if ask.row.round == 1) == ["topic 3", "topic 4"]
