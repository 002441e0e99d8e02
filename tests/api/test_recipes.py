"""Recipes over HTTP, on both databases."""

import json

import pytest
from sqlalchemy import func, insert, select

from promptmill.batches.kinds.recipe.kind import RecipeKind
from promptmill.ledger import batches, leases
from promptmill.ledger.tables import recipe_rows, workers
from tests.harness.client import checked
from tests.harness.ledger import add_batch, write
from tests.harness.seeds import own_seed
from tests.harness.waiting import wait_until

ROWS = [{"topic": f"topic {index}"} for index in range(12)]
ASK = {"into": "a", "prompt": "{{ topic }}", "max_tokens": 3}


def recipe_of(*steps, **fields):
    return {"seed": own_seed(), "steps": list(steps), **fields}


def exported(service, batch_id, **query):
    content = checked(service.http.get(f"/v1/batches/{batch_id}/export", params=query)).content
    return [json.loads(line) for line in content.splitlines()]


def test_answers_and_decisions_become_columns(on_both):
    schema = {"type": "object", "properties": {"n": {"enum": [1, 2]}}, "required": ["n"], "additionalProperties": False}
    recipe = recipe_of(
        {"generate": {**ASK, "schema": schema, "max_tokens": 30, "samples": 2, "logprobs": 0}},
        {"decide": {"into": "p", "prompt": "{{ topic }} {{ a.n }}", "when": "a.n == 1"}},
        {"decide": {"into": "label", "prompt": "Same for all", "labels": ["x", "y"]}},
    )
    batch = on_both.batch_result(on_both.submit_recipe(recipe, ROWS))
    rows = exported(on_both, batch["id"], input_rows="source")
    assert [row.pop("source") for row in rows] == [index // 2 for index in range(24)]
    assert rows == on_both.file_lines(batch["output_file_id"])
    assert {(row["a"]["n"], row["p"] is None) for row in rows} == {(1, False), (2, True)}
    assert all(row["a_logprobs"] and row["label_confidence"] >= 0.5 for row in rows)
    alone = on_both.generate(prompt="Same for all", as_user_turn=True, questions=[{"labels": ["x", "y"]}])
    assert {row["label"] for row in rows} == {alone["choices"][0]["text"]}

    again = on_both.batch_result(on_both.submit_recipe(recipe, ROWS))
    assert again["request_counts"]["total"] == 0 and exported(on_both, again["id"]) == rows
    assert checked(on_both.http.get(f"/v1/batches/{again['id']}/card")).text.startswith("---\ntags:")


def test_a_cancelled_recipe_keeps_its_cells_and_a_retry_finishes_it(on_both):
    slow = {"into": "b", "prompt": "{{ topic }}", "max_tokens": 300, "ignore_eos": True}

    def cancelled_after_its_first_step():
        recipe = recipe_of({"generate": ASK}, {"generate": slow}, {"generate": slow | {"into": "c"}})
        batch_id = on_both.submit_recipe(recipe, ROWS)
        wait_until(lambda: on_both.batch(batch_id)["request_counts"]["completed"] >= len(ROWS))
        begun = on_both.post(f"/v1/batches/{batch_id}/cancel")["request_counts"]["total"]
        return begun < 36 and (recipe, batch_id)  # once every cell is begun, a cancel may come too late to stop any

    recipe, batch_id = wait_until(cancelled_after_its_first_step, "a cancel to come before the recipe's end")
    assert on_both.batch_result(batch_id)["status"] == "cancelled"
    assert exported(on_both, batch_id, rows="rejected") == []
    first_step = on_both.batch_result(on_both.submit_recipe(recipe | {"steps": recipe["steps"][:1]}, ROWS))
    assert first_step["recipe"]["steps"][0]["reused"] == len(ROWS)

    on_both.post(f"/v1/batches/{batch_id}/retry")
    batch = on_both.batch_result(batch_id)
    assert batch["request_counts"] == {"total": 36, "completed": 36, "failed": 0}
    assert [row["topic"] for row in exported(on_both, batch_id) if row["c"]] == [row["topic"] for row in ROWS]

    def stored_rows():
        with on_both.database.read() as connection:
            return connection.scalar(select(func.count()).where(recipe_rows.c.batch_id == batch_id))

    assert stored_rows() == len(ROWS)
    checked(on_both.http.delete(f"/v1/batches/{batch_id}"))
    wait_until(lambda: stored_rows() == 0)


@pytest.mark.parametrize("whole_table_steps", [[], [{"pick": {"group": "topic", "by": "n"}}]])
def test_the_time_left_is_unknown_until_a_row_has_come_through(on_sqlite, whole_table_steps):
    unanswered = {"call": {"function": "own.py:size", "into": "size"}}
    recipe = recipe_of({"generate": ASK}, *whole_table_steps, unanswered)
    batch_id = on_sqlite.submit_recipe(recipe, [row | {"n": 1} for row in ROWS], answers_calls=True)
    wait_until(lambda: on_sqlite.batch(batch_id)["request_counts"]["completed"] == len(ROWS), "the first step")
    if whole_table_steps:
        wait_until(lambda: on_sqlite.batch(batch_id)["recipe"]["input_rows_done"] == len(ROWS), "the whole table")
    progress = on_sqlite.batch(batch_id)["progress"]
    checked(on_sqlite.http.delete(f"/v1/batches/{batch_id}"))
    assert progress["tokens_per_s"] is not None and progress["seconds_left"] is None


def test_a_rejected_row_gives_no_time_left_while_a_learner_is_taught(database):
    recipe = {"steps": [{"decide": {"learn": "text"}}]}
    step = {"rows_in": 1, "rows_out": 0, "rejected": {"bad_row": 1}}
    batch = write(database, batches.find, add_batch(database, 3))
    batch.recipe, batch.completed = recipe, 2
    batch.recipe_state = {"steps": [step], "input_rows": 10_000, "models": []}
    assert RecipeKind(batch).rows_left() is None
    step["rows_out"] = 4999
    assert RecipeKind(batch).rows_left() == 2


@pytest.mark.parametrize(
    ("step", "status", "param"),
    [
        ({"generate": ASK | {"promt": "x"}}, 400, "recipe.steps[1].generate.promt"),
        ({"generate": ASK | {"schema": "/a/path.json"}}, 400, "recipe.steps[1].generate.schema"),
        ({"generate": ASK | {"model": "another/model"}}, 404, "recipe.steps[1].generate.model"),
        ({"keep": "topik"}, 400, "recipe.steps[1].keep"),
        ({"sample": {"grid": True, "columns": {"n": {"min": 1, "max": 10**14}}}}, 400, "recipe"),
    ],
)
def test_a_bad_recipe_is_refused_at_once(on_sqlite, step, status, param):
    recipe = recipe_of({"sample": {"columns": {"topic": ["x"]}}}, step)
    response = on_sqlite.http.post("/v1/batches", json={"recipe": recipe})
    assert (response.status_code, response.json()["error"]["param"]) == (status, param)


def test_a_recipe_that_does_not_fit_its_file_fails_before_any_work(on_sqlite):
    batch = on_sqlite.batch_result(on_sqlite.submit_recipe(recipe_of({"generate": ASK}), [{"subject": "x"}]))
    assert (batch["status"], batch["errors"]["data"][0]["param"]) == ("failed", "recipe.steps[0].generate.prompt")


def test_a_recipe_that_grows_past_the_row_limit_is_stopped(limited):
    recipe = recipe_of({"explode": {"column": "items", "into": "item"}})
    batch = limited.batch_result(limited.submit_recipe(recipe, [{"items": list(range(50))}]))
    assert batch["status"] == "cancelled" and "PROMPTMILL_MAX_ROWS" in batch["errors"]["data"][0]["message"]


def test_an_answer_from_a_worker_with_another_context_is_not_cached(on_sqlite):
    """The batch is pinned to the oldest worker, which here has twice the context and takes no job."""
    with on_sqlite.database.write() as connection:
        real = connection.execute(select(workers)).one()._asdict()
        roomy = {"id": "roomy", "started_at": 0, "context_tokens": 2 * real["context_tokens"]}
        connection.execute(insert(workers).values(real | roomy | {"lease_expires_at": real["lease_expires_at"] + 60}))
    try:
        recipe = recipe_of({"generate": ASK})
        for _ in range(2):
            progress = on_sqlite.batch_result(on_sqlite.submit_recipe(recipe, ROWS[:1]))["recipe"]
            assert progress["models"][0]["context_tokens"] == roomy["context_tokens"]
            assert (progress["steps"][0]["generated"], progress["steps"][0]["reused"]) == (1, 0)
    finally:
        with on_sqlite.database.write() as connection:
            leases.retire(connection, "roomy", crashed=False)


def step_rows(service, batch_id, **query):
    """In pages of five."""
    rows, page = [], {"has_more": True}
    while page["has_more"]:
        after = {"after": rows[-1]["cursor"]} if rows else {}
        page = service.get(f"/v1/batches/{batch_id}/recipe/rows", limit=5, **query, **after)
        rows += page["data"]
    return rows


def test_each_steps_rows_can_be_read_and_agree_with_the_funnel(on_both):
    recipe = recipe_of(
        {"keep": "step != 'first'"},
        {"explode": {"column": "items", "into": "item"}},
        {"generate": {"into": "a", "prompt": "{{ item }}", "samples": 2, "regex": "[a-z]{3}"}},
        {"keep": "item != 2"},
        {"pick": {"group": ["item"], "by": "item"}},
        output={"columns": ["item"]},
    )
    given = [{"step": "first", "items": [1]}, {"step": "x" * 3000, "items": [1, 2, 3]}, {"step": "y", "items": []}]
    batch = on_both.batch_result(on_both.submit_recipe(recipe, given))
    kept = {}
    for step in batch["recipe"]["steps"]:
        kept[step["name"]] = step_rows(on_both, batch["id"], step=step["name"])
        rejected = step_rows(on_both, batch["id"], step=step["name"], rejected=True)
        assert (len(kept[step["name"]]), len(rejected)) == (step["rows_out"], sum(step["rejected"].values()))
        assert all(row["rejection"]["step"] == step["name"] for row in rejected)
    assert [len(rows) for rows in kept.values()] == [2, 3, 6, 4, 2]
    assert [list(rows[0]["cells"]) for rows in kept.values()][:3] == [
        ["step", "items"],
        ["step", "items", "item"],
        ["step", "items", "item", "a", "a_flaw"],
    ]
    assert {row["cells"]["step"] for row in kept["generate a"]} == {"x" * 2000 + "…"}
    assert [row["cells"] for row in step_rows(on_both, batch["id"])] == [{"item": 1}, {"item": 3}]
    assert on_both.http.get(f"/v1/batches/{batch['id']}/recipe/rows?step=nope").json()["error"]["param"] == "step"

    text = on_both.get(f"/v1/batches/{batch['id']}/recipe")["text"]
    again = on_both.post("/v1/recipes/check", text=text, input_file_id=batch["input_file_id"])
    assert (again["recipe"], again["columns"]) == (recipe | {"model": on_both.model}, ["step", "items"])


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("steps:\n  - keep: a\n  - set: {b: {{ a }}}", 3, "goes in quotes"),
        ("steps:\n  - generate:\n      into: a\n      promt: x", 4, "Did you mean `prompt`"),
        ("seed: 1\nmodel: other/model\nsteps: [generate: {into: a, prompt: x}]", 2, "not served here"),
        ("steps:\n  - generate:\n      into: a\n      prompt: x\n      schema: schema.json", 5, "reads no file"),
        ("steps:\n  - sample: {columns: {topic: [x]}}\n  - keep: topik", 3, "Did you mean `topic`"),
    ],
)
def test_a_check_names_the_line(on_sqlite, text, line, cause):
    found = on_sqlite.post("/v1/recipes/check", text=text)
    assert (found["recipe"], found["error"]["line"]) == (None, line) and cause in found["error"]["message"]


@pytest.mark.parametrize(
    ("b", "param"),
    [
        ({}, "compare.b"),
        ({"seed": 1}, "compare.b.seed"),
        ({"samples": 2}, "compare.b.samples"),
        ({"template": "{{ x"}, "compare.b.template"),
        ({"temprature": 1}, "compare.b.temprature"),
    ],
)
def test_a_bad_comparison_is_refused_at_once(on_sqlite, b, param):
    compare = {"a": {"template": "{{ topic }}"}, "b": b}
    response = on_sqlite.http.post("/v1/batches", json={"input_file_id": "file-0", "compare": compare})
    assert (response.status_code, response.json()["error"]["param"]) == (400, param)
