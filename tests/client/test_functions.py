"""A user's own functions: they run in the client, and never in the service."""

import json
import os

import pydantic
import pytest
import yaml

import promptmill
from promptmill.client.connection import Client
from promptmill.client.functions.calling import HOPELESS_CALLS, Caller
from promptmill.client.functions.loading import Functions
from tests.harness.commands import read_lines
from tests.harness.seeds import own_seed
from tests.pipeline.driving import drive

CHECKS = """
import os, pathlib, pydantic
from beside import FACTOR
print("importing")
with pathlib.Path(__file__).with_name("importers").open("a") as importers:
    print(os.getpid(), file=importers)

def is_even(answer, row):
    return (int(answer) + row["n"]) % 2 == 0

def price(row):
    print("pricing")
    return {"total": FACTOR * 12 // row["n"], "pid": os.getpid()}

def needs_two(row, other): ...
async def later(row): ...

class Small(pydantic.RootModel[int]):
    @pydantic.model_validator(mode="after")
    def is_small(self):
        assert self.root < 5
        return self
"""
DIGIT = {"into": "digit", "prompt": "Row {{ n }}", "regex": "[0-9]", "temperature": 2.0, "attempts": 60}


@pytest.fixture
def recipe(folder):
    """Writes one, in a folder apart, with its functions."""
    (folder / "own").mkdir()
    (folder / "own/checks.py").write_text(CHECKS)
    (folder / "own/beside.py").write_text("FACTOR = 10")

    def written(*steps):
        (folder / "own/r.yaml").write_text(yaml.safe_dump({"seed": own_seed(), "steps": list(steps)}))
        return "own/r.yaml"

    return written


@pytest.fixture
def mill(service):
    with promptmill.connect(service.url) as connected:
        yield connected


def numbered(count):
    return [{"n": n} for n in range(count)]


def test_rows_do_not_depend_on_timing_or_kills(tmp_path):
    functions = {"short": lambda answer: len(answer) < 9, "letters": lambda row: list(row["n"] * "x")}
    steps = [
        {"call": {"function": "letters", "into": "letters", "columns": "n"}},
        {"explode": {"column": "letters", "into": "letter"}},
        {"generate": {"into": "text", "prompt": "{{ n }}", "check": "short", "attempts": 2}},
    ]
    for whole in ({}, {"target": 9}):
        first, *others = (
            drive(tmp_path, {"steps": steps, **whole}, numbered(8), functions=functions, timing=n, kills=n / 10)
            for n in range(4)
        )
        assert all((run.rows, run.rejected, run.steps) == (first.rows, first.rejected, first.steps) for run in others)
        assert len(first.rows) >= 9
        assert all(len(row["text"]) < 9 for row in first.rows)
        assert (first.steps[0]["generated"], bool(first.steps[2]["rejected"]["check:short"])) == (0, True)


def test_a_recipe_file_checks_and_calls_in_the_client_and_again_when_run_again(cli, folder, write, recipe):
    checked = DIGIT | {"check": ["checks.py:is_even", "checks.py:Small"], "schema": {"enum": list(range(10))}}
    del checked["regex"]
    path = recipe({"generate": checked}, {"call": {"function": "checks.py:price", "into": "price"}})
    command = ("run", write(numbered(4)), "--recipe", path)
    result = cli(*command, "-o", "out.jsonl", code=1)
    rows = read_lines(folder / "out.jsonl")
    assert [row["price"] for row in rows] == [{"total": total, "pid": os.getpid()} for total in (120, 60, 40)]
    assert all(row["digit"] < 5 and (row["digit"] + row["n"]) % 2 == 0 for row in rows)
    (rejected,) = read_lines(folder / "out.jsonl.rejected.jsonl")
    assert (rejected["reason"], rejected["n"]) == ("function_failed", 0)
    assert "`checks.py:price` raised ZeroDivisionError" in rejected["detail"]
    assert 'checks.py", line 13, in price' in result.stderr
    assert "calling.py" not in result.stderr

    piped = cli(*command, "-o", "-", code=1)
    assert ([json.loads(line) for line in piped.stdout.splitlines()], piped.stderr.count("pricing")) == (rows, 4)
    assert "digit" in cli(*command, "--dry-run", code=1).stdout
    assert set((folder / "own/importers").read_text().split()) == {str(os.getpid())}


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("checks.py:prise", "checks.py has no function `prise`. Did you mean `price`?"),
        ("absent.py:price", "absent.py: No such file"),
        ("os:system", "must name a file and a function in it"),
        ("checks.py:needs_two", "must take one argument"),
        ("checks.py:later", "is async"),
        ("broken.py:price", 'broken.py", line 1'),
    ],
)
def test_a_function_that_cannot_be_called_is_named_before_a_service_starts(offline, folder, write, recipe, name, cause):
    path = recipe({"call": {"function": name, "into": "price"}})
    (folder / "own/broken.py").write_text("import no_such_module")
    said = offline("run", write(numbered(1)), "--recipe", path, "-o", "out.jsonl", code=2).stderr
    assert cause in said
    assert "r.yaml, line 4, step 1 (call)" in said


def test_pydantic_validators_are_a_check_without_being_asked(mill):
    class Order(pydantic.BaseModel):
        code: str = pydantic.Field(pattern="^[0-9]$")

        @pydantic.field_validator("code")
        @classmethod
        def is_odd(cls, code):
            if int(code) % 2 == 0:
                raise ValueError("bad check digit")
            return code

    fields = {"into": "order", "schema": Order, "temperature": 2.0}
    rows = mill.generate(numbered(6), "{{ n }}", attempts=40, check=lambda order: order["code"] != "1", **fields)
    assert {row["order"]["code"] for row in rows} <= set("3579")
    with pytest.warns(promptmill.PromptmillWarning, match="No attempt passed the check `check:Order`"):
        once = mill.generate(numbered(12), "{{ n }}", attempts=1, **fields)
    assert None in [row["order"] for row in once]
    assert all(int(row["order"]["code"]) % 2 for row in once if row["order"])


def test_a_function_that_always_raises_stops_the_run_early(mill):
    calls = []
    with pytest.raises(promptmill.BadInput, match=r"first 20 calls all failed\W+<lambda>` raised KeyError: 'typo'"):
        mill.run(
            {"steps": [{"call": {"function": lambda r: calls.append(r) or r["typo"], "into": "x"}}]}, numbered(500)
        )
    assert len(calls) == HOPELESS_CALLS


def test_a_value_that_cannot_be_stored_fails_only_its_row(mill):
    values = [object(), "a\0", json.loads("[" * 80 + "]" * 80), {1}, float("nan")]
    with pytest.warns(promptmill.PromptmillWarning, match="3 rows failed"):
        rows = mill.run({"steps": [{"call": {"function": lambda row: values[row["n"]], "into": "x"}}]}, numbered(5))
    assert rows == [{"n": 3, "x": [1]}, {"n": 4, "x": None}]


def test_an_interrupted_run_keeps_its_results(cli, folder, write, recipe):
    path, rows = recipe({"call": {"function": "once.py:once", "into": "x"}}), write(numbered(6))
    (folder / "own/once.py").write_text(
        "def once(row):\n"
        "    with open('calls', 'a') as calls:\n"
        "        calls.write(str(row['n']))\n"
        "    if open('calls').read() == '0123':\n"
        "        raise KeyboardInterrupt\n"
        "    return -row['n']\n"
    )
    cli("run", rows, "--recipe", path, "-o", "out.jsonl", code=130)
    cli("run", rows, "--recipe", path, "-o", "out.jsonl")
    assert (folder / "calls").read_text() == "0123345"
    assert [row["x"] for row in read_lines(folder / "out.jsonl")] == [0, -1, -2, -3, -4, -5]


def test_no_request_file_or_recipe_makes_the_service_run_a_function(service, cli, folder, write, recipe, monkeypatch):
    from promptmill.batches import stall

    upload = {"files": {"file": ("checks.py", CHECKS)}, "data": {"purpose": "batch"}}
    uploaded = service.http.post("/v1/files", **upload).json()["id"]
    sample, on_disk = {"sample": {"rows": 1, "columns": {"n": [1]}}}, f"{folder}/own/checks.py:price"
    for name in (on_disk, "checks.py:price", f"{uploaded}:price"):
        for step in ({"call": {"function": name, "into": "x"}}, {"generate": DIGIT | {"check": name}}):
            given = {"steps": [sample, step]}
            refusals = (
                service.http.post("/v1/batches", json={"recipe": given}).json()["error"],
                service.post("/v1/recipes/check", text=yaml.safe_dump(given))["error"],
            )
            assert all("a service never runs your code" in error["message"] for error in refusals)
    call = {"call": {"function": on_disk, "into": "x"}}
    assert "never runs your code" in cli("submit", write(numbered(1)), "--recipe", recipe(call), code=2).stderr
    as_dataset = {"input_file_id": uploaded, "dataset": {"check": on_disk}}
    assert service.http.post("/v1/batches", json=as_dataset).status_code == 400

    # Whoever claims to answer the calls, and does not, has a batch that waits.
    batch_id = service.post("/v1/batches", recipe={"steps": [sample, call]}, answers_calls=True)["id"]
    (waiting,) = service.get(f"/v1/batches/{batch_id}/calls", wait=60)["data"]
    assert (waiting["function"], waiting["arguments"]) == (on_disk, [{"n": 1}])
    monkeypatch.setattr(stall, "QUIET_S", 0)
    with service.database.read() as connection:
        found = stall.stall_of(service.database, connection, stall.batches.find(connection, batch_id))
    assert found["code"] == "waits_for_client"

    # Nor can a service choose what its client runs.
    client = Client(service.url, None)
    with pytest.raises(promptmill.BadInput, match="which the recipe does not name"):
        Caller(client, batch_id, Functions()).take_turn()
    client.close()
    service.post(f"/v1/batches/{batch_id}/cancel")
    assert service.batch_result(batch_id)["status"] == "cancelled"
    assert not (folder / "own/importers").exists()
