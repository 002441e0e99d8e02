"""Whole datasets, through `run --server`."""

import csv
import gzip
import hashlib
import json
import re

import jsonschema
import openpyxl
import pyarrow.parquet as pq
import pytest

from tests.harness.commands import read_lines
from tests.harness.paths import ROOT

EXAMPLES = ROOT / "examples"
ADDED = ["output", "finish_reason", "seed", "prompt_tokens", "completion_tokens", "error", "flaw"]
PERSON = json.loads((EXAMPLES / "person.schema.json").read_text())


@pytest.fixture
def run(cli, write, folder):
    """Returns the dataset's rows."""

    def ran(rows, *flags, code=0):
        cli("run", write(rows), "-o", "out.jsonl", *flags, code=code)
        return read_lines(folder / "out.jsonl")

    return ran


def manifest(folder):
    return json.loads((folder / "out.jsonl.manifest.json").read_text())


def numbered(count):
    return [{"prompt": f"Row {number}"} for number in range(count)]


def test_rows_keep_their_fields_and_order_whenever_they_finish(run, service):
    rows = [{"id": number, "prompt": f"Row {number}", "max_tokens": 90 - 3 * number} for number in range(30)]
    dataset = run(rows, "--ignore-eos")
    assert [list(row) for row in dataset] == [[*rows[0], *ADDED]] * 30
    assert [(row["id"], row["completion_tokens"]) for row in dataset] == [(r["id"], r["max_tokens"]) for r in rows]
    alone = service.generate(prompt="Row 7", as_user_turn=True, max_tokens=69, ignore_eos=True, seed=dataset[7]["seed"])
    assert alone["choices"][0]["text"] == dataset[7]["output"]


def test_the_manifest_says_how_the_dataset_was_made(cli, write, folder, service):
    name = write(numbered(3))
    printed = json.loads(cli("run", name, "-o", "out.jsonl", "--max-tokens", 5, "--ignore-eos", "--json").stdout)
    found, (worker,) = manifest(folder), service.workers()
    files = {"output": "out.jsonl", "manifest": "out.jsonl.manifest.json", "card": "out.jsonl.card.md"}
    assert printed == found | {"files": files}
    assert all(found[field] == worker[field] for field in ("model", "commit", "precision", "kernel"))
    assert found["input"]["sha256"] == hashlib.sha256((folder / name).read_bytes()).hexdigest()
    assert (found["seed"], found["settings"]["max_tokens"]) == (0, 5)
    assert found["counts"].items() >= {"rows": 3, "cut_off": 3, "completion_tokens": 15}.items()
    assert found["timings"]["generating_s"] > 0


def test_the_same_command_finds_its_batch_and_another_seed_makes_a_new_one(cli, write):
    command = ["run", write(numbered(2)), "-o", "out.jsonl", "--max-tokens", 8, "--json"]
    first, again, other = (json.loads(cli(*command, *more).stdout)["batch_id"] for more in ([], [], ["--seed", 1]))
    assert first == again != other


def test_a_column_is_never_overwritten(run):
    (row,) = run([{"prompt": "Hi", "output": "mine"}], "--max-tokens", 2)
    assert list(row) == ["prompt", "output", *(f"gen_{name}" for name in ADDED)]
    assert row["output"] == "mine"


def test_skipped_lines_are_on_record(run, folder):
    assert len(run([{"prompt": "a"}, None, {"prompt": "b"}], "--skip-invalid", "--max-tokens", 2)) == 2
    assert manifest(folder)["input"]["invalid_lines"] == ["line 2: expected a JSON object, found null"]


def test_every_format_holds_the_same_rows(cli, folder):
    (folder / "in.csv").write_bytes("Topics\r\n\r\nID;Main Topic\r\n007;Café\r\n008;tea\r\n".encode("cp1252"))
    (folder / "ask.j2").write_text("About {{ main_topic }}\n")
    flags = ["--template-file", "ask.j2", "--system", "Be brief.", "--samples", 2, "--regex", "[a-z]{5}"]
    for name in ("out.jsonl", "out.csv", "out.xlsx", "out.parquet", "out.json.gz"):
        cli("run", "in.csv", "-o", name, *flags)
    rows = read_lines(folder / "out.jsonl")
    expected = [(row["ID"], row["Main Topic"], row["output"]) for row in rows]
    assert [row[:2] for row in expected] == [("007", "Café")] * 2 + [("008", "tea")] * 2
    with (folder / "out.csv").open(encoding="utf-8-sig", newline="") as stream:
        assert [tuple(row[:3]) for row in csv.reader(stream)][1:] == expected
    assert [row[:3] for row in openpyxl.load_workbook("out.xlsx").active.values][1:] == expected
    assert pq.read_table("out.parquet").to_pylist() == rows
    assert json.loads(gzip.decompress((folder / "out.json.gz").read_bytes())) == rows
    chat = json.loads(cli("run", "in.csv", "-o", "-", "--format", "chat", *flags).stdout.splitlines()[0])
    turns = [("system", "Be brief."), ("user", "About Café"), ("assistant", rows[0]["output"])]
    assert chat == {"messages": [{"role": role, "content": content} for role, content in turns]}


def openai_line(custom_id, content, **body):
    body |= {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": content}]}
    return {"custom_id": custom_id, "method": "POST", "url": "/v1/chat/completions", "body": body}


def test_an_openai_file_gives_openai_lines(run, service):
    lines = [openai_line("a", "Hi", max_tokens=3), openai_line("b", "long " * 20_000), openai_line("c", "Ho")]
    first, refused, last = run(lines, "--model", service.model, "--max-tokens", 5, "--ignore-eos", code=1)
    assert [line["custom_id"] for line in (first, refused, last)] == ["a", "b", "c"]
    assert [line["response"]["body"]["usage"]["completion_tokens"] for line in (first, last)] == [3, 5]
    assert refused["response"]["body"]["error"]["code"] == "context_length_exceeded"


def test_faults_of_an_openai_file_are_listed_by_line(cli, write):
    lines = [openai_line("a", "Hi"), openai_line("a", "Hi"), openai_line("b", "Hi") | {"body": "x"}, None]
    complaint = cli("run", write(lines), "-o", "out.jsonl", code=2).stderr
    assert re.findall(r", line (\d):", complaint) == ["2", "3", "4"]


def test_when_every_row_fails_the_commonest_error_is_named(cli, write):
    result = cli("run", write([{"prompt": "long " * 20_000}] * 3), "-o", "out.jsonl", code=1)
    assert "3 rows failed. The commonest error is context_length_exceeded (3)" in result.stderr


def test_a_target_gives_exactly_that_many_distinct_rows_that_pass(run, folder):
    dataset = run(numbered(3), "--regex", "[ab][0-9]", "--must-match", "^a", "--target", 7, "--max-attempts", 2000)
    outputs, rejected = [row["output"] for row in dataset], read_lines(folder / "out.jsonl.rejected.jsonl")
    assert len(outputs) == len(set(outputs)) == 7
    assert all(output[0] == "a" for output in outputs)
    assert all(row["rejected"] == ("duplicate" if row["output"] in outputs else "must_match") for row in rejected)
    assert sum(manifest(folder)["rejected"].values()) == len(rejected) == manifest(folder)["counts"]["rows"] - 7


def test_a_target_that_cannot_be_met_stops_and_reports_the_shortfall(cli, write, folder):
    flags = ["--choices", "yes,no", "--must-match", "maybe", "--target", 10, "--max-attempts", 40]
    result = cli("run", write(numbered(2)), "-o", "out.jsonl", *flags, code=1)
    assert "10 short of the target of 10 after 40 attempts" in result.stderr
    assert [row["rejected"] for row in read_lines(folder / "out.jsonl.rejected.jsonl")] == ["must_match"] * 40


def test_json_is_valid_even_from_a_random_model_with_few_tokens(run):
    schema = json.loads((EXAMPLES / "qa.schema.json").read_text())
    dataset = run(numbered(12), "--schema", json.dumps(schema), "--max-tokens", 48, "--schema-columns")
    for row in dataset:
        jsonschema.validate(answer := json.loads(row["output"]), schema)
        assert (row["question"], row["answer"]) == (answer["question"], answer["answer"])
        assert row["completion_tokens"] <= 48
    assert any(row["closed_early"] for row in dataset)


def test_a_schema_that_cannot_fit_the_budget_is_an_error(run):
    (row,) = run(numbered(1), "--schema", json.dumps(PERSON), "--max-tokens", 3, code=1)
    assert "max_tokens" in row["error"]["message"]


def test_constrained_and_free_rows_share_a_batch(run):
    own = [{"choices": ["red", "green"]}, {"regex": r"\d{3}-\d{2}"}, {"response_format": {"type": "json_object"}}, {}]
    colour, number, anything, free = run([{"prompt": "Hi"} | fields for fields in own], "--max-tokens", 30)
    assert colour["output"] in ("red", "green")
    assert re.fullmatch(r"\d{3}-\d{2}", number["output"])
    assert isinstance(json.loads(anything["output"]), dict)
    assert free["completion_tokens"] > 0


def test_a_dry_run_shows_the_real_answers_and_leaves_nothing_behind(cli, write, folder, service):
    rows = [*numbered(5), {"prompt": "long " * 20_000}]
    command = ["run", write(rows), "-o", "out.jsonl", "--max-tokens", 6, "--ignore-eos", "--samples", 2]
    batches = service.get("/v1/batches")["first_id"]

    report = json.loads(cli(*command, "--dry-run", "--json", code=1).stdout)

    assert not (folder / "out.jsonl").exists()
    assert service.get("/v1/batches")["first_id"] == batches
    assert (report["rows"], report["refused_lines"], report["forecast"]["generated_tokens"]) == (6, [6], 60)
    assert "Forecast: 10 answers" in cli(*command, "--dry-run", code=1).stdout
    cli(*command, code=1)
    dataset = read_lines(folder / "out.jsonl")[:10:2]
    assert [example["output"] for example in report["examples"]] == [row["output"] for row in dataset[:3]]
    assert report["prompt_tokens"] == sum(row["prompt_tokens"] for row in dataset)


def test_a_real_model_extracts_to_a_schema(offline, smol_service, folder):
    flags = ["--template", "Extract the person as JSON.\n{{ text }}", "--schema", EXAMPLES / "person.schema.json"]
    flags += ["--schema-columns", "--temperature", 0, "--limit", 2, "--server", smol_service.url]
    offline("run", EXAMPLES / "people.txt", "-o", "out.jsonl", *flags)
    assert [row["age"] for row in read_lines(folder / "out.jsonl")] == [34, 58]
