"""The cache changes no byte, for random recipes and random edits of them."""

import copy
import random

import pytest
from sqlalchemy import delete

from promptmill.ledger.tables import cells
from tests.harness.client import checked

PROMPTS = ["{{ topic }}", "{{ topic }}?", "Say {{ topic }}"]
SETTINGS = {
    "max_tokens": [1, 3, 9, 40],
    "temperature": [0, 0.8],
    "stop": [["e"], ["zzz"]],
    "samples": [1, 2],
    "min_chars": [1, 6],
    "must_finish": [False, True, None],
    "prompt": PROMPTS,
}


def random_recipe(chance):
    def generating(into):
        return {"into": into} | {name: chance.choice(values) for name, values in SETTINGS.items()} | {"stop": ["e"]}

    first = generating("a") | {"must_finish": None}
    steps = [
        {"generate": first},
        {"generate": first | {"into": "b", "beside": "a", "samples": 1, "max_tokens": chance.choice([2, 20])}},
        {"generate": generating("c")},
        {"decide": {"into": "d", "prompt": "{{ topic }} {{ a | length }}", "labels": ["x", "y"]}},
    ]
    steps[3]["decide"]["calibrate"] = chance.random() < 0.5
    return {"seed": chance.randrange(10**9), "steps": steps, **chance.choice([{}, {"target": 4, "keep_cut_off": True}])}


def edited(chance, recipe, rows):
    recipe, rows = copy.deepcopy(recipe), chance.sample(rows, len(rows) - 1)
    for step in recipe["steps"][:3]:
        for name in ("max_tokens", chance.choice(list(SETTINGS))):
            step["generate"][name] = chance.choice(SETTINGS[name])
    return recipe, [row | {"unused": chance.random()} for row in [*rows, {"topic": "new"}]]


@pytest.mark.parametrize("seed", range(4))
def test_a_warm_cache_a_cold_one_and_a_second_run_write_the_same_bytes(on_sqlite, seed):
    def run(recipe, rows):
        batch = on_sqlite.batch_result(on_sqlite.submit_recipe(recipe, rows))
        assert batch["status"] == "completed", batch["errors"]
        paths = (f"/v1/batches/{batch['id']}/{part}" for part in ("export", "export?rows=rejected", "card"))
        reused.append(sum(step["reused"] for step in batch["recipe"]["steps"]))
        return [checked(on_sqlite.http.get(path)).content for path in paths]

    chance, reused = random.Random(seed), []
    recipe, rows = random_recipe(chance), [{"topic": f"topic {index % 5}"} for index in range(7)]
    run(recipe, rows)
    recipe, rows = edited(chance, recipe, rows)
    warm, second = run(recipe, rows), run(recipe, rows)
    with on_sqlite.database.write() as connection:
        connection.execute(delete(cells))
    assert warm == second == run(recipe, rows)
    assert (warm[0] or warm[1]) and reused[2] > reused[3]


def test_cells_under_way_that_differ_only_in_their_limit_get_their_own_answers(on_sqlite):
    step = {"into": "long", "prompt": "{{ topic }}", "temperature": 0, "ignore_eos": True, "details": True}
    rows = [{"topic": "limits", "max_tokens": limit} for limit in (16, 2)]
    recipe = {"steps": [{"generate": step | {"settings_from_columns": True}}]}
    batch = on_sqlite.batch_result(on_sqlite.submit_recipe(recipe, rows))
    assert [row["long_completion_tokens"] for row in on_sqlite.file_lines(batch["output_file_id"])] == [16, 2]


def test_a_cache_and_a_fingerprint_hold_for_another_kernel(on_sqlite, start_service):
    def run(service):
        batch = service.batch_result(service.submit_recipe(recipe, [{"topic": "here"}, {"topic": "there"}]))
        reply = service.post("/v1/completions", model=service.model, prompt="a", max_tokens=1)
        return batch["recipe"]["steps"][0]["reused"], reply["system_fingerprint"]

    recipe = {"seed": 1, "steps": [{"generate": {"into": "a", "prompt": "Travel {{ topic }}", "max_tokens": 3}}]}
    reused, fingerprint = run(on_sqlite)
    elsewhere = start_service(kernel="plain", cell_database=on_sqlite.settings.data_dir / "promptmill.db")
    assert (reused, run(elsewhere)) == (0, (2, fingerprint))
