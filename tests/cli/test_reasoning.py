"""A reasoning model and a template that reads the date, from the flags and the routes to what they return."""

import csv
import json
from contextlib import closing
from datetime import UTC, datetime

import pytest

from tests.api.helpers import openai_client
from tests.harness.commands import read_lines
from tests.harness.service import Service
from tests.tiny_models import write_tiny_thinker

HELLO = [{"role": "user", "content": "Hello"}]
ROWS = [{"prompt": f"Row {number}", "date": "last week", "thinking": "hard"} for number in range(4)]
DATED = "{{ strftime_now('%d %b %Y') }}"


@pytest.fixture(scope="module")
def thinker(tmp_path_factory):
    model = write_tiny_thinker(tmp_path_factory.mktemp("thinker"), "opened")
    settings = json.loads((model / "tokenizer_config.json").read_text())
    (model / "chat_template.jinja").write_text(DATED + settings["chat_template"] + "\n")
    with closing(Service(tmp_path_factory.mktemp("service"), model=model)) as service:
        yield service


@pytest.fixture
def run(offline, write, folder, thinker):
    """Returns the dataset's rows, its manifest and what the command said."""

    def ran(*flags, rows=ROWS, output="out.jsonl"):
        said = offline("run", write(rows), "-o", output, "--max-tokens", 40, "--server", thinker.url, *flags).stderr
        with (folder / output).open(newline="") as file:
            dataset = list(csv.DictReader(file)) if output.endswith("csv") else read_lines(folder / output)
        return dataset, json.loads((folder / f"{output}.manifest.json").read_text()), said

    return ran


def test_reasoning_is_a_column_that_constraints_and_checks_leave_alone(run, thinker):
    dataset, manifest, said = run("--regex", "[0-9]{3}", "--max-chars", 3)
    assert [{name: row[name] for name in ROWS[0]} for row in dataset] == ROWS
    assert all(row["output"].isdecimal() and len(row["reasoning"]) > 3 for row in dataset)
    thought = manifest["counts"]["reasoning_tokens"]
    assert thinker.batch(manifest["batch_id"])["usage"]["output_tokens_details"] == {"reasoning_tokens": thought}
    assert "reasons before it answers" in said
    assert f"Reasoning took {thought} tokens" in said


def test_a_budget_and_the_other_formats(run):
    flags = ("--thinking", 6, "--choices", "yes,no")
    table, manifest, said = run(*flags, rows=[row | {"Reasoning": "mine"} for row in ROWS], output="out.csv")
    assert manifest["counts"]["reasoning_tokens"] == 6 * len(ROWS)
    assert "reasons before it answers" not in said
    assert {row["Reasoning"] for row in table} == {"mine"}
    chats, _, _ = run(*flags, "--format", "chat")
    assert [(chat["messages"][-1], chat["reasoning"]) for chat in chats] == [
        ({"role": "assistant", "content": row["output"]}, row["gen_reasoning"]) for row in table
    ]


def test_with_thinking_off_there_is_no_trace_of_it(run):
    dataset, manifest, said = run("--thinking", "OFF")
    assert all(row["output"] and "reasoning" not in row for row in dataset)
    assert manifest["counts"]["reasoning_tokens"] == 0
    assert "eason" not in said


def test_labels_are_weighed_without_reasoning_and_without_its_notice(run):
    assert "eason" not in run("--labels", "yes,no")[2]


def test_the_dry_run_shows_reasoning_at_any_temperature(offline, write, thinker):
    flags = ("--max-tokens", 20, "--regex", "[0-9]", "--temperature", 3, "--server", thinker.url)
    ran = offline("run", write(ROWS), "--dry-run", *flags)
    assert "reasons before it answers" in ran.stderr
    assert ran.stdout.count("  reasoning: ") == ran.stdout.count("  answer: ") == 3


def test_rows_that_never_answer_are_told(run):
    dataset, _, said = run("--max-tokens", 3)
    assert {row["output"] for row in dataset} == {""}
    assert "4 rows ended while reasoning" in said


@pytest.mark.parametrize(("flag", "value"), [("--thinking", "lots"), ("--thinking", "-1"), ("--date", "3/4/2025")])
def test_a_bad_value_names_its_flag(offline, write, flag, value):
    assert f"{flag}: must be" in offline("run", write(ROWS), "-o", "out.jsonl", flag, value, code=2).stderr


def test_a_dataset_has_a_fixed_date_and_a_job_has_todays(run, thinker):
    def job_tokens(row, **date):
        request = {"prompt": row["prompt"], "as_user_turn": True, "seed": row["seed"], "max_tokens": 40, "logprobs": 0}
        return thinker.generate(**request, **date)["choices"][0]["logprobs"]

    for flags, date in [((), "2026-01-01"), (("--date", "2031-05-09"), "2031-05-09")]:
        [row, *_], manifest, _ = run("--logprobs", 0, *flags)
        assert manifest["date"] == date
        assert row["logprobs"] == job_tokens(row, date=date) != job_tokens(row, date="2020-02-02")
    assert job_tokens(row) == job_tokens(row, date=datetime.now(UTC).date().isoformat())


@pytest.mark.parametrize(("effort", "tokens"), [("none", 0), ("minimal", 64)])
def test_a_reply_and_both_streams_keep_reasoning_apart(thinker, effort, tokens):
    fixed = {"regex": "[0-9]{3}", "logit_bias": {"269": -100}, "seed": 1}  # the model never writes </think> itself
    request = {"model": thinker.model, "messages": HELLO, "reasoning_effort": effort, "extra_body": fixed}
    with openai_client(thinker) as client:
        reply = client.chat.completions.create(**request)
        deltas = [chunk.choices[0].delta for chunk in client.chat.completions.create(**request, stream=True)]
    reasoning, answer = getattr(reply.choices[0].message, "reasoning_content", ""), reply.choices[0].message.content
    assert answer.isdecimal()
    assert (bool(reasoning), reply.usage.completion_tokens_details.reasoning_tokens) == (tokens > 0, tokens)
    assert "".join(getattr(delta, "reasoning_content", "") for delta in deltas) == reasoning
    assert "".join(delta.content or "" for delta in deltas) == answer

    *events, done = thinker.stream(thinker.submit(messages=HELLO, thinking=tokens, **fixed))
    assert "".join(event.data.get("reasoning", "") for event in events) == reasoning
    assert "".join(event.data["text"] for event in events) == done.data["choices"][0]["text"] == answer


@pytest.mark.parametrize(
    ("flags", "cause"), [((), "does not reason. Leave --thinking out"), (("--raw",), "which --raw turns off")]
)
def test_reasoning_that_no_row_could_have_is_refused_at_the_start(offline, write, folder, service, flags, cause):
    asked = ("run", write(ROWS), "-o", "out.jsonl", "--thinking", 9, *flags, "--server", service.url)
    assert cause in offline(*asked, code=2).stderr
    assert not (folder / "out.jsonl").exists()


def test_a_model_that_cannot_reason_takes_only_the_effort_none(service):
    def ask(effort):
        body = {"messages": HELLO, "max_tokens": 2, "reasoning_effort": effort}
        return service.http.post("/v1/chat/completions", json=body)

    assert ask("none").status_code == 200
    assert (ask("high").status_code, ask("high").json()["error"]["code"]) == (400, "unsupported_parameter")
