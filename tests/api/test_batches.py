import codecs
import gzip
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openai.types import Completion
from openai.types.chat import ChatCompletion

from promptmill.batches.summary import MOST_BINS, histogram
from tests.api.helpers import (
    HELD,
    SHORT,
    batch_file,
    batch_line,
    create_batch,
    error_of,
    open_streams,
    openai_client,
    run_batch,
    upload,
)
from tests.harness.waiting import wait_until

CHAT = "/v1/chat/completions"


def counts(batch):
    return batch["status"], *batch["request_counts"].values()


def rows_in(service, file_id):
    return [int(line["custom_id"].removeprefix("row-")) for line in service.file_lines(file_id)]


def test_the_official_client_runs_a_batch(on_both):
    bodies = [
        {"model": on_both.model, "messages": [{"role": "user", "content": f"Row {row}"}], "seed": row}
        | {"max_tokens": 30 - row, "ignore_eos": True}
        for row in range(30)
    ]
    with openai_client(on_both) as client:
        file = client.files.create(file=batch_file(bodies, CHAT), purpose="batch")
        batch = client.batches.create(
            input_file_id=file.id,
            endpoint=CHAT,
            completion_window="24h",
            metadata={"name": "a\x00b"},
            output_expires_after={"anchor": "created_at", "seconds": 3600},
        )
        assert (batch.status, batch.request_counts.total, batch.expires_at) == (
            "validating",
            0,
            batch.created_at + 86400,
        )
        client.files.delete(file.id)
        assert on_both.get(f"/v1/batches/{batch.id}", wait=60)["status"] == "completed"
        batch = client.batches.retrieve(batch.id)
        assert next(iter(client.batches.list())) == batch
        output = client.files.retrieve(batch.output_file_id)

    assert (batch.request_counts.completed, batch.error_file_id, batch.metadata) == (30, None, {"name": "a\x00b"})
    assert batch.created_at <= batch.in_progress_at <= batch.finalizing_at <= batch.completed_at
    assert (output.purpose, output.expires_at) == ("batch_output", output.created_at + 3600)
    assert rows_in(on_both, output.id) == list(range(30))
    answers = [ChatCompletion.model_validate(line["response"]["body"]) for line in on_both.file_lines(output.id)]
    assert [answer.usage.completion_tokens for answer in answers] == list(range(30, 0, -1))
    assert batch.usage.total_tokens == sum(answer.usage.total_tokens for answer in answers)
    assert answers[7].choices == ChatCompletion.model_validate(on_both.post(CHAT, **bodies[7])).choices


def test_a_bad_body_fails_its_row_alone(on_both):
    too_long = {"prompt": [5] * (on_both.workers()[0]["context_tokens"] + 1)}
    bad = [too_long, {"prompt": "a\x00"}, {**SHORT, "n": 999}, {"prompt": ["a", "b"]}, {**SHORT, "stream": True}]
    batch = run_batch(on_both, batch_file([SHORT, *bad, {**SHORT, "echo": True}]))

    assert counts(batch) == ("completed", 7, 2, 5)
    assert rows_in(on_both, batch["output_file_id"]) == [0, 6]
    echoed = Completion.model_validate(on_both.file_lines(batch["output_file_id"])[1]["response"]["body"])
    assert echoed.choices[0].text.startswith("Hello")
    lines = on_both.file_lines(batch["error_file_id"])
    assert {(line["error"], line["response"]["status_code"]) for line in lines} == {(None, 400)}
    errors = [line["response"]["body"]["error"] for line in lines]
    assert errors[0]["code"] == "context_length_exceeded"
    assert [error["param"] for error in errors[1:]] == ["prompt", "n", "prompt", "stream"]


def test_a_batch_whose_rows_all_fail_is_still_completed(on_sqlite):
    batch = run_batch(on_sqlite, batch_file([{}] * 3))
    assert (counts(batch), batch["output_file_id"], batch["errors"]) == (("completed", 3, 0, 3), None, None)
    assert rows_in(on_sqlite, batch["error_file_id"]) == [0, 1, 2]


def test_faults_in_envelopes_fail_the_batch_with_their_line_numbers(on_sqlite):
    lines = [
        batch_line(0, {**SHORT, "model": on_sqlite.model}),
        "null",
        "",
        "[1]",
        batch_line(1, "x"),
        '{"custom_id": ',
        batch_line(0, SHORT),
        batch_line(2, SHORT, CHAT),
        batch_line(3, {**SHORT, "model": HELD}),
        json.dumps({"prompt": "a"}),
    ]
    batch = run_batch(on_sqlite, "\n".join(lines).encode() + b'\n"caf\xe9"')
    assert counts(batch) == ("failed", 0, 0, 0)
    assert [(error["line"], error["code"]) for error in batch["errors"]["data"]] == [
        (2, "invalid_request"),
        (4, "invalid_request"),
        (5, "invalid_request"),
        (6, "invalid_json_line"),
        (7, "duplicate_custom_id"),
        (8, "url_mismatch"),
        (9, "model_mismatch"),
        (10, "invalid_request"),
        (11, "invalid_json_line"),
    ]
    assert error_of(on_sqlite.http.post(f"/v1/batches/{batch['id']}/retry"), 409)["code"] == "batch_failed"


@pytest.mark.parametrize(
    ("content", "code"),
    [
        (b"\n\n", "empty_file"),
        (batch_file([{**SHORT, "model": "gpt-4o"}]), "model_not_found"),
        (b"\x1f\x8b\x08damaged", "invalid_request"),
    ],
)
def test_a_file_that_cannot_run_says_why(on_sqlite, content, code):
    assert [error["code"] for error in run_batch(on_sqlite, content)["errors"]["data"]] == [code]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode() + b"\n \n",
        lambda text: text.rstrip("\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: gzip.compress(text.encode()),
        lambda text: text.replace('"max_tokens": 4', '"max_tokens": 4.0').encode(),
    ],
    ids=["bom", "crlf", "blank lines", "no final newline", "utf-16", "gzip", "whole floats"],
)
def test_files_as_people_save_them(on_sqlite, save):
    ids = ["é\u2028", "\x00"]
    lines = [{"custom_id": name, "method": "POST", "url": "/v1/completions", "body": SHORT} for name in ids]
    batch = run_batch(on_sqlite, save("".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines)))
    output = on_sqlite.http.get(f"/v1/files/{batch['output_file_id']}/content").text
    assert [json.loads(line)["custom_id"] for line in output.splitlines()] == ids


def test_a_batch_can_set_the_model_the_seed_and_defaults(on_sqlite):
    content = batch_file(
        [{"prompt": "a", "model": "gpt-4o"}, {"prompt": "a"}, {"prompt": "a", "seed": 5, "max_tokens": 2}]
    )
    options = {"model": on_sqlite.model, "seed": 1, "defaults": {"max_tokens": 6, "ignore_eos": True}}

    def run():
        rows = on_sqlite.get(f"/v1/batches/{run_batch(on_sqlite, content, **options)['id']}/rows")["data"]
        return [(row["seed"], row["choices"][0]["token_ids"]) for row in sorted(rows, key=lambda row: row["index"])]

    first = run()
    assert first == run()
    assert [len(tokens) for _, tokens in first] == [6, 6, 2]
    assert first[0][0] != first[1][0]
    assert first[2][0] == 5


@pytest.mark.parametrize(("ending", "code"), [("expired", "batch_expired"), ("cancelled", "batch_cancelled")])
def test_a_stopped_batch_keeps_its_rows_and_a_retry_runs_only_the_rest(on_both, ending, code):
    batch_id = on_both.held_batch(10, completion_window="7d")
    path = f"/v1/batches/{batch_id}"
    on_both.run_rows(batch_id, [6, 0, 3, 2])
    wait_until(lambda: on_both.batch(batch_id)["progress"]["seconds_left"], "an estimate that does not round to 0")
    running = on_both.batch(batch_id)
    assert counts(running) == ("in_progress", 10, 4, 0)
    assert min(running["progress"][name] for name in ("tokens_per_s", "seconds_left")) > 0
    assert error_of(on_both.http.post(f"{path}/retry"), 409)["code"] == "batch_not_ended"
    early = on_both.get(f"{path}/rows")
    assert [row["index"] for row in early["data"]] == [6, 0, 3, 2]

    if ending == "expired":
        on_both.change_batch(batch_id, expires_at=0)
    else:
        assert on_both.post(f"{path}/cancel")["status"] == "cancelling"
    stopped = on_both.batch_result(batch_id)
    assert counts(stopped) == (ending, 10, 4, 6)
    assert stopped[f"{ending}_at"]
    assert on_both.post(f"{path}/cancel") == stopped
    assert rows_in(on_both, stopped["output_file_id"]) == [0, 2, 3, 6]
    errors = on_both.file_lines(stopped["error_file_id"])
    assert [(line["response"], line["error"]["code"]) for line in errors] == [(None, code)] * 6

    on_both.release_batch(batch_id)
    assert counts(on_both.post(f"{path}/retry")) == ("in_progress", 10, 4, 0)
    retried = on_both.batch_result(batch_id)
    assert (counts(retried), retried["error_file_id"], retried[f"{ending}_at"]) == (
        ("completed", 10, 10, 0),
        None,
        None,
    )
    assert (rows_in(on_both, retried["output_file_id"]), retried["usage"]["output_tokens"]) == (list(range(10)), 40)
    assert on_both.get(f"{path}/rows", limit=4)["data"] == early["data"]
    later = on_both.get(f"{path}/rows", after=early["next_after"])["data"]
    assert sorted(row["index"] for row in later) == [1, 4, 5, 7, 8, 9]
    assert on_both.post(f"{path}/retry") == retried


def test_cancel_stops_running_rows(smol_service):
    batch_id = smol_service.submit_batch([SHORT, *[{**SHORT, "max_tokens": 4000}] * 2])
    wait_until(lambda: smol_service.batch(batch_id)["request_counts"]["completed"], "the short row")
    for _ in range(2):
        smol_service.post(f"/v1/batches/{batch_id}/cancel")
    assert counts(smol_service.batch_result(batch_id)) == ("cancelled", 3, 1, 2)


def test_a_large_batch_is_cancelled_and_retried_in_full(on_sqlite):
    batch_id = create_batch(on_sqlite, batch_file([{**SHORT, "model": HELD}] * 2500))["id"]
    path = f"/v1/batches/{batch_id}"
    wait_until(lambda: on_sqlite.batch(batch_id)["status"] == "in_progress")
    on_sqlite.post(f"{path}/cancel")  # while its rows are being inserted
    cancelled = on_sqlite.batch_result(batch_id)
    assert rows_in(on_sqlite, cancelled["error_file_id"]) == list(range(2500))

    key = {"Idempotency-Key": "retry"}
    assert [on_sqlite.http.post(f"{path}/retry", headers=key).status_code for _ in range(2)] == [200, 200]
    wait_until(lambda: counts(on_sqlite.batch(batch_id)) == ("in_progress", 2500, 0, 0), "every row to be reopened")
    on_sqlite.http.delete(path)


def test_the_cursor_gives_each_row_once_while_the_batch_runs(on_both):
    batch_id = create_batch(on_both, batch_file([{**SHORT, "max_tokens": 1 + row % 9} for row in range(150)]))["id"]
    seen, page = [], {"next_after": 0, "has_more": True}
    while page["has_more"] or page["batch_status"] != "completed":
        page = on_both.get(f"/v1/batches/{batch_id}/rows", after=page["next_after"], limit=17, wait=30)
        seen += page["data"]
    assert sorted(row["index"] for row in seen) == list(range(150))
    assert all(row["custom_id"] == f"row-{row['index']}" and row["timings"]["total_s"] > 0 for row in seen)


def test_a_long_poll_for_rows_waits_for_the_next_one(on_sqlite):
    batch_id = on_sqlite.held_batch(2)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(on_sqlite.get, f"/v1/batches/{batch_id}/rows", wait=60)
        wait_until(lambda: open_streams(on_sqlite) == 1)
        on_sqlite.run_rows(batch_id, [1])
        assert [row["index"] for row in waiting.result()["data"]] == [1]


def test_rows_are_filtered_and_summarised(on_both):
    bodies = [{**SHORT, "max_tokens": tokens} for tokens in (2, 2, 4)] + [{}, {}, {"prompt": 1}]
    path = f"/v1/batches/{run_batch(on_both, batch_file(bodies))['id']}"

    def indexes(**query):
        return [row["index"] for row in on_both.get(f"{path}/rows", **query)["data"]]

    assert indexes(status="failed") == [3, 4, 5]
    assert indexes(error_code="invalid_type") == [5]
    newest = on_both.get(f"{path}/rows", order="desc", limit=2)
    assert [row["index"] for row in newest["data"]] + indexes(order="desc", after=newest["next_after"]) == indexes()[
        ::-1
    ]

    summary = on_both.get(f"{path}/summary")
    assert summary["errors"][0] == {"code": "missing_required_parameter", "rows": 2, "example": "`prompt` is required."}
    assert [(part["start"], part["rows"]) for part in summary["histograms"]["completion_tokens"]] == [
        (2, 2),
        (3, 0),
        (4, 1),
    ]
    assert (summary["sampled_rows"], summary["finish_reasons"]) == (3, {"length": 3})


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.floats(0, 1e7), min_size=1, max_size=30))
def test_a_histogram_has_few_bins_that_hold_every_value(values):
    bins = histogram(values, whole=False)
    assert len(bins) <= MOST_BINS + 1
    assert sum(part["rows"] for part in bins) == len(values)
    assert bins[0]["start"] - 0.001 <= min(values) <= max(values) <= bins[-1]["end"]


def test_a_dataset_batch_ends_at_its_target_with_the_dataset_as_its_output(on_both):
    file_id = upload(on_both, b"topic\nrivers\nhills\n", "topics.csv").json()["id"]
    dataset = {"template": "On {{ topic }}", "regex": "[a-z]{3}", "temperature": 2, "must_match": ["^[a-m]"], "seed": 3}
    created = on_both.post("/v1/batches", input_file_id=file_id, dataset={**dataset, "target": 12, "max_attempts": 600})
    batch = on_both.batch_result(created["id"])

    attempts = batch["dataset"]["attempts"]
    assert (counts(batch), batch["expires_at"]) == (("completed", attempts, attempts, 0), None)
    output = on_both.file_lines(batch["output_file_id"])
    assert len({row["output"] for row in output}) == len(output) == 12
    assert len(on_both.file_lines(batch["error_file_id"])) == attempts - 12
    assert len(on_both.get(f"/v1/batches/{batch['id']}/rows", verdict="accepted")["data"]) == 12
    assert on_both.post(f"/v1/batches/{batch['id']}/retry") == batch


def test_a_create_that_is_repeated_returns_the_same_batch(on_both):
    request = {"input_file_id": upload(on_both, batch_file([SHORT])).json()["id"], "endpoint": "/v1/completions"}

    def create(**more):
        return on_both.http.post("/v1/batches", json=request | more, headers={"Idempotency-Key": "batch"})

    batch = on_both.batch_result(create().json()["id"])
    assert create().json() == batch
    assert error_of(create(completion_window="7d"), 409)["code"] == "idempotency_conflict"
    on_both.http.delete(f"/v1/batches/{batch['id']}")
    assert on_both.batch_result(create().json()["id"])["id"] != batch["id"]


def test_deleting_a_batch_removes_its_rows_and_results_but_not_its_input(on_both):
    batch = run_batch(on_both, batch_file([SHORT, {}]))
    row_id = on_both.row_ids(batch["id"])[0]
    assert error_of(on_both.http.delete(f"/v1/jobs/{row_id}"), 409)["code"] == "job_in_batch"

    assert on_both.http.delete(f"/v1/batches/{batch['id']}").json()["deleted"]
    for path in (f"batches/{batch['id']}", f"files/{batch['output_file_id']}", f"files/{batch['error_file_id']}"):
        error_of(on_both.http.get(f"/v1/{path}"), 404)
    assert on_both.get(f"/v1/files/{batch['input_file_id']}")
    wait_until(lambda: not on_both.row_ids(batch["id"]), "the rows to go")


@pytest.mark.parametrize(
    ("fields", "status", "param"),
    [
        ({}, 404, "input_file_id"),
        ({"endpoint": "/v1/moderations"}, 400, "endpoint"),
        ({"endpoint": None}, 400, "endpoint"),
        ({"completion_window": "soon"}, 400, "completion_window"),
        ({"defaults": {"seed": 1}}, 400, "defaults.seed"),
        ({"dataset": {}, "seed": 1}, 400, "seed"),
        ({"dataset": {"template": "{{"}}, 400, "dataset.template"),
    ],
)
def test_a_bad_create_names_its_field(limited, fields, status, param):
    request = {"input_file_id": "file-none", "endpoint": CHAT, **fields}
    assert error_of(limited.http.post("/v1/batches", json=request), status)["param"] == param
